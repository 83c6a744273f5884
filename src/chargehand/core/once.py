"""Decides what may be done about a call whose effect must not happen twice."""

from typing import Literal

from chargehand.contracts.errors import Failure
from chargehand.contracts.plans import Outcome
from chargehand.contracts.values import Value
from chargehand.core.fold_calls import once_key
from chargehand.core.state import OnceCall, TaskState
from chargehand.core.step import Step, denial

Ruling = Literal["go", "approve", "wait"] | Outcome | Failure
"""Make the call, make it only with approval, wait, take this outcome in its place, or give it up."""


def rule(step: Step, task: TaskState, tool: str | None, arguments: str, detail: Value) -> Ruling:
    by_task = step.state.once.get(once_key(task, tool), {})
    own = by_task.get(task.id, {})
    # A task that a review added may be another go at an earlier task's work, under a new id.
    others = [calls for id, calls in by_task.items() if id != task.id] if task.late else []
    same = own.get(arguments) or max(
        (calls[arguments] for calls in others if arguments in calls), key=lambda call: call.call, default=None
    )
    if same is not None:
        return _repeat(step, task, tool, same, detail, own=arguments in own)
    if any(others) or any(call.attempt < task.attempts or not tool for call in own.values()):
        return "approve"
    return "go"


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
