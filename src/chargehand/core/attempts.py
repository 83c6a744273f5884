"""A running attempt: its next call, or its question to a person, until an outcome has passed its checks."""

from chargehand.contracts import events as e
from chargehand.contracts.commands import CallFunction
from chargehand.contracts.errors import Failure
from chargehand.contracts.guardrails import Point
from chargehand.contracts.plans import Outcome, Proposal
from chargehand.contracts.policies import local
from chargehand.contracts.values import digest
from chargehand.core import (
    checks,
    effects,
    gates,
    ladder,
    ledger,
    once,
    peers,
    turns,
)
from chargehand.core.deadlines import attempt_limit
from chargehand.core.jobs import input_digest, job_of
from chargehand.core.state import Attempt, TaskState
from chargehand.core.step import Step, denial

MOST_NAMED = 5
_POINTS: dict[str, Point] = {"work": "output", "plan": "plan", "review": "plan", "answer": "answer"}


def advance(step: Step, task: TaskState) -> None:
    state, attempt = step.state, task.attempt
    assert attempt is not None
    decided = len(step.events)
    step.agenda.parked.clear()
    if attempt.paused is not None and (attempt.outcome or (task.trouble and task.trouble.kind == "unsupported")):
        step.emit(e.Judged(task.id, task.trouble))
    elif attempt.outcome is not None:
        _deliver(step, task, attempt, attempt.outcome)
    elif task.trouble is not None:
        ladder.handle_trouble(step, task, task.trouble)
    elif task.kind == "model":
        turns.advance(step, task, attempt)
    elif task.kind == "person":
        _ask_person(step, task, attempt)
    elif state.policy.workers[task.worker].checks and (
        recorded := once.recorded(state, task, input_digest(state, task))
    ):
        _deliver(step, task, attempt, recorded, reused=True)
    elif not task.calls and (not attempt.wanted or peers.answered(step, task, attempt.wanted)):
        _call_function(step, task)
    if (task.requests or task.open) and not task.calls and len(step.events) == decided and not step.agenda.parked:
        step.emit(e.TaskPaused(task.id))


def _call_function(step: Step, task: TaskState) -> None:
    state, worker, call = step.state, step.state.policy.workers[task.worker], step.next_call
    batch, size = step.agenda.batches.pop(task.id, (call, 1)) if worker.batch else (0, 0)
    limit = attempt_limit(state, task, worker.heartbeat)
    if limit.seconds <= 0:
        ladder.fail(step, task, limit.failure)
        return
    only_once = input_digest(state, task) if worker.effect == "once" else ""
    started = e.CallStarted(task.id, call, "function", once=only_once, batch=size)
    job = job_of(state, task, left=ledger.left(state, task))
    step.start_call(started, CallFunction(call, job, batch), limit, sets_up=worker.sets_up)


def _deliver(step: Step, task: TaskState, attempt: Attempt, outcome: Outcome, *, reused: bool = False) -> None:
    """An outcome counts once the guardrails, and then the verifier, have let it through."""
    if task.kind != "person" and (failure := once.failure_of(effects.unmended(step.state, task.id))):
        ladder.fail(step, task, failure)
        return
    if task.kind == "model" and task.unwritten:
        causes = " ".join(list(task.unwritten.values())[:MOST_NAMED])
        step.emit(e.Judged(task.id, Failure("sent_back", f"A write was sent back, and not made again. {causes}")))
        return
    worker, cleared = step.state.policy.workers[task.worker], outcome
    point = _POINTS.get(task.role) if worker.checks and not attempt.verified else None
    if point is not None and outcome.proposal != Proposal():
        name = f"{task.attempts}:{attempt.repairs}:{digest(outcome.output)}"
        ruling = checks.cleared(step, task, point, name, outcome)
        if not isinstance(ruling, Outcome):
            if ruling is not None and task.kind == "model":
                step.emit(e.Judged(task.id, ruling))
            elif ruling is not None:
                ladder.fail(step, task, ruling)
            return
        cleared = ruling
    if task.role == "work" and worker.verifier and not attempt.verified:
        step.emit(e.Verifying(task.id, cleared))
        return
    if worker.breaker and task.role == "work" and task.kind != "person" and not reused:
        gates.count_outcome(step, f"worker:{task.worker}", worker.breaker, None)
    step.end(task, "succeeded", cleared, reused=reused)


def _ask_person(step: Step, task: TaskState, attempt: Attempt) -> None:
    sent_back = f" {task.failure.message}" if task.failure and task.failure.kind == "sent_back" else ""
    message = f'A task for "{local(task.worker)}". Answer with its output.{sent_back}'
    answer = step.consult(task, f"task:{task.attempts}", "task", message, detail=task.packet)
    if answer is not None and answer.approved:
        _deliver(step, task, attempt, answer.given or Outcome())
    elif answer is not None and not ladder.reassign(step, task, failure := denial("the task", answer)):
        step.end(task, "failed", failure=failure)
