"""Works out what the core is told of each team and worker: its models, limits and plan."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Breaker
from chargehand.contracts.plans import Proposal, TaskSpec
from chargehand.contracts.policies import ANY, TeamPolicy, ToolPolicy, WorkerPolicy, team_key, within
from chargehand.steps.crew import Member
from chargehand.steps.plans import propose
from chargehand.store import Values
from chargehand.team.casting import Casting, Tiers
from chargehand.team.definition import TeamDefinition
from chargehand.team.heritage import Heritage
from chargehand.team.members import fallback_key, whole
from chargehand.team.workers import Worker
from chargehand.tools import Tool

if TYPE_CHECKING:
    from chargehand.team.layout import Layout

DEFAULT_TIMEOUT = 600.0


class Policies:
    def __init__(self, layout: "Layout", casting: Casting, values: Values | None) -> None:
        self.by_key: dict[str, WorkerPolicy] = {}
        self._layout, self._casting, self._values = layout, casting, values

    def add_team(self, key: str, inherited: Tiers, plan: Proposal | None = None) -> None:
        """With all those below it that it can come to use."""
        team, member, casting = self._layout.definitions[key], self._layout.members[key], self._casting
        assert isinstance(team, TeamDefinition)
        named = (casting.override,) if casting.override else _tiers(team)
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
            elif routes and not (inherited or casting.default):
                supervised = False
            elif not (inherited or casting.default):
                raise ConfigError(f'Team "{team.name}" has no model to plan with. Give it a --plan, or name a --model.')
        elif plan is not None and plan.specs[0].packet is None:
            supervised = False
        named = named or inherited
        keys = casting.keys(named[0] if named else None, team.fallback_models) if supervised else ()
        tiers = casting.upper(named) if supervised else ()
        checks = list(member.guardrails)
        if member.voter and not supervised and "answer" not in checks:
            checks.append("answer")  # The step that checks it also works out what it is a vote for.
        self.by_key[key] = WorkerPolicy(
            kind="team",
            models=keys,
            attempts=team.attempts,
            timeout=_timeout(team, (*keys, *tiers), casting),
            budget=team.budget,
            team=_team_policy(team, member, plan),
            checks=tuple(checks),
            tiers=tiers,
            pool=member.pool,
        )
        everyone = supervised or team.approve_plan or plan is None or "plan" in member.guardrails
        needed = self._needed(plan, member) if plan and not everyone else set()
        for each in whole(member).members.values():
            if everyone or each.key in needed:
                definition = self._layout.definitions[each.key]
                if isinstance(definition, Worker):
                    self.by_key[each.key] = _worker_policy(
                        each, definition, named, team, casting, self._layout.heritages[each.key]
                    )
                else:
                    self.add_team(each.key, named)

    def _proposal(self, key: str) -> Proposal:
        member, packets = whole(self._layout.members[key]), self._layout.plans[key]
        if self._values is not None:
            return propose(packets, member, self._values, experience=self._layout.experience)
        keys = ((each, member.takers(each)[0].key) for each in packets)
        return Proposal(tuple(TaskSpec(each.id, key, "null", capability=each.capability) for each, key in keys))

    def _needed(self, plan: Proposal, team: Member) -> set[str]:
        """The workers that a written plan can come to use. The others need no model, key or folder."""
        needed, found = set(), {spec.worker for spec in plan.specs}
        found |= {each.key for name in {spec.capability for spec in plan.specs} for each in team.able(name)}
        own = {each.key: self._layout.definitions[each.key] for each in whole(team).members.values()}
        found |= {key for key, each in own.items() if isinstance(each, Worker) and each.on}
        while found:
            needed.add(key := found.pop())
            if isinstance(worker := self._layout.definitions.get(key), Worker):
                found |= {within(team_key(key), name) for name in (*worker.fallback, *worker.peers)} - needed
        return needed


def _tiers(definition: Worker | TeamDefinition) -> Tiers:
    return (definition.model,) if definition.model else definition.tiers


def _timeout(definition: Worker | TeamDefinition, keys: tuple[str, ...], casting: Casting) -> float:
    if definition.timeout is not None:
        return float(definition.timeout)
    return DEFAULT_TIMEOUT * max((casting.models[key].profile.slowness for key in keys), default=1.0)


def _team_policy(team: TeamDefinition, member: Member, plan: Proposal | None) -> TeamPolicy:
    names = dict.fromkeys(name for each in member.members.values() for name in each.capabilities)
    capabilities = {name: tuple(each.key for each in member.able(name)) for name in names}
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
    member: Member, worker: Worker, named: Tiers, team: TeamDefinition, casting: Casting, heritage: Heritage
) -> WorkerPolicy:
    policy = WorkerPolicy(
        kind=member.kind,
        attempts=worker.attempts,
        heartbeat=None if worker.heartbeat is None else float(worker.heartbeat),
        backoff=float(worker.backoff),
        max_turns=worker.max_turns,
        effect=worker.effect,
        undo=worker.undo is not None,
        tools=_tool_policies({**member.tools, **member.spare_tools}, guarded=heritage.on_untrusted == "ask"),
        fallback=tuple(within(team_key(member.key), name) for name in worker.fallback),
        budget=worker.budget,
        breaker=worker.breaker,
        rate=worker.rate,
        checks=tuple(member.guardrails),
        context=worker.context,
        taints=worker.taints,
        guarded=member.kind == "function" and worker.effect == "once" and heritage.on_untrusted == "ask",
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
    keys = casting.keys(named[0] if named else None, fallbacks) if member.kind == "model" else ()
    tiers = casting.upper(named) if keys else ()
    verifier = None
    if keys and heritage.verifier:
        verifier = keys[0] if heritage.verifier is True else casting.keys(heritage.verifier, ())[0]
    timeout = _timeout(worker, (*keys, *tiers, *filter(None, [verifier])), casting)
    return replace(policy, models=keys, tiers=tiers, verifier=verifier, timeout=timeout)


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
