"""Applies the events of calls: their starts, their outcomes and what they cost."""

from collections.abc import Callable
from math import inf
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.limits import Rate
from chargehand.contracts.messages import Usage
from chargehand.core import effects, ledger, taint
from chargehand.core.jobs import key_of
from chargehand.core.state import Attempt, Flight, State, TaskState


def note_start(state: State, key: str, rate: Rate | None) -> None:
    if rate is not None:
        starts = state.starts.setdefault(key, [])
        starts.insert(starts.index(inf) if starts and starts[-1] == inf else len(starts), state.at)
        del starts[: -rate.calls]


def _note_call(state: State, flight: Flight, key: str, rate: Rate | None) -> None:
    note_start(state, key, rate)
    _keep_place(state, flight, key, rate)


def _keep_place(state: State, flight: Flight, key: str, rate: Rate | None) -> None:
    """A call that is sent elsewhere starts when it is claimed. Otherwise those that had queued would go in a burst."""
    if rate is not None and state.origin.engine is not None and state.at in (starts := state.starts.get(key, [])):
        starts.remove(state.at)
        starts.append(inf)
        flight.rates += (key,)


def _take_places(state: State, flight: Flight) -> None:
    for key in flight.rates:
        if inf in (starts := state.starts[key]):
            starts[starts.index(inf)] = state.at
    flight.rates = ()


def _call_started(state: State, event: e.CallStarted) -> None:
    task = state.tasks[event.task]
    attempt = task.attempt
    state.calls = event.call
    flight = state.flights[event.call] = Flight(event, state.at, attempt.seconds if attempt else 0.0)
    task.calls += (event.call,)
    task.batch = event.batch
    if event.kind == "brief" and not task.judging:
        taint.inherit(state, task)  # A brief that is made again after a pause shows what the team has done since.
    if event.kind == "function" and (adapter := state.worker(task).adapter):
        state.adapters_called[task.worker] = adapter
    if event.kind == "function" and attempt is not None and state.worker(task).undo:
        attempt.key = key_of(state, task.id)
    if event.once:
        effects.open_once(state, task, event)
    if event.reserved is not None and attempt is not None:
        profile = state.policy.models[event.name]
        flight.provider = profile.provider
        ledger.hold(state, task, event.reserved)
        attempt.cut_short = event.reserved.output_tokens < ledger.output_limit(task, profile)
        state.model_flights[event.name] = state.model_flights.get(event.name, 0) + 1
        state.provider_flights[profile.provider] = state.provider_flights.get(profile.provider, 0) + 1
        _note_call(state, flight, f"model:{event.name}", profile.rate)
        if limits := state.policy.providers.get(profile.provider):
            _note_call(state, flight, f"provider:{profile.provider}", limits.rate)
    elif event.kind == "tool" and attempt is not None:
        attempt.uses[event.use].running, attempt.uses[event.use].trouble = True, None
        attempt.uses[event.use].occurrence = event.occurrence
        attempt.uses[event.use].key = key_of(state, task.id)
        _note_call(state, flight, f"tool:{event.name}", state.worker(task).tools[event.name].rate)
    elif event.kind == "function" and state.starts:
        _keep_place(state, flight, f"worker:{task.worker}", state.worker(task).rate)


def land(state: State, event: e.CallEvent, used: Usage | None = None, *, timed: bool = True) -> e.CallStarted:
    """Takes a call out of flight. A model call with no usage given costs what it reserved."""
    flight = state.flights.pop(event.call)
    started, task = flight.started, state.tasks[event.task]
    if flight.rates:
        _take_places(state, flight)
    task.calls = tuple(call for call in task.calls if call != event.call) if len(task.calls) > 1 else ()
    if started.reserved is not None:
        state.model_flights[started.name] -= 1
        state.provider_flights[flight.provider] -= 1
        ledger.settle(state, task, started.reserved, used or started.reserved)
    if timed and task.attempt and (more := flight.offset + state.at - flight.at - task.attempt.seconds) > 0:
        task.attempt.seconds += more
        ledger.charge_time(state, task, more)
    return started


def _claimed(state: State, event: e.Claimed) -> None:
    flight = state.flights[event.call]
    flight.at = state.at
    _take_places(state, flight)


def attempt_of(state: State, event: e.TaskEvent) -> Attempt:
    attempt = state.tasks[event.task].attempt
    assert attempt is not None
    return attempt


def _checked(state: State, event: e.Checked) -> None:
    state.tasks[event.task].verdicts[land(state, event).name] = event


def _function_returned(state: State, event: e.FunctionReturned) -> None:
    if (started := land(state, event)).once:
        effects.close_once(state, state.tasks[event.task], started, "returned", event.outcome)
    attempt = attempt_of(state, event)
    attempt.outcome, attempt.returned_at = event.outcome, state.at


def _help_wanted(state: State, event: e.HelpWanted) -> None:
    started, attempt = land(state, event), attempt_of(state, event)
    if started.kind == "tool":
        attempt.uses[started.use].running, attempt.uses[started.use].wanted = False, event.requests
    else:
        attempt.wanted = event.requests


def _expanded(state: State, event: e.Expanded) -> None:
    land(state, event)
    state.tasks[event.task].items = event.items
    state.tasks[event.task].unreadable = event.unreadable
    state.unreadable.update((each.path, each.reason) for each in event.unreadable)
    if event.listing is not None:
        state.listings.setdefault(event.folder, {})[event.listing] = None


def _shortlisted(state: State, event: e.Shortlisted) -> None:
    land(state, event)
    task = state.tasks[event.task]
    (task.lead if task.lead and task.status == "running" else task).shortlist = event


def _routers_failed(state: State, task: TaskState, event: e.CallFailed) -> None:
    """A goal can do without them, as it has the planner."""
    if task.lead is None or task.status != "running":
        task.trouble = event.failure
        return
    reason = f"The routers failed: {event.failure.message}"
    task.lead.shortlist, state.warnings[reason] = e.Shortlisted(task.id, event.call, reason=reason), None


def _undone(state: State, event: e.Undone) -> None:
    deed = state.deeds[land(state, event).use]
    lead = state.tasks[event.task].lead
    assert lead is not None
    lead.undoing.pop()
    effects.undone(state, deed)


def _call_failed(state: State, event: e.CallFailed) -> None:
    reserved = state.flights[event.call].started.reserved
    used = None if event.unknown or reserved is None else Usage(usd=None if reserved.usd is None else 0.0)
    started = land(state, event, used, timed=event.failure.kind != "interrupted")
    task = state.tasks[event.task]
    task.losses += event.lost
    effects.close_once(state, task, started, "unknown" if event.unknown else "raised")
    if call := state.once_calls.get(event.call):
        call.failure, call.lost = event.failure, event.lost
    if started.kind == "tool":
        use = attempt_of(state, event).uses[started.use]
        use.running, use.trouble = False, event.failure
    elif started.kind == "check":
        if event.failure.kind not in ("interrupted", "stopped"):
            reason = f"The guardrails could not be run, which blocks: {event.failure.message}"
            task.verdicts[started.name] = e.Checked(task.id, event.call, "block", reason)
    elif started.kind == "route":
        if event.failure.kind not in ("interrupted", "stopped"):
            _routers_failed(state, task, event)
    elif started.kind == "undo":
        state.deeds[started.use].trouble = event.failure
        state.deeds[started.use].tries += 1
    else:
        task.trouble, task.retry_after = event.failure, event.retry_after
        task.batch = 0 if event.alone else task.batch


def _call_put_off(state: State, event: e.CallPutOff) -> None:
    task = state.tasks[event.task]
    trouble, task.trouble = task.trouble, None
    if task.attempt is not None:
        task.attempt.adjustments += trouble is not None and trouble.kind == "adjusted"
        task.attempt.repairs += event.repair
        task.attempt.whole_output |= event.whole_output


def _checkpoint_saved(state: State, event: e.CheckpointSaved) -> None:
    state.tasks[event.task].checkpoint = event.value


def _spent(state: State, event: e.Spent) -> None:
    if flight := state.flights.get(event.call):
        flight.reports = event.number
    state.spenders[event.worker] = None
    ledger.charge(state, state.tasks[event.task], event.usage, event.calls)


HANDLERS: dict[type[e.Event], Callable[[State, Any], None]] = {
    e.CallStarted: _call_started,
    e.Claimed: _claimed,
    e.Checked: _checked,
    e.FunctionReturned: _function_returned,
    e.HelpWanted: _help_wanted,
    e.Expanded: _expanded,
    e.Shortlisted: _shortlisted,
    e.Undone: _undone,
    e.UndoneElsewhere: effects.undone_elsewhere,
    e.Replayed: effects.replayed,
    e.Confirmed: effects.confirmed,
    e.CallFailed: _call_failed,
    e.CallPutOff: _call_put_off,
    e.CheckpointSaved: _checkpoint_saved,
    e.Spent: _spent,
}
