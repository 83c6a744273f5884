"""The router interface, what routers are told of a task and its team, and how a list of routers makes a shortlist."""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, Protocol

from chargehand.contracts.policies import RoutingStats
from chargehand.tools.task import Task

Ranks = list[list[str]]
"""Worker names, best first. The names within one rank are tied."""
_MAX_NAMED = 4
MAX_TEXT_CHARS = 2000
_MAX_VALUES = 50
_MAX_PARTS = 16
_CLAUSE_BREAK = re.compile(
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
    """One team's workers and statistics, from when a run starts or resumes until it stops."""

    key: str
    workers: Mapping[str, RouteCandidate]
    """The team's workers by name."""
    experience: RoutingStats
    memo: dict[Hashable, Any] = field(default_factory=dict)
    """What routers work out once for all the team's tasks."""

    def named(self, targets: Sequence[str], among: Iterable[str]) -> list[str]:
        """The names in `among` that are one of the targets, or have a target as a capability."""
        return [name for name in among if any(each in targets for each in (name, *self.workers[name].capabilities))]


@dataclass(frozen=True)
class RoutingRequest:
    """One task, or a team's whole goal, to be routed."""

    routing_ctx: RoutingContext
    task: Task
    goal: bool
    """True if the task is the team's whole goal."""
    paths: Callable[[], Sequence[str]]
    """The task's scope or, under `for_each: files`, its one file."""
    call: Callable[..., Awaitable[Any]]
    """Calls a function with the given arguments, in a place where it can be killed."""


class Router:
    """The base of all routers. Most are a `Filter` or a `Preference`."""

    places_goals = False
    by_load = False


class Filter(Router, ABC):
    """Rules workers out. A worker that a filter removed never gets the task, even if the others fail."""

    places_goals = True

    @abstractmethod
    async def keep(self, request: RoutingRequest, names: list[str]) -> tuple[list[str] | None, str]:
        """The names that remain, or None to abstain, and the reason."""


class Preference(Router, ABC):
    """Orders workers that were tied."""

    @abstractmethod
    def rank(self, request: RoutingRequest, names: list[str]) -> tuple[Ranks, str]:
        """All the names in ranks, and the reason for the order."""


class _LeastLoaded(Router):
    """Marks where in the list of routers load counts. Only the core knows the load."""

    by_load = True


class Shortlist(NamedTuple):
    names: list[str]
    tied: int
    """How many of the first names the core chooses between by load."""
    reason: str


async def shortlist(routers: Sequence[Router], request: RoutingRequest, names: list[str]) -> Shortlist:
    """Applies the routers in order. The list is empty if no filter placed a goal, or a filter left a task no worker."""
    ranks = by_load = [names]
    placed, load_counts = not request.goal, False
    reasons: list[str] = []
    abstentions: list[str] = []
    for router in routers:
        left = [name for rank in ranks for name in rank]
        if isinstance(router, Filter) and (len(left) > 1 or not placed):
            kept, reason = await router.keep(request, left)
            if kept is None:
                abstentions.append(reason)
                continue
            if not kept:
                return Shortlist([], 0, _join_reasons([reason]))
            ranks, by_load, placed = _only(ranks, set(kept)), _only(by_load, set(kept)), True
            reasons.append(reason)
        elif isinstance(router, Preference):
            rankings = [router.rank(request, rank) if len(rank) > 1 else ([rank], "") for rank in ranks]
            ranks = [rank for split, _ in rankings for rank in split]
            by_load = by_load if load_counts else ranks
            (reasons if len(rankings[0][0]) > 1 else abstentions).append(rankings[0][1])
        load_counts |= router.by_load
    if not placed:
        return Shortlist([], 0, _join_reasons(abstentions))
    return Shortlist([name for rank in ranks for name in rank], len(by_load[0]), _join_reasons(reasons or abstentions))


def least_loaded() -> Router:
    """Ties always go to the least loaded worker. This makes load count for more than the preferences after it."""
    return _LeastLoaded()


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


def format_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(f'"{name}"' for name in names[:_MAX_NAMED]) + more


def text_of(objective: str, item: object) -> str:
    """The text by which a task is compared. The item comes first, since a fan-out's tasks differ only in that."""
    texts = (each[:MAX_TEXT_CHARS] for each in (*islice(_strings(item), _MAX_VALUES), objective))
    return "\n".join(texts)[:MAX_TEXT_CHARS]


def parts_of(text: str) -> list[str]:
    """A text's sentences and clauses, if it has several. Beyond `_MAX_PARTS`, neighbours are joined."""
    parts = [
        part.strip()
        for part in _CLAUSE_BREAK.split(text[:MAX_TEXT_CHARS])
        if len(part.split()) > 1 or len(part.strip()) > 11
    ]
    size = -(-len(parts) // _MAX_PARTS)
    return [" ".join(parts[at : at + size]) for at in range(0, len(parts), size)] if len(parts) > 1 else []


def worker_description(worker: RouteCandidate) -> list[str]:
    """The texts that say what a worker does: its name and description, and its examples."""
    title = re.sub(r"[_.-]+", " ", worker.name)
    return [text[:MAX_TEXT_CHARS] for text in (f"{title}: {worker.description}", *worker.examples) if text.strip()]


def _only(ranks: Ranks, kept: set[str]) -> Ranks:
    return [left for rank in ranks if (left := [name for name in rank if name in kept])]


def _join_reasons(reasons: list[str]) -> str:
    text = "; ".join(dict.fromkeys(filter(None, reasons)))
    return text and f"{text[0].upper()}{text[1:]}."


def _strings(item: object) -> Iterator[str]:
    stack = [item]
    while stack:
        value = stack.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            stack += reversed(list(islice(value.values() if isinstance(value, dict) else value, _MAX_VALUES)))
