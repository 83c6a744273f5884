"""Learns from Linux's inotify which files of a folder were touched, so that git need not look at all the others."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from inotify_simple import Event, INotify, flags

from chargehand.workspace.scratch import open_folders

# A write through a memory map shows only as CLOSE_WRITE.
_WRITES = flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | flags.CREATE | flags.MOVED_FROM
_REMOVALS = flags.DELETE | flags.MOVED_TO
"""The events in which the file that had a name loses it."""


class Touched(NamedTuple):
    paths: list[str]
    """Every new file is one of these, or is in a folder that is."""
    complete: bool
    """False if a file that was there before may have changed with no event, as it does through a hard link."""


class Watcher:
    """Watches every folder below `root`. Raises OSError if the user has no inotify instance left."""

    def __init__(self, root: Path) -> None:
        self._root, self._inotify = root, INotify()
        self._folders: dict[int, str] = {}
        self._events: list[Event] = []
        self._watch("")

    def touched(self) -> Touched | None:
        """What has been touched since the last call, or None if that is not known.

        Afterwards every folder can be read.
        """
        events, self._events = [*self._events, *self._read()], []
        if not self._folders:
            open_folders(self._root)
            return None
        # A folder's own events have no name. Its parent has them too.
        if any(each.wd not in self._folders or not (each.name or self._folders[each.wd]) for each in events):
            self._watch("")  # The queue overflowed, or the root itself changed.
            return None
        masks = defaultdict[str, list[int]](list)
        for each in events:
            if each.name:
                masks[self._folders[each.wd] + each.name].append(each.mask)
        # A new folder had no watch while the command wrote to it.
        folders = sorted(path for path, found in masks.items() if any(mask & flags.ISDIR for mask in found))
        for path in folders:
            if os.path.isdir(full := f"{self._root}/{path}") and os.path.realpath(full) == full:
                self._watch(f"{path}/")
        complete = not folders and not any(self._may_be_hard_link(*each) for each in masks.items())
        return Touched(list(masks), complete) if self._folders else None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For our own moves, which are undone before the next call to `touched`."""
        self._events += self._read()
        try:
            yield
        finally:
            self._read()

    def close(self) -> None:
        self._inotify.close()

    def _read(self) -> list[Event]:
        return [] if self._inotify.closed else self._inotify.read(0)

    def _may_be_hard_link(self, path: str, masks: list[int]) -> bool:
        """A write through a hard link has no event under the file's other names."""
        if len(masks) > 1 and any(mask & _REMOVALS for mask in masks):
            return True
        with suppress(OSError):
            status = os.lstat(self._root / path)
            return status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode)
        return False

    def _watch(self, prefix: str) -> None:
        folders = [prefix + each for each in open_folders(self._root / prefix)]
        try:
            for each in () if self._inotify.closed else folders:
                self._folders[self._inotify.add_watch(self._root / each, _WRITES | _REMOVALS)] = each
        except OSError:  # The user has no watches left. Other programs need them more.
            self._folders = {}
            self.close()
