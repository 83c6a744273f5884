"""Tasks share a call, and each still has its own outcome."""

import os
import threading
import time

import pytest

from chargehand import Cannot, worker
from tests.supervision.kit import alive, by_id, noting, statuses, task, tasks, team


def ids(tasks):
    return [each.id for each in tasks]


def test_a_queue_goes_in_batches_and_each_task_gets_its_own_output(placed, log):
    def work(tasks):
        log.add("call", len(tasks))
        return [each.item * each.prepared for each in tasks]

    async def numbers(task):
        return {"all": list(range(20))}

    supervisor = team(placed(work, batch=8, setup=lambda: log.add("up") or 3), worker(numbers), concurrency=1)
    result = supervisor.run("Go", plan=[task("n", "numbers"), task("each", "work", for_each="n.all")])
    assert result.output == {"each": [number * 3 for number in range(20)]}
    assert log.details("call") == [8, 8, 4]
    assert len(log.pids("up")) == 1


def test_a_bad_item_fails_alone(placed, log):
    class Odd(Exception):
        def __init__(self, lock, why):
            super().__init__(why)
            self.lock = lock

    def work(tasks):
        log.add("call", ids(tasks))
        bad = {"t1": Odd(threading.Lock(), "smudged"), "t2": Cannot("it is blank"), "t3": {"n": "many"}, "t4": object()}
        return [bad.get(each.id, {"n": 1}) for each in tasks]

    result = team(placed(work, batch=8, output={"n": "integer"}, attempts=2)).run("Go", plan=tasks(6, "work"))
    assert [(each.error and each.error.kind, each.attempts) for each in result.tasks] == [
        *[(None, 1), ("error", 2), ("cannot", 1)],
        *[("invalid_output", 1), ("invalid_output", 1), (None, 1)],
    ]
    assert [each.error.message for each in result.tasks[1:3]] == ["Odd: smudged", "it is blank"]
    assert [sorted(each) for each in log.details("call")] == [ids(result.tasks), ["t1"]]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "ValueError: poison"),
        ("crash", "exited with code 7"),
        ("hang", "deadline"),
        ("short", "returned a list of 0 for a batch of 1"),
        ("none", "returned NoneType for a batch of 1"),
        ("unpicklable", "can't be pickled"),
        ("ask", "can't ask"),
    ],
)
def test_an_item_that_spoils_its_whole_call_is_found(log, fault, message):
    def work(tasks):
        if not (bad := [each for each in tasks if each.id == "t2"]):
            return ids(tasks)
        log.add("bad")
        return {
            "raise": lambda: exec("raise ValueError('poison')"),
            "crash": lambda: os._exit(7),
            "hang": lambda: time.sleep(600),
            "short": lambda: ids(tasks)[1:],
            "none": lambda: None,
            "unpicklable": lambda: [threading.Lock() for _ in tasks],
            "ask": lambda: bad[0].ask("Well?"),
        }[fault]()

    supervisor = team(worker(work, batch=4, attempts=1, timeout=0.4 if fault == "hang" else 60))
    result = supervisor.run("Go", plan=tasks(4, "work"))
    assert [each.output for each in result.tasks] == ["t0", "t1", None, "t3"]
    assert message in result.tasks[2].error.message
    assert len(log.pids("bad")) == 3


def test_results_and_checkpoints_reach_the_right_task(placed):
    def work(tasks):
        for each in tasks:
            each.save(f"by {each.id}")
        return [[len(tasks), each.results, each.checkpoint] if each.checkpoint else OSError() for each in tasks]

    plan = [task("a", "note"), task("b", "note")]
    plan += [task("x", "work", after=["a"]), task("y", "work", after=["a", "b"])]
    result = team(placed(work, batch=2), noting([])).run("Go", plan=plan)
    assert result.output == {"x": [2, {"a": "a"}, "by x"], "y": [2, {"a": "a", "b": "b"}, "by y"]}


def test_a_heartbeat_of_one_task_keeps_its_whole_batch_alive(log):
    def work(tasks):
        log.add("call")
        for each in tasks:
            for _ in range(6):
                each.heartbeat()
                time.sleep(0.05)
        return ids(tasks)

    assert team(worker(work, batch=4, heartbeat=0.6)).run("Go", plan=tasks(4, "work")).status == "succeeded"
    assert len(log.pids("call")) == 1


def test_the_call_goes_on_until_its_last_task_is_stopped(log):
    def work(tasks):
        log.add("call", ids(tasks))
        if len(tasks) == 2:
            log.wait("call", 2)
        return ids(tasks)

    supervisor = team(worker(work, batch=2, attempts=1))
    result = supervisor.run("Go", plan=[task("hasty", "work", timeout=0.2), task("calm", "work")])
    assert statuses(result) == {"hasty": "succeeded", "calm": "succeeded"}
    assert [sorted(each) for each in log.details("call")] == [["calm", "hasty"], ["hasty"]]


def test_a_call_is_dead_before_its_tasks_are_tried_again(log):
    def work(tasks):
        if len(tasks) == 2:
            log.add("stuck")
            time.sleep(600)
        return [alive(*log.pids("stuck"))]

    assert team(worker(work, batch=2, timeout=0.5)).run("Go", plan=tasks(2, "work")).output == {
        "t0": False,
        "t1": False,
    }


def test_a_failed_set_up_does_not_split_the_batch(log):
    def load():
        log.add("up")
        raise OSError("no weights")

    supervisor = team(worker(ids, name="work", batch=4, setup=load, warm=0, attempts=1, thread=True))
    assert "no weights" in by_id(supervisor.run("Go", plan=tasks(4, "work")))["t3"].error.message
    assert len(log.pids("up")) == 1
