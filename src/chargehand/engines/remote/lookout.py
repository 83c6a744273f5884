"""Polls the store once for all of a process's supervisors, so that a run which waits costs nothing."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from chargehand.contracts.errors import StoreError
from chargehand.engines.remote.threads import in_thread
from chargehand.store.dispatches import Dispatches

QUICKEST_POLL, SLOWEST_POLL = 0.01, 0.1


class Lookout:
    def __init__(self, dispatches: Dispatches) -> None:
        self._dispatches = dispatches
        self._bells: dict[asyncio.Event, int] = {}
        self._looking: asyncio.Task[None] | None = None

    @contextmanager
    def bell(self, run: int) -> Iterator[asyncio.Event]:
        """It is set again and again while the run has a report or a word to be read."""
        self._bells[bell := asyncio.Event()] = run
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._look())
        try:
            yield bell
        finally:
            del self._bells[bell]

    async def _look(self) -> None:
        pause = QUICKEST_POLL
        while self._bells:
            pause = min(SLOWEST_POLL, pause * 1.2)
            with suppress(StoreError):
                unread = await in_thread(self._dispatches.unread)
                for bell in (bell for bell, run in self._bells.items() if run in unread):
                    bell.set()
                    pause = QUICKEST_POLL
            await asyncio.sleep(pause)
