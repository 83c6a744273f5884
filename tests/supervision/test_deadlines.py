"""Whatever hangs or dies is stopped, and costs one attempt and nothing else."""

import asyncio
import ctypes
import os
import re
import signal
import subprocess
import threading
import time

import pytest

from chargehand import Budget, ConfigError, Runs, tool, worker
from chargehand.testing import ScriptedModel, call
from tests.servers import Reply, sse
from tests.supervision.kit import (
    agent,
    alive,
    by_id,
    forever,
    kinds,
    last,
    noting,
    pids,
    printed,
    script,
    sql,
    statuses,
    task,
    team,
    until,
)


def test_a_busy_loop_a_c_call_a_segfault_and_an_exit_each_cost_one_attempt():
    @worker(timeout=1, backoff=0)
    def risky(task):
        if task.attempt == 1:
            while task.id == "busy":
                pass
            if task.id == "c_call":
                re.match(r"(a+)+$", "a" * 80 + "b")
            if task.id == "segfault":
                ctypes.string_at(0)
            if task.id == "exit":
                os._exit(3)
        return task.attempt

    names = ["busy", "c_call", "segfault", "exit", "sound"]
    result = team(risky).run("Go", id="r", plan=[task(name, "risky") for name in names])

    assert result.output == {"busy": 2, "c_call": 2, "segfault": 2, "exit": 2, "sound": 1}
    for name, cause in zip(names, ["deadline of 1 s", "deadline of 1 s", "SIGSEGV", "code 3"], strict=False):
        assert cause in str(Runs().transcript("r", name))


def test_a_tool_that_never_returns_is_killed_with_its_children_and_the_rest_go_on(tmp_path):
    noted = tmp_path / "pids"

    @tool(effect="read", timeout=1)
    def hang() -> str:
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        noted.write_text(f"{os.getpid()} {child.pid}")
        time.sleep(600)

    async def once_they_are_gone(request):
        await until(lambda: not any(map(alive, pids(noted))))
        return last(request)

    model = ScriptedModel([call("hang"), once_they_are_gone])
    result = team(agent(model, hang), noting([])).run("Go", plan=[task("a", "agent"), task("b", "note")])

    assert len(pids(noted)) == 2
    assert result.output == {"a": 'Error: Tool "hang" timed out after 1 s and was stopped.', "b": "b"}


def test_a_model_call_that_gets_no_answer_is_made_again(serve):
    replies = iter([Reply("late", delay=600), "prompt"])
    server, model = serve(lambda _: next(replies), timeout=1)
    result = team(agent(model)).run("Go", plan=[task("a", "agent")])
    assert (result.output, result.tasks[0].attempts, len(server.requests)) == ({"a": "prompt"}, 2, 2)


def test_a_stream_that_falls_silent_is_stopped_and_counts_as_spent(serve, monkeypatch):
    monkeypatch.setattr("chargehand.models.connection.IDLE_SECONDS", 0.1)
    _, model = serve(lambda _: Reply(body=[sse({"choices": [{"index": 0, "delta": {"content": "Par"}}]}), 600]))
    result = team(agent(model, attempts=1)).run("Go", plan=[task("a", "agent")])
    assert (result.status, result.tasks[0].error.kind, result.tasks[0].output) == ("failed", "silent", None)
    assert result.usage.output_tokens == 300


def test_an_attempts_deadline_stops_a_tool_that_has_none():
    @tool(effect="read")
    async def hang() -> str:
        await forever()

    model = ScriptedModel({"": call("hang")})
    result = team(agent(model, hang, attempts=1)).run("Go", plan=[task("a", "agent", timeout=0.5)])
    assert result.tasks[0].error.kind == "timeout"
    assert "`timeout` sets it" in result.tasks[0].error.message


def test_time_in_a_queue_does_not_count_against_a_deadline():
    @worker
    async def slow(task):
        await asyncio.sleep(0.6)

    plan = [task("a", "slow", estimate=9), task("b", "note", timeout=0.5, attempts=1)]
    assert team(slow, noting([]), concurrency=1).run("Go", plan=plan).status == "succeeded"


def test_a_run_out_of_time_waits_and_goes_on_with_more():
    @worker
    async def slow(task):
        return "done" if task.deps else await forever()

    supervisor = team(slow)
    paused = supervisor.run("Go", id="r", budget=Budget(seconds=0.2))
    assert (paused.status, kinds(paused)) == ("waiting", ["budget"])
    assert kinds(supervisor.resume("r", deps=True)) == ["budget"]
    assert supervisor.resume("r", budget=Budget(seconds=600), deps=True).output == "done"


def test_the_next_attempt_starts_only_when_the_last_has_cleaned_up():
    seen = []

    @worker(timeout=0.1, backoff=0)
    async def tidy(task):
        seen.append(f"start {task.attempt}")
        if task.attempt == 1:
            try:
                await forever()
            finally:
                await asyncio.sleep(0.05)
                seen.append("cleaned")

    team(tidy).run("Go")
    assert seen == ["start 1", "cleaned", "start 2"]


def test_code_that_cannot_be_killed_is_left_behind_and_the_run_ends():
    @worker(timeout=0.1, attempts=1)
    async def deaf(task):
        try:
            await forever()
        except asyncio.CancelledError:
            await forever()

    @worker(timeout=0.1, attempts=1, thread=True)
    def stuck(task):
        time.sleep(5)

    result = team(deaf, stuck).run("Go", plan=[task("a", "deaf"), task("b", "stuck")])
    assert [each.error.kind for each in result.tasks] == ["timeout", "timeout"]


def test_a_model_that_cancels_itself_costs_one_attempt():
    result = team(agent(ScriptedModel([asyncio.CancelledError(), "fine"]))).run("Go", plan=[task("a", "agent")])
    assert (result.output, result.tasks[0].attempts) == ({"a": "fine"}, 2)


def test_a_silent_worker_is_stopped_and_the_next_attempt_gets_its_checkpoint():
    @worker(heartbeat=0.7, backoff=0)
    def long(task):
        if task.checkpoint is None:
            task.save({"row": 40})
            time.sleep(600)
        for _ in range(20):
            time.sleep(0.05)
            task.heartbeat()
        return task.checkpoint

    result = team(long).run("Go", id="r")
    assert (result.output, result.tasks[0].attempts) == ({"row": 40}, 2)
    assert "without a heartbeat" in str(Runs().transcript("r", "long"))


def test_heartbeats_do_not_move_the_deadline():
    @worker(heartbeat=60, timeout=0.2, attempts=1)
    async def eager(task):
        while True:
            task.heartbeat()
            await asyncio.sleep(0.01)

    assert by_id(team(eager).run("Go"))["eager"].error.kind == "timeout"


def test_a_closure_that_cannot_leave_the_process_is_refused_before_anything_runs():
    lock = threading.Lock()
    with pytest.raises(ConfigError, match="thread=True"):
        team(worker(lambda task: lock.locked(), name="held")).run("Go")
    assert Runs().list() == []


HANGING = """
    import os, subprocess, sys, time
    from pathlib import Path
    from chargehand import Supervisor, worker

    @worker
    def hang(task):
        if task.checkpoint:
            return task.checkpoint
        task.save("halfway")
        child = subprocess.Popen(["sleep", "600"])
        Path("pids").write_text(f"{os.getppid()} {os.getpid()} {child.pid}")
        time.sleep(600)

    team = Supervisor("team", workers=[hang])
    try:
        print((team.resume("r") if sys.argv[1:] else team.run("Go", id="r")).output)
    except KeyboardInterrupt:
        print("interrupted")
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
async def test_the_pool_dies_with_its_supervisor_and_the_run_can_be_resumed(tmp_path, number):
    with script(tmp_path, HANGING) as process:
        family = await until(lambda: pids(tmp_path / "pids"))
        await until(lambda: "task.checkpoint" in _recorded(tmp_path))
        process.send_signal(number)
        assert process.communicate()[0] == ("interrupted\n" if number == signal.SIGINT else "")
        await until(lambda: not any(map(alive, family)))

    shown = Runs().show("r")
    assert (statuses(shown), kinds(shown)) == ({"hang": "waiting"}, ["interrupted"])
    with script(tmp_path, HANGING, "resume") as process:
        assert printed(process) == "halfway"


def _recorded(tmp_path):
    return [kind for (kind,) in sql(tmp_path / "store", "SELECT json_extract(body, '$.type') FROM events")]
