"""Which worker processes have lately shown that they are there, and how much waits for each pool."""

from collections.abc import Sequence

from msgspec import Struct

from chargehand.store.database import Database

SILENT_SECONDS = 5.0
"""A process says that it is there every second. After this long without, it is taken to be gone."""
FORGOTTEN_SECONDS = 3600.0


class Backlog(Struct, frozen=True):
    team: str
    pool: str
    backlog: int
    """Calls that no process has taken yet."""
    oldest_wait_seconds: float
    running: int
    processes: int
    slots: int


class Processes:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._serving = f"seen > {database.NOW} - {SILENT_SECONDS} AND slots > 0"

    def seen(self, id: str, team: str, pools: Sequence[str], slots: int, idle: float) -> None:
        """`idle` is the seconds since it last had a call in hand, or since it started."""
        now = self._database.NOW
        upsert = f"""INSERT INTO processes (id, pool, team, slots, idle, seen) VALUES (?, ?, ?, ?, ?, {now})
            ON CONFLICT (id, pool) DO UPDATE SET seen = excluded.seen, slots = excluded.slots, idle = excluded.idle"""
        with self._database.transaction() as connection:
            connection.executemany(upsert, [(id, pool, team, slots, idle) for pool in pools])

    def idle_seconds(self, team: str, pool: str) -> float:
        """For how long no process that serves the pool has had a call in hand, of any run."""
        query = f"SELECT min(idle) FROM processes WHERE team = ? AND pool = ? AND {self._serving}"
        return float(self._database.rows(query, team, pool)[0][0] or 0)

    def leave(self, id: str) -> None:
        """Also clears away those that died long ago."""
        with self._database.transaction() as connection:
            query = f"DELETE FROM processes WHERE id = ? OR seen < {self._database.NOW} - ?"
            connection.execute(query, (id, FORGOTTEN_SECONDS))

    def backlogs(self, run: int | None = None) -> list[Backlog]:
        """Of every pool that has a process or a call. With `run`, only that run's calls are counted."""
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
