"""What teams keep from one run to the next: facts, past outcomes and standing rules."""

import math
import sqlite3
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.messages import Passage
from chargehand.store.database import Database
from chargehand.store.terms import phrases, words
from chargehand.store.values import encode

Kind = Literal["fact", "outcome", "rule"]

MOST_REMEMBERED = 2000
"""Of the entries that a team's runs left, the oldest make way beyond this. What a person added stays."""
MOST_ADDED = {"fact": 500, "rule": 30}
ENOUGH_WORDS = 8
"""A third of a goal's words must match, but a long goal needs no more than this."""

_COLUMNS = "id, team, kind, subject, text, status, run, at, evidence, untrusted"
_NARROWED = "(?1 IS NULL OR team = ?1) AND (?2 IS NULL OR kind = ?2) AND (?3 IS NULL OR (run IS NULL) = ?3)"
_MATCHING = f"memory_index CROSS JOIN memory ON id = memory_index.rowid WHERE {_NARROWED} AND memory_index MATCH ?4"


class Remembered(Struct, frozen=True):
    """One entry of a team's memory."""

    id: int
    team: str
    kind: Kind
    subject: str
    """What was asked: a run's goal, or a task's objective."""
    text: str
    status: str | None
    """How the run ended, for an outcome."""
    run: str | None
    """None for what a person added."""
    at: float
    evidence: tuple[Passage, ...]
    untrusted: bool


class Lesson(NamedTuple):
    """An entry on its way in, with no secrets in it. It takes the place of the team's entry with the same `key`."""

    key: str
    kind: Kind
    text: str
    subject: str = ""
    status: str | None = None
    evidence: Sequence[Passage] = ()
    untrusted: bool = False


class Memories:
    def __init__(self, database: Database) -> None:
        self._database = database

    def list(self, team: str | None, kind: Kind | None, *, added: bool | None = None) -> Sequence[Remembered]:
        """Newest first. `added` chooses between what people added and what runs left."""
        return self._read(f"memory WHERE {_NARROWED} ORDER BY id DESC", team, kind, added)

    def search(
        self, query: str, team: str | None, kind: Kind | None, *, added: bool | None = None
    ) -> Sequence[Remembered]:
        """All that shares a word with the query, best first."""
        wanted = phrases(query, telling=True) or phrases(query, telling=False)
        order = "ORDER BY bm25(memory_index), id DESC"
        return self._read(f"{_MATCHING} {order}", team, kind, added, " OR ".join(wanted)) if wanted else []

    def relevant(self, goal: str, team: str, most: int) -> Sequence[Remembered]:
        """What the team's runs left that is about the goal, best first. A word in common is not enough."""
        if not (wanted := phrases(goal, telling=True)):
            return []
        needed = min(max(2, math.ceil(len(wanted) / 3)), len(wanted), ENOUGH_WORDS)
        query = f"SELECT id FROM {_MATCHING}"
        shared = Counter(id for each in wanted for [id] in self._database.rows(query, team, None, False, each))
        ranked = self._database.rows(
            f"{query} ORDER BY bm25(memory_index), id DESC", team, None, False, " OR ".join(wanted)
        )
        best = [id for [id] in ranked if shared[id] >= needed][:most]
        return [entry for id in best for entry in self._read("memory WHERE id = ?", id)]

    def add(self, team: str, lesson: Lesson, at: float) -> Remembered:
        with self._database.transaction() as connection:
            if same := self._read("memory WHERE team = ? AND key = ?", team, lesson.key):
                return same[0]
            query = f"SELECT count(*) FROM memory WHERE {_NARROWED}"
            if connection.execute(query, (team, lesson.kind, True)).fetchone()[0] >= (most := MOST_ADDED[lesson.kind]):
                raise ConfigError(f'Team "{team}" has been given {most} {lesson.kind}s, the limit. Delete one first.')
            return self._read("memory WHERE id = ?", _insert(connection, team, lesson, at))[0]

    def delete(self, ids: Collection[int]) -> None:
        """All or none."""
        with self._database.transaction() as connection:
            rows = {row[0]: row for row in connection.execute("SELECT * FROM memory")}
            for id in ids:
                if rows.pop(id, None) is None:
                    raise unknown(id)
            # Pages keep stray copies of rows that have moved, and the index keeps a deleted row's words. Freed pages
            # are overwritten, so both are written anew. That costs the size of memory, and VACUUM that of the store.
            connection.execute("DELETE FROM memory")
            for row in rows.values():
                connection.execute(f"INSERT INTO memory VALUES ({', '.join('?' * len(row))})", row)
            connection.execute("INSERT INTO memory_index (memory_index) VALUES ('rebuild')")
        self._database.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def _read(self, source: str, *parameters: object) -> Sequence[Remembered]:
        return [self._entry(row) for row in self._database.rows(f"SELECT {_COLUMNS} FROM {source}", *parameters)]

    def _entry(self, row: Sequence[Any]) -> Remembered:
        fields = dict(zip(Remembered.__struct_fields__, row, strict=True))
        try:
            fields |= {"evidence": msgspec.json.decode(fields["evidence"]), "untrusted": bool(fields["untrusted"])}
            return msgspec.convert(fields, Remembered)
        except (msgspec.DecodeError, TypeError) as error:
            raise self._database.damaged(f"entry {row[0]} of its memory is unreadable") from error


def unknown(id: int) -> ConfigError:
    return ConfigError(f"Memory has no entry {id}, so nothing was deleted. `chargehand memory` lists the entries.")


def learn(connection: sqlite3.Connection, run: int, lessons: Sequence[Lesson], at: float) -> None:
    """Part of the commit that ends a run. A run that ends again, after a retry or a rollback, replaces what it left."""
    id, team = connection.execute("SELECT id, team FROM runs WHERE run = ?", (run,)).fetchone()
    _drop(connection, "team = ? AND run_number = ?", team, run)
    for lesson in lessons:
        _drop(connection, "team = ? AND key = ?", team, lesson.key)
        _insert(connection, team, lesson, at, id, run)
    oldest = "SELECT id FROM memory WHERE team = ? AND run IS NOT NULL ORDER BY id DESC LIMIT -1 OFFSET ?"
    _drop(connection, f"id IN ({oldest})", team, MOST_REMEMBERED)


def _insert(
    connection: sqlite3.Connection, team: str, lesson: Lesson, at: float, run: str | None = None, number: int = 0
) -> int | None:
    terms = " ".join(words(f"{lesson.subject} {lesson.text}"))
    row = lesson._asdict() | {"evidence": encode(lesson.evidence), "terms": terms}
    row |= {"team": team, "at": at, "run": run, "run_number": number}
    insert = f"INSERT INTO memory ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    id = connection.execute(insert, tuple(row.values())).lastrowid
    connection.execute("INSERT INTO memory_index (rowid, terms) VALUES (?, ?)", (id, terms))
    return id


def _drop(connection: sqlite3.Connection, where: str, *parameters: object) -> None:
    for id, terms in connection.execute(f"SELECT id, terms FROM memory WHERE {where}", parameters).fetchall():
        connection.execute("INSERT INTO memory_index (memory_index, rowid, terms) VALUES ('delete', ?, ?)", (id, terms))
        connection.execute("DELETE FROM memory WHERE id = ?", (id,))
