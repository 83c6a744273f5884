"""Checks a write, makes it, and takes it back."""

import os
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chargehand.contracts.errors import ChargehandError
from chargehand.contracts.tooling import Scope, ToolError
from chargehand.tools.folder.patterns import is_hidden
from chargehand.tools.folder.tree import describe, printable
from chargehand.tools.scoping import real_path, relative_path
from chargehand.tools.writing.disk import Content, locked, opened, put, read

BACKUPS = ".chargehand-undo"
"""Former contents stay beside the files: the journal would redact them, and the cache may be deleted."""

_IGNORE = ".gitignore"


@dataclass(frozen=True)
class Change:
    root: Path
    folders: tuple[str, ...]
    name: str
    data: bytes

    @property
    def path(self) -> str:
        return printable("/".join((*self.folders, self.name)))


def checked(root: Path, scope: Scope, path: str, content: str, limit: int) -> Change:
    base, asked = Path(os.path.realpath(root)), relative_path(root, path, scope)
    if asked == "." or path.endswith("/"):
        raise ToolError(f'"{path}" is a folder. Give the path of a file.')
    real = real_path(root, path, scope)
    if os.path.isdir(real):
        raise ToolError(f'"{path}" is a folder. Give the path of a file.')
    *folders, name = real.relative_to(base).parts
    # A scope can reveal hidden files to a reader, but a model writes scopes, and .git holds code that will be run.
    if any(map(is_hidden, (*asked.split("/"), *folders, name))):
        raise ToolError(f'"{path}" is hidden, and hidden files are never written.')
    data = content.encode(errors="replace")
    if len(data) > limit:
        raise ToolError(f"The content takes {len(data):,} bytes, and the limit is {limit:,}.")
    return Change(base, tuple(folders), name, data)


def write(change: Change) -> dict[str, Any]:
    """What it returns is shown to the model, and is all that `undo` is told."""
    result: dict[str, Any] = {"wrote": change.path, "bytes": len(change.data)}
    try:
        change.root.mkdir(parents=True, exist_ok=True)
        with locked(change.root) as root, opened(root, change.folders, make=True) as (folder, made):
            former = read(folder, change.name)
            if former is not None and not (former.mode or 0) & 0o200:
                raise ToolError(f'"{change.path}" is read-only.')
            if former is not None:
                result["backup"] = _back_up(root, former)
            put(folder, change.name, Content(change.data, former.mode if former else None))
    except OSError as error:
        raise ToolError(f'"{change.path}" can\'t be written: {describe(error)}.') from None
    return result | ({"new_folders": made} if made else {})


def undo(change: Change, result: dict[str, Any]) -> None:
    backup = result.get("backup")
    try:
        with locked(change.root) as root:
            now = _current(root, change)
            if now is None and backup is None:
                return
            if now is None or now.data != change.data:
                kept = f" What it held before is in {change.root / BACKUPS / backup}." if backup else ""
                raise ChargehandError(f'"{change.path}" has changed since it was written, so it was left.{kept}')
            if backup:
                _restore(root, change, backup, now)
            else:
                _remove(root, change, result.get("new_folders", 0))
    except OSError as error:
        raise ChargehandError(f'"{change.path}" can\'t be put back: {describe(error)}.') from None


def _current(root: int, change: Change) -> Content | None:
    with suppress(FileNotFoundError), opened(root, change.folders) as (folder, _):
        return read(folder, change.name)
    return None


def _back_up(root: int, former: Content) -> str:
    name = secrets.token_hex(8)
    with opened(root, [BACKUPS], make=True, mode=0o700) as (backups, made):
        if made:
            put(backups, _IGNORE, Content(b"*\n"))
        put(backups, name, Content(former.data, 0o600))
    return name


def _restore(root: int, change: Change, backup: str, now: Content) -> None:
    former = None
    with suppress(FileNotFoundError), opened(root, [BACKUPS]) as (backups, _):
        former = read(backups, backup) if re.fullmatch("[0-9a-f]+", backup) else None
    if former is None:
        raise ChargehandError(f'"{change.path}" can\'t be put back: its copy in {BACKUPS} has been deleted.')
    with opened(root, change.folders) as (folder, _):
        put(folder, change.name, Content(former.data, now.mode))
    with suppress(OSError), opened(root, [BACKUPS]) as (backups, _):
        os.unlink(backup, dir_fd=backups)
        if os.listdir(backups) == [_IGNORE]:
            os.unlink(_IGNORE, dir_fd=backups)
            os.rmdir(BACKUPS, dir_fd=root)


def _remove(root: int, change: Change, new_folders: int) -> None:
    with opened(root, change.folders) as (folder, _):
        os.unlink(change.name, dir_fd=folder)
    # A folder that has gained other files stays.
    with suppress(OSError):
        for depth in reversed(range(len(change.folders) - new_folders, len(change.folders))):
            with opened(root, change.folders[:depth]) as (parent, _):
                os.rmdir(change.folders[depth], dir_fd=parent)
