"""A server starts once, is shared, is stopped when it hangs, comes back when it dies, and never outlives its run."""

import asyncio
import os
import signal
import subprocess
import sys
from importlib import import_module

import pytest

from chargehand import ConfigError, Runs, Supervisor, Worker
from chargehand.testing import ScriptedModel, call
from chargehand.tools import mcp
from tests.tools.calling import told


def test_one_start_serves_the_check_and_every_task_of_every_worker(bench):
    model = ScriptedModel(lambda request: "done" if request.messages[2:] else call("wait_for", file="calls", lines=8))
    workers = [Worker(name, tools=[mcp(bench.file)], model=model) for name in "ab"]
    team = Supervisor("desk", workers=workers, warm_up=False)
    assert not bench.noted("starts")
    plan = [{"id": f"t{n}", "worker": "ab"[n % 2], "objective": f"Job {n}"} for n in range(8)]
    team.check(plan=plan)
    assert team.run("Go", plan=plan).status == "succeeded"
    assert len(bench.noted("starts")) == 1 and not bench.alive()


async def test_runs_that_overlap_share_a_server_until_the_last_ends(bench):
    (bench.folder / "gate").touch()
    slow = bench.team([call("wait_for", file="gate", lines=1), "done"])
    first = asyncio.create_task(slow.arun("Go", plan=list(bench.plan)))
    await asyncio.to_thread(bench.wait_until, lambda: bench.noted("calls"))
    await asyncio.to_thread(bench.run, call("echo"))
    assert bench.alive()
    (bench.folder / "gate").write_text("open")
    assert (await first).status == "succeeded" and len(bench.noted("starts")) == 1 and not bench.alive()


def test_a_server_that_no_run_takes_is_stopped(bench, monkeypatch):
    monkeypatch.setattr(import_module("chargehand.tools.mcp.client"), "LINGER_SECONDS", 0)
    bench.team([]).check(plan=list(bench.plan))
    assert bench.noted("starts")
    bench.wait_until(lambda: not bench.alive())


def test_a_hung_call_ends_with_its_server_and_all_that_it_started(bench):
    def after(request):
        assert len(bench.noted("children")) == 1
        return call("echo", n=1)

    def last(request):
        assert bench.alive() == bench.noted("starts")[1:]
        return call("echo", n=2)

    said = bench.run(call("hang"), after, last, effect="read", restarts=0, settings={"hang": {"timeout": 1.5}})
    assert "timed out after 1.5 s" in said[0] and '{"n": 1}' in said[1] and not bench.alive()


@pytest.mark.parametrize(("effect", "waiting", "times"), [("read", [], 2), ("once", ["unknown_outcome"], 1)])
def test_a_call_beside_a_hung_one_is_repeated_only_if_it_may_be(bench, monkeypatch, effect, waiting, times):
    monkeypatch.setattr(import_module("chargehand.tools.mcp.connection"), "GRACE_SECONDS", 0.1)
    settings = {"hang": {"timeout": 1.5, "effect": "read"}, "wait_for": {"effect": effect}}
    script = [[call("hang"), call("wait_for", file="starts", lines=2)], "done"]
    result = bench.team(script, settings=settings).run("Go", plan=list(bench.plan))
    assert [each.kind for each in result.waiting] == waiting and bench.noted("calls").count("wait_for") == times


def test_a_server_that_dies_is_restarted_up_to_its_limit(bench, caplog):
    said = bench.run(call("die", n=1), call("echo"), call("die", n=2), call("echo", n=3), effect="read", restarts=1)
    assert said[0] == 'Error: MCP server "shop" exited with code 3 during the call.' and "Error" not in said[1]
    assert "has used its restarts (1)" in said[3] and len(bench.noted("starts")) == 2
    assert "out of cheese" in caplog.text
    assert "Error" not in bench.run(call("echo"), restarts=1)[0]


def test_a_death_between_calls_costs_no_call(bench, caplog):
    def after_a_death(request):
        os.kill(int(bench.noted("starts")[0]), signal.SIGKILL)
        bench.wait_until(lambda: "SIGKILL" in caplog.text)
        return call("echo", n=2)

    assert '"n": 2' in bench.run(call("echo", n=1), after_a_death, trusted=True)[1]
    assert bench.noted("calls") == ["echo", "echo"] and len(bench.noted("starts")) == 2


async def test_the_loop_goes_on_while_a_server_starts(bench):
    entry = bench.entry()
    gated = ["-c", 'until [ -e go ]; do sleep 0.02; done; exec "$@"', "sh", entry["command"], *entry["args"]]
    bench.configure(shop={"command": "sh", "args": gated})
    running = asyncio.create_task(
        bench.team([call("echo"), "done"], start_timeout=30).arun("Go", plan=list(bench.plan))
    )
    await asyncio.sleep(0.1)
    (bench.folder / "go").touch()
    assert (await running).status == "succeeded"


def test_a_worker_with_peers_starts_nothing_when_it_is_defined(bench):
    Supervisor("desk", workers=[Worker("a", tools=[mcp(bench.file)], peers=["b"]), Worker("b")])
    assert not bench.noted("starts")


def test_a_once_call_that_a_death_cuts_off_waits_for_a_person(bench):
    team = bench.team([call("die"), "done"])
    result = team.run("Go", id="a", plan=list(bench.plan))
    assert [each.kind for each in result.waiting] == ["unknown_outcome"]
    assert team.resume("a").status == "waiting" and bench.noted("calls") == ["die"]
    (bench.folder / "mended").touch()
    Runs().approve("a")
    assert team.resume("a").status == "succeeded" and bench.noted("calls") == ["die", "die"]


def test_a_once_call_that_finds_no_server_has_done_nothing(bench):
    def broken(request):
        (bench.folder / "broken").touch()
        return call("die")

    def mended(request):
        (bench.folder / "broken").unlink()
        return call("echo")

    settings = {"die": {"effect": "read"}}
    said = bench.run(broken, call("echo"), mended, trusted=True, settings=settings)
    assert said[1] == 'Error: MCP server "shop" exited with code 4.' and bench.noted("calls") == ["die", "echo"]


def test_a_message_past_the_limit_ends_its_call(bench):
    bench.run(call("flood"), call("echo"), effect="read")
    assert "sent a message of over 32 MB" in told(bench.model)[0] and "Error" not in told(bench.model)[1]


@pytest.mark.parametrize(
    ("mode", "timeout", "message"),
    [
        ("hangs", 1, "did not answer in 1 s"),
        ("hangs listing", 2, "did not (list its tools|answer) in 2 s"),
        ("circles", 60, "its pages go round in a circle"),
    ],
)
def test_a_start_that_never_ends_is_stopped(bench, mode, timeout, message):
    bench.configure(shop=bench.entry(MODE=mode), other=bench.entry())
    with pytest.raises(ConfigError, match=f'mcp.json:3: MCP server "shop" .*{message}'):
        bench.run(start_timeout=timeout)
    assert not bench.alive()


def test_a_failed_start_is_explained_in_the_servers_last_output(bench):
    bench.configure(shop=bench.entry(MODE="exits", SHOP_TOKEN="hidden-token"))
    with pytest.raises(ConfigError, match="exited with code 4") as caught:
        bench.run()
    text = str(caught.value)
    assert "line 4999\n    \\x1b[31mThe token [redacted] has expired" in text and "line 4980" not in text
    assert "Starting up, on the wrong stream" in text


@pytest.mark.parametrize(
    ("change", "message"),
    [({"command": "no-such-program"}, 'no program "no-such-program"'), ({"cwd": "gone"}, "no folder .*gone")],
)
def test_a_server_that_is_not_there(bench, change, message):
    bench.configure(shop=bench.entry() | change)
    with pytest.raises(ConfigError, match=message):
        bench.run()


def test_nothing_outlives_a_killed_supervisor_and_the_call_is_not_repeated(bench):
    program = f"""
from chargehand import Supervisor, Worker
from chargehand.testing import ScriptedModel, call
from chargehand.tools import mcp
import sys
clerk = Worker("clerk", tools=[mcp({str(bench.file)!r})], model=ScriptedModel([call("hang")]))
assert "mcp" not in sys.modules
Supervisor("desk", workers=[clerk]).run("Go", id="a", plan={list(bench.plan)!r})
"""
    with subprocess.Popen([sys.executable, "-c", program]) as supervisor:
        try:
            bench.wait_until(lambda: bench.noted("children") or supervisor.poll() is not None)
            assert len(bench.alive()) == 2
        finally:
            supervisor.kill()
    bench.wait_until(lambda: not bench.alive())
    assert [each.kind for each in bench.team([]).resume("a").waiting] == ["unknown_outcome"]
    assert bench.noted("calls") == ["hang"]
