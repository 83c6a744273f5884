"""Breakers, rates, and the shared wait after a 429."""

import threading

from chargehand import Breaker, Rate, tool, worker
from chargehand.contracts.messages import ModelError
from chargehand.testing import ScriptedModel, call
from tests.servers import Reply
from tests.supervision.kit import agent, by_id, kinds, last, noting, task, tasks, team

DOWN = ModelError("unavailable", "down")


def times(updates, kind):
    return [each.at for each in updates if each.kind == kind]


def test_an_open_model_breaker_sends_tasks_straight_to_the_fallback():
    down = ScriptedModel({"": DOWN}, name="down", breaker=Breaker(2, 600))
    supervisor = team(agent(down, fallback_models=[ScriptedModel({"": "ok"})]), concurrency=1)
    assert (supervisor.run("Go", plan=tasks(6, "agent")).status, len(down.requests)) == ("succeeded", 2)


def test_a_half_open_breaker_lets_one_call_through_and_closes_if_it_succeeds():
    updates = []
    model = ScriptedModel([DOWN] * 4 + ["ok"] * 4, breaker=Breaker(4, 0.1))
    assert team(agent(model)).run("Go", plan=tasks(4, "agent"), watch=updates.append).status == "succeeded"
    story = [each.message if each.kind == "breaker.moved" else each.kind for each in updates]
    story = [each for each in story if each.startswith("model")]
    assert story[4:8] == ["model:scripted is open", "model:scripted is half-open", "model.called", "model.replied"]


def test_a_run_ends_when_its_model_never_comes_back():
    model = ScriptedModel({"": DOWN}, breaker=Breaker(2, 0.02))
    result = team(agent(model), concurrency=2).run("Go", plan=tasks(20, "agent"))
    assert result.status == "failed" and len(model.requests) < 20
    assert "circuit_open" in {each.error.kind for each in result.tasks}


def test_an_open_worker_breaker_sends_tasks_to_the_fallback_worker():
    ran = []
    shaky = noting(ran, "shaky", {"t0", "t1"}, attempts=1, breaker=Breaker(2, 600), fallback=["note"])
    result = team(shaky, noting([]), concurrency=1).run("Go", plan=tasks(5, "shaky"))
    assert (result.status, ran, {each.worker for each in result.tasks}) == ("succeeded", ["t0", "t1"], {"note"})


def test_an_open_worker_breaker_serves_the_last_good_result_marked_as_stale():
    prices = iter([42])

    @worker(backoff=0, breaker=Breaker(1, 600, last_good=True))
    async def quote(task):
        return next(prices)

    same = {"objective": "Quote ACME"}
    result = team(quote, concurrency=1).run("Go", plan=[task("a", "quote") | same, task("b", "quote") | same])
    assert [(each.output, each.stale) for each in result.tasks] == [(42, False), (42, True)]


def test_an_open_tool_breaker_calls_the_fallback_and_says_so():
    tried = []

    @tool(effect="read")
    async def mirror(name: str) -> str:
        return f"{name} from the mirror"

    @tool(effect="read", breaker=Breaker(2, 600), fallback=mirror)
    async def fetch(name: str) -> str:
        tried.append(name)
        raise OSError("down")

    model = ScriptedModel([*(call("fetch", name=name) for name in "abc"), last])
    told = team(agent(model, fetch)).run("Go", plan=[task("a", "agent")]).output["a"]
    assert tried == ["a", "b"]
    assert told == ("[From mirror, as fetch is failing.]\nc from the mirror")


def test_an_open_tool_breaker_serves_the_last_good_result_marked_as_stale():
    prices = iter(["42"])

    @tool(effect="read", breaker=Breaker(1, 600, last_good=True))
    async def quote() -> str:
        return next(prices)

    result = team(agent(ScriptedModel([*[call("quote")] * 3, last]), quote)).run("Go", plan=[task("a", "agent")])
    assert result.output["a"].startswith("[STALE") and result.output["a"].endswith("42")
    assert "stale" in result.warnings[0]


def assert_within(starts, calls, per):
    assert len(starts) == 6
    assert all(later - earlier >= per - 1e-6 for earlier, later in zip(starts, starts[calls:], strict=False))


def test_a_models_rate_is_shared_by_all_tasks():
    updates = []
    model = ScriptedModel({"": "ok"}, rate=Rate(2, 0.1))
    team(agent(model)).run("Go", plan=tasks(6, "agent"), watch=updates.append)
    assert_within(times(updates, "model.called"), 2, 0.1)


def test_a_workers_rate_is_shared_by_all_tasks():
    updates = []
    team(noting([], rate=Rate(2, 0.1))).run("Go", plan=tasks(6, "note"), watch=updates.append)
    assert_within(times(updates, "task.started"), 2, 0.1)


def test_a_tools_rate_is_shared_by_all_tasks():
    @tool(effect="read", rate=Rate(2, 0.1))
    async def look() -> str:
        return "seen"

    updates = []
    model = ScriptedModel(lambda request: "ok" if last(request) == "seen" else call("look"))
    team(agent(model, look)).run("Go", plan=tasks(6, "agent"), watch=updates.append)
    assert_within(times(updates, "tool.called"), 2, 0.1)


def test_after_a_429_all_tasks_share_one_wait_and_lose_no_attempt(serve):
    together, updates = threading.Barrier(4), []

    def respond(_):
        if len(server.requests) > 4:
            return "ok"
        together.wait(60)
        return Reply("Slow down", status=429, headers={"retry-after": "0.5"})

    server, model = serve(respond)
    result = team(agent(model, attempts=1), concurrency=4).run("Go", plan=tasks(8, "agent"), watch=updates.append)
    assert (result.status, len(server.requests)) == ("succeeded", 12)
    assert min(times(updates, "model.called")[4:]) >= times(updates, "provider.held")[0] + 0.5 - 1e-6


def test_a_429_that_asks_for_an_hour_pauses_the_run(serve):
    replies = iter([Reply("Slow down", status=429, headers={"retry-after": "3600"}), "ok"])
    supervisor = team(agent(serve(lambda _: next(replies))[1]))
    assert kinds(supervisor.run("Go", id="r", plan=[task("a", "agent")])) == ["quota"]
    assert by_id(supervisor.resume("r"))["a"].output == "ok"
