"""Keeps each MCP server going while runs hold it, and starts it again when it dies.

The connections live on a loop of their own. So the server that listed its tools while a team was laid out, which is
blocking code, is the one that serves the run, and runs on any number of loops can share it.
"""

import asyncio
import atexit
import logging
import os
import threading
import time
from collections.abc import Awaitable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from chargehand.contracts.tooling import ToolError
from chargehand.tools.mcp.connection import Connection
from chargehand.tools.mcp.server import Interrupted, Listed, Server, Stale, Unavailable
from chargehand.tools.pool.served import Served

T = TypeVar("T")

LINGER_SECONDS = 10.0
"""How long a server that has listed its tools waits for a run to hold it."""
RESTART_WINDOW = 300.0
_EXIT_SECONDS = 5.0


class _Kept:
    """One server's state. Only the loop's thread touches it."""

    def __init__(self) -> None:
        self.connection: Connection | None = None
        self.holders = 0
        self.timer: asyncio.TimerHandle | None = None
        self._restarts: list[float] = []
        self._deliberate = False

    def current(self, server: Server) -> Connection:
        old = self.connection
        if old is not None and not old.retired.is_set():
            return old
        if old is not None and old.failed and server.transport == "stdio" and not self._deliberate:
            now = time.monotonic()
            self._restarts = [each for each in self._restarts if each > now - RESTART_WINDOW]
            if len(self._restarts) >= server.restarts:
                raise Unavailable(f"{server} keeps dying, and has used its restarts ({server.restarts}) for now.")
            self._restarts.append(now)
        self.connection, self._deliberate = Connection(server, old), False
        return self.connection

    def hold(self) -> None:
        self.holders += 1
        if self.timer is not None:
            self.timer.cancel()

    def end_if_idle(self) -> asyncio.Task[None] | None:
        """The next to hold it starts afresh."""
        if self.holders or self.connection is None:
            return None
        self.connection.retired.set()
        self._restarts, self._deliberate = [], True
        self._closing = asyncio.create_task(self.connection.close())
        return self._closing


class _Home:
    def __init__(self) -> None:
        self.kept: dict[Server, _Kept] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="chargehand-mcp", daemon=True).start()
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def close(self) -> None:
        async def close_all() -> None:
            await asyncio.gather(*(each.connection.close() for each in self.kept.values() if each.connection))

        if self._loop is not None:
            with suppress(TimeoutError):
                self.submit(close_all()).result(_EXIT_SECONDS)


_home = _Home()
atexit.register(_home.close)
# A fork has no copy of the loop's thread, and the servers are its parent's.
os.register_at_fork(after_in_child=lambda: vars(_home).update(vars(_Home())))


@dataclass(frozen=True)
class Service:
    """A handle on a server, for any thread."""

    server: Server

    def tools(self) -> Future[list[Listed]]:
        """It fails with Unavailable. The caller then owes a `release`, whatever the outcome."""

        async def listed() -> list[Listed]:
            self._kept.hold()
            return await self._kept.current(self.server).tools()

        return _home.submit(listed())

    def hold(self) -> None:
        async def hold() -> None:
            self._kept.hold()
            with suppress(Unavailable):  # The first call is told.
                self._kept.current(self.server)

        _home.submit(hold())

    async def ready(self) -> None:
        await asyncio.wrap_future(_home.submit(self._connected()))

    def release(self) -> Awaitable[None]:
        return asyncio.shield(asyncio.wrap_future(self.let_go(linger=False)))

    def let_go(self, *, linger: bool) -> Future[None]:
        return _home.submit(self._let_go(linger=linger))

    async def call(self, tool: str, arguments: dict[str, Any], *, repeatable: bool) -> Any:
        return await asyncio.wrap_future(_home.submit(self._call(tool, arguments, repeatable)))

    @property
    def _kept(self) -> _Kept:
        return _home.kept.get(self.server) or _home.kept.setdefault(self.server, _Kept())

    async def _let_go(self, *, linger: bool) -> None:
        kept = self._kept
        kept.holders -= 1
        if linger and not kept.holders:
            kept.timer = asyncio.get_running_loop().call_later(LINGER_SECONDS, kept.end_if_idle)
        elif closing := kept.end_if_idle():
            await closing

    async def _connected(self) -> Connection:
        while self._kept.holders:
            try:
                connection = self._kept.current(self.server)
                await connection.ready()
            except Unavailable as error:
                raise self._refusal(error) from None
            if not connection.retired.is_set():
                return connection
        raise ToolError(f"{self.server} can be called only during a run.")

    async def _call(self, tool: str, arguments: dict[str, Any], repeatable: bool) -> Any:
        stale = False
        while True:
            try:
                return await (await self._connected()).call(tool, arguments)
            except Interrupted:
                if not repeatable:
                    raise
            except (Stale, Unavailable) as error:
                if isinstance(error, Unavailable) or stale:
                    raise self._refusal(error) from None
                stale = True

    def _refusal(self, error: Exception) -> ToolError:
        """The user gets the server's last words. The model has no use for them."""
        logging.getLogger("chargehand").warning("%s", self.server.redact(str(error)))
        return ToolError(str(error).partition("\n")[0])


@dataclass(frozen=True)
class Call(Served):
    """The function of one of a server's tools. Two workers that have the same tool have equal ones."""

    service: Service
    tool: str
    repeatable: bool

    async def __call__(self, /, **arguments: Any) -> Any:
        return await self.service.call(self.tool, arguments, repeatable=self.repeatable)
