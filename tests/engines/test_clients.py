"""A run outlives its client, and any machine with the store can follow it, answer it or move it to the local engine."""

import asyncio
import signal

import pytest

from chargehand import ConfigError, Runs, Supervisor, load_team
from chargehand.contracts.events import CallStarted
from chargehand.engines.local import after_commit
from chargehand.runtime.cluster_worker import serve_cluster_worker
from chargehand.testing import ScriptedModel, crash_after
from tests.engines.kit import events, histories, supervisors
from tests.servers import ChatServer
from tests.supervision.kit import kinds, noting, task, team, until


def test_a_run_goes_on_after_ctrl_c_and_is_followed_and_answered_from_a_machine_without_its_team(site, temporal):
    site.work()
    client = site.spawn(*site.plan({"id": "colour", "worker": "ask", "after": ["slow"]}, slow="gated"))
    site.until(lambda: site.log)
    client.send_signal(signal.SIGINT)
    assert client.wait(30) == 130 and "Run a goes on." in client.said()

    there = site.elsewhere()
    assert [(each["id"], each["status"]) for each in site.json("list", **there)] == [("a", "running")]
    assert "can be changed only when it waits" in site("resume", "a", "--max-calls", "9", code=2, **there).stderr
    # Machines may know one server by different names.
    follower = site.spawn("resume", "a", "--json", "--engine", f"temporal://localhost:{temporal.port}", **there)
    site.hear(follower, "resumed")
    site.touch("open")
    assert [each["kind"] for each in site.result(follower, 3)["waiting"]] == ["question"]

    assert "A worker process acts on it" in site("approve", "a", "--answer", "red", **there).stderr
    assert site.reach("succeeded").output == {"colour": "red"}
    assert site.json("show", "a", **there)["output"] == {"colour": "red"}
    assert len(site.log) == 1 and not list(there["cwd"].iterdir())


def test_caps_are_raised_and_a_run_is_retried_forked_and_cancelled_without_the_team(site):
    with ChatServer(lambda body: "seen") as server:
        site.work("--pool", "default", "--pool", "vault", env={"OPENAI_BASE_URL": server.url})
        run = site.plan(one="clerk", two="clerk", broke="fragile")
        assert [each["kind"] for each in site.json(*run, "--max-calls", "1", code=3)["waiting"]] == ["budget"]
        there = site.elsewhere()
        assert site.json("resume", "a", "--max-calls", "9", code=1, **there)["status"] == "partial"
        site.touch("mended")
        assert site.json("retry", "a", **there)["output"] == {"one": "seen", "two": "seen", "broke": "mended"}
        assert site.json("fork", "a", "two", **there)["status"] == "succeeded"
        assert len(server.requests) == 3
    assert "--team" in site("fork", "a", "one", "--engine", "local", code=2, **there).stderr

    (site.folder / "moved.yaml").rename(site.folder / "team.yaml")
    client = site.spawn(*site.plan(slow="gated")[:-1], "b", "--json")
    site.until(lambda: site.log)
    (site.folder / "team.yaml").unlink()
    assert site.json("cancel", "b", **there)["status"] == site.result(client, 1)["status"] == "cancelled"


def test_a_run_comes_home_and_goes_back(site, temporal):
    worker = site.work()
    chain = [("here", "echo", "first"), ("second", "ask", "here"), ("back", "echo", "second")]
    run = site.plan(*({"id": id, "worker": name, "after": [after]} for id, name, after in chain), first="ask")
    site(*run, code=3)
    site("resume", "a", "--engine", "local", code=3)
    assert "Next: chargehand resume a" in site("approve", "a", "--answer", "red").stderr
    site("resume", "a", code=3, env={"CHARGEHAND_ENGINE": ""})
    assert supervisors() == [worker.pid]

    Runs().answer("a", value="blue")
    assert site.json("resume", "a", "--engine", temporal.url)["output"] == {"back": "back"}
    assert [line.endswith(f" {worker.pid}") for line in site.log] == [False, True]


@pytest.mark.parametrize("caps", [(), ("--max-calls", "9")], ids=["as it is", "with other caps"])
def test_a_resume_between_two_supervisors_leaves_the_call_in_flight_alone(site, caps):
    first = site.work()
    client = site.spawn(*site.plan(slow="gated"), "--json")
    site.until(lambda: site.log)
    first.terminate()
    site.reach("waiting")
    follower = site.spawn("resume", "a", "--json", *caps)
    site.hear(follower, "resumed")
    second = site.work()
    site.until(lambda: supervisors() == [first.pid, second.pid])
    assert Runs().show("a").tasks[0].status == "running"
    site.touch("open")
    assert site.result(client)["output"] == site.result(follower)["output"] == {"slow": "through"}
    assert len(site.log) == 1


async def test_a_client_that_crashes_before_it_calls_temporal_still_gets_its_run_made(site):
    team = load_team(site.folder / "team.yaml")
    with crash_after(1) as crash:
        await team.arun("Go", id="a", plan=[task("one", "echo")])
    assert crash.happened and kinds(Runs().show("a")) == ["unserved"]
    async with serve_cluster_worker(team):
        await until(lambda: Runs().show("a").output == {"one": "one"})


async def test_a_supervisor_that_crashes_between_storing_a_call_and_sending_it_makes_it_once(site, temporal, caplog):
    ran, crashes = [], []

    def crash():
        if sum(isinstance(each, CallStarted) for each in events()) > len(crashes):
            crashes.append(list(ran))
            raise RuntimeError("a private fault")

    team = Supervisor(site.name, workers=[noting(ran, effect="once")])
    token = after_commit.set(crash)
    async with serve_cluster_worker(team):
        after_commit.reset(token)
        result = await team.arun("Go", id="a", plan=[task("a", "note"), task("b", "note", after=["a"])])
        found = await histories(temporal.address, site.name)
    assert (result.output, ran) == ({"b": "b"}, ["a", "b"]) and crashes == [[], ["a"]]
    assert "a private fault" in caplog.text
    assert not any(b"private" in event.SerializeToString() for each in found for event in each.events)


async def test_an_answer_wakes_a_run_that_no_client_follows_and_a_watcher_may_give_it(site):
    team, plan = load_team(site.folder / "team.yaml"), [task("colour", "ask")]

    def watch(update):
        if update.request:
            Runs().answer(update.run, value="blue")

    async with serve_cluster_worker(team):
        assert kinds(await team.arun("Go", id="a", plan=plan)) == ["question"]
        await asyncio.to_thread(Runs().answer, "a", value="red")
        await until(lambda: Runs().show("a").output == {"colour": "red"})
        assert (await team.arun("Go", plan=plan, watch=watch)).output == {"colour": "blue"}


@pytest.mark.parametrize(
    ("option", "said"), [({"deps": 1}, "--deps"), ({"model": ScriptedModel([])}, "must be a name")]
)
def test_what_would_have_to_be_pickled_is_refused(site, option, said):
    with pytest.raises(ConfigError, match=said):
        team(noting([])).run("Go", **option)
    assert not Runs().list()
