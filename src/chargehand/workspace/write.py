"""Checks a write for `write_file`, makes it with a backup, and undoes it."""

import os
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from chargehand.contracts.errors import ChargehandError
from chargehand.contracts.tools import Scope, ToolContext, ToolError
from chargehand.workspace.access import real_path, relative_path
from chargehand.workspace.disk import Content, locked, opened, read, write_atomically
from chargehand.workspace.edits import EditContext, edited, file_key
from chargehand.workspace.scope import describe_os_error, is_hidden, printable

BACKUPS = ".chargehand-undo"
"""The folder for former contents. It is beside the files, since they may hold secrets and the cache may be deleted."""
_IGNORE = ".gitignore"
_WRITTEN = ".sha256"
"""The suffix of a file beside a backup, with the hash of what was written if that differs from the call's `content`."""


@dataclass(frozen=True)
class FileChange:
    root: Path
    folders: tuple[str, ...]
    name: str
    data: bytes

    @property
    def path(self) -> str:
        return printable("/".join((*self.folders, self.name)))

    @property
    def real(self) -> Path:
        return self.root.joinpath(*self.folders, self.name)


def prepare_change(root: Path, scope: Scope, path: str, content: str, limit: int) -> FileChange:
    """Checks a write without making it. Raises ToolError if the path or the size is not allowed."""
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
    return FileChange(base, tuple(folders), name, data)


def write(change: FileChange, context: ToolContext) -> dict[str, Any]:
    """Writes the file. The result is all that `undo` is told, and the model is shown all of it but `version`.

    A write that a task must make again gives only `sent_back`: the file's key, and the cause.
    """
    edit, sent_back = context if isinstance(context, EditContext) else EditContext(), None

    def revise(former: bytes | None, changed: float) -> bytes:
        nonlocal sent_back
        try:
            return edited(edit, change.real, change.path, change.data.decode(), former, changed)
        except ToolError as error:
            sent_back = error
            raise

    try:
        result, data = replace_file(change, revise)
    except ToolError as error:
        if error is not sent_back or edit is not context:
            raise
        return {"sent_back": (file_key(change.real), str(error))}
    if edit is context:
        result["version"] = (file_key(change.real), edit.placeholders.version(data))
    return result


def replace_file(change: FileChange, revise: Callable[[bytes | None, float], bytes]) -> tuple[dict[str, Any], bytes]:
    """Writes what `revise` returns, given the file's content and when it last changed. It may raise ToolError.

    Returns the result for `undo`, and what was written. With a `sha256` added, the result needs no `change.data`.
    """
    result: dict[str, Any] = {"wrote": change.path, "bytes": len(change.data)}
    try:
        change.root.mkdir(parents=True, exist_ok=True)
        with locked(change.root) as root:
            former = _current(root, change)
            if former is not None and not (former.mode or 0) & 0o200:
                raise ToolError(f'"{change.path}" is read-only.')
            data = revise(former.data, former.changed) if former else revise(None, 0.0)
            with opened(root, change.folders, make=True) as (folder, made):
                if former is not None:
                    result["backup"] = _back_up(root, former, None if data == change.data else data)
                write_atomically(folder, change.name, Content(data, former.mode if former else None))
    except OSError as error:
        raise ToolError(f'"{change.path}" can\'t be written: {describe_os_error(error)}.') from None
    return result | ({"new_folders": made} if made else {}), data


def undo(change: FileChange, result: dict[str, Any]) -> None:
    """Restores or removes the file, given the result of `write`. Raises ChargehandError if it has changed since."""
    backup = result.get("backup")
    try:
        with locked(change.root) as root:
            now = _current(root, change)
            if now is None and backup is None:
                return
            if now is None or not _is_as_written(root, change, result, now.data):
                kept = f" What it held before is in {change.root / BACKUPS / backup}." if backup else ""
                raise ChargehandError(f'"{change.path}" has changed since it was written, so it was left.{kept}')
            if backup:
                _restore(root, change, backup, now)
            else:
                _remove(root, change, result.get("new_folders", 0))
    except OSError as error:
        raise ChargehandError(f'"{change.path}" can\'t be put back: {describe_os_error(error)}.') from None


def _current(root: int, change: FileChange) -> Content | None:
    with suppress(FileNotFoundError), opened(root, change.folders) as (folder, _):
        return read(folder, change.name)
    return None


def _is_as_written(root: int, change: FileChange, result: dict[str, Any], data: bytes) -> bool:
    if "sha256" in result:
        return bool(result["sha256"] == sha256(data).hexdigest())
    backup = result.get("backup")
    with suppress(FileNotFoundError), opened(root, [BACKUPS]) as (backups, _):
        if backup and re.fullmatch("[0-9a-f]+", backup) and (written := read(backups, backup + _WRITTEN)):
            return written.data == sha256(data).digest()
    return data == change.data


def _back_up(root: int, former: Content, written: bytes | None) -> str:
    name = secrets.token_hex(8)
    with opened(root, [BACKUPS], make=True, mode=0o700) as (backups, made):
        if made:
            write_atomically(backups, _IGNORE, Content(b"*\n"))
        write_atomically(backups, name, Content(former.data, 0o600))
        if written is not None:
            write_atomically(backups, name + _WRITTEN, Content(sha256(written).digest(), 0o600))
    return name


def _restore(root: int, change: FileChange, backup: str, now: Content) -> None:
    former = None
    with suppress(FileNotFoundError), opened(root, [BACKUPS]) as (backups, _):
        former = read(backups, backup) if re.fullmatch("[0-9a-f]+", backup) else None
    if former is None:
        raise ChargehandError(f'"{change.path}" can\'t be put back: its copy in {BACKUPS} has been deleted.')
    with opened(root, change.folders) as (folder, _):
        write_atomically(folder, change.name, Content(former.data, now.mode))
    with suppress(OSError), opened(root, [BACKUPS]) as (backups, _):
        os.unlink(backup, dir_fd=backups)
        with suppress(FileNotFoundError):
            os.unlink(backup + _WRITTEN, dir_fd=backups)
        if os.listdir(backups) == [_IGNORE]:
            os.unlink(_IGNORE, dir_fd=backups)
            os.rmdir(BACKUPS, dir_fd=root)


def _remove(root: int, change: FileChange, new_folders: int) -> None:
    with opened(root, change.folders) as (folder, _):
        os.unlink(change.name, dir_fd=folder)
    # A folder that has gained other files stays.
    with suppress(OSError):
        for depth in reversed(range(len(change.folders) - new_folders, len(change.folders))):
            with opened(root, change.folders[:depth]) as (parent, _):
                os.rmdir(change.folders[depth], dir_fd=parent)
