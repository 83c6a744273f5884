"""One step of the core: the state, the time, and the few moves that every decision is made of."""

from collections.abc import Iterable

from chargehand.contracts import events as e
from chargehand.contracts.commands import Call, Command, StopCall, TaskStatus
from chargehand.contracts.errors import Failure
from chargehand.contracts.plans import Outcome, Value
from chargehand.core import transitions
from chargehand.core.apply.run import apply_event
from chargehand.core.limits.deadlines import CallTimeout
from chargehand.core.schedule.queues import Scheduler
from chargehand.core.state import State, TaskState
from chargehand.core.transitions import STATUS_EVENTS

START_GRACE = 60.0
"""Seconds that user code may take to begin, as when its process has to start. Its deadline counts from then."""
SETUP_GRACE = 600.0
"""More, for a worker that has a set-up hook."""
_SOLE_CALLS = frozenset({"function", "brief", "model"})
"""A task does nothing else until one of these has ended."""


class Step:
    def __init__(self, state: State, scheduler: Scheduler, now: float) -> None:
        self.state = state
        self.scheduler = scheduler
        self.now = now
        self.events: list[e.Event] = []
        self.commands: list[Command] = []
        self.filling_batch: list[TaskState] = []
        """The tasks of the batch that is being filled."""

    def emit(self, event: e.Event) -> None:
        if type(event) in STATUS_EVENTS:
            transitions.check(self.state, event)
        apply_event(self.state, event, self.now)
        self.events.append(event)
        if isinstance(event, e.TaskEvent):
            self.scheduler.mark(event.task)

    def record(self, event: e.Event) -> None:
        """For a decision after which its task has nothing more to decide."""
        if type(event) in STATUS_EVENTS:
            transitions.check(self.state, event)
        apply_event(self.state, event, self.now)
        self.events.append(event)

    def warn(self, message: str) -> None:
        if message not in self.state.warnings:
            self.emit(e.WarningIssued(message))

    @property
    def next_call(self) -> int:
        return self.state.calls + 1

    @property
    def at_rest(self) -> bool:
        """No call is in flight, and nothing waits for a time."""
        return not self.state.in_flight and all(kind == "run" for kind, _ in self.scheduler.timers.times)

    def start_call(self, started: e.CallStarted, command: Call, limit: CallTimeout, *, sets_up: bool = False) -> None:
        (self.record if started.kind in _SOLE_CALLS else self.emit)(started)
        self.commands.append(command)
        self.scheduler.limits[started.call] = limit
        if started.kind in ("tool", "function", "undo", "check"):
            limit.grace = START_GRACE + SETUP_GRACE * sets_up
        if self.scheduler.timed:
            self.scheduler.timers.set(("call", started.call), limit.due(self.now))

    def end_call(self, event: e.CallEvent) -> None:
        self.scheduler.limits.pop(event.call, None)
        self.scheduler.timers.clear(("call", event.call))
        self.emit(event)

    def stop_calls(self, calls: Iterable[int], failure: Failure) -> None:
        for call in list(calls):
            self.commands.append(StopCall(call))
            self.end_call(e.CallFailed(self.state.in_flight[call].started.task, call, failure, unknown=True))

    def end(
        self,
        task: TaskState,
        status: TaskStatus,
        outcome: Outcome | None = None,
        failure: Failure | None = None,
        *,
        reused: bool = False,
        excused: bool = False,
    ) -> None:
        if status == "cancelled" and task.attempt is not None and task.attempt.outcome is not None:
            worker = self.state.worker(task)
            if not worker.verifier and not worker.checks:
                # Its result arrived in this very step. What was done must be on record, if only to be undone.
                status, outcome, failure = "succeeded", task.attempt.outcome, None
        if task.open:
            self.cancel_below(task, Failure("cancelled", f'Task "{task.id}", which it was for, has ended.'))
        if task.calls:
            self.stop_calls(task.calls, Failure("stopped", "Its task ended."))
        excused = status != "succeeded" and (excused or task.spec.optional)
        self.record(e.TaskEnded(task.id, status, outcome, failure, reused, excused))
        if task.retry.not_before:
            self.scheduler.timers.clear(("task", task.id))
        self.scheduler.met.pop(task.id, None)
        for id in task.dependents:
            self.scheduler.mark(id)
        if task.parent is not None and (task.parent or not task.origin.background):
            self.scheduler.mark(task.parent)

    def cancel_below(self, task: TaskState, failure: Failure) -> None:
        for each in reversed(list(self.state.inside(task))):
            if not each.ended:
                self.end(each, "cancelled", failure=failure)

    def consult(
        self,
        task: TaskState,
        slot: str,
        kind: e.RequestKind,
        message: str,
        *,
        tool: str = "",
        detail: Value = None,
        about: str | None = None,
        allowable: bool = False,
        earlier: tuple[int, ...] = (),
    ) -> e.RequestAnswered | None:
        """A person's answer to the question that `slot` names, which is put to them if it has not been."""
        if slot not in task.waits.answers and slot not in task.waits.requests:
            request = f"r{self.state.asked + 1}"
            self.emit(e.RequestOpened(task.id, request, kind, slot, message, tool, detail, about, allowable, earlier))
        return task.waits.answers.get(slot)


def denial(what: str, answer: e.RequestAnswered) -> Failure:
    return Failure("denied", f"A person refused {what}{f': {answer.note}' if answer.note else '.'}")
