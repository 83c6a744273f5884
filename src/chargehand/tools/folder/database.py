"""Keeps the index in a file that processes share, replaces it if damaged, and falls back to memory."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from chargehand.tools.folder.loading import Cache, cache_path

T = TypeVar("T")

_BUSY_SECONDS = 60
_memory_lock = threading.Lock()


def with_database(root: Path, cache: Cache | None, work: Callable[[sqlite3.Connection], T]) -> T:
    """Calls `work` with the database of `root`, and again with another if that one fails."""
    if cache is not None:
        with suppress(OSError, sqlite3.DatabaseError):
            return _on_disk(cache_path(cache, str(root)), work)
    with _memory_lock:
        return work(_in_memory(root, os.getpid()))


@lru_cache(maxsize=2)
def _in_memory(root: Path, pid: int) -> sqlite3.Connection:
    """One for each root and process: a connection must not be used across a fork."""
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
