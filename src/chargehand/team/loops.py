"""Makes the event loop of a run that is given none."""

import asyncio
import select
import selectors
import sys
from typing import Any

_SELECTABLE = 1024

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
    loop = asyncio.new_event_loop()
    if sys.platform == "linux" and type(loop) is asyncio.SelectorEventLoop:
        loop.close()
        return asyncio.SelectorEventLoop(_Punctual())
    return loop
