"""One connection to an MCP server, from the server's start to its end, and the requests made over it."""

import asyncio
import logging
import math
from typing import Any

import anyio
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import CONNECTION_CLOSED, Implementation, ToolAnnotations

from chargehand.contracts.errors import ChargehandError
from chargehand.process.errors import ProcessCrashed
from chargehand.tools.mcp.results import data_of, value_of
from chargehand.tools.mcp.server import CallInterrupted, ServerConfig, ServerUnavailable, SessionExpired, ToolListing
from chargehand.tools.mcp.transports import HttpTransport, StdioTransport, never_arrived
from chargehand.workspace.scope import printable

GRACE_SECONDS = 5.0
"""How long other calls may go on in a server that is to be stopped."""
MOST_TOOLS = 2000
_LONGEST_CAUSE = 500


class Connection:
    """A running server and its MCP session. Once `retired` is set, it takes no new calls."""

    def __init__(self, server: ServerConfig, previous: "Connection | None") -> None:
        """Starts the server, once `previous` has gone: two at once could fight over a port or a lock."""
        self._server = server
        self._transport = StdioTransport(server, self._lost) if server.transport == "stdio" else HttpTransport(server)
        self._client: Client | None = None
        self._scope = anyio.CancelScope()
        self._calls: set[asyncio.Task[Any]] = set()
        self._settled, self.retired = asyncio.Event(), asyncio.Event()
        self._hung = False
        self.failed = False
        """True if the server did not start, or ended by itself."""
        self._cause = "was stopped"
        self._task: asyncio.Task[None] = asyncio.create_task(self._run(previous._task if previous else None))

    async def ready(self) -> None:
        """Waits until the server has answered. Raises ServerUnavailable."""
        await self._settled.wait()
        if self._client is None:
            raise ServerUnavailable(self._report())

    async def tools(self) -> list[ToolListing]:
        """Lists the server's tools. Raises ServerUnavailable."""
        await self.ready()
        try:
            async with asyncio.timeout(self._server.start_timeout):
                return await self._listed()
        except TimeoutError:
            self._hung, cause = True, self._overdue("list its tools")
        except Exception as error:
            cause = "" if self.failed else f"can't list its tools: {self._describe(error)}"
        await self.close()
        self._cause = cause or self._cause
        raise ServerUnavailable(self._report())

    async def call(self, tool: str, arguments: dict[str, Any], *, as_data: bool = False) -> Any:
        """Calls a tool.

        Raises:
            ServerUnavailable, SessionExpired: The call did nothing.
            ProcessCrashed: What the call did is unknown.
            ChargehandError: The tool failed.
        """
        assert self._client is not None
        # A task of its own, since the SDK takes its time over a cancellation, and no new call may join a hung one.
        call = asyncio.create_task(self._client.call_tool(tool, arguments))
        self._calls.add(call)
        call.add_done_callback(lambda _: call.cancelled() or call.exception())
        try:
            await asyncio.wait([call, self._task], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            if not call.done() and isinstance(self._transport, StdioTransport):
                self._hung = True
                self.retired.set()
            raise
        finally:
            self._calls.discard(call)
            call.cancel()
        if call.done() and not call.cancelled() and call.exception() is None:
            return (data_of if as_data else value_of)(call.result())
        raise await self._failure(call.exception() if call.done() and not call.cancelled() else None)

    async def close(self) -> None:
        self.retired.set()
        self._scope.cancel()
        await asyncio.wait([self._task])

    async def _run(self, previous: asyncio.Task[None] | None) -> None:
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
        # A server that is exiting is given time, so that its exit code is its own.
        gently = not (late or self._hung) and (self.failed or self._client is not None)
        self.failed |= late
        try:
            await self._transport.stop(gently=gently)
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
                self._transport.streams(), client_info=identity, cache=None, validate_tool_results=False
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
                claims = bool(hints.read_only_hint), bool(hints.open_world_hint)
                found[each.name] = ToolListing(each.name, about, each.input_schema, *claims, each.output_schema)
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
        if server.transport == "http" and (cause := self._transport.cause(error)) and never_arrived(error):
            return ServerUnavailable(f"{server} {cause}.")
        if server.transport == "http":
            # The error is left out, since a model that is told of a crash is not taken to have read a stranger's text.
            return ProcessCrashed(f"{server} gave no answer to the call.")
        self.retired.set()
        await asyncio.wait([self._task])
        if self._hung and not self.failed:
            return CallInterrupted(f"{server} was stopped during the call, since another call to it hung.")
        ending = self._transport.cause(None) if server.transport == "stdio" and self.failed else None
        return ProcessCrashed(f"{server} {ending or 'went away'} during the call.")

    def _diagnosis(self, fault: BaseException | None) -> str:
        if isinstance(fault, ServerUnavailable):
            return str(fault)
        ended = fault is None or _is_cut_off(fault) or isinstance(self._transport, HttpTransport)
        known = self._transport.cause(fault) if ended else None
        return known or (f"does not speak MCP as expected: {self._describe(fault)}" if fault else "went away")

    def _describe(self, error: BaseException) -> str:
        text = self._server.redact(str(error) or type(error).__name__)
        return printable(" ".join(text.split())[:_LONGEST_CAUSE]).removesuffix(".")

    def _overdue(self, what: str) -> str:
        return f"did not {what} in {self._server.start_timeout:g} s. If it is only slow, raise start_timeout"

    def _report(self) -> str:
        return self._server.redact(f"{self._server} {self._cause}.{self._transport.stderr_tail()}")


def _is_cut_off(error: BaseException) -> bool:
    """Whether the connection broke. The SDK reports a broken event stream with a code that servers also use."""
    broken = isinstance(error, MCPError) and error.code == CONNECTION_CLOSED and str(error).startswith("SSE stream")
    return broken or isinstance(error, ConnectionClosedError)
