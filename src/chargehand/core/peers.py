"""Turns a worker's request for help into a task for its peer, or turns it down."""

from chargehand.contracts import events as e
from chargehand.contracts.commands import ANY_REQUEST, Request
from chargehand.contracts.errors import Failure
from chargehand.contracts.policies import HELP, local
from chargehand.contracts.values import digest
from chargehand.core.fans import too_many
from chargehand.core.jobs import item_of
from chargehand.core.state import State, TaskState
from chargehand.core.step import Step


def answered(step: Step, asker: TaskState, requests: tuple[Request, ...]) -> bool:
    """Whether each has its reply. Until then, sees that they have been put to the peers."""
    waiting = False
    for request in requests:
        if not asker.helps or not asker.helps.keys() & {request.key, ANY_REQUEST}:
            _put(step, asker, request)
        helper = (asker.helps or {}).get(request.key)
        waiting |= isinstance(helper, str) and not step.state.tasks[helper].ended
    return not waiting


def _put(step: Step, asker: TaskState, request: Request) -> None:
    state = step.state
    if len(asker.helps or ()) >= (most := state.rules_of(asker.worker).max_requests):
        message = f"A task may make {most} requests for help. `max_requests` sets the limit."
        step.emit(e.HelpRefused(asker.id, ANY_REQUEST, Failure("max_requests", message)))
    elif failure := _obstacle(state, asker, request.worker):
        step.emit(e.HelpRefused(asker.id, request.key, failure))
    else:
        # The id is the same whenever the same is asked, and so are the records that go by it.
        same = digest(request.key, state.packets(asker), item_of(state, asker))[:10]
        step.emit(e.HelpAsked(asker.id, request, helper := f"{asker.id}/@{local(request.worker)}:{same}"))
        step.agenda.mark(helper)


def _obstacle(state: State, asker: TaskState, peer: str) -> Failure | None:
    if peer not in state.worker(asker).peers:
        return Failure("denied", f'"{local(peer)}" is no longer a peer of "{local(asker.worker)}".')
    links = (each.link for each in state.lineage(asker))
    if any(link and link.kind == HELP and state.tasks[link.source].worker == peer for link in links):
        return Failure("loop", f'"{local(peer)}" can\'t be asked, since it is waiting for this task.')
    if asker.links >= (most := state.rules_of(asker.worker).max_hops):
        return Failure("loop", f"A chain of requests may be {most} long. `max_hops` sets the limit.")
    return too_many(state, 1, background=asker.background)
