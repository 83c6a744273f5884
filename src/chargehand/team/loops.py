"""The event loop of a run that is given none."""

import asyncio
import atexit
import os
import select
import selectors
import sys
from contextlib import suppress
from typing import Any
from weakref import WeakSet

_SELECTABLE = 1024
_CLOSING_SECONDS = 0.5

_worth_keeping: WeakSet[asyncio.AbstractEventLoop] = WeakSet()
_kept: list[asyncio.AbstractEventLoop] = []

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


def put_away(loop: asyncio.AbstractEventLoop) -> None:
    if loop in _worth_keeping and not _kept and not asyncio.all_tasks(loop):
        _kept.append(loop)
    else:
        _close(loop)


@atexit.register
def close_kept() -> None:
    while _kept:
        _close(_kept.pop())


def _close(loop: asyncio.AbstractEventLoop) -> None:
    closing = loop.create_task(loop.shutdown_asyncgens())
    loop.run_until_complete(asyncio.wait([closing], timeout=_CLOSING_SECONDS))
    loop.close()


os.register_at_fork(after_in_child=_kept.clear)
