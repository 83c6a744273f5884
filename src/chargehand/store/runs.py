"""The runs of a store: making, finding, copying and removing them."""

import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Self

from msgspec import Struct

from chargehand.contracts.commands import ControlMessage
from chargehand.contracts.disk import cache_folder
from chargehand.contracts.errors import ConfigError, StoreError, suggest
from chargehand.contracts.events import RunStatus
from chargehand.contracts.plans import digest
from chargehand.contracts.policies import RoutingStats
from chargehand.store.blobs import encode
from chargehand.store.conversations import detach_run
from chargehand.store.database import Database
from chargehand.store.folder import JOURNAL, clear_cache, protect, remove_unredacted
from chargehand.store.journal import Journal
from chargehand.store.lease import RunBusy
from chargehand.store.locations import StoreUrl, locate
from chargehand.store.memory import MemoryStore
from chargehand.store.redaction import register_secrets
from chargehand.store.routing_stats import load_routing_stats
from chargehand.store.sqlite import Sqlite

_ID = re.compile(r"[^\s\x00-\x1f\x7f-\x9f\ud800-\udfff-][^\x00-\x1f\x7f-\x9f\ud800-\udfff]{0,199}")
_ALL = 2**62
_LIST = """SELECT id, team, goal, status, tokens, created, updated, CASE WHEN status IN ('partial', 'failed') THEN (
    SELECT body FROM events WHERE events.run = runs.run AND body LIKE ? ORDER BY events.seq DESC LIMIT 1
) LIKE ? END FROM runs ORDER BY run DESC LIMIT ?"""
"""Whether a run declined is in the last event that ended its root task, which is at or near its journal's end."""
_RUN_TABLES = (
    "events",
    "blobs",
    "snapshots",
    "inbox",
    "experience",
    "submissions",
    "postings",
    "calls",
    "reports",
    "undos",
    "reservations",
    "drafts",
    "runs",
)


class RunInfo(Struct, frozen=True):
    id: str
    team: str
    goal: str
    """The first 200 characters of the goal."""
    status: RunStatus
    tokens: int
    created: float
    updated: float
    declined: bool = False


class Store:
    """A folder or a PostgreSQL database of runs. Nothing is created there until a run or a memory is saved."""

    def __init__(self, location: str | os.PathLike[str] | None = None) -> None:
        self._place = place = locate(location)
        self.name = str(place)
        """The location as people are shown it, with no password."""
        self.location = place.whole if isinstance(place, StoreUrl) else place
        """Opens the same store from any directory. It may hold a password, so it is never shown."""
        self.folder = None if isinstance(place, StoreUrl) else place
        self.cache = self.folder / "cache" if self.folder else Path(cache_folder(), "stores", digest(self.name))
        if isinstance(place, StoreUrl):
            register_secrets(place.passwords - {place.user}, "the store's URL")
        self._database: Database | None = None
        self._journals: list[Journal] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        for journal in self._journals:
            journal.release()
        if self._database is not None:
            self._database.close()

    @property
    def exists(self) -> bool:
        return (self.folder / JOURNAL).exists() if self.folder else self._opened().exists()

    @property
    def memories(self) -> MemoryStore:
        return MemoryStore(self._opened())

    @property
    def database(self) -> Database:
        return self._opened()

    def experience(self, team: str) -> RoutingStats:
        return load_routing_stats(self._opened(), team) if self.exists else RoutingStats()

    def create(self, id: str, team: str, goal: str) -> Journal:
        """A leased journal for a new run, which comes to exist with its first commit."""
        if not isinstance(id, str) or not _ID.fullmatch(id):
            raise ConfigError(f"{id!r} can't be a run's id. Use 1 to 200 printable characters, not starting with -.")
        taken = ConfigError(f'Run "{id}" already exists. Resume it, or choose another id.')
        journal = self._journal(id, 0)
        try:
            journal.acquire()
        except RunBusy:
            raise taken from None
        if self._number(id):
            raise taken
        journal.heading = (team, goal[:200].encode(errors="replace").decode())
        return journal

    def open(self, id: str, *, kept: bool = True) -> Journal:
        """The journal of an existing run. Unless it is `kept`, the caller releases it, as in a long-lived store."""
        if not isinstance(id, str):
            raise ConfigError(f"A run's id is text, not {repr(id)[:80]}.")
        if run := _ID.fullmatch(id) and self._number(id):
            return self._journal(id, run) if kept else Journal(self._opened(), id, run)
        ids = [info.id for info in self.list(200)]
        raise ConfigError(f"There is no run {id!r} in {self.name}. {suggest(id, ids) if ids else ''}".strip())

    def list(self, limit: int = _ALL) -> list[RunInfo]:
        """The runs, newest first. A run whose process died counts as waiting."""
        if not self.exists:
            return []
        rows = self._opened().rows(_LIST, '{"type":"task.ended","task":"",%', '%"failure":{"kind":"declined"%', limit)
        live = self._opened().leased([id for id, _, _, status, *_ in rows if status == "running"])
        return [
            RunInfo(
                id,
                team,
                goal,
                "waiting" if status == "running" and id not in live else status,
                tokens,
                created,
                updated,
                bool(declined),
            )
            for id, team, goal, status, tokens, created, updated, declined in rows
        ]

    def ids_with_adapters(self) -> set[str]:
        """The runs that began with an `agent`, `command` or `a2a` worker, and so may have unmetered usage."""
        query = "SELECT id FROM runs JOIN events ON events.run = runs.run WHERE events.seq = 1 AND body LIKE ?"
        return {id for (id,) in self._opened().rows(query, '%"adapter":"%')} if self.exists else set()

    def dismiss(self, journal: Journal, seq: int) -> None:
        """Takes a run out of the viewer's inbox for as long as `seq` is its last event. 0 puts it back."""
        self._opened().rows("UPDATE runs SET dismissed = ? WHERE run = ?", seq, journal.run)

    def dismissed(self) -> set[str]:
        """The ids of the dismissed runs that have had no event or control message since."""
        query = "SELECT id FROM runs WHERE dismissed = seq AND run NOT IN (SELECT run FROM inbox)"
        return {id for (id,) in self._opened().rows(query)} if self.exists else set()

    def copy(self, source: Journal, id: str, controls: Sequence[ControlMessage]) -> None:
        """Makes a run with the same record as `source`, and with `controls` waiting in its inbox."""
        self.create(id, "", "")
        with self._opened().transaction() as connection:
            connection.execute(
                """INSERT INTO runs (id, team, goal, status, tokens, created, updated, seq, remembers)
                SELECT ?, team, goal, 'waiting', tokens, ?, ?, seq, remembers FROM runs WHERE run = ?""",
                (id, time.time(), time.time(), source.run),
            )
            [run] = connection.execute("SELECT run FROM runs WHERE id = ?", (id,)).fetchone()
            for table, columns in (
                ("events", "seq, at, body"),
                ("blobs", "hash, body"),
                ("snapshots", "seq, seal, body"),
            ):
                connection.execute(
                    f"INSERT INTO {table} SELECT ?, {columns} FROM {table} WHERE run = ?", (run, source.run)
                )
            bodies = ((run, encode(control)) for control in controls)
            connection.executemany("INSERT INTO inbox (run, body) VALUES (?, ?)", bodies)

    def remove(self, id: str) -> None:
        journal = self.open(id)
        try:
            journal.acquire()
            with self._opened().transaction() as connection:
                detach_run(connection, id)
                for table in _RUN_TABLES:
                    connection.execute(f"DELETE FROM {table} WHERE run = ?", (journal.run,))
        finally:
            journal.release()

    def shrink(self) -> None:
        """Gives free pages back to the disk. A live run would have to wait for that, so it is then left for later."""
        if self.exists and not any(info.status == "running" for info in self.list()):
            clear_cache(self.cache)
            self._opened().shrink()

    def live(self, id: str) -> bool:
        return self._opened().lease(id).held()

    def _number(self, id: str) -> int:
        rows = self._opened().rows("SELECT run FROM runs WHERE id = ?", id) if self.exists else []
        return int(rows[0][0]) if rows else 0

    def _journal(self, id: str, run: int) -> Journal:
        self._journals.append(Journal(self._opened(), id, run))
        return self._journals[-1]

    def _opened(self) -> Database:
        if self._database is None:
            place = self._place
            self._database = _postgres(place) if isinstance(place, StoreUrl) else Sqlite(place / JOURNAL)
            if self.folder:
                protect(self.folder)
            remove_unredacted(self.cache)
        return self._database


def _postgres(url: StoreUrl) -> Database:
    try:
        from chargehand.store.postgres import Postgres
    except ImportError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise StoreError(f'The store {url} needs a driver ({cause}). Run `pip install ".[temporal]"`.') from None
    return Postgres(url)
