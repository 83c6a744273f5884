"""The tables through which a run's processes on many machines exchange calls, so that Temporal carries only references.

A run's manifest says which team it needs. The supervisor writes each call in the commit that starts it, a worker
process claims the call, and the outcome goes back as a report, which the supervisor removes in the commit that records
it. Worker processes also leave heartbeats here, from which lost calls and each pool's backlog are worked out.

The stored names differ: manifests are in the table `postings`, and a call's batch is in the column `envelope`.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.contracts.plans import Ref
from chargehand.contracts.policies import Policy
from chargehand.core.limits.deadlines import CallTimeout
from chargehand.store.blobs import encode
from chargehand.store.database import Database

RETURN_SECONDS = 15.0
"""After an outage of the store, processes get this long to send a heartbeat again."""
SILENT_SECONDS = 5.0
"""A process sends a heartbeat every second. After this long without one, it is taken to be gone."""
FORGOTTEN_SECONDS = 3600.0


class RunManifest(Struct, frozen=True):
    """What a worker process needs to know to serve a run."""

    nonce: str
    origin: e.Origin
    policy: Policy
    """The run's policy, with only as much of a written plan as says which workers the plan needs."""


class QueuedCall(NamedTuple):
    command: c.Call
    limit: CallTimeout


class CallBatch(NamedTuple):
    """Calls that are sent together. The batch has its first call's number, which is the same whenever it is sent."""

    number: int
    pool: str
    orders: Sequence[QueuedCall]


class CallReport(NamedTuple):
    event: e.Event
    seconds: float | None = None
    """How long the call took, in the report that ends it."""


class CallQueue:
    """Reads and updates the manifests, calls and reports of runs on many machines."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def posting(self, run: int) -> str | None:
        """The run's manifest as text, which is cheap to compare with what was read last time."""
        rows = self._database.rows("SELECT terms FROM postings WHERE run = ?", run)
        return str(rows[0][0]) if rows else None

    def refuse(self, run: int, why: str) -> None:
        with self._database.transaction() as connection:
            connection.execute("UPDATE postings SET refusal = ? WHERE run = ?", (encode(why), run))

    def refusal(self, run: int) -> str:
        rows = self._database.rows("SELECT refusal FROM postings WHERE run = ? AND refusal <> ''", run)
        return msgspec.json.decode(rows[0][0], type=str) if rows else ""

    def due(self, team: str, *, running: bool) -> list[tuple[int, str]]:
        """The number and id of each of the team's runs that has a message in its inbox or, with `running`, is under
        way.
        """
        # An ended run keeps its manifest, for a retry, so neither half may have to read them all.
        wanted = "SELECT run FROM inbox"
        if running:
            wanted += " UNION SELECT run FROM postings WHERE team = ?1 AND running = 1"
        query = "SELECT runs.run, id FROM postings JOIN runs ON runs.run = postings.run WHERE postings.team = ?1"
        return [(run, id) for run, id in self._database.rows(f"{query} AND postings.run IN ({wanted})", team)]

    def calls(self, run: int) -> set[int]:
        return {call for (call,) in self._database.rows("SELECT call FROM calls WHERE run = ?", run)}

    def unanswered(self, run: int) -> list[tuple[int, str]]:
        """The number and pool of each batch that has a call yet to end."""
        query = "SELECT DISTINCT envelope, pool FROM calls WHERE run = ? AND done = 0 ORDER BY envelope"
        return [(number, pool) for number, pool in self._database.rows(query, run)]

    def unread(self) -> set[int]:
        """The runs that have a report or a control message for their supervisor."""
        return {run for (run,) in self._database.rows("SELECT run FROM reports UNION SELECT run FROM inbox")}

    def reports(self, run: int) -> dict[int, CallReport]:
        rows = self._database.rows("SELECT report, body FROM reports WHERE run = ? ORDER BY report", run)
        try:
            return {number: CallReport(*_decoders()[1].decode(body)) for number, body in rows}
        except msgspec.DecodeError as error:
            raise self._database.damaged("a worker process's report is unreadable") from error

    def claim(self, run: int, batch: int, holder: str, name: str) -> list[QueuedCall]:
        """Takes the calls that no other process has. `name` is how the journal shows the holder."""
        free = "run = ? AND call >= ? AND envelope = ? AND done = 0 AND (holder IS NULL OR holder = ?)"
        with self._database.transaction() as connection:
            update = f"UPDATE calls SET holder = ? WHERE {free} RETURNING call, body"
            rows = sorted(connection.execute(update, (holder, run, batch, batch, holder)).fetchall())
            calls = [QueuedCall(*_decoders()[0].decode(body)) for _, body in rows]
            claims = (CallReport(e.CallClaimed(each.command.job.task, each.command.call, name)) for each in calls)
            _add_reports(connection, run, claims)
        return calls

    def held(self, holder: str) -> set[tuple[int, int]]:
        """The run and number of each call that is still wanted of this process."""
        rows = self._database.rows("SELECT run, call FROM calls WHERE holder = ? AND done = 0", holder)
        return {(run, call) for run, call in rows}

    def report(self, run: int, holder: str, reports: Sequence[CallReport], blobs: Mapping[Ref, bytes]) -> None:
        """Saves reports and their values. A report on a call that was stopped, lost or already ended is dropped."""
        with self._database.transaction() as connection:
            if not connection.execute("SELECT 1 FROM runs WHERE run = ?", (run,)).fetchall():
                return
            rows = [(run, ref, body) for ref, body in blobs.items()]
            connection.executemany("INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT DO NOTHING", rows)
            update = "UPDATE calls SET done = ? WHERE run = ? AND call = ? AND holder = ? AND done = 0"
            kept = [
                each
                for each in reports
                if not isinstance(each.event, e.CallEvent)
                or connection.execute(update, (int(each.seconds is not None), run, each.event.call, holder)).rowcount
            ]
            _add_reports(connection, run, kept)

    def give_up(self, run: int, silence: float, in_touch: Callable[[], bool], batch: int | None = None) -> bool:
        """Reports as lost the calls whose process has been silent this long. Says whether any have yet to end.

        Silence counts only while the caller is `in_touch` with the store, since it may be the store's own.
        """
        which = (run,) if batch is None else (run, batch)
        open_ = "run = ? AND done = 0" + ("" if batch is None else " AND envelope = ?")
        gone = "holder IS NOT NULL AND NOT EXISTS (SELECT 1 FROM processes WHERE id = holder AND seen > ?)"
        with self._database.transaction() as connection:
            now, started = connection.execute(f"SELECT {self._database.NOW}, {self._database.STARTED}").fetchone()
            if now - started > RETURN_SECONDS and in_touch():
                update = f"UPDATE calls SET done = 1 WHERE {open_} AND {gone} RETURNING task, call, holder"
                lost = connection.execute(update, (*which, now - silence)).fetchall()
                _add_reports(
                    connection, run, (CallReport(lost_call_event(task, call, holder)) for task, call, holder in lost)
                )
            return bool(connection.execute(f"SELECT 1 FROM calls WHERE {open_} LIMIT 1", which).fetchall())


def lost_call_event(task: str, call: int, holder: str) -> e.CallFailed:
    failure = Failure("interrupted", f"Its worker process, {holder.partition('#')[0]}, was lost.")
    return e.CallFailed(task, call, failure, unknown=True, lost=True)


def read_manifest(text: str) -> RunManifest:
    return msgspec.json.decode(text, type=RunManifest)


def publish_run(connection: Any, run: int, posting: RunManifest) -> None:
    connection.execute("DELETE FROM postings WHERE run = ?", (run,))
    row = (run, posting.origin.name, encode(posting))
    connection.execute("INSERT INTO postings (run, team, terms) VALUES (?, ?, ?)", row)


def commit_calls(
    connection: Any,
    run: int,
    now: str,
    call_batches: Sequence[CallBatch],
    ended: Iterable[int],
    consumed: Iterable[int],
) -> None:
    """The supervisor's part of a commit: the calls that it starts, those that have ended, and the reports it read."""
    connection.executemany("DELETE FROM reports WHERE report = ?", [(number,) for number in consumed])
    connection.executemany("DELETE FROM calls WHERE run = ? AND call = ?", [(run, call) for call in sorted(ended)])
    rows = [
        (run, call.command.call, each.number, each.pool, call.command.job.task, encode(call))
        for each in call_batches
        for call in each.orders
    ]
    columns = "run, call, envelope, pool, task, body, queued"
    connection.executemany(f"INSERT INTO calls ({columns}) VALUES (?, ?, ?, ?, ?, ?, {now})", rows)


def mark_running(connection: Any, run: int, running: bool) -> None:
    """Records, in the commit that stops or resumes a run, whether to look for the run if its supervisor is lost."""
    connection.execute("UPDATE postings SET running = ? WHERE run = ?", (int(running), run))


def cancel_calls(connection: Any, run: int, *, for_good: bool) -> None:
    """Stops all of the run's calls. `for_good`, no worker process takes the run up again."""
    for table in ("calls", "reports", *(["postings"] if for_good else [])):
        connection.execute(f"DELETE FROM {table} WHERE run = ?", (run,))
    mark_running(connection, run, False)


def _add_reports(connection: Any, run: int, reports: Iterable[CallReport]) -> None:
    connection.executemany("INSERT INTO reports (run, body) VALUES (?, ?)", [(run, encode(each)) for each in reports])


@cache
def _decoders() -> tuple[Any, Any]:
    calls, events = reduce(operator.or_, c.Call.__subclasses__()), reduce(operator.or_, e.ALL)
    return (
        msgspec.json.Decoder(tuple[calls, CallTimeout]),  # type: ignore[valid-type]
        msgspec.json.Decoder(tuple[events, float | None]),  # type: ignore[valid-type]
    )


class Backlog(Struct, frozen=True):
    """How much work waits for one pool of a team, and how many processes serve it."""

    team: str
    pool: str
    backlog: int
    """Calls that no process has taken yet."""
    oldest_wait_seconds: float
    running: int
    processes: int
    slots: int


class ProcessRegistry:
    """The heartbeats of worker processes."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._serving = f"seen > {database.NOW} - {SILENT_SECONDS} AND slots > 0"

    def seen(self, id: str, team: str, pools: Sequence[str], slots: int, idle: float) -> None:
        """Records a heartbeat. `idle` is the seconds since the process last had a call, or since it started."""
        now = self._database.NOW
        upsert = f"""INSERT INTO processes (id, pool, team, slots, idle, seen) VALUES (?, ?, ?, ?, ?, {now})
            ON CONFLICT (id, pool) DO UPDATE SET seen = excluded.seen, slots = excluded.slots, idle = excluded.idle"""
        with self._database.transaction() as connection:
            connection.executemany(upsert, [(id, pool, team, slots, idle) for pool in pools])

    def idle_seconds(self, team: str, pool: str) -> float:
        """For how long no process that serves the pool has had a call, of any run."""
        query = f"SELECT min(idle) FROM processes WHERE team = ? AND pool = ? AND {self._serving}"
        return float(self._database.rows(query, team, pool)[0][0] or 0)

    def leave(self, id: str) -> None:
        """Removes a process, and any others that died long ago."""
        with self._database.transaction() as connection:
            query = f"DELETE FROM processes WHERE id = ? OR seen < {self._database.NOW} - ?"
            connection.execute(query, (id, FORGOTTEN_SECONDS))

    def backlogs(self, run: int | None = None) -> list[Backlog]:
        """The backlog of every pool that has a process or a call. With `run`, only that run's calls are counted."""
        now, rows = self._database.NOW, self._database.rows
        serving = f"SELECT team, pool, count(*), sum(slots) FROM processes WHERE {self._serving}"
        served = {
            (team, pool): (int(count), int(slots))
            for team, pool, count, slots in rows(f"{serving} GROUP BY team, pool")
        }
        calls = f"""SELECT team, pool, count(*) - count(holder), max(CASE WHEN holder IS NULL THEN {now} - queued END),
            count(holder) FROM calls JOIN postings ON calls.run = postings.run WHERE done = 0"""
        only = "" if run is None else f" AND calls.run = {run:d}"
        asked = {
            (team, pool): (int(queued), round(max(0.0, float(oldest or 0)), 3), int(running))
            for team, pool, queued, oldest, running in rows(f"{calls}{only} GROUP BY team, pool")
        }
        found = []
        for key in sorted({*served, *asked}):
            (queued, oldest, running), (processes, slots) = asked.get(key, (0, 0.0, 0)), served.get(key, (0, 0))
            found.append(Backlog(key[0], key[1], queued, oldest, running, processes, slots))
        return found
