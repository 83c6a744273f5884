"""Tells the cluster that a worker process is alive, and tells the process when it has been frozen."""

import asyncio
import os
import secrets
import socket
import threading
import time
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from chargehand.contracts.errors import StoreError
from chargehand.engines.cluster.threads import in_thread
from chargehand.store.call_queue import (
    RETURN_SECONDS,
    SILENT_SECONDS,
    ProcessRegistry,
)

BEAT_SECONDS = 1.0
LONGEST_GAP = 3 * BEAT_SECONDS
STUCK_SECONDS = 120.0
"""A process whose event loop has been blocked for this long stops beating, whatever its threads do."""
TICK_SECONDS = 0.25
PAUSE_SECONDS = SILENT_SECONDS / 2
T = TypeVar("T")


def process_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


class ProcessHeartbeat:
    """Records in the store that this process is alive, so that a hiccup of Temporal's is not taken for its death."""

    def __init__(self, processes: ProcessRegistry, team: str, pools: Sequence[str], slots: int) -> None:
        self.name = process_name()
        self.id = f"{self.name}#{secrets.token_hex(4)}"
        self.slots = slots
        """0 once the process is draining."""
        self.last_busy = time.monotonic()
        """When the process last ran a call. Quick calls start and end between two polls of the store."""
        self._processes, self._team, self._pools = processes, team, pools
        self._loop_alive_at = time.monotonic()
        self._last_beat: float | None = None
        self._trusted_from = 0.0

    def connected(self) -> bool:
        """Whether this process's beats have been reaching the store for long enough that those of others should too."""
        return self._last_beat is not None and self._trusted_from <= time.monotonic() < self._last_beat + LONGEST_GAP

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Beats from a thread for as long as the block lasts."""
        await in_thread(self._beat)
        stop, loop = threading.Event(), asyncio.get_running_loop()
        thread = threading.Thread(target=self._beat_until, args=(loop, stop), name="chargehand-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            await in_thread(thread.join, 2 * BEAT_SECONDS)

    def _beat_until(self, loop: asyncio.AbstractEventLoop, stop: threading.Event) -> None:
        while not stop.wait(BEAT_SECONDS):
            loop.call_soon_threadsafe(self._note_loop_alive)
            if time.monotonic() - self._loop_alive_at < STUCK_SECONDS:
                with suppress(StoreError):
                    self._beat()
        with suppress(StoreError):
            self._processes.leave(self.id)

    def _note_loop_alive(self) -> None:
        self._loop_alive_at = time.monotonic()

    def _beat(self) -> None:
        self._processes.seen(self.id, self._team, self._pools, self.slots, time.monotonic() - self.last_busy)
        now = time.monotonic()
        if self._last_beat is not None and now > self._last_beat + LONGEST_GAP:
            self._trusted_from = now + RETURN_SECONDS
        self._last_beat = now


class PauseDetector:
    """Holds a call back after its process was frozen, since another process may have made the call by then."""

    def __init__(self) -> None:
        self._last_tick, self._resumed_at = time.monotonic(), float("-inf")

    def resumed_at(self) -> float:
        """When the event loop last came out of a long pause. The answer is right even before the next tick."""
        now = time.monotonic()
        return now if now - self._last_tick > PAUSE_SECONDS else self._resumed_at

    async def run(self) -> None:
        while True:
            self._resumed_at, self._last_tick = self.resumed_at(), time.monotonic()
            await asyncio.sleep(TICK_SECONDS)

    async def guard(self, call: Coroutine[Any, Any, T], confirmed: Callable[[], float]) -> T:
        """Awaits `call`. After a pause, the call takes no step until it is `confirmed` anew, or is cancelled."""
        task = asyncio.current_task()
        assert task is not None

        async def hold() -> None:
            while confirmed() < self.resumed_at() and not task.cancelling():
                await asyncio.sleep(TICK_SECONDS)

        return await _step_by_step(call, hold)


@types.coroutine
def _step_by_step(call: Coroutine[Any, Any, T], before: Callable[[], Awaitable[None]]) -> Generator[Any, Any, T]:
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
