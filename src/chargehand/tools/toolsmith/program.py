"""A made tool's process in the sandbox, and the processes that wait while the core makes their calls."""

import asyncio
import os
import sys
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from chargehand.contracts import events as e
from chargehand.contracts.tools import ToolError
from chargehand.workspace.bubblewrap import ResourceLimitError, Sandbox, is_system, probe
from chargehand.workspace.usage import ResourceLimits

MAX_MESSAGE_BYTES = 16 * 2**20
MAX_PROCESSES = 64
IDLE_SECONDS = 60.0
"""How long a process waits for its results. After that, its code is run again from the record."""
_RUNNER = Path("/run/runner.py")
_Key = tuple[int, str, int]
"""A run's number, a task, and the number of the call in which the code made its first request."""


class Request(Struct, tag=True):
    """The code waits for these calls, each a tool's name and its arguments."""

    calls: list[tuple[str, dict[str, Any]]]
    readings: list[int | str]


class Returned(Struct, tag=True):
    value: Any
    printed: str = ""


class Raised(Struct, tag=True):
    message: str
    printed: str = ""
    rejected: bool = False
    """True if the code was not run, or its tests were not good enough."""
    refused: bool = False
    """True if it ended with a `ToolError`, or at a limit that is not its own."""


Report = Request | Returned | Raised
_decoder = msgspec.json.Decoder(Report)


class Program:
    """One run of `runner.py`. Nothing that it sends is trusted."""

    def __init__(self, seconds: float) -> None:
        self._limit = self._left = seconds
        self._stack = AsyncExitStack()
        self._process: asyncio.subprocess.Process | None = None
        self.requests = 0
        """How many requests it has made. It waits for the results of the last."""
        self.call = 0
        """The number of the call that recorded its last request."""

    async def start(self, max_memory: int) -> None:
        """Raises ToolError if there is no sandbox."""
        sandbox, python = _sandbox()
        sandbox = replace(sandbox, limits=ResourceLimits(max_memory, MAX_PROCESSES, file_bytes=max_memory))
        try:
            command = sandbox.start(python, "-S", "-s", "-P", "-B", "-X", "utf8", str(_RUNNER))
            self._process = await self._stack.enter_async_context(command)
        except ToolError as error:
            cause = await asyncio.to_thread(probe) or error
            raise ToolError(f"made tools run only in a sandbox, and {cause}") from None

    async def exchange(self, message: dict[str, Any]) -> Report:
        """Sends a message, and lets the code run until it needs calls or has ended."""
        assert self._process is not None and self._process.stdin is not None and self._process.stdout is not None
        body, output, began = msgspec.json.encode(message), self._process.stdout, time.monotonic()
        try:
            async with asyncio.timeout(self._left):
                self._process.stdin.write(len(body).to_bytes(4) + body)
                await self._process.stdin.drain()
                if (size := int.from_bytes(await output.readexactly(4))) > MAX_MESSAGE_BYTES:
                    return Raised(f"Its result or its arguments take more than {MAX_MESSAGE_BYTES >> 20} MB.")
                report: Report = _decoder.decode(await output.readexactly(size))
        except TimeoutError:
            return Raised(f"It was stopped after {self._limit:g} s.")
        except (asyncio.IncompleteReadError, OSError):
            return Raised(await self.close() or "Its process ended with no result, as when it exits or crashes.")
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            return Raised(f"What it sent is not JSON data: {error}.")
        finally:
            self._left -= time.monotonic() - began
        self.requests += isinstance(report, Request)
        return report

    async def close(self) -> str:
        """Ends the process. If a limit of the sandbox had ended it already, returns which."""
        try:
            await self._stack.aclose()
        except ResourceLimitError as error:
            return str(error)
        return ""


class Programs:
    """The programs of this process that wait for results. They only save time: the journal has all that they know."""

    def __init__(self) -> None:
        self._waiting: dict[_Key, tuple[Program, asyncio.TimerHandle]] = {}
        self._closing: set[asyncio.Task[str]] = set()

    def keep(self, key: _Key, program: Program) -> None:
        self._discard(key)
        self._waiting[key] = program, asyncio.get_running_loop().call_later(IDLE_SECONDS, self._discard, key)

    def take(self, key: _Key) -> Program | None:
        if key not in self._waiting:
            return None
        program, timer = self._waiting.pop(key)
        timer.cancel()
        return program

    def observe(self, events: Sequence[e.Event]) -> None:
        """Ends the programs of the attempts that these events end. For programs that are all of one run."""
        for event in events if self._waiting else ():
            if isinstance(event, e.TaskEnded | e.AttemptFailed):
                for key in [key for key in self._waiting if key[1] == event.task]:
                    self._discard(key)

    async def close(self) -> None:
        for key in list(self._waiting):
            self._discard(key)
        if self._closing:
            await asyncio.wait(self._closing)

    def _discard(self, key: _Key) -> None:
        if program := self.take(key):
            self._closing.add(task := asyncio.create_task(program.close()))
            task.add_done_callback(self._closing.discard)


@cache
def _sandbox() -> tuple[Sandbox, str]:
    """A sandbox with this interpreter and no folder to write to but its own /tmp, and the interpreter's path."""
    python, prefix = Path(os.path.realpath(sys.executable)), Path(os.path.realpath(sys.base_prefix))
    needed = (python, prefix / "lib", prefix / sys.platlibdir)
    readable = {each: each for each in needed if each.exists() and not is_system(each)}
    readable[_RUNNER] = Path(__file__).with_name("runner.py")
    # With a fixed seed for hashes, a set is walked in the same order each time that the code is run.
    return Sandbox(readable=readable, variables={"PYTHONHASHSEED": "0", "PYTHONHOME": str(prefix)}), str(python)
