"""Measures the memory and the processes of a whole sandbox.

The kernel's resource limits count for each process alone and exempt root, and few users may make a cgroup.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path


def _default_memory() -> int:
    """A quarter of the machine's, since several tasks run commands at once."""
    return max(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4, 2 * 2**30)


@dataclass(frozen=True)
class ResourceLimits:
    memory_bytes: int = field(default_factory=_default_memory)
    """For all processes together, with the files of the folders that are held in memory."""
    processes: int = 1024
    file_bytes: int = 4 * 2**30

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


def _bytes(file: Path, fields: bytes) -> int:
    with suppress(OSError):
        return 1024 * sum(map(int, re.findall(rb"(?m)^(?:%b):\s*(\d+)" % fields, file.read_bytes())))
    return 0
