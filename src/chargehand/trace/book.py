"""Keeps a run's spans as they open and close."""

from bisect import bisect_right

from chargehand.contracts.errors import Failure
from chargehand.contracts.messages import Usage
from chargehand.core.state import State, TaskState
from chargehand.store import Values
from chargehand.trace.spans import LAYERS, Kind, Layer, Span, Status, plus

_STATUSES: dict[str, Status] = {
    "interrupted": "interrupted",
    **dict.fromkeys(("stopped", "cancelled", "restarted", "rolled_back", "rollback_incomplete"), "cancelled"),
}


class Book:
    def __init__(self, values: Values) -> None:
        self.values = values
        self.state = State()
        self.seq = 0
        """The number of the last event that it has read."""
        self.at = 0.0
        self.spans: list[Span] = []
        self.ended: list[Span] = []
        """In the order of their ends."""
        self.current: dict[str, Span] = {}
        """By task, its attempt, team, fan or run that is under way."""
        self.idle_since: dict[int, float] = {}
        """By open span, when the last thing in it ended."""
        self._stops: list[float] = []
        self._gaps: list[tuple[float, float]] = []
        """For each stop, when the run went on again, and the length of all the gaps before."""

    def open(self, task: TaskState, kind: Kind, name: str, layer: Layer | None = None) -> Span:
        """The span goes inside the task's own or, where it has none under way, inside the nearest above it."""
        parent = self.current.get(task.id) or self.current.get(task.parent or "")
        if parent is None:
            parent = next(filter(None, (self.current.get(each.id) for each in self.state.lineage(task))), None)
        at, seq, role = self.at, self.seq, task.role
        place, above = len(self.spans), parent.id if parent else None
        layer = layer or LAYERS[role]
        span = Span(place, above, kind, layer, name, task.id, task.worker, role, task.attempts, at, at, seq, seq)
        span.unplanned = task.links > 0
        self.spans.append(span)
        return span

    def close(self, span: Span, status: Status, error: Failure | None = None, seconds: float | None = None) -> None:
        span.end, span.last_seq, span.error = max(self.at, span.start), self.seq, error
        span.status = _STATUSES.get(error.kind, status) if error and status == "failed" else status
        span.seconds = span.end - span.start if seconds is None else seconds
        self.ended.append(span)
        self.idle_since.pop(span.id, None)
        if span.parent is not None:
            self.idle_since[span.parent] = span.end

    def charge(self, span: Span, usage: Usage) -> None:
        if span.end is None:  # A peer's help may outlive the attempt that asked for it.
            span.usage = plus(span.usage, usage)
        if span.parent is not None:
            self.charge(self.spans[span.parent], usage)

    def stood_still(self, since: float, until: float) -> None:
        self._gaps.append((until, since - self.clock(since)))
        self._stops.append(since)

    def clock(self, at: float) -> float:
        """A time on a clock that stops while the run is paused or has no process. Only differences mean anything."""
        if not (index := bisect_right(self._stops, at)):
            return at
        until, before = self._gaps[index - 1]
        return at - before - (min(at, until) - self._stops[index - 1])

    def running(self, since: float, until: float | None) -> float:
        """The seconds between two times in which the run was running. No `until` means its last event."""
        return max(0.0, self.clock(self.at if until is None else until) - self.clock(since))
