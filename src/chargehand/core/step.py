"""One step of the core: the state, the time, and the few moves that every decision is made of."""

from collections.abc import Iterable

from chargehand.contracts import events as e
from chargehand.contracts.commands import Call, Command, Stop, TaskStatus
from chargehand.contracts.errors import Failure
from chargehand.contracts.plans import Outcome
from chargehand.contracts.values import Value
from chargehand.core.agenda import Agenda
from chargehand.core.fold import fold
from chargehand.core.limits import Limit
from chargehand.core.state import State, TaskState

START_GRACE = 60.0
"""Seconds that user code may take to begin, as when its process has to start. Its deadline counts from then."""
SETUP_GRACE = 600.0
"""More, for a worker that has a set-up hook."""
_SOLE_CALLS = frozenset({"function", "brief", "model"})
"""A task does nothing else until one of these has ended."""


class Step:
    def __init__(self, state: State, agenda: Agenda, now: float) -> None:
        self.state = state
        self.agenda = agenda
        self.now = now
        self.events: list[e.Event] = []
        self.commands: list[Command] = []
        self.boarding: list[TaskState] = []
        """The tasks of the batch that is being filled."""

    def emit(self, event: e.Event) -> None:
        fold(self.state, event, self.now)
        self.events.append(event)
        if isinstance(event, e.TaskEvent):
            self.agenda.mark(event.task)

    def record(self, event: e.Event) -> None:
        """For a decision after which its task has nothing more to decide."""
        fold(self.state, event, self.now)
        self.events.append(event)

    def warn(self, message: str) -> None:
        if message not in self.state.warnings:
            self.emit(e.Warned(message))

    @property
    def next_call(self) -> int:
        return self.state.calls + 1

    @property
    def at_rest(self) -> bool:
        """No call is in flight, and nothing waits for a time."""
        return not self.state.flights and all(kind == "run" for kind, _ in self.agenda.timers.times)

    def start_call(self, started: e.CallStarted, command: Call, limit: Limit, *, sets_up: bool = False) -> None:
        (self.record if started.kind in _SOLE_CALLS else self.emit)(started)
        self.commands.append(command)
        self.agenda.limits[started.call] = limit
        if started.kind in ("tool", "function", "undo", "check"):
            limit.grace = START_GRACE + SETUP_GRACE * sets_up
        if self.agenda.timed:
            self.agenda.timers.set(("call", started.call), limit.due(self.now))

    def end_call(self, event: e.CallEvent) -> None:
        self.agenda.limits.pop(event.call, None)
        self.agenda.timers.clear(("call", event.call))
        self.emit(event)

    def stop_calls(self, calls: Iterable[int], failure: Failure) -> None:
        for call in list(calls):
            self.commands.append(Stop(call))
            self.end_call(e.CallFailed(self.state.flights[call].started.task, call, failure, unknown=True))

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
        if task.not_before:
            self.agenda.timers.clear(("task", task.id))
        self.agenda.met.pop(task.id, None)
        for id in task.dependents:
            self.agenda.mark(id)
        if task.parent is not None and (task.parent or not task.background):
            self.agenda.mark(task.parent)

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
    ) -> e.Answered | None:
        """A person's answer to the question that `slot` names, which is put to them if it has not been."""
        if slot not in task.answers and slot not in task.requests:
            request = f"r{self.state.asked + 1}"
            self.emit(e.Asked(task.id, request, kind, slot, message, tool, detail, about, allowable, earlier))
        return task.answers.get(slot)


def denial(what: str, answer: e.Answered) -> Failure:
    return Failure("denied", f"A person refused {what}{f': {answer.note}' if answer.note else '.'}")
