"""Finds where two JSON values differ."""

from collections.abc import Iterator
from itertools import islice, takewhile
from operator import eq
from typing import Any

from msgspec import Struct

from chargehand.agent.templates import as_text, compact_json

MAX_DIFFERENCES = 5
"""The most differences that are listed for one value."""
MAX_SHOWN_CHARS = 120
_CONTEXT_CHARS = 30
ABSENT: Any = object()
"""Stands for the value of a key that only the other side has."""


class Difference(Struct, frozen=True):
    what: str
    """A setting or a field, with the path into it, such as `output.findings.0.line`."""
    a: str | None
    """None if the run has no such value. A long text is cut down to the part where the two differ."""
    b: str | None


def difference(what: str, a: Any, b: Any) -> list[Difference]:
    """The first few places where two JSON values differ, each named by its path below `what`."""
    return list(islice(_leaf_differences(what, a, b), MAX_DIFFERENCES))


def _leaf_differences(what: str, a: Any, b: Any) -> Iterator[Difference]:
    if isinstance(a, list) and isinstance(b, list):
        a, b = dict(enumerate(a)), dict(enumerate(b))
    if isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            yield from _leaf_differences(f"{what}.{key}", a.get(key, ABSENT), b.get(key, ABSENT))
    elif a != b or isinstance(a, bool) != isinstance(b, bool):
        write = compact_json if isinstance(a, str) != isinstance(b, str) else as_text
        one, other = (None if each is ABSENT else write(each) for each in (a, b))
        shared = sum(1 for _ in takewhile(bool, map(eq, one or "", other or "")))
        start = shared - _CONTEXT_CHARS if shared > MAX_SHOWN_CHARS // 2 else 0
        yield Difference(what, _cut(one, start), _cut(other, start))


def _cut(text: str | None, start: int) -> str | None:
    if text is None:
        return None
    end = start + MAX_SHOWN_CHARS
    return ("..." if start else "") + text[start:end] + ("..." if len(text) > end else "")
