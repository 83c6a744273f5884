"""A span is one stretch of a run, such as an attempt or a call, inside the span that it was part of.

Keeps a run's spans as they open and close.

Works out when each task became ready, and what it had last been waiting for.
"""

from bisect import bisect_left, bisect_right
from operator import itemgetter
from typing import Literal

from msgspec import Struct

from chargehand.contracts.commands import TaskRole, TranscriptEntry
from chargehand.contracts.errors import Failure
from chargehand.contracts.messages import Usage
from chargehand.contracts.plans import Value
from chargehand.contracts.policies import ROOT
from chargehand.core.state import State, TaskState
from chargehand.store import BlobStore

Layer = Literal["run", "planning", "worker", "tool", "synthesis"]
SpanKind = Literal[
    "run",  # A run that is opened again after its end, by retry, rollback or fork, gets another.
    "team",  # a nested team's task
    "fan",  # a `for_each`
    "attempt",  # of a worker or, by its `role`, of a supervisor's own task
    "settled",  # a task that ended with no attempt: skipped, cancelled, or answered from the record
    "model",
    "spend",  # what a function worker said that it had spent
    "tool",
    "check",  # guardrails
    "route",
    "expand",  # listing the items of a `for_each`
    "undo",
    "wait",  # for a person
    "pause",  # no process drove the run
]
SpanStatus = Literal["running", "succeeded", "partial", "failed", "refused", "interrupted", "skipped", "cancelled"]
BILLED_KINDS = ("model", "spend")
"""The kinds whose usage is their own, and not a sum of that below them."""
LAYERS: dict[TaskRole, Layer] = {
    "work": "worker",
    "recalled": "worker",
    "plan": "planning",
    "review": "planning",
    "merge": "synthesis",
    "answer": "synthesis",
}
_STATUSES: dict[str, SpanStatus] = {
    "interrupted": "interrupted",
    **dict.fromkeys(("stopped", "cancelled", "restarted", "rolled_back", "rollback_incomplete"), "cancelled"),
}
Cause = tuple[float, int | None]
"""A time, and the id of the attempt or wait that led to it."""


class Span(Struct, omit_defaults=True, gc=False):
    """Times are the journal's, in seconds since the epoch. A span never changes once it has an `end`."""

    id: int
    """Its place in `Trace.spans`, which is after its parent's."""
    parent: int | None
    kind: SpanKind
    layer: Layer
    name: str
    """The team, worker, supervisor's role, model, tool, guardrail point or kind of request."""
    task: str
    worker: str
    """By key. For a supervisor's own task it is the team's, which is "" at the top."""
    role: TaskRole
    attempt: int
    ready: float
    """From then until `start` it was in a queue. A model's call may wait for its turn, a provider or the budget."""
    start: float
    first_seq: int
    last_seq: int
    """Its events, and those of its children, are between these two."""
    end: float | None = None
    status: SpanStatus = "running"
    seconds: float = 0.0
    """What it took, once it has ended. An attempt's leaves out waits for people, providers and queues."""
    usage: Usage | None = None
    """With that of all below it."""
    error: Failure | None = None
    process: str = ""
    """`HOST:PID` of the worker process that had it, in a run on many machines."""
    input: Value = None
    """For `BlobStore.get`: a packet, a tool's arguments, or what a person was asked about."""
    output: Value = None
    """For `BlobStore.get`: a task's output, a tool's message, a list of a model's messages, or a person's answer."""
    prompt: tuple[TranscriptEntry, ...] = ()
    """What a model was sent."""
    after: int | None = None
    """The attempt or wait that last held it back, by keeping an input or a slot from it."""
    unplanned: bool = False
    """Its task is a subscriber's or a peer's help, or is below one."""
    rung: str = ""
    """The step of the recovery ladder that followed a failed attempt."""
    retry: bool = False
    """It follows a failed attempt at the same task."""
    repairs: int = 0
    """Replies that failed a check, and that the model was asked to correct within the attempt."""
    rewritten: bool = False
    """A guardrail changed the attempt's output."""
    cached: bool = False
    """Its result came from the cache or the record, and nothing was called."""
    batch: int = 0
    """How many tasks shared the call."""
    key: str = ""
    """The id of a request, or the model's id for a tool call."""
    by: str = ""
    """Who answered."""


def add_usage(one: Usage | None, other: Usage) -> Usage:
    """The price of the sum is unknown if that of a part is."""
    if one is None:
        return other
    usd = None if one.usd is None or other.usd is None else round(one.usd + other.usd, 9)
    return Usage(one.input_tokens + other.input_tokens, one.output_tokens + other.output_tokens, usd)


def subject(span: Span) -> str:
    """What a sentence calls the task of a span."""
    if not span.task:
        return "the run"
    return f'task "{span.task}" ({span.worker})' if span.role == "work" else f'the supervisor\'s task "{span.task}"'


class SpanRecorder:
    def __init__(self, values: BlobStore) -> None:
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

    def open(self, task: TaskState, kind: SpanKind, name: str, layer: Layer | None = None) -> Span:
        """The span goes inside the task's own or, where it has none under way, inside the nearest above it."""
        parent = self.current.get(task.id) or self.current.get(task.parent or "")
        if parent is None:
            parent = next(
                filter(None, (self.current.get(each.id) for each in self.state.self_and_ancestors(task))), None
            )
        at, seq, role = self.at, self.seq, task.role
        place, above = len(self.spans), parent.id if parent else None
        layer = layer or LAYERS[role]
        span = Span(place, above, kind, layer, name, task.id, task.worker, role, task.attempts, at, at, seq, seq)
        span.unplanned = task.origin.links > 0
        self.spans.append(span)
        return span

    def close(self, span: Span, status: SpanStatus, error: Failure | None = None, seconds: float | None = None) -> None:
        span.end, span.last_seq, span.error = max(self.at, span.start), self.seq, error
        span.status = _STATUSES.get(error.kind, status) if error and status == "failed" else status
        span.seconds = span.end - span.start if seconds is None else seconds
        self.ended.append(span)
        self.idle_since.pop(span.id, None)
        if span.parent is not None:
            self.idle_since[span.parent] = span.end

    def charge(self, span: Span, usage: Usage) -> None:
        if span.end is None:  # A peer's help may outlive the attempt that asked for it.
            span.usage = add_usage(span.usage, usage)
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


class CauseTracker:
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
            other = state.current_task(id)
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
        if task.parent is not None and last is not None and not (task.origin.background and task.parent == ROOT):
            self.latest[task.parent] = last
