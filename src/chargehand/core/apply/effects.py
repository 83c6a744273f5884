"""Keeps the record of what calls did: the `once` calls that were made, and the effects that can be undone."""

from collections.abc import Iterator
from typing import Literal

from chargehand.contracts import events as e
from chargehand.contracts.changes import WORKSPACE
from chargehand.contracts.ids import is_at_or_below, parent_id, resource_key
from chargehand.contracts.plans import Outcome, Value, digest
from chargehand.contracts.policies import ROOT, tool_name
from chargehand.core.jobs import idempotency_key, input_digest, item_of, round_start
from chargehand.core.state import Attempt, Compensation, OnceCall, State, TaskState, ToolCallState

MOST_RECENT = 3
"""How many of a tool's latest calls a request about it shows."""


def once_key(task: TaskState, tool: str | None) -> str:
    """The resource key of a tool or, with no tool, of the task's worker.

    A tool's key leaves out the worker, so that a task still has its record after it is reassigned.
    """
    return resource_key("tool", tool) if tool else resource_key("worker", task.worker)


def own_calls(state: State, task: TaskState, key: str) -> list[OnceCall]:
    """The `once` calls that the task has made to a tool or worker."""
    return [state.once_calls[number] for number in state.once.get(key, {}).get(task.id, ())]


def own_call(state: State, task: TaskState, key: str, inputs: str) -> OnceCall | None:
    """The task's latest `once` call with these inputs."""
    return next((call for call in reversed(own_calls(state, task, key)) if call.inputs == inputs), None)


def latest_calls(state: State, *index: object) -> Iterator[OnceCall]:
    """The calls under an entry of `State.once_index`, the latest first."""
    return filter(None, map(state.once_calls.get, reversed(state.once_index.get(digest(*index), ()))))


def names_of(state: State, task: TaskState, key: str, inputs: str) -> tuple[str, ...]:
    """The digests by which a repeat of the call is found. Help has a second digest that leaves out who asked."""
    if task.origin.link is not None and task.origin.link.fingerprint and key == once_key(task, None):
        return inputs, digest(task.origin.link.fingerprint, item_of(state, task))
    return (inputs,)


def same_occurrence(
    state: State, task: TaskState, key: str, inputs: str, use: ToolCallState | None = None
) -> OnceCall | None:
    """The recorded call that this call is another try at, or None if this call is new.

    An attempt's nth call with some arguments matches the nth on record with them, so no record answers an attempt
    twice.
    """
    if use is not None and use.call in state.once_calls:
        return state.once_calls[use.call]
    calls = reversed(list(latest_calls(state, key, inputs))) if task.origin.late else own_calls(state, task, key)
    for call in calls:
        fits = call.inputs == inputs and (use is None or _can_answer(state, task, call))
        if fits and state.round_starts and call.status == "returned" and call.call <= round_start(state, task.id):
            # A new round is new work. Only a tool that is declared `once` is known to give no stale result.
            fits = use is not None and not state.worker(task).tools[call.tool].undeclared
        if fits and (call.holder == task.id or replaces(state, task, call.holder)):
            return call
    return None


def replaces(state: State, task: TaskState, id: str) -> bool:
    """Whether `task` is another try, under a new id, at the work of the task `id`."""
    if not task.origin.late:
        return False
    lineage = {each.id: each for each in state.self_and_ancestors(task)}
    if id not in state.tasks:
        return nearest(state, id).id in lineage
    asked = {
        each.origin.link.source: each.origin.link.attempt
        for each in lineage.values()
        if each.origin.link and each.helping
    }
    return any(
        (each.end.replaced_by and each.status != "succeeded" and state.current_task(each.id).id in lineage)
        or (each.origin.link and each.helping and each.origin.link.attempt < asked.get(each.origin.link.source, 0))
        for each in state.self_and_ancestors(state.tasks[id])
    )


def nearest(state: State, id: str) -> TaskState:
    """The task or, if a restart has removed it, its nearest ancestor that is left."""
    while id not in state.tasks:
        id = parent_id(id)
    return state.tasks[id]


def occurrence(state: State, task: TaskState, use: ToolCallState, *, only_once: bool) -> int:
    """How often this tool call has had its effect before. Part of the idempotency key, so a new call has a new key."""
    assert task.attempt is not None
    if use.occurrence is not None:
        return use.occurrence
    if only_once:
        key, inputs = once_key(task, use.asked.tool), digest(use.asked.arguments)
        if same := same_occurrence(state, task, key, inputs, use):
            return same.occurrence
        # A call after one that raised, or whose outcome is unknown, gets the same key, so that a server can tell.
        unanswered = {each.call for each in task.attempt.uses if each.entry is None}
        made = (call for call in own_calls(state, task, key) if call.status == "returned" or call.call in unanswered)
        return max((call.occurrence + 1 for call in made if call.inputs == inputs), default=0)
    # With no other effect in between, an idempotent call that is made again is the same call.
    name = digest(use.asked.tool, use.asked.arguments)
    return task.attempt.occurrences.get(name, 0) - (task.attempt.last_effect == name)


def count_effect(attempt: Attempt, use: ToolCallState) -> None:
    name = digest(use.asked.tool, use.asked.arguments)
    attempt.occurrences[name] = attempt.occurrences.get(name, 0) + (attempt.last_effect != name)
    attempt.last_effect = name


def open_once(state: State, task: TaskState, started: e.CallStarted) -> None:
    """Records that a `once` call has started.

    A fallback tool's call is recorded under the tool that was asked for, or the two tools could each have the effect.
    """
    assert task.attempt is not None
    use = task.attempt.uses[started.use] if started.kind == "tool" else None
    key = once_key(task, use.asked.tool if use else None)
    if (same := same_occurrence(state, task, key, started.once, use)) and same.status == "unknown":
        _forget(state, same)
    call = OnceCall(started.call, task.id, task.id, task.attempts, key, started.once, state.at)
    call.arguments, call.occurrence = use.asked.arguments if use else task.packet, started.occurrence
    if use is None:
        call.item = item_of(state, task)[1]
    else:
        use.call, task.attempt.seen[call.call] = call.call, None
    state.once_calls[call.call] = call
    state.once.setdefault(key, {}).setdefault(task.id, []).append(call.call)
    indexes: list[tuple[str, ...]] = [(key,)]
    for name in names_of(state, task, key, call.inputs):
        indexes += [(key, name), (key, name, "planned")] if task.origin.model_planned else [(key, name)]
    for index in indexes:
        state.once_index.setdefault(digest(*index), []).append(call.call)
    for each in state.self_and_ancestors(task):
        if each.kind == "team" and each.id != ROOT:
            state.once_below.setdefault(each.id, {}).setdefault(key, []).append(task.id)
        if each.origin.link is not None and each.helping:
            state.once_for.setdefault(each.origin.link.source, {}).setdefault(key, each.origin.link.attempt)
        acts = (
            started.kind == "function" and each.assignment.route is not None and (each is task or each.kind == "team")
        )
        if acts and each.worker not in (workers := state.once_workers.setdefault(each.id, [])):
            workers.append(each.worker)


def close_once(
    state: State,
    task: TaskState,
    started: e.CallStarted,
    status: Literal["unknown", "returned", "raised", "refused"],
    outcome: Outcome | None = None,
) -> None:
    """Records how a `once` call ended. A refused call did nothing, so its record is removed."""
    if (call := state.once_calls.get(started.call)) is None:
        return
    if status == "refused":
        _forget(state, call)
        return
    call.status, call.outcome, call.ended = status, outcome, state.calls
    worker = state.worker(task)
    if status == "raised":
        state.raised.setdefault(task.id, []).append(call.call)
    elif status == "returned":
        _resolve_earlier(state, task, call)
    elif call.tool and worker.tools[started.name].undo:
        call.compensation = _tool_compensation(state, task, started, None)
    elif not call.tool and worker.undo:
        call.compensation = _task_compensation(state, task, None, task.attempt)


def unresolved_calls(state: State, id: str) -> list[OnceCall]:
    """The task's `once` tool calls that raised, and that nothing has resolved."""
    calls = (state.once_calls[number] for number in state.raised.get(id, ()))
    return [call for call in calls if call.tool and not call.resolved]


def replayed(state: State, event: e.Replayed) -> None:
    task, call = state.tasks[event.task], state.once_calls[event.call]
    if call.status == "raised" and call.holder != task.id:
        state.raised[call.holder].remove(call.call)
        state.raised.setdefault(task.id, []).append(call.call)
    call.holder = task.id
    if task.attempt is not None and call.tool:
        task.attempt.seen[call.call] = None
        if call.environment is not None:
            task.attempt.environments = {**(task.attempt.environments or {}), call.environment.name: call.environment}
            task.attempt.uses[event.use].replayed_follow_up = call.follow_up
        if call.status == "returned":
            count_effect(task.attempt, task.attempt.uses[event.use])


def confirmed(state: State, event: e.Confirmed) -> None:
    call = state.once_calls[event.call]
    compensation, call.compensation = call.compensation, None
    call.status, call.outcome = "returned", event.outcome
    _resolve_earlier(state, nearest(state, call.holder), call)
    if compensation is not None:
        compensation.result = event.value
        _add_compensation(state, compensation)


def clear_raised_once(state: State, task: TaskState) -> None:
    """Forgets the `once` calls that raised at or below a task. A person's retry allows them to be made again."""
    for id in _raised_under(state, task):
        for number in list(state.raised[id]):
            _forget(state, state.once_calls[number])


def excuse(state: State, task: TaskState) -> None:
    """Resolves the calls that raised at or below a task, as a person who knew of them has given the task's output."""
    for id in _raised_under(state, task):
        for call in unresolved_calls(state, id):
            call.resolved = True


def tool_returned(state: State, task: TaskState, started: e.CallStarted, event: e.ToolReturned) -> None:
    """Records what a tool call did: its `once` record, its count of effects, and how to undo it."""
    assert task.attempt is not None
    worker, use, outcome = state.worker(task), task.attempt.uses[started.use], Outcome(event.result, event.size)
    policy, key = worker.tools[started.name], once_key(task, use.asked.tool)
    if policy.repeatable and event.environment is not None and event.environment.name == WORKSPACE:
        # It wrote only to the attempt's copy. So there is nothing to undo, and another attempt must write it again.
        close_once(state, task, started, "refused")
        return
    close_once(state, task, started, event.ending, outcome)
    if use.follow_ups and (made := state.once_calls.get(started.call)):
        made.environment, made.follow_up = event.environment, event.follow_up
    if not started.once and event.ending != "refused" and (policy.approval or policy.guarded or worker.checks):
        call = OnceCall(started.call, task.id, task.id, task.attempts, key, digest(use.asked.arguments), state.at)
        call.arguments, call.status, call.outcome = use.asked.arguments, event.ending, outcome
        state.other_calls[call.call] = call
        state.recent_calls[key] = [*state.recent_calls.get(key, ()), call.call][-MOST_RECENT:]
    if event.ending != "returned" and not event.oversized:
        return
    if event.ending == "returned" and (started.once or policy.effect != "read"):
        count_effect(task.attempt, use)
    if policy.undo:
        _add_compensation(state, _tool_compensation(state, task, started, event.value))
    elif not started.once and policy.effect != "read":
        state.irreversible.setdefault(task.id, {})[tool_name(started.name)] = None


def add_task_compensation(state: State, task: TaskState, result: Value, attempt: Attempt | None) -> None:
    _add_compensation(state, _task_compensation(state, task, result, attempt))


def mark_compensated(state: State, compensation: Compensation) -> None:
    """Notes that an effect is undone, and forgets each record that would still serve its result."""
    if compensation.status == "undone":
        return
    compensation.status, compensation.pending_failure = "undone", None
    state.undone[compensation.task] = state.undone.get(compensation.task, 0) + 1
    for task in _tasks_relying_on(state, compensation):
        task.end.rolled_back = True
    state.last_good.pop(compensation.inputs, None)
    if state.completed_help:
        _withdraw_help(state, compensation.task)
    if call := state.once_calls.get(compensation.once):
        _forget(state, call)


def undone_elsewhere(state: State, event: e.UndoneElsewhere) -> None:
    state.undone_by[event.compensation] = event.by
    place = state.keyed_compensations.get(event.compensation)
    if place is None or (compensation := state.compensations[place]).status == "undone":
        return
    tasks = _tasks_relying_on(state, compensation)
    mark_compensated(state, compensation)
    for task in tasks:
        if task.status == "pending" and task.retry.kept is None:
            task.end.rolled_back = False  # The task will find nothing on record, and do the work anew.
        else:
            state.tasks_undone_by[task.id] = event.by


def _can_answer(state: State, task: TaskState, call: OnceCall) -> bool:
    """Whether a recorded call may answer a tool call of the task's current attempt.

    A tool that declares no effect may be one that reads, so its result is stale once the attempt is past a later
    effect.
    """
    assert task.attempt is not None
    tools, seen = state.worker(task).tools, task.attempt.seen
    if call.call in seen or (tools[call.tool].repeatable and call.status != "unknown"):
        return False
    if not tools[call.tool].undeclared or call.status != "returned":
        return True
    later = (state.once_calls[number].tool for number in seen if number > call.ended and number in state.once_calls)
    return all(name in tools and tools[name].repeatable for name in later)


def _resolve_earlier(state: State, task: TaskState, call: OnceCall) -> None:
    """Resolves the task's earlier calls that raised: those with the same arguments as `call`, or else all."""
    if not state.raised or not call.tool:
        return
    holders = [task.id, *(id for id in (state.raised if task.origin.late else ()) if replaces(state, task, id))]
    earlier = [each for id in holders for each in unresolved_calls(state, id) if each.key == call.key]
    if task.origin.model_planned:
        earlier += (each for each in latest_calls(state, call.key, call.inputs) if each.status == "raised")
    earlier = [each for each in earlier if each.ended < call.call]
    for each in [each for each in earlier if each.inputs == call.inputs] or earlier:
        each.resolved = True


def _raised_under(state: State, task: TaskState) -> list[str]:
    ids = (task.id,) if task.leaf and not task.children else state.raised
    return [id for id in ids if id in state.raised and is_at_or_below(id, task.id)]


def _forget(state: State, call: OnceCall) -> None:
    del state.once_calls[call.call]
    state.once[call.key][call.task].remove(call.call)
    if call.status == "raised":
        state.raised[call.holder].remove(call.call)
    for index in ((call.key,), (call.key, call.inputs), (call.key, call.inputs, "planned")):
        numbers = state.once_index.get(digest(*index), [])
        while numbers and numbers[-1] not in state.once_calls:
            numbers.pop()


def _tool_compensation(state: State, task: TaskState, started: e.CallStarted, result: Value) -> Compensation:
    assert task.attempt is not None
    use = task.attempt.uses[started.use]
    inputs = digest(started.name, use.asked.arguments)
    key = digest(use.key, inputs, started.occurrence)
    compensation = _new_compensation(state, task, result, key, state.at, state.once_calls.get(started.call))
    compensation.tool, compensation.arguments, compensation.inputs = started.name, use.asked.arguments, inputs
    return compensation


def _task_compensation(state: State, task: TaskState, result: Value, attempt: Attempt | None) -> Compensation:
    inputs = input_digest(state, task)
    key = attempt.key if attempt and attempt.key else idempotency_key(state, task.id)
    key = digest(key, inputs if task.kind == "function" else task.attempts)
    at = attempt.returned_at if attempt and attempt.returned_at else state.at
    compensation = _new_compensation(state, task, result, key, at, own_call(state, task, once_key(task, None), inputs))
    compensation.inputs = inputs
    return compensation


def _new_compensation(
    state: State, task: TaskState, result: Value, key: str, at: float, call: OnceCall | None
) -> Compensation:
    """The `id` includes the time of the call, so a fork shares the id only if it was made after the call."""
    compensation = Compensation(task.id, task.worker, state.packets(task), result, item_of(state, task)[1])
    compensation.once, compensation.background = call.call if call else 0, task.origin.background
    compensation.key = digest(key, compensation.once)
    compensation.id = digest(compensation.key, call.at if call else at)
    if any(each.flow and each.flow.loops for each in state.self_and_ancestors(task)):
        compensation.task_key = idempotency_key(state, task.id)
    compensation.teams = tuple(each.id for each in state.self_and_ancestors(task) if each.kind == "team")
    return compensation


def _add_compensation(state: State, compensation: Compensation) -> None:
    """A call that is repeated under the same idempotency key took effect once, and must be undone once."""
    place = state.keyed_compensations.setdefault(compensation.key, len(state.compensations))
    if place < len(state.compensations):
        state.compensations[place].result = compensation.result
        return
    state.compensations.append(compensation)
    state.keyed_compensations[compensation.id] = place
    for id in compensation.teams:
        state.compensations_below.setdefault(id, []).append(place)
    if by := state.undone_by.get(compensation.id):
        undone_elsewhere(state, e.UndoneElsewhere(compensation.id, by))


def _tasks_relying_on(state: State, compensation: Compensation) -> list[TaskState]:
    call = state.once_calls.get(compensation.once)
    return [
        state.tasks[id]
        for id in dict.fromkeys((compensation.task, call.holder if call else compensation.task))
        if id in state.tasks
    ]


def _withdraw_help(state: State, id: str) -> None:
    """Forgets help that relied on an undone effect, and marks the tasks that had that help as rolled back."""
    while id:
        above = parent_id(id)
        if state.completed_help.pop(id, None) and (asker := state.tasks.get(above)) and id in state.tasks:
            asker.end.rolled_back = True
        id = above
