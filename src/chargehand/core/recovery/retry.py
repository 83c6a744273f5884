"""The retry policy: decides what follows a failure of a call or an attempt.

It goes by the failure's row in `contracts.errors.FAILURES`. In order, it repeats the call, has the model repair its
reply, starts a new attempt, falls back on another model, and reassigns the task. What follows a task that has failed
for good is decided in `core.supervisor`.
"""

from chargehand.contracts import events as e
from chargehand.contracts.errors import CORRECTABLE, FINAL, NOT_WORKERS_FAULT, REPAIRABLE, TRANSIENT, UNCOUNTED, Failure
from chargehand.contracts.ids import make_slot, resource_key
from chargehand.contracts.plans import Outcome
from chargehand.core import redaction
from chargehand.core.apply import effects
from chargehand.core.attempt import compaction, guardrails
from chargehand.core.jobs import input_digest
from chargehand.core.limits import breakers
from chargehand.core.limits.deadlines import attempt_limit
from chargehand.core.recovery import at_most_once, restart
from chargehand.core.schedule import routing
from chargehand.core.state import TaskState
from chargehand.core.step import Step, denial

MAX_REPAIRS = 2
"""Replies that one attempt may send back for correction."""
MAX_ADJUSTMENTS = 6
"""Calls that one attempt may make again without a part of the request that the server refused."""


def handle_call_failure(step: Step, task: TaskState, failure: Failure) -> None:
    """Decides what follows a failed call. Where the call can be made again or corrected, the attempt goes on."""
    attempt = task.attempt
    assert attempt is not None
    if failure.kind == "interrupted" and task.kind == "function":
        step.emit(e.AttemptFailed(task.id, failure, "retry", counted=False))
    elif failure.kind in UNCOUNTED or (failure.kind == "adjusted" and attempt.adjustments < MAX_ADJUSTMENTS):
        step.emit(e.CallDeferred(task.id))
    elif failure.kind == "question":
        answer = step.consult(task, make_slot("question", failure.message), "question", failure.message)
        if answer is not None and answer.approved:
            step.emit(e.CallDeferred(task.id))
        elif answer is not None:
            fail_attempt(step, task, denial("to answer", answer))
    elif task.assignment.batch > 1 and task.kind == "function" and failure.kind != "budget":
        # Any task of the batch may be to blame. Halves are tried until that task has a call to itself.
        step.emit(e.AttemptFailed(task.id, failure, "split", counted=False))
    elif failure.kind == "truncated" and attempt.next_output_limit:
        step.emit(e.CallDeferred(task.id))
    elif failure.kind in REPAIRABLE and not task.judging and task.assignment.tier < len(step.state.worker(task).tiers):
        step.emit(e.AttemptFailed(task.id, failure, "escalate", counted=False))
    elif failure.kind == "truncated" and attempt.cut_short:
        step.emit(e.CallDeferred(task.id, whole_output=True))
    elif failure.kind == "truncated" and attempt.next_output_limit == 0:
        # The model would think as long again, and be paid for it.
        fail_attempt(step, task, failure, last=True)
    elif failure.kind == "context" and compaction.compact(step, task, attempt, overflowed=True):
        step.emit(e.CallDeferred(task.id))
    elif failure.kind in REPAIRABLE and attempt.transcript and attempt.repairs < MAX_REPAIRS:
        step.emit(e.CallDeferred(task.id, repair=True))
        step.emit(
            e.MessageInjected(task.id, f"That reply was not accepted:\n{failure.message}\nSend a corrected reply.")
        )
    elif failure.kind == "cannot" and task.kind == "model" and "output" in step.state.worker(task).checks:
        slot = make_slot("output", task.retry.resets, f"cannot:{task.attempts}")
        if ruled := guardrails.verdict(step, task, "output", slot, Outcome(), reason=failure.message):
            fail_attempt(step, task, failure, cleared=ruled.reason if ruled.ruling == "pass" else "")
    else:
        fail_attempt(step, task, failure)


def fail_attempt(
    step: Step,
    task: TaskState,
    failure: Failure,
    not_before: float | None = None,
    *,
    last: bool = False,
    cleared: str = "",
) -> None:
    """Ends the attempt, and takes the first recovery that is left: retry, reprompt, fall back, reassign or fail.

    `last` says that another attempt with this model is of no use. `cleared` is the failure's message as the
    guardrails passed it.
    """
    state, worker = step.state, step.state.worker(task)
    from_model = task.retry.pending_failure is failure and task.kind == "model" and failure.kind != "timeout"
    step.stop_calls(task.calls, Failure("stopped", "Its attempt ended."))
    redacted = Failure(failure.kind, cleared) if cleared else redaction.redacted_failure(state, task, failure)
    judging = task.judging
    # A worker that says it can't do a task is in good health, so its breaker does not count that.
    excused = judging or failure.kind in NOT_WORKERS_FAULT or failure.kind == "cannot"
    if task.role == "work" and not excused:
        breakers.count_outcome(step, resource_key("worker", task.worker), worker.breaker, redacted.message)

    only_once = task.kind == "function" and worker.effect == "once"
    made = effects.own_call(state, task, effects.once_key(task, None), input_digest(state, task)) if only_once else None
    in_doubt = (
        made is not None
        and made.status == "unknown"
        and task.retry.pending_failure is failure
        and failure.kind != "budget"
    )
    attempts_left = not last and task.retry.failures + 1 < (task.spec.attempts or worker.attempts)
    has_model = task.kind == "model" or worker.corrects
    answered = failure.kind == "error" and worker.final_errors and not task.spec.attempts
    transient = failure.kind in TRANSIENT and not answered
    if in_doubt:
        # Another attempt leads to the question that a person must answer, whatever `attempts` allows.
        step.emit(e.AttemptFailed(task.id, failure, "retry"))
    elif attempts_left and transient and (not only_once or failure.kind == "circuit_open"):
        if not_before is None:
            wait = task.retry.retry_after if from_model else None
            wait = breakers.backoff(step, task.id, worker.backoff, task.retry.failures) if wait is None else wait
            not_before = step.now + min(wait, breakers.MAX_WAIT_SECONDS)
        keep = task.kind == "model" and (from_model or judging or failure.kind == "circuit_open")
        step.emit(e.AttemptFailed(task.id, failure, "retry", not_before, keep))
    elif attempts_left and not only_once and failure.kind in (CORRECTABLE if has_model else ["sent_back"]):
        step.emit(e.AttemptFailed(task.id, failure, "reprompt", keep=judging))
    elif judging:
        # Another model or worker would be paid to do the work again, only to come to the same verifier.
        step.end(task, "failed", failure=Failure(failure.kind, f"The verifier could not judge: {failure.message}"))
        return
    elif failure.kind in FINAL or not (fall_back(step, task, failure) or reassign(step, task, failure)):
        step.end(task, "failed", failure=redacted)
        return

    if task.origin.link is not None:
        return  # Restart strategies apply only to the tasks of a plan.
    team = state.team_of(task)
    assert team.supervisor is not None
    intensity = state.rules(team).intensity
    if intensity is not None and len(team.supervisor.restarts) > intensity.calls:
        step.end(task, "failed", failure=redacted)
        message = f'More than {intensity.calls} restarts in {intensity.per:g} s. The last was "{task.id}": '
        stop_team(step, team, Failure("restart_intensity", message + redacted.message))
    elif task.role == "work" and not in_doubt:
        restart.restart_others(step, task)


def check_time_left(step: Step, task: TaskState) -> bool:
    """Whether the attempt has time left. If not, fails it, since a call would be paid for and cut off."""
    limit = attempt_limit(step.state, task)
    if limit.seconds <= 0:
        fail_attempt(step, task, limit.failure)
    return limit.seconds > 0


def fall_back(step: Step, task: TaskState, failure: Failure) -> bool:
    """Moves the task to its worker's next model, if any. That takes a new attempt, as transcripts don't carry over."""
    if task.kind != "model" or task.judging or task.assignment.model_index + 1 >= len(step.state.worker(task).models):
        return False
    step.emit(e.AttemptFailed(task.id, failure, "fallback", counted=failure.kind not in ("circuit_open", "quota")))
    return True


def reassign(step: Step, task: TaskState, failure: Failure) -> bool:
    """Gives the task to the next fallback of its first worker, or else of its current worker. False if there is none.

    A task that was routed has the other workers that it could have gone to as its last fallbacks.
    """
    state, worker = step.state, step.state.worker(task)
    first = task.assignment.route.worker if task.assignment.route else task.spec.worker
    chain = state.policy.workers[first].fallback
    if (
        task.assignment.route
        and not at_most_once.workers_with_effects(state, task)
        and not at_most_once.used_before(task, first)
    ):
        chain += tuple(key for key in routing.allowed_workers(state, task) if key != first and key not in chain)
    onward = chain[chain.index(task.worker) + 1 :] if task.worker in chain else ()
    others = chain if task.worker == first else onward or worker.fallback
    if task.role != "work" or not others or task.assignment.hops >= state.rules(state.team_of(task)).max_hops:
        return False
    step.emit(e.AttemptFailed(task.id, failure, "reassign", counted=failure.kind != "circuit_open", worker=others[0]))
    return True


def stop_team(step: Step, team: TaskState, failure: Failure) -> None:
    """Cancels all that the team is doing. The team itself ends once any rollback is over."""
    step.stop_calls(team.calls, failure)
    step.emit(e.TeamStopped(team.id, failure))
    step.cancel_below(team, Failure("cancelled", failure.message))
