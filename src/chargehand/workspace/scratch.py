"""Scratch folders that their process holds a lock on, so that any other can delete those that a crash left behind."""

import asyncio
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

from chargehand.workspace.disk import locked

T = TypeVar("T")

_FOLDER = "environments"


class ScratchFolder:
    """A new, empty folder in a store's cache."""

    def __init__(self, cache: Path) -> None:
        parent = cache / _FOLDER
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(parent.resolve()):  # A sweep must not find the folder before it is locked.
            self.path = Path(tempfile.mkdtemp(dir=parent)).resolve()
            self._lock = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    def remove(self) -> None:
        remove_tree(self.path)
        os.close(self._lock)


@asynccontextmanager
async def scratch_folder(cache: Path) -> AsyncIterator[Path]:
    await asyncio.to_thread(sweep, cache)
    folder = ScratchFolder(cache)
    try:
        yield folder.path
    finally:
        await asyncio.shield(asyncio.to_thread(folder.remove))


def sweep(cache: Path) -> None:
    """Deletes the scratch folders whose processes have died."""
    if not (parent := cache / _FOLDER).is_dir():
        return
    with locked(parent.resolve()):
        folders = list(parent.iterdir())
    for folder in folders:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove_tree(folder)
            finally:
                os.close(descriptor)


async def uninterrupted(function: Callable[[], T]) -> T:
    """Runs a function in a thread. A cancellation waits for it, so that its folder is not deleted under it."""
    work = asyncio.ensure_future(asyncio.to_thread(function))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        await work
        raise


def remove_tree(folder: Path) -> None:
    """Deletes a folder, even if a command has taken away the permissions of those inside it."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        open_folders(folder)
        shutil.rmtree(folder, ignore_errors=True)


def open_folders(root: Path) -> list[str]:
    """Gives the owner full access to a folder and to every folder below it. Returns those, as "", "a/" and "a/b/"."""
    folders = [""]
    for prefix in folders:
        with suppress(OSError):
            allow(folder := f"{root}/{prefix}", stat.S_IRWXU)
            with os.scandir(folder) as entries:
                folders += [f"{prefix}{each.name}/" for each in entries if each.is_dir(follow_symlinks=False)]
    return folders


def allow(path: str | Path, permissions: int) -> None:
    """Adds permissions that a command has taken away. A link has all of them, and is not followed."""
    if (mode := os.lstat(path).st_mode) & permissions != permissions and not stat.S_ISLNK(mode):
        os.chmod(path, stat.S_IMODE(mode) | permissions)
