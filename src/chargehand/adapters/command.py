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
from chargehand.contracts.changes import MIRROR
from chargehand.contracts.errors import Cannot, ChargehandError
from chargehand.process.errors import ProcessCrashed, describe_exit
from chargehand.process.inline import in_thread
from chargehand.process.python_path import python_path
from chargehand.process.signals import kill_session
from chargehand.store.blobs import encode
from chargehand.store.redaction import Redactor
from chargehand.tools.task import Task

MOST_BYTES = 10_000_000
_VARIABLE_BYTES = 64_000
"""The limit on each variable that holds a part of the task. Systems limit each variable, and their total."""
_ALL_VARIABLES_BYTES = 200_000
_INHERITED = re.compile(r"PATH|HOME|USER|LOGNAME|SHELL|LANG|LC_\w+|TZ|TERM|TMPDIR|VIRTUAL_ENV|SSL_CERT_(FILE|DIR)")
_NOT_RUN = (126, 127)
"""A shell's exit codes for a program that can't be run or found."""
_WATCHDOG = 'read line; kill -s KILL -- "-$0"'
"""Kills the command when the supervisor's death closes its input. A reaper would cost each task a start of Python."""
_SCRIPT_BYTES = 1_000_000
_CHUNK = 65_536
_LONGEST_MESSAGE = 1800
"""Below the length at which the journal cuts a failure's message."""


class CommandAdapter:
    description = location = ""
    counts_turns = False

    def __init__(self, command: str | Sequence[str], env: Mapping[str, str], folder: Path | None) -> None:
        self._argv = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
        self._env, self._folder = dict(env), folder

    def replies_in_text(self, requirements: AgentRequirements) -> bool:
        return True

    def identity(self) -> Iterator[object]:
        """Leaves out the folder and the variables' values, which differ between machines."""
        yield self._argv
        yield sorted(self._env)

    async def run(self, agent_task: AgentTask) -> Any:
        task = agent_task.task
        folder = str(task.folder) if task.folder else None
        packet = agent_task.packet | {"attempt": task.attempt, "key": task.key, "folder": folder}
        given = encode(packet | {"budget": msgspec.to_builtins(task.budget)}).encode() + b"\n"
        async with self._started(self._environment(packet, agent_task.prompt)) as process:
            assert process.stdin and process.stdout and process.stderr
            process.stdin.write(given)
            process.stdin.close()
            errors = asyncio.create_task(_forward_stderr(process.stderr, task))
            try:
                printed = await _read(process.stdout, task)
                stderr, code = await errors, await process.wait()
            finally:
                errors.cancel()
        if code:
            raise _failure(agent_task, code, printed.decode(errors="replace"), stderr)
        return _text(printed)

    def _environment(self, packet: dict[str, Any], prompt: str) -> dict[str, str]:
        parts = {name: packet[name] for name in ("id", "objective", "item", "attempt", "key", "folder", "feedback")}
        parts["prompt"] = prompt
        parts |= {f"input_{name}": value for name, value in packet["inputs"].items()}
        parts |= {f"result_{id}": value for id, value in packet["results"].items()}
        found = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)} | self._env
        if MIRROR in (packet["folder"] or ""):
            found["PYTHONPATH"] = python_path(found)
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
        """The command's arguments and the files that they name: any of them may use a variable that is left out."""
        yield from self._argv
        for word in {*self._argv, *(part for each in self._argv for part in re.split(r"""[\s"';&|<>()]+""", each))}:
            with suppress(OSError):
                if (path := Path(self._folder or ".", word)).is_file():
                    with path.open("rb") as file:
                        yield file.read(_SCRIPT_BYTES).decode(errors="replace")

    @asynccontextmanager
    async def _started(self, environment: dict[str, str]) -> AsyncIterator[Process]:
        start = asyncio.create_subprocess_exec
        try:
            process = await start(
                *self._argv,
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
            raise Cannot(f'The command can\'t start: "{self._argv[0]}" is not a program. {advice}') from None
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
    """The output as printed, with its blank lines and line ends. A single line is one value, and loses its newline."""
    try:
        text = printed.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Cannot("The command's output is not UTF-8 text. Have it print UTF-8.") from None
    return text[:-1] if text.endswith("\n") and text.count("\n") == 1 else text


def _failure(agent_task: AgentTask, code: int, stdout: str, stderr: str) -> ChargehandError:
    """The error for a failed command, with the end of each stream. The whole of stdout is saved for the result."""
    if stdout or agent_task.saved:
        agent_task.save(stdout=stdout)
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


async def _forward_stderr(stream: asyncio.StreamReader, task: Task) -> str:
    """Shows the command's stderr as a function worker's prints are shown, and returns its last lines."""
    tail, redact = b"", Redactor()
    while chunk := await stream.read(_CHUNK):
        task.heartbeat()
        tail = (tail + chunk)[-_CHUNK:]
        shown = redact(chunk.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        with suppress(OSError):  # In a thread, since a full pipe would hold up every deadline.
            await in_thread(partial(os.write, 2, shown))
    lines = redact(tail.decode(errors="replace")).strip().splitlines()
    return "\n".join(lines[-10:])[-_LONGEST_MESSAGE // 2 :]
