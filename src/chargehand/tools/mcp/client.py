"""Keeps each MCP server running while runs hold it, and starts it again when it dies.

The connections live on an event loop of their own. So the server that listed its tools while a team was compiled, which
is blocking code, is the one that serves the run, and runs on any number of loops can share it.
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

from chargehand.contracts.tools import ToolError
from chargehand.process.executor import ServiceFunction
from chargehand.tools.mcp.connection import Connection
from chargehand.tools.mcp.server import CallInterrupted, ServerConfig, ServerUnavailable, SessionExpired, ToolListing

T = TypeVar("T")
LINGER_SECONDS = 10.0
"""How long a server that has listed its tools waits for a run to hold it."""
RESTART_WINDOW = 300.0
_EXIT_SECONDS = 5.0


# Unless the program has set up logging, the SDK's tracebacks would print what a server sent, secrets included.
for _name in ("mcp.client", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class _ServerState:
    """One server's state. Only the loop's thread touches it."""

    def __init__(self) -> None:
        self.connection: Connection | None = None
        self.holders = 0
        self.timer: asyncio.TimerHandle | None = None
        self._restarts: list[float] = []
        self._deliberate = False

    def current(self, server: ServerConfig) -> Connection:
        old = self.connection
        if old is not None and not old.retired.is_set():
            return old
        if old is not None and old.failed and server.transport == "stdio" and not self._deliberate:
            now = time.monotonic()
            self._restarts = [each for each in self._restarts if each > now - RESTART_WINDOW]
            if len(self._restarts) >= server.restarts:
                raise ServerUnavailable(f"{server} keeps dying, and has used its restarts ({server.restarts}) for now.")
            self._restarts.append(now)
        self.connection, self._deliberate = Connection(server, old), False
        return self.connection

    def hold(self) -> None:
        self.holders += 1
        if self.timer is not None:
            self.timer.cancel()

    def end_if_idle(self) -> asyncio.Task[None] | None:
        """Stops the server if nothing holds it. The next holder starts with all its restarts."""
        if self.holders or self.connection is None:
            return None
        self.connection.retired.set()
        self._restarts, self._deliberate = [], True
        self._closing = asyncio.create_task(self.connection.close())
        return self._closing


class _LoopThread:
    def __init__(self) -> None:
        self.servers: dict[ServerConfig, _ServerState] = {}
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
            await asyncio.gather(*(each.connection.close() for each in self.servers.values() if each.connection))

        if self._loop is not None:
            with suppress(TimeoutError):
                self.submit(close_all()).result(_EXIT_SECONDS)


_loop_thread = _LoopThread()
atexit.register(_loop_thread.close)
# A fork has no copy of the loop's thread, and the servers are its parent's.
os.register_at_fork(after_in_child=lambda: vars(_loop_thread).update(vars(_LoopThread())))


@dataclass(frozen=True)
class McpClient:
    """A handle on a server, for any thread."""

    server: ServerConfig

    def tools(self) -> Future[list[ToolListing]]:
        """Holds the server and lists its tools, or fails with ServerUnavailable. Either way, the caller must release
        it.
        """

        async def listed() -> list[ToolListing]:
            self._state.hold()
            return await self._state.current(self.server).tools()

        return _loop_thread.submit(listed())

    def hold(self) -> None:
        async def hold() -> None:
            self._state.hold()
            with suppress(ServerUnavailable):  # The first call gets the error.
                self._state.current(self.server)

        _loop_thread.submit(hold())

    async def ready(self) -> None:
        await asyncio.wrap_future(_loop_thread.submit(self._connected()))

    def release(self) -> Awaitable[None]:
        return asyncio.shield(asyncio.wrap_future(self.release_soon(linger=False)))

    def release_soon(self, *, linger: bool) -> Future[None]:
        return _loop_thread.submit(self._release(linger=linger))

    async def call(self, tool: str, arguments: dict[str, Any], *, repeatable: bool, as_data: bool = False) -> Any:
        return await asyncio.wrap_future(_loop_thread.submit(self._call(tool, arguments, repeatable, as_data)))

    @property
    def _state(self) -> _ServerState:
        return _loop_thread.servers.get(self.server) or _loop_thread.servers.setdefault(self.server, _ServerState())

    async def _release(self, *, linger: bool) -> None:
        state = self._state
        state.holders -= 1
        if linger and not state.holders:
            state.timer = asyncio.get_running_loop().call_later(LINGER_SECONDS, state.end_if_idle)
        elif closing := state.end_if_idle():
            await closing

    async def _connected(self) -> Connection:
        while self._state.holders:
            try:
                connection = self._state.current(self.server)
                await connection.ready()
            except ServerUnavailable as error:
                raise self._refusal(error) from None
            if not connection.retired.is_set():
                return connection
        raise ToolError(f"{self.server} can be called only during a run.")

    async def _call(self, tool: str, arguments: dict[str, Any], repeatable: bool, as_data: bool) -> Any:
        stale = False
        while True:
            try:
                return await (await self._connected()).call(tool, arguments, as_data=as_data)
            except CallInterrupted:
                if not repeatable:
                    raise
            except (SessionExpired, ServerUnavailable) as error:
                if isinstance(error, ServerUnavailable) or stale:
                    raise self._refusal(error) from None
                stale = True

    def _refusal(self, error: Exception) -> ToolError:
        """Logs the error with the server's last output, and returns only its first line for the model."""
        logging.getLogger("chargehand").warning("%s", self.server.redact(str(error)))
        return ToolError(str(error).partition("\n")[0])


@dataclass(frozen=True)
class McpToolFunction(ServiceFunction):
    """The function of one of a server's tools. Two workers that have the same tool have equal ones."""

    service: McpClient
    tool: str
    repeatable: bool
    as_data: bool = False

    async def __call__(self, /, **arguments: Any) -> Any:
        return await self.service.call(self.tool, arguments, repeatable=self.repeatable, as_data=self.as_data)
