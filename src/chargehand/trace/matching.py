"""Pairs each task of one run with the task of another that was asked for the same thing."""

from collections import Counter, deque
from collections.abc import Callable, Hashable
from functools import cache
from itertools import islice
from typing import Any, Literal

from chargehand.core.jobs import item_of
from chargehand.core.state import TaskState
from chargehand.steps.relevance import terms_of
from chargehand.steps.wording import as_text
from chargehand.trace.tracing import Trace

By = Literal["id", "packet", "likeness"]

LEAST_LIKENESS = 0.4
"""The share of their telling words that two objectives must have in common."""
MOST_LIKENED = 300
"""Of the tasks on each side that are left over, since every two are compared."""


class Table:
    """One run's tasks, the supervisor's own among them."""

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

    def place(self, task: TaskState) -> Hashable:
        """Its id or, for a supervisor's task, whose number counts those of other roles too, its turn."""
        return self._turns.get(task.id, task.id)

    def asks(self, task: TaskState) -> Hashable:
        if task.role != "work":
            return self.place(task)
        return task.kind == "fan", task.spec.fingerprint or (task.worker, task.packet), item_of(self.state, task)

    def words(self, task: TaskState) -> set[str]:
        item = "" if task.index is None else as_text(self.item(task))
        return terms_of(f"{self.packet(task)['objective'][:1000]} {item[:200]}")


def match(a: Table, b: Table) -> dict[str, tuple[TaskState, By]]:
    """By the id of a task of `a`. A packet that has moved to another id, as items do, is followed there."""
    pairs: dict[str, tuple[TaskState, By]] = {}
    taken: set[str] = set()

    def pair(one: TaskState, other: TaskState, by: By) -> None:
        pairs[one.id] = other, by
        taken.add(other.id)

    keys: list[tuple[Callable[[Table, TaskState], Hashable], By]] = [
        (lambda table, task: (table.place(task), table.asks(task)), "id"),
        (Table.asks, "packet"),
        (Table.place, "id"),
    ]
    for key, by in keys:
        free: dict[Hashable, deque[TaskState]] = {}
        for task in b.tasks:
            if task.id not in taken:
                free.setdefault(key(b, task), deque()).append(task)
        for task in a.tasks if free else ():
            if task.id not in pairs and (twins := free.get(key(a, task))):
                pair(task, twins.popleft(), by)
    left = list(islice((each for each in a.tasks if each.id not in pairs and each.role == "work"), MOST_LIKENED))
    right = list(islice((each for each in b.tasks if each.id not in taken and each.role == "work"), MOST_LIKENED))
    for one, other in _likest(a, left, b, right) if left and right else ():
        if one.id not in pairs and other.id not in taken:
            pair(one, other, "likeness")
    return pairs


def _likest(a: Table, left: list[TaskState], b: Table, right: list[TaskState]) -> list[tuple[TaskState, TaskState]]:
    others = [(other, b.words(other)) for other in right]
    scored = [
        (len(words & theirs) / (len(words | theirs) or 1), one, other)
        for one, words in ((one, a.words(one)) for one in left)
        for other, theirs in others
        if (one.kind == "fan") == (other.kind == "fan")
    ]
    scored.sort(key=lambda each: -each[0])
    return [(one, other) for likeness, one, other in scored if likeness >= LEAST_LIKENESS]
