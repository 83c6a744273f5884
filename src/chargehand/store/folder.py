"""Knows which files in a store's folder are chargehand's, since the folder may also hold the user's own."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from chargehand.store.locations import DEFAULT_FOLDER

JOURNAL = "journal.db"

_DIGEST = "[0-9a-f]" * 32
_SQLITE = ("", "-wal", "-shm", "-journal")
_INDEX_FILES = (*(_DIGEST + end for end in ("", ".lock", ".sqlite", ".sqlite-journal")), "tmp????????.part")
_UNREDACTED = tuple(f"files-1/{name}" for name in _INDEX_FILES)
"""Indexes of this format hold the secrets of the files that they cover."""
_CACHED = (
    *_UNREDACTED,
    *(f"files-2/{name}" for name in _INDEX_FILES),
    *(f"replies-1.sqlite{end}" for end in _SQLITE),
)
_FILES = (*(JOURNAL + end for end in _SQLITE), "seal.key*")
_SUBFOLDERS = {
    "cache": ("applied", "environments", "workspaces", "files-[12]", "replies-1.sqlite*"),
    "leases": (_DIGEST,),
    "evals": ("unfinished", "eval-[0-9][0-9][0-9][0-9]-[0-9][0-9][0-9][0-9][0-9][0-9]-????.json"),
}
_IGNORE = ".gitignore"
_HEADING = b"# The chargehand store, which holds what its runs read and wrote."


def create_private(path: Path) -> None:
    """Makes an empty file that only its owner can read, unless there is one. SQLite gives its logs the same mode."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    # Closing any descriptor of a file drops the process's locks on it, so one that exists is not opened here.
    if not path.exists():
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)


def protect(folder: Path) -> None:
    """Closes a store's files to other accounts, and keeps them out of git. The user's own files stay as they are.

    What this account may not change, as on a read-only disk, is passed over.
    """
    with suppress(OSError):
        for name in filter(lambda name: _matches(name, _FILES), os.listdir(folder)):
            _make_private(folder / name)
        if whole := _holds_only_store(folder):
            _make_private(folder)
        _ignore(folder / _IGNORE, whole=whole)


def remove_unredacted(cache: Path) -> None:
    """Deletes the search indexes that older versions wrote without redaction."""
    _remove(cache, _UNREDACTED)


def clear_cache(cache: Path) -> None:
    """Deletes the indexes and the cached replies, by their names."""
    if _remove(cache, _CACHED):
        with suppress(OSError):
            cache.rmdir()


def _remove(cache: Path, patterns: Sequence[str]) -> bool:
    """Also removes the subfolders that this leaves empty. Says whether there was anything to remove."""
    found = [path for pattern in patterns for path in _files(cache, pattern)]
    for path in found:
        with suppress(OSError):
            path.unlink()
    for folder in {path.parent for path in found} - {cache}:
        with suppress(OSError):
            folder.rmdir()
    return bool(found)


def _files(folder: Path, pattern: str) -> Iterator[Path]:
    inner, _, name = pattern.rpartition("/")
    with suppress(OSError), os.scandir(folder / inner) as entries:
        yield from (Path(each) for each in entries if fnmatchcase(each.name, name) and each.is_file())


def _holds_only_store(folder: Path) -> bool:
    if folder.name == DEFAULT_FOLDER:
        return True
    for path in folder.iterdir():
        if path.name == _IGNORE:
            own = path.is_file() and path.read_bytes()[: len(_HEADING)] in (_HEADING, b"")
        elif path.name in _SUBFOLDERS and path.is_dir():
            # An evaluation's results can have any name, and each begins by making `unfinished`.
            results = ("*.json",) if (path / "unfinished").is_dir() else ()
            own = all(_matches(name, (*_SUBFOLDERS[path.name], *results)) for name in os.listdir(path))
        else:
            own = _matches(path.name, _FILES)
        if not own:
            return False
    return True


def _ignore(path: Path, *, whole: bool) -> None:
    """Adds the store's files to its `.gitignore` by name, so that git still sees any that the user keeps there."""
    if path.is_symlink():
        return  # Git does not follow it, and it may lead to any file.
    before = path.read_bytes() if path.exists() else b""
    if _HEADING in before:
        return
    inside = (f"{name}/{each}" for name, patterns in _SUBFOLDERS.items() for each in (("",) if whole else patterns))
    names = (*(() if before else (_IGNORE,)), *_FILES, *inside)
    with path.open("ab") as file:
        file.write((b"\n" if before else b"") + _HEADING + "".join(f"\n/{name}" for name in names).encode() + b"\n")


def _make_private(path: Path) -> None:
    with suppress(OSError):
        if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077 and not mode & stat.S_ISVTX:
            path.chmod(mode & ~0o077)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
