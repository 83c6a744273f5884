"""Runs a program for each task: the packet goes to it as data, and what it prints is the output."""

import asyncio
import errno
import os
import re
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from chargehand.adapters.base import AgentRequirements, AgentTask
from chargehand.contracts.errors import Cannot, ChargehandError
from chargehand.process.errors import ProcessCrashed, describe_exit
from chargehand.process.inline import in_thread
from chargehand.process.signals import kill_session
from chargehand.store.blobs import encode
from chargehand.store.redaction import Redactor
from chargehand.tools.task import Task

MOST_BYTES = 10_000_000
_VARIABLE_BYTES = 64_000
"""For each variable that holds a part of the task. Systems limit each one, and all of them together."""
_ALL_VARIABLES_BYTES = 200_000
_INHERITED = re.compile(r"PATH|HOME|USER|LOGNAME|SHELL|LANG|LC_\w+|TZ|TERM|TMPDIR|VIRTUAL_ENV|SSL_CERT_(FILE|DIR)")
_NOT_RUN = (126, 127)
"""A shell's exit codes for a program that can't be run or found."""
_WATCHDOG = 'read line; kill -s KILL -- "-$0"'
"""Its input closes when the supervisor dies, however that happens. A keeper would cost each task a start of Python."""
_SCRIPT_BYTES = 1_000_000
_CHUNK = 65_536
_LONGEST_MESSAGE = 1800
"""Below the length at which the journal cuts a failure's message."""


class CommandAdapter:
    description = place = ""
    counts_turns = False

    def __init__(self, command: str | Sequence[str], env: Mapping[str, str], folder: Path | None) -> None:
        self._words = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
        self._env, self._folder = dict(env), folder

    def replies_in_text(self, wanted: AgentRequirements) -> bool:
        return True

    def identity(self) -> Iterator[object]:
        """The folder and the variables' values differ between machines."""
        yield self._words
        yield sorted(self._env)

    async def run(self, assignment: AgentTask) -> Any:
        task = assignment.task
        folder = str(task.folder) if task.folder else None
        packet = assignment.packet | {"attempt": task.attempt, "key": task.key, "folder": folder}
        given = encode(packet | {"budget": msgspec.to_builtins(task.budget)}).encode() + b"\n"
        async with self._started(self._environment(packet, assignment.prompt)) as process:
            assert process.stdin and process.stdout and process.stderr
            process.stdin.write(given)
            process.stdin.close()
            errors = asyncio.create_task(_pass_on(process.stderr, task))
            try:
                printed = await _read(process.stdout, task)
                said, code = await errors, await process.wait()
            finally:
                errors.cancel()
        if code:
            raise _failure(assignment, code, printed.decode(errors="replace"), said)
        return _text(printed)

    def _environment(self, packet: dict[str, Any], prompt: str) -> dict[str, str]:
        parts = {name: packet[name] for name in ("id", "objective", "item", "attempt", "key", "folder", "feedback")}
        parts["prompt"] = prompt
        parts |= {f"input_{name}": value for name, value in packet["inputs"].items()}
        parts |= {f"result_{id}": value for id, value in packet["results"].items()}
        found = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)} | self._env
        room = _ALL_VARIABLES_BYTES
        for part, value in parts.items():
            name = "CHARGEHAND_" + re.sub(r"\W", "_", part, flags=re.ASCII).upper()
            text = "" if value is None else value if isinstance(value, str) else encode(value)
            size = len(name) + len(text.encode())
            if size <= min(room, _VARIABLE_BYTES) and "\0" not in text:
                found[name], room = text, room - size
            elif any(re.search(rf"{name}\b", text) for text in self._sources()):
                raise Cannot(f"The task's {part} is too long for ${name}, or holds a NUL. Read it from stdin.")
        return found

    def _sources(self) -> Iterator[str]:
        """Its words, and the files that they name, since a script would read a missing variable as empty."""
        yield from self._words
        for word in {*self._words, *(part for each in self._words for part in re.split(r"""[\s"';&|<>()]+""", each))}:
            with suppress(OSError):
                if (path := Path(self._folder or ".", word)).is_file():
                    with path.open("rb") as file:
                        yield file.read(_SCRIPT_BYTES).decode(errors="replace")

    @asynccontextmanager
    async def _started(self, environment: dict[str, str]) -> AsyncIterator[Process]:
        start = asyncio.create_subprocess_exec
        try:
            process = await start(
                *self._words,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                cwd=self._folder,
                env=environment,
                start_new_session=True,
            )
        except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
            raise Cannot(f'The command can\'t start: "{error.filename}": {error.strerror}.') from None
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                # Unlike an exit code, a lack of memory or of processes is worth another attempt.
                raise ProcessCrashed(f"The command can't start: {error.strerror}.") from None
            advice = "If it is a script, give it a first line such as #!/bin/sh."
            raise Cannot(f'The command can\'t start: "{self._words[0]}" is not a program. {advice}') from None
        watchdog = None
        try:
            words = ("/bin/sh", "-c", _WATCHDOG, str(process.pid))
            watchdog = await start(*words, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env={}, start_new_session=True)
            yield process
        except BaseException:
            kill_session(process.pid)
            raise
        finally:
            if watchdog is not None:
                # This also ends what a finished command has left in the background.
                await watchdog.communicate(b"\n")
            # Closing the pipes leaves nothing to wait for, even if a daemon has kept their other ends.
            process._transport.close()  # type: ignore[attr-defined]
            await process.wait()


def _text(printed: bytes) -> str:
    """As it was printed, with its blank lines and line ends. Only a lone line loses its newline, being one value."""
    try:
        text = printed.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Cannot("The command's output is not UTF-8 text. Have it print UTF-8.") from None
    return text[:-1] if text.endswith("\n") and text.count("\n") == 1 else text


def _failure(assignment: AgentTask, code: int, stdout: str, stderr: str) -> ChargehandError:
    """Keeps the whole of stdout for the result. The message, which a supervisor reads, has the end of each stream."""
    if stdout or assignment.kept:
        assignment.keep(stdout=stdout)
    message = f"The command {describe_exit(code)}{f': {stderr}' if stderr else '.'}"
    if stdout.strip():
        whole = Redactor()(stdout).strip("\n")
        end = whole[-(_LONGEST_MESSAGE - len(message)) :]
        message += f"\n{'It printed' if end == whole else 'Its output ends'}:\n{end}"
    return (Cannot if code in _NOT_RUN else ProcessCrashed if code < 0 else ChargehandError)(message)


async def _read(stream: asyncio.StreamReader, task: Task) -> bytes:
    printed = bytearray()
    while chunk := await stream.read(_CHUNK):
        task.heartbeat()
        printed += chunk
        if len(printed) > MOST_BYTES:
            raise Cannot(
                f"The command printed over {MOST_BYTES // 10**6} MB. Have it write a file, and print the path."
            )
    return bytes(printed)


async def _pass_on(stream: asyncio.StreamReader, task: Task) -> str:
    """Shows it as a function worker's prints are shown, and returns its last lines."""
    tail, redact = b"", Redactor()
    while chunk := await stream.read(_CHUNK):
        task.heartbeat()
        tail = (tail + chunk)[-_CHUNK:]
        shown = redact(chunk.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        with suppress(OSError):  # In a thread, since a full pipe would hold up every deadline.
            await in_thread(partial(os.write, 2, shown))
    lines = redact(tail.decode(errors="replace")).strip().splitlines()
    return "\n".join(lines[-10:])[-_LONGEST_MESSAGE // 2 :]
