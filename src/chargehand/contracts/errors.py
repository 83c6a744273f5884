"""The exceptions that callers see, and the record of a task's failure."""

from collections.abc import Iterable
from difflib import get_close_matches

from msgspec import Struct

SENT_BACK = ("sent_back", "invalid_output")
"""The kinds of failure that a function's next attempt is told of."""


class ChargehandError(Exception):
    """The base of every exception that chargehand raises on purpose."""


class ConfigError(ChargehandError, ValueError):
    """A bad call, team or plan. Nothing ran and nothing was spent."""


class StoreError(ChargehandError):
    """The store can't be read or written. What was committed before is intact."""


class Cannot(ChargehandError):
    """Raised by a function worker to say that its task can't be done, and why. It is not tried again."""


class Failure(Struct, frozen=True):
    """Why a call, an attempt, a task or a run failed. The recovery ladder goes by `kind`."""

    kind: str
    message: str


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that follows the report of an unknown name: the nearest valid one, or all of them."""
    names = sorted(choices)
    folded = {name.casefold(): name for name in names}
    if near := get_close_matches(word.casefold(), folded, n=1):
        return f'Did you mean "{folded[near[0]]}"?'
    if not names:
        return "There are none to choose from."
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."
