import asyncio
import os
from contextlib import aclosing
from dataclasses import dataclass
from datetime import date

import pytest

from chargehand import Budget, Cannot, ConfigError, Packet, Plan, Runs, Supervisor, Task, Worker, worker
from chargehand.testing import ScriptedModel
from tests.agent.scripts import statuses, task
from tests.servers import ChatServer


@worker
async def echo(task):
    """Returns its objective."""
    return task.objective


def test_a_function_worker_reads_its_task_in_a_process_of_its_own():
    @worker
    def look(task):
        """Reports."""
        return [task.id, task.objective, task.inputs, task.attempt, task.item, task.results, os.getpid()]

    plan = Plan([task("x", "echo"), Packet(id="y", worker="look", objective="see", inputs={"n": 1}, after=["x"])])
    *seen, pid = Supervisor("team", workers=[echo, look]).run("goal", plan=plan).output["y"]
    assert seen == ["y", "see", {"n": 1}, 1, None, {"x": "do x"}]
    assert pid != os.getpid()


async def test_a_function_worker_can_be_called_directly():
    assert await echo(Task(objective="hello")) == "hello"


def test_a_lone_function_worker_needs_no_plan_and_no_model():
    assert Supervisor("team", workers=[echo]).run("the goal").output == "the goal"


@dataclass
class Due:
    on: date


@pytest.mark.parametrize(
    ("value", "output", "error"),
    [
        (Due(date(2030, 1, 2)), {"on": "2030-01-02"}, None),
        (None, None, None),
        ("half \ud800 a pair", None, "invalid_output"),
        (object(), None, "invalid_output"),
        (Cannot("closed today"), None, "cannot"),
    ],
    ids=["dataclass", "none", "surrogate", "not data", "cannot"],
)
def test_what_a_function_returns_becomes_data_or_a_named_failure(value, output, error):
    @worker
    async def give(task):
        """Returns or raises."""
        if isinstance(value, Exception):
            raise value
        return value

    [only] = Supervisor("team", workers=[give]).run("goal").tasks
    assert (only.output, only.error and only.error.kind, only.attempts) == (output, error, 1)


def test_a_fast_branch_does_not_wait_for_an_unrelated_slow_one():
    fast_is_done = asyncio.Event()

    @worker(timeout=5, attempts=1)
    async def step(task):
        """The slow task ends only once the other chain has."""
        if task.id == "slow":
            await fast_is_done.wait()
        if task.id == "fast2":
            fast_is_done.set()

    plan = [task("slow", "step"), task("fast1", "step"), task("fast2", "step", after=["fast1"])]
    assert Supervisor("team", workers=[step]).run("goal", plan=plan).status == "succeeded"


def test_with_one_slot_the_longest_remaining_path_goes_first():
    order = []

    @worker
    async def note(task):
        """Notes its turn."""
        order.append(task.id)

    plan = [
        task("mid", "note", estimate=5),
        task("head", "note", estimate=1),
        task("tail", "note", estimate=9, after=["head"]),
    ]
    Supervisor("team", workers=[note], concurrency=1).run("goal", plan=plan)
    assert order == ["head", "tail", "mid"]


async def test_the_blocking_call_works_inside_a_running_loop():
    assert Supervisor("team", workers=[echo]).run("as in a notebook").output == "as in a notebook"


async def test_a_stream_tells_each_step_and_ends_with_the_result():
    plan = [task("x", "echo"), task("y", "echo", after=["x"])]
    updates = [each async for each in Supervisor("team", workers=[echo]).stream("goal", id="s", plan=plan)]
    told = [(each.kind, each.task) for each in updates if each.kind != "task.added"]
    assert told == [
        ("run.started", None),
        ("task.started", "x"),
        ("task.succeeded", "x"),
        ("task.started", "y"),
        ("task.succeeded", "y"),
        ("run.ended", None),
        ("result", None),
    ]
    assert ({each.run for each in updates}, updates[-1].result.output) == ({"s"}, {"y": "do y"})


async def test_a_stream_that_is_closed_early_leaves_a_run_to_resume():
    @worker
    async def stall(task):
        """Hangs the first time."""
        await asyncio.sleep(60 if task.attempt == 1 else 0)

    team = Supervisor("team", workers=[stall])
    async with aclosing(team.stream("goal", id="s")) as updates:
        async for update in updates:
            if update.kind == "task.started":
                break
    assert Runs().show("s").status == "waiting"
    assert statuses(await team.aresume("s")) == {"stall": "succeeded"}


def test_an_id_is_used_once_and_an_ended_run_resumes_to_the_same_result():
    team = Supervisor("team", workers=[echo])
    first = team.run("goal", id="once")
    with pytest.raises(ConfigError, match="already exists"):
        team.run("other", id="once")
    assert team.resume("once") == first


@pytest.mark.parametrize(
    ("named", "used"),
    [("worker run team env", "worker"), ("run team env", "run"), ("team env", "team"), ("env", "env")],
)
def test_the_model_is_the_worker_s_then_the_run_s_then_the_team_s_then_the_default(named, used, monkeypatch):
    models = {each: f"openai:{each}" for each in named.split()}
    with ChatServer(lambda body: "ok") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("CHARGEHAND_MODEL", models["env"])
        team = Supervisor(
            "team", workers=[Worker("a", "Does a.", model=models.get("worker"))], model=models.get("team")
        )
        assert team.run("goal", plan=[task("x")], model=models.get("run")).status == "succeeded"
    assert [request["model"] for request in server.requests] == [used]


def test_a_key_in_the_environment_chooses_no_model_and_a_refused_run_leaves_nothing(monkeypatch):
    with ChatServer(lambda body: "ok") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "made-up-for-this-test")
        with pytest.raises(ConfigError, match="No model is named"):
            Supervisor("team", workers=[Worker("a", "Does a.")]).run("goal")
    assert (server.requests, list(Runs().list())) == ([], [])


def test_a_written_plan_with_no_team_model_is_neither_reviewed_nor_synthesized():
    model = ScriptedModel(["one", {"cannot": "no"}])
    team = Supervisor("team", workers=[Worker("a", "Does a.", model=model)], concurrency=1)
    result = team.run("goal", plan=[task("x"), task("y")])
    assert (result.status, result.output, len(model.requests)) == ("partial", {"x": "one"}, 2)


@pytest.mark.parametrize(
    ("goal", "options", "error"),
    [
        (" ", {}, "goal"),
        ("goal", {"id": "two\nlines"}, "id"),
        ("goal", {"budget": 5}, "Budget"),
        ("goal", {"bugdet": None}, 'Did you mean "budget"'),
        ("goal", {"files": "no/such/folder"}, "no folder"),
        ("goal", {"model": "opnai:x"}, "openai"),
    ],
)
def test_a_bad_call_raises_before_anything_runs(goal, options, error):
    with pytest.raises(ConfigError, match=error):
        Supervisor("team", workers=[echo]).run(goal, **options)
    assert not Runs().list()


def test_check_refuses_a_money_cap_that_a_run_would():
    team = Supervisor("team", workers=[echo], model=ScriptedModel([]), budget=Budget(usd=1))
    with pytest.raises(ConfigError, match="price"):
        team.check()


def test_resume_keeps_the_recorded_plan_whatever_became_of_its_file(tmp_path):
    (tmp_path / "plan.yaml").write_text("tasks: [{id: x, worker: echo, objective: hello}]")
    team = Supervisor("team", workers=[echo], plan=tmp_path / "plan.yaml", approve_plan=True)
    team.run("goal", id="r")
    (tmp_path / "plan.yaml").write_text("tasks: [")
    Runs().approve("r")
    assert team.resume("r").output == {"x": "hello"}
    assert ("output", '"hello"') in Runs().transcript("r", "x")


def test_with_supervise_off_the_runs_model_does_the_work_and_writes_no_answer():
    model = ScriptedModel(["one", "two"])
    team = Supervisor("team", workers=[Worker("a")], supervise=False, concurrency=1)
    plan = [{"id": id, "worker": "a", "objective": id} for id in "xy"]
    assert team.run("goal", plan=plan, model=model).output == {"x": "one", "y": "two"}
    with pytest.raises(ConfigError, match="needs a written plan"):
        team.run("goal", model=model)


def test_a_blocking_run_closes_the_async_generators_that_its_workers_left_open():
    closed, kept = [], []

    async def rows():
        try:
            yield 1
        finally:
            closed.append("rows")

    async def first(task):
        kept.append(rows())
        return await anext(kept[0])

    assert Supervisor("t", workers=[Worker("first", function=first)]).run("Go").output == 1
    assert closed == ["rows"]
