"""Keeps the record of what calls did: the `once` calls that were made, and the deeds that can be undone."""

from typing import Literal

from chargehand.contracts.events import CallStarted
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import ROOT
from chargehand.contracts.values import Ref, Value, digest
from chargehand.core.jobs import input_digest, item_of, key_of
from chargehand.core.state import Deed, OnceCall, State, TaskState


def once_key(task: TaskState, tool: str | None) -> str:
    """A tool goes by its name alone, so that a task still has its record after it is reassigned."""
    return f"tool:{tool}" if tool else f"worker:{task.worker}"


def own_calls(state: State, task: TaskState, tool: str | None) -> dict[str, OnceCall]:
    return state.once.get(once_key(task, tool), {}).get(task.id, {})


def open_once(state: State, task: TaskState, started: CallStarted) -> None:
    key = _key_of_call(task, started)
    state.once.setdefault(key, {}).setdefault(task.id, {})[started.once] = OnceCall(started.call, task.attempts)
    state.once_callers.setdefault(digest(key, started.once), []).append(task.id)
    for each in state.lineage(task):
        if each.kind == "team" and each.id != ROOT:
            state.once_below.setdefault(each.id, {}).setdefault(key, []).append(task.id)
        if each.link is not None and each.helping:
            state.once_for.setdefault(each.link.source, {}).setdefault(key, each.link.attempt)
        acts = started.kind == "function" and each.route is not None and (each is task or each.kind == "team")
        if acts and each.worker not in (workers := state.acted.setdefault(each.id, [])):
            workers.append(each.worker)


def close_once(
    state: State,
    task: TaskState,
    started: CallStarted,
    status: Literal["unknown", "returned", "raised", "refused"],
    outcome: Outcome | None = None,
) -> None:
    if not started.once:
        return
    calls = state.once[_key_of_call(task, started)][task.id]
    if status == "refused":
        del calls[started.once]
    else:
        calls[started.once].status, calls[started.once].outcome = status, outcome


def forgive(state: State, task: TaskState) -> None:
    """A person has asked for another go, which is also their word on `once` calls that raised."""
    for by_task in state.once.values():
        if calls := by_task.get(task.id):
            by_task[task.id] = {key: call for key, call in calls.items() if call.status != "raised"}


def tool_deed(state: State, task: TaskState, started: CallStarted, arguments: Ref, result: Value) -> None:
    deed = Deed(task.id, task.worker, state.packets(task), result, item_of(state, task)[1], started.name, arguments)
    deed.once = (_key_of_call(task, started), started.once) if started.once else None
    deed.inputs = digest(started.name, arguments)
    _add(state, task, deed, deed.inputs)


def task_deed(state: State, task: TaskState, result: Value) -> None:
    deed = Deed(task.id, task.worker, state.packets(task), result, item_of(state, task)[1])
    deed.inputs = input_digest(state, task)
    deed.once = (once_key(task, None), deed.inputs) if state.worker(task).effect == "once" else None
    _add(state, task, deed, deed.inputs if task.kind == "function" else str(task.attempts))


def undone(state: State, deed: Deed) -> None:
    deed.status, deed.trouble = "undone", None
    state.undone[deed.task] = state.undone.get(deed.task, 0) + 1
    if task := state.tasks.get(deed.task):
        task.rolled_back = True
    state.last_good.pop(deed.inputs, None)
    if state.helped:
        _take_help_back(state, deed.task)
    if deed.once is not None:
        state.once.get(deed.once[0], {}).get(deed.task, {}).pop(deed.once[1], None)


def _take_help_back(state: State, id: str) -> None:
    """Help that rests on what was undone is not given again, and those who had it are undone in part."""
    while id:
        above = id.rpartition("/")[0]
        if state.helped.pop(id, None) and (asker := state.tasks.get(above)) and id in state.tasks:
            asker.rolled_back = True
        id = above


def _key_of_call(task: TaskState, started: CallStarted) -> str:
    """A fallback goes on the record of the tool that was asked for, or the two could each do the same thing."""
    assert task.attempt is not None
    return once_key(task, task.attempt.uses[started.use].asked.tool if started.kind == "tool" else None)


def _add(state: State, task: TaskState, deed: Deed, what: str) -> None:
    """A call that is repeated under the same idempotency key took effect once, and must be undone once."""
    place = state.keyed_deeds.setdefault(digest(key_of(state, task.id), what), len(state.deeds))
    if place < len(state.deeds):
        state.deeds[place].result = deed.result
        return
    deed.background = task.background
    state.deeds.append(deed)
    for each in state.lineage(task):
        if each.kind == "team":
            state.deeds_below.setdefault(each.id, []).append(place)
