"""The keywords of a team, and which of them go together. `Supervisor` adds the methods that run a team."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, get_args

from chargehand.contracts.allowances import Allowance
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.limits import Rate
from chargehand.contracts.plans import Packet, Plan
from chargehand.contracts.policies import PEER_TOOL, GuardrailPoint, OnFailure, Strategy, Topic, qualify
from chargehand.routing.rules import Rule
from chargehand.spec.definition import Definition, Guardrails, guardrails_keyword
from chargehand.spec.entries import SettingError
from chargehand.spec.fields import (
    ALLOWANCES,
    COUNT,
    FLAG,
    PROVIDERS,
    RATE,
    TEXT,
    ZERO_OR_MORE,
    choice,
    instance_of,
    list_of,
)
from chargehand.spec.keywords import Keyword, ValueType, any_of, by_name, schema_ref, validate_keywords
from chargehand.spec.plan_file import PLAN
from chargehand.spec.router_entries import ROUTER
from chargehand.spec.subscriptions import parse_subscription
from chargehand.spec.tools import known_tools, list_mcp_tools
from chargehand.spec.worker import Worker

PlanLike = Plan | Mapping[str, Any] | Sequence[Packet | Mapping[str, Any]] | str | os.PathLike[str]
"""A plan, its data, or the path of a plan file."""
TEAMS = ("code", "extract", "research", "research-web", "research-files-web", "review")
"""The names of the built-in teams. A run records one as its team's source, in place of a file or `module:name`."""

# A team file's `workers` may include other files, so `team/loader.py` reads that key.
_WORKERS = ValueType(by_name(schema_ref("member")), lambda key, value: _check_workers(key, value))
_VOTE = ValueType(
    any_of(FLAG.schema, TEXT.schema), instance_of(bool | str, "true, or the name of the field to vote on")
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TeamDefinition(Definition):
    """A supervisor and its workers, as their author wrote them."""

    workers: Annotated[Sequence["Worker | TeamDefinition"], Keyword(_WORKERS, "Workers and nested teams, by name.")]
    planning: Annotated[str, Keyword(TEXT, "Added to the prompts that plan and review.")] = ""
    plan: Annotated[PlanLike | None, Keyword(PLAN, "A written plan, or its path.")] = None
    supervise: Annotated[bool, Keyword(FLAG, "With false, nothing reviews the written plan or writes an answer.")] = (
        True
    )
    approve_plan: Annotated[bool, Keyword(FLAG, "Waits for a person before it runs a plan.")] = False
    routers: Annotated[
        Sequence[Any], Keyword(list_of(ROUTER), "Choose the worker for a capability, or for a whole goal.")
    ] = ()
    memory: Annotated[bool, Keyword(FLAG, "Remembers what its runs found.")] = False
    cite: Annotated[bool, Keyword(FLAG, "Gives each statement of the answer a citation or a mark.")] = False
    vote: Annotated[bool | str, Keyword(_VOTE, "Gives its task to every worker, and takes the majority.")] = False
    guardrails: Annotated[Guardrails | None, guardrails_keyword(*get_args(GuardrailPoint))] = None

    strategy: Annotated[Strategy, Keyword(choice(Strategy), "What restarts with a task that is tried again.")] = (
        "one_for_one"
    )
    intensity: Annotated[Rate | None, Keyword(RATE, "The team stops when its restarts exceed this rate.")] = None
    on_failure: Annotated[
        OnFailure, Keyword(choice(OnFailure), "What to do about tasks that are still failed at the end.")
    ] = "report"

    allowances: Annotated[Sequence[Allowance], Keyword(ALLOWANCES, "Caps on what all its runs spend together.")] = ()
    concurrency: Annotated[int, Keyword(COUNT, "Tasks in flight.")] = 8
    providers: Annotated[Mapping[str, Any] | None, Keyword(PROVIDERS, "Limits on each provider's calls.")] = None
    adaptive: Annotated[bool, Keyword(FLAG, "Slows down after 429s and rising latency.")] = True
    warm_up: Annotated[bool, Keyword(FLAG, "In a wide fan-out, one call goes first to fill the provider's cache.")] = (
        True
    )
    max_packets: Annotated[int, Keyword(COUNT, "In one plan or review from a model.")] = 50
    max_replans: Annotated[int, Keyword(ZERO_OR_MORE, "Reviews.")] = 2
    max_hops: Annotated[int, Keyword(ZERO_OR_MORE, "Times that one piece of work is passed on.")] = 3
    max_requests: Annotated[int, Keyword(COUNT, "Requests for a peer's help from one task.")] = 10
    max_depth: Annotated[int, Keyword(COUNT, "Levels of teams.")] = 3
    max_tasks: Annotated[int, Keyword(COUNT, "Tasks in the run.")] = 200_000
    max_queued: Annotated[int, Keyword(COUNT, "Items of a fan-out that wait as tasks.")] = 1000

    _source: str | None = field(default=None, init=False)
    """The file or name that the team was loaded from. A run records it, so that `resume` finds the team again."""
    _payer: str | None = field(default=None, init=False)
    """For a copy or a team that only measures a team, the name of that team, whose allowances it spends."""

    def __post_init__(self) -> None:
        validate_keywords(self, "team")
        self._check_tiers("team")
        _check_rule_targets(self)
        _check_topics_and_peers(self)
        if self.vote:
            _check_voters(self)

    def __repr__(self) -> str:
        return f"<Supervisor {self.name}>"


def every_worker(team: TeamDefinition) -> Iterator[Worker]:
    """The workers of a team and of all the teams inside it."""
    for each in team.workers:
        yield from [each] if isinstance(each, Worker) else every_worker(each)


def only_subscribes(definition: Worker | TeamDefinition) -> bool:
    """Whether this is a subscriber that takes no planned tasks. A subscriber with a capability takes them too."""
    return isinstance(definition, Worker) and bool(definition.on) and not definition.capabilities


async def list_tools(team: TeamDefinition) -> None:
    """Starts the team's MCP servers. Async code awaits this first, or compiling the team would block on them."""
    await list_mcp_tools(entry for each in every_worker(team) for entry in each.tools)


def _check_workers(key: str, value: object) -> tuple[Worker | TeamDefinition, ...]:
    check = instance_of(Worker | TeamDefinition, "a Worker, a Supervisor or a function with @worker")
    workers: tuple[Worker | TeamDefinition, ...] = list_of(ValueType({}, check)).check(key, value)
    if not workers:
        raise ConfigError("it needs at least one worker.")
    names: set[str] = set()
    for worker in workers:
        if worker.name in names:
            raise ConfigError(f'two workers are named "{worker.name}".')
        names.add(worker.name)
    for worker in workers:
        if isinstance(worker, TeamDefinition) and worker.allowances:
            cause = f'the nested team "{worker.name}" has allowances, which cap whole runs. Move them to this team.'
            raise SettingError(cause, worker.name, "allowances")
        if both := [name for name in worker.capabilities if name in names]:
            cause = f'"{both[0]}" is the name of a worker and of a capability. Rename one.'
            raise SettingError(cause, worker.name, "capabilities")
        for name in worker.fallback if isinstance(worker, Worker) else ():
            if name not in names or name == worker.name:
                others = names - {worker.name}
                cause = f'worker "{worker.name}" falls back on an unknown "{name}". {suggest(name, others)}'
                raise SettingError(cause, worker.name, "fallback")
    # Subscribers go last, so that the first worker is the one that takes the goal in a team of one.
    return tuple(sorted(workers, key=only_subscribes))


def _check_rule_targets(team: TeamDefinition) -> None:
    known = {name for each in team.workers if not only_subscribes(each) for name in (each.name, *each.capabilities)}
    for index, router in enumerate(team.routers):
        for place, name in enumerate(router.targets if isinstance(router, Rule) else ()):
            if name not in known:
                cause = f'a rule names an unknown worker or capability "{name[:80]}". {suggest(name[:80], known)}'
                raise SettingError(f'team "{team.name}": {cause}', "routers", index, "rule", "to", place)


def _check_voters(team: TeamDefinition) -> None:
    voters = [each for each in team.workers if not only_subscribes(each)]
    if len(voters) < 2 or team.plan is not None:
        raise SettingError(f'team "{team.name}": a vote needs two workers or more, and no plan.', "vote")
    for each in voters:
        if isinstance(each, Worker) and each.fallback:
            message = f'team "{team.name}": "{each.name}" can take no fallback, which would then vote twice.'
            raise SettingError(message, "workers", each.name, "fallback")


def _check_topics_and_peers(team: TeamDefinition) -> None:
    for worker in team.workers:
        if isinstance(worker, Worker):
            for key, index, cause in (*_topic_errors(team, worker), *_peer_errors(team, worker)):
                message = f'team "{team.name}": worker "{worker.name}" {cause}'
                raise SettingError(message, "workers", worker.name, key, index)
            if (worker.on or worker.peers) and not team.max_hops:
                message = f'team "{team.name}": `on` and `peers` each take a hop, so max_hops must be 1 or more.'
                raise SettingError(message, "max_hops")
    if all(map(only_subscribes, team.workers)):
        message = f'team "{team.name}": all its workers only subscribe. Add one that takes the goal.'
        raise SettingError(message, "workers")


def _topic_errors(team: TeamDefinition, worker: Worker) -> Iterator[tuple[str, int, str]]:
    """The keyword, the index and the cause of each mistake in a worker's `on`."""
    for index, entry in enumerate(worker.on):
        topic, source = parse_subscription(entry)
        if topic not in (topics := get_args(Topic)):
            yield "on", index, f'subscribes to an unknown event "{topic[:80]}". {suggest(topic[:80], topics)}'
        elif source is not None and topic.startswith("run."):
            yield "on", index, f'narrows {topic} to a worker, but it is the whole run\'s. Write "{topic}".'
        elif source is not None and source not in (paths := set(_paths(team.workers))):
            yield "on", index, f'subscribes to an unknown worker "{source[:80]}". {suggest(source[:80], paths)}'


def _peer_errors(team: TeamDefinition, worker: Worker) -> Iterator[tuple[str, int, str]]:
    """The keyword, the index and the cause of each mistake in a worker's `peers`."""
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
            each.name == PEER_TOOL for each in known_tools(worker.tools)
        ),
    }
    yield from (("peers", 0, f"can take no peers, since {cause}.") for cause, holds in causes.items() if holds)


def _paths(workers: Sequence[Worker | TeamDefinition]) -> Iterator[str]:
    """The name of each worker and team, and `TEAM/NAME` for those inside a nested team."""
    for each in workers:
        yield each.name
        yield from (qualify(each.name, path) for path in _paths(getattr(each, "workers", ())))
