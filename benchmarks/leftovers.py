"""Finds the processes that a run started, by the store that their environment names. It needs Linux."""

import os
import time
from contextlib import suppress
from pathlib import Path

PATIENCE = 10.0


def environment(folder: Path) -> dict[str, str]:
    """For a supervisor that works in `folder`. It gets no provider's key or address."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "LD_LIBRARY_PATH", "PYTHONPATH") if name in os.environ}
    return kept | {"CHARGEHAND_STORE": str(folder / "store")}


def processes(folder: Path) -> list[int]:
    mark, found = f"CHARGEHAND_STORE={folder / 'store'}".encode(), []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                found.append(int(pid))
    return found


def await_none(folder: Path) -> None:
    deadline = time.monotonic() + PATIENCE
    while left := processes(folder):
        if time.monotonic() > deadline:
            raise SystemExit(f"FAILED: processes {left} outlived their supervisor.")
        time.sleep(0.002)
