"""Words a worker's request to a peer, and hands it the reply."""

from collections.abc import Mapping
from typing import Any

from chargehand.contracts.commands import ANY_REQUEST, Job, Reply, Request
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.plans import Packet
from chargehand.contracts.policies import local
from chargehand.contracts.tooling import ToolOutput
from chargehand.contracts.values import digest
from chargehand.steps.desk import Desk
from chargehand.steps.handing import Handing
from chargehand.steps.packets import read_packet
from chargehand.store.values import encode


def request_of(desk: Desk, job: Job, peer: object, asked: Mapping[str, Any]) -> Request:
    """`asked` has the keys of a packet. Raises ConfigError."""
    peers = {local(key): key for key in desk.member(job).peers}
    if not isinstance(peer, str) or peer not in peers:
        advice = suggest(str(peer)[:80], peers) if peers else "Name it in the worker's `peers`."
        raise ConfigError(f'Worker "{local(job.worker)}" has no peer "{str(peer)[:80]}". {advice}')
    problems: list[str] = []
    packet = read_packet({**asked, "id": "help", "worker": peer}, lambda key, cause: problems.append(cause))
    if packet is None:
        raise ConfigError(f'The request to "{peer}" is not valid: {" ".join(problems)}')
    # Keys are sorted so that the same request is known again, however its inputs were put together.
    inputs = dict(sorted(packet.inputs.items(), key=lambda pair: str(pair[0])))
    packet = Packet(id=f"@{job.worker}", worker=peer, objective=packet.objective, inputs=inputs, scope=packet.scope)
    ref = desk.values.put(packet)
    return Request(digest(ref), peers[peer], ref, digest(packet.objective, encode(inputs), packet.scope))


def reply_to(job: Job, request: Request) -> Reply | None:
    return (job.replies and (job.replies.get(request.key) or job.replies.get(ANY_REQUEST))) or None


def lack(request: Request, reply: Reply) -> str:
    """Why there is no output, if there is none."""
    return f'No help from "{local(request.worker)}": {reply.failure.message}' if reply.failure else ""


def as_result(desk: Desk, request: Request, reply: Reply) -> ToolOutput:
    """For a model, which may quote the peer's evidence as its own."""
    if reply.outcome is None:
        return ToolOutput(f"Error: {lack(request, reply)}")
    handing = Handing(desk.values)
    return ToolOutput(handing.result(local(request.worker), reply.outcome), tuple(handing.passages))
