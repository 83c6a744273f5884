"""The few connections that all of a process's stores at one URL share, and the thread that looks after them.

psycopg's own pool reports a failed connection only as a timeout, and waits ever longer between its tries.
"""

import atexit
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from chargehand.contracts.errors import StoreError
from chargehand.store.database import CutOff
from chargehand.store.locations import Url
from chargehand.store.postgres.link import SILENCE, Link
from chargehand.store.postgres.locks import Locks

SIZE = 4
"""The leases take one more."""
LINGER = 2.0
TICK = 0.4
RETRY = 0.1

# The server's own timeout misses a process that froze halfway through sending a statement.
_EVICT = f"""SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
    WHERE pid IN (SELECT unnest(pg_blocking_pids(waiter)) FROM unnest(?::int[]) AS waiter)
    AND application_name = 'chargehand' AND usename = current_user AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - interval '{SILENCE - 1} seconds'"""


class Pool:
    def __init__(self, url: Url) -> None:
        self.url = url
        self.schema = ""
        self.server_started = float("-inf")
        """By this machine's monotonic clock."""
        self.reset()

    def reset(self) -> None:
        self.away = False
        """The thread has found the server gone, and has yet to find it back."""
        self.locks = Locks(lambda: self._connect(leasing=True))
        self._guard = threading.Lock()
        self._room = threading.Semaphore(SIZE)
        self._idle: list[tuple[Link, float]] = []
        self._lent: dict[Link, float] = {}
        self._used = 0.0
        self._tended = False

    @contextmanager
    def lend(self) -> Iterator[Link]:
        with self._room:
            with self._guard:
                link = self._idle.pop()[0] if self._idle else None
            link = link or self._connect()
            self._lent[link] = time.monotonic()
            self.tend()
            try:
                yield link
            except CutOff:
                self.close_idle()  # They will have gone the same way.
                raise
            finally:
                self._take_back(link)

    def tend(self) -> None:
        """Sees that the thread is running. It ends when it has nothing to look after."""
        with self._guard:
            self._used = time.monotonic()
            if not self._tended:
                threading.Thread(target=self._tend, name="chargehand-store", daemon=True).start()
                self._tended = True

    def close_idle(self, older_than: float = 0.0) -> None:
        with self._guard:
            while self._idle and self._idle[0][1] <= time.monotonic() - older_than:
                self._idle.pop(0)[0].close()

    def _connect(self, *, leasing: bool = False) -> Link:
        link = Link(self.url, leasing=leasing)
        self.schema, self.server_started = link.schema, link.server_started
        return link

    def _take_back(self, link: Link) -> None:
        with self._guard:
            if self._lent.pop(link, None) is not None and link.idle:
                self._idle.append((link, time.monotonic()))
            else:
                link.close()

    def _tend(self) -> None:
        while True:
            time.sleep(RETRY if self.away else TICK)
            self.close_idle(LINGER)
            unused = time.monotonic() - self._used > LINGER
            self._look_after(unused)
            with self._guard:
                busy = self._idle or self._lent or self.locks.wanted or self.locks.connected
                if not busy and time.monotonic() - self._used > LINGER:
                    self._tended = False
                    return

    def _look_after(self, unused: bool) -> None:
        slow = [link.pid for link, since in list(self._lent.items()) if time.monotonic() - since > TICK]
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


_pools: dict[tuple[str, ...], Pool] = {}


def pool_of(url: Url) -> Pool:
    """libpq's variables fill in what a URL leaves out, so they are part of where it leads."""
    key = (url.whole, *sorted(f"{name}={os.environ[name]}" for name in os.environ if name.startswith("PG")))
    return _pools.get(key) or _pools.setdefault(key, Pool(url))


@atexit.register
def _close_all() -> None:
    for pool in list(_pools.values()):
        pool.close_idle()


def _reset_all() -> None:
    for pool in _pools.values():
        pool.reset()


os.register_at_fork(after_in_child=_reset_all)
