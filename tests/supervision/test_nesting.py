"""A tree of teams has one budget and one stream, and a child never has more than its parent."""

import pytest

from chargehand import Budget, ConfigError, Runs, Supervisor, tool, worker
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from tests.supervision.kit import agent, by_id, kinds, last, noting, task, tasks, team


def nest(member, plan, name="inner", **settings):
    return Supervisor(name, workers=[member], plan=plan, **settings)


@tool(effect="read")
async def look() -> str:
    return "seen"


async def test_a_nested_workers_progress_cost_and_tool_calls_are_in_the_stream_and_the_totals():
    inner = nest(agent(ScriptedModel([call("look"), last]), look), [task("x", "agent")])
    updates = [each async for each in team(inner).stream("Go", id="r", plan=[task("sub", "inner")])]

    nested = [each for each in updates if each.task == "sub/x"]
    assert {"task.started", "model.called", "tool.called", "task.succeeded"} <= {each.kind for each in nested}
    result = updates[-1].result
    assert result.usage.tokens == sum(each.usage.tokens for each in nested if each.kind == "model.replied") > 0
    assert result.output == {"sub": {"x": "seen"}}
    assert ("tool", "seen") in Runs().transcript("r", "sub/x")


def test_nested_teams_draw_on_the_runs_one_budget():
    model = ScriptedModel({"": "ok"})
    supervisor = team(nest(agent(model), tasks(3, "agent")))
    paused = supervisor.run("Go", id="r", plan=tasks(3, "inner"), budget=Budget(calls=4))
    assert (kinds(paused), len(model.requests)) == (["budget"], 4)
    assert (supervisor.resume("r", budget=Budget(calls=9)).status, len(model.requests)) == ("succeeded", 9)


def test_teams_that_wait_for_their_children_hold_no_slot():
    supervisor = team(nest(nest(noting([]), tasks(2, "note"), "leaf"), tasks(2, "leaf")), concurrency=1)
    assert supervisor.run("Go", plan=tasks(2, "inner")).status == "succeeded"


def test_a_child_cannot_use_a_tool_that_its_parent_was_denied():
    wiped = []

    @tool
    async def wipe() -> str:
        wiped.append(1)

    model = ScriptedModel([call("wipe"), last])
    inner = nest(agent(model, look, wipe), [task("x", "agent", allowed_tools=["look", "wipe"])])
    result = team(inner).run("Go", plan=[task("sub", "inner", allowed_tools=["look"])])
    assert ([spec.name for spec in model.requests[0].tools], wiped) == (["look"], [])
    assert 'no tool "wipe"' in by_id(result)["sub/x"].output


def test_a_child_cannot_widen_its_parents_scope(tmp_path):
    (folder := tmp_path / "docs").mkdir()
    (folder / "open.txt").write_text("common knowledge")
    (folder / "closed.txt").write_text("the combination")
    model = ScriptedModel([[call("read_file", path="open.txt"), call("read_file", path="closed.txt")], "done"])
    inner = nest(agent(model, files(folder)), [task("x", "agent", scope=["*.txt"])])
    team(inner).run("Go", plan=[task("sub", "inner", scope=["open.txt"])])
    told = str(model.requests[-1].messages)
    assert "common knowledge" in told and "the combination" not in told


def test_depth_is_capped_before_anything_runs():
    deep = nest(nest(nest(noting([]), None, "d"), None, "c"), None, "b")
    with pytest.raises(ConfigError, match="max_depth"):
        team(deep).run("Go", plan=[task("a", "b")])
    assert Runs().list() == []


def test_total_tasks_are_capped_for_the_whole_tree():
    @worker
    async def many(task):
        return {"all": list(range(10))}

    inner = nest(many, [task("l", "many"), task("each", "many", for_each="l.all")])
    result = team(inner, max_tasks=30).run("Go", plan=tasks(5, "inner"))
    assert result.status == "partial" and len(result.tasks) <= 30
    assert any("max_tasks" in each.error.message for each in result.dead)
