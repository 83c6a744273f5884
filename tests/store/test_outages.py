"""A store on PostgreSQL outlasts a restart of its server, a lost connection and a frozen process."""

import asyncio
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from chargehand import Runs, StoreError, worker
from chargehand.contracts.commands import ControlMessage
from chargehand.store import Store
from chargehand.store.database import ConnectionLost
from chargehand.store.lease import RunBusy
from tests.store.kit import sql
from tests.supervision.kit import forever, noting, printed, script, task, team, until

pytestmark = pytest.mark.usefixtures("url")


async def test_a_run_pauses_for_a_crash_of_the_server_and_keeps_its_lease(postgres):
    ran, gates = [], {"a": asyncio.Event(), "b": asyncio.Event()}

    @worker(effect="once")
    async def gated(task):
        ran.append(task.id)
        await gates[task.id].wait()
        return task.id

    plan = [task("a", "gated"), task("b", "gated", after=["a"])]
    run = asyncio.create_task(team(gated).arun("Go", id="r", plan=plan))
    await until(lambda: ran)
    with postgres.down(crash=True):
        await asyncio.sleep(0.3)
        gates["a"].set()
        await asyncio.sleep(0.3)
        assert (ran, run.done()) == (["a"], False)
    with Store() as store, pytest.raises(RunBusy):
        await asyncio.to_thread(store.open("r").acquire)
    gates["b"].set()
    assert ((await run).output, ran) == ({"b": "b"}, ["a", "b"])
    assert Runs().show("r").status == "succeeded"


def test_a_read_waits_for_the_server_as_long_as_its_patience(postgres):
    used, hasty, new = (Store().database for _ in range(3))
    for each in (used, hasty):
        each.rows("SELECT 1")
    hasty.patience = 0.2
    with ThreadPoolExecutor(1) as thread:
        with postgres.down():
            waiting = thread.submit(used.rows, "SELECT count(*) FROM runs")
            for each in (hasty, new):
                with pytest.raises(StoreError, match="Can't connect"):
                    each.rows("SELECT 1")
            assert not waiting.done()
        assert waiting.result() == [(0,)]


def test_a_transaction_reconnects_before_it_begins_and_fails_if_cut_off_after(postgres):
    database = Store().database
    database.patience = 0
    postgres.sql("SELECT pg_terminate_backend(%s, 5000)", database.rows("SELECT pg_backend_pid()")[0][0])
    with pytest.raises(StoreError, match="Lost the store"), database.transaction() as connection:
        [pid] = connection.execute("INSERT INTO inbox (run, body) VALUES (1, '') RETURNING pg_backend_pid()").fetchone()
        postgres.sql("SELECT pg_terminate_backend(%s, 5000)", pid)
    assert database.rows("SELECT * FROM inbox") == []


@pytest.mark.parametrize("landed", [True, False])
def test_each_commit_is_written_once_though_its_first_try_is_cut_off(landed, monkeypatch, url):
    from chargehand.store.postgres.connection import PostgresConnection

    Store().database.rows("SELECT 1")
    commit, tries = PostgresConnection.commit, []

    def every_other_fails(link):
        tries.append(cut := len(tries) % 2 == 0)
        if landed or not cut:
            commit(link)
        if cut:
            link.close()
            raise ConnectionLost("cut", midway=True)

    monkeypatch.setattr(PostgresConnection, "commit", every_other_fails)
    ran = []
    result = team(noting(ran)).run("Go", id="r", plan=[task("a", "note"), task("b", "note", after=["a"])])
    assert (result.output, ran, len(tries) >= 6) == ({"b": "b"}, ["a", "b"], True)
    assert Runs().show("r") == result
    assert sql(url, "SELECT seq FROM runs") == sql(url, "SELECT count(*) FROM events")


async def test_a_writer_stops_if_the_server_has_lost_commits(url):
    run = asyncio.create_task(team(worker(forever)).arun("Go", id="r"))
    await until(lambda: Runs().list() and Runs().show("r").tasks)
    sql(url, "UPDATE runs SET seq = 1")
    with Store() as store:
        store.open("r").post(ControlMessage("cancel"))
    with pytest.raises(StoreError, match="lost the latest events"):
        await run


FREEZER = """
    import os, signal, sys, time
    from chargehand import StoreError
    from chargehand.store import Store

    def freeze(connection, run):
        if frozen:
            return
        frozen.append(True)
        if sys.argv[1] == "sending":
            # Half of a statement has arrived, so to the server the transaction is not idle.
            os.write(connection._socket, b"P\\0\\0\\0\\x10\\0SELECT 1\\0\\0\\0")
        print("freezing", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)

    frozen, journal = [], Store().open(sys.argv[1])
    journal.acquire()
    state = journal.load()
    try:
        journal.commit(journal.prepare([], state)._replace(status="failed", also=freeze))
    except StoreError as error:
        print(error)
    while not journal.lease.lost:
        time.sleep(0.01)
"""


async def test_a_holder_frozen_in_a_commit_loses_its_lease_blocks_no_one_and_commits_nothing(tmp_path):
    for id in ("idle", "sending"):
        team(noting([])).run("Go", id=id)
    with script(tmp_path, FREEZER, "idle") as idle, script(tmp_path, FREEZER, "sending") as sending, Store() as store:
        holders = {"idle": idle, "sending": sending}
        for id, holder in holders.items():
            assert holder.stdout.readline() == "freezing\n"
            with pytest.raises(RunBusy):
                store.open(id).acquire()
        for id in holders:
            journal = store.open(id)
            await until(lambda lease=journal.lease: not lease.held())
            journal.acquire()
        for holder in holders.values():
            holder.send_signal(signal.SIGCONT)
        assert all("taken over" in printed(holder) for holder in holders.values())
    assert [each.status for each in Runs().list()] == ["succeeded"] * 2


INTERRUPTED = """
    import asyncio, os
    from chargehand import Supervisor, worker

    @worker
    async def note(task):
        print("begun", flush=True)
        while not os.path.exists("go"):
            await asyncio.sleep(0.01)
        print("ended", flush=True)

    try:
        Supervisor("team", workers=[note]).run("Go", id="r")
    except KeyboardInterrupt:
        print("interrupted")
"""


def test_ctrl_c_gets_through_while_a_commit_waits_for_the_server(postgres, tmp_path):
    with script(tmp_path, INTERRUPTED) as process:
        assert process.stdout.readline() == "begun\n"
        with postgres.down():
            (tmp_path / "go").touch()
            assert process.stdout.readline() == "ended\n"
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20)[0] == "interrupted\n"
    assert team(noting([])).resume("r").status == "succeeded"


async def test_two_hundred_live_runs_share_five_connections(postgres):
    from chargehand.store.postgres.pool import POOL_SIZE

    [(since,)] = postgres.sql("SELECT now()")
    with Store() as store:
        journals = [store.create(f"r{number}", "team", "Go") for number in range(200)]
        with ThreadPoolExecutor(50) as threads:
            assert all(threads.map(lambda journal: journal.lease.held(), journals))
        ours = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'chargehand' AND backend_start > %s"
        assert postgres.sql(ours, since)[0][0] <= POOL_SIZE + 1 == 5
    assert not any(journal.lease.held() for journal in journals)


FORKER = """
    import os, sys
    from chargehand import Runs
    from chargehand.store import Store

    store = Store()
    journal = store.create("r", "team", "Go")
    lease = f"locktype = 'advisory' AND classid::bigint << 32 | objid::bigint = {store.database.lease_key('r')}"
    sessions = f"SELECT pg_backend_pid(), pid FROM pg_locks WHERE {lease}"
    before = store.database.rows(sessions)
    if not os.fork():
        with store:
            sys.exit(store.database.rows(sessions)[0][0] == before[0][0])
    print(os.wait()[1], store.database.rows(sessions) == before, journal.lease.held())
"""


def test_a_fork_that_uses_the_store_and_exits_leaves_its_parents_connections_alone(tmp_path):
    with script(tmp_path, FORKER) as process:
        assert printed(process) == "0 True True"
