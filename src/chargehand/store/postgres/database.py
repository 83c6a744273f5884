"""Opens a PostgreSQL schema at the current format, and waits out the times when its server is unreachable."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from chargehand.contracts.errors import StoreError
from chargehand.store.database import Connection, ConnectionLost, Database
from chargehand.store.lease import Lease
from chargehand.store.locations import StoreUrl
from chargehand.store.migrations import FORMAT, MIGRATIONS, too_new
from chargehand.store.postgres import dialect
from chargehand.store.postgres.connection import OWN_SCHEMA, PostgresConnection
from chargehand.store.postgres.locks import key_of
from chargehand.store.postgres.pool import RETRY_SECONDS, ConnectionPool, pool_of

T = TypeVar("T")

PATIENCE = 60.0
GRACE = 1.5
"""For this long after the server starts, leases are left for their holders to take back."""

_TABLES = """SELECT relname::text FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f')
    AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
    AND NOT EXISTS (
        SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = pg_class.oid AND deptype = 'e')
    ORDER BY 1"""
_MARKER = "chargehand_format"


class _Transactions(threading.local):
    """A read inside a transaction uses its connection, as in SQLite, and so never waits for a second one."""

    def __init__(self) -> None:
        self.connections: dict[ConnectionPool, PostgresConnection] = {}


_transactions = _Transactions()


class Postgres(Database):
    """A store in a PostgreSQL schema. It connects when it is first used."""

    NOW = dialect.NOW
    STARTED = dialect.STARTED
    remote = True

    def __init__(self, url: StoreUrl) -> None:
        self.pool = pool_of(url)
        self._url = url
        self._answered = False
        self._format = 0

    def rows(self, sql: str, *parameters: object) -> list[Any]:
        if connection := _transactions.connections.get(self.pool):
            return connection.rows(sql, *parameters)
        return self.retrying(lambda: self._read(sql, *parameters))

    def glance(self, sql: str, *parameters: object) -> list[Any]:
        with suppress(ConnectionLost):
            if not self.pool.away:
                return self._read(sql, *parameters)
        return []

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with ExitStack() as stack:
            yield self.retrying(lambda: stack.enter_context(self.attempt()))

    @contextmanager
    def attempt(self) -> Iterator[Connection]:
        """A transaction that doesn't wait for the server."""
        assert self.pool not in _transactions.connections, "transactions don't nest"
        with self.pool.lend() as connection:
            self._prepare(connection)
            with _transaction(connection):
                _transactions.connections[self.pool] = connection
                try:
                    yield connection
                finally:
                    del _transactions.connections[self.pool]

    def retrying(self, work: Callable[[], T], hurried: Callable[[], bool] = bool) -> T:
        since = None
        while True:
            try:
                return work()
            except ConnectionLost as error:
                # A pooled connection may have been dead for some time, so a new one is always tried.
                if since is None and error.midway:
                    since = time.monotonic()
                    continue
                since = since or time.monotonic()
                patience = (PATIENCE if self._answered else 0) if self.patience is None else self.patience
                if hurried() or time.monotonic() - since >= patience:
                    raise
            time.sleep(RETRY_SECONDS)

    def take_turn(self, connection: Connection, subject: str) -> None:
        connection.execute("SELECT pg_advisory_xact_lock(?)", (key_of(self.pool.schema, subject),))

    def exists(self) -> bool:
        def look() -> bool:
            with self.pool.lend() as connection:
                return self._read_format(connection) > 0

        return self._format > 0 or self.retrying(look)

    def writer(self) -> "PostgresWriter":
        return PostgresWriter(self)

    def lease(self, id: str) -> "SharedLease":
        return SharedLease(self, id)

    def leased(self, ids: Sequence[str]) -> set[str]:
        if not ids:
            return set()
        self.await_holders()
        by_key = {self.lease_key(id): id for id in ids}
        query = "SELECT key FROM unnest(?::bigint[]) AS key WHERE NOT pg_try_advisory_xact_lock_shared(key)"
        return {by_key[key] for (key,) in self.rows(query, list(by_key))}

    def lease_key(self, id: str) -> int:
        return key_of(self.pool.schema, "run", id)

    def await_holders(self) -> None:
        self.rows("SELECT 1")  # Only a live connection says when the server started.
        time.sleep(max(0, self.pool.server_started + GRACE - time.monotonic()))

    def shrink(self) -> None:
        self.rows("VACUUM (SKIP_LOCKED) events, blobs, snapshots")

    def close(self) -> None:
        """The connections are the pool's."""

    def damaged(self, what: str) -> StoreError:
        return StoreError(
            f"The store {self._url} is damaged: {what}. Restore it from a backup, or use another with --store."
        )

    def _read(self, sql: str, *parameters: object) -> list[Any]:
        with self.pool.lend() as connection:
            self._prepare(connection)
            return connection.rows(sql, *parameters)

    def _prepare(self, connection: PostgresConnection) -> None:
        if self._format == FORMAT or self._read_format(connection) == FORMAT:
            return
        with _transaction(connection):
            self.take_turn(connection, "format")
            if not (found := self._read_format(connection)):
                connection.execute(f"CREATE TABLE {_MARKER} AS SELECT 0 AS format")
            for migration in MIGRATIONS[found:]:
                for statement in filter(None, map(dialect.translate_ddl, migration)):
                    connection.execute(statement)
            connection.execute(f"UPDATE {_MARKER} SET format = {FORMAT}")
        self._format = FORMAT

    def _read_format(self, connection: PostgresConnection) -> int:
        tables = [name for [name] in connection.rows(_TABLES)]
        self._answered = True
        if not tables:
            return 0
        if _MARKER not in tables:
            raise StoreError(
                f'{self._url} is not a chargehand store: its schema has other tables, such as "{tables[0]}". '
                f"It needs an empty schema or database. {OWN_SCHEMA}"
            )
        [(found,)] = connection.rows(f"SELECT max(format) FROM {_MARKER}")
        if not isinstance(found, int) or found < 1:
            raise self.damaged("its format is not recorded")
        if found > FORMAT:
            raise too_new(self._url, found)
        self._format = found
        return found


@contextmanager
def _transaction(connection: PostgresConnection) -> Iterator[None]:
    connection.execute("BEGIN")
    try:
        yield
        connection.commit()
    except Exception:
        with suppress(StoreError):
            connection.execute("ROLLBACK")
        raise


class PostgresWriter:
    def __init__(self, database: Postgres) -> None:
        self.transaction = database.attempt
        self._database = database
        self._hurried = False

    def patiently(self, work: Callable[[], T]) -> T:
        return self._database.retrying(work, lambda: self._hurried)

    def hurry(self) -> None:
        self._hurried = True

    def flush(self) -> None:
        """The server has synced each commit before it answers."""

    def close(self) -> None:
        """The connections are the pool's."""


class SharedLease(Lease):
    """A lease that is an advisory lock on the server."""

    def __init__(self, database: Postgres, id: str) -> None:
        super().__init__(id)
        self._database, self._pool = database, database.pool

    def held(self) -> bool:
        return bool(self._database.leased([self.id]))

    def release(self) -> None:
        self._pool.locks.release(self._key, self)

    @property
    def _key(self) -> int:
        return self._database.lease_key(self.id)

    def _try_take(self) -> bool:
        def take() -> bool:
            try:
                return self._pool.locks.take(self._key, self)
            finally:
                self._pool.ensure_maintained()

        self._database.await_holders()
        return self._database.retrying(take)
