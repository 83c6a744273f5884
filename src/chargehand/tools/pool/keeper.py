"""The pool's first process, which runs no user code and so is always free to kill the rest.

supervisor ── keeper ── zygote ── workers ── their children
"""

import os
import signal
import socket
import traceback
from collections.abc import Callable
from typing import NoReturn

from chargehand.tools.pool.keeping import reap, watch
from chargehand.tools.pool.killing import adopt_orphans, kill_session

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
        watch(supervisor, lifeline, zygote)
    finally:
        kill_session(os.getpid())
    reap(_REAP_SECONDS)
    os._exit(0)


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
