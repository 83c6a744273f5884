"""Decides what may be done about a call whose effect must not happen twice."""

from typing import Literal

from chargehand.contracts.errors import Failure
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import ANY
from chargehand.contracts.values import Value, digest
from chargehand.core.effects import once_key, own_calls
from chargehand.core.state import OnceCall, State, TaskState
from chargehand.core.step import Step, denial

Ruling = Literal["go", "approve", "wait"] | Outcome | Failure
"""Make the call, make it only with approval, wait, take this outcome in its place, or give it up."""


def rule(step: Step, task: TaskState, tool: str | None, arguments: str, detail: Value) -> Ruling:
    key, own = once_key(task, tool), own_calls(step.state, task, tool)
    if (same := _same(step.state, task, tool, arguments)) is not None:
        return _repeat(step, task, tool, same, detail, own=arguments in own)
    attempts = [call.attempt for call in own.values()]
    if helped := step.state.once_for.get(task.id, {}).get(key):
        attempts.append(helped)
    if key in task.used_before or any(attempt < task.attempts or not tool for attempt in attempts):
        return "approve"
    return "go"


def acted(state: State, task: TaskState) -> list[str]:
    """The workers that may have had a routed task's effect. A retry or a compensation clears a function's record."""
    return [
        key
        for key in state.acted.get(task.id, ())
        if state.policy.workers[key].kind == "team" or state.once[f"worker:{key}"].get(task.id)
    ]


def used_before(task: TaskState, worker: str) -> bool:
    """Whether the worker, or one of its own, had run a `once` function by the time a late task was added."""
    return any(key == f"worker:{worker}" or key.startswith(f"worker:{worker}/") for key in task.used_before)


def rival(state: State, task: TaskState) -> str | None:
    """A worker that may have had the effect which the task's own, knowing nothing of that, would have again."""
    if task.kind == "fan" or task.worker != (task.route or task.spec).worker:
        return None  # A fallback that the user named is their word on it.
    if others := acted(state, task):
        return None if task.worker in others else others[-1]
    if not task.used_before or used_before(task, task.worker):
        return None
    groups = state.rules(state.team_of(task)).capabilities
    # Only for a goal that was routed are all the team's workers peers.
    shared = (keys for name, keys in groups.items() if name != ANY or task.spec.capability == ANY)
    peers = (key for keys in shared if task.worker in keys for key in keys)
    return next((key for key in peers if used_before(task, key)), None)


def recorded(state: State, task: TaskState, inputs: str) -> Outcome | None:
    """What a `once` worker has already returned for these inputs, by the record or by a person's word."""
    same = _same(state, task, None, inputs)
    if same is None or same.outcome is not None:
        return same.outcome if same else None
    answer = task.answers.get(f"unknown:{same.call}")
    return answer.given if answer and answer.approved else None


def _same(state: State, task: TaskState, tool: str | None, arguments: str) -> OnceCall | None:
    """A task that a review or a new plan added may be another go at an earlier task's work, under a new id."""
    own = own_calls(state, task, tool).get(arguments)
    return own or (_latest(state, once_key(task, tool), arguments) if task.late else None)


def _latest(state: State, key: str, arguments: str) -> OnceCall | None:
    callers = reversed(state.once_callers.get(digest(key, arguments), []))
    return next((call for id in callers if (call := state.once[key][id].get(arguments))), None)


def _repeat(step: Step, task: TaskState, tool: str | None, same: OnceCall, detail: Value, *, own: bool) -> Ruling:
    what = f'Tool "{tool}"' if tool else f'Worker "{task.worker}"'
    if same.status == "running":
        if not own:
            step.agenda.park(task, f"once:{same.call}")
        return "wait"
    if same.outcome is not None:
        return same.outcome
    if same.status == "raised":
        return Failure("once", f"{what} failed on this before. It runs only once, so it needs `chargehand retry`.")
    message = f"{what} was cut off, and may or may not have taken effect. Approve to run it again."
    answer = step.consult(task, f"unknown:{same.call}", "unknown_outcome", message, tool=tool or "", detail=detail)
    if answer is None:
        return "wait"
    if not answer.approved:
        return denial("to repeat a call whose outcome is unknown", answer)
    return answer.given or "go"
