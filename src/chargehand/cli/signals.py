"""Handles Ctrl-C and SIGTERM, and exits in a way that no user code can hold up."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress

ECHO_SECONDS = 1.0
"""A repeat of a signal within this time is ignored, since `timeout` and `uv run` deliver one signal twice.

A later signal ends the process at once.
"""

LINGER_SECONDS = 2.0
"""How long the exit waits for the user's exit handlers, and for threads that user code left running."""

_first: tuple[int, float] | None = None


class StopSignal(KeyboardInterrupt):
    """Raised in the main thread at the first signal. `code` is the exit code that a shell expects."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.code = 128 + number


def install() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _on_signal)


def exit_process(code: int) -> int:
    """Returns `code`, and bounds the time that Python's exit waits for user threads. After a signal, exits at once."""
    if _first is not None:
        _exit_now(128 + _first[0])
    timer = threading.Timer(LINGER_SECONDS, os._exit, (code,))
    timer.daemon = True
    timer.start()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    return code


def _on_signal(number: int, frame: object) -> None:
    global _first
    if _first is None:
        _first = number, time.monotonic()
        # A worker that spins would otherwise keep the interpreter for 5 ms after each of our system calls.
        sys.setswitchinterval(1e-4)
        raise StopSignal(number)
    if time.monotonic() - _first[1] > ECHO_SECONDS:
        _exit_now(128 + _first[0])


def _exit_now(code: int) -> None:
    try:
        with suppress(OSError, ValueError):
            sys.stderr.flush()
        _kill_descendants()
    finally:
        os._exit(code)


def _kill_descendants() -> None:
    """Async and thread workers may have started processes, and a blocked loop can't close its pool or its model."""
    # Until the library has loaded no process can have been started, and loading it now would take too long.
    if "chargehand.process.signals" in sys.modules:
        from chargehand.process.signals import kill_trees

        kill_trees(lambda process: process.parent == os.getpid())
