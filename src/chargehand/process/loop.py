"""Runs the one async implementation for a blocking caller, in a script or a notebook.

The event loop of a run that is given none.
"""

import asyncio
import atexit
import contextvars
import os
import select
import selectors
import sys
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")
PATIENCE = 0.8
"""How long Ctrl-C waits for the run to be recorded as interrupted. The journal is whole either way."""
_SELECTABLE = 1024
_CLOSING_SECONDS = 0.5
_worth_keeping: WeakSet[asyncio.AbstractEventLoop] = WeakSet()
_kept: list[asyncio.AbstractEventLoop] = []


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """The loop gets its own thread: the caller may have one running, and Ctrl-C must always get through."""
    loop = new_loop()
    task = loop.create_task(work, context=contextvars.copy_context())
    done: Future[T] = Future()

    def run() -> None:
        try:
            finish = partial(done.set_result, loop.run_until_complete(task))
        except BaseException as error:
            finish = partial(done.set_exception, error)
        if left := asyncio.all_tasks(loop):
            finish()
            for each in left:
                each.cancel()
            loop.run_until_complete(asyncio.wait(left, timeout=PATIENCE))
        release_loop(loop)
        if not left:
            finish()  # Only now, since the caller's next run may want this loop.

    threading.Thread(target=run, name="chargehand", daemon=True).start()
    try:
        return done.result()
    finally:
        if not done.done():
            with suppress(RuntimeError, TimeoutError):
                loop.call_soon_threadsafe(task.cancel)
                done.exception(PATIENCE)


if sys.platform == "linux":

    class _Punctual(selectors.EpollSelector):
        """epoll rounds each wait up to a millisecond, which adds up along a chain of short tasks. `select` does not."""

        def select(self, timeout: float | None = None) -> Any:
            if timeout is not None and timeout > 0 and self.fileno() < _SELECTABLE:
                select.select([self.fileno()], [], [], timeout)
                timeout = 0
            return super().select(timeout)


def new_loop() -> asyncio.AbstractEventLoop:
    """A kind of loop that the program has chosen, such as uvloop's, is left as it is."""
    with suppress(IndexError):
        return _kept.pop()
    loop = asyncio.new_event_loop()
    if sys.platform == "linux" and type(loop) is asyncio.SelectorEventLoop:
        loop.close()
        return asyncio.SelectorEventLoop(_Punctual())
    return loop


def keep_loop() -> None:
    """Another library's agent keeps connections on this loop. On the next one, it would send a request and lose it."""
    _worth_keeping.add(asyncio.get_running_loop())


def release_loop(loop: asyncio.AbstractEventLoop) -> None:
    if loop in _worth_keeping and not _kept and not asyncio.all_tasks(loop):
        _kept.append(loop)
    else:
        _close(loop)


@atexit.register
def close_kept_loops() -> None:
    while _kept:
        _close(_kept.pop())


def _close(loop: asyncio.AbstractEventLoop) -> None:
    closing = loop.create_task(loop.shutdown_asyncgens())
    loop.run_until_complete(asyncio.wait([closing], timeout=_CLOSING_SECONDS))
    loop.close()


os.register_at_fork(after_in_child=_kept.clear)
