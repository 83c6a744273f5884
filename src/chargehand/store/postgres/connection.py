"""One connection to the server: its settings, its statements, and errors that say what to do.

The few connections that all of a process's stores at one URL share, and the thread that looks after them.

psycopg's own pool reports a failed connection only as a timeout, and waits ever longer between its tries.

A process's leases, as advisory locks of one session.

The server frees them the moment that the session ends: when the process dies, or has been silent for `TIMEOUT_SECONDS`.
"""

import atexit
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from chargehand.contracts.errors import StoreError
from chargehand.store.database import ConnectionLost, Cursor, StoreUrl, malformed_url
from chargehand.store.lease import Lease
from chargehand.store.postgres import dialect

OLDEST_SERVER = 14
TIMEOUT_SECONDS = 4
"""Seconds after which the server drops a process that holds a lease or a transaction and says nothing."""
SLOWEST_UPLOAD = 2**18
"""Bytes a second. The server counts the time that a statement takes to arrive as silence."""
OWN_SCHEMA = "Make one with `CREATE SCHEMA runs`, and add `options=-csearch_path%3Druns` to the URL's query."
_DEFAULTS = {"keepalives_idle": 4, "keepalives_interval": 2, "keepalives_count": 3, "tcp_user_timeout": 10_000}
_CONNECT_SECONDS = 3
_SETUP = f"""
    SELECT current_schema()::text, current_setting('server_encoding'), {dialect.NOW} - {dialect.STARTED},
        set_config('search_path', coalesce(quote_ident(current_schema()), ''), false),
        set_config('default_transaction_isolation', 'read committed', false),
        set_config('idle_in_transaction_session_timeout', '{TIMEOUT_SECONDS}s', false),
        set_config('idle_session_timeout', ?, false),
        set_config('tcp_keepalives_idle', '4', false), set_config('tcp_keepalives_interval', '2', false),
        set_config('tcp_keepalives_count', '3', false), set_config('tcp_user_timeout', '10s', false),
        CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', false) END,
        (SELECT set_config(name, 'lz4', false) FROM pg_settings
            WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals))"""
_ADVICE = {
    "42501": " Its user needs USAGE and CREATE on the schema, and to read and write the tables in it.",
    "53100": " What was committed is kept: free some space on the server, then resume.",
}
_DEADLOCK = "40P01"
_PREAMBLE = re.compile(r"^(connection (failed|is bad): )?(connection to server .*? failed: )?(FATAL: +)?")
_open: set["PostgresConnection"] = set()
POOL_SIZE = 4
"""The leases take one more."""
LINGER = 2.0
TICK = 0.4
RETRY_SECONDS = 0.1
# The server's own timeout misses a process that froze halfway through sending a statement.
_EVICT = f"""SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
    WHERE pid IN (SELECT unnest(pg_blocking_pids(waiter)) FROM unnest(?::int[]) AS waiter)
    AND application_name = 'chargehand' AND usename = current_user AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - interval '{TIMEOUT_SECONDS - 1} seconds'"""
RELEASE_SECONDS = 0.5
# NULL says that someone else has had the run since.
_RETAKE = """SELECT CASE WHEN ?2 < 0 OR ?2 = coalesce((SELECT fence FROM runs WHERE id = ?1), 0)
    THEN pg_try_advisory_lock(?3) END"""


class PostgresConnection:
    """One thread uses it at a time."""

    def __init__(self, url: StoreUrl, *, leasing: bool = False) -> None:
        """A link for `leasing` is dropped by the server after SILENCE."""
        self._url = url
        self._connection = _connect(url)
        self._socket, self.pid = self._connection.fileno(), self._connection.info.backend_pid
        _open.add(self)
        try:
            self._set_up(leasing)
        except BaseException:
            self.close()
            raise

    @property
    def idle(self) -> bool:
        """It is sound, and in no transaction."""
        return self._connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor:
        self._allow_for([parameters])
        with self._explained():
            return self._connection.execute(
                dialect.number_placeholders(sql), dialect.bind_parameters(parameters), binary=True
            )

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Cursor:
        if len(rows := list(rows)) == 1:
            return self.execute(sql, rows[0])
        self._allow_for(rows)
        with self._explained():
            cursor = self._connection.cursor(binary=True)
            cursor.executemany(dialect.number_placeholders(sql), map(dialect.bind_parameters, rows))
            return cursor

    def rows(self, sql: str, *parameters: object) -> list[Any]:
        cursor: Any = self.execute(sql, parameters)
        return list(cursor.fetchall()) if cursor.rownumber is not None else []

    def commit(self) -> None:
        # After a failed statement, COMMIT would roll back and report no error.
        if self._connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.INERROR:
            raise StoreError(f"Can't use the store {self._url}: a statement of the transaction failed.")
        self.execute("COMMIT")

    def close(self) -> None:
        """The server rolls back what is unfinished."""
        if self in _open:
            _open.discard(self)
            self._connection.close()

    def disown(self) -> None:
        """In a fork. Closing would end the parent's session, and keeping the socket would outlast the parent."""
        with suppress(OSError, psycopg.Error), open(os.devnull, "rb") as nothing:
            if self._connection.fileno() == self._socket:
                os.dup2(nothing.fileno(), self._socket, inheritable=False)

    def _set_up(self, leasing: bool) -> None:
        if (version := self._connection.info.server_version // 10_000) < OLDEST_SERVER:
            raise StoreError(f"The store {self._url} is PostgreSQL {version}. It must be {OLDEST_SERVER} or later.")
        dialect.register_adapters(self._connection.adapters)
        [(schema, encoding, age, *_)] = self.rows(_SETUP, f"{TIMEOUT_SECONDS}s" if leasing else "0")
        if schema is None:
            raise StoreError(f"The store {self._url} names no schema that its user may use. {OWN_SCHEMA}")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"The store {self._url} is encoded as {encoding}. Use a database in UTF8.")
        self.schema: str = schema
        self.server_started: float = time.monotonic() - max(age, 0)

    def _allow_for(self, rows: Iterable[Sequence[Any]]) -> None:
        size = sum(len(each) for row in rows for each in row if isinstance(each, str | bytes))
        if size > SLOWEST_UPLOAD and not self.idle:
            seconds = TIMEOUT_SECONDS + size // SLOWEST_UPLOAD
            self.execute("SELECT set_config('idle_in_transaction_session_timeout', ?, true)", (f"{seconds}s",))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = _cause(error)
            fatal = error.diag.severity_nonlocalized in ("FATAL", "PANIC")
            if fatal or self._connection.closed or error.sqlstate == _DEADLOCK:
                self.close()
                raise ConnectionLost(
                    f"Lost the store {self._url}: {cause}. What was committed is kept.", midway=True
                ) from None
            advice = _ADVICE.get(error.sqlstate or "", "")
            raise StoreError(f"Can't use the store {self._url}: {cause}.{advice}") from None


def _connect(url: StoreUrl) -> psycopg.Connection[Any]:
    """Raises outside the handler, since the driver's error holds the password and must not stay in the chain."""
    try:
        settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url.whole)
        settings.setdefault("connect_timeout", os.environ.get("PGCONNECT_TIMEOUT") or _CONNECT_SECONDS)
        settings |= {"application_name": "chargehand", "client_encoding": "UTF8"}
        return psycopg.connect(**settings, autocommit=True, cursor_factory=psycopg.RawCursor)
    except psycopg.OperationalError as error:
        failure: StoreError = ConnectionLost(
            f"Can't connect to the store {url}: {_cause(error)}. Check the URL, its password and the server."
        )
    except psycopg.Error as error:
        # What libpq quotes may be a piece of the password.
        failure = malformed_url(_cause(error).partition('"')[0].rstrip(": ") if url.passwords else _cause(error))
    except UnicodeError:
        failure = malformed_url()
    raise failure


def _cause(error: psycopg.Error) -> str:
    said = error.diag.message_primary or str(error).strip().partition("\n")[0]
    return _PREAMBLE.sub("", said).rstrip(". ")


_disowned: list[PostgresConnection] = []
"""Kept, so that the driver doesn't warn of connections left open."""


def _disown_all() -> None:
    for link in _open:
        link.disown()
    _disowned.extend(_open)
    _open.clear()


os.register_at_fork(after_in_child=_disown_all)


class ConnectionPool:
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
        self._guard = threading.Lock()
        self._room = threading.Semaphore(POOL_SIZE)
        self._idle: list[tuple[PostgresConnection, float]] = []
        self._lent: dict[PostgresConnection, float] = {}
        self._used = 0.0
        self._tended = False

    @contextmanager
    def lend(self) -> Iterator[PostgresConnection]:
        with self._room:
            with self._guard:
                link = self._idle.pop()[0] if self._idle else None
            link = link or self._connect()
            self._lent[link] = time.monotonic()
            self.tend()
            try:
                yield link
            except ConnectionLost:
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

    def _connect(self, *, leasing: bool = False) -> PostgresConnection:
        link = PostgresConnection(self.url, leasing=leasing)
        self.schema, self.server_started = link.schema, link.server_started
        return link

    def _take_back(self, link: PostgresConnection) -> None:
        with self._guard:
            if self._lent.pop(link, None) is not None and link.idle:
                self._idle.append((link, time.monotonic()))
            else:
                link.close()

    def _tend(self) -> None:
        while True:
            time.sleep(RETRY_SECONDS if self.away else TICK)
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


_pools: dict[tuple[str, ...], ConnectionPool] = {}


def pool_of(url: StoreUrl) -> ConnectionPool:
    """libpq's variables fill in what a URL leaves out, so they are part of where it leads."""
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


def key_of(schema: str, *names: str) -> int:
    """Advisory locks belong to the database, which other stores may share."""
    return int.from_bytes(sha256(repr(("chargehand", schema, *names)).encode()).digest()[:8], signed=True)


class AdvisoryLocks:
    def __init__(self, connect: Callable[[], PostgresConnection]) -> None:
        self.wanted: dict[int, Lease] = {}
        self._connect = connect
        self._link: PostgresConnection | None = None
        self._locked: set[int] = set()
        self._turn = threading.RLock()

    @property
    def connected(self) -> bool:
        return self._link is not None

    def take(self, key: int, lease: Lease) -> bool:
        with self._turn:
            # A session is granted a lock that it already has.
            if key in self.wanted:
                return False
            self._unlock()
            if self.ask("SELECT pg_try_advisory_lock(?)", key):
                self._locked.add(key)
                self.wanted[key] = lease
            return key in self._locked

    def release(self, key: int, lease: Lease) -> None:
        """Never waits long for the server. What is left undone, `renew` does."""
        if self.wanted.get(key) is lease:
            self.wanted.pop(key, None)
            if self._turn.acquire(timeout=RELEASE_SECONDS):
                try:
                    with suppress(StoreError):
                        self._unlock()
                finally:
                    self._turn.release()

    def renew(self) -> None:
        """After a break, takes back each lease that no one else has had meanwhile."""
        with self._turn:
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
        with self._turn:
            self._link = self._link or self._connect()
            try:
                return self._link.rows(sql, *parameters)[0][0]
            except BaseException:
                self._drop()
                raise

    def close_if_unused(self) -> None:
        with self._turn:
            if not self.wanted:
                self._drop()

    def _unlock(self) -> None:
        for key in self._locked - set(self.wanted):
            self.ask("SELECT pg_advisory_unlock(?)", key)
            self._locked.discard(key)

    def _drop(self) -> None:
        if self._link is not None:
            self._link.close()
        self._link, self._locked = None, set()
