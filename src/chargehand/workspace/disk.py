"""Reads and replaces files through open folders, so that a link made after a path was checked is not followed."""

import errno
import fcntl
import os
import secrets
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from chargehand.contracts.disk import sync

MAX_REPLACED = 100_000_000
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Content(NamedTuple):
    data: bytes
    mode: int | None = None
    changed: float = 0.0
    """When the file last changed, in seconds since the epoch."""


@contextmanager
def locked(root: Path) -> Iterator[int]:
    """Opens and locks a folder, since two tasks that write one file must each back up what the other left."""
    descriptor = os.open(root, _FOLDER)
    try:
        with suppress(OSError):  # Some network file systems can't lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def opened(root: int, names: Sequence[str], *, make: bool = False, mode: int = 0o777) -> Iterator[tuple[int, int]]:
    """The folder that `names` lead to, and how many of them had to be made."""
    folder, made = root, 0
    with ExitStack() as stack:
        for name in names:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(name, mode, dir_fd=folder)
                    made += 1
            folder = os.open(name, _FOLDER, dir_fd=folder)
            stack.callback(os.close, folder)
        yield folder, made


def read(folder: int, name: str) -> Content | None:
    try:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    if status.st_size > MAX_REPLACED:
        raise OSError(errno.EFBIG, "it is too large to keep a copy of")
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
        # A copy or a move keeps an old mtime, and an archive may bring one from the future.
        changed = status.st_mtime if 0 <= status.st_mtime - status.st_ctime < 1 else status.st_ctime
        return Content(file.read(), status.st_mode & 0o777, changed)


def write_atomically(folder: int, name: str, content: Content) -> None:
    """Replaces a file, so that a reader or a crash finds either all of the old content or all of the new."""
    part = f".{secrets.token_hex(8)}.part"
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        with open(os.open(part, flags, 0o666 if content.mode is None else 0o600, dir_fd=folder), "wb") as file:
            file.write(content.data)
            file.flush()
            if content.mode is not None:
                os.fchmod(file.fileno(), content.mode)
            with suppress(OSError):  # The kernel's own stamp lags by some milliseconds, in which a task may begin.
                os.utime(file.fileno(), ns=(time.time_ns(),) * 2)
            sync(file.fileno())
        os.replace(part, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(part, dir_fd=folder)
        raise
    with suppress(OSError):  # The write has happened, so it must not be reported as refused.
        sync(folder)
