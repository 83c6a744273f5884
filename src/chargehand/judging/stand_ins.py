"""Cuts a team down to the one worker that is tried on a task, and the teams above it."""

from collections.abc import Callable, Collection
from typing import Any

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.guardrails import Verdict
from chargehand.contracts.policies import ROOT, within
from chargehand.judging.entrants import acting, altered
from chargehand.steps.shapes import DIALECT
from chargehand.team.definition import TeamDefinition
from chargehand.team.layout import Layout
from chargehand.team.workers import Worker

_ASK = "It does more than read, and the recorded task may have done so already."


def stand_in(layout: Layout, team: str, name: str, *, other_model: bool, effects: bool) -> TeamDefinition:
    """`team` is the key of the task's team in `layout`. Nothing in the result plans, reviews, answers or hands on."""
    if not isinstance(home := layout.definitions.get(team), TeamDefinition):
        raise ConfigError(f'The team no longer has the nested team "{team}". Name the right one with --team.')
    if (chosen := layout.definitions.get(key := within(team, name))) is None or "/" in name:
        known = [each.name for each in home.workers]
        raise ConfigError(f'Team "{home.name}" has no worker "{name}". {suggest(name, known)}')
    members = [each for at, each in layout.members.items() if at == key or at.startswith(f"{key}/")]
    if not effects and (once := next((each for each in members if each.only_once), None)):
        raise ConfigError(
            f'Worker "{once.key}" runs only once, and its effect would be real. Pass --allow-effects to run it.'
        )
    inner = _unpinned(chosen) if other_model else chosen
    if isinstance(inner, Worker):
        inner = altered(inner, fallback=(), fallback_models=(), on=(), peers=())
    if home.vote and inner.output is None and (ballot := layout.members[key].output):
        inner = altered(inner, output={"$schema": DIALECT, **ballot.schema})
    acts = () if effects else {tool for each in members for tool in acting(each.tools)}
    while True:
        inner = _around(inner, layout.definitions[team], [_asking(acts)] if acts and team == ROOT else [])
        if team == ROOT:
            return altered(inner, name=f"{inner.name[:58]}-trial", memory=False, _source=None)
        team = team.rpartition("/")[0]


def calls_a_model(layout: Layout, key: str) -> bool:
    return key not in layout.members or layout.members[key].kind in ("model", "team")


def _unpinned(definition: Worker | TeamDefinition) -> Worker | TeamDefinition:
    """A worker's own model would come before the one that is being tried."""
    inside = {} if isinstance(definition, Worker) else {"workers": tuple(map(_unpinned, definition.workers))}
    return altered(definition, model=None, tiers=(), fallback_models=(), **inside)


def _around(inner: Worker | TeamDefinition, team: Any, asking: list[Callable[..., Any]]) -> TeamDefinition:
    """It keeps the rules and the guardrails that it passes down. Its plan is never adopted."""
    guardrails = {
        point: chain for point, chain in (team.guardrails or {}).items() if point not in ("goal", "plan", "answer")
    }
    guardrails["arguments"] = (*guardrails.get("arguments", ()), *asking)
    cut: TeamDefinition = altered(
        team,
        workers=(inner,),
        plan=[{"id": "trial", "worker": inner.name, "objective": "The recorded task"}],
        guardrails=guardrails,
        supervise=False,
        approve_plan=False,
        vote=False,
        cite=False,
        output=None,
        routers=(),
        fallback_models=(),
        providers=None,
        strategy="one_for_one",
        on_failure="report",
    )
    return cut


def _asking(names: Collection[str]) -> Callable[..., Any]:
    async def trial(arguments: Any, tool: str) -> Verdict | None:
        return Verdict.ask(_ASK) if tool in names else None

    return trial
