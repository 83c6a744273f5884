"""The keywords of a team. `Supervisor` adds the running of it.

Reads what workers subscribe to and whom they may ask, and lays both out for the core.

Finds the teams whose planner has too much to choose from.

Works out a run's budget from the default, the team and the call.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, get_args

from msgspec.structs import asdict

from chargehand.agent.context import CompiledWorker
from chargehand.agent.plans.build import EmbeddedPlan
from chargehand.agent.plans.parse import as_number, read_budget
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.limits import Budget, Rate, count, seconds
from chargehand.contracts.plans import Packet, Plan
from chargehand.contracts.policies import (
    PEER_TOOL,
    ROOT,
    GuardrailPoint,
    OnFailure,
    OnUntrusted,
    Policy,
    Strategy,
    Topic,
    WorkerPolicy,
    qualify,
    team_key,
    topic_key,
)
from chargehand.models import Model
from chargehand.routing.base import kind_of
from chargehand.routing.rules import Rule, as_router
from chargehand.spec import fields
from chargehand.spec.fields import SettingError
from chargehand.spec.worker import Guardrails, Worker, list_mcp_tools, own_tools
from chargehand.tools import Tool, tool

PlanLike = Plan | Mapping[str, Any] | Sequence[Packet | Mapping[str, Any]] | str | os.PathLike[str]
"""A plan, its data, or the path of a plan file."""
MOST_KINDS = 5
HOSTED_TOKENS = 2_000_000


TEAMS = ("extract", "research", "review")
"""The names of the built-in teams."""


@dataclass(frozen=True, eq=False, repr=False)
class TeamDefinition(fields.KeywordChecked):
    name: str
    description: str = ""
    _: KW_ONLY
    workers: Sequence["Worker | TeamDefinition"]
    model: str | Model | None = None
    fallback_models: Sequence[str | Model] = ()
    instructions: str = ""
    planning: str = ""
    output: Any = None
    rules: Sequence[str] = ()
    memory: bool = False
    cite: bool = False
    verifier: str | Model | bool | None = None
    guardrails: Guardrails | None = None
    on_untrusted: OnUntrusted | None = None
    vote: bool | str = False
    plan: PlanLike | None = None
    supervise: bool = True
    approve_plan: bool = False
    concurrency: int = 8
    budget: Budget | None = None
    timeout: float | str | None = None
    attempts: int = 3
    strategy: Strategy = "one_for_one"
    intensity: Rate | None = None
    on_failure: OnFailure = "report"
    max_packets: int = 50
    max_replans: int = 2
    max_hops: int = 3
    max_depth: int = 3
    max_tasks: int = 200_000
    max_queued: int = 1000
    routers: Sequence[Any] = ()
    capabilities: Sequence[str] = ()
    examples: Sequence[str] = ()
    tiers: Sequence[str | Model] = ()
    cache: bool | None = None
    providers: Mapping[str, Any] | None = None
    adaptive: bool = True
    warm_up: bool = True
    pool: str | None = None
    max_requests: int = 10
    _source: str | None = field(default=None, init=False)
    """The file or name that it was loaded from, which a run records so that `resume` finds it again."""

    def __post_init__(self) -> None:
        fields.validate_fields(self, "team", _RULES)
        fields.check_tiers(self, "team")
        self._check_targets()
        check_peers_and_topics(self)
        if self.vote and (len(self._takers) < 2 or self.plan is not None):
            raise fields.SettingError(f'team "{self.name}": a vote needs two workers or more, and no plan.', "vote")
        for each in self._takers if self.vote else ():
            if isinstance(each, Worker) and each.fallback:
                message = f'team "{self.name}": "{each.name}" can take no fallback, which would then vote twice.'
                raise fields.SettingError(message, "workers", each.name, "fallback")

    @property
    def _takers(self) -> list["Worker | TeamDefinition"]:
        return [each for each in self.workers if not only_subscribes(each)]

    def _check_targets(self) -> None:
        known = {name for each in self._takers for name in (each.name, *each.capabilities)}
        for index, router in enumerate(self.routers):
            for place, name in enumerate(router.targets if isinstance(router, Rule) else ()):
                if name not in known:
                    cause = f'a rule names an unknown worker or capability "{name[:80]}". {suggest(name[:80], known)}'
                    raise fields.SettingError(f'team "{self.name}": {cause}', "routers", index, "rule", "to", place)

    def __repr__(self) -> str:
        return f"<Supervisor {self.name}>"


def every_worker(team: TeamDefinition) -> Iterator[Worker]:
    """Those of its inner teams too."""
    for each in team.workers:
        yield from [each] if isinstance(each, Worker) else every_worker(each)


async def list_tools(team: TeamDefinition) -> None:
    """Async code awaits this before it lays a team out, which would otherwise block until MCP servers had started."""
    await list_mcp_tools(entry for each in every_worker(team) for entry in each.tools)


def _workers(key: str, value: object) -> tuple[Worker | TeamDefinition, ...]:
    each = fields.kind(Worker | TeamDefinition, "a Worker, a Supervisor or a function with @worker")
    workers: tuple[Worker | TeamDefinition, ...] = fields.list_of(each)(key, value)
    if not workers:
        raise ConfigError("it needs at least one worker.")
    names: set[str] = set()
    for worker in workers:
        if worker.name in names:
            raise ConfigError(f'two workers are named "{worker.name}".')
        names.add(worker.name)
    for worker in workers:
        if both := [name for name in worker.capabilities if name in names]:
            cause = f'"{both[0]}" is the name of a worker and of a capability. Rename one.'
            raise fields.SettingError(cause, worker.name, "capabilities")
        for name in worker.fallback if isinstance(worker, Worker) else ():
            if name not in names or name == worker.name:
                others = names - {worker.name}
                cause = f'worker "{worker.name}" falls back on an unknown "{name}". {suggest(name, others)}'
                raise fields.SettingError(cause, worker.name, "fallback")
    return tuple(sorted(workers, key=only_subscribes))  # The first can then stand for a team of one.


_RULES: dict[str, fields.Validator] = {
    "name": fields.name,
    "description": fields.text,
    "workers": _workers,
    "model": fields.model,
    "fallback_models": fields.list_of(fields.model),
    "instructions": fields.text,
    "planning": fields.text,
    "output": fields.output,
    "rules": fields.one_or_more(fields.text),
    "memory": fields.flag,
    "cite": fields.flag,
    "verifier": fields.verifier,
    "guardrails": fields.guardrails(*get_args(GuardrailPoint)),
    "on_untrusted": fields.one_of(*get_args(OnUntrusted)),
    "vote": fields.kind(bool | str, "true, or the name of the field to vote on"),
    "plan": fields.kind(Plan | EmbeddedPlan | Mapping | list | tuple | str | os.PathLike, "a plan, or the path of one"),
    "supervise": fields.flag,
    "approve_plan": fields.flag,
    "concurrency": count,
    "budget": read_budget,
    "timeout": seconds,
    "attempts": count,
    "strategy": fields.one_of(*get_args(Strategy)),
    "intensity": fields.kind(Rate, "a Rate"),
    "on_failure": fields.one_of(*get_args(OnFailure)),
    "max_packets": count,
    "max_replans": fields.zero_or_more,
    "max_hops": fields.zero_or_more,
    "max_depth": count,
    "max_tasks": count,
    "max_queued": count,
    "routers": fields.list_of(lambda key, value: as_router(value)),
    "capabilities": fields.one_or_more(fields.name),
    "examples": fields.one_or_more(fields.text),
    "tiers": fields.list_of(fields.model),
    "cache": fields.flag,
    "providers": fields.providers,
    "adaptive": fields.flag,
    "warm_up": fields.flag,
    "pool": fields.name,
    "max_requests": lambda key, value: count(key, as_number(value)),
}


def only_subscribes(definition: "Worker | TeamDefinition") -> bool:
    """A capability is a subscriber's offer to take planned work too."""
    return isinstance(definition, Worker) and bool(definition.on) and not definition.capabilities


def check_peers_and_topics(team: "TeamDefinition") -> None:
    for worker in team.workers:
        if isinstance(worker, Worker):
            for key, index, cause in (*_bad_topics(team, worker), *_bad_peers(team, worker)):
                message = f'team "{team.name}": worker "{worker.name}" {cause}'
                raise SettingError(message, "workers", worker.name, key, index)
            if (worker.on or worker.peers) and not team.max_hops:
                message = f'team "{team.name}": `on` and `peers` each take a hop, so max_hops must be 1 or more.'
                raise SettingError(message, "max_hops")
    if all(map(only_subscribes, team.workers)):
        message = f'team "{team.name}": all its workers only subscribe. Add one that takes the goal.'
        raise SettingError(message, "workers")


def subscriptions(policies: Mapping[str, WorkerPolicy]) -> dict[str, tuple[str, ...]]:
    found: dict[str, dict[str, None]] = {}
    for subscriber, policy in policies.items():
        for entry in policy.on:
            for key in _heard(subscriber, *_parts(entry), policies):
                found.setdefault(key, {})[subscriber] = None
    return {key: tuple(subscribers) for key, subscribers in found.items()}


def peer_tool(peers: Mapping[str, str]) -> Tool:
    """`peers` has the description of each."""

    def ask_peer(peer: Any, request: str) -> str:
        raise NotImplementedError("The supervisor answers this tool from the peer's task.")

    ask_peer.__annotations__["peer"] = Literal[tuple(peers)]
    listed = "\n".join(f"- {name}: {about}".removesuffix(": ") for name, about in peers.items())
    description = f"Gives a peer one task, and waits for its result. Put all that it needs in the request.\n{listed}"
    return tool(ask_peer, name=PEER_TOOL, description=description, effect="read", trusted=True, thread=True)


def _parts(entry: str) -> tuple[str, str | None]:
    topic, colon, source = entry.partition(":")
    return topic.strip().lower(), source.strip() if colon else None


def _heard(subscriber: str, topic: str, source: str | None, keys: Mapping[str, object]) -> Iterator[str]:
    """Subscribers' own tasks are heard of only by name, or any two would keep setting each other off."""
    team = team_key(subscriber)
    if source is not None:
        yield from (topic_key(topic, qualify(team, source), background=each) for each in (False, True))
    elif topic.startswith("run."):
        yield topic_key(topic, ROOT)
    elif topic == "request.opened":  # Whoever tells people of requests must hear of them all.
        below = [key for key in keys if team in (ROOT, key) or key.startswith(f"{team}/")]
        yield from (topic_key(topic, key) for key in below)
        yield from (topic_key(topic, key, background=True) for key in below if key != subscriber)
    else:
        yield from (topic_key(topic, key) for key in keys if key != ROOT and team_key(key) == team)


def _paths(workers: Sequence["Worker | TeamDefinition"]) -> Iterator[str]:
    for each in workers:
        yield each.name
        yield from (qualify(each.name, path) for path in _paths(getattr(each, "workers", ())))


def _bad_topics(team: "TeamDefinition", worker: Worker) -> Iterator[tuple[str, int, str]]:
    for index, entry in enumerate(worker.on):
        topic, source = _parts(entry)
        if topic not in (topics := get_args(Topic)):
            yield "on", index, f'subscribes to an unknown event "{topic[:80]}". {suggest(topic[:80], topics)}'
        elif source is not None and topic.startswith("run."):
            yield "on", index, f'narrows {topic} to a worker, but it is the whole run\'s. Write "{topic}".'
        elif source is not None and source not in (paths := set(_paths(team.workers))):
            yield "on", index, f'subscribes to an unknown worker "{source[:80]}". {suggest(source[:80], paths)}'


def _bad_peers(team: "TeamDefinition", worker: Worker) -> Iterator[tuple[str, int, str]]:
    if not worker.peers:
        return
    others = {each.name for each in team.workers} - {worker.name}
    for index, name in enumerate(worker.peers):
        if name not in others:
            what = "itself as a peer" if name == worker.name else f'an unknown peer "{name}"'
            yield "peers", index, f"names {what}. {suggest(name, others)}"
    causes = {
        "a person asks whom they like": worker.person,
        "a `once` function can't be run again once the reply is in": worker.effect == "once",
        "all the tasks of a batch would have to wait": worker.batch is not None,
        "voters must answer on their own": team.vote and not only_subscribes(worker),
        f'it has a tool of its own named "{PEER_TOOL}"': any(
            each.name == PEER_TOOL for each in own_tools(worker.tools)
        ),
    }
    yield from (("peers", 0, f"can take no peers, since {cause}.") for cause, holds in causes.items() if holds)


def wide_team_warnings(name: str, members: Mapping[str, CompiledWorker], policy: Policy) -> list[str]:
    """A warning for each. `name` is the outermost team's."""
    warnings = []
    for key, worker in policy.workers.items():
        # A review can add tasks to a written plan.
        if worker.team is None or not worker.models or (worker.team.plan and not worker.team.max_replans):
            continue
        if (kinds := len(set(map(kind_of, members[key].members.values())))) > MOST_KINDS:
            warnings.append(
                f'The planner of team "{key or name}" must choose among {kinds} kinds of worker, which is more than '
                f"{MOST_KINDS}. Group them into nested teams, or give those that are interchangeable the same "
                "`capabilities`. With `routers`, plain goals skip the planner."
            )
    return warnings


def run_budget(policy: Policy, *layers: Budget | None) -> Budget:
    """Each layer's caps replace those before it. A money cap that could not be kept is refused."""
    caps: dict[str, Any] = {"tokens": HOSTED_TOKENS} if any(each.hosted for each in policy.models.values()) else {}
    for layer in layers:
        caps |= {name: cap for name, cap in asdict(layer or Budget()).items() if cap is not None}
    budget = Budget(**caps)
    for key, worker in policy.workers.items():
        above = [each for name, each in policy.workers.items() if name == key or key.startswith(f"{name}/")]
        capped = budget.usd is not None or any(each.budget and each.budget.usd is not None for each in above)
        for name in (*worker.models, *worker.tiers) if capped else ():
            if policy.models[name].price is None:
                raise ConfigError(
                    f"The price of \"{name}\" is unknown, so a cap in dollars can't be kept. Set the model's `price`, "
                    "or cap tokens instead."
                )
    return budget
