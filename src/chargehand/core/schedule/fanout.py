"""A `for_each` task: it lists its items, makes a child for each as there is room, and ends when they all have."""

from chargehand.contracts import events as e
from chargehand.contracts.commands import Expand
from chargehand.contracts.errors import Failure
from chargehand.contracts.plans import Bundle, Outcome
from chargehand.core.jobs import job_of, output_of
from chargehand.core.limits.deadlines import CallTimeout
from chargehand.core.state import State, TaskState
from chargehand.core.step import Step

LISTING_SECONDS = 600.0
MOST_NAMED = 5


def advance(step: Step, fan: TaskState) -> None:
    state, spread = step.state, fan.spec.spread
    assert spread is not None
    if fan.fan.expanded:
        if fan.fan.later:
            _top_up(step, fan)
        elif not fan.open:
            _finish(step, fan)
    elif fan.retry.pending_failure is not None and fan.retry.pending_failure.kind == "interrupted":
        step.emit(e.CallDeferred(fan.id))
    elif fan.retry.pending_failure is not None:
        step.end(fan, "failed", failure=fan.retry.pending_failure)
    elif source := state.source_of(fan):
        _fan_out(step, fan, len(source.children) + source.fan.later, len(source.children))
    elif fan.fan.items is not None:
        _fan_out(step, fan, len(fan.fan.items), len(fan.fan.items))
    elif not fan.calls:
        command = Expand(step.next_call, job_of(state, fan), spread, state.policy.max_tasks)
        failure = Failure("timeout", f"Listing its items took over {LISTING_SECONDS:g} s.")
        step.start_call(e.CallStarted(fan.id, command.call, "expand"), command, CallTimeout(LISTING_SECONDS, failure))


def add_pending_items(step: Step) -> bool:
    """Looks at every fan that has items left, since room may have come further down its chain. Says if any moved."""
    decided, growing = len(step.events), step.scheduler.growing
    for id in list(growing):
        if (fan := step.state.tasks.get(id)) and fan.fan.later and fan.status == "running":
            _top_up(step, fan)
        else:
            del growing[id]
    return len(step.events) > decided


def task_limit_failure(state: State, count: int, *, background: bool) -> Failure | None:
    """Subscribers' tasks leave no less room for the others."""
    made = len(state.tasks) - 1 - (0 if background else state.background.size)
    if made + state.later + count <= state.policy.max_tasks:
        return None
    message = f"{count:,} more tasks would take the run past {state.policy.max_tasks:,}. `max_tasks` sets the limit."
    return Failure("max_tasks", message)


def name_failures(tasks: list[TaskState]) -> str:
    """The first few of these tasks with their causes, those that failed ahead of those that were skipped."""
    first = sorted(tasks, key=lambda task: task.status != "failed")[:MOST_NAMED]
    causes = ((task.id, task.failure.message if task.failure else task.status) for task in first)
    named = [f"{id}: {cause.removesuffix('.')}" for id, cause in causes]
    return "; ".join(named) + (f"; and {len(tasks) - MOST_NAMED:,} more." if len(tasks) > MOST_NAMED else ".")


def bundle_outcomes(tasks: list[TaskState], keys: tuple[str, ...] | None = None) -> Outcome:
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


def _fan_out(step: Step, fan: TaskState, count: int, available: int) -> None:
    if failure := task_limit_failure(step.state, count, background=fan.origin.background):
        step.end(fan, "failed", failure=failure)
        return
    if not count and fan.spec.spread is not None and fan.spec.spread.over == "files":
        step.emit(e.WarningIssued(f'Task "{fan.id}" found no files. Its scope is relative to the folder of the files.'))
    step.emit(e.FannedOut(fan.id, count, count - min(available, _window(step.state, fan))))
    for id in (*fan.children, *fan.dependents):
        step.scheduler.mark(id)


def _window(state: State, fan: TaskState) -> int:
    """It is topped up when half empty, so it must hold twice what can run at a time."""
    workers = state.capable_workers(fan) if fan.spec.capability else (fan.worker,)
    batch = max(1, *(state.policy.workers[key].batch for key in workers))
    return max(state.policy.max_queued, 2 * state.rules(state.root).concurrency * batch)


def _top_up(step: Step, fan: TaskState) -> None:
    """Items that wait for people leave their room to others, so that all the questions can be answered in one go."""
    state, made = step.state, len(fan.children)
    step.scheduler.growing[fan.id] = None
    window = _window(state, fan)
    if (queued := made - len(state.requests) - _through(state, fan)) > window // 2:
        return
    source = state.source_of(fan)
    available = len(source.children) - made if source else fan.fan.later if fan.fan.items else 0
    if count := min(available, fan.fan.later, window - max(0, queued)):
        step.emit(e.ItemsAdded(fan.id, count))
        for id in fan.children[made:]:
            step.scheduler.mark(id)
    elif not fan.open and (source is None or source.ended):
        step.end(fan, "skipped", failure=Failure("dependency", "The task whose items it follows was cut short."))


def _through(state: State, fan: TaskState) -> int:
    """How many items have been through the fan and all that follow it, so that it never runs far ahead of those."""
    through = len(fan.children) - fan.open
    for id in fan.dependents:
        later = state.tasks.get(id)
        if later is not None and later.fan.expanded and later.status == "running" and state.source_of(later) is fan:
            through = min(through, _through(state, later))
    return through


def _finish(step: Step, fan: TaskState) -> None:
    children = step.state.work(fan)
    outcome = bundle_outcomes(children)
    if missing := [child for child in children if child.status != "succeeded" and not child.end.excused]:
        message = f"{len(missing):,} of {len(children):,} items did not succeed. {name_failures(missing)}"
        step.end(fan, "failed", outcome, Failure("items", message))
    elif fan.fan.unreadable:
        named = "; ".join(f"{each.path} ({each.reason})" for each in fan.fan.unreadable[:MOST_NAMED])
        more = f"; and {rest:,} more" if (rest := len(fan.fan.unreadable) - MOST_NAMED) > 0 else ""
        message = f"Some files can't be read: {named}{more}. Mend them or narrow the scope, and start a new run."
        step.end(fan, "failed", outcome, Failure("items", message))
    else:
        step.end(fan, "succeeded", outcome)
