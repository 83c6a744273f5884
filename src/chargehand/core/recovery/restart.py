"""Runs tasks again, with all the tasks that rely on them: for restart strategies, `retry` and `fork`."""

from collections.abc import Iterable, Iterator

from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.contracts.ids import slot_kind
from chargehand.contracts.policies import ROOT
from chargehand.core import merge
from chargehand.core.state import State, TaskState
from chargehand.core.step import Step


def restart_others(step: Step, task: TaskState) -> None:
    """Applies the team's restart strategy to the tasks around a task that is about to be tried again.

    What depends on a task has not started yet, so `rest_for_one` acts only on a fan-out: it restarts the other items,
    and with them whatever has already followed from those items.
    """
    state = step.state
    team = state.team_of(task)
    strategy = state.rules(team).strategy
    if strategy == "one_for_one":
        return
    packet = state.tasks[task.parent] if task.index is not None and task.parent else task
    around = state.work(team) if strategy == "one_for_all" else []
    if packet is not task:
        around += state.work(packet)
    started = [each for each in around if each.status in ("running", "waiting", "succeeded")]
    others = [each for each in started if each is not task and each is not packet]
    reset_tasks(step, others, why=f'Restarted along with "{task.id}".')


def retry(step: Step, tops: Iterable[TaskState]) -> None:
    """Runs again whatever did not succeed, or was rolled back, at or below these tasks."""
    reset_tasks(step, *_tasks_to_retry(step.state, tops), forgive=True, why="Run again on request.")


def retry_reaches_plan(state: State, tops: Iterable[TaskState]) -> bool:
    """Whether a retry of these tasks would run anything again besides subscribers."""
    return any(not task.origin.background for tasks in _tasks_to_retry(state, tops) for task in tasks)


def fork(step: Step, start: TaskState) -> None:
    """Runs the task again or, if a review has replaced it, the task that took its place."""
    state = step.state
    replaced = [each for each in state.self_and_ancestors(start) if each.end.replaced_by is not None]
    start = state.current_task(replaced[-1].id) if replaced else start
    reset_tasks(step, [start], forgive=True, why="The run was forked from here.")


def reset_tasks(
    step: Step, targets: list[TaskState], reopened: Iterable[TaskState] = (), *, why: str, forgive: bool = False
) -> None:
    """Starts `targets` afresh and opens `reopened` again, with all that relies on them.

    With `forgive`, the tasks get their attempts and their own budgets back.
    """
    state = step.state
    reopened = list(reopened)
    fresh, to_reopen = _affected_tasks(state, targets, reopened, redo=forgive)
    if not fresh and not to_reopen:
        return
    asked = {task.id for task in reopened}
    for task in to_reopen:
        _cancel_unmade_items(step, task, asked)
    for task in fresh:
        # Ending them first stops their calls, frees their slots and withdraws their requests.
        for each in (*reversed(list(state.inside(task))), task):
            if not each.ended and (each.status != "pending" or each is not task):
                step.end(each, "cancelled", failure=Failure("restarted", why))
        step.stop_calls(task.calls, Failure("stopped", why))  # A pending task may have a call to the routers.
    for task in to_reopen:
        step.stop_calls(task.calls, Failure("stopped", why))
        for id in task.children if task.supervisor else ():
            supervisor_task = state.tasks[id]
            if supervisor_task.role in ("review", "merge", "answer") and not supervisor_task.ended:
                step.end(supervisor_task, "cancelled", failure=Failure("restarted", why))
    step.emit(e.TasksReset(tuple(task.id for task in fresh), tuple(task.id for task in to_reopen), forgive))
    step.scheduler.dependencies_met.clear()
    for task in (*fresh, *to_reopen):
        step.scheduler.mark(task.id)
    if forgive and state.workspace is not None:
        merge.skip_outdated_fixes(step, fresh)


def _tasks_to_retry(state: State, tops: Iterable[TaskState]) -> tuple[list[TaskState], list[TaskState]]:
    """The tasks that start afresh, and the fan-outs and teams that open again."""
    fresh: list[TaskState] = []
    reopened: list[TaskState] = []
    stack = list(tops)
    while stack:
        task = stack.pop()
        if task.end.replaced_by is not None or task.role not in ("work", "plan"):
            continue
        # Help that failed was an answer. It is asked for again if its asker is run again.
        own = [child for id in task.children if not (child := state.tasks[id]).helping]
        stack += own if task.id != ROOT else [*own, *map(state.tasks.__getitem__, state.background.ids)]
        if task.end.rolled_back or task.status in ("failed", "cancelled"):
            (reopened if own and not task.end.rolled_back else fresh).append(task)
    return fresh, reopened


def _cancel_unmade_items(step: Step, fan: TaskState, asked: set[str]) -> None:
    """Keeps a fan-out that reopens for a few items from going on to items that were cancelled unmade."""
    chain = [fan]
    while source := step.state.source_of(chain[-1]):
        chain.append(source)
    if (
        fan.fan.later
        and fan.ended
        and not any(each.id in asked or (each.fan.later and not each.ended) for each in chain)
    ):
        for each in reversed(chain):
            if ids := each.pending_item_ids():
                step.emit(e.ItemsAdded(each.id, each.fan.later))
                for id in ids:
                    step.end(step.state.tasks[id], "cancelled", failure=each.failure)


def _affected_tasks(
    state: State, targets: list[TaskState], reopened: list[TaskState], *, redo: bool
) -> tuple[list[TaskState], ...]:
    """The tasks that start afresh, and the fan-outs and teams above them that must open again.

    With `redo`, a team that opens again also redoes what it rolled back, since it can't succeed without that work.
    """
    fresh: dict[str, TaskState] = {}
    to_reopen: dict[str, TaskState] = {}
    stack = [(task, True) for task in targets] + [(task, False) for task in reopened]
    while stack:
        task, afresh = stack.pop()
        if task.id in fresh or (not afresh and task.id in to_reopen) or _replaced(state, task):
            continue
        (fresh if afresh else to_reopen)[task.id] = task
        if redo and not afresh and task.supervisor is not None and task.supervisor.stopped is not None:
            stack.extend((each, True) for each in _undone(state, task))
        if task.origin.link is not None:
            if task.helping and (afresh or task.ended):
                stack.append((state.tasks[task.origin.link.source], True))
        elif task.parent is not None and _is_concluding(parent := state.tasks[task.parent]):
            stack.append((parent, False))
        for id in task.dependents:
            later = state.tasks.get(id)
            if later is not None and _under_way(later):
                # Where one fan-out follows another, only the items that follow a rerun item are rerun.
                stack.append((later, afresh or not later.fan.expanded or state.source_of(later) is not task))
    inside = {each.id for task in fresh.values() for each in state.inside(task)}
    return (
        [task for id, task in fresh.items() if id not in inside],
        [task for id, task in to_reopen.items() if id not in inside and id not in fresh],
    )


def _under_way(task: TaskState) -> bool:
    if task.guard.verdicts or (task.flow is not None and task.flow.admitted):
        return True  # Its `when` has been read.
    return task.status != "pending" or bool(
        task.retry.kept or task.calls or task.assignment.shortlist or task.assignment.route or task.waits.help_requests
    )


def _is_concluding(parent: TaskState) -> bool:
    """Whether the fan-out or team has ended, or has begun to act on its children's results."""
    supervisor = parent.supervisor
    if parent.ended or supervisor is None:
        return parent.ended
    checking = supervisor.planned and (
        parent.calls or any(slot_kind(slot) != "failure" for slot in parent.waits.requests)
    )
    return bool(supervisor.merging or supervisor.reviewing or supervisor.stopped or checking)


def _replaced(state: State, task: TaskState) -> bool:
    return any(each.end.replaced_by is not None for each in state.self_and_ancestors(task))


def _undone(state: State, parent: TaskState) -> Iterator[TaskState]:
    """The tasks whose success was rolled back, except in nested teams that gave up by themselves."""
    for task in state.work(parent):
        if task.end.rolled_back and task.status == "succeeded":
            yield task
        elif task.supervisor is None or task.supervisor.stopped is None:
            yield from _undone(state, task)
