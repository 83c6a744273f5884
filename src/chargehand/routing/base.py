"""The two kinds of router, and how a list of them comes to one shortlist.

What routers are told of a team, and of the task or goal to be placed.

The words by which a task, a goal or a worker is compared with others.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, Protocol

from chargehand.contracts.policies import RoutingStats
from chargehand.tools.task import Task

Ranks = list[list[str]]
"""Names, best first. Those in one rank are as good as each other."""
MOST_NAMED = 4
MAX_TEXT_CHARS = 2000
MOST_VALUES = 50
MOST_PARTS = 16
_JOINT = re.compile(
    r"[.?!,;:]\s|[\n\u3002\uff1b\uff1f]|\s(?:and|then|also|plus|as well as|after that)\s", re.IGNORECASE
)


class RouteCandidate(Protocol):
    """A worker or a nested team."""

    @property
    def key(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def capabilities(self) -> Sequence[str]: ...
    @property
    def examples(self) -> Sequence[str]: ...


@dataclass(frozen=True)
class RoutingContext:
    """One team, for one stretch of a run."""

    key: str
    workers: Mapping[str, RouteCandidate]
    """By name."""
    experience: RoutingStats
    memo: dict[Hashable, Any] = field(default_factory=dict)
    """What routers work out once for all its tasks."""

    def named(self, targets: Sequence[str], among: Iterable[str]) -> list[str]:
        """Those that are one of the targets, or have one as a capability."""
        return [name for name in among if any(each in targets for each in (name, *self.workers[name].capabilities))]


@dataclass(frozen=True)
class RoutingRequest:
    routing_ctx: RoutingContext
    task: Task
    goal: bool
    paths: Callable[[], Sequence[str]]
    """The task's scope or, under `for_each: files`, its one file."""
    call: Callable[..., Awaitable[Any]]
    """Calls a function with these arguments where it can be killed."""


def kind_of(worker: RouteCandidate) -> Hashable:
    """Equal for workers that are interchangeable: they have capabilities, and the same ones."""
    return frozenset(worker.capabilities) or worker.name


def field_of(value: object, path: str) -> Any:
    """What a path such as `customer.tier` leads to, or None."""
    while path:
        if not isinstance(value, dict):
            return None
        name, _, path = (path, "", "") if path in value else path.partition(".")
        value = value.get(name)
    return value


class Router:
    places_goals = False
    by_load = False


class Filter(Router, ABC):
    """Rules workers out. What it has removed never gets the task, even if the rest fail."""

    places_goals = True

    @abstractmethod
    async def keep(self, case: RoutingRequest, names: list[str]) -> tuple[list[str] | None, str]:
        """Those of the names that remain, or None to abstain, and why."""


class Preference(Router, ABC):
    """Orders workers that were tied."""

    @abstractmethod
    def rank(self, case: RoutingRequest, names: list[str]) -> tuple[Ranks, str]:
        """All the names, and why they are in that order."""


class _LeastLoaded(Router):
    """Only the core knows the load, so this just marks where in the list it counts."""

    by_load = True


def least_loaded() -> Router:
    """Ties always go to the least loaded worker. This makes load count for more than the preferences after it."""
    return _LeastLoaded()


class Shortlist(NamedTuple):
    names: list[str]
    tied: int
    reason: str


async def shortlist(routers: Sequence[Router], case: RoutingRequest, names: list[str]) -> Shortlist:
    """It is empty for a goal that no filter placed, and for a task that a filter left with no worker."""
    ranks = by_load = [names]
    placed, load_counts = not case.goal, False
    reasons: list[str] = []
    abstentions: list[str] = []
    for router in routers:
        left = [name for rank in ranks for name in rank]
        if isinstance(router, Filter) and (len(left) > 1 or not placed):
            kept, reason = await router.keep(case, left)
            if kept is None:
                abstentions.append(reason)
                continue
            if not kept:
                return Shortlist([], 0, _joined([reason]))
            ranks, by_load, placed = _only(ranks, set(kept)), _only(by_load, set(kept)), True
            reasons.append(reason)
        elif isinstance(router, Preference):
            rulings = [router.rank(case, rank) if len(rank) > 1 else ([rank], "") for rank in ranks]
            ranks = [rank for split, _ in rulings for rank in split]
            by_load = by_load if load_counts else ranks
            (reasons if len(rulings[0][0]) > 1 else abstentions).append(rulings[0][1])
        load_counts |= router.by_load
    if not placed:
        return Shortlist([], 0, _joined(abstentions))
    return Shortlist([name for rank in ranks for name in rank], len(by_load[0]), _joined(reasons or abstentions))


def format_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(f'"{name}"' for name in names[:MOST_NAMED]) + more


def _only(ranks: Ranks, kept: set[str]) -> Ranks:
    return [left for rank in ranks if (left := [name for name in rank if name in kept])]


def _joined(reasons: list[str]) -> str:
    text = "; ".join(dict.fromkeys(filter(None, reasons)))
    return text and f"{text[0].upper()}{text[1:]}."


def text_of(objective: str, item: object) -> str:
    """The tasks of a fan-out differ only in their items, so an item's text comes first."""
    texts = (each[:MAX_TEXT_CHARS] for each in (*islice(_strings(item), MOST_VALUES), objective))
    return "\n".join(texts)[:MAX_TEXT_CHARS]


def parts_of(text: str) -> list[str]:
    """Its sentences and clauses, if it has several. Past `MOST_PARTS`, neighbours are taken together."""
    parts = [
        part.strip() for part in _JOINT.split(text[:MAX_TEXT_CHARS]) if len(part.split()) > 1 or len(part.strip()) > 11
    ]
    size = -(-len(parts) // MOST_PARTS)
    return [" ".join(parts[at : at + size]) for at in range(0, len(parts), size)] if len(parts) > 1 else []


def worker_description(worker: RouteCandidate) -> list[str]:
    """What the team's author says that it does."""
    title = re.sub(r"[_.-]+", " ", worker.name)
    return [text[:MAX_TEXT_CHARS] for text in (f"{title}: {worker.description}", *worker.examples) if text.strip()]


def _strings(item: object) -> Iterator[str]:
    stack = [item]
    while stack:
        value = stack.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            stack += reversed(list(islice(value.values() if isinstance(value, dict) else value, MOST_VALUES)))
