"""A team that has been compiled and is ready to be measured."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

from chargehand.agent.context import CompiledTeam
from chargehand.contracts.limits import Budget
from chargehand.contracts.plans import digest
from chargehand.contracts.policies import ROOT, Policy
from chargehand.models import Model
from chargehand.runtime.launch import Compilation, Launcher, Options
from chargehand.spec.checks import run_budget
from chargehand.spec.compile import TeamCompiler
from chargehand.spec.fingerprint import team_fingerprint
from chargehand.spec.model_resolver import ModelSpec
from chargehand.spec.team import TeamDefinition
from chargehand.store.blobs import encode
from chargehand.team.supervisor import Supervisor
from chargehand.tools import Tool

T = TypeVar("T")
Team = TypeVar("Team", bound=TeamDefinition)


@dataclass(frozen=True)
class Candidate:
    """A team under evaluation, its baseline, its judge, or the cut-down team of a trial."""

    team: Supervisor
    model: ModelSpec
    compiler: TeamCompiler
    compiled: CompiledTeam
    policy: Policy
    budget: Budget
    """The caps of each of the candidate's runs."""
    settings: Options
    """The `reasoning` and `max_output_tokens` that replace those of its models."""

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the team's settings, prompts, models and functions, but not of what those call or read."""
        folders = [str(self.compiled.folder or each.folder) for each in self.compiled.members.values()]
        settings = [encode({key: each}) for key, each in (self.policy.model_settings or {}).items() if each]
        return digest(
            team_fingerprint(self.compiled),
            encode(self.policy.workers),
            encode(self.compiler.plans),
            folders,
            *settings,
        )

    @property
    def main_model(self) -> Model | None:
        """The supervisor's model or, if it has none, that of the first worker with a model."""
        keys = (key for each in (self.policy.workers[ROOT], *self.policy.workers.values()) for key in each.models)
        return next((self.compiled.models[key] for key in keys), None)


def make_candidate(launcher: Launcher, compilation: Compilation, recorded_budget: Budget | None = None) -> Candidate:
    """Raises ConfigError for a budget that can't be kept. `recorded_budget` is that of the run being replayed."""
    team, (compiled, policy, compiler, resolver) = launcher.team, compilation
    assert isinstance(team, Supervisor)
    budget = run_budget(policy, team.budget, recorded_budget, launcher.options.get("budget"))
    return Candidate(team, resolver.override, compiler, compiled, policy, budget, cast(Options, resolver.settings))


def copy_with(definition: T, **changes: Any) -> T:
    """A copy of a worker or a team, of the same class."""
    changed = copy(definition)
    vars(changed).update(changes)
    return changed


def paid_by(payer: TeamDefinition, team: Team) -> Team:
    """A copy of `team` whose runs only measure `payer`. They spend its allowances, and leave no made tools."""
    return copy_with(team, allowances=payer.allowances, _payer=payer.name)


def side_effect_tools(tools: Mapping[str, Tool]) -> list[str]:
    """The names of the tools that do more than read, or whose fallbacks do."""

    def acts(tool: Tool | None) -> bool:
        return tool is not None and (tool.effect != "read" or acts(tool.fallback))

    return [name for name, tool in tools.items() if acts(tool)]
