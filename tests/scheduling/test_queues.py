"""A fan-out makes its items a few at a time, and still accounts for every one."""

import asyncio

import pytest

from chargehand import ConfigError, Runs, Worker, worker
from chargehand.team import supervisor
from chargehand.testing import crash_after
from tests.supervision.kit import forever, noting, statuses, task, team, until

COUNT = 20
PLAN = (task("list", "numbers"), task("a", "note", for_each="list"), task("b", "note", for_each="a"))
ITEMS = [f"{fan}[{index}]" for fan in "ab" for index in range(COUNT)]
LISTED = ["list", "a", *ITEMS[:COUNT], "b", *ITEMS[COUNT:]]


@worker
async def numbers(task):
    return list(range(task.inputs.get("count", COUNT)))


def lazy(*workers):
    return team(numbers, *workers, concurrency=2, max_queued=4)


def test_items_flow_through_a_chain_and_the_first_fan_keeps_near_the_second():
    ran, updates = [], []
    result = lazy(noting(ran)).run("Go", plan=PLAN, watch=updates.append)
    assert (list(statuses(result)), result.output) == (LISTED, {"b": ITEMS[COUNT:]})
    assert all(ran.index(f"b[{index}]") < ran.index(f"a[{index + 5}]") for index in range(COUNT - 5))
    for kind in ("task.added", "task.succeeded"):
        assert sorted(update.task for update in updates if update.kind == kind) == sorted(LISTED)


def test_a_crash_at_any_point_loses_no_item():
    for commits in range(2, 20, 3):
        ran, updates, id = [], [], str(commits)
        whole_team = lazy(noting(ran))
        with crash_after(commits) as crash:
            whole_team.run("Go", id=id, plan=PLAN)
        assert crash.happened
        assert commits < 5 or list(statuses(Runs().show(id))) == LISTED
        result = whole_team.resume(id, watch=updates.append)
        assert (result.status, set(ran)) == ("succeeded", set(ITEMS))
        assert {update.task for update in updates if update.kind in ("task.restored", "task.added")} == set(LISTED)


@pytest.fixture
def cancelled():
    """A run that was cancelled with most of its items unmade, and a team that can finish it."""
    started, updates, ran = [], [], []

    async def stuck(task):
        started.append(task.id)
        await forever()

    async def main():
        run = asyncio.create_task(
            lazy(worker(stuck, name="note")).arun("Go", id="run", plan=PLAN, watch=updates.append)
        )
        await until(lambda: len(started) == 2)
        Runs().cancel("run")
        return await run

    return asyncio.run(main()), updates, lazy(noting(ran)), ran


def test_a_cancelled_run_names_every_item_and_a_retry_does_them_all(cancelled):
    result, updates, whole_team, ran = cancelled
    assert statuses(result) == dict.fromkeys(LISTED, "cancelled") | {"list": "succeeded"}
    assert sorted(result.coverage.failed) == sorted(ITEMS)
    assert sorted(update.task for update in updates if update.kind == "task.cancelled") == sorted(LISTED[1:])
    Runs().retry("run")
    assert (whole_team.resume("run").status, sorted(ran)) == ("succeeded", sorted(ITEMS))


def test_a_retry_of_one_item_leaves_the_others_cancelled(cancelled):
    _, _, whole_team, ran = cancelled
    with pytest.raises(ConfigError, match=r'has not come to "a\[15\]". Name "a"'):
        Runs().retry("run", ["a[15]"])
    Runs().retry("run", ["a[1]"])
    found = statuses(whole_team.resume("run"))
    assert (ran, list(found), found["a[15]"], found["b[15]"]) == (["a[1]", "b[1]"], LISTED, "cancelled", "cancelled")


@pytest.mark.parametrize(("start", "again"), [("a", ITEMS), ("b", ITEMS[COUNT:]), ("a[17]", ["a[17]", "b[17]"])])
def test_a_fork_does_again_what_rests_on_its_start(start, again):
    ran = []
    whole_team = lazy(noting(ran))
    whole_team.run("Go", id="run", plan=PLAN)
    ran.clear()
    result = whole_team.resume(Runs().fork("run", start))
    assert (result.status, list(statuses(result)), sorted(ran)) == ("succeeded", LISTED, sorted(again))


def test_items_that_wait_for_people_leave_room_for_the_rest():
    plan = [PLAN[0], task("a", "note", for_each="list"), task("b", "clerk", for_each="a")]
    assert len(lazy(noting([]), Worker("clerk", person=True)).run("Go", plan=plan).waiting) == COUNT


def test_no_task_starts_while_the_reader_of_a_stream_is_far_behind(monkeypatch):
    monkeypatch.setattr(supervisor, "MOST_UNREAD", 10)
    ran = []

    async def main():
        stream = lazy(noting(ran)).stream("Go", plan=PLAN)
        async for update in stream:
            if update.task == "a[0]":
                break
        await asyncio.sleep(0.2)
        unread = len(ran)
        return unread, [update async for update in stream][-1].result

    unread, result = asyncio.run(main())
    assert (unread <= 2, result.status, len(ran)) == (True, "succeeded", 2 * COUNT)
