"""Follows untrusted content from the tool that returned it to every task that it can have influenced."""

from chargehand.core.jobs import neighbours, sources_of
from chargehand.core.state import State, TaskState


def inherit(state: State, task: TaskState) -> None:
    """For a task that is starting or being briefed. A supervisor that had read such content may have written it."""
    if task.taint or not state.tainted:
        return
    seen = [*state.lineage(task), *sources_of(state, task).values()]
    if task.role == "review":
        seen += state.below(state.team_of(task))
    elif task.role == "work":
        # It is shown the results only of those that have ended, and these have their children's taint by then.
        seen += neighbours(state, task)
    task.taint = next((each.taint for each in seen if each.taint), "")


def read(state: State, task: TaskState, what: str) -> None:
    task.taint = task.taint or f'{what} in task "{task.id}"'
    state.tainted = True


def ended(state: State, task: TaskState, *, reused: bool) -> None:
    """Its result carries the taint of all that went into it. One that is reused was made by a task of its kind."""
    worker = state.worker(task)
    if task.role == "work" and (worker.taints or (reused and any(tool.taints for tool in worker.tools.values()))):
        read(state, task, f'worker "{task.worker}"')
    if reused:
        inherit(state, task)
    if state.tainted and not task.taint:
        task.taint = next((taint for id in task.children if (taint := state.tasks[id].taint)), "")
        task.taint_from_below = bool(task.taint)


def replayed(state: State, task: TaskState, tool: str) -> bool:
    """Whether a recorded result is untrusted. It may have come from any of the tool's fallbacks."""
    tools = state.worker(task).tools
    return any(policy.taints for key, policy in tools.items() if key.partition(">")[0] == tool)
