"""A `for_each` task: it lists its items, makes a child for each, and ends when they all have."""

from chargehand.contracts import events as e
from chargehand.contracts.commands import Expand
from chargehand.contracts.errors import Failure
from chargehand.contracts.plans import Outcome
from chargehand.contracts.values import Bundle
from chargehand.core.agenda import Limit
from chargehand.core.jobs import job_of, output_of
from chargehand.core.state import State, TaskState
from chargehand.core.step import Step

LISTING_SECONDS = 600.0
MOST_NAMED = 5


def advance(step: Step, fan: TaskState) -> None:
    state, spread = step.state, fan.spec.spread
    assert spread is not None
    if fan.expanded:
        if not fan.open:
            _finish(step, fan)
    elif fan.trouble is not None and fan.trouble.kind == "interrupted":
        step.emit(e.CallPutOff(fan.id))
    elif fan.trouble is not None:
        step.end(fan, "failed", failure=fan.trouble)
    elif source := state.source_of(fan):
        _fan_out(step, fan, len(source.children))
    elif fan.items is not None:
        _fan_out(step, fan, len(fan.items))
    elif not fan.calls:
        command = Expand(step.next_call, job_of(state, fan), spread, state.policy.max_tasks)
        failure = Failure("timeout", f"Listing its items took over {LISTING_SECONDS:g} s.")
        step.start_call(e.CallStarted(fan.id, command.call, "expand"), command, Limit(LISTING_SECONDS, failure))


def too_many(state: State, count: int) -> Failure | None:
    if len(state.tasks) - 1 + count <= state.policy.max_tasks:
        return None
    message = f"{count:,} more tasks would take the run past {state.policy.max_tasks:,}. `max_tasks` sets the limit."
    return Failure("max_tasks", message)


def name_failures(tasks: list[TaskState]) -> str:
    """The first few of these tasks with their causes, those that failed ahead of those that were skipped."""
    first = sorted(tasks, key=lambda task: task.status != "failed")[:MOST_NAMED]
    causes = ((task.id, task.failure.message if task.failure else task.status) for task in first)
    named = [f"{id}: {cause.removesuffix('.')}" for id, cause in causes]
    return "; ".join(named) + (f"; and {len(tasks) - MOST_NAMED:,} more." if len(tasks) > MOST_NAMED else ".")


def bundled(tasks: list[TaskState], keys: tuple[str, ...] | None = None) -> Outcome:
    """Their outputs as one, with all their evidence."""
    outcomes = [task.outcome for task in tasks if task.outcome]
    evidence = tuple(each.evidence for each in outcomes if each.evidence)
    return Outcome(
        Bundle(tuple(map(output_of, tasks)), keys),
        sum(each.size for each in outcomes),
        Bundle(evidence) if evidence else None,
        said=any(each.said for each in outcomes),
        unchecked=any(each.unchecked for each in outcomes),
    )


def _fan_out(step: Step, fan: TaskState, count: int) -> None:
    if failure := too_many(step.state, count):
        step.end(fan, "failed", failure=failure)
        return
    if not count and fan.spec.spread is not None and fan.spec.spread.over == "files":
        step.emit(e.Warned(f'Task "{fan.id}" found no files. Its scope is relative to the folder of the files.'))
    step.emit(e.FannedOut(fan.id, count))
    for id in (*fan.children, *fan.dependents):
        step.agenda.mark(id)


def _finish(step: Step, fan: TaskState) -> None:
    children = step.state.work(fan)
    outcome = bundled(children)
    if missing := [child for child in children if child.status != "succeeded" and not child.excused]:
        message = f"{len(missing):,} of {len(children):,} items did not succeed. {name_failures(missing)}"
        step.end(fan, "failed", outcome, Failure("items", message))
    else:
        step.end(fan, "succeeded", outcome)
