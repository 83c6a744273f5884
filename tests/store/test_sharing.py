"""One writer to a run, many runs to a store, and pruning."""

import asyncio
import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from chargehand import ConfigError, Runs, StoreError, Worker, worker
from tests.store.kit import sql
from tests.supervision.kit import alive, forever, noting, pids, printed, script, task, team, until

pytestmark = pytest.mark.usefixtures("location")

HOLDER = """
    import asyncio, os, time
    from pathlib import Path
    from chargehand import Supervisor, worker

    @worker
    async def note(task):
        if not (child := os.fork()):
            time.sleep(120)
            os._exit(0)
        Path("pids").write_text(str(child))
        await asyncio.Event().wait()

    Supervisor("team", workers=[note]).run("Go", id="r")
"""


async def test_a_live_run_is_refused_to_others_and_taken_over_once_its_holder_dies_though_a_fork_lives(tmp_path):
    supervisor = team(noting([]))
    with script(tmp_path, HOLDER) as holder:
        [child] = await until(lambda: pids(tmp_path / "pids"))
        try:
            for intrude in (
                lambda: supervisor.resume("r"),
                lambda: Runs().prune("r"),
                lambda: Runs().fork("r", "note"),
            ):
                with pytest.raises(ConfigError, match=r"another process|is live"):
                    intrude()
            holder.kill()
            holder.wait()
            assert (supervisor.resume("r").status, alive(child)) == ("succeeded", True)
        finally:
            os.kill(child, signal.SIGKILL)


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
async def test_a_writer_that_lost_its_lease_is_fenced_off(location):
    begun, go = asyncio.Event(), asyncio.Event()

    @worker(name="note")
    async def stale(task):
        begun.set()
        await go.wait()
        return "stale"

    first = asyncio.create_task(team(stale).arun("Go", id="r"))
    await begun.wait()
    shutil.rmtree(location / "leases")
    await team(noting([])).aresume("r")
    go.set()
    with pytest.raises(StoreError, match="taken over"):
        await first
    assert Runs().show("r").output == "note"


SHARER = """
    import asyncio, sys
    from chargehand import Supervisor, worker

    @worker
    async def echo(task):
        return task.objective * 100

    async def main():
        team = Supervisor("team", workers=[echo])
        ids = [f"{sys.argv[1]}{number}" for number in range(8)]
        results = await asyncio.gather(*(team.arun(id, id=id) for id in ids))
        print(*{result.status for result in results})

    asyncio.run(main())
"""


def test_several_processes_make_one_store_and_run_many_runs_in_it_at_once(tmp_path):
    with ExitStack() as stack:
        processes = [stack.enter_context(script(tmp_path, SHARER, name)) for name in "abc"]
        assert [printed(each) for each in processes] == ["succeeded"] * 3
    ids = [info.id for info in Runs().list()]
    assert len(ids) == 24 and all(Runs().show(id).output == id * 100 for id in ids)


def test_prune_frees_space_and_a_fork_outlives_its_source(location):
    @worker
    async def bulky(task):
        return "x" * task.inputs["size"]

    supervisor = team(bulky)
    for id, size in (("big", 2_000_000), ("small", 1000)):
        supervisor.run(
            "Go", id=id, plan=[task("a", "bulky", inputs={"size": size}), task("b", "bulky", inputs={"size": 1})]
        )
    Runs().fork("small", "b", "copy")

    assert Runs().prune(["big", "small"]) == ["big", "small"]
    assert sql(location, "SELECT count(DISTINCT run), max(length(body)) FROM blobs") == [(1, 1002)]
    if isinstance(location, Path):
        assert sum(each.stat().st_size for each in location.glob("journal*")) < 200_000
    assert supervisor.resume("copy").output == {"a": "x" * 1000, "b": "x"}


async def test_pruning_by_age_spares_runs_that_are_young_live_waiting_or_to_be_retried():
    team(noting([])).run("Go", id="ended")
    team(Worker("editor", person=True)).run("Go", id="waiting")
    team(noting([], failing={"note"})).run("Go", id="retried")
    Runs().retry("retried")
    live = asyncio.create_task(team(worker(forever)).arun("Go", id="live"))
    await until(lambda: len(Runs().list()) == 4)

    assert Runs().prune(older_than="1d") == []
    assert Runs().prune(older_than=0) == ["ended"]
    Runs().cancel("live")
    assert (await live).status == "cancelled"


@pytest.mark.parametrize("arguments", [{}, {"older_than": -5}, {"older_than": "soon"}, {"ids": ["r", "typo"]}], ids=str)
def test_a_bad_prune_deletes_nothing(arguments):
    team(noting([])).run("Go", id="r")
    with pytest.raises(ConfigError):
        Runs().prune(**arguments)
    assert len(Runs().list()) == 1
