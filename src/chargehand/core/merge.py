"""Has a run's changes merged and checked once its tasks have ended, and decides whether another task is to fix them."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.changes import WorkspaceJob
from chargehand.contracts.commands import RunCheck
from chargehand.contracts.errors import Failure
from chargehand.contracts.ids import make_slot
from chargehand.contracts.plans import Bundle, Outcome, Proposal, digest
from chargehand.contracts.policies import ROOT
from chargehand.core.apply.snapshots import contributors
from chargehand.core.jobs import job_of, snapshots_of
from chargehand.core.limits.deadlines import CallTimeout
from chargehand.core.state import State, TaskState
from chargehand.core.step import Step, denial

MERGE_SECONDS = 600.0
"""The time for merging and copying the files, on top of the check's own."""
MAX_CHECK_RUNS = 4
"""Where tests were changed, the check also runs on the user's files, and on the patch without those changes."""


def advance(step: Step, team: TaskState, *, may_fix: bool) -> Proposal | Failure | Literal["wait"] | None:
    """A fixing task to add, why the changes can't be accepted, or None if nothing stands against them."""
    state = step.state
    if (origin := state.workspace) is None or team.id != ROOT:
        return None
    snapshots = snapshots_of(contributors(state, team))
    coders = (each for each in state.inside(team) if each.status == "succeeded" and state.worker(each).has_workspace)
    if not snapshots and not any(coders):
        return None
    added = [each for each in state.work(team) if each.spec.fixes]
    slot = make_slot("merge", team.retry.resets, digest(snapshots, len(added)))
    if state.merged is not None and state.merged.slot == slot:
        return state.merged.failure
    denied = None
    if origin.check and origin.no_sandbox:
        message = f"Run the check on the merged changes with no sandbox? {origin.no_sandbox}"
        if (answer := step.consult(team, slot, "approval", message, detail=origin.check)) is None:
            return "wait"
        if not answer.approved:
            denied, origin = denial("to have the check run", answer), replace(origin, check=None)
    if (verdict := team.guard.verdicts.get(slot)) is None:
        written = state.rules(team).plan is not None
        job = replace(job_of(state, team), workspace=WorkspaceJob(origin, snapshots), written=written)
        command = RunCheck(step.next_call, job, None, Outcome(), merge=True)
        seconds = MAX_CHECK_RUNS * origin.timeout + MERGE_SECONDS
        limit = CallTimeout(seconds, Failure("timeout", f"The changes were not merged and checked in {seconds:g} s."))
        step.start_call(e.CallStarted(team.id, command.call, "check", slot), command, limit)
        return "wait"
    if verdict.outcome is None or not isinstance(stored := verdict.outcome.output, Bundle):
        return Failure("check_failed", verdict.reason)
    fix, fixes = verdict.outcome.proposal, sum(not each.unneeded for each in added)
    tried = f" {fixes} fixing {'task' if fixes == 1 else 'tasks'} did not mend that." if fix and fixes else ""
    failure = denied or (Failure("check_failed", verdict.reason + tried) if verdict.ruling != "pass" else None)
    changes, delivery = map(str, stored.values)
    step.emit(e.ChangesMerged(team.id, slot, changes, delivery, failure))
    return fix if fix and may_fix and not denied and fixes < origin.max_fixes else failure


def with_rejection(state: State, answer: str) -> str:
    """Opens a run's answer with why its changes were not accepted, if so, since a model may say that the tests pass."""
    failure = state.root.failure
    if failure is not None and failure.kind != "check_failed":
        failure = state.merged.failure if state.merged else None
    if failure is None or state.rules(state.root).typed:
        return answer
    return (
        f"The changes were not accepted. {failure.message}\n\nThe model's own account, which may be wrong:\n\n{answer}"
    )


def skip_outdated_fixes(step: Step, reset: Sequence[TaskState]) -> None:
    """Skips each fixing task that was reset because an earlier task was. The next merge says what is left to fix."""
    state = step.state
    for task in reset:
        if not task.spec.fixes or all(state.current_task(id).status == "succeeded" for id in task.after):
            continue
        # A task that a review put after it would be skipped with it.
        if all(state.tasks[id].spec.fixes for id in task.dependents if id in state.tasks):
            step.end(task, "skipped", excused=True, reason="The changes that it was to fix are made again.")
