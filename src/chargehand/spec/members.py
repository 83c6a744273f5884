"""Compiles a tree of definitions to the `CompiledWorker`s that the handlers work with, each under its key."""

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from typing import Any, Literal

from chargehand.agent.context import CompiledWorker
from chargehand.agent.schema import OutputSchema
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.policies import (
    ASK_TOOL,
    FIND_TOOL,
    PEER_TOOL,
    ROOT,
    USE_TOOL,
    GuardrailPoint,
    qualify,
    team_key,
)
from chargehand.spec.definition import Settings, settings_of
from chargehand.spec.team import TeamDefinition, only_subscribes
from chargehand.spec.tools import tools_of
from chargehand.spec.worker import Worker
from chargehand.tools import Tool, tool
from chargehand.tools.catalog import catalog_tools
from chargehand.tools.skills.rules import SKILL_TOOLS
from chargehand.tools.skills.toolset import skill_tools
from chargehand.tools.workspace import workspace_of

_MEMBER_FIELDS = frozenset(field.name for field in fields(CompiledWorker))


class TeamTree:
    """A team and everything inside it, by key: as written, after inheritance, and compiled."""

    def __init__(self, team: TeamDefinition, cache: bool | None) -> None:
        """`cache` is the run's, and replaces the outermost team's unless it is None."""
        self.team, self.cache = team, cache
        self.definitions: dict[str, Worker | TeamDefinition] = {}
        self.inherited_settings: dict[str, Settings] = {}
        self.members: dict[str, CompiledWorker] = {}
        self._add(ROOT, team, Settings(), depth=1)

    def _add(self, key: str, definition: Worker | TeamDefinition, outer: Settings, depth: int) -> CompiledWorker:
        self.definitions[key] = definition
        settings = self.inherited_settings[key] = settings_of(definition, outer)
        if key == ROOT and self.cache is not None:
            settings.cache = self.cache
        if isinstance(definition, Worker):
            member = _compile_worker(key, definition, settings, outer)
        elif depth > self.team.max_depth:
            raise ConfigError(f'Team "{key}" is {depth} levels deep, and `max_depth` is {self.team.max_depth}.')
        else:
            members: dict[str, CompiledWorker] = {}
            subscribers: dict[str, CompiledWorker] = {}
            for each in definition.workers:
                inner = self._add(qualify(key, each.name), each, settings, depth + 1)
                (subscribers if only_subscribes(each) else members)[each.name] = inner
            member = replace(_compile_team(key, settings, outer), members=members, subscribers=subscribers)
        if key != ROOT and outer.vote and not only_subscribes(definition):
            member = replace(member, voter=outer.vote, output=_ballot_shape(member, outer))
        self.members[key] = member
        return member


def same_named(settings: Settings, names: Collection[str], **computed: Any) -> dict[str, Any]:
    """The arguments for a record with these fields. A keyword fills the field of its name, unless `computed` does."""
    return {name: value for name, value in vars(settings).items() if name in names} | computed


def with_subscribers(team: CompiledWorker) -> CompiledWorker:
    """The team with its subscribers among its members, since a written plan may name a subscriber."""
    return replace(team, members={**team.members, **team.subscribers}) if team.subscribers else team


def fallback_key(name: str, fallback: Tool) -> str:
    """The key of a tool's fallback. No tool can have such a name, so a fallback never shadows a tool."""
    return f"{name}>{fallback.name}"


def _compile_team(key: str, settings: Settings, outer: Settings) -> CompiledWorker:
    chains = dict(settings.guardrails)
    if key != ROOT:  # To the team above, a nested team's answer is a worker's output.
        chains["answer"] += outer.guardrails["output"]
    guardrails = _at_points(chains, "goal", "plan", "answer")
    # A team's `concurrency` limits its workers' tasks, and belongs to its `TeamPolicy`.
    return _member(settings, key=key, kind="team", guardrails=guardrails, concurrency=None)


def _compile_worker(key: str, worker: Worker, settings: Settings, team: Settings) -> CompiledWorker:
    listed = tools_of(worker.tools, reserved := SKILL_TOOLS if settings.skills else ())
    if many := len(listed) > worker.max_tools:
        listed = tools_of(worker.tools, (*reserved, FIND_TOOL, USE_TOOL))
    tools = {each.name: each for each in listed}
    spare = {name: tools.pop(name) for name, each in list(tools.items()) if each.internal}
    for name, each in tools.items():
        while each.fallback is not None:
            name, each = fallback_key(name, each.fallback), each.fallback
            spare[name] = each
    if worker.ask:
        tools[ASK_TOOL] = tool(_ask_person, name=ASK_TOOL, effect="read", trusted=True, thread=True)
    if worker.peers and worker.function is None:
        tools[PEER_TOOL] = _peer_tool(
            {each.name: each.description for each in team.workers if each.name in worker.peers}
        )
    if settings.skills:
        tools |= {each.name: each for each in skill_tools(settings.skills, tools)}
    if many and not tools.keys() & {FIND_TOOL, USE_TOOL}:
        tools |= {each.name: each for each in catalog_tools()}
    kind = "function" if worker.function else "person" if worker.person else "model"
    points: tuple[GuardrailPoint, ...] = ("arguments", "result", "output") if kind == "model" else ("output",)
    return _member(
        settings,
        key=key,
        kind=kind,
        guardrails=_at_points(settings.guardrails, *points),
        tools=tools,
        spare_tools=spare,
        folder=place.root if (place := worker.folder or workspace_of(tools.values())) else None,
        only_once=worker.effect == "once",
        batch=worker.batch or 0,
        peers=tuple(qualify(team_key(key), name) for name in worker.peers),
    )


def _member(settings: Settings, **computed: Any) -> CompiledWorker:
    output = _shape(settings.output)
    return CompiledWorker(**same_named(settings, _MEMBER_FIELDS, output=output, keywords=vars(settings), **computed))


def _at_points(chains: Mapping[GuardrailPoint, Any], *points: GuardrailPoint) -> dict[GuardrailPoint, Any]:
    return {point: chains[point] for point in points if chains[point]}


def _shape(output: Any) -> OutputSchema | None:
    return None if output is None else OutputSchema(output)


def _ballot_shape(voter: CompiledWorker, team: Settings) -> OutputSchema | None:
    """A voter's output must have the field that is voted on, or all voters would agree on its absence."""
    shape = voter.output or _shape(team.output)
    if not isinstance(name := team.vote, str):
        return shape
    if shape is None:
        return OutputSchema({"type": "object", "properties": {name: {}}, "required": [name]})
    known = shape.schema.get("properties", {})
    if name not in known and (known or shape.schema.get("type", "object") != "object"):
        raise ConfigError(f'Worker "{voter.key}" has no field "{name}" to vote on. {suggest(name, known)}'.strip())
    return shape


def _ask_person(question: str) -> str:
    """Asks the user a question that you can't go on without, and waits for the answer."""
    raise NotImplementedError("The core answers this tool from a person's reply.")


def _peer_tool(peers: Mapping[str, str]) -> Tool:
    """The tool with which a model asks a peer for help. `peers` has each peer's description by its name."""

    def ask_peer(peer: Any, request: str) -> str:
        raise NotImplementedError("The supervisor answers this tool from the peer's task.")

    ask_peer.__annotations__["peer"] = Literal[tuple(peers)]
    listed = "\n".join(f"- {name}: {about}".removesuffix(": ") for name, about in peers.items())
    description = f"Gives a peer one task, and waits for its result. Put all that it needs in the request.\n{listed}"
    return tool(ask_peer, name=PEER_TOOL, description=description, effect="read", trusted=True, thread=True)
