"""What the rest of the store needs from SQLite or PostgreSQL. Its SQL is what both take, with `?` placeholders.

Tells a folder from a server's URL, and keeps the URL's password out of sight.

The store's tables, format by format, in SQLite's words. `postgres/dialect.py` puts them into PostgreSQL's.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, TypeVar
from urllib.parse import unquote

from chargehand.contracts.errors import StoreError
from chargehand.store.lease import Lease

T = TypeVar("T")
DEFAULT_FOLDER = ".chargehand"
FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
_SCHEME = re.compile(r"\s*((?:jdbc:)?[a-z][a-z0-9+.-]*)://", re.IGNORECASE)
# Path() drops one of a URL's slashes. A folder made of such a name would show the password to anyone.
_MISTAKEN = re.compile(r"^\s*postgres(ql)?:|(^|\s)password\s*=|^(?![/.~]).*:[^/]+@", re.IGNORECASE)
_HOST = r"(?:\[[^\]/?@]+\]|[^\[\]:,/?@]*)(?::\d{0,5})?"
# Stricter than libpq, which takes part of a password with a bare @ or / for the host, and then quotes it in an error.
_URL = re.compile(
    rf"(?:(?P<user>[^:/?@]*)(?::(?P<password>[^/?@]*))?@)?(?P<place>{_HOST}(?:,{_HOST})*(?:/[^?@]*)?)"
    r"(?:\?(?P<query>[^@]*))?"
)
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_SECRET_SETTING = re.compile(r"password|secret|_key$", re.IGNORECASE)
MEMORY_INDEX = """CREATE VIRTUAL TABLE memory_index USING fts5(
            terms, content = memory, content_rowid = id,
            tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'")"""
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
        MEMORY_INDEX,
    ),
    (
        "CREATE TABLE experience (run INTEGER PRIMARY KEY, team TEXT NOT NULL, body TEXT NOT NULL)",
        "CREATE INDEX experience_of_team ON experience (team, run)",
        """CREATE TABLE submissions (
            run INTEGER PRIMARY KEY, team TEXT NOT NULL, digest TEXT NOT NULL, context TEXT NOT NULL,
            stretch INTEGER NOT NULL)""",
        "CREATE INDEX submissions_in_hand ON submissions (team) WHERE stretch > 0",
        # The rest is for runs on many machines, and `dispatches.py` says what it holds.
        """CREATE TABLE postings (
            run INTEGER PRIMARY KEY, team TEXT NOT NULL, terms TEXT NOT NULL, running INTEGER NOT NULL DEFAULT 1,
            refusal TEXT NOT NULL DEFAULT '')""",
        "CREATE INDEX postings_under_way ON postings (team) WHERE running = 1",
        """CREATE TABLE calls (
            run INTEGER NOT NULL, call INTEGER NOT NULL, envelope INTEGER NOT NULL, pool TEXT NOT NULL,
            task TEXT NOT NULL, body TEXT NOT NULL, queued REAL NOT NULL, holder TEXT,
            done INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (run, call))""",
        "CREATE TABLE reports (report INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL, body TEXT NOT NULL)",
        "CREATE INDEX reports_of_run ON reports (run, report)",
        """CREATE TABLE processes (
            id TEXT NOT NULL, pool TEXT NOT NULL, team TEXT NOT NULL, slots INTEGER NOT NULL, seen REAL NOT NULL,
            idle REAL NOT NULL, PRIMARY KEY (id, pool))""",
    ),
    (
        # `owner` is the user, a word that PostgreSQL reserves. `inputs` is a digest of the run's. `reads` is what the
        # entry was read from, as JSON, or NULL if that can't be checked.
        "ALTER TABLE memory ADD COLUMN owner TEXT",
        "ALTER TABLE memory ADD COLUMN inputs TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE memory ADD COLUMN reads TEXT",
        "CREATE TABLE undos (run INTEGER NOT NULL, deed TEXT NOT NULL, status TEXT NOT NULL, PRIMARY KEY (run, deed))",
    ),
)
"""Entry N takes a store from format N to N + 1. A released entry never changes."""
FORMAT = len(MIGRATIONS)
StoreLocation = str | os.PathLike[str] | None


class DatabaseLocked(StoreError):
    """Another connection is writing."""


class ConnectionLost(StoreError):
    """The connection to the server failed. A transaction that was under way may or may not have landed."""

    def __init__(self, message: str, *, midway: bool = False) -> None:
        super().__init__(message)
        self.midway = midway
        """It was a connection that had been made."""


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
        """Waits for other writers and for a server that is away. `work` is called again if it is cut off."""

    def hurry(self) -> None:
        """Stops waiting for a server that is away."""

    def flush(self) -> None:
        """Waits until what has been committed would outlive a power cut."""

    def close(self) -> None: ...


class Database(ABC):
    """Any thread may use it, and all its errors are StoreError."""

    NOW: str
    """SQL for the time by the store's own clock, in seconds."""
    STARTED: str
    """SQL for when its server came up."""
    remote: bool
    """Whether each statement is a trip to a server."""
    patience: float | None = None
    """Seconds to wait for a server that is away. Left unset, it is none until it has answered, and then a minute."""

    @abstractmethod
    def rows(self, sql: str, *parameters: object) -> list[Any]:
        """A statement that is cut off is run again, so one that writes must be safe to repeat."""

    def glance(self, sql: str, *parameters: object) -> list[Any]:
        """For polling: it finds no rows while the server is away."""
        return self.rows(sql, *parameters)

    @abstractmethod
    def transaction(self) -> AbstractContextManager[Connection]:
        """SQLite runs one at a time. PostgreSQL runs them side by side, and each statement sees what is committed."""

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
        """Those of these runs whose lease is held."""
        return {id for id in ids if self.lease(id).held()}

    @abstractmethod
    def shrink(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def damaged(self, what: str) -> StoreError: ...


class StoreUrl:
    """As text it has no password."""

    def __init__(self, scheme: str, rest: str) -> None:
        if _UNPRINTABLE.search(rest) or not (parts := _URL.fullmatch(rest)):
            raise malformed_url()
        settings = [each.partition("=") for each in (parts["query"] or "").split("&") if each]
        if not all(equals for _, equals, _ in settings):
            raise malformed_url()
        hidden = [each for each in settings if _SECRET_SETTING.search(unquote(each[0]))]
        query = "&".join("".join(each) for each in settings if each not in hidden)
        given = [parts["password"], *(value for _, _, value in hidden)]
        user = f"{parts['user']}@" if parts["user"] else ""
        self.whole = f"{scheme}://{rest}"
        self.user = unquote(parts["user"] or "")
        self.passwords = {form for each in given if each for form in (each, unquote(each))}
        self._shown = f"{scheme}://{user}{parts['place']}{'?' if query else ''}{query}"

    def __repr__(self) -> str:
        return self._shown


def locate(given: str | os.PathLike[str] | None) -> Path | StoreUrl:
    text = os.fspath(given or os.environ.get("CHARGEHAND_STORE") or DEFAULT_FOLDER)
    if found := _SCHEME.match(text):
        if (scheme := found[1].lower()) not in ("postgresql", "postgres"):
            raise StoreError(f"A store can't be at {scheme}://. Name a folder, or a database as {FORM}.")
        return StoreUrl(scheme, text[found.end() :].rstrip())
    if _MISTAKEN.search(text) and not os.path.isdir(text):
        raise malformed_url()
    return Path(text).expanduser().absolute()


def malformed_url(cause: str = "") -> StoreError:
    return StoreError(
        f"The store's URL is malformed{f': {cause}' if cause else ''}. Write it as {FORM}, with any @, /, ?, & or % "
        "inside a part percent-encoded (@ is %40)."
    )


def too_new(store: object, found: int) -> StoreError:
    return StoreError(f"{store} has format {found}, and this version reads up to {FORMAT}. Upgrade chargehand.")
