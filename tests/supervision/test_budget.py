"""Caps hold however many calls are in flight, and a run that meets one waits with what it has."""

import asyncio
import json
import re

import pytest

from chargehand import Budget, ConfigError, Price, Worker, tool, worker
from chargehand.contracts.limits import cap_reached
from chargehand.testing import ScriptedModel, call, crash_after
from tests.servers import Reply
from tests.supervision.kit import agent, by_id, forever, kinds, noting, statuses, task, tasks, team


@pytest.mark.parametrize(("name", "cap"), [("tokens", 10_000), ("usd", 15.0), ("calls", 20)])
def test_fifty_parallel_workers_never_take_a_run_past_its_cap(serve, name, cap):
    charged = []

    def respond(body):
        limit = body.get("max_completion_tokens") or body["max_tokens"]
        charged.append(usage := (len(json.dumps(body["messages"])) // 3, limit))
        return Reply("ok", usage=usage, delay=0.05)

    server, model = serve(respond)
    supervisor = team(agent(model), concurrency=50)
    paused = supervisor.run("Go", id="r", plan=tasks(50, "agent"), budget=Budget(**{name: cap}))

    read, written = map(sum, zip(*charged, strict=True))
    spent = {"tokens": read + written, "usd": Price(1000, 2000).of(read, written), "calls": len(charged)}
    assert 0.8 * cap < spent[name] <= cap and server.peak > 1
    assert (kinds(paused), len(paused.output)) == (["budget"], len(charged))
    assert ("tokens" in paused.waiting[0].message) == (name != "calls")
    assert (paused.usage.tokens, paused.usage.usd) == (spent["tokens"], pytest.approx(spent["usd"]))

    assert supervisor.resume("r", budget=Budget(**{name: cap * 10})).status == "succeeded"
    assert len(charged) == 50


@pytest.mark.parametrize("budget", [Budget(tokens=4000), Budget(usd=0.004), Budget(calls=3)], ids=repr)
def test_a_task_over_its_own_budget_fails_and_the_others_go_on(budget):
    @tool(effect="read")
    async def page(number: int) -> str:
        return "words " * 100

    model = ScriptedModel(lambda request: call("page", number=len(request.messages)), price=Price(1, 1))
    plan = [task("a", "agent", budget=budget), task("b", "note")]
    result = team(agent(model, page), noting([])).run("Go", plan=plan)
    assert (statuses(result), by_id(result)["a"].error.kind) == ({"a": "failed", "b": "succeeded"}, "budget")
    assert 0 < result.usage.tokens <= 4000 and len(model.requests) <= (budget.calls or 20)


def test_a_tasks_time_budget_covers_all_its_attempts():
    [ended] = team(worker(forever, timeout=0.1, attempts=50, backoff=0, budget=Budget(seconds=0.25))).run("Go").tasks
    assert ended.error.kind == "budget" and ended.attempts <= 3


def test_a_resume_keeps_the_caps_that_it_does_not_replace():
    model = ScriptedModel({"": "ok"})
    supervisor = team(agent(model))
    supervisor.run("Go", id="r", plan=tasks(5, "agent"), budget=Budget(calls=2))
    assert (kinds(supervisor.resume("r", budget=Budget(tokens=10**6))), len(model.requests)) == (["budget"], 2)


def test_a_cap_in_dollars_is_refused_where_the_price_is_unknown():
    with pytest.raises(ConfigError, match="price"):
        team(agent(ScriptedModel([]))).run("Go", plan=tasks(1, "agent"), budget=Budget(usd=1))


def test_a_very_cheap_call_that_does_not_fit_is_not_called_free():
    model = ScriptedModel([], price=Price(0.001, 0.001))
    [reason] = team(agent(model)).run("Go", plan=tasks(1, "agent"), budget=Budget(usd=1e-8)).waiting
    assert re.search(r"tokens, \$0\.00000+[1-9]\d?\)", reason.message), reason.message


def test_a_call_lost_in_a_crash_counts_as_spent():
    supervisor = team(agent(ScriptedModel({"": "ok"}, max_output_tokens=1000)))
    with crash_after(2):
        supervisor.run("Go", id="r", plan=tasks(1, "agent"))
    assert supervisor.resume("r").usage.output_tokens == 1000 + 1


def test_when_the_quota_runs_out_at_task_90_of_100_a_resume_runs_ten(serve):
    credit, served = iter(range(90)), []

    def respond(body):
        if next(credit, None) is None:
            return Reply("insufficient_quota", status=429)
        served.append(body["messages"][-1]["content"])
        return "ok"

    server, model = serve(respond)
    supervisor = team(agent(model))
    paused = supervisor.run("Go", id="r", plan=tasks(100, "agent"))
    assert (paused.status, kinds(paused), len(paused.output)) == ("waiting", ["quota"], 90)

    credit, before = iter(range(90)), len(server.requests)
    assert supervisor.resume("r").status == "succeeded"
    assert (len(server.requests) - before, len(set(served))) == (10, 100)


@pytest.mark.parametrize("caps", [{"tokens": 10}, {"usd": 1e-7}, {"calls": 1}, {"calls": 2}, {"seconds": 0.05}])
@pytest.mark.parametrize("by", ["model", "function"])
def test_a_wait_for_budget_tells_which_cap_was_reached_whatever_else_it_says(caps, by):
    async def slow(request):
        await asyncio.sleep(0.06)
        return "done"

    async def spend(task):
        task.spend(20, usd=0.5)
        return await slow(task)

    model = ScriptedModel(slow, price=Price(1, 1))
    doer = agent(model, name="seconds") if by == "model" else Worker("seconds", function=spend)
    result = team(doer, concurrency=1).run("Go", plan=tasks(4, "seconds"), budget=Budget(**caps))
    assert [cap_reached(each.message) for each in result.waiting] == list(caps)
