"""When slots are scarce: priority first, then the longest path, by estimates or by what earlier runs took."""

import asyncio

from chargehand import Runs, Supervisor, worker
from tests.supervision.kit import noting, task, team


def order(plan):
    ran = []
    inner = Supervisor("inner", workers=[noting(ran)], plan=[task("x", "note"), task("y", "note", priority=1)])
    assert team(noting(ran), inner, concurrency=1).run("Go", plan=plan).status == "succeeded"
    return ran


def test_priority_comes_before_the_longest_path():
    plan = [
        task("last", "note", priority=-1, estimate=99),
        task("short", "note", estimate=3),
        task("head", "note", estimate=1),
        task("tail", "note", estimate=5, after=["head"]),
        task("urgent", "note", priority=1, estimate=0.1),
    ]
    assert order(plan) == ["urgent", "head", "tail", "short", "last"]


def test_what_an_urgent_task_needs_is_as_urgent():
    plan = [
        task("other", "note", priority=1),
        task("needed", "note"),
        task("top", "note", priority=2, after=["needed"]),
    ]
    assert order(plan) == ["needed", "top", "other"]


def test_a_teams_tasks_have_its_priority_and_keep_their_own_order():
    assert order([task("other", "note", priority=3), task("t", "inner", priority=5)]) == ["t/y", "t/x", "other"]


def sleepers(ran, name="team"):
    async def sleep(task):
        ran.append(task.id)
        await asyncio.sleep(task.inputs.get("seconds", 0))

    return Supervisor(name, workers=[worker(sleep, name="one"), worker(sleep, name="two")], concurrency=1)


def first(plan, name="team", id=None):
    ran = []
    sleepers(ran, name).run("Go", plan=plan, id=id)
    return ran[0]


PLAN = (task("quick", "one"), task("slow", "two", inputs={"seconds": 0.3}))


def test_a_later_run_starts_with_what_took_longest_until_the_earlier_one_is_pruned():
    plan = [PLAN[0], PLAN[1] | {"worker": "one"}]
    assert [first(plan, id="a"), first(plan, id="b"), first(plan, "another")] == ["quick", "slow", "quick"]
    assert first([plan[0] | {"estimate": 60}, plan[1]], id="c") == "quick"
    Runs().prune(["a", "b", "c"])
    assert first(plan) == "quick"


def test_a_new_packet_goes_by_its_workers_mean():
    first(PLAN)
    assert first([task("new", "one"), task("newer", "two")]) == "newer"
