"""Pairs each task of one run with the task of another run that was asked for the same thing."""

from collections import Counter, deque
from collections.abc import Callable, Hashable
from functools import cache
from itertools import islice
from typing import Any, Literal

from chargehand.agent.templates import as_text
from chargehand.core.jobs import item_of
from chargehand.core.state import TaskState
from chargehand.text.terms import terms_of
from chargehand.trace.build import Trace

MatchKey = Literal["id", "packet", "likeness"]
MIN_SIMILARITY = 0.4
"""The share of their terms that two objectives must have in common."""
MAX_COMPARED = 300
"""The most unmatched tasks of each run that are compared by similarity, since every two are compared."""


def match(a: "TaskIndex", b: "TaskIndex") -> dict[str, tuple[TaskState, MatchKey]]:
    """The task of `b` that matches each task id of `a`. A packet that moved to another id, as items do, is followed."""
    pairs: dict[str, tuple[TaskState, MatchKey]] = {}
    taken: set[str] = set()

    def pair(one: TaskState, other: TaskState, by: MatchKey) -> None:
        pairs[one.id] = other, by
        taken.add(other.id)

    keys: list[tuple[Callable[[TaskIndex, TaskState], Hashable], MatchKey]] = [
        (lambda table, task: (table.position(task), table.request(task)), "id"),
        (TaskIndex.request, "packet"),
        (TaskIndex.position, "id"),
    ]
    for key, by in keys:
        free: dict[Hashable, deque[TaskState]] = {}
        for task in b.tasks:
            if task.id not in taken:
                free.setdefault(key(b, task), deque()).append(task)
        for task in a.tasks if free else ():
            if task.id not in pairs and (candidates := free.get(key(a, task))):
                pair(task, candidates.popleft(), by)
    left = list(islice((each for each in a.tasks if each.id not in pairs and each.role == "work"), MAX_COMPARED))
    right = list(islice((each for each in b.tasks if each.id not in taken and each.role == "work"), MAX_COMPARED))
    for one, other in _most_similar(a, left, b, right) if left and right else ():
        if one.id not in pairs and other.id not in taken:
            pair(one, other, "likeness")
    return pairs


class TaskIndex:
    """One run's tasks, including the supervisor's own, with the keys that they are matched by."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.state = trace, trace.state
        self.tasks = list(self.state.below(self.state.root))
        self._packet: Callable[[str], dict[str, Any]] = cache(trace.values.get)
        self._turns: dict[str, Hashable] = {}
        counts = Counter[Hashable]()
        for task in self.tasks:
            if task.role != "work":
                counts[task.team, task.role] += 1
                self._turns[task.id] = (task.team, task.role, counts[task.team, task.role])

    def packet(self, task: TaskState) -> dict[str, Any]:
        return self._packet(task.packet)

    def item(self, task: TaskState) -> Any:
        return self.trace.values.get(item_of(self.state, task)[1])

    def position(self, task: TaskState) -> Hashable:
        """The task's id. A supervisor's task has its turn in its role instead, as its id counts other roles too."""
        return self._turns.get(task.id, task.id)

    def request(self, task: TaskState) -> Hashable:
        """A key for what the task was asked to do."""
        if task.role != "work":
            return self.position(task)
        return task.kind == "fan", task.spec.fingerprint or (task.worker, task.packet), item_of(self.state, task)

    def terms(self, task: TaskState) -> set[str]:
        item = "" if task.index is None else as_text(self.item(task))
        return terms_of(f"{self.packet(task)['objective'][:1000]} {item[:200]}")


def _most_similar(
    a: TaskIndex, left: list[TaskState], b: TaskIndex, right: list[TaskState]
) -> list[tuple[TaskState, TaskState]]:
    others = [(other, b.terms(other)) for other in right]
    scored = [
        (len(terms & theirs) / (len(terms | theirs) or 1), one, other)
        for one, terms in ((one, a.terms(one)) for one in left)
        for other, theirs in others
        if (one.kind == "fan") == (other.kind == "fan")
    ]
    scored.sort(key=lambda each: -each[0])
    return [(one, other) for similarity, one, other in scored if similarity >= MIN_SIMILARITY]
