"""Models' replies by the digest of their requests, in a SQLite file that runs and processes share."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from chargehand.store.folder import create_private
from chargehand.store.sqlite import switch_to_wal

T = TypeVar("T")

MOST_BYTES = 256 * 2**20
BUSY_SECONDS = 2.0
_FILE = "replies-1.sqlite"
"""A new format gets a new name, since a cache is not worth a migration."""
_KEPT = ""
# A row's `task` is _KEPT, or names the task that got the reply and has yet to end. Such a row has no body if the reply
# came from here.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS replies (
    task TEXT NOT NULL, key TEXT NOT NULL, run TEXT NOT NULL, used REAL NOT NULL, seal BLOB, body BLOB,
    UNIQUE (task, key)
);
CREATE INDEX IF NOT EXISTS by_use ON replies (used);
"""


class ReplyStore:
    """The cache of replies, which works in order on its own thread.

    After a fault it is empty, and `warning` says why.
    """

    def __init__(self, folder: Path) -> None:
        self.warning = ""
        self._path = folder / _FILE
        self._connection: sqlite3.Connection | None = None
        self._thread = ThreadPoolExecutor(1, "chargehand-cache")

    async def take(self, run: str, task: str, key: str) -> bytes | None:
        """Another run's reply, unless this task has had one to the same request, from here or from a model."""
        task = f"{run}:{task}"

        def work(db: sqlite3.Connection) -> bytes | None:
            rows = db.execute(
                "SELECT task, run, seal, body FROM replies WHERE task IN (?, ?) AND key = ?", (_KEPT, task, key)
            ).fetchall()
            if len(rows) != 1:
                return None
            [(holder, maker, seal, body)] = rows
            if holder != _KEPT or maker == run or not isinstance(body, bytes) or seal != _checksum(key, body):
                return None
            db.execute("UPDATE replies SET used = ? WHERE task = ? AND key = ?", (time.time(), _KEPT, key))
            db.execute("INSERT INTO replies VALUES (?, ?, ?, ?, NULL, NULL)", (task, key, run, time.time()))
            return body

        return await asyncio.wrap_future(self._submit(work))

    def hold(self, run: str, task: str, key: str, body: bytes) -> None:
        """Saves a reply. No other task gets it until this task has succeeded, which may be after a resume."""

        def work(db: sqlite3.Connection) -> None:
            row = (f"{run}:{task}", key, run, time.time(), _checksum(key, body), body)
            db.execute("INSERT OR REPLACE INTO replies VALUES (?, ?, ?, ?, ?, ?)", row)
            _trim(db)

        if len(body) <= MOST_BYTES // 16:
            self._submit(work)

    def settle(self, run: str, task: str, status: str) -> None:
        """Shares or drops an ended task's replies. A failure also drops those that it took, or they could fail every
        run.
        """
        task = f"{run}:{task}"

        def work(db: sqlite3.Connection) -> None:
            if status == "succeeded":
                db.execute("UPDATE OR REPLACE replies SET task = ? WHERE task = ? AND body NOTNULL", (_KEPT, task))
            elif status == "failed":
                taken = "SELECT key FROM replies WHERE task = ? AND body ISNULL"
                db.execute(f"DELETE FROM replies WHERE task = ? AND key IN ({taken})", (_KEPT, task))
            db.execute("DELETE FROM replies WHERE task = ?", (task,))

        self._submit(work)

    async def close(self) -> None:
        """Waits for what is still to be written."""
        closed = self._thread.submit(self._disconnect)
        self._thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closed))

    def _submit(self, work: Callable[[sqlite3.Connection], T]) -> Future[T | None]:
        return self._thread.submit(self._do, work)

    def _do(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        if self.warning:
            return None
        try:
            with self._connected() as db:
                db.execute("BEGIN IMMEDIATE")
                return work(db)
        except (OSError, sqlite3.Error) as error:
            self._disconnect()
            cause = error.strerror if isinstance(error, OSError) else error
            self.warning = f"The cache {self._path} can't be used ({cause}), so the run went on without it."
            if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                with suppress(OSError):
                    for suffix in ("-wal", "-shm", ""):
                        Path(f"{self._path}{suffix}").unlink(missing_ok=True)
                    self.warning += " The next run starts a new one."
            return None

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            create_private(self._path)
            self._connection = sqlite3.connect(self._path, timeout=BUSY_SECONDS, isolation_level=None)
            self._connection.execute("PRAGMA fullfsync = ON")
            switch_to_wal(self._connection, BUSY_SECONDS)
            self._connection.executescript(f"PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE; {_SCHEMA} COMMIT;")
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            with suppress(sqlite3.Error):
                self._connection.close()
            self._connection = None


def _trim(db: sqlite3.Connection) -> None:
    size = """SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    oldest = "DELETE FROM replies WHERE rowid = (SELECT rowid FROM replies ORDER BY used LIMIT 1)"
    while db.execute(size).fetchone()[0] > MOST_BYTES and db.execute(oldest).rowcount:
        pass


def _checksum(key: str, body: bytes) -> bytes:
    """A checksum of a row, since SQLite notices damage to its own structure but not to a value."""
    return sha256(key.encode() + body).digest()[:8]


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
