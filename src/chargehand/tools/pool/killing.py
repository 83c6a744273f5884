"""Finds and kills the processes that descend from the pool, wherever they have moved."""

import os
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

MARK = "CHARGEHAND_POOL_WORKER"
"""An environment variable that names the worker behind a program which has lost its group and its parent."""

_MAX_ROUNDS = 20
_PR_SET_CHILD_SUBREAPER = 36


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    session: int


def kill_trees(is_root: Callable[[Process], bool]) -> None:
    """Kills the chosen processes and their descendants, but never the caller.

    They are all stopped first, since a running one can fork, and a dead one no longer leads to its children.
    """
    stopped: set[int] = set()
    try:
        for _ in range(_MAX_ROUNDS):
            if not (found := _trees(is_root) - stopped):
                break
            stopped |= found
            for pid in found:
                send_signal(pid, signal.SIGSTOP)
    finally:
        for pid in stopped:
            send_signal(pid, signal.SIGKILL)


def kill_session(session: int) -> None:
    kill_trees(lambda process: session in (process.session, process.parent))


def has_dependants() -> bool:
    """Whether killing the pool process that asks would end a thread or a program that it has started."""
    me, keeper, mark = os.getpid(), os.getsid(0), os.environ.get(MARK, "")
    started = _trees(lambda p: me in (p.parent, p.group) or (p.parent == keeper and mark_of(p.pid) == mark))
    return threading.active_count() > 1 or bool(started)


def send_signal(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def adopt_orphans() -> None:
    """On Linux, makes this process the parent of every descendant whose own parent dies."""
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def mark_of(pid: int) -> str | None:
    prefix = f"{MARK}=".encode()
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
        for entry in file.read().split(b"\0"):
            if entry.startswith(prefix):
                return entry.removeprefix(prefix).decode(errors="replace")
    return None


def _trees(is_root: Callable[[Process], bool]) -> set[int]:
    children = defaultdict(list)
    pending = []
    for process in from_proc() if sys.platform == "linux" else from_ps():
        children[process.parent].append(process.pid)
        if is_root(process):
            pending.append(process.pid)
    found = set()
    while pending:
        found.add(pid := pending.pop())
        pending += children.pop(pid, ())
    return found - {os.getpid()}


def from_proc() -> Iterator[Process]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                # The command's name, in brackets, may itself hold spaces and brackets.
                parent, group, session = file.read(512).rpartition(b")")[2].split()[1:4]
        except (OSError, ValueError):
            continue
        yield Process(int(name), int(parent), int(group), int(session))


def from_ps() -> Iterator[Process]:
    command = ["/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid="]
    for line in subprocess.run(command, capture_output=True, check=False).stdout.splitlines():
        pid, parent, group = map(int, line.split())
        try:
            session = os.getsid(pid)
        except OSError:
            continue
        yield Process(pid, parent, group, session)
