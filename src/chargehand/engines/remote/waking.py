"""Holds a call back after its process has stood still, since by then another process may have made it."""

import asyncio
import time
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any, TypeVar

from chargehand.store.processes import SILENT_SECONDS

T = TypeVar("T")

TICK_SECONDS = 0.25
STILL_SECONDS = SILENT_SECONDS / 2


class Wakefulness:
    def __init__(self) -> None:
        self._ticked, self._woke = time.monotonic(), float("-inf")

    def woke(self) -> float:
        """When the event loop last came out of a long standstill. It is right even before the next tick."""
        now = time.monotonic()
        return now if now - self._ticked > STILL_SECONDS else self._woke

    async def keep(self) -> None:
        while True:
            self._woke, self._ticked = self.woke(), time.monotonic()
            await asyncio.sleep(TICK_SECONDS)

    async def guard(self, call: Coroutine[Any, Any, T], confirmed: Callable[[], float]) -> T:
        """After a standstill, the call takes no further step until it has been `confirmed` since, or is cancelled."""
        task = asyncio.current_task()
        assert task is not None

        async def hold() -> None:
            while confirmed() < self.woke() and not task.cancelling():
                await asyncio.sleep(TICK_SECONDS)

        return await _stepped(call, hold)


@types.coroutine
def _stepped(call: Coroutine[Any, Any, T], before: Callable[[], Awaitable[None]]) -> Generator[Any, Any, T]:
    """Like `await call`, but awaits `before` each time that the call is about to go on."""
    error: BaseException | None = None
    while True:
        try:
            awaited = call.send(None) if error is None else call.throw(error)
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            error = None
            yield awaited
            yield from before().__await__()
        except BaseException as thrown:
            error = thrown
