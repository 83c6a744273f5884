"""What the rest of the store needs from SQLite or PostgreSQL.

Queries use SQL that both accept, with `?` placeholders.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from chargehand.contracts.errors import StoreError
from chargehand.store.lease import Lease

T = TypeVar("T")
StoreLocation = str | os.PathLike[str] | None


class DatabaseLocked(StoreError):
    """Another connection is writing."""


class ConnectionLost(StoreError):
    """The connection to the server failed. A transaction that was under way may or may not have been committed."""

    def __init__(self, message: str, *, midway: bool = False) -> None:
        super().__init__(message)
        self.midway = midway
        """True if the connection had been made and then broke, and False if connecting failed."""


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Cursor: ...

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Cursor: ...


class Writer(Protocol):
    """What the holder of a lease commits through."""

    def transaction(self) -> AbstractContextManager[Connection]: ...

    def patiently(self, work: Callable[[], T]) -> T:
        """Calls `work`, waiting for other writers and for an unreachable server.

        `work` is repeated if it is cut off.
        """

    def hurry(self) -> None:
        """Stops waiting for an unreachable server."""

    def flush(self) -> None:
        """Waits until what has been committed would outlive a power cut."""

    def close(self) -> None: ...


class Database(ABC):
    """A store's database. Any thread may use it, and all its errors are StoreError."""

    NOW: str
    """SQL for the time by the store's own clock, in seconds."""
    STARTED: str
    """SQL for when its server came up."""
    remote: bool
    """Whether each statement is a trip to a server."""
    patience: float | None = None
    """Seconds to wait for an unreachable server. None means no wait until it has answered once, and then a minute."""

    @abstractmethod
    def rows(self, sql: str, *parameters: object) -> list[Any]:
        """Runs one statement. If the connection breaks it is run again, so one that writes must be safe to repeat."""

    def glance(self, sql: str, *parameters: object) -> list[Any]:
        """Like `rows`, for polling: it finds no rows while the server is unreachable."""
        return self.rows(sql, *parameters)

    @abstractmethod
    def transaction(self) -> AbstractContextManager[Connection]:
        """A transaction. SQLite runs one at a time; in PostgreSQL they overlap, and each statement sees what is
        committed.
        """

    @abstractmethod
    def take_turn(self, connection: Connection, subject: str) -> None:
        """Waits for any other transaction that has named this subject to end."""

    @abstractmethod
    def exists(self) -> bool:
        """Whether its tables have been made. Any other use makes them."""

    @abstractmethod
    def writer(self) -> Writer: ...

    @abstractmethod
    def lease(self, id: str) -> Lease: ...

    def leased(self, ids: Sequence[str]) -> set[str]:
        """The ids, among these, of the runs whose lease is held."""
        return {id for id in ids if self.lease(id).held()}

    @abstractmethod
    def shrink(self) -> None: ...

    def erase(self) -> None:
        """Clears deleted rows out of the files, as far as that can be done while others use the store."""
        tables = "events, blobs, snapshots, runs, memory, tools, turns, conversations"
        self.rows(f"VACUUM (SKIP_LOCKED) {tables}" if self.remote else "PRAGMA wal_checkpoint(TRUNCATE)")

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def damaged(self, what: str) -> StoreError: ...
