"""Measures the memory, the processes and the disk space of a whole sandbox.

The kernel's resource limits count for each process alone and exempt root, and few users may make a cgroup.
"""

import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from glob import glob
from pathlib import Path

_CLOCK_LAG = 0.05
"""Files are stamped by a coarser clock than ours."""


def _default_memory() -> int:
    """A quarter of the machine's, since several tasks run commands at once."""
    return max(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4, 2 * 2**30)


@dataclass(frozen=True)
class ResourceLimits:
    memory_bytes: int = field(default_factory=_default_memory)
    """For all processes together, with the files of the folders that are held in memory."""
    processes: int = 1024
    file_bytes: int = 4 * 2**30
    disk_bytes: int = 16 * 2**30
    """For all the files that it writes. `DiskUsage` lowers it on a disk that is nearly full."""

    def exceeded(self, root: Path, memory_folders: tuple[str, ...]) -> str:
        """Which limit the sandbox whose file system is at `root` is over, or ""."""
        try:
            processes = [root / "proc" / name for name in os.listdir(root / "proc") if name.isdigit()]
            folders = [os.statvfs(f"{root}{each}") for each in memory_folders]
        except OSError:  # It has ended.
            return ""
        if len(processes) > self.processes:
            return f"over {self.processes:,} processes"
        room = self.memory_bytes - sum((each.f_blocks - each.f_bfree) * each.f_frsize for each in folders)
        # The first sum is quick, but counts a page once for each process that shares it.
        for file, fields in (("status", rb"RssAnon|RssShmem|VmSwap"), ("smaps_rollup", rb"Pss|SwapPss")):
            if sum(_bytes(each / file, fields) for each in processes) <= room:
                return ""
        return f"over {self.memory_bytes // 2**20:,} MB of memory, counting its files in /tmp and its home"


class DiskUsage:
    """The space that a sandbox takes, from now on, in the folders that it may write to. They are on one disk."""

    def __init__(self, folders: Sequence[Path], limit: int) -> None:
        self._folders, self._free = folders, shutil.disk_usage(folders[0]).free
        self._since = time.time() - _CLOCK_LAG
        # Several tasks run commands at once, and the journal is on the same disk.
        self._limit = min(limit, self._free // 4)

    def exceeded(self, root: Path) -> str:
        """The limit, if the sandbox whose file system is at `root` is over it, or ""."""
        # The first figure is quick, but counts what other programs write too.
        if self._free - shutil.disk_usage(self._folders[0]).free <= self._limit:
            return ""
        sizes = {each.st_ino: 512 * each.st_blocks for each in self._files(root) if each.st_ctime >= self._since}
        return f"over {self._limit // 2**20:,} MB of disk space" if sum(sizes.values()) > self._limit else ""

    def _files(self, root: Path) -> Iterator[os.stat_result]:
        """Those in the folders, and the open ones, which may have been deleted."""
        device, folders = self._folders[0].stat().st_dev, list(map(str, self._folders))
        for folder in folders:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    with suppress(OSError):
                        yield entry.stat(follow_symlinks=False)
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(entry.path)
        for descriptor in glob(f"{root}/proc/[0-9]*/fd/*"):
            with suppress(OSError):
                if (status := os.stat(descriptor)).st_dev == device:
                    yield status


def _bytes(file: Path, fields: bytes) -> int:
    with suppress(OSError):
        return 1024 * sum(map(int, re.findall(rb"(?m)^(?:%b):\s*(\d+)" % fields, file.read_bytes())))
    return 0
