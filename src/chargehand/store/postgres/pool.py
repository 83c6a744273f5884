"""The few connections that all of a process's stores at one URL share, and the thread that maintains them.

psycopg's own pool is not used: it reports a failed connection only as a timeout, and waits ever longer between tries.
"""

import atexit
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from chargehand.contracts.errors import StoreError
from chargehand.store.database import ConnectionLost
from chargehand.store.locations import StoreUrl
from chargehand.store.postgres.connection import TIMEOUT_SECONDS, PostgresConnection
from chargehand.store.postgres.locks import AdvisoryLocks

POOL_SIZE = 4
"""The most connections for queries. The leases take one more."""
LINGER = 2.0
TICK = 0.4
RETRY_SECONDS = 0.1
# The server's own timeout misses a process that froze halfway through sending a statement.
_EVICT = f"""SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
    WHERE pid IN (SELECT unnest(pg_blocking_pids(waiter)) FROM unnest(?::int[]) AS waiter)
    AND application_name = 'chargehand' AND usename = current_user AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - interval '{TIMEOUT_SECONDS - 1} seconds'"""


class ConnectionPool:
    """Lends connections. Its thread closes idle ones, renews leases, and evicts frozen processes that block a query."""

    def __init__(self, url: StoreUrl) -> None:
        self.url = url
        self.schema = ""
        self.server_started = float("-inf")
        """By this machine's monotonic clock."""
        self.reset()

    def reset(self) -> None:
        self.away = False
        """The thread has found the server gone, and has yet to find it back."""
        self.locks = AdvisoryLocks(lambda: self._connect(leasing=True))
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(POOL_SIZE)
        self._idle: list[tuple[PostgresConnection, float]] = []
        self._lent: dict[PostgresConnection, float] = {}
        self._used = 0.0
        self._maintained = False

    @contextmanager
    def lend(self) -> Iterator[PostgresConnection]:
        with self._slots:
            with self._lock:
                connection = self._idle.pop()[0] if self._idle else None
            connection = connection or self._connect()
            self._lent[connection] = time.monotonic()
            self.ensure_maintained()
            try:
                yield connection
            except ConnectionLost:
                self.close_idle()  # The idle connections will have broken too.
                raise
            finally:
                self._take_back(connection)

    def ensure_maintained(self) -> None:
        """Starts the maintenance thread if it is not running. The thread ends when the pool is unused."""
        with self._lock:
            self._used = time.monotonic()
            if not self._maintained:
                threading.Thread(target=self._maintain, name="chargehand-store", daemon=True).start()
                self._maintained = True

    def close_idle(self, older_than: float = 0.0) -> None:
        with self._lock:
            while self._idle and self._idle[0][1] <= time.monotonic() - older_than:
                self._idle.pop(0)[0].close()

    def _connect(self, *, leasing: bool = False) -> PostgresConnection:
        connection = PostgresConnection(self.url, leasing=leasing)
        self.schema, self.server_started = connection.schema, connection.server_started
        return connection

    def _take_back(self, connection: PostgresConnection) -> None:
        with self._lock:
            if self._lent.pop(connection, None) is not None and connection.idle:
                self._idle.append((connection, time.monotonic()))
            else:
                connection.close()

    def _maintain(self) -> None:
        while True:
            time.sleep(RETRY_SECONDS if self.away else TICK)
            self.close_idle(LINGER)
            unused = time.monotonic() - self._used > LINGER
            self._renew_and_evict(unused)
            with self._lock:
                busy = self._idle or self._lent or self.locks.wanted or self.locks.connected
                if not busy and time.monotonic() - self._used > LINGER:
                    self._maintained = False
                    return

    def _renew_and_evict(self, unused: bool) -> None:
        slow = [connection.pid for connection, since in list(self._lent.items()) if time.monotonic() - since > TICK]
        if unused and not slow:
            self.locks.close_if_unused()
        try:
            if self.locks.wanted or self.locks.connected:
                self.locks.renew()
            self.away = False
        except StoreError:
            self.away = True
        if slow:
            with suppress(StoreError):
                self.locks.ask(_EVICT, slow)


_pools: dict[tuple[str, ...], ConnectionPool] = {}


def pool_of(url: StoreUrl) -> ConnectionPool:
    """The process's pool for a URL. libpq's variables fill in what a URL leaves out, so they are part of the key."""
    key = (url.whole, *sorted(f"{name}={os.environ[name]}" for name in os.environ if name.startswith("PG")))
    return _pools.get(key) or _pools.setdefault(key, ConnectionPool(url))


@atexit.register
def _close_all() -> None:
    for pool in list(_pools.values()):
        pool.close_idle()


def _reset_all() -> None:
    for pool in _pools.values():
        pool.reset()


os.register_at_fork(after_in_child=_reset_all)
