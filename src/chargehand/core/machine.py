"""The entry point of the core: takes events from outside, and makes every decision that follows from them."""

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.allowances import Grant, Refusal, ReservationRequest
from chargehand.contracts.errors import Failure
from chargehand.contracts.ids import resource_key
from chargehand.contracts.policies import ROOT
from chargehand.core.apply import effects
from chargehand.core.attempt import made_tools
from chargehand.core.limits import adaptive, allowances, breakers, reports
from chargehand.core.limits.shared import SharedLimits
from chargehand.core.recovery import at_most_once, restart, retry, rollback
from chargehand.core.schedule import fanout, subscribers, tasks
from chargehand.core.schedule.queues import Scheduler
from chargehand.core.state import InFlightCall, State, TaskState
from chargehand.core.step import Step

INTERRUPTED = Failure("interrupted", "The run was stopped before it ended.")
MAX_LOST_CALLS = 5
"""How many of a task's calls may be lost with their worker process before that counts as the task's crash."""
NOTABLE_BLOCK = 0.25
"""A shorter block of the event loop moves deadlines, and is not recorded."""


class Core:
    """The state machine of one run. The caller records a step's events, all or none, before it starts its calls."""

    def __init__(self, state: State | None = None, *, timed: bool = True, shared: SharedLimits | None = None) -> None:
        """Without `timed`, whoever makes a call holds the call to its time limit, and reports an overrun."""
        self.state = state or State()
        self.shared = shared or SharedLimits()
        self._timed = timed
        self._scheduler = Scheduler(timed=timed)
        self.held = False
        """Set while the reader of the run's updates has fallen behind. No task starts until it is cleared."""
        self.requests: dict[str, ReservationRequest] = {}
        """What the last step asked of the team's allowances. The next step takes the store's answers."""
        self._refusals: dict[str, Refusal] = {}
        self._scheduler_valid = False
        """True if the run paused only for people, so that resuming it need not rebuild the scheduler."""

    @property
    def wake_at(self) -> float | None:
        """When `handle` must next be called, with no event if there is none."""
        return self._scheduler.timers.next() if self.state.status == "running" else None

    def handle(self, now: float, *events: e.Event, answers: dict[str, Grant | Refusal] | None = None) -> Step:
        """Applies the events and all timers that are due. Returns the events to record and the commands to run."""
        step = Step(self.state, self._scheduler, now, self.shared)
        step.answers.update(self._refusals, **(answers or {}))
        for event in events:
            if isinstance(event, e.CallEvent):
                self._on_call(step, event)
            elif isinstance(event, e.RunStarted | e.RunResumed | e.CoordinatorAttached):
                self._start_or_resume(step, event)
            elif isinstance(event, e.LoopBlocked):
                self._on_blocked(step, event)
            else:
                self._on_control_event(step, event)
        if any(isinstance(event, e.RequestAnswered) and event.for_run for event in events):
            self._approve_allowed(step)
        if self.state.status == "running":
            self._fire_timers(step)
        if self.state.status == "running":
            self._settle(step)
            self._end_or_pause(step)
        self.requests, self._refusals = (step.requests, step.refusals) if self.state.status == "running" else ({}, {})
        if step.scheduler.probes:
            breakers.release_ended_probes(step)
        return step

    def _start_or_resume(self, step: Step, event: e.Event) -> None:
        """Starts or resumes the run. Calls in flight were lost, unless worker processes elsewhere have them."""
        valid, self._scheduler_valid = self._scheduler_valid and event == e.RunResumed(), False
        step.emit(event)
        if not valid:
            step.scheduler = self._scheduler = Scheduler(timed=self._timed)
            if not isinstance(event, e.CoordinatorAttached):
                step.stop_calls(self.state.in_flight, INTERRUPTED)
            for task in self.state.tasks.values():
                if not task.ended:
                    step.scheduler.mark(task.id)
        self._set_clock(step)

    def _set_clock(self, step: Step) -> None:
        budget = self.state.root.budget
        if budget is not None and budget.seconds is not None:
            step.scheduler.timers.set(("run", ROOT), step.now + budget.seconds - self.state.seconds)

    def _on_call(self, step: Step, event: e.CallEvent) -> None:
        if isinstance(event, e.UsageReported):
            self._on_heartbeat(step, event.call)
            reports.record_usage_report(step, event)
            return
        active_call = self.state.in_flight.get(event.call)
        if active_call is None:
            return  # late or repeated: the core has already decided what became of this call
        kind = active_call.started.kind
        if kind in ("undo", "check"):
            event = replace(event, task=active_call.started.task)  # a team may make this call on behalf of a task
        elif active_call.started.task != event.task:
            return
        if isinstance(event, _ENDINGS[kind]):
            if isinstance(event, e.CallFailed) and event.lost:
                step.end_call(self._after_loss(event))
                return
            step.end_call(event)
            if isinstance(event, e.CompensationReturned) and event.by:
                rollback.warn_of(step, event.by)
            elif kind in ("model", "tool") and not isinstance(event, e.ToolCallsRequested):
                self._report_outcome(step, active_call, event)
            if isinstance(event, e.ToolReturned):
                made_tools.note_result(step, event)
        elif isinstance(event, e.CallClaimed):
            step.record(event)
        elif isinstance(event, e.Heartbeat) and event.queued:
            if (limit := step.scheduler.limits.get(event.call)) is not None and limit.grace and self._timed:
                step.scheduler.timers.set(("call", event.call), limit.due(step.now))
        elif isinstance(event, (e.Heartbeat, e.CheckpointSaved)):
            self._on_heartbeat(step, event.call)
            if isinstance(event, e.CheckpointSaved):
                step.emit(event)

    def _on_heartbeat(self, step: Step, call: int) -> None:
        """Moves the call's deadline. A call that an earlier coordinator started has no limit here."""
        limit = step.scheduler.limits.get(call)
        if limit is not None and (due := limit.heartbeat(step.now)) is not None and self._timed:
            step.scheduler.timers.set(("call", call), due)

    def _on_blocked(self, step: Step, event: e.LoopBlocked) -> None:
        """Moves each deadline by the time for which other calls blocked the event loop.

        This comes before what the calls reported meanwhile, so a result that is late by its own fault is not used.
        """
        timers = step.scheduler.timers
        if event.seconds >= NOTABLE_BLOCK and self.state.in_flight:
            step.record(event)
        for call, limit in list(step.scheduler.limits.items()):
            if (due := timers.times.get(("call", call))) is None:
                continue
            own = event.by_call.get(call, 0.0)
            if own and limit.grace and limit.deadline is None:  # It blocked before its first heartbeat.
                due = limit.heartbeat(step.now - event.seconds) or due
            if limit.deadline is not None:
                limit.deadline += event.seconds - own
            timers.set(("call", call), due := due + event.seconds - own)
            if own and (limit.deadline or due) <= step.now:
                cause = f"It blocked the event loop for {own:.1f} s. Await what takes time, or make it a plain `def`."
                limit.failure = replace(limit.failure, message=f"{limit.failure.message} {cause}")
                self._time_out(step, call)

    def _after_loss(self, event: e.CallFailed) -> e.CallFailed:
        """A lost call is made again at no cost to its task, until the call itself seems to kill the processes."""
        if self.state.tasks[event.task].retry.losses < MAX_LOST_CALLS:
            return event
        return replace(event, failure=Failure("crashed", event.failure.message))

    def _report_outcome(self, step: Step, active_call: InFlightCall, event: e.CallEvent) -> None:
        """Tells the circuit breakers, the provider's pause and its adaptive limit how a call went."""
        started = active_call.started
        kind, cause = (event.failure.kind, event.failure.message) if isinstance(event, e.CallFailed) else (None, None)
        if started.kind == "model" and not (isinstance(event, e.ModelReplied) and event.cached):
            profile = self.state.policy.models[started.name]
            if isinstance(event, e.CallFailed) and kind in ("rate_limit", "quota"):
                breakers.pause_provider(step, profile.provider, event.failure, event.retry_after)
            elif kind in (None, "unavailable", "call_timeout", "silent"):
                breakers.count_outcome(step, resource_key("model", started.name), profile.breaker, cause)
            if kind == "rate_limit":
                adaptive.on_throttled(step, profile.provider, started.call)
            elif isinstance(event, e.ModelReplied):
                adaptive.on_reply(step, active_call, event)
        elif started.billed_model and isinstance(event, e.CallFailed) and kind in ("rate_limit", "quota"):
            breakers.pause_provider(step, active_call.provider, event.failure, event.retry_after)
        elif started.kind == "tool":
            ending = event.ending if isinstance(event, e.ToolReturned) else "raised"
            policy = self.state.worker(self.state.tasks[event.task]).tools[started.name]
            if ending != "refused":
                breakers.count_outcome(
                    step,
                    resource_key("tool", started.name),
                    policy.breaker,
                    None if ending == "returned" else cause or "",
                )

    def _on_control_event(self, step: Step, event: e.Event) -> None:
        """Acts on a message from a person or the process. All but a warning or an interruption resume the run."""
        state = self.state
        if not self._applies(event):
            return
        if isinstance(event, e.WarningIssued):
            step.emit(event)
            return
        if isinstance(event, e.UndoneElsewhere):
            if state.status == "waiting":
                self._start_or_resume(step, e.RunResumed())
            rollback.note_undone(step, event)
            return
        if isinstance(event, e.RunInterrupted):
            step.emit(event)
            self._pause(step, INTERRUPTED)
            return
        if isinstance(event, e.RetryRequested) and (obstacle := self._retry_obstacle(event)):
            step.emit(e.WarningIssued(f"A retry was not made, as {obstacle}. Ask again once it has ended."))
            return
        if state.status != "running" or isinstance(event, e.RunForked):
            self._start_or_resume(step, e.RunResumed())
        request = state.requests[event.request] if isinstance(event, e.RequestAnswered) else None
        step.emit(event)
        if request is not None and isinstance(event, e.RequestAnswered):
            step.scheduler.mark(request.task)
            at_most_once.confirm(step, request, event)
        elif isinstance(event, e.CancelRequested):
            cancelled = Failure("cancelled", "The run was cancelled.")
            subscribers.end_all(step, cancelled)
            if not self._is_stopping():
                retry.stop_team(step, state.root, cancelled)
        elif isinstance(event, e.RollbackRequested):
            subscribers.end_all(step, Failure("cancelled", "A rollback was asked for."))
            restart.reset_tasks(step, [], [state.root], why="A rollback was asked for.")
            retry.stop_team(step, state.root, Failure("rolled_back", "A rollback was asked for."))
        elif isinstance(event, e.RetryRequested):
            restart.retry(step, self._tasks_to_retry(event))
            self._set_clock(step)
        elif isinstance(event, e.RunForked):
            restart.fork(step, state.tasks[event.start])

    def _approve_allowed(self, step: Step) -> None:
        """Allowing a tool for the run approves the open requests about that tool that have no answer of their own."""
        for request in list(self.state.requests.values()):
            if not request.allowable or request.request not in self.state.requests:
                continue
            if approval := self.state.allowed.get(
                request.tool or effects.once_key(self.state.tasks[request.task], None)
            ):
                self._on_control_event(step, e.RequestAnswered(request.request, True, by=approval.by, at=approval.at))

    def _tasks_to_retry(self, event: e.RetryRequested) -> list[TaskState]:
        return [self.state.tasks[id] for id in event.tasks or [ROOT] if id in self.state.tasks]

    def _retry_obstacle(self, event: e.RetryRequested) -> str:
        """Why a retry can't be made now, or empty if it can."""
        if any(active_call.started.kind == "undo" for active_call in self.state.in_flight.values()):
            return "a compensation was running"
        # A retry of the plan calls a rollback off. A retry of subscribers alone would escape the rollback.
        if self._rolling_back() and not restart.retry_reaches_plan(self.state, self._tasks_to_retry(event)):
            return "a rollback was under way"
        return ""

    def _applies(self, event: e.Event) -> bool:
        """Whether the event still means anything. A late or repeated event is dropped."""
        state = self.state
        if isinstance(event, e.RequestAnswered | e.AnswerRefused):
            return event.request in state.requests
        if isinstance(event, e.WarningIssued):
            return event.message not in state.warnings
        if isinstance(event, e.RunInterrupted):
            return state.status == "running"
        if isinstance(event, e.CancelRequested | e.RunSteered):
            return not self._is_stopping() or (isinstance(event, e.CancelRequested) and state.background.open > 0)
        if isinstance(event, e.RollbackRequested):
            return not self._rolling_back()
        return not isinstance(event, e.RunForked) or event.start in state.tasks

    def _fire_timers(self, step: Step) -> None:
        while self.state.status == "running" and (key := step.scheduler.timers.pop_due(step.now)):
            kind, name = key
            if kind == "task":
                step.scheduler.mark(str(name))
            elif kind == "call":
                self._time_out(step, int(name))
            elif kind == "run" and self._is_stopping():
                subscribers.end_all(step, subscribers.out_of_time(self.state))
            elif kind == "run":
                self._pause(step, subscribers.out_of_time(self.state))

    def _is_stopping(self) -> bool:
        root = self.state.root
        return root.ended or (root.supervisor is not None and root.supervisor.stopped is not None)

    def _rolling_back(self) -> bool:
        root = self.state.root
        stopped = root.supervisor.stopped if root.supervisor else None
        return not root.ended and stopped is not None and stopped.kind == "rolled_back"

    def _time_out(self, step: Step, call: int) -> None:
        limit, active_call = step.scheduler.limits[call], self.state.in_flight[call]
        failure = limit.overrun(step.now)
        step.stop_calls([call], failure)
        self._report_outcome(step, active_call, e.CallFailed(active_call.started.task, call, failure))

    def _settle(self, step: Step) -> None:
        """Advances tasks until none can move: those under way first, then queued tasks, new tasks and subscribers."""
        state, scheduler = self.state, step.scheduler
        undone = self._stop_if_undone(step)
        while True:
            while scheduler.dirty:
                if len(state.tasks_undone_by) != undone:
                    undone = self._stop_if_undone(step)
                scheduler.marked.remove(id := scheduler.dirty.popleft())
                if task := state.tasks.get(id):
                    tasks.advance(step, task)
            if scheduler.queues:
                self._drain_queues(step)
            if scheduler.dirty:
                continue
            if not self.held and (task := scheduler.slots.take(state)):
                tasks.advance(step, task, has_slot=True)
            elif scheduler.growing and fanout.add_pending_items(step):
                continue
            elif state.background.pending_notifications:
                subscribers.deliver_notifications(step)
            elif state.background.open and (task := self._next_subscriber(step)):
                tasks.advance(step, task, has_slot=True)
            else:
                return

    def _stop_if_undone(self, step: Step) -> int:
        """Stops a run that relies on work that another run has undone. Returns how many such tasks it has seen."""
        state = self.state
        if state.tasks_undone_by and not self._is_stopping() and (failure := rollback.undermined(state)):
            retry.stop_team(step, state.root, failure)
        return len(state.tasks_undone_by)

    def _next_subscriber(self, step: Step) -> TaskState | None:
        return (
            step.scheduler.background_slots.take(self.state) if not self.held and subscribers.may_start(step) else None
        )

    def _drain_queues(self, step: Step) -> None:
        """Tries the task at the head of each queue. While that task is held back, so are the tasks behind it."""
        scheduler = step.scheduler
        for key, queue in list(scheduler.queues.items()):
            while queue and not scheduler.dirty:
                id = next(iter(queue))
                scheduler.parked.clear()
                if task := self.state.tasks.get(id):
                    tasks.advance(step, task)
                if key in scheduler.parked:
                    break
                del queue[id]
            if not queue:
                del scheduler.queues[key]
                scheduler.blockers.pop(key, None)
                scheduler.timers.clear(("queue", key))

    def _end_or_pause(self, step: Step) -> None:
        state, root = self.state, self.state.root
        if root.ended and not state.background.open:
            status: e.RunStatus = "succeeded" if root.status == "succeeded" else "cancelled"
            if root.status == "failed" or (root.status == "succeeded" and at_most_once.failure_in_run(state)):
                planned = (each for each in state.inside(root) if each.role == "work" and not each.origin.links)
                some = any(each.status == "succeeded" and each.leaf for each in planned)
                status = "partial" if some else "failed"
            step.emit(e.RunEnded(status))
        elif not self.held and step.at_rest:
            self._scheduler_valid = not state.running and not step.scheduler.queues
            step.emit(allowances.pause_event(step))

    def _pause(self, step: Step, reason: Failure) -> None:
        step.stop_calls(self.state.in_flight, INTERRUPTED)
        step.emit(e.RunPaused((reason,)))


_ENDINGS: dict[e.CallKind, tuple[type[e.CallEvent], ...]] = {
    "brief": (e.PromptBuilt, e.CallFailed),
    "model": (e.ModelReplied, e.CallFailed),
    "tool": (e.ToolReturned, e.HelpNeeded, e.ToolCallsRequested, e.CallFailed),
    "function": (e.FunctionReturned, e.HelpNeeded, e.CallFailed),
    "expand": (e.ItemsListed, e.CallFailed),
    "check": (e.GuardrailsChecked, e.CallFailed),
    "route": (e.WorkersShortlisted, e.CallFailed),
    "undo": (e.CompensationReturned, e.CallFailed),
}
"""The events that can end each kind of call."""
