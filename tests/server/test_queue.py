"""Which runs a server starts, after a restart and beside other processes."""

import asyncio
from pathlib import Path

import pytest

from chargehand import Runs, Supervisor, Worker, load_team, worker
from chargehand.models.hosted import HostedModel
from chargehand.store import Store
from tests.server.kit import PROJECT, logged, until
from tests.servers import ChatServer
from tests.store.conftest import location  # noqa: F401


async def interrupted(run, lines):
    """Stops a run as Ctrl-C would, once the log is this long."""
    task = asyncio.create_task(run)
    await until(lambda: len(logged()) == lines)
    task.cancel()
    await asyncio.wait([task])


@pytest.mark.usefixtures("location")
async def test_a_restart_takes_up_its_own_unfinished_runs_and_no_others(serving):
    team = load_team(PROJECT / "team.yaml")
    async with serving(concurrency=1) as api:
        asking = await api.start(name="asking", ask="Why?")
        await api.reach(asking, "waiting")
        cut, paused, queued = [await api.start(name, name=name, gate="open") for name in ("cut", "paused", "queued")]
        seen = await api.events(cut, until="task.started")
        await until(lambda: "cut" in logged())
    await interrupted(team.aresume(paused), 3)
    await interrupted(team.arun("Go", id="theirs", inputs={"name": "theirs", "gate": "open"}), 4)
    Path("open").touch()

    async with serving(concurrency=1) as api:
        assert (await api.submit("cut", name="cut", gate="open")).json()["id"] == cut
        assert seen + await api.events(cut, seen[-1][0]) == await api.events(cut)
        await api.reach(queued, "succeeded")
        assert logged() == ["asking", "cut", "paused", "theirs", "cut", "queued"]
        assert [(await api.show(id))["status"] for id in (asking, cut, paused)] == ["waiting", "succeeded", "waiting"]

        Runs().answer(asking, value="Because")
        assert (await api.reach(asking, "succeeded"))["output"] == "Because"


@pytest.mark.usefixtures("location")
async def test_two_servers_on_one_store_make_each_run_once(serving):
    async with serving(concurrency=2) as one, serving(concurrency=2) as other:
        replies = await asyncio.gather(*(api.submit(f"k{n}", name=n) for n in range(6) for api in (one, other)))
        assert sorted(each.status_code for each in replies) == [200] * 6 + [202] * 6
        for reply in replies:
            await other.reach(reply.json()["id"], "succeeded")
    assert sorted(logged()) == list("012345")


async def test_a_live_run_gets_a_control_message_from_another_process(api):
    id = await api.start(gate="never")
    await until(logged)
    await asyncio.to_thread(Runs().cancel, id)
    await api.reach(id, "cancelled")


async def test_a_retry_from_elsewhere_is_acted_on(serving):
    @worker(attempts=1)
    async def fragile(task):
        return Path("mended").read_text()

    async with serving(Supervisor("desk", workers=[fragile])) as api:
        id = await api.start()
        await api.reach(id, "failed")
        Path("mended").write_text("whole")
        Runs().retry(id)
        assert (await api.reach(id, "succeeded"))["output"] == "whole"


async def test_a_run_whose_worker_is_gone_is_kept_and_holds_up_no_other(serving, caplog):
    @worker
    async def other(task):
        return "new"

    async with serving() as api:
        old = await api.start(gate="open")
        await until(logged)
    async with serving(Supervisor("desk", workers=[other]), concurrency=1) as api:
        await api.reach(await api.start(), "succeeded")
        assert "will try again" in (await api.reach(old, "queued"))["warnings"][0]
        assert f'Run "{old}" can\'t go on' in caplog.text
    Path("open").touch()
    async with serving() as api:
        await api.reach(old, "succeeded")


async def test_stopping_lets_a_call_end_and_starts_no_other(serving):
    team = load_team(PROJECT / "team.yaml")
    plan = [
        {"id": "a", "worker": "do", "objective": "a"},
        {"id": "b", "worker": "do", "objective": "b", "after": ["a"]},
    ]
    team = Supervisor("desk", workers=team.workers, plan=plan)
    async with serving(team) as api:
        id = await api.start(gate="open")
        await until(logged)
        stopping = asyncio.create_task(api.service.stop(asyncio.Event()))
        replies = [await api.get("/health/live"), await api.get("/health/ready"), await api.submit()]
        assert [each.status_code for each in replies] == [200, 503, 503]
        Path("open").touch()
        await stopping
    assert logged() == ["a"]
    async with serving(team) as api:
        await api.reach(id, "succeeded")
    assert logged() == ["a", "b"]


async def test_runs_share_one_model_that_is_named_in_the_team(serving, monkeypatch):
    used, complete = [], HostedModel.complete
    monkeypatch.setattr(HostedModel, "complete", lambda self, *more: used.append(self) or complete(self, *more))
    plan = [{"id": "say", "worker": "clerk", "objective": "Say hello"}]
    team = Supervisor("desk", workers=[Worker("clerk", "Talks.", model="openai:stand-in")], plan=plan)
    with ChatServer(lambda body: "Hello") as chat:
        monkeypatch.setenv("OPENAI_BASE_URL", chat.url)
        async with serving(team) as api:
            for _ in range(2):
                await api.reach(await api.start(), "succeeded")
    assert len(used) == 2
    assert used[0] is used[1]


async def test_a_server_is_not_ready_while_its_store_is_away(serving, postgres, postgres_url):
    async with serving(store=postgres_url) as api:
        with postgres.down():
            replies = [await api.get("/health/live"), await api.get("/health/ready"), await api.submit("key")]
            assert [each.status_code for each in replies] == [200, 503, 503]
            assert str(postgres.port) not in replies[2].text
        await api.reach(await api.start("key"), "succeeded")


async def test_on_temporal_worker_processes_make_the_calls(serving, temporal, postgres_url):
    from chargehand.runtime.cluster_worker import serve_cluster_worker

    team, options = load_team(PROJECT / "team.yaml"), {"engine": temporal.url, "store": postgres_url}
    async with serving(**options) as api:
        id = await api.start(ask="Why?")
        with Store(postgres_url) as store:
            await until(lambda: store.open(id).load().origin.engine and len(list(store.open(id).records())) > 1)
        assert (await api.reach(id, "queued"))["waiting"][0]["kind"] == "unserved"
    async with serving(**options) as api, serve_cluster_worker(team, **options):
        await api.reach(id, "waiting")
        await api.post(f"/runs/{id}/requests/r1/answer", json={"value": "Because"})
        events = await api.events(id)
    assert events[-1][1]["result"]["output"] == "Because"
    assert any(update["kind"] == "run.supervised" for _, update in events)
