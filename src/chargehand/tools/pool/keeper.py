"""The pool's first process, which runs no user code and so is always free to kill the rest.

supervisor ── keeper ── zygote ── workers ── their children
"""

import os
import select
import signal
import socket
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

from chargehand.tools.pool.killing import adopt_orphans, kill_session

_CHECK_SECONDS = 0.1
_REAP_SECONDS = 1.0


def main(supervisor: int, lifeline: int, control: int) -> NoReturn:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    adopt_orphans()

    def become_zygote() -> None:
        os.close(lifeline)
        os.set_inheritable(control, False)
        from chargehand.tools.pool.zygote import Zygote

        Zygote(socket.socket(fileno=control)).run()

    zygote = fork(become_zygote)
    os.close(control)
    try:
        _watch(supervisor, lifeline, zygote)
    finally:
        kill_session(os.getpid())
    deadline = time.monotonic() + _REAP_SECONDS
    while reap()[1] and time.monotonic() < deadline:
        time.sleep(0.001)
    os._exit(0)


def _watch(supervisor: int, lifeline: int, zygote: int) -> None:
    poller = select.poll()
    poller.register(lifeline, select.POLLIN)
    # A fork of the supervisor can hold the lifeline open after its death, so the parent is checked too.
    while not poller.poll(_CHECK_SECONDS * 1000) and os.getppid() == supervisor and zygote not in reap()[0]:
        pass


def fork(life: Callable[[], None]) -> int:
    """Runs `life` in a child, which never returns into its parent's code."""
    if pid := os.fork():
        return pid
    code = 1
    try:
        life()
        code = 0
    except (EOFError, ConnectionError):
        pass  # The supervisor has gone, and there is no one to tell.
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def reap() -> tuple[dict[int, int], bool]:
    """The exit codes of the children that have died, and whether any are left."""
    codes: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return codes, False
        if not pid:
            return codes, True
        codes[pid] = os.waitstatus_to_exitcode(status)
