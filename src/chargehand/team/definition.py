"""The keywords of a team. `Supervisor` adds the running of it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, get_args

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.guardrails import Point
from chargehand.contracts.limits import Budget, Rate, count, seconds
from chargehand.contracts.plans import Packet, Plan
from chargehand.contracts.policies import OnFailure, OnUntrusted, Strategy
from chargehand.models import Model
from chargehand.routing.functions import as_router
from chargehand.routing.rules import Rule
from chargehand.steps.packets import as_number, read_budget
from chargehand.steps.plans import PlacedPlan
from chargehand.team import settings
from chargehand.team.toolbelt import ask_servers
from chargehand.team.topics import check_links, only_subscribes
from chargehand.team.workers import Guardrails, Worker

PlanLike = Plan | Mapping[str, Any] | Sequence[Packet | Mapping[str, Any]] | str | os.PathLike[str]
"""A plan, its data, or the path of a plan file."""


@dataclass(frozen=True, eq=False, repr=False)
class TeamDefinition(settings.Keywords):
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
        settings.settle(self, "team", _RULES)
        settings.check_tiers(self, "team")
        self._check_targets()
        check_links(self)
        if self.vote and (len(self._takers) < 2 or self.plan is not None):
            raise settings.SettingError(f'team "{self.name}": a vote needs two workers or more, and no plan.', "vote")
        for each in self._takers if self.vote else ():
            if isinstance(each, Worker) and each.fallback:
                message = f'team "{self.name}": "{each.name}" can take no fallback, which would then vote twice.'
                raise settings.SettingError(message, "workers", each.name, "fallback")

    @property
    def _takers(self) -> list["Worker | TeamDefinition"]:
        return [each for each in self.workers if not only_subscribes(each)]

    def _check_targets(self) -> None:
        known = {name for each in self._takers for name in (each.name, *each.capabilities)}
        for index, router in enumerate(self.routers):
            for place, name in enumerate(router.targets if isinstance(router, Rule) else ()):
                if name not in known:
                    cause = f'a rule names an unknown worker or capability "{name[:80]}". {suggest(name[:80], known)}'
                    raise settings.SettingError(f'team "{self.name}": {cause}', "routers", index, "rule", "to", place)

    def __repr__(self) -> str:
        return f"<Supervisor {self.name}>"


def every_worker(team: TeamDefinition) -> Iterator[Worker]:
    """Those of its inner teams too."""
    for each in team.workers:
        yield from [each] if isinstance(each, Worker) else every_worker(each)


async def list_tools(team: TeamDefinition) -> None:
    """Async code awaits this before it lays a team out, which would otherwise block until MCP servers had started."""
    await ask_servers(entry for each in every_worker(team) for entry in each.tools)


def _workers(key: str, value: object) -> tuple[Worker | TeamDefinition, ...]:
    each = settings.kind(Worker | TeamDefinition, "a Worker, a Supervisor or a function with @worker")
    workers: tuple[Worker | TeamDefinition, ...] = settings.list_of(each)(key, value)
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
            raise settings.SettingError(cause, worker.name, "capabilities")
        for name in worker.fallback if isinstance(worker, Worker) else ():
            if name not in names or name == worker.name:
                others = names - {worker.name}
                cause = f'worker "{worker.name}" falls back on an unknown "{name}". {suggest(name, others)}'
                raise settings.SettingError(cause, worker.name, "fallback")
    return tuple(sorted(workers, key=only_subscribes))  # The first can then stand for a team of one.


_RULES: dict[str, settings.Rule] = {
    "name": settings.name,
    "description": settings.text,
    "workers": _workers,
    "model": settings.model,
    "fallback_models": settings.list_of(settings.model),
    "instructions": settings.text,
    "planning": settings.text,
    "output": settings.output,
    "rules": settings.one_or_more(settings.text),
    "memory": settings.flag,
    "cite": settings.flag,
    "verifier": settings.verifier,
    "guardrails": settings.guardrails(*get_args(Point)),
    "on_untrusted": settings.one_of(*get_args(OnUntrusted)),
    "vote": settings.kind(bool | str, "true, or the name of the field to vote on"),
    "plan": settings.kind(Plan | PlacedPlan | Mapping | list | tuple | str | os.PathLike, "a plan, or the path of one"),
    "supervise": settings.flag,
    "approve_plan": settings.flag,
    "concurrency": count,
    "budget": read_budget,
    "timeout": seconds,
    "attempts": count,
    "strategy": settings.one_of(*get_args(Strategy)),
    "intensity": settings.kind(Rate, "a Rate"),
    "on_failure": settings.one_of(*get_args(OnFailure)),
    "max_packets": count,
    "max_replans": settings.zero_or_more,
    "max_hops": settings.zero_or_more,
    "max_depth": count,
    "max_tasks": count,
    "max_queued": count,
    "routers": settings.list_of(lambda key, value: as_router(value)),
    "capabilities": settings.one_or_more(settings.name),
    "examples": settings.one_or_more(settings.text),
    "tiers": settings.list_of(settings.model),
    "cache": settings.flag,
    "providers": settings.providers,
    "adaptive": settings.flag,
    "warm_up": settings.flag,
    "pool": settings.name,
    "max_requests": lambda key, value: count(key, as_number(value)),
}
