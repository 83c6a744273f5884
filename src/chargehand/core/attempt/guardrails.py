"""Has something checked by its guardrails, and by a person if a guardrail asks for that."""

from chargehand.contracts import events as e
from chargehand.contracts.commands import RunCheck
from chargehand.contracts.errors import Failure
from chargehand.contracts.ids import make_slot
from chargehand.contracts.plans import Bundle, Outcome, Proposal, Value
from chargehand.contracts.policies import GuardrailPoint
from chargehand.core.jobs import job_of
from chargehand.core.limits.deadlines import CallTimeout
from chargehand.core.state import TaskState
from chargehand.core.step import Step, denial


def verdict(
    step: Step,
    task: TaskState,
    point: GuardrailPoint | None,
    slot: str,
    subject: Outcome,
    tool: str = "",
    about: TaskState | None = None,
    *,
    shape: bool = False,
    reason: str = "",
) -> e.GuardrailsChecked | None:
    """The guardrails' verdict on what `slot` names. Until there is one, keeps a check under way and returns None."""
    state, about = step.state, about or task
    if slot not in task.guard.verdicts and all(state.in_flight[call].started.name != slot for call in task.calls):
        seconds = about.spec.timeout or state.worker(about).timeout
        limit = CallTimeout(seconds, Failure("timeout", f"It gave no verdict in {seconds:g} s."))
        each = about.kind == "fan"
        command = RunCheck(step.next_call, job_of(state, about), point, subject, tool, each, shape, reason)
        step.start_call(e.CallStarted(task.id, command.call, "check", slot), command, limit)
    return task.guard.verdicts.get(slot)


def apply_guardrails(
    step: Step,
    task: TaskState,
    point: GuardrailPoint,
    name: object,
    subject: Outcome,
    tool: str = "",
    about: TaskState | None = None,
) -> Outcome | Failure | None:
    """The subject as it may go on, a failure (`sent_back`, `blocked` or `denied`), or None while it is being checked.

    `name` tells this check from the task's other checks at the same point. A team can have something checked `about` a
    task of its own that has ended.
    """
    if point not in step.state.worker(about or task).checks:
        return subject
    slot = make_slot(point, task.retry.resets, name)
    ruled = verdict(step, task, point, slot, subject, tool, about)
    if ruled is None or ruled.ruling in ("send_back", "block"):
        return refusal(ruled) if ruled else None
    subject = ruled.outcome or subject
    if ruled.ruling == "ask":
        detail = packets_of(subject.proposal) if subject.proposal else subject.output
        what = f'result of "{tool}"' if tool else point
        message = f"Allow this {what}? {ruled.reason}"
        answer = step.consult(task, slot, "approval", message, detail=detail, about=about.id if about else None)
        if answer is None or not answer.approved:
            return denial(f"the {point}", answer) if answer else None
    return subject


def refusal(ruled: e.GuardrailsChecked) -> Failure:
    return Failure("sent_back" if ruled.ruling == "send_back" else "blocked", ruled.reason)


def packets_of(proposal: Proposal) -> Value:
    """A plan as a person is shown it."""
    return Bundle((Bundle(tuple(spec.packet for spec in proposal.specs if spec.packet)),), ("tasks",))
