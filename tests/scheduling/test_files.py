"""The keywords of scheduling in team and plan files, and what is said about a bad one."""

from textwrap import dedent

import pytest

from chargehand import ConfigError, Rate, load_team
from tests.servers import Reply

TEAM = """\
name: shop
workers:
  writer:
    description: Writes.
    output: {n: integer}
    %s
%s
"""
PLAN = """\
tasks:
  - id: a
    objective: Write the first.
    %s
"""


def write(folder, name, text):
    (folder / name).write_text(dedent(text))
    return folder / name


def test_a_team_file_and_a_plan_file_set_them_all(tmp_path, serve):
    server, _ = serve(lambda body: Reply('{"n": 1}' if body["model"] == "dear" else "No."))
    own = "tiers: [openai:cheap, {name: 'openai:dear'}]\n    concurrency: '1'\n    capabilities: write"
    rest = "providers:\n  openai: {concurrency: '4', rate: {calls: 100, per: 1m}}\n"
    rest += "adaptive: no\nwarm_up: off\nmax_queued: 50"
    team = load_team(write(tmp_path, "team.yaml", TEAM % (own, rest)))
    limits = team.providers["openai"]
    assert (limits.concurrency, limits.rate) == (4, Rate(100, 60))
    assert (team.adaptive, team.warm_up, team.max_queued, team.workers[0].concurrency) == (False, False, 50, 1)
    more = "capability: write\n    priority: '-1'\n  - {id: b, worker: writer, objective: Write the second.}"
    assert team.run("Go", plan=write(tmp_path, "plan.yaml", PLAN % more)).status == "succeeded"
    asked = [(each["model"], "second" in str(each["messages"])) for each in server.requests]
    assert asked == [("cheap", True), ("dear", True), ("cheap", False), ("dear", False)]


@pytest.mark.parametrize(
    ("own", "rest", "line", "said"),
    [
        ("concurrency: 0", "", 6, "concurrency must be"),
        ("tiers: [openai:a, opnai:b]", "", 6, "openai"),
        ("tiers: [openai:a, openai:b]\n    model: openai:c", "", 6, "takes no model"),
        ("tier: [openai:a]", "", 6, 'Did you mean "tiers"'),
        ("", "tiers: [openai:a]\nmodel: openai:b", 7, "takes no model"),
        ("", "max_queued: 0", 7, "max_queued must be"),
        ("", "adaptive: sometimes", 7, "true or false"),
        ("", "warm_up: 3", 7, "true or false"),
        ("", "providers: [openai]", 7, "must map each provider"),
        ("", "providers:\n  openai: 3", 8, "openai"),
        ("", "providers:\n  openai:\n    concurency: 3", 9, 'Did you mean "concurrency"'),
        ("", "providers:\n  openai:\n    rate: {calls: 5}\n    concurrency: -3", 10, "concurrency must be"),
        ("", "providers:\n  openai:\n    rate: 5", 9, "rate"),
    ],
)
def test_a_bad_team_file_is_refused_with_its_line(own, rest, line, said, tmp_path):
    with pytest.raises(ConfigError) as caught:
        load_team(write(tmp_path, "team.yaml", TEAM % (own, rest)))
    assert f"team.yaml:{line}: " in str(caught.value)
    assert said in str(caught.value)


def test_limits_for_an_unknown_provider_are_refused(tmp_path, serve):
    serve(lambda body: "Done.")
    team = load_team(write(tmp_path, "team.yaml", TEAM % ("model: openai:a", "providers: {opnai: {concurrency: 2}}")))
    with pytest.raises(ConfigError, match=r'no provider "opnai"\. Did you mean "openai"'):
        team.check(model="openai:a")


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("worker: writer\n    priority: high", 5, "whole number"),
        ("worker: writer\n    priority: 1.5", 5, "whole number"),
        ("worker: writer\n    priority: true", 5, "whole number"),
        ("worker: writer\n    priority: 99999999999", 5, "whole number"),
        ("worker: writer\n    estimate: -1", 5, "estimate"),
        ("worker: writer\n    capability: write", 5, "Keep one"),
        ("capability: wrote", 4, 'Did you mean "write"'),
        ("capability: ''", 4, "empty"),
    ],
)
def test_a_bad_plan_file_is_refused_with_its_line(text, line, said, tmp_path):
    team = load_team(write(tmp_path, "team.yaml", TEAM % ("capabilities: [write]", "")))
    with pytest.raises(ConfigError) as caught:
        team.run("Go", plan=write(tmp_path, "plan.yaml", PLAN % text))
    assert f"plan.yaml:{line}: " in str(caught.value)
    assert said in str(caught.value)
