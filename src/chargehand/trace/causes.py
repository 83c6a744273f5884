"""Works out when each task became ready, and what it had last been waiting for."""

from bisect import bisect_left
from operator import itemgetter

from chargehand.contracts.policies import ROOT
from chargehand.core.state import State, TaskState
from chargehand.trace.spans import Span

Cause = tuple[float, int | None]
"""A time, and the id of the attempt or wait that led to it."""


class Causes:
    def __init__(self, state: State) -> None:
        self._state = state
        self.made = 0
        self._additions: list[tuple[int, Cause]] = []
        """The tasks up to each `order` were added at once."""
        self.again: dict[str, Cause] = {}
        """For a task that a failure, a reset or a request has held back since it was added."""
        self._done: dict[str, Cause] = {}
        self.latest: dict[str, int | None] = {}
        """By team, fan or asker of help, the last thing that ended in it or, until one has, what let it start."""
        self._freed: dict[str | None, Span] = {}

    def added(self, parent: str, at: float) -> None:
        self.made = self._state.made
        self._additions.append((self.made, (at, self.latest.get(parent))))

    def ready(self, task: TaskState) -> Cause:
        state = self._state
        # A long fan's items are made as there is room, but all have been waiting since the first was.
        first = task if task.index is None else state.tasks[state.tasks[task.parent or ""].children[0]]
        cause = self._additions[bisect_left(self._additions, first.order, key=itemgetter(0))][1]
        if (again := self.again.get(task.id)) and again[0] >= cause[0]:
            cause = again
        for id in task.after:
            other = state.standing_for(id)
            if other.ended and (done := self._done.get(other.id)) and done[0] >= cause[0]:
                cause = done
        return cause

    def started(self, task: TaskState, span: Span) -> None:
        ready, span.after = self.ready(task)
        span.ready = min(ready, span.start)
        self.again.pop(task.id, None)
        if span.kind != "attempt":
            self.latest[task.id] = span.after
        elif span.ready < span.start:
            for worker in (task.worker, None):
                if (freed := self._freed.get(worker)) and freed.end == span.start:
                    span.after = freed.id
                    break

    def ended(self, task: TaskState, span: Span) -> None:
        assert span.end is not None
        if span.kind == "attempt":
            last: int | None = span.id
            span.after = self.latest.pop(task.id, span.after)
            self._freed[span.worker] = self._freed[None] = span
        else:
            last = self.latest.get((task.parent or "") if span.kind == "settled" else task.id)
        self._done[task.id] = (span.end, last)
        if task.parent is not None and last is not None and not (task.background and task.parent == ROOT):
            self.latest[task.parent] = last
