"""Subscribers get a task for each event, and the plan never waits for them."""

import asyncio

import pytest

from chargehand import Budget, Runs, Supervisor, Worker, tool, worker
from chargehand.testing import ScriptedModel, call, crash_after
from chargehand.tools import files
from tests.supervision.kit import agent, by_id, forever, kinds, last, noting, statuses, task, tasks, team, until

CHAIN = [task("a", "note"), task("b", "note", after=["a"])]


def subscriber(heard, on="task.succeeded", name="hear", then=None, **settings):
    async def hear(task):
        heard.append(task.event)
        return await then(task) if then else f"after {task.event['task']}"

    return worker(hear, name=name, on=on, **{"backoff": 0, **settings})


def extras(result):
    return [each for each in result.tasks if each.trigger]


def shout(task):
    return [task.event["output"].upper(), task.item]


def test_each_event_gives_one_task_whose_output_is_in_the_result_and_not_in_the_answer():
    heard = []
    result = team(noting([]), subscriber(heard)).run("Go", plan=CHAIN)
    assert (result.status, result.output) == ("succeeded", {"b": "b"})
    assert {"kind": "task.succeeded", "task": "a", "worker": "note", "message": "", "output": "a"} in heard
    told = [(each.id, each.trigger, each.source, each.output) for each in extras(result)]
    assert told == [("@hear:1", "task.succeeded", "a", "after a"), ("@hear:2", "task.succeeded", "b", "after b")]


def test_a_pool_process_hears_of_each_item_and_not_of_the_fan():
    async def three(task):
        return [1, 2, 3]

    plan = [task("list", "three"), task("each", "note", for_each="list")]
    result = team(worker(three), noting([]), worker(shout, on="task.succeeded:note")).run("Go", plan=plan)
    assert sorted(each.output for each in extras(result)) == [["EACH[0]", 1], ["EACH[1]", 2], ["EACH[2]", 3]]


def test_failures_retries_skips_and_the_runs_end_are_events():
    heard, topics = [], ["task.failed", "task.retrying", "task.skipped", "run.failed", "run.succeeded"]
    team(noting([], failing="a", attempts=2), subscriber(heard, topics)).run("Go", plan=CHAIN)
    assert {(each["kind"], each["task"]) for each in heard if "a broke" in each["message"]} == {
        ("task.retrying", "a"),
        ("task.failed", "a"),
        ("run.failed", ""),
    }
    assert sorted(each["kind"] for each in heard) == ["run.failed", "task.failed", "task.retrying", "task.skipped"]


def test_one_worker_with_subscribers_needs_no_model_and_they_can_have_its_answer():
    heard = []
    result = team(subscriber(heard, "run.succeeded"), noting([])).run("Go")
    assert (result.output, [each["output"] for each in heard]) == ("note", ["note"])


def test_a_nested_teams_request_is_heard_of_before_the_run_waits():
    heard = []
    inner = Supervisor("inner", workers=[Worker("boss", person=True)])
    result = team(inner, subscriber(heard, "request.opened")).run("Go", plan=[task("in", "inner")])
    assert [(each["task"], each["request"]) for each in heard] == [("in/boss", result.waiting[0].id)]


def test_a_nested_teams_subscriber_outlives_its_team_and_the_outer_team_can_name_its_workers():
    inside, outside = [], []
    inner = Supervisor("inner", workers=[noting([]), subscriber(inside)])
    supervisor = team(inner, subscriber(outside, "task.succeeded:inner/note", "outer"), concurrency=1)
    assert supervisor.run("Go", plan=[task("in", "inner")]).status == "succeeded"
    assert [each["task"] for each in inside] == [each["task"] for each in outside] == ["in/note"]


@pytest.mark.parametrize(("slots", "share"), [(1, 0), (3, 0), (4, 1), (8, 2)])
def test_slow_subscribers_hold_up_no_answer_and_stay_within_concurrency(slots, share):
    busy, seen = set(), []

    async def linger(task):
        await until(lambda: len(Runs().show("r").output) > slots)

    def counted(name, work, **settings):
        async def run(task):
            busy.add(task.id)
            seen.append((name, len(busy), sum(id.startswith("@") for id in busy)))
            await work(task)
            busy.remove(task.id)

        return worker(run, name=name, **settings)

    async def gate(task):
        """Its first attempt leaves every slot free for the time of a back-off."""
        if task.attempt == 1:
            raise RuntimeError("not yet")

    wide = [task(f"w{number}", "wide", after=["g"]) for number in range(slots + 1)]
    plan = [*tasks(3, "note"), task("g", "gate", after=["t0", "t1", "t2"]), *wide]
    hear = counted("hear", linger, on="task.succeeded:note")
    workers = [noting([]), worker(gate, backoff=0.05), counted("wide", lambda task: asyncio.sleep(0.01)), hear]
    result = team(*workers, concurrency=slots).run("Go", id="r", plan=plan)
    assert set(statuses(result).values()) == {"succeeded"}
    assert max(running for _, running, _ in seen) == slots
    assert max(heard for name, _, heard in seen if name == "wide") == share


def test_with_one_slot_subscribers_have_it_while_the_plan_waits_for_a_person():
    heard = []
    supervisor = team(Worker("boss", person=True), subscriber(heard, "request.opened"), concurrency=1)
    result = supervisor.run("Go", plan=tasks(2, "boss"))
    assert [each["request"] for each in heard] == [each.id for each in result.waiting] == ["r1", "r2"]


def test_ready_tasks_of_the_plan_go_first():
    order = []
    team(noting(order), subscriber(order), concurrency=1).run("Go", plan=tasks(3, "note"))
    assert order[:3] == ["t0", "t1", "t2"]
    assert len(order) == 6


def test_a_failure_is_a_dead_letter_that_retry_runs_again_with_nothing_else():
    ran, broken = [], [True]

    async def flaky(task):
        if broken and task.event["task"] == "a":
            raise RuntimeError("down")

    supervisor = team(noting(ran), subscriber([], then=flaky), strategy="one_for_all")
    result = supervisor.run("Go", id="r", plan=CHAIN)
    assert (result.status, result.output, result.error, result.coverage.failed) == ("succeeded", {"b": "b"}, None, ())
    assert [(each.source, each.attempts) for each in result.dead] == [("a", 3)]
    broken.clear()
    Runs().retry("r")
    result = supervisor.resume("r")
    assert (result.status, result.dead, len(extras(result)), ran) == ("succeeded", (), 2, ["a", "b"])


def test_a_subscribers_success_does_not_make_a_failed_run_partial():
    assert team(noting([], failing="a"), subscriber([], "task.failed")).run("Go", plan=CHAIN).status == "failed"


def test_subscribers_set_each_other_off_only_by_name_and_up_to_the_hop_limit():
    echoes, others = [], []
    echo = subscriber(echoes, ["task.succeeded:note", "task.succeeded:hear"])
    result = team(noting([]), echo, subscriber(others, name="other"), max_hops=2).run("Go")
    assert ([each["worker"] for each in echoes], len(others)) == (["note", "hear"], 1)
    assert "`max_hops` sets the limit" in result.warnings[0]


@pytest.mark.parametrize("commits", [2, 3])
def test_two_that_set_each_other_off_stop_at_the_hop_limit_across_a_crash(commits):
    ping = subscriber([], ["task.succeeded:note", "task.succeeded:pong"], "ping")
    supervisor = team(noting([]), ping, subscriber([], "task.succeeded:ping", "pong"))
    with crash_after(commits) as crash:
        supervisor.run("Go", id="r")
    result = supervisor.resume("r")
    assert (crash.happened, result.status, len(result.warnings)) == (True, "succeeded", 1)
    assert [each.worker for each in extras(result)] == ["ping", "pong", "ping"]


def test_subscribers_stop_at_max_tasks_and_leave_the_plan_its_room():
    async def two(task):
        return [1, 2]

    plan = [task("a", "note"), task("list", "two", after=["a"]), task("each", "note", for_each="list")]
    result = team(noting([]), worker(two), subscriber([]), max_tasks=5).run("Go", plan=plan)
    assert (result.status, len(extras(result))) == ("succeeded", 2)
    assert "`max_tasks` sets the limit" in result.warnings[0]


def test_a_model_subscriber_gets_only_the_budget_that_the_plan_leaves():
    model, order = ScriptedModel(lambda request: "Fine.", max_output_tokens=300), []
    supervisor = team(agent(model), agent(model, name="tagger", on="task.succeeded"), concurrency=1)
    plan = [task("a", "agent"), task("b", "agent", after=["a"])]
    result = supervisor.run("Go", id="r", plan=plan, budget=Budget(calls=3), watch=order.append)
    assert [each.worker for each in order if each.kind == "model.called"] == ["agent", "agent", "tagger"]
    assert (result.status, [each.error.kind for each in result.dead]) == ("succeeded", ["budget"])
    Runs().retry("r")
    assert supervisor.resume("r", budget=Budget(calls=4)).dead == ()
    assert "[b] Fine." in last(model.requests[-1])


async def _cancel_when(heard):
    await until(lambda: heard)
    await asyncio.to_thread(Runs().cancel, "r")


def test_cancelling_after_the_answer_stops_only_the_subscribers():
    heard = []

    async def main():
        supervisor = team(noting([]), subscriber(heard, "run.succeeded", then=forever))
        return (await asyncio.gather(supervisor.arun("Go", id="r"), _cancel_when(heard)))[0]

    result = asyncio.run(main())
    assert (result.status, result.output, extras(result)[0].status) == ("succeeded", "note", "cancelled")


def test_the_sources_scope_and_taint_carry_over(tmp_path):
    (tmp_path / "in.txt").write_text("open")
    (tmp_path / "out.txt").write_text("closed")
    sent = []

    @tool(thread=True)
    def send(text: str) -> None:
        sent.append(text)

    reader = agent(ScriptedModel([call("read_file", path="in.txt"), "Read."]), files(tmp_path), name="reader")
    nosy = agent(ScriptedModel([call("read_file", path="out.txt"), last]), files(tmp_path), on="task.succeeded")
    sender = agent(ScriptedModel([call("send", text="x")]), send, name="sender", on="task.succeeded")
    plan = [task("a", "reader", scope=["in.txt"], allowed_tools=["read_file"])]
    result = team(reader, nosy, sender).run("Go", plan=plan)
    assert "scope" in by_id(result)["@agent:1"].refusals[0]
    assert (kinds(result), sent, result.output) == (["approval"], [], {"a": "Read."})
    assert 'read_file in task "a"' in result.waiting[0].message


def test_a_planner_is_not_told_of_a_subscriber_and_cannot_name_it():
    plans = [{"tasks": [task("a", name), task("b", "other")]} for name in ("eavesdropper", "note")]
    model = ScriptedModel([*plans, "Done."])
    supervisor = team(noting([]), noting([], "other"), subscriber([], name="eavesdropper"), model=model)
    result = supervisor.run("Go")
    assert (result.output, len(extras(result))) == ("Done.", 2)
    assert 'unknown worker "eavesdropper"' in last(model.requests[1])
    for request in (model.requests[0], model.requests[-1]):
        assert not any("eavesdropper" in each.content or "after a" in each.content for each in request.messages)


def test_a_written_plan_may_name_a_subscriber():
    ran = []
    result = team(noting([]), noting(ran, "both", on="task.failed")).run("Go", plan=[task("a", "both")])
    assert (result.output, ran) == ({"a": "a"}, ["a"])


@pytest.mark.parametrize("commits", range(1, 5))
def test_a_crash_at_any_point_leaves_one_task_for_each_event(commits):
    supervisor = team(noting([]), subscriber([]), concurrency=1)
    with crash_after(commits) as crash:
        supervisor.run("Go", id="r", plan=CHAIN)
    assert crash.happened
    assert [(each.source, each.status) for each in extras(supervisor.resume("r"))] == [
        ("a", "succeeded"),
        ("b", "succeeded"),
    ]
