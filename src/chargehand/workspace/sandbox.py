"""Runs a shell command on a task's copy of a project: in the sandbox, or with a person's approval without one."""

import asyncio
import dataclasses
import os
import re
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, nullcontext
from functools import cache, lru_cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from chargehand.contracts.changes import SHELL_TOOL
from chargehand.contracts.messages import Passage
from chargehand.contracts.style import Style
from chargehand.contracts.tools import Scope, ToolError, ToolOutput, error_result
from chargehand.process.reaper import reaper_command
from chargehand.process.signals import kill_session
from chargehand.text.terminal import escape_controls
from chargehand.workspace.bubblewrap import EMPTY_FILE, ResourceLimitError, Sandbox, finish, is_system, probe
from chargehand.workspace.scratch import uninterrupted
from chargehand.workspace.toolchain import Toolchain, find_toolchain, import_folders
from chargehand.workspace.withheld import WithheldFiles

MAX_COMMAND_BYTES = 100_000
HEAD_BYTES, TAIL_BYTES = 250_000, 750_000
"""How much of a command's output is kept."""
MAX_PRINTED_BYTES = 200_000_000
_KILLED = 137
_REAPER_SECONDS = 5
_VARIABLES = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1", "TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat"}
_COLOURS = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")


class CommandResult(Struct, frozen=True):
    exit_code: int | None
    """None if the command was killed at its deadline."""
    output: str
    """Standard output and standard error, in the order in which they were written."""
    seconds: float
    scoped: bool = False
    """Some of the project's files were kept from the command."""
    truncated: bool = False
    """The middle of the output was not kept."""

    @property
    def status(self) -> str:
        if self.exit_code is None:
            return "The command was killed at its deadline."
        note = " Files outside this task's scope are not there for a command." if self.exit_code and self.scoped else ""
        return f"Exit code {self.exit_code}.{note}"


@cache
def unavailable() -> str:
    """Why no sandbox can start on this machine and what to do about it, or "" if one can."""
    return probe()


async def run_command(
    command: str,
    directory: Path,
    *,
    root: Path,
    scope: Scope = (),
    timeout: float,
    toolchain: Sequence[Path] = (),
    hidden: Sequence[Path] = (),
    confined: bool = True,
    unobserved: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> CommandResult:
    """Runs a command in `directory`, a copy of `root`. Raises ToolError if it can't be started as asked.

    In the sandbox the copy is at the path of `root`, so an editable install imports the copy's code. Nothing else may
    use the copy meanwhile, since the files outside `scope` are taken out of it, and put back, within `unobserved`.
    """
    if "\0" in command or len(data := command.encode(errors="replace")) > MAX_COMMAND_BYTES:
        raise ToolError(f"A command can't have a NUL or over {MAX_COMMAND_BYTES:,} bytes. Put long text in a file.")
    if confined and (cause := await asyncio.to_thread(unavailable)):
        raise ToolError(f"The command was not run, because {cause}")
    directory, root = directory.resolve(), root.resolve()
    tools = await asyncio.to_thread(_toolchain, root, tuple(toolchain), directory)
    shell = ("/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh", "-c", os.fsdecode(data))
    withheld = WithheldFiles(directory, tuple(map(tuple, scope)))

    def move(files: Callable[[], None]) -> None:
        with unobserved():
            files()

    try:
        await uninterrupted(lambda: move(withheld.remove))
        if confined:
            sandbox = project_sandbox(directory, tools)
            started = dataclasses.replace(sandbox, hidden=(*sandbox.hidden, *hidden)).start(*shell, merge_stderr=True)
        else:
            started = _unconfined(shell, directory, tools)
        result = await _result(started, timeout)
    finally:
        await uninterrupted(lambda: move(withheld.restore))
    return replace(result, scoped=bool(withheld.paths))


async def run_in_sandbox(sandbox: Sandbox, *command: str, timeout: float) -> CommandResult:
    """Runs a program in a sandbox, with no input. Raises ToolError if the sandbox can't be set up."""
    return await _result(sandbox.start(*command, merge_stderr=True), timeout)


def command_output(result: CommandResult, style: Style, redact: Callable[[str], str] = str) -> ToolOutput:
    """What a model is told. A long output begins with its head and tail, so that the first page has both."""
    if style.whole_results:
        return _output_for_code(result, redact(result.output))
    status, text = result.status, redact(result.output).rstrip()
    if len(status) + len(text) < style.result_page_chars:
        return ToolOutput(f"{status}\n{text or '(no output)'}", (Passage(SHELL_TOOL, text),) if text else ())
    start, end = _cuts(text, style.page_chars // 3, style.page_chars * 2 // 3)
    head, middle, tail = text[:start], text[start:end].strip("\n"), text[end:]
    gap = f"[{len(middle):,} characters are left out here. They follow the end of the output.]"
    shown = "\n".join([status, head, gap, tail, "[The end. This was left out:]", middle])
    return ToolOutput(shown, tuple(Passage(SHELL_TOOL, each) for each in (head, tail, middle)))


def _output_for_code(result: CommandResult, text: str) -> ToolOutput:
    """All that a command printed, or an error. The command has run, so this is no refusal."""
    if result.exit_code is None:
        return ToolOutput(error_result(result.status))
    if result.truncated:
        cause = f"It printed over {(HEAD_BYTES + TAIL_BYTES) // 10**6} MB, which is more than code is given."
        return ToolOutput(error_result(f"{result.status} {cause} Have it write a file, and read that."))
    return ToolOutput(f"{result.status}\n{text}", (Passage(SHELL_TOOL, text.rstrip()),) if text.strip() else ())


def project_sandbox(directory: Path, tools: Toolchain) -> Sandbox:
    """A sandbox that has `directory` in the place of the project's folder, and the project's toolchain."""
    root, readable = tools.root, dict[Path, Path]()
    places = {place: each for each in tools.folders if os.path.exists(each) for place in (each, each.resolve())}
    for place in sorted(places):
        if place.is_relative_to(root):
            # A command may have left a link in the copy, which the mount would follow.
            in_copy = directory / place.relative_to(root)
            free = os.path.realpath(in_copy) == str(in_copy) and all(map(_can_be_folder, (in_copy, *in_copy.parents)))
            needed = free and place != root and places[place].is_dir()
        else:
            needed = not is_system(place)
        outer = (each for each in place.parents if each.is_relative_to(root) == place.is_relative_to(root))
        if needed and readable.keys().isdisjoint(outer):
            readable[place] = places[place]
    links = {name: real for name, real in tools.aliases.items() if not name.is_relative_to(root)}
    links = {name: real for name, real in links.items() if {*links, *readable}.isdisjoint(name.parents)}
    for place, source in readable.items():
        # The real one is hidden. By this file pytest knows not to look for tests in a conda environment.
        if os.path.isdir(meta := source.resolve() / "conda-meta") and meta in tools.hidden:
            links[place / "conda-meta/history"] = Path(EMPTY_FILE)
    repository = [each for each in root.parents if os.path.lexists(each / ".git")][:1]
    store = [each for each in directory.parents if each.name == ".chargehand"]
    hidden = (root, *repository, *store, *directory.parents[:3], *tools.hidden)
    variables = _variables(tools, [root / each for each in import_folders(directory)])
    variables["UV_NO_SYNC"] = "1"  # `uv run` would first try to install the project.
    overlays = [each for each in readable if each.name == "node_modules"]
    return Sandbox(root, readable, {root: directory}, links, hidden, variables, overlays)


def is_toolchain(path: str, directory: Path, root: Path, toolchain: Sequence[Path]) -> bool:
    """Whether commands see the user's own file at this path of the project, and not that of the copy."""
    folders = _toolchain(root := root.resolve(), tuple(toolchain), directory.resolve()).folders
    places = (place for each in folders if os.path.isdir(each) for place in (each, each.resolve()))
    return any(root in place.parents and place in (root / path).parents for place in places)


async def _result(started: AbstractAsyncContextManager[asyncio.subprocess.Process], timeout: float) -> CommandResult:
    began, output, code, note = time.monotonic(), _Output(), None, ""
    try:
        async with started as process, asyncio.timeout(timeout):
            code = await output.read(process)
    except TimeoutError:
        pass
    except ResourceLimitError as error:
        code, note = _KILLED, f"\n[{error}]"
    return CommandResult(code, output.text() + note, time.monotonic() - began, truncated=output.dropped > 0)


def _can_be_folder(path: Path) -> bool:
    return os.path.isdir(path) or not os.path.lexists(path)


@lru_cache(maxsize=64)
def _toolchain(root: Path, extra: tuple[Path, ...], directory: Path) -> Toolchain:
    """Looked for once for each copy, so that a later task finds what has been installed since."""
    return find_toolchain(root, extra)


def _variables(tools: Toolchain, imports: Sequence[Path]) -> dict[str, str]:
    python_path = {"PYTHONPATH": ":".join(map(str, dict.fromkeys(imports)))} if imports else {}
    return {**_VARIABLES, **tools.variables, "PATH": tools.path, **python_path}


@asynccontextmanager
async def _unconfined(
    command: Sequence[str], directory: Path, tools: Toolchain
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Starts a command with no sandbox. It still inherits no variables, and a reaper kills all that it starts."""
    variables = _variables(tools, [directory / each for each in (*tools.sources, *import_folders(directory))])
    variables |= {"GIT_CEILING_DIRECTORIES": str(directory.parent), "NODE_PATH": str(tools.root / "node_modules")}
    with tempfile.TemporaryDirectory(dir=directory.parent, ignore_cleanup_errors=True) as home:
        theirs, ours = os.pipe()
        try:
            process = await asyncio.create_subprocess_exec(
                *reaper_command(theirs, command),
                cwd=directory,
                env={"HOME": home, "LANG": "C.UTF-8", **variables},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=(theirs,),
                start_new_session=True,
            )
        except BaseException:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        try:
            yield process
        finally:
            os.close(ours)
            # The command may have killed or stopped its reaper.
            fallback = asyncio.get_running_loop().call_later(_REAPER_SECONDS, kill_session, process.pid)
            try:
                await finish(process)
            finally:
                fallback.cancel()


class _Output:
    """The head and the tail of what a command prints."""

    def __init__(self) -> None:
        self._kept, self._total = bytearray(), 0

    async def read(self, process: asyncio.subprocess.Process) -> int:
        """Reads until the command ends or has printed too much. Returns its exit code."""
        assert process.stdout is not None
        if process.stdin:
            process.stdin.close()
        while chunk := await process.stdout.read(2**18):
            self._kept += chunk
            self._total += len(chunk)
            del self._kept[HEAD_BYTES : max(len(self._kept) - TAIL_BYTES, 0)]
            if self._total > MAX_PRINTED_BYTES:
                return _KILLED
        return await process.wait()

    @property
    def dropped(self) -> int:
        return self._total - len(self._kept)

    def text(self) -> str:
        data = bytes(self._kept)
        if dropped := self.dropped:
            # Half of a secret would not be redacted, so the words at the cut go too.
            head, tail = data[:HEAD_BYTES].rsplit(None, 1), data[HEAD_BYTES:].split(None, 1)
            data = b"".join([*head[:1], f"\n[About {dropped:,} bytes were not kept.]\n".encode(), *tail[-1:]])
        if self._total > MAX_PRINTED_BYTES:
            data += f"\n[The command was killed for printing over {MAX_PRINTED_BYTES // 10**6} MB.]".encode()
        text = _COLOURS.sub("", data.decode(errors="replace"))
        return escape_controls(text.replace("\r\n", "\n").replace("\r", "\n"))


def _cuts(text: str, head: int, tail: int) -> tuple[int, int]:
    """Where the head ends and the tail begins: between lines if that is near, or else between words."""
    start, end = head, len(text) - tail
    before = (at for mark in "\n " if (at := text.rfind(mark, head // 2, head)) >= 0)
    after = (at + 1 for mark in "\n " if (at := text.find(mark, end, end + tail // 2)) >= 0)
    return next(before, start), next(after, end)
