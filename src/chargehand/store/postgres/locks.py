"""A process's leases, held as advisory locks of one PostgreSQL session.

The server frees them when the session ends: when the process dies, or has been silent for `TIMEOUT_SECONDS`.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import Any

from chargehand.contracts.errors import StoreError
from chargehand.store.lease import Lease
from chargehand.store.postgres.connection import PostgresConnection

RELEASE_SECONDS = 0.5
# NULL says that someone else has had the run since.
_RETAKE = """SELECT CASE WHEN ?2 < 0 OR ?2 = coalesce((SELECT fence FROM runs WHERE id = ?1), 0)
    THEN pg_try_advisory_lock(?3) END"""


def key_of(schema: str, *names: str) -> int:
    """The number of an advisory lock.

    It includes the schema, since locks belong to a database that stores may share.
    """
    return int.from_bytes(sha256(repr(("chargehand", schema, *names)).encode()).digest()[:8], signed=True)


class AdvisoryLocks:
    """The locks for the leases in `wanted`, on a connection of their own."""

    def __init__(self, connect: Callable[[], PostgresConnection]) -> None:
        self.wanted: dict[int, Lease] = {}
        self._connect = connect
        self._connection: PostgresConnection | None = None
        self._locked: set[int] = set()
        self._lock = threading.RLock()

    @property
    def connected(self) -> bool:
        return self._connection is not None

    def take(self, key: int, lease: Lease) -> bool:
        with self._lock:
            # A session is granted a lock that it already has.
            if key in self.wanted:
                return False
            self._unlock()
            if self.ask("SELECT pg_try_advisory_lock(?)", key):
                self._locked.add(key)
                self.wanted[key] = lease
            return key in self._locked

    def release(self, key: int, lease: Lease) -> None:
        """Releases a lease without waiting long for the server. If the lock can't be freed now, `renew` frees it."""
        if self.wanted.get(key) is lease:
            self.wanted.pop(key, None)
            if self._lock.acquire(timeout=RELEASE_SECONDS):
                try:
                    with suppress(StoreError):
                        self._unlock()
                finally:
                    self._lock.release()

    def renew(self) -> None:
        """Keeps the session alive.

        After a lost connection, takes back each lease that no one else has had meanwhile.
        """
        with self._lock:
            self.ask("SELECT 1")
            self._unlock()
            for key, lease in list(self.wanted.items()):
                if key in self._locked:
                    continue
                taken = self.ask(_RETAKE, lease.id, -1 if lease.fence is None else lease.fence, key)
                if taken:
                    self._locked.add(key)
                elif taken is None:
                    lease.lost = True
                    self.wanted.pop(key, None)

    def ask(self, sql: str, *parameters: object) -> Any:
        with self._lock:
            self._connection = self._connection or self._connect()
            try:
                return self._connection.rows(sql, *parameters)[0][0]
            except BaseException:
                self._drop()
                raise

    def close_if_unused(self) -> None:
        with self._lock:
            if not self.wanted:
                self._drop()

    def _unlock(self) -> None:
        for key in self._locked - set(self.wanted):
            self.ask("SELECT pg_advisory_unlock(?)", key)
            self._locked.discard(key)

    def _drop(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection, self._locked = None, set()
