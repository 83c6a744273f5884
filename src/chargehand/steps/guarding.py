"""Puts a goal, a plan, a tool call, a result, an output or an answer to the user's guardrails."""

import inspect
from collections.abc import Callable
from typing import Any

from chargehand.contracts.errors import ConfigError
from chargehand.tools.callables import name_of

KEYWORDS = ("task", "worker", "tool", "deps")


def keywords_of(guardrail: Callable[..., Any]) -> list[str]:
    """Those of the `KEYWORDS` that it takes after its first argument. Raises ConfigError if it needs any other."""
    try:
        signature = inspect.signature(guardrail)
    except ValueError:
        return []
    rest = list(signature.parameters.values())[1:]
    wanted = [key for key in KEYWORDS if any(each.name == key or each.kind is each.VAR_KEYWORD for each in rest)]
    try:
        signature.bind(None, **dict.fromkeys(wanted))
    except TypeError:
        message = f"must take what it checks, and after that only any of {', '.join(KEYWORDS)}."
        raise ConfigError(f'guardrail "{name_of(guardrail)}" {message}') from None
    return wanted
