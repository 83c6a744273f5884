"""A pool is said to take no calls when its processes have long been idle, and not when they are between two calls."""

import asyncio

import pytest

from chargehand import Runs, Supervisor, worker
from chargehand.runtime.cluster_worker import serve_cluster_worker
from chargehand.store import Store
from chargehand.store.call_queue import ProcessRegistry
from tests.supervision.kit import forever, task, until

LONG = 3600


@worker(pool="far")
async def away(task):
    """Is in a pool that nothing polls."""


@worker
async def near(task):
    """Ends at once, or never."""
    if task.id == "endless":
        await forever()


@pytest.mark.parametrize(("idle", "status"), [([0], "running"), ([LONG, 0], "running"), ([LONG, LONG], "waiting")])
async def test_an_old_call_is_a_stall_only_if_every_process_of_its_pool_has_been_idle(site, idle, status):
    team = Supervisor(site.name, workers=[away, near], supervise=False)
    async with serve_cluster_worker(team):
        client = asyncio.create_task(team.arun("Go", id="a", plan=[task("one", "away")]))
        with Store() as store:
            await until(lambda: store.database.rows("SELECT 1 FROM calls"))
            with store.database.transaction() as connection:
                connection.execute("UPDATE calls SET queued = queued - ?", (LONG,))
            for number, seconds in enumerate(idle):
                ProcessRegistry(store.database).seen(f"other#{number}", site.name, ["far"], 1, seconds)
        shown = Runs().show("a")
        Runs().cancel("a")
        await client
    assert shown.status == status
    assert ['"far" takes no calls' in each.message for each in shown.waiting] == [True] * (status == "waiting")


@pytest.mark.parametrize("id", ["quick", "endless"])
async def test_a_call_of_any_length_ends_its_process_s_idleness(site, id):
    team = Supervisor(site.name, workers=[near], supervise=False)
    async with serve_cluster_worker(team) as process:
        with Store() as store:
            processes = ProcessRegistry(store.database)
            process.heartbeat.last_busy -= LONG
            await until(lambda: processes.idle_seconds(site.name, "default") >= LONG)
            client = asyncio.create_task(team.arun("Go", id="a", plan=[task(id, "near")]))
            await until(lambda: processes.idle_seconds(site.name, "default") < LONG)
        if id == "endless":
            Runs().cancel("a")
        assert (await client).status == ("cancelled" if id == "endless" else "succeeded")
