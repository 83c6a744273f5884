"""Applies the events of a task's life: its route, its attempts, its end, and its being run again."""

from collections.abc import Callable
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.errors import SENT_BACK
from chargehand.contracts.values import Bundle, digest
from chargehand.core import effects, fold_calls, ledger, links, secrecy, table, taint, tallies
from chargehand.core.jobs import input_digest
from chargehand.core.state import LEAVES, Attempt, State, TaskState


def _routed(state: State, event: e.Routed) -> None:
    task = state.tasks[event.task]
    if event.worker != task.worker:
        task.checkpoint, task.budget = None, task.spec.budget if task.index is None else None
    task.route = event
    table.assign(state, task, event.worker)


def _attempt_started(state: State, event: e.AttemptStarted) -> None:
    task = state.tasks[event.task]
    if task.kind == "function" and (event.riding or state.policy.workers[task.worker].batch > 1):
        state.seats += not event.riding
        task.seat = state.seats
    table.set_status(state, task, "running")
    task.attempts += 1
    if not task.began:
        with_fan = task.index is not None and not task.after and not task.resets
        task.began = (state.tasks[task.parent].began if with_fan and task.parent else 0.0) or state.at
    if task.lead is not None:
        task.lead.began = state.seconds
    if state.tainted:
        taint.inherit(state, task)
    if task.kind in LEAVES:
        task.attempt, task.kept = task.kept or Attempt(), None
        task.attempt.seconds, task.attempt.repairs = 0.0, 0
        if task.role == "work" and (rate := state.policy.workers[task.worker].rate):
            fold_calls.note_start(state, f"worker:{task.worker}", rate)


def _attempt_failed(state: State, event: e.AttemptFailed) -> None:
    task = state.tasks[event.task]
    tallies.count(state, task, failure=event.failure.kind if event.counted else "")
    if event.counted and state.policy.subscriptions:
        links.note_retry(state, task, event)
    table.set_status(state, task, "pending")
    table.close_requests(state, task)
    task.kept = task.attempt if event.keep else None
    if task.kept is not None and task.kept.paused is not None:
        # The worker's draft is kept, and the verifier begins again.
        task.kept = Attempt(notes=len(state.notes), draft=task.kept.draft, paused=task.kept.paused)
    _note_deed(state, task)
    task.attempt = task.trouble = None
    task.verdicts.clear()
    still_owed = event.failure.kind == "interrupted" and task.failure is not None and task.failure.kind in SENT_BACK
    task.failure, task.not_before = task.failure if still_owed else event.failure, event.not_before
    task.failures += event.counted
    team = state.team_of(task)
    if event.counted and task.link is None and team.lead is not None and (intensity := state.rules(team).intensity):
        team.lead.restarts = [at for at in team.lead.restarts if at > state.at - intensity.per] + [state.at]
    if event.rung == "fallback":
        task.failures = 0
        task.model_index += 1
    elif event.rung == "escalate":
        task.failures = task.model_index = 0
        task.tier += 1
    elif event.rung == "split":
        task.batch_cap = (task.batch + 1) // 2
    elif event.worker is not None:
        task.failures = task.model_index = task.tier = task.batch_cap = 0
        task.hops += 1
        task.checkpoint = None
        table.assign(state, task, event.worker)


def _task_paused(state: State, event: e.TaskPaused) -> None:
    task = state.tasks[event.task]
    table.set_status(state, task, "waiting")
    task.idle = not event.deferred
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
        tallies.count(state, task, succeeded=event.status == "succeeded", failure=cause)
    table.set_status(state, task, event.status)
    if task.requests or task.idle:
        table.close_requests(state, task)
    task.outcome, task.failure, task.excused = event.outcome, event.failure, event.excused
    if event.outcome is not None and isinstance(event.outcome.output, Bundle):
        task.summary = digest(event.outcome.output)
    returned = task.attempt.outcome if task.attempt and task.kind == "function" else None
    if task.attempt is not None and event.status != "succeeded":
        _note_deed(state, task)
    if task.attempt is not None and task.kind == "model":
        _keep_words(state, task, task.attempt.paused or task.attempt)
    attempt = task.attempt
    task.attempt = task.kept = task.trouble = None
    task.verdicts.clear()
    taint.ended(state, task, reused=event.reused)
    if task.link is not None and task.helping:
        links.help_ended(state, task)
    if event.status != "succeeded" or event.outcome is None:
        return
    task.checkpoint = None
    if event.reused or task.kind == "fan":
        return
    worker = state.worker(task)
    if task.role == "work" and worker.undo:
        effects.task_deed(state, task, (returned or event.outcome).output, attempt)  # as it was before any rewrite
    if task.role == "work" and worker.breaker is not None and worker.breaker.last_good:
        state.last_good[input_digest(state, task)] = event.outcome
    if task.parts:
        state.last_good[f"{task.team}:{task.spec.fingerprint}"] = event.outcome


def _keep_words(state: State, task: TaskState, attempt: Attempt) -> None:
    said = secrecy.sharable(state, task, attempt.transcript[attempt.opening :])
    if task.status != "succeeded":
        task.partial = said
    if state.rules(state.team_of(task)).keep_transcripts:
        task.transcript = said


def _note_deed(state: State, task: TaskState) -> None:
    """A function whose output the guardrails never let through has still done its work, which can be undone."""
    if task.kind == "function" and task.attempt and task.attempt.outcome and state.worker(task).undo:
        effects.task_deed(state, task, task.attempt.outcome.output, task.attempt)


def _tasks_reset(state: State, event: e.TasksReset) -> None:
    for id in event.reopened:
        table.reopen(state, state.tasks[id], "running")
    for id in event.fresh:
        task = state.tasks[id]
        if event.forgive:
            for each in (task, *state.inside(task)):
                _forgive(state, each)
            effects.forgive(state, task)
        if not task.unwritten:  # Otherwise it would now write over what it was sent back for.
            task.began = 0.0
        table.start_afresh(state, task)
    if event.forgive:
        for id in event.reopened:
            ledger.renew(state.tasks[id])
            if lead := state.tasks[id].lead:
                lead.restarts = []


def _forgive(state: State, task: TaskState) -> None:
    """A person has asked for another go, so the task has its attempts and its own budget again."""
    task.failures = task.model_index = task.tier = task.batch_cap = task.hops = 0
    task.not_before = 0.0
    task.answers.clear()
    if task.role == "work":
        table.assign(state, task, task.spec.worker)
    ledger.renew(task)


HANDLERS: dict[type[e.Event], Callable[[State, Any], None]] = {
    e.Routed: _routed,
    e.AttemptStarted: _attempt_started,
    e.AttemptFailed: _attempt_failed,
    e.TaskPaused: _task_paused,
    e.TaskContinued: _task_continued,
    e.TaskEnded: _task_ended,
    e.TasksReset: _tasks_reset,
}
