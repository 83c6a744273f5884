"""Gives subscribers a task for each event that they hear of, and keeps those tasks out of the plan's way."""

import msgspec

from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.contracts.limits import ModelProfile
from chargehand.contracts.plans import Packet
from chargehand.contracts.policies import ROOT, local
from chargehand.contracts.values import Ref
from chargehand.core.fans import too_many
from chargehand.core.state import Notice, State, TaskState
from chargehand.core.step import Step

SHARE_OF_SLOTS = 0.25


def deliver(step: Step) -> None:
    state = step.state
    for number, notice in list(state.background.owed.items()):
        if cause := _obstacle(state, notice):
            step.emit(e.NoticeDropped(number, notice.worker, cause))
            step.warn(f'Subscriber "{notice.worker}" was not told of every event. {cause}')
            continue
        id = f"@{local(notice.worker)}:{number}"
        step.emit(e.Notified(id, number, notice.worker, _packet(notice), notice.link.kind, notice.link.source))
        if (budget := state.root.budget) and budget.seconds is not None and not step.agenda.on_the_clock:
            step.end(state.tasks[id], "failed", failure=out_of_time(state))


def end_all(step: Step, failure: Failure) -> None:
    """The run is called off, or has no time left."""
    for id in step.state.background.ids:
        if not (task := step.state.tasks[id]).ended:
            step.end(task, "failed" if failure.kind == "budget" else "cancelled", failure=failure)


def out_of_time(state: State) -> Failure:
    assert state.root.budget is not None
    return Failure("budget", f"The run's budget of {state.root.budget.seconds:g} seconds is used up.")


def may_start(step: Step) -> bool:
    """A slot can't be taken back, so while the plan may yet want them, subscribers get few."""
    state = step.state
    share = int(state.rules(state.root).concurrency * SHARE_OF_SLOTS)
    return state.root.ended or state.background.running < share or step.at_rest


def contends(state: State, profile: ModelProfile) -> bool:
    """Whether a call to this model could take the place of one that the answer needs."""
    limited = profile.provider in state.policy.providers or state.paces.get(profile.provider) is not None
    return limited or profile.concurrency is not None or profile.rate is not None


def wait_for_answer(step: Step, task: TaskState) -> None:
    step.agenda.park(task, "answer")


def _obstacle(state: State, notice: Notice) -> str:
    if notice.links > (most := state.rules_of(notice.worker).max_hops):
        return f"A chain of tasks that set each other off would be longer than {most}. `max_hops` sets the limit."
    if too_many(state, 1, background=True):
        return f"The run has {state.policy.max_tasks:,} tasks. `max_tasks` sets the limit."
    return ""


def _packet(notice: Notice) -> Ref:
    """It holds only what the journal does already, so it can be its own reference."""
    link = notice.link
    event = {"kind": link.kind, "task": link.source, "worker": notice.source_worker, "message": notice.message}
    event |= {"request": notice.request} if notice.request else {}
    subject = f' of task "{link.source}"' if link.source != ROOT else ""
    objective = f"Do your part for the event {link.kind}{subject}."
    packet = Packet(id=f"@{notice.source_worker}", worker=local(notice.worker), objective=objective)
    return msgspec.json.encode(msgspec.structs.replace(packet, inputs={"event": event})).decode()
