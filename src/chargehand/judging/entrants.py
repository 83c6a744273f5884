"""A team that has been checked and is ready to be measured."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from chargehand.contracts.limits import Budget
from chargehand.contracts.plans import Proposal
from chargehand.contracts.policies import ROOT, Policy
from chargehand.contracts.values import digest
from chargehand.models import Model
from chargehand.steps.crew import Crew
from chargehand.store.values import encode
from chargehand.team.caps import run_budget
from chargehand.team.casting import Casting, Named
from chargehand.team.changes import outline
from chargehand.team.layout import Layout
from chargehand.team.supervisor import Supervisor
from chargehand.tools import Tool

T = TypeVar("T")


@dataclass(frozen=True)
class Entrant:
    team: Supervisor
    model: Named
    layout: Layout
    crew: Crew
    policy: Policy
    budget: Budget
    """For each of its runs."""

    @cached_property
    def fingerprint(self) -> str:
        """It changes with the team's settings, prompts, models and functions, but not with what those call or read."""
        folders = [str(self.crew.folder or each.folder) for each in self.crew.members.values()]
        return digest(outline(self.crew), encode(self.policy.workers), encode(self.layout.plans), folders)

    @property
    def main_model(self) -> Model | None:
        """The supervisor's or, if it has none, that of the first worker with one."""
        keys = (key for each in (self.policy.workers[ROOT], *self.policy.workers.values()) for key in each.models)
        return next((self.crew.models[key] for key in keys), None)


def enter(layout: Layout, casting: Casting, *caps: Budget | None, recorded: Proposal | None = None) -> Entrant:
    """Raises the ConfigError that a run would, and calls nothing."""
    team = layout.team
    assert isinstance(team, Supervisor)
    crew, policy = layout.cast(casting, None, recorded)
    return Entrant(team, casting.override, layout, crew, policy, run_budget(policy, team.budget, *caps))


def altered(definition: T, **changes: Any) -> T:
    """A copy of a worker or a team, of the same class."""
    changed = copy(definition)
    vars(changed).update(changes)
    return changed


def acting(tools: Mapping[str, Tool]) -> list[str]:
    """The names of the tools that do more than read, or whose fallbacks do."""

    def acts(tool: Tool | None) -> bool:
        return tool is not None and (tool.effect != "read" or acts(tool.fallback))

    return [name for name, tool in tools.items() if acts(tool)]
