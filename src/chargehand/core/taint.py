"""Follows untrusted content from the tool that returned it to every task that it can have influenced."""

from chargehand.contracts.policies import ROOT
from chargehand.core.jobs import neighbours, sources_of
from chargehand.core.state import State, TaskState


def inherit(state: State, task: TaskState) -> None:
    """For a task that is starting or being briefed. A supervisor that had read such content may have written it."""
    if task.taint or not state.tainted:
        return
    seen = [*_above(state, task), *sources_of(state, task).values()]
    if task.role == "review":
        seen += state.inside(state.team_of(task))
    elif task.role == "work":
        # It is shown the results only of those that have ended, and these have their children's taint by then.
        seen += neighbours(state, task)
    task.taint = next((each.taint for each in seen if each.taint), "")


def carried(state: State, source: TaskState) -> str:
    """For a task that another sets off, by its request or by what became of it."""
    if source.role == "work" and state.worker(source).taints:
        state.tainted = True
        return source.taint or f'worker "{source.worker}" in task "{source.id}"'
    seen = (*_above(state, source), *sources_of(state, source).values()) if state.tainted else ()
    return next((each.taint for each in seen if each.taint), "")


def _above(state: State, task: TaskState) -> list[TaskState]:
    """The task too. What went into the run's answer is nothing to a subscriber that was not shown it."""
    return [each for each in state.lineage(task) if not (task.background and each.id == ROOT)]


def read(state: State, task: TaskState, what: str) -> None:
    task.taint = task.taint or f'{what} in task "{task.id}"'
    state.tainted = True


def ended(state: State, task: TaskState, *, reused: bool) -> None:
    """Its result carries the taint of all that went into it. One that is reused was made by a task of its kind."""
    worker = state.worker(task)
    if task.role == "work" and (worker.taints or (reused and any(tool.taints for tool in worker.tools.values()))):
        task.taint_from_below |= not (task.taint or reused)  # What it was asked is still clean.
        read(state, task, f'worker "{task.worker}"')
    if reused:
        inherit(state, task)
    if state.tainted and not task.taint:
        task.taint = next((taint for id in task.children if (taint := state.tasks[id].taint)), "")
        task.taint_from_below = bool(task.taint)


def doubt(task: TaskState, tool: str) -> str:
    """Tells a person why a call of a tainted task is put to them, and which declarations would spare them that."""
    taint = task.prompted_by if task.kind == "function" else task.taint
    source, named, _ = taint.partition(' in task "')
    trust = f" If no stranger can write what {source} returns, declare it `trusted=True`." if named else ""
    return (
        f"Untrusted content, from {taint}, may have prompted it.{trust}"
        f' If {tool} changes nothing, declare it `effect="read"`.'
    )


def replayed(state: State, task: TaskState, tool: str) -> bool:
    """Whether a recorded result is untrusted. It may have come from any of the tool's fallbacks."""
    tools = state.worker(task).tools
    return any(policy.taints for key, policy in tools.items() if key.partition(">")[0] == tool)
