"""One connection to a PostgreSQL server: its settings, its statements, and errors that say what to do."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from chargehand.contracts.errors import StoreError
from chargehand.store.database import ConnectionLost, Cursor
from chargehand.store.locations import StoreUrl, malformed_url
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
_session_poolers: set[str] = set()
"""The URLs that have been found to lead to a pooler in session mode."""
# One of the server's options, with its value if that is a word apart. A backslash escapes the next character.
_OPTION = re.compile(r"(?:-c\s*)?(?:\\.|\S)+")
_SEARCH_PATH = re.compile(r"(?:-c\s*|--)search[_-]path=(.*)", re.IGNORECASE)


class PostgresConnection:
    """A connection that one thread uses at a time."""

    def __init__(self, url: StoreUrl, *, leasing: bool = False) -> None:
        """Connects. The server drops a `leasing` connection that has been silent for `TIMEOUT_SECONDS`."""
        self._url = url
        self._connection, search_path = _connect(url)
        self._socket = self._connection.fileno()
        _open.add(self)
        try:
            self._set_up(leasing, search_path)
        except BaseException:
            self.close()
            raise

    @property
    def idle(self) -> bool:
        """Whether the connection works, and is in no transaction."""
        return self._connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor:
        self._allow_for([parameters])
        with self._translate_errors():
            return self._connection.execute(
                dialect.number_placeholders(sql), dialect.bind_parameters(parameters), binary=True
            )

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Cursor:
        if len(rows := list(rows)) == 1:
            return self.execute(sql, rows[0])
        self._allow_for(rows)
        with self._translate_errors():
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
        """Detaches a fork from the socket. Closing would end the parent's session, and keeping it would outlast the
        parent.
        """
        with suppress(OSError, psycopg.Error), open(os.devnull, "rb") as nothing:
            if self._connection.fileno() == self._socket:
                os.dup2(nothing.fileno(), self._socket, inheritable=False)

    def _set_up(self, leasing: bool, search_path: str | None) -> None:
        if (version := self._connection.info.server_version // 10_000) < OLDEST_SERVER:
            raise StoreError(f"The store {self._url} is PostgreSQL {version}. It must be {OLDEST_SERVER} or later.")
        with self._translate_errors():
            self.pid = _backend_pid(self._connection)
            # A pooler makes up the id that it gives on connecting. No setting may be changed on a shared session.
            if self.pid != self._connection.info.backend_pid and self._url.whole not in _session_poolers:
                self._require_own_session()
                _session_poolers.add(self._url.whole)
        dialect.register_adapters(self._connection.adapters)
        if search_path is not None:
            self.execute("SELECT set_config('search_path', ?, false)", (search_path,))
        [(schema, encoding, age, *_)] = self.rows(_SETUP, f"{TIMEOUT_SECONDS}s" if leasing else "0")
        if schema is None:
            raise StoreError(f"The store {self._url} names no schema that its user may use. {OWN_SCHEMA}")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"The store {self._url} is encoded as {encoding}. Use a database in UTF8.")
        self.schema: str = schema
        self.server_started: float = time.monotonic() - max(age, 0)

    def _require_own_session(self) -> None:
        """Refuses a pooler that lends this connection's session to another client, or gives it another session."""
        with closing(_connect(self._url)[0]) as other:
            if _backend_pid(other) != self.pid:
                with other.transaction():
                    if _backend_pid(other) != self.pid == _backend_pid(self._connection):
                        return
        raise StoreError(
            f"The store {self._url} is behind a pooler in transaction or statement mode, where two processes could "
            "drive one run. Set the pooler to session mode (pool_mode = session), or connect to PostgreSQL directly."
        )

    def _allow_for(self, rows: Iterable[Sequence[Any]]) -> None:
        size = sum(len(each) for row in rows for each in row if isinstance(each, str | bytes))
        if size > SLOWEST_UPLOAD and not self.idle:
            seconds = TIMEOUT_SECONDS + size // SLOWEST_UPLOAD
            self.execute("SELECT set_config('idle_in_transaction_session_timeout', ?, true)", (f"{seconds}s",))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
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


def _backend_pid(connection: psycopg.Connection[Any]) -> int:
    [(pid,)] = connection.execute("SELECT pg_backend_pid()").fetchall()
    return int(pid)


def _take_search_path(settings: dict[str, Any]) -> str | None:
    """Removes the search path from libpq's `options`, which a pooler would refuse or silently drop, and returns it."""
    search_path, others = None, []
    for option in _OPTION.findall(settings.get("options", os.environ.get("PGOPTIONS", ""))):
        if found := _SEARCH_PATH.fullmatch(option):
            search_path = re.sub(r"\\(.)", r"\1", found[1])
        else:
            others.append(option)
    if search_path is not None:
        settings["options"] = " ".join(others)
    return search_path


def _connect(url: StoreUrl) -> tuple[psycopg.Connection[Any], str | None]:
    """A connection, and the search path that is yet to be set on it.

    It raises outside the handler: the driver's error holds the password and must not stay in the chain.
    """
    try:
        settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url.whole)
        settings.setdefault("connect_timeout", os.environ.get("PGCONNECT_TIMEOUT") or _CONNECT_SECONDS)
        settings |= {"application_name": "chargehand", "client_encoding": "UTF8"}
        search_path = _take_search_path(settings)
        return psycopg.connect(**settings, autocommit=True, cursor_factory=psycopg.RawCursor), search_path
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
"""Detached connections, kept so that the driver doesn't warn that they were left open."""


def _disown_all() -> None:
    for connection in _open:
        connection.disown()
    _disowned.extend(_open)
    _open.clear()


os.register_at_fork(after_in_child=_disown_all)
