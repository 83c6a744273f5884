"""A server in a child process.

The SDK's own transport hides the process, which must be killed at a deadline and must not outlive a crash.
"""

import asyncio
import json
import os
import shlex
import shutil
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from chargehand.tools.folder.tree import printable
from chargehand.tools.mcp.server import MOST_BYTES, Server, Unavailable
from chargehand.tools.pool.failures import describe_exit
from chargehand.tools.pool.killing import kill_session

_ALSO_INHERITED = ("LANG", "LC_ALL", "TMPDIR", "TZ")
_EXIT_SECONDS = 2.0
_KEEPER_SECONDS = 5.0
_KEPT_BYTES = 16_000
_LAST_LINES, _LONGEST_LINE = 10, 300


class Child:
    def __init__(self, server: Server, on_end: Callable[[], None]) -> None:
        """`on_end` is called when the server can say no more."""
        self._server, self._on_end = server, on_end
        self._process: asyncio.subprocess.Process | None = None
        self._stderr = b""
        self._stray = b""
        self._overflowed = False

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        """Starts the server. It runs on until `stop`."""
        with anyio.CancelScope(shield=True):
            process = await self._start()
        assert process.stdin and process.stdout
        arriving, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        # Unbounded, so that a server which has stopped reading can't hold up a cancellation.
        outgoing, leaving = anyio.create_memory_object_stream[SessionMessage](float("inf"))
        async with arriving, incoming, outgoing, leaving, anyio.create_task_group() as pumps:
            pumps.start_soon(self._read, process.stdout, arriving)
            pumps.start_soon(_write, process.stdin, leaving)
            yield incoming, outgoing
            pumps.cancel_scope.cancel()

    async def stop(self, *, gently: bool) -> None:
        """Returns when the server and all that it started have gone."""
        if (process := self._process) is None:
            return
        assert process.stdin and process.stdout
        process.stdin.close()
        gone = asyncio.gather(process.wait(), self._listening, _discard(process.stdout))
        await asyncio.wait([gone], timeout=_EXIT_SECONDS if gently else 0)
        os.close(self._lifeline)
        await asyncio.wait([gone], timeout=_KEEPER_SECONDS)
        if not gone.done():  # Something has killed or stopped the keeper.
            kill_session(process.pid)
            await asyncio.wait([gone], timeout=_KEEPER_SECONDS)

    def cause(self, error: BaseException | None) -> str | None:
        """Why it can say no more, once it has been stopped."""
        if self._overflowed:
            return f"sent a message of over {MOST_BYTES // 10**6} MB"
        if self._process is None or (code := self._process.returncode) is None:
            return None
        return describe_exit(128 - code if 128 < code < 128 + signal.NSIG else code)

    def last_words(self) -> str:
        said = self._stderr.partition(b"\n")[2] if len(self._stderr) == _KEPT_BYTES else self._stderr
        parts = {"Its last lines on stderr": said, "It printed this on stdout, which is kept for MCP": self._stray}
        return "".join(f"\n{title}:{lines}" for title, data in parts.items() if (lines := self._lines(data)))

    def _lines(self, data: bytes) -> str:
        lines = filter(str.strip, self._server.redact(data.decode(errors="replace")).expandtabs(4).splitlines())
        return "".join(f"\n    {printable(line[:_LONGEST_LINE])}" for line in list(lines)[-_LAST_LINES:])

    async def _start(self) -> asyncio.subprocess.Process:
        server, pipe = self._server, asyncio.subprocess.PIPE
        if not os.path.isdir(server.cwd):
            raise Unavailable(f"can't start, as there is no folder {server.cwd}. Mend its cwd")
        inherited = {name: os.environ[name] for name in _ALSO_INHERITED if name in os.environ}
        env = get_default_environment() | inherited | dict(server.env)
        command, keeper = _located(server, env.get("PATH", os.defpath)), Path(__file__).with_name("keeper.py")
        far_end, self._lifeline = os.pipe()
        try:
            self._process = process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", str(keeper), str(os.getpid()), str(far_end), *command),
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=env,
                cwd=server.cwd,
                limit=MOST_BYTES,
                pass_fds=[far_end],
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            os.close(self._lifeline)
            raise Unavailable(f"can't start: {error}") from None
        finally:
            os.close(far_end)
        assert process.stderr
        self._listening = asyncio.create_task(self._listen(process.stderr))
        return process

    async def _listen(self, stderr: asyncio.StreamReader) -> None:
        while data := await stderr.read(_KEPT_BYTES):
            self._stderr = (self._stderr + data)[-_KEPT_BYTES:]

    async def _read(self, stdout: asyncio.StreamReader, arriving: MemoryObjectSendStream[Any]) -> None:
        with arriving, suppress(OSError, anyio.BrokenResourceError):
            try:
                while line := await stdout.readline():
                    if (message := self._message(line)) is not None:
                        await arriving.send(message)
            except ValueError:
                self._overflowed = True
        self._on_end()

    def _message(self, line: bytes) -> SessionMessage | None:
        try:
            # The standard parser takes half an emoji, as servers that cut a JavaScript string short send.
            data = json.loads(line.decode(errors="replace"))
            return SessionMessage(jsonrpc_message_adapter.validate_python(data, by_name=False))
        except (ValueError, RecursionError):
            self._stray = line[:_KEPT_BYTES] if line.strip() else self._stray
            return None


async def _write(stdin: asyncio.StreamWriter, leaving: MemoryObjectReceiveStream[SessionMessage]) -> None:
    async for each in leaving:
        if not stdin.is_closing():
            stdin.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


async def _discard(stream: asyncio.StreamReader) -> None:
    with suppress(OSError):
        while await stream.read(_KEPT_BYTES):
            pass


def _located(server: Server, path: str) -> list[str]:
    """A server that pip installed beside this program is found even if its environment is not activated."""
    folders = os.pathsep.join([path, os.path.dirname(sys.executable)])
    readings = [list(server.command)]
    with suppress(ValueError):  # Cursor takes a whole command line.
        readings.append([*(shlex.split(server.command[0]) or [""]), *server.command[1:]])
    for program, *arguments in readings:
        if found := shutil.which(os.path.join(server.cwd, program) if "/" in program else program, path=folders):
            return [found, *arguments]
    program = printable(server.command[0])
    raise Unavailable(f'can\'t start, as there is no program "{program}". Install it, or give its full path')
