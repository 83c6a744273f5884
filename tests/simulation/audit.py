"""Checks a run that has succeeded against what really happened, which its state alone can't show."""

from chargehand.core import State
from chargehand.core.invariants import require
from chargehand.core.jobs import item_of, results_of
from chargehand.core.state import TaskState


def check_success(state: State, task: TaskState, outputs: set[object], undone: set, seen: dict[str, tuple]) -> None:
    """`outputs` are all that the world gave, and `seen` has the inputs of each task when it last began."""
    if task.end.replaced_by is not None or task.status != "succeeded":
        return
    if (task.leaf or not task.children) and task.kind != "fan":
        output = task.outcome.output
        given = output in outputs or task.origin.late or (task.helping and task.kind == "team")
        require(given, "truth", "nobody gave the output of", task)
        require((task.id, output) not in undone, "truth", "succeeded on what was undone:", task)
    if task.id in seen and not any(each.end.replaced_by for each in state.tasks.values()):
        now = (item_of(state, task)[1], results_of(state, task))
        require(seen[task.id] == now, "truth", task.id, "worked from", seen[task.id], "and not", now)
    if task.kind == "fan" and not task.children and task.fan.expanded and task.spec.spread.over == "items":
        source = state.current_task(task.after[task.spec.after.index(task.spec.spread.source)])
        empty = source.fan.expanded and not source.children
        require(task.id in seen or empty, "truth", task.id, "left out its items")
    helpers = (child for id in task.children if (child := state.tasks[id]).helping)
    for child in (*state.work(task), *helpers):
        check_success(state, child, outputs, undone, seen)
