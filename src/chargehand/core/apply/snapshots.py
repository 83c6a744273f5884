"""Works out which snapshots of the workspace a task hands on when it ends."""

from chargehand.contracts import events as e
from chargehand.contracts.plans import Ref
from chargehand.core.jobs import inherited_snapshots, own_snapshot, snapshots_of
from chargehand.core.state import State, TaskState


def handed_on(state: State, task: TaskState, event: e.TaskEnded) -> tuple[Ref, ...]:
    """A task that did not succeed hands on the files that it was given, without its own changes."""
    if task.role != "work" or (task.spec.fixes and task.unneeded):
        return ()
    given = inherited_snapshots(state, task)
    if event.status != "succeeded":
        return given
    if own := own_snapshot(task):
        given = (own,)
    return tuple(dict.fromkeys((*given, *snapshots_of(contributors(state, task, reused=event.reused)))))


def contributors(state: State, task: TaskState, *, reused: bool = False) -> list[TaskState]:
    """The tasks whose changes count as this task's: those inside it, or the one whose result it took over."""
    if reused and task.id in state.completed_help:
        return [state.completed_help[task.id]]
    if reused and task.outcome is not None:
        same = (each for each in state.inside(state.team_of(task)) if each.spec.fingerprint == task.spec.fingerprint)
        return [each for each in same if each is not task and each.outcome == task.outcome and each.item == task.item]
    inside = [child for id in task.children if (child := state.tasks[id]).role == "work"]
    if task.kind == "team" and state.rules(task).vote:
        # Voters make the same change in different ways, so only that of one in the majority is kept.
        gists = [each.outcome.gist for each in inside if each.outcome]
        return [each for each in inside if each.outcome and 2 * gists.count(each.outcome.gist) > len(inside)][:1]
    return inside
