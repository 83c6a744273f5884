"""Opens the store's SQLite file at the current format, and turns its errors into ones that say what to do."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from chargehand.contracts.errors import StoreError

APPLICATION_ID = 0x43484844

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        # AUTOINCREMENT, so that a run made after a prune never inherits a number that a stale writer still holds.
        """CREATE TABLE runs (
            run INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, team TEXT NOT NULL, goal TEXT NOT NULL,
            status TEXT NOT NULL, tokens INTEGER NOT NULL DEFAULT 0, created REAL NOT NULL, updated REAL NOT NULL,
            seq INTEGER NOT NULL DEFAULT 0, fence INTEGER NOT NULL DEFAULT 0)""",
        """CREATE TABLE events (
            run INTEGER NOT NULL, seq INTEGER NOT NULL, at REAL NOT NULL, body TEXT NOT NULL,
            PRIMARY KEY (run, seq)) WITHOUT ROWID""",
        "CREATE TABLE blobs (run INTEGER NOT NULL, hash TEXT NOT NULL, body BLOB NOT NULL, UNIQUE (run, hash))",
        """CREATE TABLE snapshots (
            run INTEGER PRIMARY KEY, seq INTEGER NOT NULL, seal TEXT NOT NULL, body BLOB NOT NULL)""",
        "CREATE TABLE inbox (word INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL, body TEXT NOT NULL)",
    ),
    (
        "ALTER TABLE runs ADD COLUMN remembers INTEGER NOT NULL DEFAULT 0",
        # `run` is an id, which a later run may take after a prune. `run_number` is never used again.
        """CREATE TABLE memory (
            id INTEGER PRIMARY KEY AUTOINCREMENT, team TEXT NOT NULL, key TEXT NOT NULL, kind TEXT NOT NULL,
            run TEXT, run_number INTEGER NOT NULL, at REAL NOT NULL, status TEXT, untrusted INTEGER NOT NULL,
            subject TEXT NOT NULL, text TEXT NOT NULL, evidence TEXT NOT NULL, terms TEXT NOT NULL,
            UNIQUE (team, key))""",
        """CREATE VIRTUAL TABLE memory_index USING fts5(
            terms, content = memory, content_rowid = id,
            tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'")""",
    ),
    (
        "CREATE TABLE experience (run INTEGER PRIMARY KEY, team TEXT NOT NULL, body TEXT NOT NULL)",
        "CREATE INDEX experience_of_team ON experience (team, run)",
        # The rest is for runs on many machines, and `dispatches.py` says what it holds.
        """CREATE TABLE postings (
            run INTEGER PRIMARY KEY, team TEXT NOT NULL, terms TEXT NOT NULL, wanted INTEGER NOT NULL DEFAULT 0,
            refusal TEXT NOT NULL DEFAULT '')""",
        """CREATE TABLE calls (
            run INTEGER NOT NULL, call INTEGER NOT NULL, envelope INTEGER NOT NULL, pool TEXT NOT NULL,
            task TEXT NOT NULL, body TEXT NOT NULL, queued REAL NOT NULL, holder TEXT,
            done INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (run, call))""",
        "CREATE TABLE reports (report INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL, body TEXT NOT NULL)",
        "CREATE INDEX reports_of_run ON reports (run, report)",
        """CREATE TABLE processes (
            id TEXT NOT NULL, pool TEXT NOT NULL, team TEXT NOT NULL, slots INTEGER NOT NULL, seen REAL NOT NULL,
            PRIMARY KEY (id, pool))""",
    ),
)
"""Entry N takes a store from format N to N + 1. A released entry never changes."""

FORMAT = len(MIGRATIONS)
BUSY_SECONDS = 60.0
CHECKPOINT_PAGES = 8000
_NO_ROOM_TO_SHARE = (sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE)


class Locked(StoreError):
    """Another connection is writing."""


class Database:
    """One connection, which any thread may use."""

    NOW = "((julianday('now') - 2440587.5) * 86400)"
    """SQL for the time by the store's own clock, in seconds."""
    STARTED = "0"
    """SQL for when its server came up."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._cramped: StoreError | None = None
        try:
            self._open()
        except StoreError as error:
            if getattr(error.__cause__, "sqlite_errorcode", 0) not in _NO_ROOM_TO_SHARE:
                raise
            # With no room for the index that connections share, SQLite can still read if it has the file to itself.
            self._cramped = error
            self._open("PRAGMA locking_mode = EXCLUSIVE")

    def writer(self) -> "Writer":
        """A second connection, so that a commit never holds up a read."""
        if self._cramped is not None:
            raise self._cramped
        return Writer(self.path)

    def rows(self, sql: str, *parameters: object) -> list[Any]:
        with self._lock, self._explained():
            return self._connection.execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained():
            self._connection.execute("BEGIN IMMEDIATE")
            try:
                yield self._connection
                self._connection.execute("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self._connection.execute("ROLLBACK")

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def damaged(self, what: str) -> StoreError:
        return StoreError(
            f"The store {self.path} is damaged: {what}. Restore it from a backup, salvage it with SQLite's "
            "`.recover`, or use another with --store."
        )

    def _open(self, *pragmas: str) -> None:
        with self._explained():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self.path, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            for pragma in pragmas:
                self.rows(pragma)
            self._prepare()
        except StoreError:
            self.close()
            raise

    def _prepare(self) -> None:
        if self._format() < FORMAT:
            self._switch_to_wal()
            with self.transaction() as connection:
                for migration in MIGRATIONS[self._format() :]:
                    for statement in migration:
                        connection.execute(statement)
                connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version = {FORMAT}")
        self.rows("PRAGMA synchronous = FULL")
        # On every connection, since any commit may free a page that held text which is later deleted from memory.
        self.rows("PRAGMA secure_delete = ON")

    def _format(self) -> int:
        query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        [(owner, version, tables)] = self.rows(f"{query} FROM pragma_application_id, pragma_user_version")
        if tables and owner != APPLICATION_ID:
            raise StoreError(f"{self.path} is not a chargehand store. Name another folder with --store.")
        if version > FORMAT:
            raise StoreError(
                f"{self.path} has format {version}, and this version reads up to {FORMAT}. Upgrade chargehand."
            )
        return int(version)

    def _switch_to_wal(self) -> None:
        # SQLite doesn't wait for this lock, which processes that create a store together compete for.
        deadline = time.monotonic() + BUSY_SECONDS
        with self._explained():
            while True:
                try:
                    self._connection.execute("PRAGMA journal_mode = WAL")
                    return
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                    time.sleep(0.01)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"Can't use the store {self.path.parent}: {error.strerror}.") from error
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise self.damaged(str(error)) from error
            if code == sqlite3.SQLITE_BUSY:
                raise Locked(f"Can't use the store {self.path}: {error}.") from error
            advice = ""
            if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                advice = " The disk may be full. What was committed is kept: free some space, then resume."
            raise StoreError(f"Can't use the store {self.path}: {error}.{advice}") from error


class Writer(Database):
    """Its commits outlive the process at once, and a power cut after the next `flush`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.rows("PRAGMA synchronous = NORMAL")
        # A checkpoint holds up the commit that sets it off, so there are fewer of them.
        self.rows(f"PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}")
        self.rows("PRAGMA busy_timeout = 0")

    @contextmanager
    def patient(self) -> Iterator[None]:
        """Outside this, a transaction that finds another writer at work raises Locked."""
        self.rows(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000:.0f}")
        try:
            yield
        finally:
            self.rows("PRAGMA busy_timeout = 0")

    def flush(self) -> None:
        """Does what `synchronous = FULL` would do at each commit, but from any thread and without holding any up."""
        with self._explained():
            # SQLite keeps none of its locks on the log, so closing it here drops none.
            log = os.open(f"{os.path.realpath(self.path)}-wal", os.O_RDONLY)
            try:
                os.fsync(log)
            finally:
                os.close(log)
