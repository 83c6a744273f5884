"""Applies one recorded event to the state, and has the handlers for the events of the run and its teams.

No handler decides anything, so an old journal always gives the same state.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.conversations import TurnStart
from chargehand.contracts.plans import Proposal, TaskSpec
from chargehand.contracts.policies import ROOT
from chargehand.core.apply import calls, effects, flow, made_tools, spawned, table, tasks, transcript
from chargehand.core.state import State, SupervisorState, Taint, TaskState


def apply_event(state: State, event: e.Event, at: float) -> None:
    """Changes the state for an event that happened at the time `at`."""
    if at > state.at and state.status == "running" and state.tasks:
        _pass_time(state, event, at - state.at)
    state.at = at
    if handler := _HANDLERS[type(event)]:
        handler(state, event)
    if state.policy.subscriptions:
        spawned.queue_notifications(state, event)


def _pass_time(state: State, event: e.Event, seconds: float) -> None:
    """Time in which no process drove the run counts against neither the run nor its calls."""
    if not isinstance(event, (e.RunResumed, e.RunForked, e.CoordinatorAttached)):
        state.seconds += seconds
    elif isinstance(event, e.CoordinatorAttached):
        for active_call in state.in_flight.values():
            active_call.at += seconds


def _run_started(state: State, event: e.RunStarted) -> None:
    state.nonce, state.policy, state.origin = event.nonce, event.policy, event.origin
    state.workspace = event.workspace
    spec = TaskSpec(ROOT, ROOT, event.goal)
    state.tasks[ROOT] = TaskState(
        ROOT, spec, ROOT, "team", event.goal, rank=1.0, budget=event.budget, supervisor=SupervisorState()
    )
    state.listings = {folder: {listing: None} for folder, listing in event.listings.items()}
    if event.attached:
        state.root.guard.taint, state.tainted = Taint("an attached file"), True
        state.unreadable.update((each.path, each.reason) for each in event.unreadable)
    for found in event.found:
        table.add_recalled(state, found)
    if event.turn is not None:
        _start_turn(state, event.turn)


def _start_turn(state: State, turn: TurnStart) -> None:
    root = state.root
    assert root.supervisor is not None
    state.has_history, root.packet, root.supervisor.summaries = True, turn.goal, turn.summaries
    if turn.untrusted:
        root.guard.taint, state.tainted = root.guard.taint or Taint("an earlier turn"), True


def _history_summarized(state: State, event: e.HistorySummarized) -> None:
    team = state.tasks[event.task]
    assert team.supervisor is not None
    team.packet, team.supervisor.summarizing = event.packet or team.packet, None
    team.supervisor.summaries = team.supervisor.summaries - 1 if event.packet else 0


def _run_resumed(state: State, event: e.RunResumed) -> None:
    if event.policy is not None:
        # Ended tasks may name workers and models that the team no longer has.
        workers = state.policy.workers | event.policy.workers
        state.policy = replace(event.policy, workers=workers, models=state.policy.models | event.policy.models)
        state.provider_limits.clear()
    if event.turn is not None:
        _start_turn(state, event.turn)
    state.origin = event.origin or state.origin
    state.root.budget = event.budget or state.root.budget
    state.warnings.update(dict.fromkeys(f"The team changed: {change}" for change in event.changes))
    state.provider_pauses = {
        provider: hold for provider, hold in state.provider_pauses.items() if hold.until is not None
    }
    state.throttle_counts.clear()
    _release_slots(state)
    state.status, state.reasons = "running", ()


def _run_paused(state: State, event: e.RunPaused) -> None:
    _release_slots(state)
    state.status, state.reasons, state.until = "waiting", event.reasons, event.until


def _release_slots(state: State) -> None:
    if state.running:
        for task in state.tasks.values():
            if task.status == "running" and task.leaf:
                table.set_status(state, task, "waiting")


def _run_ended(state: State, event: e.RunEnded) -> None:
    state.status, state.reasons = event.status, ()


def _loop_blocked(state: State, event: e.LoopBlocked) -> None:
    for call, active_call in state.in_flight.items():
        active_call.at = min(state.at, active_call.at + event.seconds - event.by_call.get(call, 0.0))


def _run_steered(state: State, event: e.RunSteered) -> None:
    state.notes.append(event.note)


def _warning_issued(state: State, event: e.WarningIssued) -> None:
    state.warnings[event.message] = None


def _request_opened(state: State, event: e.RequestOpened) -> None:
    state.requests_opened += 1
    state.requests[event.request] = event
    waits = state.tasks[event.task].waits
    waits.requests = waits.requests or {}
    waits.requests[event.slot] = event.request


def _request_answered(state: State, event: e.RequestAnswered) -> None:
    request = state.requests.pop(event.request)
    state.refusals.pop(event.request, None)
    task = state.tasks[request.task]
    del task.waits.requests[request.slot]
    task.waits.answers = task.waits.answers or {}
    task.waits.answers[request.slot], task.waits.idle = event, False
    if event.for_run and event.approved and request.kind == "approval" and (request.tool or request.allowable):
        state.allowed[request.tool or effects.once_key(task, None)] = event
    if request.kind == "failure" and event.approved and event.given and (about := state.tasks.get(request.about or "")):
        effects.excuse(state, about)


def _answer_refused(state: State, event: e.AnswerRefused) -> None:
    state.refusals[event.request] = event.reason


def _tasks_added(state: State, event: e.TasksAdded) -> None:
    team = state.tasks[event.task]
    supervisor = team.supervisor
    assert supervisor is not None
    proposal = event.proposal or state.rules(team).plan
    assert proposal is not None
    table.add_planned(state, team, proposal.specs, late=supervisor.planned)
    state.warnings.update(dict.fromkeys(proposal.warnings))
    if supervisor.reviewing and supervisor.wants_review:
        supervisor.planned_reviews = min(supervisor.planned_reviews + 1, state.rules(team).max_replans)
    supervisor.planned, supervisor.deciding, supervisor.wants_review = True, None, proposal.review
    if team.id == ROOT and (plan := state.rules(team).plan):
        _shrink_plan(state, plan)


def _shrink_plan(state: State, plan: Proposal) -> None:
    """Drops most of the run's own plan, which is never adopted twice. A resume needs only to know its workers."""
    root = replace(state.worker(state.root), team=replace(state.rules(state.root), plan=plan.gist()))
    state.policy = replace(state.policy, workers=state.policy.workers | {ROOT: root})


def _supervisor_called(state: State, event: e.SupervisorCalled) -> None:
    team = state.tasks[event.task]
    supervisor = team.supervisor
    assert supervisor is not None
    ids = table.add_supervisor_tasks(state, team, event)
    if event.role == "summary":
        supervisor.summarizing = ids[0]
        return
    if event.role in ("merge", "answer"):
        supervisor.merging, supervisor.capacity = ids, event.capacity
        supervisor.merge_rounds += 1
        return
    supervisor.deciding, supervisor.notes = ids[0], len(state.notes)
    supervisor.second_pass |= event.second_pass
    if event.role == "review":
        statuses = [task.status for task in state.work(team)]
        successes = len({task.spec.fingerprint for task in state.work(team) if task.status == "succeeded"})
        supervisor.stalled = supervisor.reviews > 0 and successes == supervisor.reviewed_successes
        supervisor.reviews += 1
        supervisor.reviewed_failures, supervisor.reviewed_successes = statuses.count("failed"), successes


def _fanned_out(state: State, event: e.FannedOut) -> None:
    fan = state.tasks[event.task]
    fan.fan.expanded, fan.fan.later = True, event.count
    state.later += event.count
    table.add_items(state, fan, event.count - event.later)


def _items_added(state: State, event: e.ItemsAdded) -> None:
    table.add_items(state, state.tasks[event.task], event.count)


def _goal_cleared(state: State, event: e.GoalCleared) -> None:
    team = state.tasks[event.task]
    team.packet, team.guard.goal_cleared = event.packet, True


def _provider_paused(state: State, event: e.ProviderPaused) -> None:
    state.provider_pauses[event.provider] = event
    state.throttle_counts[event.provider] = state.throttle_counts.get(event.provider, 0) + event.strike


def _provider_limit_changed(state: State, event: e.ProviderLimitChanged) -> None:
    state.provider_limits[event.provider] = event.limit


def _breaker_changed(state: State, event: e.BreakerChanged) -> None:
    state.breakers[event.key] = event


def _changes_merged(state: State, event: e.ChangesMerged) -> None:
    state.merged = event


def _team_stopped(state: State, event: e.TeamStopped) -> None:
    team = state.tasks[event.task]
    assert team.supervisor is not None
    team.supervisor.stopped = event.failure
    table.close_requests(state, team)


def _rollback_started(state: State, event: e.RollbackStarted) -> None:
    supervisor = state.tasks[event.task].supervisor
    assert supervisor is not None
    supervisor.rolled_back, supervisor.undoing = True, list(event.deeds)


def _compensation_abandoned(state: State, event: e.CompensationAbandoned) -> None:
    supervisor = state.tasks[event.task].supervisor
    assert supervisor is not None
    state.compensations[supervisor.undoing.pop()].status = "left"


def _undo_skipped(state: State, event: e.UndoSkipped) -> None:
    team = state.tasks[event.task]
    assert team.supervisor is not None
    team.supervisor.undoing.pop()
    table.close_requests(state, team)


def _answer_withdrawn(state: State, event: e.AnswerWithdrawn) -> None:
    table.set_status(state, state.root, "failed")
    state.root.failure = event.failure
    state.status = "partial" if state.ended else state.status


_HANDLERS: dict[type[e.Event], Callable[[State, Any], None] | None] = {
    e.RunStarted: _run_started,
    e.RunResumed: _run_resumed,
    e.RunPaused: _run_paused,
    e.RunEnded: _run_ended,
    e.LoopBlocked: _loop_blocked,
    e.RunSteered: _run_steered,
    e.WarningIssued: _warning_issued,
    e.RequestOpened: _request_opened,
    e.RequestAnswered: _request_answered,
    e.AnswerRefused: _answer_refused,
    e.TasksAdded: _tasks_added,
    e.SupervisorCalled: _supervisor_called,
    e.FannedOut: _fanned_out,
    e.ItemsAdded: _items_added,
    e.GoalCleared: _goal_cleared,
    e.HistorySummarized: _history_summarized,
    e.ProviderPaused: _provider_paused,
    e.ProviderLimitChanged: _provider_limit_changed,
    e.BreakerChanged: _breaker_changed,
    e.ChangesMerged: _changes_merged,
    e.TeamStopped: _team_stopped,
    e.RollbackStarted: _rollback_started,
    e.CompensationAbandoned: _compensation_abandoned,
    e.UndoSkipped: _undo_skipped,
    e.AnswerWithdrawn: _answer_withdrawn,
    # These are recorded for the audit. The decisions that follow them make the change.
    **dict.fromkeys(
        (e.RunInterrupted, e.CancelRequested, e.RollbackRequested, e.RetryRequested, e.CoordinatorAttached)
    ),
    **flow.HANDLERS,
    **spawned.HANDLERS,
    **tasks.HANDLERS,
    **calls.HANDLERS,
    **transcript.HANDLERS,
    **made_tools.HANDLERS,
}
