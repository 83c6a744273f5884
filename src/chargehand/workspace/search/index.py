"""The full-text index of a folder: brought up to date before each search, and asked only about files in scope.

The index is a SQLite file that processes share. A damaged one is replaced, and memory is used if the disk fails.
"""

import fcntl
import os
import random
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import TypeVar

import msgspec

from chargehand.contracts.tools import UnreadableFile
from chargehand.text.terms import TOKENIZER, Term, normalize_text
from chargehand.workspace.documents.document import UnreadableError
from chargehand.workspace.documents.load import Cache, cache_path, load
from chargehand.workspace.scope import FileEntry, ScopeMatcher
from chargehand.workspace.search.analysers import stems_in
from chargehand.workspace.search.chunks import Chunk, chunks_of

# A chunk's rowid is its file's id above these bits and its position in the file below them.
_BITS = 24
_BATCH_FILES = 200
_BATCH_BYTES = 1_000_000
_IN_SCOPE = f"(rowid >> {_BITS}) IN temp.visible"
_WORDS = "FROM words WHERE language = ? AND +file IN temp.visible"
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS files (
    id INTEGER PRIMARY KEY, path TEXT NOT NULL UNIQUE, stamp TEXT NOT NULL, problem TEXT NOT NULL,
    title TEXT NOT NULL, chunks INTEGER NOT NULL, length INTEGER NOT NULL
);
CREATE VIRTUAL TABLE IF NOT EXISTS chunks USING fts5(name, heading, body, chunk UNINDEXED, tokenize='{TOKENIZER}');
CREATE TABLE IF NOT EXISTS words (
    language TEXT, stem TEXT, word TEXT, file INTEGER, PRIMARY KEY (language, stem, word, file)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS words_by_file ON words (file);
CREATE TEMP TABLE IF NOT EXISTS visible (id INTEGER PRIMARY KEY);
"""
T = TypeVar("T")
_INDEX_VERSION = 3
"""Raise it when decoding or tokenizing changes, so that indexes built the old way are not used."""
_BUSY_SECONDS = 60
_memory_lock = threading.Lock()


def with_database(root: Path, cache: Cache | None, work: Callable[[sqlite3.Connection], T]) -> T:
    """Calls `work` with the database of `root`, and again with another if that one fails."""
    if cache is not None:
        with suppress(OSError, sqlite3.DatabaseError):
            return _on_disk(cache_path(cache, f"{root}\0{_INDEX_VERSION}"), work)
    with _memory_lock:
        return work(_in_memory(root, os.getpid()))


@dataclass(frozen=True)
class SearchHit:
    chunk: Chunk
    position: int
    title: str


@dataclass(frozen=True)
class _Parsed:
    entry: FileEntry
    problem: str = ""
    title: str = ""
    chunks: list[Chunk] = field(default_factory=list)


def name_of(path: str) -> str:
    return path.removesuffix(PurePosixPath(path).suffix)


class SearchIndex:
    """An FTS5 table of the chunks of a folder's files. Call `update` and `restrict` before any query."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.executescript(_SCHEMA)

    def update(self, entries: Sequence[FileEntry], bounds: ScopeMatcher, cache: Cache | None) -> None:
        """Indexes the entries that are new or changed, and forgets files in scope that are gone."""
        if cache is not None:
            self._purge(cache)
        stamps = dict(self._db.execute("SELECT path, stamp FROM files"))
        if gone := [path for path in stamps.keys() - {entry.path for entry in entries} if bounds.admits(path)]:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                for path in gone:
                    self._forget(path)
        stale = [entry for entry in entries if stamps.get(entry.path) != entry.stamp]
        # Processes that start together each begin somewhere else, and so share the work.
        first = random.SystemRandom().randrange(len(stale) or 1)
        batch: list[_Parsed] = []
        size = 0
        for entry in stale[first:] + stale[:first]:
            if not self._is_current(entry):
                batch.append(_parse(entry, cache))
                size += entry.size
            if len(batch) >= _BATCH_FILES or size >= _BATCH_BYTES:
                self._write(batch)
                batch, size = [], 0
        if batch:
            self._write(batch)

    def restrict(self, entries: Sequence[FileEntry]) -> list[UnreadableFile]:
        """Limits what follows to these files, and returns those of them that could not be read."""
        self._db.execute("DELETE FROM temp.visible")
        self._db.executemany(
            "INSERT OR IGNORE INTO temp.visible SELECT id FROM files WHERE path = ?",
            ((entry.path,) for entry in entries),
        )
        rows = self._db.execute("SELECT path, problem FROM files WHERE id IN temp.visible AND problem != ''")
        return [UnreadableFile(*row) for row in rows]

    def size(self) -> tuple[int, int]:
        """The number of chunks in scope, and of characters in them."""
        query = "SELECT total(chunks), total(length) FROM files WHERE id IN temp.visible"
        chunks, length = self._db.execute(query).fetchone()
        return int(chunks), int(length)

    def frequency(self, *terms: Term) -> int:
        """The number of chunks in scope that have any of the terms."""
        query = f"SELECT count(*) FROM chunks WHERE chunks MATCH ? AND {_IN_SCOPE}"
        return int(self._db.execute(query, (_any_of(terms),)).fetchone()[0])

    def has_language(self, language: str) -> bool:
        return bool(self._db.execute(f"SELECT 1 {_WORDS} LIMIT 1", (language,)).fetchall())

    def stems(self, language: str) -> list[str]:
        """The stems of all the words in scope that are in a language other than English."""
        return [stem for (stem,) in self._db.execute(f"SELECT DISTINCT stem {_WORDS}", (language,))]

    def words(self, language: str, stem: str) -> list[str]:
        """The words in scope that have this stem."""
        return [word for (word,) in self._db.execute(f"SELECT DISTINCT word {_WORDS} AND stem = ?", (language, stem))]

    def candidates(self, terms: Sequence[Term], limit: int) -> list[SearchHit]:
        """The best `limit` chunks by BM25, and the best chunk of each of the best files."""
        ranked = self._ranked(terms)
        best_of_file: dict[int, int] = {}
        for rowid in ranked:
            best_of_file.setdefault(rowid >> _BITS, rowid)
            if len(best_of_file) >= limit // 2:
                break
        # A file's first chunk says what the file is, often in words that BM25 finds too common.
        openings = [file << _BITS for file in list(best_of_file)[: limit // 10]]
        return [self._fetch(rowid) for rowid in {*ranked[:limit], *best_of_file.values(), *openings}]

    def matches(self, terms: Sequence[Term]) -> Iterator[Chunk]:
        """Every chunk that has one of the terms, best first by BM25."""
        return (self._fetch(rowid).chunk for rowid in self._ranked(terms))

    def _ranked(self, terms: Sequence[Term]) -> list[int]:
        query = f"SELECT rowid FROM chunks WHERE chunks MATCH ? AND {_IN_SCOPE} ORDER BY bm25(chunks, 3, 2, 1)"
        return [rowid for (rowid,) in self._db.execute(query, (_any_of(terms),))]

    def _purge(self, cache: Cache) -> None:
        """Erases the files that hold a secret which was not known when they were indexed."""
        if self._db.execute("PRAGMA user_version").fetchone()[0] == cache.fingerprint:
            return
        exposed = []
        for file, path, title in self._db.execute("SELECT id, path, title FROM files").fetchall():
            query = "SELECT rowid FROM chunks WHERE rowid >= ? AND rowid < ? ORDER BY rowid"
            rows = self._db.execute(query, (file << _BITS, (file + 1) << _BITS)).fetchall()
            texts = [self._fetch(rowid).chunk.passage.text for (rowid,) in rows]
            # A secret may have been cut in two, at a line's end or not.
            if cache.has_secret(title, "".join(texts), "\n".join(texts)):
                exposed.append(path)
        if exposed:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                for path in exposed:
                    self._forget(path)
                # The words of deleted rows stay in the index until it is rebuilt, and in free pages until a vacuum.
                self._db.execute("INSERT INTO chunks (chunks) VALUES ('rebuild')")
            self._db.execute("VACUUM")
        self._db.execute(f"PRAGMA user_version = {cache.fingerprint:d}")

    def _fetch(self, rowid: int) -> SearchHit:
        row = self._db.execute(
            "SELECT chunk, title FROM chunks, files WHERE chunks.rowid = ? AND files.id = ?", (rowid, rowid >> _BITS)
        ).fetchone()
        try:
            return SearchHit(msgspec.msgpack.decode(row[0], type=Chunk), rowid % (1 << _BITS), row[1])
        except (TypeError, ValueError, msgspec.DecodeError) as error:
            raise sqlite3.DatabaseError("a chunk is damaged") from error

    def _is_current(self, entry: FileEntry) -> bool:
        query = "SELECT 1 FROM files WHERE path = ? AND stamp = ?"
        return bool(self._db.execute(query, (entry.path, entry.stamp)).fetchall())

    def _forget(self, path: str) -> None:
        for (file,) in self._db.execute("SELECT id FROM files WHERE path = ?", (path,)).fetchall():
            self._db.execute("DELETE FROM chunks WHERE rowid >= ? AND rowid < ?", (file << _BITS, (file + 1) << _BITS))
            self._db.execute("DELETE FROM words WHERE file = ?", (file,))
            self._db.execute("DELETE FROM files WHERE id = ?", (file,))

    def _write(self, batch: list[_Parsed]) -> None:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            for parsed in batch:
                if not self._is_current(parsed.entry):
                    self._forget(parsed.entry.path)
                    self._insert(parsed)

    def _insert(self, parsed: _Parsed) -> None:
        entry, chunks = parsed.entry, parsed.chunks
        length = sum(len(chunk.passage.text) for chunk in chunks)
        ((file,),) = self._db.execute(
            "INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?, ?) RETURNING id",
            (entry.path, entry.stamp, parsed.problem, parsed.title, len(chunks), length),
        )
        words = stems_in(chunk.passage.text for chunk in chunks)
        self._db.executemany("INSERT INTO words VALUES (?, ?, ?, ?)", ((*word, file) for word in words))
        name = normalize_text(f"{entry.path}\n{parsed.title}")
        self._db.executemany(
            "INSERT INTO chunks (rowid, name, heading, body, chunk) VALUES (?, ?, ?, ?, ?)",
            (
                (
                    rowid,
                    name,
                    normalize_text(chunk.heading),
                    normalize_text(chunk.passage.text),
                    msgspec.msgpack.encode(chunk),
                )
                for rowid, chunk in enumerate(chunks, file << _BITS)
            ),
        )


def _any_of(terms: Sequence[Term]) -> str:
    return " OR ".join(f'"{term.text}"' for term in terms)


def _parse(entry: FileEntry, cache: Cache | None) -> _Parsed:
    try:
        document = load(entry, cache)
    except UnreadableError as error:
        return _Parsed(entry, str(error))
    if cache is not None and cache.has_secret(*document.texts()):
        document = document.redacted(cache.clean)
    return _Parsed(entry, document.gap, document.title, chunks_of(document, entry.path))


@lru_cache(maxsize=2)
def _in_memory(root: Path, pid: int) -> sqlite3.Connection:
    """An index in memory for each root and process, since a connection must not be used across a fork."""
    return sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)


def _on_disk(stem: Path, work: Callable[[sqlite3.Connection], T]) -> T:
    path = stem.with_suffix(".sqlite")
    # Every user holds the lock shared, so the file is never removed from under one. A kill releases it.
    with open(stem.with_suffix(".lock"), "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        try:
            return _connected(path, work)
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL):
                raise
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        stem.with_suffix(".sqlite-journal").unlink(missing_ok=True)
        path.unlink(missing_ok=True)
        fcntl.flock(lock, fcntl.LOCK_SH)
        return _connected(path, work)


def _connected(path: Path, work: Callable[[sqlite3.Connection], T]) -> T:
    with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA fullfsync = ON")
        return work(db)
