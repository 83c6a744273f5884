"""Builds a worker's request for help from a peer, and formats the peer's reply."""

from collections.abc import Mapping
from typing import Any

from chargehand.agent.context import RunContext
from chargehand.agent.plans.parse import read_packet
from chargehand.agent.roles.inputs import PromptInputs
from chargehand.contracts.commands import ANY_REQUEST, HelpReply, HelpRequest, Job
from chargehand.contracts.errors import (
    ConfigError,
    suggest,
)
from chargehand.contracts.ids import GENERATED
from chargehand.contracts.plans import Packet, digest
from chargehand.contracts.policies import local_name
from chargehand.contracts.tools import ToolOutput, error_result
from chargehand.store.blobs import encode


def request_of(run_ctx: RunContext, job: Job, peer: object, asked: Mapping[str, Any]) -> HelpRequest:
    """Builds a request from the packet keys in `asked`. Raises ConfigError for an unknown peer or an invalid packet."""
    peers = {local_name(key): key for key in run_ctx.member(job).peers}
    if not isinstance(peer, str) or peer not in peers:
        advice = suggest(str(peer)[:80], peers) if peers else "Name it in the worker's `peers`."
        raise ConfigError(f'Worker "{local_name(job.worker)}" has no peer "{str(peer)[:80]}". {advice}')
    problems: list[str] = []
    packet = read_packet({**asked, "id": "help", "worker": peer}, lambda key, cause: problems.append(cause))
    if packet is None:
        raise ConfigError(f'The request to "{peer}" is not valid: {" ".join(problems)}')
    # Keys are sorted so that a repeated request is recognized, however its inputs were put together.
    inputs = dict(sorted(packet.inputs.items(), key=lambda pair: str(pair[0])))
    packet = Packet(
        id=GENERATED + job.worker, worker=peer, objective=packet.objective, inputs=inputs, scope=packet.scope
    )
    ref = run_ctx.values.put(packet)
    return HelpRequest(digest(ref), peers[peer], ref, digest(packet.objective, encode(inputs), packet.scope))


def reply_to(job: Job, request: HelpRequest) -> HelpReply | None:
    """The recorded reply to a request, or None if the peer has not answered yet."""
    return (job.replies and (job.replies.get(request.key) or job.replies.get(ANY_REQUEST))) or None


def missing_output_reason(request: HelpRequest, reply: HelpReply) -> str:
    """Why the peer gave no output, or "" if it gave one."""
    return f'No help from "{local_name(request.worker)}": {reply.failure.message}' if reply.failure else ""


def as_result(run_ctx: RunContext, request: HelpRequest, reply: HelpReply) -> ToolOutput:
    """A peer's reply as a tool result. The model may quote the peer's evidence as its own."""
    if reply.outcome is None:
        return ToolOutput(error_result(missing_output_reason(request, reply)))
    prompt_inputs = PromptInputs(run_ctx.values)
    return ToolOutput(prompt_inputs.result(local_name(request.worker), reply.outcome), tuple(prompt_inputs.passages))
