"""Each kind of recovery, from a retry to the dead-letter list."""

import pytest

from chargehand import Cannot, ConfigError, Runs, Supervisor, tool, worker
from chargehand.contracts.messages import ModelError
from chargehand.testing import ScriptedModel, call
from tests.servers import Reply
from tests.supervision.kit import agent, by_id, kinds, last, noting, statuses, task, tasks, team

ONE = [task("a", "agent")]


def test_retries_wait_longer_each_time():
    updates = []
    supervisor = team(noting([], failing={"note"}, attempts=4, backoff=0.04))
    result = supervisor.run("Go", watch=updates.append)

    failed = [each.at for each in updates if each.kind == "task.retrying"]
    started = [each.at for each in updates if each.kind == "task.started"][1:]
    assert all(start - end >= least for end, start, least in zip(failed, started, [0.02, 0.04, 0.08], strict=True))
    assert (result.status, result.tasks[0].error.message) == ("failed", "RuntimeError: note broke")


def test_a_retry_after_an_outage_keeps_the_turns_already_paid_for(serve):
    looked = []

    @tool(effect="read")
    async def look() -> str:
        looked.append(1)
        return "a clue"

    replies = iter([Reply(tool_calls=[("look", {})]), Reply(status=503), Reply(drop=True), "solved"])
    server, model = serve(lambda _: next(replies))
    result = team(agent(model, look)).run("Go", plan=ONE)
    assert (result.output, looked) == ({"a": "solved"}, [1])
    assert server.requests[-1]["messages"][-1]["content"] == "a clue"


def test_a_model_is_told_what_was_wrong_with_its_reply():
    model = ScriptedModel([{"size": "big"}, {"size": 3}])
    result = team(agent(model, output={"size": "integer"})).run("Go", plan=ONE)
    assert (result.output, result.tasks[0].attempts) == ({"a": {"size": 3}}, 1)
    assert "size" in last(model.requests[1]) and "not accepted" in last(model.requests[1])


def test_a_reply_cut_at_the_output_limit_is_never_passed_on_as_whole(serve):
    server, model = serve(lambda _: Reply("The first half", finish="length"))
    [cut] = team(agent(model, attempts=2)).run("Go", plan=ONE).tasks
    assert (cut.status, cut.error.kind, cut.output) == ("failed", "truncated", None)
    assert "briefer" in server.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize(("kind", "calls"), [("unavailable", 3), ("auth", 1), ("context", 1), ("quota", 1)])
def test_a_fallback_model_takes_over_when_retries_are_used_up_or_pointless(kind, calls):
    first = ScriptedModel(lambda _: ModelError(kind, "no"), name="first")
    result = team(agent(first, fallback_models=[ScriptedModel(["yes"])])).run("Go", plan=ONE)
    assert (result.output, len(first.requests)) == ({"a": "yes"}, calls)


def test_a_task_that_its_worker_cannot_do_goes_to_another_without_a_retry():
    @worker(fallback=["note"])
    async def junior(task):
        raise Cannot("It is beyond me.")

    [done] = team(junior, noting([])).run("Go", plan=[task("a", "junior")]).tasks
    assert (done.status, done.worker, done.attempts) == ("succeeded", "note", 2)


def test_the_supervisor_replans_around_a_failure():
    ran = []
    boss = ScriptedModel([{"tasks": [task("a2", "note", replaces="a")]}, "All done."])
    plan = [task("a", "note"), task("b", "note", after=["a"])]
    result = team(noting(ran, failing={"a"}, attempts=1), model=boss).run("Go", plan=plan)
    assert (result.status, ran, result.dead) == ("succeeded", ["a", "a2", "b"], ())
    assert "a broke" in last(boss.requests[0])


def test_a_nested_teams_failure_goes_to_its_parent_and_then_to_a_person():
    failing = {"sub/x"}
    inner = Supervisor("inner", workers=[noting([], failing=failing, attempts=1)], plan=[task("x", "note")])
    boss = ScriptedModel([{"tasks": []}, "All done."])
    supervisor = team(inner, model=boss, on_failure="ask")
    paused = supervisor.run("Go", id="r", plan=[task("sub", "inner")])
    assert kinds(paused) == ["failure"]
    assert "sub/x broke" in last(boss.requests[0]) and "sub/x broke" in paused.waiting[0].message

    failing.clear()
    Runs().approve("r")
    assert supervisor.resume("r").status == "succeeded"


def test_a_person_can_supply_a_failed_tasks_output_or_let_it_die():
    supervisor = team(noting([], failing={"a", "b"}, attempts=1), on_failure="ask")
    plan = [task("a", "note"), task("b", "note"), task("c", "note", after=["a"])]
    requests = {each.task: each.id for each in supervisor.run("Go", id="r", plan=plan).waiting}
    Runs().answer("r", requests["a"], value="by hand")
    Runs().deny("r", requests["b"])
    result = supervisor.resume("r")
    assert statuses(result) == {"a": "succeeded", "b": "failed", "c": "succeeded"}
    assert (result.status, by_id(result)["a"].output) == ("partial", "by hand")


def test_one_of_five_raises_and_the_other_four_are_kept():
    result = team(noting([], failing={"t2"})).run("Go", plan=tasks(5, "note"))
    assert (result.status, sorted(result.output)) == ("partial", ["t0", "t1", "t3", "t4"])
    assert [(each.id, each.attempts) for each in result.dead] == [("t2", 3)]


def test_retry_reruns_dead_tasks_and_what_depends_on_them_and_nothing_else():
    ran, failing = [], {"bad", "worse"}
    supervisor = team(noting(ran, failing=failing, attempts=1))
    plan = [task(id, "note") for id in ("good", "bad", "worse")] + [task("next", "note", after=["good", "bad"])]
    assert statuses(supervisor.run("Go", id="r", plan=plan))["next"] == "skipped"
    ran.clear(), failing.clear()

    Runs().retry("r", "bad")
    assert kinds(Runs().show("r")) == ["resume"]
    assert (supervisor.resume("r").status, ran) == ("partial", ["bad", "next"])
    Runs().retry("r")
    assert (supervisor.resume("r").status, ran) == ("succeeded", ["bad", "next", "worse"])
    with pytest.raises(ConfigError, match="nothing to retry"):
        Runs().retry("r")


def test_retry_reruns_only_the_dead_items_of_a_fan_out():
    @worker
    async def items(task):
        return {"all": [1, 2, 3]}

    ran, failing = [], {"each[1]"}
    supervisor = team(items, noting(ran, failing=failing, attempts=1))
    plan = [task("l", "items"), task("each", "note", for_each="l.all"), task("then", "note", for_each="each")]
    supervisor.run("Go", id="r", plan=plan)
    ran.clear(), failing.clear()
    Runs().retry("r")
    assert (supervisor.resume("r").output, ran) == ({"then": ["then[0]", "then[1]", "then[2]"]}, ["each[1]", "then[1]"])


def test_an_optional_task_may_fail_without_failing_the_run():
    plan = [task("extra", "note", optional=True), task("main", "note", after=["extra"])]
    result = team(noting([], failing={"extra"})).run("Go", plan=plan)
    assert (result.status, statuses(result)) == ("succeeded", {"extra": "failed", "main": "succeeded"})


def test_a_worker_out_of_turns_names_the_setting_and_keeps_its_partial_work():
    @tool(effect="read")
    async def page(number: int) -> str:
        return f"page {number}"

    model = ScriptedModel(lambda request: call("page", number=len(request.messages)))
    [ended] = team(agent(model, page, max_turns=3)).run("Go", plan=ONE).tasks
    assert (ended.error.kind, len(model.requests)) == ("max_turns", 3)
    assert "`max_turns`" in ended.error.message and "page 2" in ended.partial


def test_a_watcher_that_raises_does_not_stop_the_run(caplog):
    assert team(noting([])).run("Go", watch=lambda update: 1 / 0).status == "succeeded"
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]
