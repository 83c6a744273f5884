"""Lays a tree of definitions flat: a crew for the steps, and a policy for the core.

Makes of each definition the member of the crew that the steps work with.

Works out what the core is told of each team and worker: its models, limits and plan.
"""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import structs

from chargehand.agent.context import CompiledTeam, CompiledWorker
from chargehand.agent.plans.build import build_proposal, check_plan
from chargehand.agent.schema import OutputSchema
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.limits import Breaker
from chargehand.contracts.plans import Packet, Proposal, TaskSpec
from chargehand.contracts.policies import (
    ANY,
    ASK_TOOL,
    PEER_TOOL,
    ROOT,
    Policy,
    ProviderLimits,
    RoutingStats,
    TeamPolicy,
    ToolPolicy,
    WorkerPolicy,
    qualify,
    team_key,
)
from chargehand.models.providers import PROVIDERS
from chargehand.models.registry import check as check_model
from chargehand.spec.inheritance import InheritedSettings, ModelResolver, Tiers
from chargehand.spec.team import PlanLike, TeamDefinition, only_subscribes, peer_tool, subscriptions
from chargehand.spec.worker import Worker, tools_of
from chargehand.store import BlobStore
from chargehand.tools import Tool, tool

DEFAULT_TIMEOUT = 600.0


class TeamCompiler:
    """Making one checks the team and its written plans. `compile_team` then chooses the models."""

    def __init__(
        self,
        team: TeamDefinition,
        folder: str | os.PathLike[str] | None,
        plan: PlanLike | None,
        *,
        resuming: bool = False,
        cache: bool | None = None,
        experience: RoutingStats | None = None,
    ) -> None:
        """A run that is `resuming` keeps the plan that it recorded, so the team's is not read."""
        self.team, self.cache, self.experience = team, cache, experience or RoutingStats()
        self.definitions: dict[str, Worker | TeamDefinition] = {}
        self.inherited_settings: dict[str, InheritedSettings] = {}
        self.members: dict[str, CompiledWorker] = {}
        self._add(ROOT, team, InheritedSettings())
        self.folder = None if folder is None else Path(folder).expanduser().absolute()
        self.plans: dict[str, list[Packet]] = {}
        for key, definition in self.definitions.items():
            written = definition.plan if isinstance(definition, TeamDefinition) else None
            if key == ROOT and (resuming or plan is not None):
                written = plan
            if written is not None:
                self.plans[key] = self._checked(written, with_subscribers(self.members[key]))

    def compile_team(
        self, resolver: ModelResolver, values: BlobStore | None, recorded: Proposal | None = None, *, here: bool = True
    ) -> tuple[CompiledTeam, Policy]:
        """`recorded` is the written plan of a run that is being resumed. With no `values`, plans are left out.

        Unless all its calls are made `here`, keys and folders may be on other machines, and are not looked for.
        """
        made = PolicyBuilder(self, resolver, values)
        made.add_team(ROOT, (), recorded)
        policies = made.by_key
        for model in resolver.models.values() if here else ():
            check_model(model)
        members = {key: member for key, member in self.members.items() if key in policies}
        for folder in [self.folder] if self.folder else [member.folder for member in members.values()]:
            if here and folder is not None and not folder.is_dir():
                raise ConfigError(f"There is no folder {folder}. Name the one that holds the files with --files.")
        profiles = {name: model.profile for name, model in resolver.models.items()}
        policy = Policy(
            workers=policies,
            models=profiles,
            max_tasks=self.team.max_tasks,
            max_queued=self.team.max_queued,
            providers=self._providers({profile.provider for profile in profiles.values()}),
            adaptive=all(each.adaptive for each in self._teams()),
            warm_up=all(each.warm_up for each in self._teams()),
            subscriptions=subscriptions(policies),
        )
        return CompiledTeam(members, resolver.models, self.folder, self.experience), policy

    def _teams(self) -> list[TeamDefinition]:
        return [each for each in self.definitions.values() if isinstance(each, TeamDefinition)]

    def _providers(self, used: set[str]) -> dict[str, ProviderLimits]:
        """A provider is one for the whole run. Where several teams set its limits, the outermost's hold."""
        found = {name: limits for team in reversed(self._teams()) for name, limits in (team.providers or {}).items()}
        known = {*used, "local", *(name.removesuffix("-responses") for name in PROVIDERS)}
        for name in found.keys() - known:
            raise ConfigError(f'providers: there is no provider "{name}". {suggest(name, known)}')
        return found

    def _add(self, key: str, definition: Worker | TeamDefinition, above: InheritedSettings) -> CompiledWorker:
        self.definitions[key] = definition
        own = above.passed_to(definition)
        if key == ROOT and self.cache is not None:
            own = dataclasses.replace(own, cache=self.cache)
        self.inherited_settings[key] = own
        if isinstance(definition, Worker):
            member = compile_worker(key, definition, self.definitions[team_key(key)])
        elif own.depth > self.team.max_depth:
            raise ConfigError(f'Team "{key}" is {own.depth} levels deep, and `max_depth` is {self.team.max_depth}.')
        else:
            hidden = {each.name: each for each in definition.workers if only_subscribes(each)}
            shown = {each.name: each for each in definition.workers if each.name not in hidden}
            no_vote = dataclasses.replace(own, vote=False)
            members = {name: self._add(qualify(key, name), each, own) for name, each in shown.items()}
            subscribers = {name: self._add(qualify(key, name), each, no_vote) for name, each in hidden.items()}
            member = compile_supervisor(key, definition, members, subscribers)
        self.members[key] = own.applied_to(member, above)
        return self.members[key]

    def _checked(self, plan: PlanLike, team: CompiledWorker) -> list[Packet]:
        compiled = CompiledTeam(self.members, {}, self.folder)
        if isinstance(plan, str | os.PathLike):
            from chargehand.spec.data_file import read_plan

            packets = read_plan(Path(plan), lambda data: check_plan(data, compiled, team))
        else:
            packets = check_plan(plan, compiled, team)
        if len(packets) > self.team.max_tasks:
            raise ConfigError(f"The plan has {len(packets):,} tasks, and `max_tasks` is {self.team.max_tasks:,}.")
        return packets


def with_subscribers(team: CompiledWorker) -> CompiledWorker:
    """As a person sees it, whose plan may name a subscriber too."""
    return dataclasses.replace(team, members={**team.members, **team.subscribers}) if team.subscribers else team


def compile_supervisor(
    key: str, team: TeamDefinition, members: dict[str, CompiledWorker], subscribers: dict[str, CompiledWorker]
) -> CompiledWorker:
    return CompiledWorker(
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


def compile_worker(key: str, worker: Worker, team: Worker | TeamDefinition) -> CompiledWorker:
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
    return CompiledWorker(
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
        peers=tuple(qualify(team_key(key), name) for name in worker.peers),
    )


def fallback_key(name: str, fallback: Tool) -> str:
    """Not a name that any tool can have, so that a fallback never shadows one or leads back to it."""
    return f"{name}>{fallback.name}"


def _ask_person(question: str) -> str:
    """Asks the user a question that you can't go on without, and waits for the answer."""
    raise NotImplementedError("The core answers this tool from a person's reply.")


def _shape(output: Any) -> OutputSchema | None:
    return None if output is None else OutputSchema(output)


class PolicyBuilder:
    def __init__(self, layout: "TeamCompiler", resolver: ModelResolver, values: BlobStore | None) -> None:
        self.by_key: dict[str, WorkerPolicy] = {}
        self._layout, self._resolver, self._values = layout, resolver, values

    def add_team(self, key: str, inherited: Tiers, plan: Proposal | None = None) -> None:
        """With all those below it that it can come to use."""
        team, member, resolver = self._layout.definitions[key], self._layout.members[key], self._resolver
        assert isinstance(team, TeamDefinition)
        named = (resolver.override,) if resolver.override else _tiers(team)
        if plan is None and key in self._layout.plans:
            plan = self._proposal(key)
        if team.vote:
            if key in self._layout.plans:
                raise ConfigError(f'Team "{team.name}" votes on its goal, so it takes no plan.')
            plan = Proposal(tuple(TaskSpec(each.name, each.key, optional=True) for each in member.members.values()))
        routes = plan is None and any(each.places_goals for each in member.routers)
        if plan is None and not team.supervise and not routes:
            raise ConfigError(f'Team "{team.name}" has `supervise` off, so it needs a written plan.')
        supervised = team.supervise and (bool(named) or plan is None)
        if plan is None and not named and all(each.kind in ("function", "person") for each in member.members.values()):
            if len(member.members) == 1:
                [only] = member.members.values()
                plan, supervised = Proposal((TaskSpec(only.name, only.key),)), False
            elif routes and not (inherited or resolver.default):
                supervised = False
            elif not (inherited or resolver.default):
                raise ConfigError(f'Team "{team.name}" has no model to plan with. Give it a --plan, or name a --model.')
        elif plan is not None and plan.specs[0].packet is None:
            supervised = False
        named = named or inherited
        keys = resolver.keys(named[0] if named else None, team.fallback_models) if supervised else ()
        tiers = resolver.upper(named) if supervised else ()
        checks = list(member.guardrails)
        if member.voter and not supervised and "answer" not in checks:
            checks.append("answer")  # The step that checks it also works out what it is a vote for.
        self.by_key[key] = WorkerPolicy(
            kind="team",
            models=keys,
            attempts=team.attempts,
            timeout=_timeout(team, (*keys, *tiers), resolver),
            budget=team.budget,
            team=_team_policy(team, member, plan),
            checks=tuple(checks),
            tiers=tiers,
            pool=member.pool,
        )
        everyone = supervised or team.approve_plan or plan is None or "plan" in member.guardrails
        needed = self._needed(plan, member) if plan and not everyone else set()
        for each in with_subscribers(member).members.values():
            if everyone or each.key in needed:
                definition = self._layout.definitions[each.key]
                if isinstance(definition, Worker):
                    self.by_key[each.key] = _worker_policy(
                        each, definition, named, team, resolver, self._layout.inherited_settings[each.key]
                    )
                else:
                    self.add_team(each.key, named)

    def _proposal(self, key: str) -> Proposal:
        member, packets = with_subscribers(self._layout.members[key]), self._layout.plans[key]
        if self._values is not None:
            return build_proposal(packets, member, self._values, experience=self._layout.experience)
        keys = ((each, member.takers(each)[0].key) for each in packets)
        return Proposal(tuple(TaskSpec(each.id, key, "null", capability=each.capability) for each, key in keys))

    def _needed(self, plan: Proposal, team: CompiledWorker) -> set[str]:
        """The workers that a written plan can come to use. The others need no model, key or folder."""
        needed, found = set(), {spec.worker for spec in plan.specs}
        found |= {each.key for name in {spec.capability for spec in plan.specs} for each in team.capable_workers(name)}
        own = {each.key: self._layout.definitions[each.key] for each in with_subscribers(team).members.values()}
        found |= {key for key, each in own.items() if isinstance(each, Worker) and each.on}
        while found:
            needed.add(key := found.pop())
            if isinstance(worker := self._layout.definitions.get(key), Worker):
                found |= {qualify(team_key(key), name) for name in (*worker.fallback, *worker.peers)} - needed
        return needed


def _tiers(definition: Worker | TeamDefinition) -> Tiers:
    return (definition.model,) if definition.model else definition.tiers


def _timeout(definition: Worker | TeamDefinition, keys: tuple[str, ...], resolver: ModelResolver) -> float:
    if definition.timeout is not None:
        return float(definition.timeout)
    return DEFAULT_TIMEOUT * max((resolver.models[key].profile.slowness for key in keys), default=1.0)


def _team_policy(team: TeamDefinition, member: CompiledWorker, plan: Proposal | None) -> TeamPolicy:
    names = dict.fromkeys(name for each in member.members.values() for name in each.capabilities)
    capabilities = {name: tuple(each.key for each in member.capable_workers(name)) for name in names}
    if routes_goal := any(each.places_goals for each in member.routers):
        capabilities[ANY] = tuple(each.key for each in member.members.values())
    return TeamPolicy(
        plan=plan,
        concurrency=team.concurrency,
        max_replans=team.max_replans,
        max_hops=team.max_hops,
        strategy=team.strategy,
        intensity=team.intensity,
        on_failure=team.on_failure,
        approve_plan=team.approve_plan,
        cite=team.cite,
        vote=bool(team.vote),
        keep_transcripts=any(isinstance(each, Worker) and each.context == "full" for each in team.workers),
        capabilities=capabilities,
        routes_tasks=any(not each.by_load for each in member.routers),
        routes_goal=routes_goal,
        max_requests=team.max_requests,
    )


def _worker_policy(
    member: CompiledWorker,
    worker: Worker,
    named: Tiers,
    team: TeamDefinition,
    resolver: ModelResolver,
    inherited: InheritedSettings,
) -> WorkerPolicy:
    policy = WorkerPolicy(
        kind=member.kind,
        attempts=worker.attempts,
        heartbeat=None if worker.heartbeat is None else float(worker.heartbeat),
        backoff=float(worker.backoff),
        max_turns=worker.max_turns,
        effect=worker.effect,
        undo=worker.undo is not None,
        tools=_tool_policies({**member.tools, **member.spare_tools}, guarded=inherited.on_untrusted == "ask"),
        fallback=tuple(qualify(team_key(member.key), name) for name in worker.fallback),
        budget=worker.budget,
        breaker=worker.breaker,
        rate=worker.rate,
        checks=tuple(member.guardrails),
        context=worker.context,
        taints=worker.taints,
        guarded=member.kind == "function" and worker.effect == "once" and inherited.on_untrusted == "ask",
        concurrency=worker.concurrency,
        batch=member.batch,
        pool=member.pool,
        sets_up=worker.setup is not None,
        corrects=worker.agent is not None or worker.a2a is not None,
        on=tuple(worker.on),
        peers=member.peers,
        adapter=next((each for each in ("agent", "command", "a2a") if getattr(worker, each) is not None), ""),
        final_errors=worker.command is not None and "attempts" not in worker._given,
    )
    # A worker may name its own model to keep its documents off the team's, so it then has only its own fallbacks.
    fallbacks = worker.fallback_models or (() if _tiers(worker) else team.fallback_models)
    named = _tiers(worker) or named
    keys = resolver.keys(named[0] if named else None, fallbacks) if member.kind == "model" else ()
    tiers = resolver.upper(named) if keys else ()
    verifier = None
    if keys and inherited.verifier:
        verifier = keys[0] if inherited.verifier is True else resolver.keys(inherited.verifier, ())[0]
    timeout = _timeout(worker, (*keys, *tiers, *filter(None, [verifier])), resolver)
    return structs.replace(policy, models=keys, tiers=tiers, verifier=verifier, timeout=timeout)


def _tool_policies(tools: Mapping[str, Tool], *, guarded: bool) -> dict[str, ToolPolicy]:
    return {
        name: ToolPolicy(
            effect=each.effect,
            approval=each.approval,
            timeout=each.timeout,
            undo=each.undo is not None,
            fallback=fallback_key(name, each.fallback) if each.fallback else None,
            breaker=each.breaker or (Breaker() if each.fallback else None),
            rate=each.rate,
            taints=each.taints,
            repeatable=each.repeatable,
            undeclared=not each.declares_effect,
            guarded=guarded and each.effect == "once" and not each.harmless,
        )
        for name, each in tools.items()
    }
