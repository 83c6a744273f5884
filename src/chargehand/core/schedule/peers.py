"""Turns a worker's request for help into a task for its peer, or refuses the request."""

from chargehand.contracts import events as e
from chargehand.contracts.commands import ANY_REQUEST, HelpRequest
from chargehand.contracts.errors import Failure
from chargehand.contracts.ids import GENERATED
from chargehand.contracts.plans import digest
from chargehand.contracts.policies import HELP, local_name
from chargehand.core.jobs import item_of
from chargehand.core.schedule.fanout import task_limit_failure
from chargehand.core.state import State, TaskState
from chargehand.core.step import Step


def resolve_help_requests(step: Step, asker: TaskState, requests: tuple[HelpRequest, ...]) -> bool:
    """Whether each request has its reply. Requests that are new are made tasks, or refused."""
    waiting = False
    for request in requests:
        if not asker.waits.help_requests or not asker.waits.help_requests.keys() & {request.key, ANY_REQUEST}:
            _add_helper(step, asker, request)
        helper = (asker.waits.help_requests or {}).get(request.key)
        waiting |= isinstance(helper, str) and not step.state.tasks[helper].ended
    return not waiting


def _add_helper(step: Step, asker: TaskState, request: HelpRequest) -> None:
    state = step.state
    if len(asker.waits.help_requests or ()) >= (most := state.rules_of(asker.worker).max_requests):
        message = f"A task may make {most} requests for help. `max_requests` sets the limit."
        step.emit(e.HelpRefused(asker.id, ANY_REQUEST, Failure("max_requests", message)))
    elif failure := _help_obstacle(state, asker, request.worker):
        step.emit(e.HelpRefused(asker.id, request.key, failure))
    else:
        # The id is the same whenever the same is asked, and so are the records that go by it.
        same = digest(request.key, state.packets(asker), item_of(state, asker))[:10]
        helper = f"{asker.id}/{GENERATED}{local_name(request.worker)}:{same}"
        step.emit(e.HelperAdded(asker.id, request, helper))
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
