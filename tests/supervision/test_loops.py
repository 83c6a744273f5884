"""Going round in circles is noticed in code, and ends in a replan and then a stop."""

import itertools

from chargehand import tool
from chargehand.testing import ScriptedModel, call
from tests.supervision.kit import agent, by_id, last, noting, task, team


def test_the_same_call_with_the_same_result_ends_the_task_and_brings_a_review():
    @tool(effect="read")
    async def look() -> str:
        return "nothing"

    model, boss = ScriptedModel({"": call("look")}), ScriptedModel({"": {"tasks": []}})
    result = team(agent(model, look), model=boss).run("Go", plan=[task("a", "agent")])
    assert (result.status, result.tasks[0].error.kind, len(model.requests)) == ("failed", "loop", 4)
    assert "same tool call" in last(boss.requests[0])


def test_polling_that_makes_progress_is_not_a_loop():
    ticks = itertools.count()

    @tool(effect="read")
    async def poll() -> int:
        return next(ticks)

    model = ScriptedModel([*[call("poll")] * 6, last])
    assert team(agent(model, poll)).run("Go", plan=[task("a", "agent")]).output == {"a": "5"}


def test_a_supervisor_that_delegates_the_same_task_again_and_again_is_stopped():
    ran, numbers = [], itertools.count()

    def again(request):
        if "you write a plan" not in request.messages[0].content:
            return "The answer."
        return {"tasks": [task(f"t{next(numbers)}", "note", objective="Count.")], "review": True}

    result = team(noting(ran), model=ScriptedModel(again), max_replans=50).run("Go")
    assert (ran, {each.output for each in result.tasks}, len(result.tasks)) == (["t0"], {"t0"}, 3)
    assert (result.status, result.error.kind) == ("partial", "max_replans")


def test_workers_that_pass_a_task_back_and_forth_meet_the_hop_limit():
    ran = []
    ping = noting(ran, "ping", {"a"}, attempts=1, fallback=["pong"])
    pong = noting(ran, "pong", {"a"}, attempts=1, fallback=["ping"])
    result = team(ping, pong, max_hops=4).run("Go", plan=[task("a", "ping")])
    assert (result.status, len(ran)) == ("failed", 5)


def test_reviews_that_keep_replacing_a_task_meet_the_hop_limit():
    ran = []
    boss = ScriptedModel([{"tasks": [task(new, "note", replaces=old)]} for old, new in ("ab", "bc")])
    supervisor = team(noting(ran, failing=set("abc"), attempts=1), model=boss, max_hops=1, max_replans=9)
    result = supervisor.run("Go", plan=[task("a", "note")])
    assert (ran, by_id(result)["c"].error.kind) == (["a", "b"], "loop")
