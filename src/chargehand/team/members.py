"""Makes of each definition the member of the crew that the steps work with."""

import dataclasses
from typing import Any

from chargehand.contracts.policies import (
    ASK_TOOL,
    PEER_TOOL,
    team_key,
    within,
)
from chargehand.steps.crew import Member
from chargehand.steps.shapes import Shape
from chargehand.team.definition import TeamDefinition
from chargehand.team.toolbelt import tools_of
from chargehand.team.topics import peer_tool
from chargehand.team.workers import Worker
from chargehand.tools import Tool, tool


def whole(team: Member) -> Member:
    """As a person sees it, whose plan may name a subscriber too."""
    return dataclasses.replace(team, members={**team.members, **team.subscribers}) if team.subscribers else team


def team_member(key: str, team: TeamDefinition, members: dict[str, Member], subscribers: dict[str, Member]) -> Member:
    return Member(
        key=key,
        kind="team",
        description=team.description,
        instructions=team.instructions,
        planning=team.planning,
        output=_shape(team.output),
        members=members,
        subscribers=subscribers,
        max_packets=team.max_packets,
        cite=team.cite,
        capabilities=tuple(team.capabilities),
        examples=tuple(team.examples),
        routers=tuple(team.routers),
    )


def worker_member(key: str, worker: Worker, team: Worker | TeamDefinition) -> Member:
    tools = {each.name: each for each in tools_of(worker.tools)}
    spare: dict[str, Tool] = {}
    for name, each in tools.items():
        while each.fallback is not None:
            name, each = fallback_key(name, each.fallback), each.fallback
            spare[name] = each
    if worker.ask:
        tools[ASK_TOOL] = tool(_ask_person, name=ASK_TOOL, effect="read", trusted=True, thread=True)
    if worker.peers and worker.function is None:
        assert isinstance(team, TeamDefinition)
        tools[PEER_TOOL] = peer_tool(
            {each.name: each.description for each in team.workers if each.name in worker.peers}
        )
    return Member(
        key=key,
        kind="function" if worker.function else "person" if worker.person else "model",
        description=worker.description,
        instructions=worker.instructions,
        output=_shape(worker.output),
        evidence=worker.evidence,
        tools=tools,
        spare_tools=spare,
        folder=worker.folder.root if worker.folder else None,
        search_first=worker.search_first,
        read_first=worker.read_first,
        cite_by=worker.cite_by,
        context=worker.context,
        function=worker.function,
        undo=worker.undo,
        thread=worker.thread,
        only_once=worker.effect == "once",
        capabilities=tuple(worker.capabilities),
        examples=tuple(worker.examples),
        setup=worker.setup,
        warm=worker.warm,
        concurrency=worker.concurrency,
        idle=float(worker.idle),
        batch=worker.batch or 0,
        peers=tuple(within(team_key(key), name) for name in worker.peers),
    )


def fallback_key(name: str, fallback: Tool) -> str:
    """Not a name that any tool can have, so that a fallback never shadows one or leads back to it."""
    return f"{name}>{fallback.name}"


def _ask_person(question: str) -> str:
    """Asks the user a question that you can't go on without, and waits for the answer."""
    raise NotImplementedError("The core answers this tool from a person's reply.")


def _shape(output: Any) -> Shape | None:
    return None if output is None else Shape(output)
