"""Looks in the record before a task starts, so that work which has been done is not done again."""

from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import ROOT, local
from chargehand.core import effects, once, taint
from chargehand.core.jobs import input_digest
from chargehand.core.state import TaskState
from chargehand.core.step import Step, denial


def settled(step: Step, task: TaskState) -> bool:
    """Ends a task whose work has been done before, and holds back a `once` worker that may have run."""
    state = step.state
    if task.parts and (outcome := state.last_good.get(f"{task.team}:{task.spec.fingerprint}")):
        step.end(task, "succeeded", outcome, reused=True)
        return True
    if task.link is not None:
        if known := state.helped.get(task.id):
            step.end(task, "succeeded", known.outcome, reused=True)
            return True
    elif task.late or state.recalled:
        planned = task.index is None and task.role == "work" and task.spec.packet is not None and not task.resets
        if planned and ((task.late and _repeated(step, task)) or (state.recalled and _recalled(step, task))):
            return True
    if (state.acted or task.used_before) and _held_by_rival(step, task):
        return True
    if task.kind != "function" or state.policy.workers[task.worker].effect != "once":
        return False
    inputs = input_digest(state, task)
    ruling = once.rule(step, task, inputs, task.packet)
    guarded = bool(task.prompted_by) and state.policy.workers[task.worker].guarded
    untrusted = f" {taint.doubt(task, local(task.worker))}" if guarded else ""
    if guarded and ruling == "go":
        ruling = _despite_taint(step, task, inputs, untrusted)
    elif ruling in ("approve", "repeat"):
        slot, doubt = f"approval:{inputs}", "It has already run on other inputs."
        if ruling == "repeat":
            slot, doubt = f"{slot}:repeat", once.repeat_doubt(state, task, effects.once_key(task, None), inputs)
        message = f'Worker "{task.worker}" runs only once. {doubt}{untrusted} Run it on these inputs?'
        earlier = once.earlier_calls(state, task, effects.once_key(task, None), inputs)
        answer = step.consult(task, slot, "approval", message, detail=task.packet, earlier=earlier)
        ruling = "wait" if answer is None else "go" if answer.approved else denial("to run it again", answer)
    if state.policy.workers[task.worker].checks and once.recorded(state, task, inputs):
        return False  # The recorded outcome may never have passed the guardrails. An attempt puts it to them.
    if isinstance(ruling, Outcome):
        step.end(task, "succeeded", ruling, reused=True)
    elif isinstance(ruling, Failure):
        step.end(task, "failed", failure=ruling)
    elif task.requests and task.status != "waiting":
        step.emit(e.TaskPaused(task.id))
    return ruling != "go"


def _despite_taint(step: Step, task: TaskState, inputs: str, doubt: str) -> once.Ruling:
    """For a `once` function's task that a model planned, or asked for, after it had read untrusted content."""
    key = effects.once_key(task, None)
    slot = f"approval:{inputs}:{task.worker}"
    if slot not in task.answers:
        others = (task.answers.get(each) for each in (f"approval:{inputs}", f"approval:{inputs}:repeat"))
        if key in step.state.allowed or any(each and each.approved for each in others):
            return "go"
    message, earlier = (
        f'Run worker "{task.worker}" on this task?{doubt}',
        once.earlier_calls(step.state, task, key, inputs),
    )
    answer = step.consult(task, slot, "approval", message, detail=task.packet, allowable=True, earlier=earlier)
    return "wait" if answer is None else "go" if answer.approved else denial("this task", answer)


def _held_by_rival(step: Step, task: TaskState) -> bool:
    if (rival := once.rival(step.state, task)) is None:
        return False
    message = f'Worker "{rival}" runs only once, and may have done this already. Give it to "{task.worker}" as well?'
    earlier = once.earlier_calls(step.state, task, f"worker:{rival}")
    answer = step.consult(task, f"approval:{task.worker}", "approval", message, detail=task.packet, earlier=earlier)
    if answer is not None and not answer.approved:
        step.end(task, "failed", failure=denial("to have it done again", answer))
    elif answer is None and task.kind != "person":  # A task that waits counts as in a person's hands.
        step.emit(e.TaskPaused(task.id))
    return answer is None or not answer.approved


def _recalled(step: Step, task: TaskState) -> bool:
    """A task that only reads takes the result of the same task in the run that this one continues."""
    worker = step.state.policy.workers[task.worker]
    if task.kind != "model" or task.after or worker.checks or worker.verifier:
        return False
    if any(tool.effect != "read" for tool in worker.tools.values()) or task.team != ROOT:
        return False
    twins = (step.state.tasks[id] for id in step.state.recalled)
    twin = next((each for each in twins if each.spec.fingerprint == task.spec.fingerprint), None)
    if twin is not None:
        step.end(task, "succeeded", twin.outcome, reused=True)
    return twin is not None


def _repeated(step: Step, task: TaskState) -> bool:
    """A review's task that is passed on too often, or is the same as an earlier one, does not run."""
    state = step.state
    team = state.team_of(task)
    if task.hops > (most := state.rules(team).max_hops):
        message = f"This work has been passed on more than {most} times. `max_hops` sets the limit."
        step.end(task, "failed", failure=Failure("loop", message))
        return True
    for twin in state.work(team):
        same = twin.spec.fingerprint == task.spec.fingerprint and twin.after == task.after
        if same and twin.order < task.order and twin.status == "succeeded" and task.kind != "fan":
            step.end(task, "succeeded", twin.outcome, reused=True)
            return True
        if same and twin.order < task.order and twin.status == "failed":
            cause = twin.failure.message if twin.failure else ""
            step.end(task, "failed", failure=Failure("loop", f'The same as "{local(twin.id)}", which failed: {cause}'))
            return True
    return False
