"""A plan is checked against its team before anything runs."""

import json

import pytest

from chargehand import ConfigError, Supervisor, Worker, load_team, worker
from chargehand.testing import ScriptedModel


@worker
async def echo(task):
    return task.item


def task(id, **keys):
    return {"id": id, "worker": "echo", "objective": "Echo", **keys}


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ([], "at least one task"),
        (["a"], "must be a mapping"),
        ([task("a/b")], "can't be an id"),
        ([task("a", objective=" ")], "objective is empty"),
        ([task("a", scope=["../x"])], "inside the folder"),
        ([task("a", inputs={"x": object()})], "JSON data"),
        ([task("a", timeout=0)], "above zero"),
        ([task("a", for_each="")], "for_each is empty"),
        ([task("a", for_each="files")], "needs a folder"),
        ([task("list"), task("b", for_each="lst.items")], 'Did you mean "list"?'),
        ([task("a", for_each="b"), task("b", after="a")], "cycle"),
        ([task("a"), task("b", replaces="a")], "a task that has failed"),
        ([task("a"), task("b"), task("c")], "`max_tasks` is 2"),
    ],
)
def test_a_bad_plan(plan, cause):
    with pytest.raises(ConfigError) as caught:
        Supervisor("team", workers=[echo], max_tasks=2).run("Go", plan=plan)
    assert cause in str(caught.value)


def test_all_problems_are_reported_together():
    with pytest.raises(ConfigError) as caught:
        Supervisor("team", workers=[echo]).check(plan=[task("a", worker="eco"), task("b", after=["c"])])
    assert [line.partition(":")[0] for line in str(caught.value).splitlines()] == ['task "a"', 'task "b"']


def test_a_model_is_asked_for_each_list_that_a_task_fans_out_over():
    model = ScriptedModel([{"cats": ["Tom"]}, {"cats": ["Tom"], "dogs": ["Rex"]}])
    team = Supervisor("team", workers=[Worker("namer", model=model, evidence="off"), echo])
    plan = [
        task("pets", worker="namer", expected_output="Short names"),
        task("cat", for_each="pets.cats"),
        task("dog", for_each="pets.dogs"),
    ]
    assert team.run("Go", plan=plan).output == {"cat": ["Tom"], "dog": ["Rex"]}
    assert "Short names" in "".join(message.content for message in model.requests[0].messages)


def test_a_sentence_with_a_bar_is_not_a_list_of_choices():
    plan = [task("a", expected_output="One row of a table, with | between its cells")]
    assert Supervisor("team", workers=[echo]).run("Go", plan=plan).status == "succeeded"


def test_json_files_may_name_their_schema(tmp_path):
    named = {"$schema": "schema.json"}
    (tmp_path / "team.json").write_text(json.dumps({**named, "workers": {"echo": {"person": True}}}))
    (tmp_path / "plan.json").write_text(json.dumps({**named, "tasks": [task("a")]}))
    result = load_team(tmp_path / "team.json").run("Go", plan=tmp_path / "plan.json")
    assert [each.task for each in result.waiting] == ["a"]
