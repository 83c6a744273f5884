"""Gives subscribers a task for each event that they hear of, and keeps those tasks out of the plan's way.

Turns a worker's request for help into a task for its peer, or turns it down.
"""

import msgspec

from chargehand.contracts import events as e
from chargehand.contracts.commands import ANY_REQUEST, HelpRequest
from chargehand.contracts.errors import Failure
from chargehand.contracts.limits import ModelProfile
from chargehand.contracts.plans import Packet, Ref, digest
from chargehand.contracts.policies import HELP, ROOT, local_name
from chargehand.core.jobs import item_of
from chargehand.core.schedule.fanout import task_limit_failure
from chargehand.core.state import PendingNotification, State, TaskState
from chargehand.core.step import Step

SHARE_OF_SLOTS = 0.25


def deliver_notifications(step: Step) -> None:
    state = step.state
    for number, notice in list(state.background.owed.items()):
        if cause := _delivery_obstacle(state, notice):
            step.emit(e.NotificationDropped(number, notice.worker, cause))
            step.warn(f'Subscriber "{notice.worker}" was not told of every event. {cause}')
            continue
        id = f"@{local_name(notice.worker)}:{number}"
        step.emit(
            e.SubscriberNotified(id, number, notice.worker, _packet(notice), notice.link.kind, notice.link.source)
        )
        if (budget := state.root.budget) and budget.seconds is not None and not step.scheduler.on_the_clock:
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


def competes_with_plan(state: State, profile: ModelProfile) -> bool:
    """Whether a call to this model could take the place of one that the answer needs."""
    limited = profile.provider in state.policy.providers or state.paces.get(profile.provider) is not None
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
    """It holds only what the journal does already, so it can be its own reference."""
    link = notice.link
    event = {"kind": link.kind, "task": link.source, "worker": notice.source_worker, "message": notice.message}
    event |= {"request": notice.request} if notice.request else {}
    subject = f' of task "{link.source}"' if link.source != ROOT else ""
    objective = f"Do your part for the event {link.kind}{subject}."
    packet = Packet(id=f"@{notice.source_worker}", worker=local_name(notice.worker), objective=objective)
    return msgspec.json.encode(msgspec.structs.replace(packet, inputs={"event": event})).decode()


def resolve_help_requests(step: Step, asker: TaskState, requests: tuple[HelpRequest, ...]) -> bool:
    """Whether each has its reply. Until then, sees that they have been put to the peers."""
    waiting = False
    for request in requests:
        if not asker.waits.helps or not asker.waits.helps.keys() & {request.key, ANY_REQUEST}:
            _put(step, asker, request)
        helper = (asker.waits.helps or {}).get(request.key)
        waiting |= isinstance(helper, str) and not step.state.tasks[helper].ended
    return not waiting


def _put(step: Step, asker: TaskState, request: HelpRequest) -> None:
    state = step.state
    if len(asker.waits.helps or ()) >= (most := state.rules_of(asker.worker).max_requests):
        message = f"A task may make {most} requests for help. `max_requests` sets the limit."
        step.emit(e.HelpRefused(asker.id, ANY_REQUEST, Failure("max_requests", message)))
    elif failure := _help_obstacle(state, asker, request.worker):
        step.emit(e.HelpRefused(asker.id, request.key, failure))
    else:
        # The id is the same whenever the same is asked, and so are the records that go by it.
        same = digest(request.key, state.packets(asker), item_of(state, asker))[:10]
        step.emit(e.HelperAdded(asker.id, request, helper := f"{asker.id}/@{local_name(request.worker)}:{same}"))
        step.scheduler.mark(helper)


def _help_obstacle(state: State, asker: TaskState, peer: str) -> Failure | None:
    if peer not in state.worker(asker).peers:
        return Failure("denied", f'"{local_name(peer)}" is no longer a peer of "{local_name(asker.worker)}".')
    links = (each.origin.link for each in state.self_and_ancestors(asker))
    if any(link and link.kind == HELP and state.tasks[link.source].worker == peer for link in links):
        return Failure("loop", f'"{local_name(peer)}" can\'t be asked, since it is waiting for this task.')
    if asker.origin.links >= (most := state.rules_of(asker.worker).max_hops):
        return Failure("loop", f"A chain of requests may be {most} long. `max_hops` sets the limit.")
    return task_limit_failure(state, 1, background=asker.origin.background)
