"""A model worker's attempt: the brief, then model turns until there is an outcome."""

from chargehand.contracts import events as e
from chargehand.contracts.commands import Brief, TakeTurn
from chargehand.contracts.errors import Failure
from chargehand.contracts.messages import Usage
from chargehand.contracts.policies import ROOT
from chargehand.core import compaction, gates, ladder, ledger, pacing, subscriptions, uses
from chargehand.core.deadlines import attempt_limit, call_limit
from chargehand.core.jobs import job_of
from chargehand.core.state import Attempt, TaskState
from chargehand.core.step import Step

MOST_REPEATS = 4
"""Turns with the same tool call and the same result that make a loop."""


def advance(step: Step, task: TaskState, attempt: Attempt) -> None:
    state = step.state
    max_turns = state.worker(task).max_turns
    if attempt.turns >= max_turns and attempt.uses:
        message = f"Still calling tools after {max_turns} turns. `max_turns` sets the limit."
        ladder.fail(step, task, Failure("max_turns", message))
    elif attempt.uses:
        uses.advance(step, task, attempt)
    elif task.calls or not ladder.in_time(step, task):
        return
    elif not attempt.transcript:
        command = Brief(step.next_call, job_of(state, task, briefing=True), state.model(task)[0])
        step.start_call(e.CallStarted(task.id, command.call, "brief"), command, attempt_limit(state, task))
    elif attempt.most_repeats >= MOST_REPEATS:
        message = f"Made the same tool call {MOST_REPEATS} times and got the same result each time."
        ladder.fail(step, task, Failure("loop", message))
    else:
        _take_turn(step, task, attempt, last=attempt.turns >= max_turns - 1)


def _take_turn(step: Step, task: TaskState, attempt: Attempt, *, last: bool) -> None:
    state = step.state
    if notes := state.notes[attempt.notes :]:
        text = "\n".join(f"A note from the user, which takes priority: {note}" for note in notes)
        step.emit(e.ModelTold(task.id, text, len(notes)))
    compaction.compact(step, task, attempt)
    reserved = _admit(step, task)
    if reserved is None:
        return
    name, profile = state.model(task)
    command = TakeTurn(
        step.next_call, job_of(state, task), name, tuple(attempt.transcript), reserved.output_tokens, last
    )
    started = e.CallStarted(task.id, command.call, "model", name, reserved=reserved)
    step.start_call(started, command, call_limit(state, task, f'The call to "{name}"', profile.timeout))
    pacing.started(step, task, name, command.call)


def _admit(step: Step, task: TaskState) -> Usage | None:
    """The call's reservation if it may start now. If not, the task has been parked or has failed."""
    state = step.state
    name, profile = state.model(task)
    early = task.background and not state.root.ended
    if early and subscriptions.contends(state, profile):
        step.emit(e.TaskPaused(task.id, deferred=True))
        return None
    key = f"model:{name}"
    breaker = gates.breaker_state(step, key)
    blocked = gates.circuit_open(step, key) if breaker in ("open", "broken") else None
    if (reason := blocked or gates.out_of_quota(step, profile.provider)) and ladder.fall_back(step, task, reason):
        return None
    if blocked is not None:
        if breaker == "broken":
            ladder.fail(step, task, blocked, not_before=state.breakers[key].until)
        else:
            gates.wait_for_breaker(step, task, key)
        return None
    if not gates.provider_free(step, task, profile.provider) or not gates.within_rate(step, task, key, profile.rate):
        return None
    if profile.concurrency is not None and state.model_flights.get(name, 0) >= profile.concurrency:
        step.agenda.park(task, key)
        return None
    if not pacing.has_room(step, task, profile.provider) or not pacing.warmed(step, task, name):
        return None
    reserved = ledger.reserve(state, task, profile)
    if isinstance(reserved, ledger.Shortfall):
        if early and reserved.owner.id == ROOT:
            step.emit(e.TaskPaused(task.id, deferred=True))
        elif reserved.final and (reserved.owner.id != ROOT or task.background):
            ladder.fail(step, task, reserved.failure)
        else:
            step.agenda.park(task, f"budget:{reserved.owner.id}", blocker=reserved.failure)
        return None
    if breaker == "probe":
        gates.begin_probe(step, task, key)
    return reserved
