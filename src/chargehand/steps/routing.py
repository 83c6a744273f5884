"""Puts a task, or a team's whole goal, to the team's routers."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.commands import Route
from chargehand.contracts.errors import ChargehandError, Failure, StoreError
from chargehand.contracts.plans import Packet, Proposal
from chargehand.contracts.policies import ANY, local
from chargehand.routing.cases import Case
from chargehand.routing.routers import shortlist
from chargehand.steps.calls import run_code, task_of
from chargehand.steps.crew import Member
from chargehand.steps.desk import Desk
from chargehand.steps.planning import lone_output
from chargehand.steps.plans import propose
from chargehand.tools.pool import Raised

LONGEST_REASON = 400


async def route(desk: Desk, command: Route) -> e.CallEvent:
    job, team = command.job, desk.crew.members[command.team]
    try:
        names, tied, reason = await shortlist(team.routers, _case(desk, command), list(map(local, command.workers)))
    except StoreError:
        raise
    except ChargehandError as error:
        traceback = desk.values.put(error.__cause__.traceback) if isinstance(error.__cause__, Raised) else None
        failure = Failure("routing", desk.tellable(str(error)))
        return e.CallFailed(job.task, command.call, failure, traceback=traceback)
    reason = desk.tellable(reason, LONGEST_REASON)
    if not names and not command.goal:
        return e.CallFailed(job.task, command.call, Failure("routing", reason))
    proposal = _taking_over(desk, team, desk.packet(job), names) if names and command.goal else None
    keys = tuple(team.members[name].key for name in names)
    return e.Shortlisted(job.task, command.call, keys, tied, reason, proposal)


def _case(desk: Desk, command: Route) -> Case:
    async def call(code: Callable[..., Any], *args: Any) -> Any:
        return await run_code(desk, command, code, args, {})

    def paths() -> tuple[str, ...]:
        inside_out = desk.packets(command.job)[::-1]
        if next((each.for_each for each in inside_out if each.for_each), None) == "files":
            return (str(task.item),)
        return next((tuple(each.scope) for each in inside_out if each.scope), ())

    task = task_of(desk, command.job)
    return Case(desk.crew.panel(command.team), task, command.goal, paths, call)


def _taking_over(desk: Desk, team: Member, goal: Packet, names: list[str]) -> Proposal:
    """The packet is one that a person or a guardrail could have written, so that either may edit it."""
    first = team.members[names[0]]
    shared = (each for each in first.capabilities if {member.name for member in team.able(each)} == set(names))
    capability = next(shared, "") if len(names) > 1 else ""
    packet = Packet(
        id="goal",
        worker="" if capability else first.name,
        capability=capability,
        objective=goal.objective,
        expected_output=lone_output(team, goal, first),
        done_criteria=goal.done_criteria,
    )
    [spec] = propose([packet], team, desk.values, experience=desk.crew.experience).specs
    return Proposal((replace(spec, capability=ANY),))
