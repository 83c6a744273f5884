"""Spans: the type, the recorder that opens and closes them, and the tracker of what each one waited for."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from operator import itemgetter
from typing import Literal

from msgspec import Struct

from chargehand.contracts.commands import TaskRole, TranscriptEntry
from chargehand.contracts.errors import Failure, FailureKind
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
    "spend",  # what a function worker said that it had spent, or a provider charged for a tool call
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
"""The span kinds whose usage is their own, and not the sum of their children's."""
LAYERS: dict[TaskRole, Layer] = {
    "work": "worker",
    "recalled": "worker",
    "summary": "planning",
    "plan": "planning",
    "review": "planning",
    "merge": "synthesis",
    "answer": "synthesis",
}
_STATUS_BY_FAILURE: dict[FailureKind, SpanStatus] = {
    "interrupted": "interrupted",
    "stopped": "cancelled",
    "cancelled": "cancelled",
    "restarted": "cancelled",
    "rolled_back": "cancelled",
    "rollback_incomplete": "cancelled",
}
"""The failure kinds whose spans get a status other than "failed"."""
Cause = tuple[float, int | None]
"""When a task became ready, and the id of the attempt or wait span that it had been waiting for."""


class Span(Struct, omit_defaults=True, gc=False):
    """One interval of a run, such as an attempt or a call, inside its parent span.

    Times are the journal's, in seconds since the epoch. A span never changes once it has an `end`.
    """

    id: int
    """The index in `Trace.spans`, which is greater than the parent's."""
    parent: int | None
    kind: SpanKind
    layer: Layer
    name: str
    """The team, worker, supervisor's role, model, tool, guardrail point or kind of request."""
    task: str
    worker: str
    """The worker's key. For a supervisor's own task it is the team's key, which is "" for the top team."""
    role: TaskRole
    attempt: int
    ready: float
    """The span was queued from this time until `start`. A model call may wait for its turn, a provider or budget."""
    start: float
    first_seq: int
    last_seq: int
    """The events of the span and of its children lie between `first_seq` and `last_seq`."""
    end: float | None = None
    status: SpanStatus = "running"
    seconds: float = 0.0
    """The duration, once the span has ended. An attempt's leaves out waits for people, providers and queues."""
    usage: Usage | None = None
    """Includes the usage of all descendants."""
    error: Failure | None = None
    process: str = ""
    """`HOST:PID` of the worker process that ran the span, in a run on many machines."""
    input: Value = None
    """For `BlobStore.get`: a packet, a tool's arguments, or what a person was asked about."""
    output: Value = None
    """For `BlobStore.get`: a task's output, a tool's message, a list of a model's messages, or a person's answer."""
    prompt: tuple[TranscriptEntry, ...] = ()
    """What a model was sent."""
    after: int | None = None
    """The id of the attempt or wait that last delayed this span, by holding one of its inputs or a slot."""
    unplanned: bool = False
    """The task is a subscriber's or a peer's help, or is inside such a task."""
    recovery: str = ""
    """The recovery action that followed a failed attempt."""
    retry: bool = False
    """This attempt follows a failed attempt at the same task."""
    round: int = 0
    """For an attempt of a task that is in a loop, or inside such a task, the loop's round."""
    attempt_in_round: int = 0
    """With a `round`, the attempt's number within it. `attempt` counts through all rounds."""
    repairs: int = 0
    """Replies that failed a check, and that the model was asked to correct within the attempt."""
    rewritten: bool = False
    """A guardrail changed the attempt's output."""
    cached: bool = False
    """The result came from the cache or the journal, and nothing was called."""
    batch: int = 0
    """How many tasks shared the call."""
    key: str = ""
    """The id of a request, or the model's id for a tool call."""
    by: str = ""
    """Who answered the request."""


def add_usage(one: Usage | None, other: Usage) -> Usage:
    """Adds two usages. The price of the sum is unknown if that of either part is."""
    if one is None:
        return other
    usd = None if one.usd is None or other.usd is None else round(one.usd + other.usd, 9)
    return Usage(one.input_tokens + other.input_tokens, one.output_tokens + other.output_tokens, usd)


def subject(span: Span) -> str:
    """Names the task of a span, for use in a sentence."""
    if not span.task:
        return "the run"
    return f'task "{span.task}" ({span.worker})' if span.role == "work" else f'the supervisor\'s task "{span.task}"'


def attempt_name(span: Span) -> str:
    """Names an attempt, so that a loop's next round doesn't read like a retry."""
    if not span.round:
        return f"attempt {span.attempt}"
    return (
        f"round {span.round}"
        if span.attempt_in_round == 1
        else f"attempt {span.attempt_in_round} in round {span.round}"
    )


def attempts_by_round(spans: Iterable[Span]) -> dict[int, int]:
    """How many attempts one task's spans hold in each round. It is empty outside a loop."""
    return {span.round: span.attempt_in_round for span in spans if span.round}


class SpanRecorder:
    """Holds a run's spans as they open and close, and a clock that leaves out the run's pauses."""

    def __init__(self, values: BlobStore) -> None:
        self.values = values
        self.state = State()
        self.seq = 0
        """The number of the last event that was read."""
        self.at = 0.0
        self.spans: list[Span] = []
        self.ended: list[Span] = []
        """The spans that have ended, in the order of their ends."""
        self.current: dict[str, Span] = {}
        """The open attempt, team, fan-out or run span of each task, by task id."""
        self.idle_since: dict[int, float] = {}
        """When the last child of each open span ended, by span id."""
        self._gap_starts: list[float] = []
        self._gaps: list[tuple[float, float]] = []
        """For each of `_gap_starts`, when the run continued, and the total length of the earlier gaps."""

    def open(self, task: TaskState, kind: SpanKind, name: str, layer: Layer | None = None) -> Span:
        """Opens a span inside the task's open span or, if the task has none, inside that of its nearest ancestor."""
        parent = self.current.get(task.id) or self.current.get(task.parent or "")
        if parent is None:
            parent = next(
                filter(None, (self.current.get(each.id) for each in self.state.self_and_ancestors(task))), None
            )
        at, seq, role = self.at, self.seq, task.role
        index, parent_id = len(self.spans), parent.id if parent else None
        layer = layer or LAYERS[role]
        span = Span(index, parent_id, kind, layer, name, task.id, task.worker, role, task.attempts, at, at, seq, seq)
        span.unplanned = task.origin.links > 0
        self.spans.append(span)
        return span

    def close(self, span: Span, status: SpanStatus, error: Failure | None = None, seconds: float | None = None) -> None:
        span.end, span.last_seq, span.error = max(self.at, span.start), self.seq, error
        span.status = _STATUS_BY_FAILURE.get(error.kind, status) if error and status == "failed" else status
        span.seconds = span.end - span.start if seconds is None else seconds
        self.ended.append(span)
        self.idle_since.pop(span.id, None)
        if span.parent is not None:
            self.idle_since[span.parent] = span.end

    def charge(self, span: Span, usage: Usage) -> None:
        """Adds usage to a span and to its ancestors."""
        if span.end is None:  # A peer's help may outlive the attempt that asked for it.
            span.usage = add_usage(span.usage, usage)
        if span.parent is not None:
            self.charge(self.spans[span.parent], usage)

    def record_gap(self, since: float, until: float) -> None:
        """Records an interval in which the run was paused or had no process."""
        self._gaps.append((until, since - self.clock(since)))
        self._gap_starts.append(since)

    def clock(self, at: float) -> float:
        """A time on a clock that stops while the run is paused or has no process. Only differences mean anything."""
        if not (index := bisect_right(self._gap_starts, at)):
            return at
        until, before = self._gaps[index - 1]
        return at - before - (min(at, until) - self._gap_starts[index - 1])

    def running(self, since: float, until: float | None) -> float:
        """The seconds between two times for which the run was running. `until=None` means the last event."""
        return max(0.0, self.clock(self.at if until is None else until) - self.clock(since))


class CauseTracker:
    """Works out when each task became ready and what it had last waited for, which gives the critical path."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.made = 0
        self._additions: list[tuple[int, Cause]] = []
        """For each group of tasks that was added at once, its highest `order` and its cause."""
        self.again: dict[str, Cause] = {}
        """The cause of each task that a failure, a reset or a request has delayed since it was added."""
        self._done: dict[str, Cause] = {}
        self.latest: dict[str, int | None] = {}
        """The span that ended last in each team, fan-out or task that asked for help.

        Until a span has ended there, the value is the span that let the task start.
        """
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
