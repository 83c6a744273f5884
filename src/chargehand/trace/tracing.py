"""Reads a journal as a tree of spans."""

from collections.abc import Callable
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure, StoreError
from chargehand.contracts.policies import ROOT, local
from chargehand.core import fold
from chargehand.core.rollback import failure_now
from chargehand.core.state import TaskState
from chargehand.store import Journal
from chargehand.store.bulk import in_bulk
from chargehand.trace.book import Book
from chargehand.trace.call_spans import CallSpans
from chargehand.trace.causes import Causes
from chargehand.trace.spans import Kind, Span, Status

Handlers = dict[type[e.Event], Callable[[Any], object]]
MISFITS = (LookupError, AssertionError, ValueError, TypeError)
PROMPT_TAKEOVER = 2.0
"""Seconds. A run on many machines that waits less than this for a supervisor gets no span for it."""


class Trace(Book):
    """Empty until `advance` is called. `spans` are in the order of their starts, and `state` is the run's."""

    def __init__(self, journal: Journal) -> None:
        super().__init__(journal.values)
        self.journal = journal
        self.causes = Causes(self.state)
        self._calls = CallSpans(self)
        self.last_run: Span | None = None
        self._pause: Span | None = None
        self._supervisor = ""
        self._failed: set[str] = set()
        """The tasks whose last attempt did."""
        self._before: Handlers = self._calls.handlers | {
            e.RunResumed: self._resumed,
            e.Supervised: self._supervised,
            e.Answered: self._answered,
            e.CallPutOff: self._put_off,
            e.HelpAsked: self._help_asked,
            e.AttemptFailed: self._attempt_failed,
            e.TaskEnded: self._task_ended,
        }
        self._after: Handlers = {
            e.RunStarted: self._open_run,
            e.RunPaused: self._paused,
            e.RunEnded: self._run_ended,
            e.AttemptStarted: self._attempt_started,
            e.TasksReset: self._reset,
            e.TeamStopped: lambda event: self._calls.withdraw(event.task),
            e.UndoSkipped: lambda event: self._calls.withdraw(event.task),
        }

    def advance(self) -> bool:
        """Reads the events that are new since the last call, and says whether there were any."""
        state, causes, before, after, seq = self.state, self.causes, self._before.get, self._after.get, self.seq
        for number, at, event in self.journal.records(seq):
            self.seq, self.at = number, at
            try:
                if handler := before(type(event)):
                    handler(event)
                fold(state, event, self.at)
                if state.made != causes.made:
                    causes.added(getattr(event, "task", ROOT), self.at)
                if handler := after(type(event)):
                    handler(event)
            except MISFITS as error:
                raise misfit(self.journal, self.seq) from error
        return self.seq > seq

    def _open_run(self, _: object = None) -> None:
        root = self.state.root
        span = self.current[ROOT] = self.open(root, "run", self.state.origin.name, "run")
        span.input, self.last_run = root.packet, span

    def _run_ended(self, event: e.RunEnded) -> None:
        root, status = self.state.root, event.status
        if status == "running" or status == "waiting" or ROOT not in self.current:
            return
        self._end_pause()
        span = self.current.pop(ROOT)
        span.output, span.process = root.outcome.output if root.outcome else None, self._supervisor
        self.close(span, status, root.failure or failure_now(self.state), self.running(span.start, None))

    def _paused(self, event: e.RunPaused) -> None:
        if self._pause is None:
            self._pause = self.open(
                self.state.root, "pause", event.reasons[0].kind if event.reasons else "people", "run"
            )

    def _end_pause(self) -> None:
        if self._pause is not None:
            self.close(self._pause, "succeeded")
            self._pause = None

    def _resumed(self, _: object) -> None:
        self._go_on("no process" if self.state.status == "running" else None)
        if ROOT not in self.current:
            self._open_run()

    def _supervised(self, event: e.Supervised) -> None:
        self._supervisor = event.by
        self._go_on("unserved" if self.at - self.state.at >= PROMPT_TAKEOVER else None)

    def _go_on(self, unannounced: str | None) -> None:
        """`unannounced` names a pause that no event began, as its process had died."""
        state = self.state
        if self.at > state.at:
            self.stood_still(state.at if self._pause is None else self._pause.start, self.at)
            if unannounced and self._pause is None:
                self._pause = self.open(state.root, "pause", unannounced, "run")
                self._pause.ready = self._pause.start = state.at
        self._end_pause()

    def _attempt_started(self, event: e.AttemptStarted) -> None:
        if event.task == ROOT:
            return
        task = self.state.tasks[event.task]
        span = self._open_task(task, "team" if task.kind == "team" else "fan" if task.kind == "fan" else "attempt")
        span.retry = task.id in self._failed
        self._failed.discard(task.id)
        self.causes.started(task, span)
        if span.parent is not None:  # An item that a fan never came to was not in a queue while the fan was closed.
            span.ready = max(span.ready, self.spans[span.parent].ready)
        self.current[task.id] = span

    def _open_task(self, task: TaskState, kind: Kind) -> Span:
        span = self.open(task, kind, local(task.worker) if task.role == "work" else task.role)
        span.input = task.packet
        return span

    def _put_off(self, event: e.CallPutOff) -> None:
        if event.repair:
            self.current[event.task].repairs += 1

    def _help_asked(self, event: e.HelpAsked) -> None:
        self.causes.latest.setdefault(event.task, self.current[event.task].after)

    def _attempt_failed(self, event: e.AttemptFailed) -> None:
        """A task can be handed on before it has an attempt, if its worker's breaker is open."""
        task = self.state.tasks[event.task]
        _, after = self.causes.ready(task)
        if span := self.current.pop(task.id, None):
            span.rung, after = event.rung, span.id
            self._close_task(task, span, "failed", event.failure)
        self.causes.again[task.id] = (max(self.at, event.not_before), after)

    def _task_ended(self, event: e.TaskEnded) -> None:
        task, status = self.state.tasks[event.task], event.status
        if task.id == ROOT:
            self._calls.withdraw(ROOT)
        elif status != "pending" and status != "running" and status != "waiting":
            span = self.current.pop(task.id, None) or self._open_task(task, "settled")
            span.output, span.cached = event.outcome.output if event.outcome else None, event.reused
            self._close_task(task, span, status, event.failure)

    def _close_task(self, task: TaskState, span: Span, status: Status, error: Failure | None) -> None:
        if self._calls.waits:
            self._calls.withdraw(task.id)
        if task.kind == "person":
            seconds = None
        else:
            seconds = task.attempt.seconds if task.attempt else self.running(span.start, None)
        if span.kind == "team":
            span.process = self._supervisor
        self.close(span, status, error, seconds)
        self.causes.ended(task, span)
        if span.kind == "attempt" and span.status == "failed":
            self._failed.add(task.id)

    def _answered(self, event: e.Answered) -> None:
        wait = self._calls.answered(event)
        task = self.state.tasks[wait.task]
        if task.id not in self.current:
            wait.after = self.causes.ready(task)[1]
            self.causes.again[task.id] = (self.at, wait.id)
        elif task.kind == "team":
            wait.after, self.causes.latest[task.id] = self.causes.latest.get(task.id), wait.id

    def _reset(self, event: e.TasksReset) -> None:
        tasks, causes = self.state.tasks, self.causes
        for id in list(self._calls.waits):
            self._calls.withdraw(id, every=False)
        for task in sorted((tasks[id] for id in event.reopened), key=lambda task: task.order):
            if task.id not in self.current:
                self.current[task.id] = self._open_task(task, "team" if task.kind == "team" else "fan")
                causes.latest[task.id] = causes.latest.get(task.parent or ROOT)
        for id in event.fresh:
            causes.again[id] = (self.at, causes.latest.get(tasks[id].parent or ROOT))


def trace_of(journal: Journal) -> Trace:
    """The trace of all that is on record now."""
    trace = Trace(journal)
    with in_bulk():
        if not trace.advance():
            raise misfit(journal, 1)
    return trace


def misfit(journal: Journal, seq: int) -> StoreError:
    what = f'event {seq} of run "{journal.id}" is missing, or does not fit those before'
    return StoreError(f"The store is damaged: {what}. Restore it from a backup, or prune the run.")
