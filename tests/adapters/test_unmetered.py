"""Usage is never shown as complete when a worker reported none."""

import json
import subprocess
from typing import TypedDict

import pytest
from langgraph.graph import StateGraph
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

from chargehand import Budget, Runs, Supervisor, Worker
from tests import warm
from tests.adapters.kit import error, run
from tests.adapters.remote_agent import RemoteAgent
from tests.servers import ChatServer, Reply

NOTICE = 'No cap on tokens, money or calls holds for worker "w"'


def test_the_result_names_the_workers_that_ran_and_no_others():
    workers = [Worker(name, command="echo hi") for name in ("used", "unused")]
    inner = Supervisor("inner", workers=[Worker("deep", command="echo hi")])
    plan = [{"id": name, "worker": name, "objective": "Do it"} for name in ("used", "inner")]
    result = Supervisor("t", workers=[*workers, inner]).run("Go", id="a", plan=plan)
    assert result.unmetered == Runs().show("a").unmetered == ("inner/deep", "used")
    assert result.warnings == ()


def test_a_remote_agent_is_named():
    with RemoteAgent(streaming=True, binding="JSONRPC") as remote:
        assert run(Worker("w", a2a=remote.url), "echo hi").unmetered == ("w",)


def test_an_agent_is_named_only_if_it_reported_nothing():
    class State(TypedDict):
        text: str

    graph = StateGraph(State).add_node("own_client", lambda state: {"text": "hi"}).set_entry_point("own_client")
    workers = [Worker("graph", agent=graph), Worker("counted", agent=Agent(TestModel()))]
    plan = [{"id": each.name, "worker": each.name, "objective": "Do it"} for each in workers]
    assert Supervisor("t", workers=workers).run("Go", plan=plan).unmetered == ("graph",)


@pytest.mark.parametrize(
    ("keywords", "options", "warned"),
    [
        ({}, {"budget": Budget(usd=1)}, True),
        ({"budget": Budget(calls=1)}, {}, True),
        ({}, {"budget": Budget(seconds=600)}, False),
    ],
)
def test_a_run_with_a_cap_says_so_before_any_task_starts(keywords, options, warned):
    updates = []
    result = run(Worker("w", command="echo hi", **keywords), watch=updates.append, **options)
    before = updates[: [each.kind for each in updates].index("task.started")]
    assert any(NOTICE in each.message for each in before) == any(NOTICE in each for each in result.warnings) == warned


def test_a_cap_on_a_task_is_warned_of_too():
    assert NOTICE in run(Worker("w", command="echo hi"), packet={"budget": {"tokens": 5}}).warnings[0]


def test_every_command_that_prints_usage_names_them(tmp_path):
    (tmp_path / "team.yaml").write_text("workers: {w: {command: echo hi}}")
    (tmp_path / "cases.yaml").write_text("- {goal: Go, exact: hi}")

    def printed(*args):
        done = subprocess.run([*warm.command(), *args], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    for args in (
        ("run", "team.yaml", "Go", "--id", "a"),
        ("show", "a"),
        ("show", "a", "--trace"),
        ("list",),
        ("stats",),
        ("compare", "a", "a"),
        ("compare", "a", "--task", "w"),
        ("eval", "team.yaml", "cases.yaml"),
    ):
        assert 'worker "w" went unmetered' in printed(*args), args
    assert json.loads(printed("list", "--json"))[0]["unmetered"] == ["w"]


def test_only_the_start_of_a_remote_agents_error_is_read(monkeypatch):
    from tests import servers

    monkeypatch.setattr(servers._Handler, "do_GET", servers._Handler.do_POST, raising=False)
    with ChatServer(lambda _: Reply(status=503, body=[b"Down. " * 50_000, 600])) as server:
        kind, _, message = error(run(Worker("w", a2a=server.origin, attempts=1)))
    assert kind == "error" and "503" in message
