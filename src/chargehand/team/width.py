"""Finds the teams whose planner has too much to choose from."""

from collections.abc import Mapping

from chargehand.contracts.policies import Policy
from chargehand.routing.cases import kind_of
from chargehand.steps.crew import Member

MOST_KINDS = 5


def wide_teams(name: str, members: Mapping[str, Member], policy: Policy) -> list[str]:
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
