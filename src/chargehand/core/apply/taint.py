"""Follows untrusted text from the tool that returned it to every task that it can have influenced."""

from chargehand.contracts.policies import ROOT, requested_tool
from chargehand.core.jobs import neighbour_summaries, sources_of
from chargehand.core.state import State, Taint, TaskState


def inherit(state: State, task: TaskState) -> None:
    """Taints a task that is starting, or having its prompt built, if anything that it is given is tainted.

    That includes the teams above the task, since a supervisor that had read untrusted text may have written the packet.
    """
    if task.guard.taint or not state.tainted:
        return
    seen = [*_above(state, task), *sources_of(state, task).values()]
    if task.role == "review":
        seen += state.inside(state.team_of(task))
    elif task.role == "work":
        # Only neighbours that have ended show a result, and by then they have their children's taint.
        seen += neighbour_summaries(state, task)
    task.guard.taint = next((each.guard.taint for each in seen if each.guard.taint), None)


def carried_taint(state: State, source: TaskState) -> Taint | None:
    """The taint that passes from `source` to the help that it asks for, or to a subscriber to its events."""
    if source.role == "work" and state.worker(source).taints:
        state.tainted = True
        return source.guard.taint or Taint(f'worker "{source.worker}"', source.id)
    seen = (*_above(state, source), *sources_of(state, source).values()) if state.tainted else ()
    return next((each.guard.taint for each in seen if each.guard.taint), None)


def mark_tainted(state: State, task: TaskState, what: str) -> None:
    """Notes that the task has read untrusted text from `what`."""
    task.guard.taint = task.guard.taint or Taint(what, task.id)
    state.tainted = True


def taint_result(state: State, task: TaskState, *, reused: bool) -> None:
    """Gives an ended task the taint of all that went into its result.

    A `reused` result was made by a task of the same worker, and so may come from any of that worker's tools.
    """
    worker = state.worker(task)
    if task.role == "work" and (worker.taints or (reused and worker.may_read_untrusted)):
        task.guard.taint_from_below |= not (task.guard.taint or reused)  # The task's packet is still clean.
        mark_tainted(state, task, f'worker "{task.worker}"')
    if reused:
        inherit(state, task)
    if state.tainted and not task.guard.taint:
        task.guard.taint = next((taint for id in task.children if (taint := state.tasks[id].guard.taint)), None)
        task.guard.taint_from_below = bool(task.guard.taint)


def approval_reason(task: TaskState, tool: str) -> str:
    """Tells a person why a tainted task's call needs approval, and which declarations would spare them that."""
    taint = task.origin.prompted_by if task.kind == "function" else task.guard.taint
    assert taint is not None
    trust = f" If no stranger can write what {taint.source} returns, declare it `trusted=True`."
    return (
        f"Untrusted content, from {taint}, may have prompted it.{'' if taint.task is None else trust}"
        f' If {tool} changes nothing, declare it `effect="read"`.'
    )


def is_replay_tainted(state: State, task: TaskState, tool: str) -> bool:
    """Whether a tool's recorded result is untrusted. The result may have come from any of the tool's fallbacks."""
    tools = state.worker(task).tools
    return any(policy.taints for key, policy in tools.items() if requested_tool(key) == tool)


def _above(state: State, task: TaskState) -> list[TaskState]:
    """The task and its ancestors. A subscriber was not shown the run's answer, so it doesn't get the run's taint."""
    return [each for each in state.self_and_ancestors(task) if not (task.origin.background and each.id == ROOT)]
