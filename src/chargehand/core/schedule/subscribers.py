"""Gives subscribers a task for each event that they subscribe to, and keeps those tasks out of the plan's way."""

import msgspec

from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.contracts.ids import GENERATED
from chargehand.contracts.limits import ModelProfile, describe_cap
from chargehand.contracts.plans import Packet, Ref
from chargehand.contracts.policies import ROOT, local_name
from chargehand.core.schedule.fanout import task_limit_failure
from chargehand.core.state import PendingNotification, State, TaskState
from chargehand.core.step import Step

SHARE_OF_SLOTS = 0.25
"""The share of the run's slots that subscribers may take before the run has its answer."""


def deliver_notifications(step: Step) -> None:
    """Makes a task of each pending notification, or drops the notification with a warning."""
    state = step.state
    for number, notice in list(state.background.pending_notifications.items()):
        if cause := _delivery_obstacle(state, notice):
            step.emit(e.NotificationDropped(number, notice.worker, cause))
            step.warn(f'Subscriber "{notice.worker}" was not told of every event. {cause}')
            continue
        id = f"{GENERATED}{local_name(notice.worker)}:{number}"
        step.emit(
            e.SubscriberNotified(id, number, notice.worker, _packet(notice), notice.link.kind, notice.link.source)
        )
        if (budget := state.root.budget) and budget.seconds is not None and not step.scheduler.has_time_budget_left:
            step.end(state.tasks[id], "failed", failure=out_of_time(state))


def end_all(step: Step, failure: Failure) -> None:
    """Ends every subscriber's task, because the run is called off or has no time left."""
    for id in step.state.background.ids:
        if not (task := step.state.tasks[id]).ended:
            step.end(task, "failed" if failure.kind == "budget" else "cancelled", failure=failure)


def out_of_time(state: State) -> Failure:
    assert state.root.budget is not None
    return Failure("budget", f"The run's {describe_cap(state.root.budget, 'seconds')} is used up.")


def may_start(step: Step) -> bool:
    """Whether a subscriber may take a slot. A slot can't be taken back, so they get few while the plan runs."""
    state = step.state
    share = int(state.rules(state.root).concurrency * SHARE_OF_SLOTS)
    return state.root.ended or state.background.running < share or step.at_rest


def competes_with_plan(state: State, profile: ModelProfile) -> bool:
    """Whether a call to this model could take the place of one that the answer needs."""
    limited = profile.provider in state.policy.providers or state.provider_limits.get(profile.provider) is not None
    return limited or profile.concurrency is not None or profile.rate is not None


def wait_for_answer(step: Step, task: TaskState) -> None:
    step.scheduler.park(task, "answer")


def _delivery_obstacle(state: State, notice: PendingNotification) -> str:
    if notice.links > (most := state.rules_of(notice.worker).max_hops):
        return f"A chain of tasks that set each other off would be longer than {most}. `max_hops` sets the limit."
    if task_limit_failure(state, 1, background=True):
        return f"The run has {state.policy.max_tasks:,} tasks. `max_tasks` sets the limit."
    return ""


def _packet(notice: PendingNotification) -> Ref:
    """A subscriber's packet. It holds only what the journal does already, so it can be its own reference."""
    link = notice.link
    event = {"kind": link.kind, "task": link.source, "worker": notice.source_worker, "message": notice.message}
    event |= {"request": notice.request} if notice.request else {}
    subject = f' of task "{link.source}"' if link.source != ROOT else ""
    objective = f"Do your part for the event {link.kind}{subject}."
    packet = Packet(id=GENERATED + notice.source_worker, worker=local_name(notice.worker), objective=objective)
    return msgspec.json.encode(msgspec.structs.replace(packet, inputs={"event": event})).decode()
