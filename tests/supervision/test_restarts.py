"""Restart strategies, and the intensity past which a supervisor gives up."""

import asyncio
from collections import Counter

import pytest

from chargehand import Rate, Supervisor, worker
from tests.supervision.kit import by_id, forever, noting, statuses, task, team


@pytest.mark.parametrize(
    ("strategy", "again"),
    [("one_for_one", {"flaky"}), ("rest_for_one", {"flaky"}), ("one_for_all", {"flaky", "before", "beside"})],
)
def test_a_strategy_chooses_who_restarts_with_a_failed_task(strategy, again):
    ran = Counter()

    @worker(backoff=0)
    async def step(task):
        ran[task.id] += 1
        if task.id == "flaky" and task.attempt == 1:
            raise RuntimeError

    plan = [
        task("before", "step"),
        task("beside", "step"),
        task("flaky", "step", after=["before"]),
        task("later", "step", after=["flaky"]),
    ]
    assert team(step, strategy=strategy).run("Go", plan=plan).status == "succeeded"
    assert ran == {each["id"]: 1 + (each["id"] in again) for each in plan}


@pytest.mark.parametrize(("strategy", "times"), [("one_for_one", 1), ("rest_for_one", 2)])
async def test_rest_for_one_restarts_what_has_already_followed_from_a_fan_out(strategy, times):
    ran, followed = Counter(), asyncio.Event()

    @worker(backoff=0)
    async def step(task):
        ran[task.id] += 1
        if task.id == "then[0]":
            followed.set()
        if task.id == "each[1]" and task.attempt == 1:
            await followed.wait()
            raise RuntimeError
        return {"all": [1, 2]}

    plan = [task("l", "step"), task("each", "step", for_each="l.all"), task("then", "step", for_each="each")]
    assert (await team(step, strategy=strategy).arun("Go", plan=plan)).status == "succeeded"
    assert (ran["l"], ran["then[0]"], ran["then[1]"]) == (1, times, 1)


def test_one_for_all_does_not_repeat_a_once_worker():
    ran = []
    supervisor = team(noting(ran, "pay", effect="once"), noting([], failing={"b"}), strategy="one_for_all")
    result = supervisor.run("Go", plan=[task("a", "pay"), task("b", "note", after=["a"])])
    assert (ran, statuses(result)) == (["a"], {"a": "succeeded", "b": "failed"})


def test_past_its_intensity_a_team_stops_its_tasks_and_fails_upward():
    ran = []
    inner = Supervisor(
        "inner",
        workers=[noting(ran, failing={"sub/x"}, attempts=50), worker(forever)],
        plan=[task("x", "note"), task("y", "forever")],
        intensity=Rate(2, per=600),
    )
    result = team(inner, noting([])).run("Go", plan=[task("sub", "inner"), task("other", "note")])
    assert statuses(result) == {"sub": "failed", "sub/x": "failed", "sub/y": "cancelled", "other": "succeeded"}
    assert (by_id(result)["sub"].error.kind, len(ran)) == ("restart_intensity", 3)
