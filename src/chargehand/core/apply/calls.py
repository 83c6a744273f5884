"""Applies the events of calls: their starts, their outcomes and what they cost."""

from collections.abc import Callable
from math import inf
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.ids import resource_key
from chargehand.contracts.limits import Rate
from chargehand.contracts.messages import Usage
from chargehand.core.apply import effects, taint
from chargehand.core.jobs import idempotency_key
from chargehand.core.limits import budget, charges
from chargehand.core.state import Attempt, InFlightCall, State, TaskState


def record_rate_start(state: State, key: str, rate: Rate | None) -> None:
    """Counts a start against a rate limit, ahead of the places that queued calls keep."""
    if rate is not None:
        starts = state.rate_starts.setdefault(key, [])
        starts.insert(starts.index(inf) if starts and starts[-1] == inf else len(starts), state.at)
        del starts[: -rate.calls]


def finish_call(state: State, event: e.CallEvent, used: Usage | None = None, *, timed: bool = True) -> e.CallStarted:
    """Takes a call out of flight and charges for it. A model call with no `used` costs what it reserved."""
    active_call = state.in_flight.pop(event.call)
    started, task = active_call.started, state.tasks[event.task]
    if active_call.rates:
        _take_places(state, active_call)
    task.calls = tuple(call for call in task.calls if call != event.call) if len(task.calls) > 1 else ()
    if started.reserved or started.estimate:
        charges.close_charge(state, active_call, event, used)
    if started.reserved is not None:
        state.in_flight_by_model[started.model] -= 1
        state.in_flight_by_provider[active_call.provider] -= 1
        budget.settle_reservation(state, task, started.reserved, used or started.reserved)
    if timed and task.attempt and (more := active_call.offset + state.at - active_call.at - task.attempt.seconds) > 0:
        task.attempt.seconds += more
        budget.charge_time(state, task, more)
    return started


def attempt_of(state: State, event: e.TaskEvent) -> Attempt:
    attempt = state.tasks[event.task].attempt
    assert attempt is not None
    return attempt


def _count_against_rate(state: State, active_call: InFlightCall, key: str, rate: Rate | None) -> None:
    record_rate_start(state, key, rate)
    _keep_place(state, active_call, key, rate)


def _keep_place(state: State, active_call: InFlightCall, key: str, rate: Rate | None) -> None:
    """Makes a call that is sent elsewhere count against a rate only once a worker process claims it.

    Otherwise calls that had waited in the queue would all start in one burst.
    """
    if rate is not None and state.origin.engine is not None and state.at in (starts := state.rate_starts.get(key, [])):
        starts.remove(state.at)
        starts.append(inf)
        active_call.rates += (key,)


def _take_places(state: State, active_call: InFlightCall) -> None:
    """Turns the places that a call kept in rate limits into starts at the present time."""
    for key in active_call.rates:
        if inf in (starts := state.rate_starts[key]):
            starts[starts.index(inf)] = state.at
    active_call.rates = ()


def _call_started(state: State, event: e.CallStarted) -> None:
    task = state.tasks[event.task]
    attempt = task.attempt
    state.calls = event.call
    active_call = state.in_flight[event.call] = InFlightCall(event, state.at, attempt.seconds if attempt else 0.0)
    task.calls += (event.call,)
    if event.reserved or event.estimate:
        charges.open_charge(state, active_call)
    task.assignment.batch = event.batch
    if event.kind == "brief" and not task.judging:
        taint.inherit(state, task)  # A prompt built again after a pause shows what the team has done since.
    if event.kind == "function" and (adapter := state.worker(task).adapter):
        state.adapters_called[task.worker] = adapter
    if event.kind == "function" and attempt is not None and state.worker(task).undo:
        attempt.key = idempotency_key(state, task.id)
    if event.once:
        effects.open_once(state, task, event)
    if event.reserved is not None and attempt is not None:
        profile = state.policy.models[event.model]
        active_call.provider = profile.provider
        budget.hold_reservation(state, task, event.reserved)
        if event.kind == "model":
            attempt.cut_short = event.reserved.output_tokens < budget.output_limit(task, profile)
        state.in_flight_by_model[event.model] = state.in_flight_by_model.get(event.model, 0) + 1
        state.in_flight_by_provider[profile.provider] = state.in_flight_by_provider.get(profile.provider, 0) + 1
        _count_against_rate(state, active_call, resource_key("model", event.model), profile.rate)
        if limits := state.policy.providers.get(profile.provider):
            _count_against_rate(state, active_call, resource_key("provider", profile.provider), limits.rate)
    if event.kind == "tool" and attempt is not None:
        attempt.uses[event.use].running, attempt.uses[event.use].pending_failure = True, None
        attempt.uses[event.use].occurrence = event.occurrence
        attempt.uses[event.use].key = idempotency_key(state, task.id)
        rate = None if event.continues else state.worker(task).tools[event.name].rate
        _count_against_rate(state, active_call, resource_key("tool", event.name), rate)
    elif event.kind == "function" and state.rate_starts:
        _keep_place(state, active_call, resource_key("worker", task.worker), state.worker(task).rate)


def _call_claimed(state: State, event: e.CallClaimed) -> None:
    active_call = state.in_flight[event.call]
    active_call.at = state.at
    _take_places(state, active_call)


def _guardrails_checked(state: State, event: e.GuardrailsChecked) -> None:
    _keep_verdict(state.tasks[event.task], finish_call(state, event).name, event)


def _keep_verdict(task: TaskState, slot: str, verdict: e.GuardrailsChecked) -> None:
    task.guard.verdicts = task.guard.verdicts or {}
    task.guard.verdicts[slot] = verdict


def _function_returned(state: State, event: e.FunctionReturned) -> None:
    if (started := finish_call(state, event)).once:
        effects.close_once(state, state.tasks[event.task], started, "returned", event.outcome)
    attempt = attempt_of(state, event)
    attempt.outcome, attempt.returned_at = event.outcome, state.at
    if event.environment is not None:
        attempt.environments = {event.environment.name: event.environment}


def _help_needed(state: State, event: e.HelpNeeded) -> None:
    started, attempt = finish_call(state, event), attempt_of(state, event)
    if started.kind == "tool":
        attempt.uses[started.use].running, attempt.uses[started.use].help_needed = False, event.requests
    else:
        attempt.help_needed = event.requests


def _items_listed(state: State, event: e.ItemsListed) -> None:
    finish_call(state, event)
    state.tasks[event.task].fan.items = event.items
    state.tasks[event.task].fan.unreadable = event.unreadable
    state.unreadable.update((each.path, each.reason) for each in event.unreadable)
    if event.listing is not None:
        state.listings.setdefault(event.folder, {})[event.listing] = None


def _workers_shortlisted(state: State, event: e.WorkersShortlisted) -> None:
    finish_call(state, event)
    task = state.tasks[event.task]
    (task.supervisor if task.supervisor and task.status == "running" else task.assignment).shortlist = event


def _routers_failed(state: State, task: TaskState, event: e.CallFailed) -> None:
    """A task can't do without its routers. A team's goal can, since the planner takes over."""
    if task.supervisor is None or task.status != "running":
        task.retry.pending_failure = event.failure
        return
    reason = f"The routers failed: {event.failure.message}"
    task.supervisor.shortlist, state.warnings[reason] = e.WorkersShortlisted(task.id, event.call, reason=reason), None


def _compensation_returned(state: State, event: e.CompensationReturned) -> None:
    compensation = state.compensations[finish_call(state, event).use]
    supervisor = state.tasks[event.task].supervisor
    assert supervisor is not None
    supervisor.undoing.pop()
    effects.mark_compensated(state, compensation)


def _call_failed(state: State, event: e.CallFailed) -> None:
    reserved = state.in_flight[event.call].started.reserved
    used = None if event.unknown or reserved is None else Usage(usd=None if reserved.usd is None else 0.0)
    started = finish_call(state, event, used, timed=event.failure.kind != "interrupted")
    task = state.tasks[event.task]
    task.retry.losses += event.lost
    effects.close_once(state, task, started, "unknown" if event.unknown else "raised")
    if call := state.once_calls.get(event.call):
        call.failure, call.lost = event.failure, event.lost
    if started.kind == "tool":
        use = attempt_of(state, event).uses[started.use]
        use.running, use.pending_failure = False, event.failure
    elif started.kind == "check":
        if event.failure.kind not in ("interrupted", "stopped"):
            reason = f"The guardrails could not be run, which blocks: {event.failure.message}"
            _keep_verdict(task, started.name, e.GuardrailsChecked(task.id, event.call, "block", reason))
    elif started.kind == "route":
        if event.failure.kind not in ("interrupted", "stopped"):
            _routers_failed(state, task, event)
    elif started.kind == "undo":
        state.compensations[started.use].pending_failure = event.failure
        state.compensations[started.use].tries += 1
    else:
        task.retry.pending_failure, task.retry.retry_after = event.failure, event.retry_after
        task.assignment.batch = 0 if event.alone else task.assignment.batch


def _call_deferred(state: State, event: e.CallDeferred) -> None:
    task = state.tasks[event.task]
    pending_failure, task.retry.pending_failure = task.retry.pending_failure, None
    if task.attempt is not None:
        task.attempt.adjustments += pending_failure is not None and pending_failure.kind == "adjusted"
        task.attempt.repairs += event.repair
        task.attempt.whole_output |= event.whole_output


def _checkpoint_saved(state: State, event: e.CheckpointSaved) -> None:
    state.tasks[event.task].retry.checkpoint = event.value


def _usage_reported(state: State, event: e.UsageReported) -> None:
    if active_call := state.in_flight.get(event.call):
        active_call.reports = event.number
    state.usage_reporters[event.worker] = None
    budget.charge(state, state.tasks[event.task], event.usage, event.calls)
    charges.charge_report(state, event)


HANDLERS: dict[type[e.Event], Callable[[State, Any], None]] = {
    e.CallStarted: _call_started,
    e.CallClaimed: _call_claimed,
    e.GuardrailsChecked: _guardrails_checked,
    e.FunctionReturned: _function_returned,
    e.HelpNeeded: _help_needed,
    e.ItemsListed: _items_listed,
    e.WorkersShortlisted: _workers_shortlisted,
    e.CompensationReturned: _compensation_returned,
    e.UndoneElsewhere: effects.undone_elsewhere,
    e.Replayed: effects.replayed,
    e.Confirmed: effects.confirmed,
    e.CallFailed: _call_failed,
    e.CallDeferred: _call_deferred,
    e.CheckpointSaved: _checkpoint_saved,
    e.UsageReported: _usage_reported,
}
