"""Works out what the core is told of each team and worker: its models, limits and plan."""

from collections.abc import Callable, Mapping
from pathlib import Path

from chargehand.agent.context import CompiledWorker
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.limits import Breaker
from chargehand.contracts.messages import Usage
from chargehand.contracts.plans import Proposal, TaskSpec
from chargehand.contracts.policies import (
    ANY,
    ROOT,
    Policy,
    ProviderLimits,
    TeamPolicy,
    ToolPolicy,
    WorkerPolicy,
    qualify,
    team_key,
)
from chargehand.models.providers import PROVIDERS
from chargehand.models.search import search_client
from chargehand.spec.members import TeamTree, fallback_key, same_named, with_subscribers
from chargehand.spec.model_resolver import PLACEHOLDER_MODEL, ModelResolver, Tiers, describe_settings
from chargehand.spec.sources import KINDS
from chargehand.spec.subscriptions import subscriptions
from chargehand.spec.team import TeamDefinition
from chargehand.spec.worker import Worker
from chargehand.tools import Tool
from chargehand.tools.toolsmith import ToolsmithTool
from chargehand.tools.web.toolset import ProviderSearch
from chargehand.tools.workspace import workspace_of

DEFAULT_TIMEOUT = 600.0
_WORKER_FIELDS = frozenset(WorkerPolicy.__struct_fields__)
_TEAM_FIELDS = frozenset(TeamPolicy.__struct_fields__)


class PolicyBuilder:
    """Builds the `Policy` of one run. It leaves out the workers that the run can never use."""

    def __init__(self, tree: TeamTree, resolver: ModelResolver, written_plan: Callable[[str], Proposal | None]) -> None:
        """`written_plan` gives the plan of the team with a key, or None if it has no written plan."""
        self._tree, self._resolver, self._written_plan = tree, resolver, written_plan
        self._policies: dict[str, WorkerPolicy] = {}

    def build(self) -> Policy:
        self._add_team(ROOT, ())
        teams = [each for each in self._tree.definitions.values() if isinstance(each, TeamDefinition)]
        profiles = {name: model.profile for name, model in self._resolver.models.items()}
        return Policy(
            workers=self._policies,
            models=profiles,
            max_tasks=self._tree.team.max_tasks,
            max_queued=self._tree.team.max_queued,
            providers=_provider_limits(teams, {profile.provider for profile in profiles.values()}),
            adaptive=all(each.adaptive for each in teams),
            warm_up=all(each.warm_up for each in teams),
            subscriptions=subscriptions(self._policies),
            model_settings={name: describe_settings(model) for name, model in self._resolver.models.items()},
            allowances=tuple(self._tree.team.allowances),
        )

    def _add_team(self, key: str, inherited: Tiers) -> None:
        """Adds a team, and every worker and team inside it that it can come to use."""
        team, member, resolver = self._tree.definitions[key], self._tree.members[key], self._resolver
        assert isinstance(team, TeamDefinition)
        named = (resolver.override,) if resolver.override else _tiers(team)
        plan, supervised = _plan_and_supervision(
            team, member, self._written_plan(key), named=bool(named), has_default=bool(inherited or resolver.default)
        )
        named = named or inherited
        keys = resolver.keys(named[0] if named else None, team.fallback_models) if supervised else ()
        tiers = resolver.upper(named) if supervised else ()
        checks = list(member.guardrails)
        if member.voter and not supervised and "answer" not in checks:
            checks.append("answer")  # The handler that checks an answer also works out what it is a vote for.
        self._policies[key] = WorkerPolicy(
            kind="team",
            models=keys,
            attempts=team.attempts,
            timeout=_timeout(team, (*keys, *tiers), resolver),
            budget=team.budget,
            team=self._team_policy(team, member, plan),
            checks=tuple(checks),
            tiers=tiers,
            pool=member.pool,
        )
        everyone = supervised or team.approve_plan or plan is None or "plan" in member.guardrails
        needed = self._needed(plan, member) if plan and not everyone else set()
        for each in with_subscribers(member).members.values():
            if everyone or each.key in needed:
                if isinstance(definition := self._tree.definitions[each.key], Worker):
                    self._policies[each.key] = self._worker_policy(definition, each, team, named)
                else:
                    self._add_team(each.key, named)

    def _needed(self, plan: Proposal, team: CompiledWorker) -> set[str]:
        """The workers that a written plan can come to use. The others need no model, key or folder."""
        needed, found = set(), {spec.worker for spec in plan.specs}
        found |= {each.key for name in {spec.capability for spec in plan.specs} for each in team.capable_workers(name)}
        own = {each.key: self._tree.definitions[each.key] for each in with_subscribers(team).members.values()}
        found |= {key for key, each in own.items() if isinstance(each, Worker) and each.on}
        while found:
            needed.add(key := found.pop())
            if isinstance(worker := self._tree.definitions.get(key), Worker):
                found |= {qualify(team_key(key), name) for name in (*worker.fallback, *worker.peers)} - needed
        return needed

    def _team_policy(self, team: TeamDefinition, member: CompiledWorker, plan: Proposal | None) -> TeamPolicy:
        names = dict.fromkeys(name for each in member.members.values() for name in each.capabilities)
        capabilities = {name: tuple(each.key for each in member.capable_workers(name)) for name in names}
        if routes_goal := any(each.places_goals for each in member.routers):
            capabilities[ANY] = tuple(each.key for each in member.members.values())
        arguments = same_named(
            self._tree.inherited_settings[member.key],
            _TEAM_FIELDS,
            plan=plan,
            vote=bool(team.vote),
            keep_transcripts=any(isinstance(each, Worker) and each.context == "full" for each in team.workers),
            capabilities=capabilities,
            routes_tasks=any(not each.by_load for each in member.routers),
            routes_goal=routes_goal,
            typed=team.output is not None,
        )
        return TeamPolicy(**arguments)

    def _worker_policy(
        self, worker: Worker, member: CompiledWorker, team: TeamDefinition, named: Tiers
    ) -> WorkerPolicy:
        """`named` is the team's models, which serve a worker that names none."""
        settings, resolver = self._tree.inherited_settings[member.key], self._resolver
        # A worker may name its own model to keep its documents off the team's, so it then has only its own fallbacks.
        fallbacks = worker.fallback_models or (() if _tiers(worker) else team.fallback_models)
        named = _tiers(worker) or named
        keys = resolver.keys(named[0] if named else None, fallbacks) if member.kind == "model" else ()
        tiers = resolver.upper(named) if keys else ()
        verifier = None
        if keys and settings.verifier:
            verifier = keys[0] if settings.verifier is True else resolver.keys(settings.verifier, ())[0]
        guarded = settings.on_untrusted == "ask"
        tools = {**member.tools, **member.spare_tools}
        searches = keys and any(isinstance(each, ProviderSearch) for each in tools.values())
        search_costs = _search_costs(member.key, (*keys, *tiers), resolver) if searches else {}
        arguments = same_named(
            settings,
            _WORKER_FIELDS,
            kind=member.kind,
            models=keys,
            tiers=tiers,
            verifier=verifier,
            timeout=_timeout(worker, (*keys, *tiers, *filter(None, [verifier])), resolver),
            undo=worker.undo is not None,
            tools=_tool_policies(tools, search_costs, member.folder, guarded=guarded),
            fallback=tuple(qualify(team_key(member.key), name) for name in worker.fallback),
            checks=tuple(member.guardrails),
            taints=worker.taints,
            guarded=guarded and member.kind == "function" and worker.effect == "once",
            batch=member.batch,
            output_schema=member.output.schema if member.output and member.kind == "person" else None,
            sets_up=worker.setup is not None,
            corrects=worker.agent is not None or worker.a2a is not None,
            peers=member.peers,
            adapter=next((each for each in KINDS if getattr(worker, each) is not None), ""),
            final_errors=worker.command is not None and "attempts" not in worker._given,
            has_workspace=workspace_of(tools.values()) is not None,
        )
        return WorkerPolicy(**arguments)


def _plan_and_supervision(
    team: TeamDefinition, member: CompiledWorker, plan: Proposal | None, *, named: bool, has_default: bool
) -> tuple[Proposal | None, bool]:
    """The plan that a team starts with, if any, and whether a model supervises the team.

    `named` says that the team or the run names a model, and `has_default` that there is a model to fall back on.
    """
    if team.vote:
        plan = Proposal(tuple(TaskSpec(each.name, each.key, optional=True) for each in member.members.values()))
    routes = plan is None and any(each.places_goals for each in member.routers)
    if plan is None and not team.supervise and not routes:
        raise ConfigError(f'Team "{team.name}" has `supervise` off, so it needs a written plan.')
    if plan is not None:
        return plan, team.supervise and named and plan.specs[0].packet is not None
    if not named and all(each.kind in ("function", "person") for each in member.members.values()):
        if len(member.members) == 1:
            [only] = member.members.values()
            return Proposal((TaskSpec(only.name, only.key),)), False
        if not has_default:
            if not routes:
                raise ConfigError(f'Team "{team.name}" has no model to plan with. Give it a --plan, or name a --model.')
            return None, False
    return None, team.supervise


def _provider_limits(teams: list[TeamDefinition], used: set[str]) -> dict[str, ProviderLimits]:
    """A provider's limits hold for the whole run. Where several teams set them, the outermost team's win."""
    found = {name: limits for team in reversed(teams) for name, limits in (team.providers or {}).items()}
    known = {*used, "local", *(name.removesuffix("-responses") for name in PROVIDERS)}
    for name in found.keys() - known:
        raise ConfigError(f'providers: there is no provider "{name}". {suggest(name, known)}')
    return found


def _tiers(definition: Worker | TeamDefinition) -> Tiers:
    return (definition.model,) if definition.model else definition.tiers


def _timeout(definition: Worker | TeamDefinition, keys: tuple[str, ...], resolver: ModelResolver) -> float:
    if definition.timeout is not None:
        return float(definition.timeout)
    return DEFAULT_TIMEOUT * max((resolver.models[key].profile.slowness for key in keys), default=1.0)


def _search_costs(worker: str, keys: tuple[str, ...], resolver: ModelResolver) -> dict[str, Usage]:
    """What a web search reserves, for each of a worker's models whose provider has one."""
    costs = {key: client.reservation for key in keys if (client := search_client(resolver.models[key]))}
    if not costs and keys[0] != PLACEHOLDER_MODEL:
        raise ConfigError(
            f'Worker "{worker}" has web_search, but its model "{keys[0]}" has no search of its own. '
            "Use a model of openai, anthropic or gemini, or give web_search the URL of a SearXNG server."
        )
    return costs


def _tool_policies(
    tools: Mapping[str, Tool], search_costs: dict[str, Usage], folder: Path | None, *, guarded: bool
) -> dict[str, ToolPolicy]:
    return {
        name: ToolPolicy(
            effect=each.effect,
            approval=each.approval,
            parameters=each.spec.parameters if each.approval else None,
            scope=dict(each.scope or {}),
            folder=str(folder) if folder and "path" in (each.scope or {}).values() else None,
            timeout=each.timeout,
            undo=each.undo is not None,
            fallback=fallback_key(name, each.fallback) if each.fallback else None,
            breaker=each.breaker or (Breaker() if each.fallback else None),
            rate=each.rate,
            taints=each.taints,
            repeatable=each.repeatable,
            undeclared=not each.declares_effect,
            guarded=guarded and each.effect == "once" and not each.harmless,
            costs=search_costs if isinstance(each, ProviderSearch) else {},
            environment=each.environment.name if each.environment else "",
            toolsmith=isinstance(each, ToolsmithTool),
        )
        for name, each in tools.items()
    }
