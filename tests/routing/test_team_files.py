"""`routers` in a team file."""

import pytest

from chargehand import ConfigError, load_team

TEAM = """\
workers:
  billing: {function: "routed_jobs:echo"}
  fr: {function: "routed_jobs:echo", capabilities: translate}
  de: {function: "routed_jobs:echo", capabilities: translate}
routers:
"""
JOBS = """
async def echo(task):
    return task.objective

async def last(task, names):
    return names[-1] if "last" in task.objective else None
"""


@pytest.fixture
def team(tmp_path):
    def load(routers):
        (tmp_path / "routed_jobs.py").write_text(JOBS)
        (tmp_path / "team.yaml").write_text(TEAM + routers)
        return load_team(str(tmp_path / "team.yaml"))

    return load


def test_each_kind_of_router_is_read(team):
    routed = team(
        """
  - rule: {to: billing, objective: refund, inputs: {vip: true}}
  - routed_jobs:last
  - rule: translate
  - track_record: {by: cost, min_attempts: "50"}
  - least_loaded
  - affinity: inputs.vip
"""
    )
    goals = ("A refund", "The last", "Else")
    first, second, third = (routed.run(goal, inputs={"vip": True}).tasks[0] for goal in goals)
    assert (first.worker, second.worker) == ("billing", "de")
    assert 'names "translate"; its inputs.vip has an affinity' in third.route


@pytest.mark.parametrize(
    ("routers", "line", "message"),
    [
        ("- least_loaded\n- rule:\n    to:\n    - fr\n    - biling", 10, 'Did you mean "billing"?'),
        ("- rule:\n    to: fr\n    objective: (", 8, "not a regular expression"),
        ("- rule:\n    to: fr\n    objective:", 8, "objective is empty"),
        ("- rule:\n    to: fr\n    objectve: x", 8, 'Did you mean "objective"?'),
        ("- rule: {objective: x}", 6, '"to" is missing'),
        ("- rule: fr\n  objective: x", 7, "must go inside"),
        ("- least_loded", 6, 'Did you mean "least_loaded"?'),
        ("- afinity: item", 6, 'Did you mean "affinity"?'),
        ("- affinity", 6, '"key" is missing'),
        ("- least_loaded: 3", 6, "takes no settings"),
        ("- [rule]", 6, "unknown router a list"),
        ("- routed_jobs:echo", 6, "must take two arguments"),
        ("- track_record:\n    by: cost\n    tolerance: -1", 8, "tolerance must be a number"),
    ],
)
def test_a_mistake_is_reported_on_its_line(team, routers, line, message):
    with pytest.raises(ConfigError) as raised:
        team(routers)
    assert f"team.yaml:{line}: " in str(raised.value)
    assert message in str(raised.value)
