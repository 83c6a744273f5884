"""Decides what may be done about a call whose effect must not happen twice."""

from collections.abc import Iterator
from itertools import islice
from typing import Literal

from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.contracts.plans import Outcome, Value
from chargehand.contracts.policies import ANY
from chargehand.core.apply import effects
from chargehand.core.state import OnceCall, State, TaskState, ToolCallState
from chargehand.core.step import Step, denial

OnceDecision = Literal["go", "approve", "repeat", "wait"] | Outcome | Failure
"""Make the call, make it only with approval, wait, take this outcome in its place, or give it up.

It needs approval if it follows an earlier attempt's call with other arguments, or is a `repeat` of any call.
"""

_UNKNOWN = "unknown:"


def decide(
    step: Step, task: TaskState, inputs: str, detail: Value, use: ToolCallState | None = None, index: int = 0
) -> OnceDecision:
    """For the task's tool call `use`, which is at `index` in its turn, or else for its own function."""
    state, key = step.state, effects.once_key(task, use.asked.tool if use else None)
    if (same := effects.same_occurrence(state, task, key, inputs, use)) is not None:
        ruling = _from_record(step, task, same, detail)
        if isinstance(ruling, Outcome | Failure) and (use is not None or same.holder != task.id):
            step.emit(e.Replayed(task.id, same.call, index))
        return ruling
    if use is not None and state.worker(task).tools[use.asked.tool].repeatable:
        return "go"
    if (earlier := repeated(state, task, key, inputs)) is not None:
        return _wait_for(step, task, earlier) if earlier.status == "running" else "repeat"
    attempts = [call.attempt for call in effects.own_calls(state, task, key)]
    if helped := state.once_for.get(task.id, {}).get(key):
        attempts.append(helped)
    if key in task.origin.used_before or any(attempt < task.attempts or use is None for attempt in attempts):
        return "approve"
    return "go"


def repeated(state: State, task: TaskState, key: str, inputs: str) -> OnceCall | None:
    """The latest call that a new one would repeat. Two tasks that a person planned may each make the same call."""
    only = () if task.origin.model_planned or task.origin.late else ("planned",)
    names = effects.names_of(state, task, key, inputs)
    calls = [next(effects.latest_calls(state, key, name, *only), None) for name in names]
    calls.append(effects.own_call(state, task, key, inputs))
    return max(filter(None, calls), key=lambda call: call.call, default=None)


def repeat_doubt(state: State, task: TaskState, key: str, inputs: str) -> str:
    """Tells a person which call a new one would repeat."""
    if (call := repeated(state, task, key, inputs)) is None:
        return ""
    who = "This task" if call.task == task.id else f'Task "{call.task}"'
    ending = {"raised": ", and it raised", "unknown": ", and its outcome is unknown"}.get(call.status, "")
    return f"{who} has already made exactly this call{ending}.{_alive(state, call)}"


def _alive(state: State, call: OnceCall) -> str:
    """Only a crash that was seen here shows that the call's code has stopped."""
    if call.status != "unknown" or call.failure is None or (call.failure.kind == "crashed" and not call.lost):
        return ""
    if call.lost or state.origin.engine is not None:
        return " The process that made it may still be alive, and may yet finish it."
    return " If it ran in a thread, on a server or in a process that is still alive, it may yet finish."


def earlier_calls(state: State, task: TaskState, key: str, inputs: str = "") -> tuple[int, ...]:
    """What a person who is asked about a tool or worker should see of the calls to it, oldest first."""
    calls = [
        *islice(effects.latest_calls(state, key), effects.MOST_RECENT),
        *islice(effects.latest_calls(state, key, effects.names_of(state, task, key, inputs)[-1]), 1),
        *effects.own_calls(state, task, key)[-effects.MOST_RECENT :],
    ]
    return tuple(sorted({*(call.call for call in calls), *state.recent_calls.get(key, ())}))


def confirm(step: Step, request: e.RequestOpened, answer: e.RequestAnswered) -> None:
    """Puts on record what a person says that a call in doubt returned, so that it counts as any other that did."""
    if request.kind != "unknown_outcome" or not answer.approved or answer.given is None:
        return
    call = step.state.once_calls.get(int(request.slot.removeprefix(_UNKNOWN)))
    if call is not None and call.status == "unknown":
        step.emit(e.Confirmed(request.task, call.call, answer.given, answer.value or answer.given.output))


def failure_of(calls: list[OnceCall]) -> Failure | None:
    """For tool calls that raised, and that nothing made good."""
    if not calls:
        return None
    more = f" So did {len(calls) - 1:,} more." if len(calls) > 1 else ""
    what = f'A call to "{calls[0].tool}" in task "{calls[0].task}"'
    return Failure("once", f"{what} raised, and no later call made it good.{more}")


def unmended_in_plan(state: State) -> Iterator[OnceCall]:
    """Those that keep the plan from succeeding: all but a subscriber's."""
    for id in state.raised:
        lineage = state.self_and_ancestors(effects.nearest(state, id))
        if not any(each.origin.background for each in lineage):
            yield from effects.unmended(state, id)


def failure_in_run(state: State) -> Failure | None:
    """For all tool calls that raised and were not made good, a subscriber's too."""
    return failure_of([call for id in state.raised for call in effects.unmended(state, id)])


def workers_with_effects(state: State, task: TaskState) -> list[str]:
    """The workers that may have had a routed task's effect. A retry or a compensation clears a function's record."""
    return [
        key
        for key in state.acted.get(task.id, ())
        if state.policy.workers[key].kind == "team" or state.once[f"worker:{key}"].get(task.id)
    ]


def used_before(task: TaskState, worker: str) -> bool:
    """Whether the worker, or one of its own, had run a `once` function by the time a late task was added."""
    return any(key == f"worker:{worker}" or key.startswith(f"worker:{worker}/") for key in task.origin.used_before)


def conflicting_worker(state: State, task: TaskState) -> str | None:
    """A worker that may have had the effect which the task's own, knowing nothing of that, would have again."""
    if task.kind == "fan" or task.worker != (task.assignment.route or task.spec).worker:
        return None  # A fallback that the user named is their word on it.
    if others := workers_with_effects(state, task):
        return None if task.worker in others else others[-1]
    if not task.origin.used_before or used_before(task, task.worker):
        return None
    groups = state.rules(state.team_of(task)).capabilities
    # Only for a goal that was routed are all the team's workers peers.
    shared = (keys for name, keys in groups.items() if name != ANY or task.spec.capability == ANY)
    peers = (key for keys in shared if task.worker in keys for key in keys)
    return next((key for key in peers if used_before(task, key)), None)


def recorded_outcome(state: State, task: TaskState, inputs: str) -> Outcome | None:
    """What a `once` worker has already returned for these inputs, by the record or by a person's word."""
    same = effects.same_occurrence(state, task, effects.once_key(task, None), inputs)
    if same is None or same.outcome is not None:
        return same.outcome if same else None
    answer = task.waits.answers.get(f"{_UNKNOWN}{same.call}")
    return answer.given if answer and answer.approved else None


def _wait_for(step: Step, task: TaskState, call: OnceCall) -> OnceDecision:
    if call.task != task.id:
        step.scheduler.park(task, f"once:{call.call}")
    return "wait"


def _from_record(step: Step, task: TaskState, same: OnceCall, detail: Value) -> OnceDecision:
    what = f'Tool "{same.tool}"' if same.tool else f'Worker "{task.worker}"'
    if same.status == "running":
        return _wait_for(step, task, same)
    if same.outcome is not None:
        return same.outcome
    if same.status == "raised":
        return Failure("once", f"{what} failed on this before. It runs only once, so it needs `chargehand retry`.")
    doubt = f"{what} was cut off, and may or may not have taken effect.{_alive(step.state, same)}"
    slot, message = f"{_UNKNOWN}{same.call}", f"{doubt} Approve to run it again."
    earlier = earlier_calls(step.state, task, same.key, same.inputs)
    answer = step.consult(task, slot, "unknown_outcome", message, tool=same.tool, detail=detail, earlier=earlier)
    if answer is None:
        return "wait"
    if not answer.approved:
        return denial("to repeat a call whose outcome is unknown", answer)
    return answer.given or "go"
