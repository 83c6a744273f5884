"""One life of a server, from its start to its end, and the requests made of it.

Keeps each MCP server going while runs hold it, and starts it again when it dies.

The connections live on a loop of their own. So the server that listed its tools while a team was laid out, which is
blocking code, is the one that serves the run, and runs on any number of loops can share it.

Turns what an MCP tool returned into what a model is shown.
"""

import asyncio
import atexit
import json
import logging
import math
import os
import threading
import time
from collections.abc import Awaitable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import anyio
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import CONNECTION_CLOSED, Implementation, ToolAnnotations

from chargehand.contracts.errors import ChargehandError
from chargehand.contracts.tools import ToolError
from chargehand.process.errors import ProcessCrashed
from chargehand.process.executor import ServiceFunction
from chargehand.tools.mcp.server import CallInterrupted, ServerConfig, ServerUnavailable, SessionExpired, ToolListing
from chargehand.tools.mcp.transports import HttpTransport, StdioTransport, never_arrived
from chargehand.workspace.scope import printable

GRACE_SECONDS = 5.0
"""How long other calls may go on in a server that is to be stopped."""
MOST_TOOLS = 2000
_LONGEST_CAUSE = 500
T = TypeVar("T")
LINGER_SECONDS = 10.0
"""How long a server that has listed its tools waits for a run to hold it."""
RESTART_WINDOW = 300.0
_EXIT_SECONDS = 5.0
_VALUES_COMPARED = 50


# Unless the program has set up logging, the SDK's tracebacks would print what a server sent, secrets included.
for _name in ("mcp.client", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Connection:
    def __init__(self, server: ServerConfig, previous: "Connection | None") -> None:
        """Starts the server, once `previous` has gone: two at once could fight over a port or a lock."""
        self._server = server
        self._link = StdioTransport(server, self._lost) if server.transport == "stdio" else HttpTransport(server)
        self._client: Client | None = None
        self._scope = anyio.CancelScope()
        self._calls: set[asyncio.Task[Any]] = set()
        self._settled, self.retired = asyncio.Event(), asyncio.Event()
        self._hung = False
        self.failed = False
        """It did not start, or ended by itself."""
        self._cause = "was stopped"
        self._life: asyncio.Task[None] = asyncio.create_task(self._live(previous._life if previous else None))

    async def ready(self) -> None:
        """Raises Unavailable."""
        await self._settled.wait()
        if self._client is None:
            raise ServerUnavailable(self._report())

    async def tools(self) -> list[ToolListing]:
        """Raises Unavailable."""
        await self.ready()
        try:
            async with asyncio.timeout(self._server.start_timeout):
                return await self._listed()
        except TimeoutError:
            self._hung, cause = True, self._overdue("list its tools")
        except Exception as error:
            cause = "" if self.failed else f"can't list its tools: {self._words(error)}"
        await self.close()
        self._cause = cause or self._cause
        raise ServerUnavailable(self._report())

    async def call(self, tool: str, arguments: dict[str, Any]) -> Any:
        """Raises Unavailable or Stale if it did nothing, Crashed if that is unknown, or else ChargehandError."""
        assert self._client is not None
        # A task of its own, since the SDK takes its time over a cancellation, and no new call may join a hung one.
        call = asyncio.create_task(self._client.call_tool(tool, arguments))
        self._calls.add(call)
        call.add_done_callback(lambda _: call.cancelled() or call.exception())
        try:
            await asyncio.wait([call, self._life], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            if not call.done() and isinstance(self._link, StdioTransport):
                self._hung = True
                self.retired.set()
            raise
        finally:
            self._calls.discard(call)
            call.cancel()
        if call.done() and not call.cancelled() and call.exception() is None:
            return value_of(call.result())
        raise await self._failure(call.exception() if call.done() and not call.cancelled() else None)

    async def close(self) -> None:
        self.retired.set()
        self._scope.cancel()
        await asyncio.wait([self._life])

    async def _live(self, previous: asyncio.Task[None] | None) -> None:
        fault: BaseException | None = None
        if previous is not None:
            await asyncio.wait([previous])
        try:
            if not self.retired.is_set():
                await self._serve()
        except Exception as error:
            self.failed, fault = True, error
        self.retired.set()
        late = self._client is None and self._scope.deadline <= anyio.current_time()
        # One that is on its way out is given time, so that its exit code is its own.
        gently = not (late or self._hung) and (self.failed or self._client is not None)
        self.failed |= late
        try:
            await self._link.stop(gently=gently)
        finally:
            while isinstance(fault, BaseExceptionGroup):
                fault = fault.exceptions[0]
            if late:
                self._cause = self._overdue("answer")
            elif self.failed:
                self._cause = self._diagnosis(fault)
            self._settled.set()
        if self.failed and self._client is not None:
            logging.getLogger("chargehand").warning("%s", self._report())

    async def _serve(self) -> None:
        self._scope.deadline = anyio.current_time() + self._server.start_timeout
        identity = Implementation(name="chargehand", version="1")
        with self._scope:
            # A result goes to a model as text, so one that strays from its output schema is still of use.
            async with Client(
                self._link.streams(), client_info=identity, cache=None, validate_tool_results=False
            ) as client:
                self._scope.deadline, self._client = math.inf, client
                self._settled.set()
                await self.retired.wait()
                if self._calls:
                    await asyncio.wait(self._calls, timeout=GRACE_SECONDS)
                self._scope.cancel()  # It also bounds the SDK's goodbye to a remote server.

    def _lost(self) -> None:
        self.failed = self.failed or not self._scope.cancel_called
        if self._client is not None:
            self.retired.set()

    async def _listed(self) -> list[ToolListing]:
        assert self._client is not None
        found: dict[str, ToolListing] = {}
        cursors: set[str] = set()
        cursor = None
        while self._client.server_capabilities.tools is not None:
            page = await self._client.list_tools(cursor=cursor)
            for each in page.tools:
                about, hints = each.description or each.title or "", each.annotations or ToolAnnotations()
                found[each.name] = ToolListing(
                    each.name, about, each.input_schema, bool(hints.read_only_hint), bool(hints.open_world_hint)
                )
            if len(found) > MOST_TOOLS:
                raise ServerUnavailable(f"it has over {MOST_TOOLS:,}")
            if not (cursor := page.next_cursor):
                break
            if cursor in cursors:
                raise ServerUnavailable("its pages go round in a circle")
            cursors.add(cursor)
        return list(found.values())

    async def _failure(self, error: BaseException | None) -> ChargehandError:
        server = self._server
        if isinstance(error, SessionNotFoundError):
            self.retired.set()
            return SessionExpired(f"{server} keeps forgetting its session.")
        if error is not None and not _is_cut_off(error):
            return ChargehandError(str(error) if isinstance(error, MCPError) else f"{server} sent a bad reply: {error}")
        if server.transport == "http" and (cause := self._link.cause(error)) and never_arrived(error):
            return ServerUnavailable(f"{server} {cause}.")
        if server.transport == "http":
            # Its words are left out, since a model that is told of a crash is not taken to have read a stranger's text.
            return ProcessCrashed(f"{server} gave no answer to the call.")
        self.retired.set()
        await asyncio.wait([self._life])
        if self._hung and not self.failed:
            return CallInterrupted(f"{server} was stopped during the call, since another call to it hung.")
        ending = self._link.cause(None) if server.transport == "stdio" and self.failed else None
        return ProcessCrashed(f"{server} {ending or 'went away'} during the call.")

    def _diagnosis(self, fault: BaseException | None) -> str:
        if isinstance(fault, ServerUnavailable):
            return str(fault)
        ended = fault is None or _is_cut_off(fault) or isinstance(self._link, HttpTransport)
        known = self._link.cause(fault) if ended else None
        return known or (f"does not speak MCP as expected: {self._words(fault)}" if fault else "went away")

    def _words(self, error: BaseException) -> str:
        text = self._server.redact(str(error) or type(error).__name__)
        return printable(" ".join(text.split())[:_LONGEST_CAUSE]).removesuffix(".")

    def _overdue(self, what: str) -> str:
        return f"did not {what} in {self._server.start_timeout:g} s. If it is only slow, raise start_timeout"

    def _report(self) -> str:
        return self._server.redact(f"{self._server} {self._cause}.{self._link.stderr_tail()}")


def _is_cut_off(error: BaseException) -> bool:
    """The SDK reports a broken event stream as a plain error with this code, which servers also use for their own."""
    broken = isinstance(error, MCPError) and error.code == CONNECTION_CLOSED and str(error).startswith("SSE stream")
    return broken or isinstance(error, ConnectionClosedError)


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
        """The next to hold it starts afresh."""
        if self.holders or self.connection is None:
            return None
        self.connection.retired.set()
        self._restarts, self._deliberate = [], True
        self._closing = asyncio.create_task(self.connection.close())
        return self._closing


class _LoopThread:
    def __init__(self) -> None:
        self.kept: dict[ServerConfig, _ServerState] = {}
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


_home = _LoopThread()
atexit.register(_home.close)
# A fork has no copy of the loop's thread, and the servers are its parent's.
os.register_at_fork(after_in_child=lambda: vars(_home).update(vars(_LoopThread())))


@dataclass(frozen=True)
class McpClient:
    """A handle on a server, for any thread."""

    server: ServerConfig

    def tools(self) -> Future[list[ToolListing]]:
        """It fails with Unavailable. The caller then owes a `release`, whatever the outcome."""

        async def listed() -> list[ToolListing]:
            self._kept.hold()
            return await self._kept.current(self.server).tools()

        return _home.submit(listed())

    def hold(self) -> None:
        async def hold() -> None:
            self._kept.hold()
            with suppress(ServerUnavailable):  # The first call is told.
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
    def _kept(self) -> _ServerState:
        return _home.kept.get(self.server) or _home.kept.setdefault(self.server, _ServerState())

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
            except ServerUnavailable as error:
                raise self._refusal(error) from None
            if not connection.retired.is_set():
                return connection
        raise ToolError(f"{self.server} can be called only during a run.")

    async def _call(self, tool: str, arguments: dict[str, Any], repeatable: bool) -> Any:
        stale = False
        while True:
            try:
                return await (await self._connected()).call(tool, arguments)
            except CallInterrupted:
                if not repeatable:
                    raise
            except (SessionExpired, ServerUnavailable) as error:
                if isinstance(error, ServerUnavailable) or stale:
                    raise self._refusal(error) from None
                stale = True

    def _refusal(self, error: Exception) -> ToolError:
        """The user gets the server's last words. The model has no use for them."""
        logging.getLogger("chargehand").warning("%s", self.server.redact(str(error)))
        return ToolError(str(error).partition("\n")[0])


@dataclass(frozen=True)
class McpToolFunction(ServiceFunction):
    """The function of one of a server's tools. Two workers that have the same tool have equal ones."""

    service: McpClient
    tool: str
    repeatable: bool

    async def __call__(self, /, **arguments: Any) -> Any:
        return await self.service.call(self.tool, arguments, repeatable=self.repeatable)


def value_of(result: types.CallToolResult) -> Any:
    """Text, or JSON data. Raises ChargehandError, with the server's words, for a result that is an error."""
    data = result.structured_content
    text = "\n".join(filter(None, map(_text, result.content)))
    if data is not None and not _repeats(text, data):
        text = "\n\n".join(filter(None, (text, json.dumps(data, ensure_ascii=False))))
    text = text.encode(errors="replace").decode()
    if result.is_error:
        raise ChargehandError(text or "The tool failed, and gave no reason.")
    # A quote from data is matched against its strings, which JSON text spells with escapes.
    if "\\" in text and text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[Link: {' | '.join(filter(None, (block.name, str(block.uri), block.description)))}]"
    if not isinstance(block, types.EmbeddedResource):
        return _left_out(block.type, block.mime_type, block.data)
    if isinstance(resource := block.resource, types.TextResourceContents):
        return f"[Resource: {resource.uri}]\n{resource.text}"
    return _left_out(str(resource.uri), resource.mime_type, resource.blob)


def _left_out(what: str, kind: str | None, base64: str) -> str:
    size = len(base64.rstrip("=")) * 3 // 4
    return f"[Not shown, as it is not text: {what}, {kind or 'of unknown type'}, {size:,} bytes]"


def _repeats(text: str, data: Any) -> bool:
    """Most servers send the same thing twice, as text and as data. Some send only a summary as text."""
    values = islice(_values(data), _VALUES_COMPARED)
    return bool(text) and all(any(form in text for form in _forms(each)) for each in values)


def _forms(value: Any) -> Iterator[str]:
    yield str(value)
    for ascii in (False, True):
        yield json.dumps(value, ensure_ascii=ascii).removeprefix('"').removesuffix('"')


def _values(data: Any) -> Iterator[Any]:
    stack = [data]
    while stack:
        if isinstance(each := stack.pop(), dict | list):
            stack.extend(each.values() if isinstance(each, dict) else each)
        elif each is not None:
            yield each
