"""Lays a tree of definitions flat: a crew for the steps, and a policy for the core."""

import dataclasses
import os
from pathlib import Path

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.experience import Experience
from chargehand.contracts.plans import Packet, Proposal
from chargehand.contracts.policies import (
    ROOT,
    Policy,
    ProviderLimits,
    team_key,
    within,
)
from chargehand.models.providers import PROVIDERS
from chargehand.models.specs import check as check_model
from chargehand.steps.crew import Crew, Member
from chargehand.steps.plans import check_plan
from chargehand.store import Values
from chargehand.team.casting import Casting
from chargehand.team.definition import PlanLike, TeamDefinition
from chargehand.team.heritage import Heritage
from chargehand.team.members import team_member, whole, worker_member
from chargehand.team.policies import Policies
from chargehand.team.topics import only_subscribes, subscriptions
from chargehand.team.workers import Worker


class Layout:
    """Making one checks the team and its written plans. `cast` then chooses the models."""

    def __init__(
        self,
        team: TeamDefinition,
        folder: str | os.PathLike[str] | None,
        plan: PlanLike | None,
        *,
        resuming: bool = False,
        cache: bool | None = None,
        experience: Experience | None = None,
    ) -> None:
        """A run that is `resuming` keeps the plan that it recorded, so the team's is not read."""
        self.team, self.cache, self.experience = team, cache, experience or Experience()
        self.definitions: dict[str, Worker | TeamDefinition] = {}
        self.heritages: dict[str, Heritage] = {}
        self.members: dict[str, Member] = {}
        self._add(ROOT, team, Heritage())
        self.folder = None if folder is None else Path(folder).expanduser().absolute()
        self.plans: dict[str, list[Packet]] = {}
        for key, definition in self.definitions.items():
            written = definition.plan if isinstance(definition, TeamDefinition) else None
            if key == ROOT and (resuming or plan is not None):
                written = plan
            if written is not None:
                self.plans[key] = self._checked(written, whole(self.members[key]))

    def cast(
        self, casting: Casting, values: Values | None, recorded: Proposal | None = None, *, here: bool = True
    ) -> tuple[Crew, Policy]:
        """`recorded` is the written plan of a run that is being resumed. With no `values`, plans are left out.

        Unless all its calls are made `here`, keys and folders may be on other machines, and are not looked for.
        """
        made = Policies(self, casting, values)
        made.add_team(ROOT, (), recorded)
        policies = made.by_key
        for model in casting.models.values() if here else ():
            check_model(model)
        members = {key: member for key, member in self.members.items() if key in policies}
        for folder in [self.folder] if self.folder else [member.folder for member in members.values()]:
            if here and folder is not None and not folder.is_dir():
                raise ConfigError(f"There is no folder {folder}. Name the one that holds the files with --files.")
        profiles = {name: model.profile for name, model in casting.models.items()}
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
        return Crew(members, casting.models, self.folder, self.experience), policy

    def _teams(self) -> list[TeamDefinition]:
        return [each for each in self.definitions.values() if isinstance(each, TeamDefinition)]

    def _providers(self, used: set[str]) -> dict[str, ProviderLimits]:
        """A provider is one for the whole run. Where several teams set its limits, the outermost's hold."""
        found = {name: limits for team in reversed(self._teams()) for name, limits in (team.providers or {}).items()}
        known = {*used, "local", *(name.removesuffix("-responses") for name in PROVIDERS)}
        for name in found.keys() - known:
            raise ConfigError(f'providers: there is no provider "{name}". {suggest(name, known)}')
        return found

    def _add(self, key: str, definition: Worker | TeamDefinition, above: Heritage) -> Member:
        self.definitions[key] = definition
        own = above.passed_to(definition)
        if key == ROOT and self.cache is not None:
            own = dataclasses.replace(own, cache=self.cache)
        self.heritages[key] = own
        if isinstance(definition, Worker):
            member = worker_member(key, definition, self.definitions[team_key(key)])
        elif own.depth > self.team.max_depth:
            raise ConfigError(f'Team "{key}" is {own.depth} levels deep, and `max_depth` is {self.team.max_depth}.')
        else:
            hidden = {each.name: each for each in definition.workers if only_subscribes(each)}
            shown = {each.name: each for each in definition.workers if each.name not in hidden}
            no_vote = dataclasses.replace(own, vote=False)
            members = {name: self._add(within(key, name), each, own) for name, each in shown.items()}
            subscribers = {name: self._add(within(key, name), each, no_vote) for name, each in hidden.items()}
            member = team_member(key, definition, members, subscribers)
        self.members[key] = own.applied_to(member, above)
        return self.members[key]

    def _checked(self, plan: PlanLike, team: Member) -> list[Packet]:
        crew = Crew(self.members, {}, self.folder)
        if isinstance(plan, str | os.PathLike):
            from chargehand.team.plan_file import read_plan

            packets = read_plan(Path(plan), lambda data: check_plan(data, crew, team))
        else:
            packets = check_plan(plan, crew, team)
        if len(packets) > self.team.max_tasks:
            raise ConfigError(f"The plan has {len(packets):,} tasks, and `max_tasks` is {self.team.max_tasks:,}.")
        return packets
