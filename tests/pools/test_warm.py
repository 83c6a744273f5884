"""A worker's own processes are warm, grow with its queue, go when idle, and are replaced."""

import asyncio
import os
import signal
import subprocess
import time

from chargehand import worker
from chargehand.process import setup
from tests.supervision.kit import alive, by_id, task, tasks, team, until


def watching(condition):
    async def watch(task):
        await until(condition)

    return worker(watch, attempts=1)


def test_the_warm_ones_are_set_up_before_any_task_needs_them(log):
    warm = worker(lambda task: log.add("ran") or os.getpid(), name="work", setup=lambda: log.add("up"), warm=2)
    cold = worker(lambda task: 1, name="cold", setup=lambda: log.add("cold", len(log.pids("ran"))), warm=0)
    supervisor = team(
        warm, cold, watching(lambda: len(log.pids("up")) == 2), worker(lambda task: os.getpid(), name="plain")
    )
    plan = [task("w", "watch"), task("a", "work", after=["w"]), task("b", "plain", after=["a"])]
    done = by_id(supervisor.run("Go", plan=[*plan, task("c", "cold", after=["b"])]))
    assert len(set(log.pids("up"))) == 2
    assert done["a"].output in log.pids("up")
    assert done["b"].output not in [None, *log.pids("up")]
    assert log.details("cold") == [1]


def test_it_grows_to_its_concurrency_and_shrinks_to_warm(log):
    def load():
        log.add("up")
        yield
        log.add("down")

    def work(task):
        log.add("ran")
        log.wait("ran", 3)
        time.sleep(0.02)

    def shrunk():
        log.add("left", sum(map(alive, log.pids("up"))))
        return log.details("left")[-1] <= 1

    supervisor = team(worker(work, setup=load, concurrency=3, idle="200ms"), watching(shrunk))
    plan = tasks(12, "work")
    assert (
        supervisor.run("Go", plan=[*plan, task("w", "watch", after=[each["id"] for each in plan])]).status
        == "succeeded"
    )
    assert len(log.pids("up")) == 3
    assert set(log.pids("ran")) == set(log.pids("up"))
    assert log.details("left")[-1] == 1
    assert sorted(log.pids("down")) == sorted(log.pids("up"))
    assert not any(map(alive, log.pids("up")))


def test_a_short_rush_starts_no_slow_set_up(log):
    def load():
        log.add("up")
        time.sleep(1)

    result = team(worker(lambda task: os.getpid(), name="work", setup=load)).run("Go", plan=tasks(8, "work"))
    assert list(set(result.output.values())) == log.pids("up")


def test_one_that_crashes_is_killed_or_dies_while_idle_is_replaced(log):
    def work(task):
        if task.id == "a" and task.attempt < 3:
            os._exit(1) if task.attempt == 1 else time.sleep(600)
        return task.prepared

    async def kill(task):
        os.kill(task.results["a"], signal.SIGKILL)
        await until(lambda: len(log.pids("up")) == 4)

    supervisor = team(worker(work, setup=lambda: log.add("up") or os.getpid(), timeout=0.5, backoff=0), worker(kill))
    plan = [task("a", "work"), task("k", "kill", after=["a"]), task("b", "work", after=["k"])]
    done = by_id(supervisor.run("Go", plan=plan))
    assert [done["a"].output, done["b"].output] == log.pids("up")[2:]
    assert done["b"].attempts == 1


def test_tasks_go_on_in_the_warm_one_when_no_more_can_be_set_up(log, caplog):
    def load():
        log.add("up")
        if len(log.pids("up")) > 1:
            raise MemoryError("no room for two")

    def work(task):
        while not log.pids("warned"):
            time.sleep(0.01)
        return os.getpid()

    supervisor = team(worker(work, setup=load, attempts=1), watching(lambda: caplog.text and not log.add("warned")))
    result = supervisor.run("Go", plan=[*tasks(4, "work"), task("w", "watch")])
    assert [each.output for each in result.tasks[:4]] == log.pids("up")[:1] * 4
    assert "MemoryError: no room for two" in caplog.text


def test_one_that_dies_after_each_set_up_is_not_replaced_for_ever(log):
    def load():
        log.add("up")
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)

    async def linger(task):
        await until(lambda: len(log.pids("up")) >= 3)
        await asyncio.sleep(1.3)
        return len(log.pids("up"))

    supervisor = team(worker(lambda task: 1, name="work", setup=load), worker(linger, attempts=1))
    assert by_id(supervisor.run("Go", plan=[task("a", "linger"), task("b", "work", after=["a"])]))["a"].output == 3


async def test_a_run_that_is_cancelled_during_a_set_up_leaves_no_process(log):
    def load():
        log.add("up", subprocess.Popen(["sleep", "600"]).pid)
        time.sleep(600)

    supervisor = team(worker(lambda task: 1, name="work", setup=load, warm=2))
    running = asyncio.create_task(supervisor.arun("Go", plan=tasks(3, "work")))
    await until(lambda: len(log.pids("up")) == 2)
    running.cancel()
    await asyncio.wait([running])
    assert not any(map(alive, log.pids("up") + log.details("up")))
    assert asyncio.all_tasks() == {asyncio.current_task()}


def test_the_shared_pool_shrinks_but_spares_what_a_call_left_running(log, monkeypatch):
    def work(task):
        log.add("ran")
        log.wait("ran", 4)
        if task.id == "t0":
            log.add("server", subprocess.Popen(["sleep", "600"]).pid)
        else:
            log.wait("server")
            time.sleep(0.1)

    async def watch(task):
        await until(lambda: sum(map(alive, log.pids("ran"))) <= 1)
        return alive(*log.details("server"))

    monkeypatch.setattr(setup, "IDLE_SECONDS", 0.2)
    plan = tasks(4, "work")
    plan.append(task("w", "watch", after=[each["id"] for each in plan]))
    assert team(worker(work, idle=0.2), worker(watch)).run("Go", plan=plan).output == {"w": True}
    assert not alive(*log.details("server"))
