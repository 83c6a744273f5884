"""How a keeper waits for its children or its supervisor to go. It imports nothing of the package."""

import os
import select
import time

_CHECK_SECONDS = 0.05


def watch(supervisor: int, lifeline: int, child: int) -> dict[int, int]:
    """Waits until the child or the supervisor has gone, or the lifeline closes. Returns the exit codes that it saw."""
    codes: dict[int, int] = {}
    poller = select.poll()
    poller.register(lifeline, select.POLLIN)
    # A fork of the supervisor can hold the lifeline open after its death, so the parent is checked too.
    while child not in codes and not poller.poll(_CHECK_SECONDS * 1000) and os.getppid() == supervisor:
        codes = reap()
    return codes


def reap(patience: float = 0.0) -> dict[int, int]:
    """The exit codes of the children that have died, or do so in that many seconds."""
    codes: dict[int, int] = {}
    deadline = time.monotonic() + patience
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return codes
        if pid:
            codes[pid] = os.waitstatus_to_exitcode(status)
        elif time.monotonic() >= deadline:
            return codes
        else:
            time.sleep(0.001)
