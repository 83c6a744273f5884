"""Says briefly where two values, or the teams of two runs, differ."""

from collections.abc import Iterator
from itertools import islice, takewhile
from operator import eq
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from chargehand.contracts.policies import ROOT
from chargehand.core import State
from chargehand.steps.wording import as_text, compact

MOST_PLACES = 5
"""In one value."""
SHOWN = 120
_LEAD_IN = 30


class Difference(Struct, frozen=True):
    what: str
    """A setting or a field, with the path into it, such as `output.findings.0.line`."""
    a: str | None
    """None where a side has no such thing. A long text is cut down to where the two part."""
    b: str | None


_ABSENT: Any = object()


def between(what: str, a: Any, b: Any) -> list[Difference]:
    return list(islice(_places(what, a, b), MOST_PLACES))


def _places(what: str, a: Any, b: Any) -> Iterator[Difference]:
    if isinstance(a, list) and isinstance(b, list):
        a, b = dict(enumerate(a)), dict(enumerate(b))
    if isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            yield from _places(f"{what}.{key}", a.get(key, _ABSENT), b.get(key, _ABSENT))
    elif a != b or isinstance(a, bool) != isinstance(b, bool):
        write = compact if isinstance(a, str) != isinstance(b, str) else as_text
        one, other = (None if each is _ABSENT else write(each) for each in (a, b))
        shared = sum(1 for _ in takewhile(bool, map(eq, one or "", other or "")))
        start = shared - _LEAD_IN if shared > SHOWN // 2 else 0
        yield Difference(what, _cut(one, start), _cut(other, start))


def _cut(text: str | None, start: int) -> str | None:
    if text is None:
        return None
    return f"{'...' * bool(start)}{text[start : start + SHOWN]}{'...' * (len(text) > start + SHOWN)}"


def between_teams(a: State, b: State) -> list[Difference]:
    """A journal has only digests of prompts and code, so for those it can say no more than that they differ."""
    found = [
        *between("name", a.origin.name, b.origin.name),
        *between("files", a.origin.folder, b.origin.folder),
        *between("budget", *(msgspec.to_builtins(each.root.budget) for each in (a, b))),
    ]
    for key in a.policy.workers | b.policy.workers:
        who = "supervisor" if key == ROOT else key
        one, other = (_settings(each, key) for each in (a, b))
        if one.get("kind") != other.get("kind"):
            found.append(Difference(who, one.get("kind"), other.get("kind")))
            continue
        for name in one | other:
            found += between(f"{who}: {name}", one.get(name, _ABSENT), other.get(name, _ABSENT))
    return found


def _settings(state: State, key: str) -> dict[str, Any]:
    if (policy := state.policy.workers.get(key)) is None:
        return {}
    settings = asdict(policy) | (asdict(policy.team) if policy.team else {}) | {"team": None, "plan": None}
    settings["models"] = ", ".join(policy.models) or None
    digests = {name: f"version {each[:6]}" for name, each in state.origin.outline.get(key, {}).items()}
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(settings))
    return plain | digests
