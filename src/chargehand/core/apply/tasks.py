"""Applies the events of a task's life: its route, its attempts, its end, and its being run again."""

from collections.abc import Callable
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.errors import NOT_WORKERS_FAULT, SENT_BACK
from chargehand.contracts.ids import resource_key
from chargehand.contracts.plans import Bundle, digest
from chargehand.contracts.policies import WorkerStats
from chargehand.core import redaction
from chargehand.core.apply import calls, effects, flow, snapshots, spawned, table, taint
from chargehand.core.jobs import input_digest
from chargehand.core.limits import budget
from chargehand.core.state import LEAF_KINDS, Attempt, State, TaskState


def _task_routed(state: State, event: e.TaskRouted) -> None:
    task = state.tasks[event.task]
    if event.worker != task.worker:
        task.retry.checkpoint, task.budget = None, task.spec.budget if task.index is None else None
    task.assignment.route = event
    table.assign(state, task, event.worker)


def _attempt_started(state: State, event: e.AttemptStarted) -> None:
    task = state.tasks[event.task]
    if task.kind == "function" and (event.riding or state.policy.workers[task.worker].batch > 1):
        state.last_batch_id += not event.riding
        task.assignment.batch_id = state.last_batch_id
    table.set_status(state, task, "running")
    task.attempts += 1
    if not task.began:
        with_fan = task.index is not None and not task.after and not task.retry.resets
        task.began = (state.tasks[task.parent].began if with_fan and task.parent else 0.0) or state.at
    if task.supervisor is not None:
        task.supervisor.began = state.seconds
    if state.tainted:
        taint.inherit(state, task)
    if task.kind in LEAF_KINDS:
        task.attempt, task.retry.kept = task.retry.kept or Attempt(), None
        task.attempt.seconds, task.attempt.repairs = 0.0, 0
        if task.role == "work" and (rate := state.policy.workers[task.worker].rate):
            calls.record_rate_start(state, resource_key("worker", task.worker), rate)


def _attempt_failed(state: State, event: e.AttemptFailed) -> None:
    task = state.tasks[event.task]
    _record_attempt_stats(state, task, failure=event.failure.kind if event.counted else "")
    if event.counted and state.policy.subscriptions:
        spawned.queue_retry_notifications(state, task, event)
    table.set_status(state, task, "pending")
    table.close_requests(state, task)
    task.retry.kept = task.attempt if event.keep else None
    if task.retry.kept is not None and task.retry.kept.paused is not None:
        # The worker's draft is kept, and the verifier begins again.
        task.retry.kept = Attempt(notes=len(state.notes), draft=task.retry.kept.draft, paused=task.retry.kept.paused)
    _record_compensation(state, task)
    task.attempt = task.retry.pending_failure = None
    task.guard.verdicts.clear()
    keeps_feedback = event.failure.kind == "interrupted" and task.failure is not None and task.failure.kind in SENT_BACK
    task.failure, task.retry.not_before = task.failure if keeps_feedback else event.failure, event.not_before
    task.retry.failures += event.counted
    team = state.team_of(task)
    if (
        event.counted
        and task.origin.link is None
        and team.supervisor is not None
        and (intensity := state.rules(team).intensity)
    ):
        team.supervisor.restarts = [at for at in team.supervisor.restarts if at > state.at - intensity.per] + [state.at]
    if event.rung == "fallback":
        task.retry.failures = 0
        task.assignment.model_index += 1
    elif event.rung == "escalate":
        task.retry.failures = task.assignment.model_index = 0
        task.assignment.tier += 1
    elif event.rung == "split":
        task.assignment.batch_cap = (task.assignment.batch + 1) // 2
    elif event.worker is not None:
        task.retry.failures = task.assignment.model_index = task.assignment.tier = task.assignment.batch_cap = 0
        task.assignment.hops += 1
        task.retry.checkpoint = None
        table.assign(state, task, event.worker)


def _task_paused(state: State, event: e.TaskPaused) -> None:
    task = state.tasks[event.task]
    table.set_status(state, task, "waiting")
    task.waits.idle = not event.deferred
    if task.attempt is not None:
        task.attempt.deferred = event.deferred


def _task_continued(state: State, event: e.TaskContinued) -> None:
    task = state.tasks[event.task]
    table.set_status(state, task, "running")
    if task.attempt is not None:
        task.attempt.deferred = False


def _task_ended(state: State, event: e.TaskEnded) -> None:
    task = state.tasks[event.task]
    if not event.reused:
        cause = event.failure.kind if event.failure and event.status == "failed" else ""
        _record_attempt_stats(state, task, succeeded=event.status == "succeeded", failure=cause)
    table.set_status(state, task, event.status)
    if task.waits.requests or task.waits.idle:
        table.close_requests(state, task)
    task.outcome, task.failure, task.end.excused = event.outcome, event.failure, event.excused
    task.end.reason = event.reason
    if state.workspace is not None:
        task.end.snapshots = snapshots.handed_on(state, task, event)
    if task.flow is not None:
        flow.task_ended(state, task)
    if event.outcome is not None and isinstance(event.outcome.output, Bundle):
        task.end.summary = digest(event.outcome.output)
    returned = task.attempt.outcome if task.attempt and task.kind == "function" else None
    if task.attempt is not None and event.status != "succeeded":
        _record_compensation(state, task)
    if task.attempt is not None and task.kind == "model":
        _keep_transcript(state, task, task.attempt.paused or task.attempt)
    attempt = task.attempt
    task.attempt = task.retry.kept = task.retry.pending_failure = None
    task.guard.verdicts.clear()
    taint.taint_result(state, task, reused=event.reused)
    if task.origin.link is not None and task.helping:
        spawned.help_ended(state, task)
    if event.status != "succeeded" or event.outcome is None:
        return
    task.retry.checkpoint = None
    if event.reused or task.kind == "fan":
        return
    worker = state.worker(task)
    if task.role == "work" and worker.undo:
        # The undo gets the output as the function returned it, before any guardrail rewrote it.
        effects.add_task_compensation(state, task, (returned or event.outcome).output, attempt)
    if task.role == "work" and worker.breaker is not None and worker.breaker.last_good:
        state.last_good[input_digest(state, task)] = event.outcome
    if task.origin.parts:
        state.last_good[f"{task.team}:{task.spec.fingerprint}"] = event.outcome


def _keep_transcript(state: State, task: TaskState, attempt: Attempt) -> None:
    said = redaction.visible_entries(state, task, attempt.transcript[attempt.opening :])
    if task.status != "succeeded":
        task.end.partial = said
    if state.rules(state.team_of(task)).keep_transcripts:
        task.end.transcript = said


def _record_compensation(state: State, task: TaskState) -> None:
    """A function whose output never passed the guardrails has still had its effect, which can be undone."""
    if task.kind == "function" and task.attempt and task.attempt.outcome and state.worker(task).undo:
        effects.add_task_compensation(state, task, task.attempt.outcome.output, task.attempt)


def _tasks_reset(state: State, event: e.TasksReset) -> None:
    if state.merged and not all(state.tasks[id].origin.background for id in (*event.fresh, *event.reopened)):
        state.merged = None
    if event.forgive:
        flow.before_forgiven_reset(state, event)
    for id in event.reopened:
        table.reopen(state, state.tasks[id], "running")
    for id in event.fresh:
        task = state.tasks[id]
        if event.forgive:
            for each in (task, *state.inside(task)):
                _reset_limits(state, each)
            effects.clear_raised_once(state, task)
        if not task.guard.unwritten:  # A new start time would let a refused write through.
            task.began = 0.0
        table.reset_task(state, task)
    if event.forgive:
        for id in event.reopened:
            budget.reset_account(state.tasks[id])
            if supervisor := state.tasks[id].supervisor:
                supervisor.restarts = []


def _reset_limits(state: State, task: TaskState) -> None:
    """Gives a task its attempts and its own budget again, since a person has asked for another try."""
    assignment = task.assignment
    task.retry.failures = assignment.model_index = assignment.tier = assignment.batch_cap = assignment.hops = 0
    task.retry.not_before = 0.0
    task.waits.answers.clear()
    if task.role == "work":
        table.assign(state, task, task.spec.worker)
    budget.reset_account(task)


def _record_attempt_stats(state: State, task: TaskState, *, succeeded: bool = False, failure: str = "") -> None:
    """Adds an attempt that is ending to its worker's score, which routers and later runs learn from.

    `failure` is a failure's kind. With neither that nor a success, only the attempt's cost counts.
    """
    if task.role != "work" or task.parent is None:
        return
    if task.attempt is not None:
        seconds = task.attempt.seconds
    elif task.supervisor is not None and task.status == "running":
        seconds = max(0.0, state.seconds - task.supervisor.began)
    else:
        return
    tally = state.tallies.get(task.worker) or state.tallies.setdefault(task.worker, WorkerStats())
    tally.seconds += seconds
    if succeeded:
        tally.successes += 1
        task.end.seconds = seconds
    tally.attempts += succeeded or (bool(failure) and failure not in NOT_WORKERS_FAULT)
    if (account := task.account) is not None:
        tokens = account.input_tokens + account.output_tokens
        tally.tokens += tokens - account.tallied_tokens
        tally.usd += account.usd - account.tallied_usd
        account.tallied_tokens, account.tallied_usd = tokens, account.usd


HANDLERS: dict[type[e.Event], Callable[[State, Any], None]] = {
    e.TaskRouted: _task_routed,
    e.AttemptStarted: _attempt_started,
    e.AttemptFailed: _attempt_failed,
    e.TaskPaused: _task_paused,
    e.TaskContinued: _task_continued,
    e.TaskEnded: _task_ended,
    e.TasksReset: _tasks_reset,
}
