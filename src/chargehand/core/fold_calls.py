"""Applies the events of calls: their starts, their outcomes and what they cost."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.commands import Entry
from chargehand.contracts.limits import Rate
from chargehand.contracts.messages import Usage
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import tool_name
from chargehand.contracts.values import digest
from chargehand.core import effects, ledger
from chargehand.core.state import Attempt, Flight, State, Use

MESSAGE_OVERHEAD = 32
"""Tokens that a provider may add around one message."""


def note_start(state: State, key: str, rate: Rate | None) -> None:
    if rate is not None:
        starts = state.starts.setdefault(key, [])
        starts.append(state.at)
        del starts[: -rate.calls]


def _call_started(state: State, event: e.CallStarted) -> None:
    task = state.tasks[event.task]
    attempt = task.attempt
    state.calls = event.call
    state.flights[event.call] = Flight(event, state.at, attempt.seconds if attempt else 0.0)
    task.calls.append(event.call)
    if event.once:
        effects.open_once(state, task, event)
    if event.reserved is not None and attempt is not None:
        profile = state.policy.models[event.name]
        ledger.hold(state, task, event.reserved)
        attempt.cut_short = event.reserved.output_tokens < ledger.output_limit(task, profile)
        state.model_flights[event.name] = state.model_flights.get(event.name, 0) + 1
        note_start(state, f"model:{event.name}", profile.rate)
    elif event.kind == "tool" and attempt is not None:
        attempt.uses[event.use].running, attempt.uses[event.use].trouble = True, None
        note_start(state, f"tool:{event.name}", state.worker(task).tools[event.name].rate)


def _land(state: State, event: e.CallEvent, used: Usage | None = None, *, timed: bool = True) -> e.CallStarted:
    """Takes a call out of flight. A model call with no usage given costs what it reserved."""
    flight = state.flights.pop(event.call)
    started, task = flight.started, state.tasks[event.task]
    task.calls.remove(event.call)
    if started.reserved is not None:
        state.model_flights[started.name] -= 1
        ledger.settle(state, task, started.reserved, used or started.reserved)
    if timed and task.attempt is not None:
        more = max(0.0, flight.offset + state.at - flight.at - task.attempt.seconds)
        task.attempt.seconds += more
        ledger.charge_time(state, task, more)
    return started


def _attempt(state: State, event: e.TaskEvent) -> Attempt:
    attempt = state.tasks[event.task].attempt
    assert attempt is not None
    return attempt


def _briefed(state: State, event: e.Briefed) -> None:
    _land(state, event)
    attempt = _attempt(state, event)
    attempt.transcript, attempt.opening = list(event.entries), len(event.entries)
    attempt.input_bound = event.size + MESSAGE_OVERHEAD * len(event.entries)
    attempt.uses, attempt.outcome = [Use(use) for use in event.uses], event.outcome


def _model_replied(state: State, event: e.ModelReplied) -> None:
    model = _land(state, event, event.usage).name
    task, attempt = state.tasks[event.task], _attempt(state, event)
    surplus = event.usage.input_tokens - attempt.input_bound if event.usage else 0
    state.surplus[model] = max(surplus, state.surplus.get(model, 0))
    state.strikes.pop(state.policy.models[model].provider, None)
    if event.warning:
        state.warnings[event.warning] = None
    # A reply that the budget cut short is asked for again, and no provider takes half a tool call back.
    if event.entries and not (attempt.cut_short and event.failure and event.failure.kind == "truncated"):
        attempt.transcript.extend(event.entries)
        # What the provider counted is a far tighter bound on the same text than its length in bytes.
        before = event.usage.input_tokens if event.usage and not event.warning else attempt.input_bound
        written = max(event.size, event.usage.output_tokens if event.usage else 0)
        attempt.input_bound = before + written + MESSAGE_OVERHEAD
    attempt.turns += bool(event.uses)
    attempt.uses, attempt.outcome = [Use(use) for use in event.uses], event.outcome
    task.trouble, task.retry_after = event.failure, None


def _model_told(state: State, event: e.ModelTold) -> None:
    attempt = _attempt(state, event)
    attempt.transcript.append(Entry(text=event.text))
    attempt.input_bound += len(event.text.encode()) + MESSAGE_OVERHEAD
    attempt.notes += event.notes


def _tool_returned(state: State, event: e.ToolReturned) -> None:
    started = _land(state, event)
    task, attempt = state.tasks[event.task], _attempt(state, event)
    use = attempt.uses[started.use]
    outcome = Outcome(event.result, event.size)
    effects.close_once(state, task, started, event.ending, outcome)
    state.unreadable.update((each.path, each.reason) for each in event.unreadable)
    policy = state.worker(task).tools[started.name]
    if event.ending == "returned" and policy.undo:
        effects.tool_deed(state, task, started, use.asked.arguments, event.value)
    if event.ending == "returned" and policy.breaker is not None and policy.breaker.last_good:
        state.last_good[digest(started.name, use.asked.arguments)] = outcome
    origin = f"[From {tool_name(started.name)}, as {use.asked.tool} is failing.]\n"
    text = "" if started.name == use.asked.tool else origin
    _finish_use(attempt, use, e.ToolAnswered(task.id, started.use, text, event.result, event.size))


def _tool_answered(state: State, event: e.ToolAnswered) -> None:
    attempt = _attempt(state, event)
    _finish_use(attempt, attempt.uses[event.use], event)


def _finish_use(attempt: Attempt, use: Use, answer: e.ToolAnswered) -> None:
    text = f"[A person changed the arguments of this call.]\n{answer.text}" if use.edited else answer.text
    use.running, use.trouble = False, None
    use.entry, use.size = Entry(answer.result, text, use.asked.id, use.asked.tool), answer.size + len(text.encode())
    if all(each.entry for each in attempt.uses):
        attempt.transcript.extend(each.entry for each in attempt.uses if each.entry)
        attempt.input_bound += sum(each.size + MESSAGE_OVERHEAD for each in attempt.uses)
        for key in dict.fromkeys(_repeat_key(each) for each in attempt.uses):
            attempt.repeats[key] = attempt.repeats.get(key, 0) + 1
            attempt.most_repeats = max(attempt.most_repeats, attempt.repeats[key])
        attempt.uses = []


def _repeat_key(use: Use) -> str:
    assert use.entry is not None
    return digest(use.asked.tool, use.asked.arguments, use.entry.message or use.entry.text)


def _tool_edited(state: State, event: e.ToolEdited) -> None:
    use = _attempt(state, event).uses[event.use]
    use.asked, use.edited = replace(use.asked, arguments=event.arguments), True


def _function_returned(state: State, event: e.FunctionReturned) -> None:
    effects.close_once(state, state.tasks[event.task], _land(state, event), "returned", event.outcome)
    _attempt(state, event).outcome = event.outcome


def _expanded(state: State, event: e.Expanded) -> None:
    _land(state, event)
    state.tasks[event.task].items = event.items


def _undone(state: State, event: e.Undone) -> None:
    deed = state.deeds[_land(state, event).use]
    lead = state.tasks[event.task].lead
    assert lead is not None
    lead.undoing.pop()
    effects.undone(state, deed)


def _call_failed(state: State, event: e.CallFailed) -> None:
    reserved = state.flights[event.call].started.reserved
    used = None if event.unknown or reserved is None else Usage(usd=None if reserved.usd is None else 0.0)
    started = _land(state, event, used, timed=event.failure.kind != "interrupted")
    task = state.tasks[event.task]
    effects.close_once(state, task, started, "unknown" if event.unknown else "raised")
    if started.kind == "tool":
        use = _attempt(state, event).uses[started.use]
        use.running, use.trouble = False, event.failure
    elif started.kind == "undo":
        state.deeds[started.use].trouble = event.failure
        state.deeds[started.use].tries += 1
    else:
        task.trouble, task.retry_after = event.failure, event.retry_after


def _call_put_off(state: State, event: e.CallPutOff) -> None:
    task = state.tasks[event.task]
    trouble, task.trouble = task.trouble, None
    if task.attempt is not None:
        task.attempt.adjustments += trouble is not None and trouble.kind == "adjusted"
        task.attempt.repairs += event.repair
        task.attempt.whole_output |= event.whole_output


def _checkpoint_saved(state: State, event: e.CheckpointSaved) -> None:
    state.tasks[event.task].checkpoint = event.value


HANDLERS: dict[type[e.Event], Callable[[State, Any], None]] = {
    e.CallStarted: _call_started,
    e.Briefed: _briefed,
    e.ModelReplied: _model_replied,
    e.ModelTold: _model_told,
    e.ToolReturned: _tool_returned,
    e.ToolAnswered: _tool_answered,
    e.ToolEdited: _tool_edited,
    e.FunctionReturned: _function_returned,
    e.Expanded: _expanded,
    e.Undone: _undone,
    e.CallFailed: _call_failed,
    e.CallPutOff: _call_put_off,
    e.CheckpointSaved: _checkpoint_saved,
}
