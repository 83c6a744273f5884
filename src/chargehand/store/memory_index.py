"""Finds and ranks entries of memory, with SQLite's FTS5 on either store, so that both find the same.

A SQLite store keeps the index. For PostgreSQL it is built for each search, from the entries that the search covers,
of which a team has a few thousand at most.
"""

import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from chargehand.store.database import Connection, Database
from chargehand.store.migrations import MEMORY_INDEX

_REBUILD = "INSERT INTO memory_index (memory_index) VALUES ('rebuild')"


class Index:
    def __init__(
        self, rows: Callable[[str, Sequence[object]], list[Any]], where: str, values: Sequence[object]
    ) -> None:
        self._rows, self._values = rows, values
        self._query = f"""SELECT id FROM memory_index CROSS JOIN memory ON id = memory_index.rowid
            WHERE {where} AND memory_index MATCH ?"""

    def having(self, phrase: str) -> list[int]:
        return [id for [id] in self._rows(self._query, (*self._values, phrase))]

    def ranked(self, phrases: Sequence[str]) -> list[int]:
        """Those that have any, best first."""
        query = f"{self._query} ORDER BY bm25(memory_index), id DESC"
        return [id for [id] in self._rows(query, (*self._values, " OR ".join(phrases)))]


@contextmanager
def index_of(database: Database, where: str, values: Sequence[object]) -> Iterator[Index]:
    if not database.remote:
        yield Index(lambda sql, parameters: database.rows(sql, *parameters), where, values)
        return
    entries = database.rows(f"SELECT id, terms FROM memory WHERE {where}", *values)
    with closing(sqlite3.connect(":memory:")) as scratch:
        scratch.executescript(f"CREATE TABLE memory (id INTEGER PRIMARY KEY, terms TEXT); {MEMORY_INDEX}")
        scratch.executemany("INSERT INTO memory VALUES (?, ?)", entries)
        scratch.execute(_REBUILD)
        yield Index(lambda sql, parameters: scratch.execute(sql, parameters).fetchall(), "TRUE", ())


def enter(database: Database, connection: Connection, id: int, terms: str) -> None:
    if not database.remote:
        connection.execute("INSERT INTO memory_index (rowid, terms) VALUES (?, ?)", (id, terms))


def drop(database: Database, connection: Connection, where: str, *values: object) -> None:
    if not database.remote:
        forget = "INSERT INTO memory_index (memory_index, rowid, terms) VALUES ('delete', ?, ?)"
        for entry in connection.execute(f"SELECT id, terms FROM memory WHERE {where}", values).fetchall():
            connection.execute(forget, entry)
    connection.execute(f"DELETE FROM memory WHERE {where}", values)


def erase(database: Database, connection: Connection, ids: Collection[int]) -> None:
    """In SQLite, it leaves no trace of them in the file once the log is cleared."""
    if database.remote:
        connection.executemany("DELETE FROM memory WHERE id = ?", ((id,) for id in ids))
        return
    # Pages keep stray copies of rows that have moved, and the index keeps a deleted row's words. Freed pages are
    # overwritten, so both are written anew. That costs the size of memory, and VACUUM that of the store.
    kept = [row for row in connection.execute("SELECT * FROM memory").fetchall() if row[0] not in ids]
    connection.execute("DELETE FROM memory")
    for row in kept:
        connection.execute(f"INSERT INTO memory VALUES ({', '.join('?' * len(row))})", row)
    connection.execute(_REBUILD)
