"""Carries MCP over private copies of the standard streams, which no worker can read from or write to."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, BinaryIO

from mcp.server.stdio import stdio_server

from chargehand.interop.mcp_tools import Tools
from chargehand.tools.pool.inline import in_thread

FAREWELL_SECONDS = 0.2


def take_stdin() -> BinaryIO:
    """Call it before any user code is loaded."""
    private = os.fdopen(os.dup(0), "rb", closefd=False)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return private


@asynccontextmanager
async def serving_mcp(
    tools: Tools, stdin: BinaryIO, write: Callable[[str], None]
) -> AsyncIterator["asyncio.Task[None]"]:
    """The task ends when the client closes its end."""

    async def lines() -> AsyncIterator[str]:
        while line := await in_thread(stdin.readline):
            if line.strip():
                yield line.decode("utf-8-sig", "replace")
        tools.hung_up = True

    async def serve() -> None:
        # The SDK's own reader waits in a thread that nothing can stop, which would hold up a SIGTERM.
        streams: tuple[Any, Any] = (lines(), _Writer(write))
        async with stdio_server(*streams) as (reading, writing):
            await tools.server.run(reading, writing, tools.server.create_initialization_options())

    serving = asyncio.create_task(serve())
    try:
        yield serving
    finally:
        await asyncio.wait([serving], timeout=FAREWELL_SECONDS)
        serving.cancel()
        with suppress(asyncio.CancelledError):
            await serving


class _Writer:
    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write

    async def write(self, text: str) -> None:
        with suppress(BrokenPipeError):  # The client has gone, and its other end will say so.
            await in_thread(partial(self._write, text))

    async def flush(self) -> None:
        """Nothing is buffered."""
