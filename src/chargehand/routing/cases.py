"""What routers are told of a team, and of the task or goal to be placed."""

from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from chargehand.contracts.experience import Experience
from chargehand.tools.task import Task


class Candidate(Protocol):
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
class Panel:
    """One team, for one stretch of a run."""

    key: str
    workers: Mapping[str, Candidate]
    """By name."""
    experience: Experience
    memo: dict[Hashable, Any] = field(default_factory=dict)
    """What routers work out once for all its tasks."""

    def named(self, targets: Sequence[str], among: Iterable[str]) -> list[str]:
        """Those that are one of the targets, or have one as a capability."""
        return [name for name in among if any(each in targets for each in (name, *self.workers[name].capabilities))]


@dataclass(frozen=True)
class Case:
    panel: Panel
    task: Task
    goal: bool
    paths: Callable[[], Sequence[str]]
    """The task's scope or, under `for_each: files`, its one file."""
    call: Callable[..., Awaitable[Any]]
    """Calls a function with these arguments where it can be killed."""


def kind_of(worker: Candidate) -> Hashable:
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
