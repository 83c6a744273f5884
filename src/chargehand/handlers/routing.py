"""Handles `Route`: asks a team's routers for the workers that may take a task, or the team's whole goal."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from chargehand.agent.context import CompiledWorker, RunContext
from chargehand.agent.plans.build import build_proposal
from chargehand.agent.roles.planner import single_worker_output
from chargehand.contracts import events as e
from chargehand.contracts.commands import Route
from chargehand.contracts.errors import ChargehandError, Failure, StoreError
from chargehand.contracts.plans import Packet, Proposal
from chargehand.contracts.policies import ANY, local_name
from chargehand.handlers.function import run_code, task_of
from chargehand.process.errors import UserCodeError
from chargehand.routing.base import RoutingRequest, shortlist

_MAX_REASON_CHARS = 400


async def route(run_ctx: RunContext, command: Route) -> e.CallEvent:
    job, team = command.job, run_ctx.compiled.members[command.team]
    try:
        names, tied, reason = await shortlist(
            team.routers, _routing_request(run_ctx, command), list(map(local_name, command.workers))
        )
    except StoreError:
        raise
    except ChargehandError as error:
        traceback = (
            run_ctx.values.put(error.__cause__.traceback) if isinstance(error.__cause__, UserCodeError) else None
        )
        failure = Failure("routing", run_ctx.redact_error(str(error)))
        return e.CallFailed(job.task, command.call, failure, traceback=traceback)
    reason = run_ctx.redact_error(reason, _MAX_REASON_CHARS)
    if not names and not command.goal:
        return e.CallFailed(job.task, command.call, Failure("routing", reason))
    proposal = _single_task_plan(run_ctx, team, run_ctx.packet(job), names) if names and command.goal else None
    keys = tuple(team.members[name].key for name in names)
    return e.WorkersShortlisted(job.task, command.call, keys, tied, reason, proposal)


def _routing_request(run_ctx: RunContext, command: Route) -> RoutingRequest:
    async def call(code: Callable[..., Any], *args: Any) -> Any:
        return await run_code(run_ctx, command, code, args, {})

    def paths() -> tuple[str, ...]:
        inside_out = run_ctx.packets(command.job)[::-1]
        if next((each.for_each for each in inside_out if each.for_each), None) == "files":
            return (str(task.item),)
        return next((tuple(each.scope) for each in inside_out if each.scope), ())

    task = task_of(run_ctx, command.job)
    return RoutingRequest(run_ctx.compiled.routing_ctx(command.team), task, command.goal, paths, call)


def _single_task_plan(run_ctx: RunContext, team: CompiledWorker, goal: Packet, names: list[str]) -> Proposal:
    """A plan that gives the whole goal to the routed workers.

    Its packet is one that a person or a guardrail could have written, so that either may edit it.
    """
    first = team.members[names[0]]
    shared = (
        each for each in first.capabilities if {member.name for member in team.capable_workers(each)} == set(names)
    )
    capability = next(shared, "") if len(names) > 1 else ""
    packet = Packet(
        id="goal",
        worker="" if capability else first.name,
        capability=capability,
        objective=goal.objective,
        expected_output=single_worker_output(team, goal, first),
        done_criteria=goal.done_criteria,
    )
    [spec] = build_proposal([packet], team, run_ctx.values, experience=run_ctx.compiled.experience).specs
    return Proposal((replace(spec, capability=ANY),))
