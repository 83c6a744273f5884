"""Shows in the store that this process is there, so that a hiccup of Temporal's is not taken for its death."""

import asyncio
import os
import secrets
import socket
import threading
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from chargehand.contracts.errors import StoreError
from chargehand.engines.remote.threads import in_thread
from chargehand.store.dispatches import RETURN_SECONDS
from chargehand.store.processes import Processes

BEAT_SECONDS = 1.0
LONGEST_GAP = 3 * BEAT_SECONDS
STUCK_SECONDS = 120.0
"""A process whose event loop has stood still this long no longer counts, whatever its threads do."""


def process_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


class Presence:
    def __init__(self, processes: Processes, team: str, pools: Sequence[str], slots: int) -> None:
        self.id = f"{process_name()}#{secrets.token_hex(4)}"
        self.slots = slots
        """0 once it is draining."""
        self.worked = time.monotonic()
        """When it last had a call in hand. Quick calls come and go between two looks at the store."""
        self._processes, self._team, self._pools = processes, team, pools
        self._turned = time.monotonic()
        self._beaten: float | None = None
        self._calm = 0.0

    def in_touch(self) -> bool:
        """Its own beats have been getting through for long enough that those of others should have too."""
        return self._beaten is not None and self._calm <= time.monotonic() < self._beaten + LONGEST_GAP

    @asynccontextmanager
    async def shown(self) -> AsyncIterator[None]:
        await in_thread(self._beat)
        over, loop = threading.Event(), asyncio.get_running_loop()
        thread = threading.Thread(target=self._keep, args=(loop, over), name="chargehand-presence", daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            await in_thread(thread.join, 2 * BEAT_SECONDS)

    def _keep(self, loop: asyncio.AbstractEventLoop, over: threading.Event) -> None:
        while not over.wait(BEAT_SECONDS):
            loop.call_soon_threadsafe(self._turn)
            if time.monotonic() - self._turned < STUCK_SECONDS:
                with suppress(StoreError):
                    self._beat()
        with suppress(StoreError):
            self._processes.leave(self.id)

    def _turn(self) -> None:
        self._turned = time.monotonic()

    def _beat(self) -> None:
        self._processes.seen(self.id, self._team, self._pools, self.slots, time.monotonic() - self.worked)
        now = time.monotonic()
        if self._beaten is not None and now > self._beaten + LONGEST_GAP:
            self._calm = now + RETURN_SECONDS
        self._beaten = now
