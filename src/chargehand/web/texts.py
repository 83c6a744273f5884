"""Recorded values as text of a size that a page can hold."""

import msgspec

from chargehand.contracts.errors import Failure
from chargehand.store.values import encode

LONGEST = 40_000


def pretty(value: object) -> str:
    return msgspec.json.format(encode(value))


def shown(value: object, longest: int = LONGEST) -> str:
    """Text as it is, and data as JSON. What is cut off is counted."""
    text = value if isinstance(value, str) else pretty(value)
    if len(text) <= longest:
        return text
    return f"{text[:longest]}\n[{len(text) - longest:,} more characters, which `chargehand show` prints]"


def line(text: str, longest: int = 160) -> str:
    joined = " ".join(text[: 4 * longest].split())
    return joined if len(joined) <= longest else f"{joined[: longest - 1]}\u2026"


def failure(cause: Failure) -> Failure:
    return Failure(cause.kind, shown(cause.message, 4000))
