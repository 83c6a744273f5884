"""The `workspace` tools, with which a worker reads, edits and runs its own copy of a repository."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chargehand.contracts.changes import SHELL_TOOL, WORKSPACE
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import count, seconds
from chargehand.contracts.tools import ToolContext, ToolError, ToolOutput
from chargehand.tools.definition import Builtin, Tool, root_of
from chargehand.tools.environment import Environment, EnvironmentContext
from chargehand.tools.filesystem import files

if TYPE_CHECKING:
    from chargehand.workspace.edits import Placeholders
    from chargehand.workspace.session import WorkspaceSession

_REFUSED_OUTPUT_CHARS = 1000


@dataclass(frozen=True)
class Workspace(Environment["WorkspaceSession"]):
    """The settings of a workspace. A session needs the run's journal, so `handlers.workspace` builds it."""

    root: Path
    check: str = ""
    max_fixes: int = 3
    timeout: float = 300.0
    toolchain: tuple[Path, ...] = ()
    must_change: bool = False
    """Whether a run with an empty patch has failed, as it has for the `code` team."""

    name = WORKSPACE

    async def open(self, context: EnvironmentContext) -> "WorkspaceSession":
        raise NotImplementedError("A workspace is opened from the run's journal.")

    async def save(self, session: "WorkspaceSession") -> Any:
        import msgspec

        return msgspec.to_builtins(session.snapshot)

    async def close(self, session: "WorkspaceSession") -> None:
        await session.checkout.close()

    @cached_property
    def tools(self) -> tuple[Tool, ...]:  # type: ignore[override]
        async def grep(context: ToolContext, pattern: str, path: str = "") -> ToolOutput:
            """Find the lines that match a Python regular expression. `path` is a file, a folder or a glob."""
            from chargehand.workspace.grep import grep

            session, redact = context.session, context.redact or str
            place = _relative(session, path)
            return await asyncio.to_thread(
                grep, session.directory, session.reads, pattern, place, context.style, redact
            )

        async def edit_file(context: ToolContext, path: str, old: str, new: str) -> str:
            """Replace the text `old`, which must occur exactly once in the file, with `new`."""
            from chargehand.workspace.editing import edit_file

            return await _change(context, self.toolchain, edit_file, path, old, new)

        async def write_file(context: ToolContext, path: str, content: str) -> str:
            """Create a text file, or replace all of its content."""
            from chargehand.workspace.editing import write_file

            return await _change(context, self.toolchain, write_file, path, content)

        async def shell(context: ToolContext, command: str) -> ToolOutput:
            """Run a shell command in the project's folder. Changes to files are kept. There is no network or git."""
            return await self.run(context, command)

        readers = [replace(each, function=_in_copy(each.function)) for each in files(self.root).tools]
        functions: dict[str, Callable[..., Any]] = {
            "grep": grep,
            "edit_file": edit_file,
            "write_file": write_file,
            SHELL_TOOL: shell,
        }
        # They change nothing but the task's own copy, so there is nothing to approve, to undo, or not to repeat.
        return (*readers, *(Builtin(each, name=name, effect="read") for name, each in functions.items()))

    async def run(self, context: ToolContext, command: str, hidden: Sequence[Path] = ()) -> ToolOutput:
        """Does what `shell` does. The command can't see the `hidden` paths of the toolchain."""
        from chargehand.workspace.sandbox import command_output, run_command

        session: WorkspaceSession = context.session
        result = await run_command(
            command,
            session.directory,
            root=session.history.root,
            scope=session.reads,
            timeout=self.timeout,
            toolchain=self.toolchain,
            hidden=hidden,
            confined=session.confined,
            unobserved=session.checkout.unobserved,
        )
        session.note_command(command, result.exit_code)
        try:
            await session.record()
        except ToolError as error:
            ending = (context.redact or str)(result.output)[-_REFUSED_OUTPUT_CHARS:]
            raise ToolError(f"{error} {result.status} The output ended:\n{ending}") from None
        return command_output(result, context.style, context.redact or str)


def workspace(
    root: str | PathLike[str] = ".",
    *,
    check: str | None = None,
    max_fixes: int = 3,
    timeout: float | str = 300,
    toolchain: Sequence[str | PathLike[str]] = (),
) -> Workspace:
    """Gives each of a worker's tasks its own copy of `root`, and tools to read, edit and run it.

    Args:
        check: A command that must succeed on the merged changes.
        max_fixes: How many tasks may be added to resolve conflicts and to make the check pass.
        timeout: For one command, and for the check.
        toolchain: More folders that commands may read.
    """
    if check is not None and (not isinstance(check, str) or not check.strip() or "\0" in check):
        raise ConfigError(f'check must be a command, such as "pytest -q", not {check!r}.')
    if not isinstance(toolchain, list | tuple):
        raise ConfigError(f"toolchain must be a list of folders, not {toolchain!r}.")
    folders = tuple(root_of("toolchain", each) for each in toolchain)
    limits = count("max_fixes", max_fixes, least=0), seconds("timeout", timeout)
    return Workspace(root_of("workspace", root), check or "", *limits, folders)


def workspace_of(tools: Any) -> Workspace | None:
    """The workspace that some of these tools belong to."""
    return next((found for each in tools if isinstance(found := getattr(each, "environment", None), Workspace)), None)


def _in_copy(function: Callable[..., ToolOutput]) -> Callable[..., ToolOutput]:
    """One of the `files` tools, pointed at the task's copy."""

    @wraps(function)
    def read(context: ToolContext, **arguments: Any) -> ToolOutput:
        from chargehand.workspace.editing import read_source

        session: WorkspaceSession = context.session
        arguments |= {name: _relative(session, arguments[name]) for name in ("path", "folder") if name in arguments}
        if function.__name__ == "read_file":
            # A document's text, as `files` would give it for HTML or JSON, could not be matched by an edit.
            path, page = arguments["path"], arguments.get("page", 1)
            if source := read_source(session.directory, session.reads, path, page, context.style, _secrets(context)):
                return source
        # An index of the copy is of no use once the copy is gone, so it is kept beside it.
        cache = str(session.directory.parent / "cache")
        return function(replace(context, folder=str(session.directory), scope=session.reads, cache=cache), **arguments)

    return read


async def _change(
    context: ToolContext, toolchain: Sequence[Path], change: Callable[..., str], asked: str, *texts: str
) -> str:
    from chargehand.workspace.editing import resolve
    from chargehand.workspace.sandbox import is_toolchain

    session: WorkspaceSession = context.session
    # A link is followed first, since it is the file behind it that would change.
    if not session.may_write(path := resolve(session.directory, (), _relative(session, asked))):
        raise ToolError(session.refusal([path]))
    if await asyncio.to_thread(is_toolchain, path, session.directory, session.history.root, toolchain):
        # The check would pass without having seen the change.
        raise ToolError(
            f'"{asked}" is part of the installed toolchain, which is read-only. Change the project instead.'
        )
    said = await asyncio.to_thread(change, session.directory, session.reads, path, *texts, _secrets(context))
    await session.record(path)
    return said


def _relative(session: "WorkspaceSession", asked: str) -> str:
    """Commands see the copy at the user's path, so their output names files by it."""
    root = str(session.history.root)
    return (asked.removeprefix(root).lstrip("/") or ".") if f"{asked}/".startswith(f"{root}/") else asked


def _secrets(context: ToolContext) -> "Placeholders":
    from chargehand.workspace.edits import Placeholders

    return Placeholders(context.redact.replace) if context.redact else Placeholders()
