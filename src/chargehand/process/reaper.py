"""The pool's first process, which runs no user code and so is always free to kill the rest.

supervisor ── keeper ── zygote ── workers ── their children
"""

import os
import signal
import socket
from typing import NoReturn

from chargehand.process.signals import adopt_orphans, fork, kill_session, reap, wait_for_exit

_REAP_SECONDS = 1.0


def main(supervisor: int, lifeline: int, control: int) -> NoReturn:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    adopt_orphans()

    def become_zygote() -> None:
        os.close(lifeline)
        os.set_inheritable(control, False)
        from chargehand.process.zygote import Zygote

        Zygote(socket.socket(fileno=control)).run()

    zygote = fork(become_zygote)
    os.close(control)
    try:
        wait_for_exit(supervisor, lifeline, zygote)
    finally:
        kill_session(os.getpid())
    reap(_REAP_SECONDS)
    os._exit(0)
