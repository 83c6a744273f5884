"""Applies the events of calls: their starts, their outcomes and what they cost."""

from collections.abc import Callable
from math import inf
from typing import Any

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.commands import Entry
from chargehand.contracts.limits import Rate
from chargehand.contracts.messages import Usage
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import tool_name
from chargehand.contracts.values import digest
from chargehand.core import effects, ledger, taint
from chargehand.core.ledger import BYTES_A_TOKEN, READ_BACK_BYTES, STUB_BYTES
from chargehand.core.state import Attempt, Flight, State, TaskState, Use

MESSAGE_OVERHEAD = 32
"""Tokens that a provider may add around one message."""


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
        _note_call(state, flight, f"tool:{event.name}", state.worker(task).tools[event.name].rate)
    elif event.kind == "function" and state.starts:
        _keep_place(state, flight, f"worker:{task.worker}", state.worker(task).rate)


def _land(state: State, event: e.CallEvent, used: Usage | None = None, *, timed: bool = True) -> e.CallStarted:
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
    attempt.uncounted, attempt.folder, attempt.prefix = event.size, event.folder, event.prefix
    if event.listing is not None and not state.tasks[event.task].background:
        state.listings.setdefault(event.folder, {})[event.listing] = None


def _model_replied(state: State, event: e.ModelReplied) -> None:
    model = _land(state, event, Usage(usd=0.0) if event.cached else event.usage).name
    task, attempt = state.tasks[event.task], _attempt(state, event)
    usage, attempt.prefix = None if event.cached else event.usage, ""
    if event.cached:
        state.cached_replies += 1
        ledger.waive(state, task)
    else:
        surplus = usage.input_tokens - attempt.input_bound if usage else 0
        state.surplus[model] = max(surplus, state.surplus.get(model, 0))
        state.strikes.pop(state.policy.models[model].provider, None)
    if event.warning:
        state.warnings[event.warning] = None
    # A reply that the budget cut short is asked for again, and no provider takes half a tool call back.
    if event.entries and not (attempt.cut_short and event.failure and event.failure.kind == "truncated"):
        attempt.transcript.extend(event.entries)
        # What the provider counted is a far tighter bound on the same text than its length in bytes.
        before = usage.input_tokens if usage and not event.warning else attempt.input_bound
        written = max(event.size, usage.output_tokens if usage else 0)
        attempt.input_bound = before + written + MESSAGE_OVERHEAD
        if usage and not event.warning:
            attempt.counted, attempt.uncounted = usage.input_tokens, 0
        attempt.uncounted += event.size
    attempt.turns += bool(event.uses)
    attempt.uses, attempt.outcome = [Use(use) for use in event.uses], event.outcome
    task.trouble, task.retry_after = event.failure, None


def _model_told(state: State, event: e.ModelTold) -> None:
    attempt = _attempt(state, event)
    attempt.transcript.append(Entry(text=event.text))
    attempt.input_bound += len(event.text.encode()) + MESSAGE_OVERHEAD
    attempt.uncounted += len(event.text.encode())
    attempt.notes += event.notes


def _compacted(state: State, event: e.Compacted) -> None:
    attempt = _attempt(state, event)
    for index in event.entries:
        entry = attempt.transcript[index]
        attempt.transcript[index] = replace(entry, aside=True)
        attempt.uncounted -= entry.size - STUB_BYTES
    # A byte that goes may have been only a fraction of a token, so the bound can't be lowered with the estimate.
    attempt.input_bound += READ_BACK_BYTES + STUB_BYTES * len(event.entries)
    attempt.uncounted = max(attempt.uncounted, -attempt.counted * BYTES_A_TOKEN)


def _verifying(state: State, event: e.Verifying) -> None:
    paused = _attempt(state, event)
    attempt = Attempt(seconds=paused.seconds, notes=len(state.notes), draft=event.draft, paused=paused)
    state.tasks[event.task].attempt = attempt


def _judged(state: State, event: e.Judged) -> None:
    task, judging = state.tasks[event.task], _attempt(state, event)
    attempt = task.attempt = judging.paused or judging
    attempt.seconds, attempt.verified = judging.seconds, event.failure is None
    task.trouble = event.failure
    attempt.outcome = judging.draft if attempt.verified else None


def _checked(state: State, event: e.Checked) -> None:
    state.tasks[event.task].verdicts[_land(state, event).name] = event


def _tool_returned(state: State, event: e.ToolReturned) -> None:
    started = _land(state, event)
    task, attempt = state.tasks[event.task], _attempt(state, event)
    use = attempt.uses[started.use]
    outcome = Outcome(event.result, event.size)
    effects.close_once(state, task, started, event.ending, outcome)
    state.unreadable.update((each.path, each.reason) for each in event.unreadable)
    use.shown = event.shown
    if event.refusal:
        task.refusals += (f"{use.asked.tool}: {event.refusal}",)
    policy = state.worker(task).tools[started.name]
    if event.ending == "returned" and policy.undo:
        effects.tool_deed(state, task, started, use.asked.arguments, event.value)
    if event.ending == "returned" and policy.breaker is not None and policy.breaker.last_good:
        state.last_good[digest(started.name, use.asked.arguments)] = outcome
    origin = f"[From {tool_name(started.name)}, as {use.asked.tool} is failing.]\n"
    text = "" if started.name == use.asked.tool else origin
    answer = e.ToolAnswered(task.id, started.use, text, event.result, event.size, checked=event.ending == "refused")
    # Even its refusal may repeat a stranger's words, such as where a redirect led.
    use.taints = policy.taints and not event.wordless
    _finish_use(state, task, use, answer)


def _tool_answered(state: State, event: e.ToolAnswered) -> None:
    task = state.tasks[event.task]
    use = _attempt(state, event).uses[event.use]
    if event.refused:
        task.refusals += (f"{use.asked.tool}: {event.text.removeprefix('Error: ')}",)
    use.taints = event.result is not None and (use.taints if use.held else taint.replayed(state, task, use.asked.tool))
    _finish_use(state, task, use, event)


def _finish_use(state: State, task: TaskState, use: Use, answer: e.ToolAnswered) -> None:
    """The model sees a turn's results together, once all are in."""
    attempt = task.attempt
    assert attempt is not None
    use.running, use.trouble, use.held = False, None, None
    if answer.result is not None and not answer.checked and "result" in state.worker(task).checks:
        use.held = answer
        return
    if use.shown and answer.result is not None and not task.background:
        state.shown.setdefault(attempt.folder, set()).update(use.shown)
    editor = "A person" if use.edits else "A guardrail" if use.rewritten else ""
    text = f"[{editor} changed the arguments of this call.]\n{answer.text}" if editor else answer.text
    use.entry = Entry(answer.result, text, use.asked.id, use.asked.tool, answer.size + len(text.encode()))
    if len(entries := [each.entry for each in attempt.uses if each.entry]) == len(attempt.uses):
        attempt.transcript.extend(entries)
        attempt.input_bound += sum(entry.size + MESSAGE_OVERHEAD for entry in entries)
        attempt.uncounted += sum(entry.size for entry in entries)
        if source := next((each.asked.tool for each in attempt.uses if each.taints), None):
            taint.read(state, task, source)
        for key in dict.fromkeys(_repeat_key(each) for each in attempt.uses):
            attempt.repeats[key] = attempt.repeats.get(key, 0) + 1
            attempt.most_repeats = max(attempt.most_repeats, attempt.repeats[key])
        attempt.uses = []


def _repeat_key(use: Use) -> str:
    assert use.entry is not None
    return digest(use.asked.tool, use.asked.arguments, use.entry.message or use.entry.text)


def _tool_edited(state: State, event: e.ToolEdited) -> None:
    use = _attempt(state, event).uses[event.use]
    use.asked = replace(use.asked, arguments=event.arguments)
    use.edits += not event.by_guardrail
    use.rewritten = event.by_guardrail


def _function_returned(state: State, event: e.FunctionReturned) -> None:
    if (started := _land(state, event)).once:
        effects.close_once(state, state.tasks[event.task], started, "returned", event.outcome)
    _attempt(state, event).outcome = event.outcome


def _help_wanted(state: State, event: e.HelpWanted) -> None:
    started, attempt = _land(state, event), _attempt(state, event)
    if started.kind == "tool":
        attempt.uses[started.use].running, attempt.uses[started.use].wanted = False, event.requests
    else:
        attempt.wanted = event.requests


def _expanded(state: State, event: e.Expanded) -> None:
    _land(state, event)
    state.tasks[event.task].items = event.items


def _shortlisted(state: State, event: e.Shortlisted) -> None:
    _land(state, event)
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
    task.losses += event.lost
    effects.close_once(state, task, started, "unknown" if event.unknown else "raised")
    if started.kind == "tool":
        use = _attempt(state, event).uses[started.use]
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
    e.Briefed: _briefed,
    e.ModelReplied: _model_replied,
    e.ModelTold: _model_told,
    e.Compacted: _compacted,
    e.Verifying: _verifying,
    e.Judged: _judged,
    e.Checked: _checked,
    e.ToolReturned: _tool_returned,
    e.ToolAnswered: _tool_answered,
    e.ToolEdited: _tool_edited,
    e.FunctionReturned: _function_returned,
    e.HelpWanted: _help_wanted,
    e.Expanded: _expanded,
    e.Shortlisted: _shortlisted,
    e.Undone: _undone,
    e.CallFailed: _call_failed,
    e.CallPutOff: _call_put_off,
    e.CheckpointSaved: _checkpoint_saved,
    e.Spent: _spent,
}
