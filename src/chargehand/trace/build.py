"""Builds a run's tree of spans by replaying its journal."""

from collections.abc import Callable
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure, StoreError
from chargehand.contracts.ids import slot_kind
from chargehand.contracts.messages import Message, Usage
from chargehand.contracts.plans import Bundle
from chargehand.contracts.policies import ROOT, local_name, tool_name
from chargehand.contracts.tools import error_cause
from chargehand.core import apply_event
from chargehand.core.recovery.rollback import failure_now
from chargehand.core.state import TaskState
from chargehand.store import Journal
from chargehand.store.journal import gc_paused
from chargehand.trace.spans import CauseTracker, Layer, Span, SpanKind, SpanRecorder, SpanStatus

Handlers = dict[type[e.Event], Callable[[Any], object]]
REPLAY_ERRORS = (LookupError, AssertionError, ValueError, TypeError)
MIN_TAKEOVER_SECONDS = 2.0
"""A run on many machines that waits less than this for a coordinator gets no pause span."""
LONGEST_ERROR = 500
_LAYER_BY_GUARDRAIL_POINT: dict[str, Layer] = {
    "goal": "planning",
    "plan": "planning",
    "answer": "synthesis",
    "conflicts": "synthesis",
}


def trace_of(journal: Journal) -> "Trace":
    """The trace of everything that the journal holds now."""
    trace = Trace(journal)
    with gc_paused():
        if not trace.advance():
            raise replay_error(journal, 1)
    return trace


class Trace(SpanRecorder):
    """The spans of one run, and its `state`.

    A trace is empty until `advance` is called, and can be advanced again to follow a live run. `spans` are in the order
    of their starts.
    """

    def __init__(self, journal: Journal) -> None:
        super().__init__(journal.values)
        self.journal = journal
        self.causes = CauseTracker(self.state)
        self._calls = CallSpans(self)
        self.last_run: Span | None = None
        self._pause: Span | None = None
        self._coordinator = ""
        self._rounds: dict[str, tuple[list[int], int]] = {}
        """For each task in a loop, the rounds of its last attempt, innermost first, and its attempts in those."""
        self._failed: set[str] = set()
        """The ids of the tasks whose last attempt failed."""
        self._before: Handlers = self._calls.handlers | {
            e.RunResumed: self._resumed,
            e.CoordinatorAttached: self._coordinator_attached,
            e.RequestAnswered: self._answered,
            e.CallDeferred: self._call_deferred,
            e.HelperAdded: self._helper_added,
            e.AttemptFailed: self._attempt_failed,
            e.TaskEnded: self._task_ended,
        }
        """Handlers that see the state before their event is applied. Those in `_after` see the state after it."""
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
                apply_event(state, event, self.at)
                if state.made != causes.made:
                    causes.added(getattr(event, "task", ROOT), self.at)
                if handler := after(type(event)):
                    handler(event)
            except REPLAY_ERRORS as error:
                raise replay_error(self.journal, self.seq) from error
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
        span.output, span.process = root.outcome.output if root.outcome else None, self._coordinator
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
        self._continue("no process" if self.state.status == "running" else None)
        if ROOT not in self.current:
            self._open_run()

    def _coordinator_attached(self, event: e.CoordinatorAttached) -> None:
        self._coordinator = event.by
        self._continue("unserved" if self.at - self.state.at >= MIN_TAKEOVER_SECONDS else None)

    def _continue(self, unannounced: str | None) -> None:
        """Ends the current pause. `unannounced` names a pause that no event began, because the process had died."""
        state = self.state
        if self.at > state.at:
            self.record_gap(state.at if self._pause is None else self._pause.start, self.at)
            if unannounced and self._pause is None:
                self._pause = self.open(state.root, "pause", unannounced, "run")
                self._pause.ready = self._pause.start = state.at
        self._end_pause()

    def _attempt_started(self, event: e.AttemptStarted) -> None:
        if event.task == ROOT:
            return
        task = self.state.tasks[event.task]
        span = self._open_task(task, "team" if task.kind == "team" else "fan" if task.kind == "fan" else "attempt")
        self._number_round(task, span)
        span.retry = task.id in self._failed and span.attempt_in_round != 1
        self._failed.discard(task.id)
        self.causes.started(task, span)
        if span.parent is not None:  # An item was not queued while its fan-out was closed.
            span.ready = max(span.ready, self.spans[span.parent].ready)
        self.current[task.id] = span

    def _number_round(self, task: TaskState, span: Span) -> None:
        flows = (each.flow for each in self.state.self_and_ancestors(task))
        if rounds := [len(flow.earlier) + 1 for flow in flows if flow and flow.loops]:
            last, attempts = self._rounds.get(task.id, ([], 0))
            span.round, span.attempt_in_round = rounds[0], attempts + 1 if rounds == last else 1
            self._rounds[task.id] = rounds, span.attempt_in_round

    def _open_task(self, task: TaskState, kind: SpanKind) -> Span:
        span = self.open(task, kind, local_name(task.worker) if task.role == "work" else task.role)
        span.input = task.packet
        return span

    def _call_deferred(self, event: e.CallDeferred) -> None:
        if event.repair:
            self.current[event.task].repairs += 1

    def _helper_added(self, event: e.HelperAdded) -> None:
        self.causes.latest.setdefault(event.task, self.current[event.task].after)

    def _attempt_failed(self, event: e.AttemptFailed) -> None:
        """A task can fail over before it has an attempt span, if its worker's breaker is open."""
        task = self.state.tasks[event.task]
        _, after = self.causes.ready(task)
        if span := self.current.pop(task.id, None):
            span.recovery, after = event.rung, span.id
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

    def _close_task(self, task: TaskState, span: Span, status: SpanStatus, error: Failure | None) -> None:
        self._calls.abandon(task.id)
        if self._calls.waits:
            self._calls.withdraw(task.id)
        if task.kind == "person":
            seconds = None
        else:
            seconds = task.attempt.seconds if task.attempt else self.running(span.start, None)
        if span.kind == "team":
            span.process = self._coordinator
        self.close(span, status, error, seconds)
        self.causes.ended(task, span)
        if span.kind == "attempt" and span.status == "failed":
            self._failed.add(task.id)

    def _answered(self, event: e.RequestAnswered) -> None:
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


def replay_error(journal: Journal, seq: int) -> StoreError:
    what = f'event {seq} of run "{journal.id}" is missing, or does not fit those before'
    return StoreError(f"The store is damaged: {what}. Restore it from a backup, or prune the run.")


class CallSpans:
    """Records the spans of calls and of waits for people. Each handler sees the state before its event.

    A function worker's call and the building of a prompt have no span apart from their attempt's.
    """

    def __init__(self, recorder: SpanRecorder) -> None:
        self._recorder = recorder
        self._calls: dict[int, Span] = {}
        self._suspended: dict[str, dict[int, Span]] = {}
        """The spans of made tools that wait for their own calls, by task id and then index in the turn."""
        self.waits: dict[str, dict[str, Span]] = {}
        """The open wait spans, by task id and then request id."""
        self.handlers: dict[type[e.Event], Callable[[Any], object]] = {
            e.CallStarted: self._started,
            e.CallClaimed: self._claimed,
            e.PromptBuilt: self._prompt_built,
            e.ModelReplied: self._replied,
            e.ToolReturned: self._returned,
            e.ToolCallsRequested: self._calls_requested,
            e.ToolAnswered: self._answered_for_tool,
            e.GuardrailsChecked: self._checked,
            e.CallFailed: self._failed,
            e.UsageReported: self._usage_reported,
            e.HelpNeeded: self._help_needed,
            e.RequestOpened: self._request_opened,
            **dict.fromkeys((e.WorkersShortlisted, e.ItemsListed, e.CompensationReturned), self._succeeded),
        }

    def _started(self, event: e.CallStarted) -> None:
        recorder, kind = self._recorder, event.kind
        if kind == "function" or kind == "brief":
            if event.batch:
                recorder.current[event.task].batch = event.batch
            return
        task = recorder.state.tasks[event.task]
        if kind == "model":
            span = recorder.open(task, kind, event.name)
            span.prompt = tuple(task.attempt.transcript) if task.attempt else ()
            span.ready = min(span.start, recorder.idle_since.get(span.parent or 0, span.start))
        elif kind == "tool":
            span = self._resume(event.task, event.use) or self._tool(event.task, event.use, event.name)
        elif kind == "undo":
            compensation = recorder.state.compensations[event.use]
            span = recorder.open(task, kind, tool_name(event.name) or compensation.task, "tool")
            span.input = compensation.arguments
        elif kind == "check":
            point = slot_kind(event.name)
            span = recorder.open(task, kind, point, _LAYER_BY_GUARDRAIL_POINT.get(point))
        else:
            span = recorder.open(task, kind, kind, "planning")
        self._calls[event.call] = span

    def _tool(self, id: str, use: int, name: str = "") -> Span:
        task = self._recorder.state.tasks[id]
        assert task.attempt is not None
        asked, caller = task.attempt.uses[use].asked, task.attempt.uses[use].parent
        span = self._recorder.open(task, "tool", tool_name(name) or asked.tool, "tool")
        span.input, span.key = asked.arguments, asked.id
        if caller is not None and (outer := self._suspended.get(id, {}).get(caller)):
            span.parent = outer.id
        return span

    def _calls_requested(self, event: e.ToolCallsRequested) -> None:
        """A made tool has one span, however often it stops to wait for calls. Theirs are inside it."""
        use = self._recorder.state.in_flight[event.call].started.use
        self._suspended.setdefault(event.task, {})[use] = self._calls.pop(event.call)

    def _resume(self, task: str, use: int) -> Span | None:
        return self._suspended[task].pop(use, None) if task in self._suspended else None

    def abandon(self, task: str) -> None:
        """Closes the spans of the made tools that were still waiting when their attempt ended."""
        for span in sorted(self._suspended.pop(task, {}).values(), key=lambda span: -span.id):
            self._recorder.close(span, "interrupted")

    def _claimed(self, event: e.CallClaimed) -> None:
        call, attempt = self._calls.get(event.call), self._recorder.current.get(event.task)
        if call is not None:
            call.start, call.process = self._recorder.at, event.by or call.process
        if attempt is not None and attempt.kind == "attempt":
            if call is None and not attempt.process:
                attempt.start = self._recorder.at
            attempt.process = event.by or attempt.process

    def _prompt_built(self, event: e.PromptBuilt) -> None:
        if attempt := self._recorder.current.get(event.task):
            self._recorder.idle_since[attempt.id] = self._recorder.at

    def _replied(self, event: e.ModelReplied) -> None:
        span = self._calls.pop(event.call)
        span.output, span.cached = Bundle(tuple(each.message for each in event.entries if each.message)), event.cached
        if not event.cached and (used := event.usage or self._recorder.state.in_flight[event.call].started.reserved):
            self._recorder.charge(span, used)
        self._recorder.close(span, "failed" if event.failure else "succeeded", event.failure)

    def _returned(self, event: e.ToolReturned) -> None:
        span = self._calls.pop(event.call)
        span.output = event.result
        if (started := self._recorder.state.in_flight[event.call].started).reserved:
            self._charge_tool(started, event.usage or started.reserved)
        if event.ending == "returned":
            self._recorder.close(span, "succeeded")
            return
        text = event.refusal or self._recorder.values.typed(event.result, Message).content
        refused = event.ending == "refused"
        error = Failure("refused" if refused else "error", error_cause(text)[:LONGEST_ERROR])
        self._recorder.close(span, "refused" if refused else "failed", error)

    def _answered_for_tool(self, event: e.ToolAnswered) -> None:
        """Records a call that the core answered itself. A call that was really made has its span already."""
        attempt = self._recorder.state.tasks[event.task].attempt
        if attempt is None or attempt.uses[event.use].held or attempt.uses[event.use].pending_failure:
            return
        span = self._resume(event.task, event.use) or self._tool(event.task, event.use)
        span.output = event.result
        if event.result is None:
            self._recorder.close(span, "refused", Failure("refused", error_cause(event.text)[:LONGEST_ERROR]))
        else:
            span.cached = True
            self._recorder.close(span, "succeeded")

    def _checked(self, event: e.GuardrailsChecked) -> None:
        span = self._calls.pop(event.call)
        if event.outcome is not None and span.name == "output" and (attempt := self._recorder.current.get(event.task)):
            attempt.rewritten = attempt.kind == "attempt"
        if event.ruling in ("send_back", "block"):
            self._recorder.close(span, "refused", Failure(event.ruling, event.reason))
        else:
            self._recorder.close(span, "succeeded")

    def _succeeded(self, event: e.CallEvent) -> None:
        self._recorder.close(self._calls.pop(event.call), "succeeded")

    def _failed(self, event: e.CallFailed) -> None:
        if (span := self._calls.pop(event.call, None)) is None:
            return
        started = self._recorder.state.in_flight[event.call].started
        if (reserved := started.reserved) and started.billed_model:
            if event.unknown:
                self._charge_tool(started, reserved)
        elif reserved:
            nothing = Usage(usd=None if reserved.usd is None else 0.0)
            self._recorder.charge(span, reserved if event.unknown else nothing)
        seconds = self._recorder.running(span.start, None)
        self._recorder.close(span, "failed", event.failure, seconds)

    def _charge_tool(self, started: e.CallStarted, usage: Usage) -> None:
        span = self._recorder.open(self._recorder.state.tasks[started.task], "spend", started.billed_model)
        self._recorder.charge(span, usage)
        self._recorder.close(span, "succeeded")

    def _usage_reported(self, event: e.UsageReported) -> None:
        """A report may come after its call was stopped and its task was removed."""
        span = self._recorder.open(self._recorder.state.tasks[event.task], "spend", event.model or "unnamed")
        span.worker = event.worker
        self._recorder.charge(span, event.usage)
        self._recorder.close(span, "succeeded")

    def _help_needed(self, event: e.HelpNeeded) -> None:
        if span := self._calls.pop(event.call, None):
            self._recorder.close(span, "interrupted")

    def _request_opened(self, event: e.RequestOpened) -> None:
        layer: Layer | None = "tool" if event.tool else "planning" if event.kind == "plan" else None
        name = f"{event.kind} {tool_name(event.tool)}".strip()
        span = self._recorder.open(self._recorder.state.tasks[event.task], "wait", name, layer)
        span.input, span.key = event.detail, event.request
        self.waits.setdefault(event.task, {})[event.request] = span

    def answered(self, event: e.RequestAnswered) -> Span:
        task = self._recorder.state.requests[event.request].task
        span = self.waits[task].pop(event.request)
        if not self.waits[task]:
            del self.waits[task]
        span.by, span.output = event.by, event.given.output if event.given else None
        self._recorder.close(span, "succeeded" if event.approved else "refused")
        return span

    def withdraw(self, task: str, *, every: bool = True) -> None:
        """Closes the waits of a task: all of them, or those whose requests are no longer open."""
        for request, span in self.waits.pop(task, {}).items():
            if every or request not in self._recorder.state.requests:
                self._recorder.close(span, "cancelled")
            else:
                self.waits.setdefault(task, {})[request] = span
