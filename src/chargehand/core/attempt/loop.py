"""The agent loop: decides a running attempt's next call, until an outcome has passed its checks.

A function's attempt is one call, and a person's is one request. A model's attempt is the opening prompt, and then turns
of a model call and its tool calls.
"""

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.commands import BuildPrompt, CallFunction, CallModel, Unfinished
from chargehand.contracts.errors import Failure
from chargehand.contracts.ids import make_slot, resource_key
from chargehand.contracts.messages import Usage
from chargehand.contracts.plans import Outcome, Proposal, digest
from chargehand.contracts.policies import ROOT, GuardrailPoint, local_name
from chargehand.core.answering import writes_answer
from chargehand.core.apply import effects
from chargehand.core.attempt import compaction, guardrails, tool_calls
from chargehand.core.jobs import input_digest, job_of
from chargehand.core.limits import adaptive, allowances, breakers, budget
from chargehand.core.limits.deadlines import attempt_limit, call_limit
from chargehand.core.recovery import at_most_once, retry
from chargehand.core.schedule import peers, reuse, subscribers
from chargehand.core.state import Attempt, TaskState
from chargehand.core.step import Step, denial

MOST_NAMED = 5
_POINTS: dict[str, GuardrailPoint] = {"work": "output", "plan": "plan", "review": "plan", "answer": "answer"}
"""By a task's role, the guardrail point that checks its outcome."""
MOST_REPEATS = 4
"""Turns with the same tool call and the same result that make a loop."""


def advance(step: Step, task: TaskState) -> None:
    """Takes the next decision for a running task that has an attempt."""
    state, attempt = step.state, task.attempt
    assert attempt is not None
    decided = len(step.events)
    step.scheduler.parked.clear()
    if attempt.paused is not None and (
        attempt.outcome or (task.retry.pending_failure and task.retry.pending_failure.kind == "unsupported")
    ):
        step.emit(e.OutcomeJudged(task.id, task.retry.pending_failure))
    elif attempt.outcome is not None:
        _deliver(step, task, attempt, attempt.outcome)
    elif task.retry.pending_failure is not None:
        retry.handle_call_failure(step, task, task.retry.pending_failure)
    elif task.kind == "model":
        _advance_model(step, task, attempt)
    elif task.kind == "person":
        _ask_person(step, task, attempt)
    elif state.policy.workers[task.worker].checks and (
        recorded := at_most_once.recorded_outcome(state, task, input_digest(state, task))
    ):
        _deliver(step, task, attempt, recorded, reused=True)
    elif not task.calls and (not attempt.help_needed or peers.resolve_help_requests(step, task, attempt.help_needed)):
        _call_function(step, task)
    if (
        (task.waits.requests or task.open)
        and not task.calls
        and len(step.events) == decided
        and not step.scheduler.parked
    ):
        step.emit(e.TaskPaused(task.id))


def _call_function(step: Step, task: TaskState) -> None:
    state, worker, call = step.state, step.state.policy.workers[task.worker], step.next_call
    left, estimate = budget.remaining_budget(state, task), None
    if state.policy.allowances:
        # While the task waits for its grant, another may make the same `once` call.
        if worker.effect == "once" and reuse.reuse_or_block(step, task):
            return
        if (grant := allowances.reserve_function(step, task)) is None:
            return
        left, estimate = allowances.within_grant(left, grant), grant.amount
    batch, size = step.scheduler.batches.pop(task.id, (call, 1)) if worker.batch else (0, 0)
    if estimate is not None and size > 1:
        # Batches that were filled while no call could start have the same number.
        batch = step.batch_calls.setdefault(task.assignment.batch_id, call)
    limit = attempt_limit(state, task, worker.heartbeat)
    if limit.seconds <= 0:
        retry.fail_attempt(step, task, limit.failure)
        return
    only_once = input_digest(state, task) if worker.effect == "once" else ""
    started = e.CallStarted(task.id, call, "function", once=only_once, batch=size, estimate=estimate)
    job = job_of(state, task, left=left)
    step.start_call(started, CallFunction(call, job, batch), limit, sets_up=worker.sets_up)


def _deliver(step: Step, task: TaskState, attempt: Attempt, outcome: Outcome, *, reused: bool = False) -> None:
    """Ends the task with an outcome, once the guardrails and then the verifier have accepted it."""
    if task.kind != "person" and (failure := at_most_once.failure_of(effects.unresolved_calls(step.state, task.id))):
        retry.fail_attempt(step, task, failure)
        return
    if task.kind == "model" and task.guard.unwritten:
        causes = " ".join(list(task.guard.unwritten.values())[:MOST_NAMED])
        step.emit(
            e.OutcomeJudged(task.id, Failure("sent_back", f"A write was sent back, and not made again. {causes}"))
        )
        return
    if refused := task.guard.refused_changes:
        causes = " ".join(f"{what} did not go through. {why}" for what, why in list(refused.items())[:MOST_NAMED])
        retry.fail_attempt(step, task, Failure("denied", causes))
        return
    if cause := next((each.failure for each in _unfinished(attempt) if each.failure), ""):
        retry.fail_attempt(step, task, Failure("blocked", cause))
        return
    objection = next((each.objection for each in _unfinished(attempt) if each.objection), "")
    if objection and not attempt.verified:
        if attempt.repairs < retry.MAX_REPAIRS:
            step.emit(e.OutcomeJudged(task.id, Failure("sent_back", objection)))
        else:  # A new attempt has a new session, which would have nothing against the same answer.
            retry.fail_attempt(step, task, Failure("blocked", objection))
        return
    worker, cleared = step.state.policy.workers[task.worker], outcome
    point = _POINTS.get(task.role) if worker.checks and not attempt.verified else None
    if point is not None and outcome.proposal != Proposal():
        name = f"{task.attempts}:{attempt.repairs}:{digest(outcome.output)}"
        ruling = guardrails.apply_guardrails(step, task, point, name, outcome)
        if not isinstance(ruling, Outcome):
            if ruling is not None and task.kind == "model":
                step.emit(e.OutcomeJudged(task.id, ruling))
            elif ruling is not None:
                retry.fail_attempt(step, task, ruling)
            return
        cleared = ruling
    if task.role == "work" and worker.verifier and not attempt.verified:
        step.emit(e.VerificationStarted(task.id, cleared))
        return
    if worker.breaker and task.role == "work" and task.kind != "person" and not reused:
        breakers.count_outcome(step, resource_key("worker", task.worker), worker.breaker, None)
    for each in _unfinished(attempt):
        for warning in each.warnings:
            step.warn(f'In task "{task.id}": {warning}')
    step.end(task, "succeeded", cleared, reused=reused)


def _unfinished(attempt: Attempt) -> list[Unfinished]:
    return [each.unfinished for each in (attempt.environments or {}).values() if each.unfinished]


def _ask_person(step: Step, task: TaskState, attempt: Attempt) -> None:
    sent_back = f" {task.failure.message}" if task.failure and task.failure.kind == "sent_back" else ""
    message = f'A task for "{local_name(task.worker)}". Answer with its output.{sent_back}'
    answer = step.consult(task, make_slot("task", task.attempts), "task", message, detail=task.packet)
    if answer is not None and answer.approved:
        _deliver(step, task, attempt, answer.given or Outcome())
    elif answer is not None and not retry.reassign(step, task, failure := denial("the task", answer)):
        step.end(task, "failed", failure=failure)


def _advance_model(step: Step, task: TaskState, attempt: Attempt) -> None:
    """Starts the next part of a model's attempt: its prompt, the turn's tool calls, or the next model call."""
    state = step.state
    max_turns = state.worker(task).max_turns
    if attempt.turns >= max_turns and attempt.uses:
        message = f"Still calling tools after {max_turns} turns. `max_turns` sets the limit."
        retry.fail_attempt(step, task, Failure("max_turns", message))
    elif attempt.uses:
        tool_calls.advance(step, task, attempt)
    elif task.calls or not retry.check_time_left(step, task):
        return
    elif not attempt.transcript:
        command = BuildPrompt(step.next_call, job_of(state, task, briefing=True), state.model(task)[0])
        step.start_call(e.CallStarted(task.id, command.call, "brief"), command, attempt_limit(state, task))
    elif attempt.most_repeats >= MOST_REPEATS:
        message = f"Made the same tool call {MOST_REPEATS} times and got the same result each time."
        retry.fail_attempt(step, task, Failure("loop", message))
    else:
        _take_turn(step, task, attempt, last=attempt.turns >= max_turns - 1)


def _take_turn(step: Step, task: TaskState, attempt: Attempt, *, last: bool) -> None:
    state = step.state
    if notes := state.notes[attempt.notes :]:
        text = "\n".join(f"A note from the user, which takes priority: {note}" for note in notes)
        step.emit(e.MessageInjected(task.id, text, len(notes)))
    compaction.compact(step, task, attempt)
    reserved = _reserve_call(step, task)
    if reserved is None:
        return
    name, profile = state.model(task)
    answers = attempt.draft is None and writes_answer(state, task)
    command = CallModel(
        step.next_call, job_of(state, task), name, tuple(attempt.transcript), reserved.output_tokens, last, answers
    )
    if attempt.environments and attempt.draft is None:
        command = replace(
            command, final_tools=tuple(each.final_tool for each in _unfinished(attempt) if each.final_tool)
        )
    started = e.CallStarted(task.id, command.call, "model", name, reserved=reserved)
    step.start_call(started, command, call_limit(state, task, f'The call to "{name}"', profile.timeout))
    adaptive.on_call_started(step, task, name, command.call)


def _reserve_call(step: Step, task: TaskState) -> Usage | None:
    """The model call's reservation, if every limit lets it start now. If not, the task was parked or has failed."""
    state = step.state
    name, profile = state.model(task)
    early = task.origin.background and not state.root.ended
    if early and subscribers.competes_with_plan(state, profile):
        step.emit(e.TaskPaused(task.id, deferred=True))
        return None
    key = resource_key("model", name)
    breaker = breakers.breaker_state(step, key)
    blocked = breakers.circuit_open(step, key) if breaker in ("open", "broken") else None
    if (reason := blocked or breakers.out_of_quota(step, profile.provider)) and retry.fall_back(step, task, reason):
        return None
    if blocked is not None:
        if breaker == "broken":
            retry.fail_attempt(step, task, blocked, not_before=state.breakers[key].until)
        else:
            breakers.wait_for_breaker(step, task, key)
        return None
    if not breakers.provider_available(step, task, profile.provider) or not breakers.within_rate(
        step, task, key, profile.rate
    ):
        return None
    if profile.concurrency is not None and state.in_flight_by_model.get(name, 0) >= profile.concurrency:
        step.scheduler.park(task, key)
        return None
    if not adaptive.has_capacity(step, task, profile.provider) or not adaptive.is_prefix_cached(step, task, name):
        return None
    reserved = budget.reserve(state, task, profile)
    if isinstance(reserved, budget.Shortfall):
        if early and reserved.owner.id == ROOT:
            step.emit(e.TaskPaused(task.id, deferred=True))
        elif reserved.final and (reserved.owner.id != ROOT or task.origin.background):
            retry.fail_attempt(step, task, reserved.failure)
        else:
            step.scheduler.park(task, f"budget:{reserved.owner.id}", blocker=reserved.failure)
        return None
    allowed = allowances.reserve_model_call(step, task, profile, reserved) if state.policy.allowances else reserved
    if allowed is not None and breaker == "probe":
        breakers.begin_probe(step, task, key)
    return allowed
