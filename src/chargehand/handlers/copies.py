"""Shows the earlier tasks' changes to a task that has no workspace, by making its calls in a copy of its folder.

Calls that only read share a copy. A call that may write gets its own, and what it changes joins the patch.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from chargehand.agent.context import RunContext
from chargehand.agent.messages import size_of
from chargehand.agent.roles.worker import FOLDER_TOOLS
from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.changes import WORKSPACE
from chargehand.contracts.errors import Failure
from chargehand.contracts.messages import Message
from chargehand.contracts.policies import RUN_SKILL_TOOL
from chargehand.contracts.tools import ToolError, error_result
from chargehand.handlers import batch
from chargehand.handlers.shared_folders import SharedFolders
from chargehand.handlers.workspace import history_of, open_session
from chargehand.process.callables import is_async
from chargehand.process.python_path import imports_from_copies
from chargehand.tools.environment import EnvironmentContext
from chargehand.tools.filesystem import WriteTool
from chargehand.tools.git import DiffTool
from chargehand.tools.workspace import workspace_of
from chargehand.workspace.edits import file_key
from chargehand.workspace.mirror import Mirror
from chargehand.workspace.repository import split_paths
from chargehand.workspace.scratch import scratch_folder, uninterrupted
from chargehand.workspace.session import WorkspaceSession

Handler = Callable[[RunContext, Any], Awaitable[e.CallEvent]]
Returned = TypeVar("Returned", e.FunctionReturned, e.ToolReturned)


async def execute_after_changes(run_ctx: RunContext, command: c.Call, handler: Handler) -> e.CallEvent:
    """Carries out a command of a task that comes after changes, in a copy that has them if it uses files."""
    member = run_ctx.member(command.job)
    if isinstance(command, c.CallTool):
        in_session = member.tool(command.tool).environment is not None
    else:
        in_session = not isinstance(command, c.Expand) and workspace_of(member.tools.values()) is not None
    if in_session:
        return await handler(run_ctx, command)
    try:
        return await _CallAfterChanges(run_ctx, command, handler).make()
    except ToolError as error:
        return e.CallFailed(command.job.task, command.call, Failure("error", run_ctx.redact_error(str(error))))


@dataclass
class _SharedCopy:
    mirror: Mirror
    done: set[object] = field(default_factory=set)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def once(self, key: object, addition: Callable[[], None]) -> None:
        async with self.lock:
            if key not in self.done:
                await uninterrupted(addition)
                self.done.add(key)


class _CallAfterChanges:
    def __init__(self, run_ctx: RunContext, command: c.Call, handler: Handler) -> None:
        assert command.job.workspace is not None
        self.run_ctx, self.command, self.handler, self.job = run_ctx, command, handler, command.job
        self.member, self.snapshots = run_ctx.member(command.job), command.job.workspace.snapshots
        self.history = history_of(run_ctx, command.job)
        self.folder = folder.resolve() if (folder := run_ctx.compiled.folder_of(self.member)) else None
        writers = {name: each for name, each in self.member.tools.items() if isinstance(each, WriteTool)}
        self.writers = {name: each for name, each in writers.items() if self._overlaps(each.root.resolve())}
        """The tools that can write to the workspace's folder."""
        if workspace_of(self.member.tools.values()):  # Its session alone may change its files.
            self.writers = {}

    @cached_property
    def changed(self) -> set[Path]:
        return self.history.changed_paths(self.snapshots)

    def make(self) -> Awaitable[e.CallEvent]:
        command = self.command
        if isinstance(command, c.CallFunction) and self.folder and self._overlaps(self.folder):
            return self._call_function(command, self.folder)
        if isinstance(command, c.CallTool):
            return self._call_tool(command)
        lists = isinstance(command, c.Expand) and command.spread.over == "files"
        prompts = isinstance(command, c.BuildPrompt | c.CallModel) and self.member.folder is not None
        return self._read() if lists or prompts else self._unchanged()

    def _unchanged(self) -> Awaitable[e.CallEvent]:
        return self.handler(self.run_ctx, self.command)

    async def _call_tool(self, command: c.CallTool) -> e.CallEvent:
        """A file that the patch can't have, such as an ignored one, is written in the user's folder and read there."""
        tool = self.member.tool(command.tool)
        if isinstance(tool, DiffTool):
            return await self._diff((self.run_ctx.compiled.folder or tool.root).resolve())
        if writer := self.writers.get("write_file" if command.tool == RUN_SKILL_TOOL else command.tool):
            tracked = await self._tracks(writer.root, command if writer is tool else None)
            return await (self._write(command, writer.root.resolve()) if tracked else self._unchanged())
        if self.writers and self.folder and command.tool == "read_file":
            tracked = await self._tracks(self.folder, command)
            return await (self._read(always=True) if tracked else self._unchanged())
        takes_path = tool.name in FOLDER_TOOLS or "path" in (tool.scope or {}).values()
        reads = command.tool == RUN_SKILL_TOOL or (tool.effect == "read" and takes_path)
        return await (self._read() if reads else self._unchanged())

    async def _tracks(self, folder: Path, command: c.CallTool | None) -> bool:
        """Whether the patch can have the file that the call names or, with no call, the files of the folder."""
        asked = self.run_ctx.values.get(command.arguments).get("path", "") if command else ""
        path = Path(os.path.realpath(folder / str(asked).replace("\0", "")))
        if not path.is_relative_to(self.history.root):
            return False
        async with self._shared_copy() as copy:
            return await copy.mirror.tracks(path)

    async def _read(self, *, always: bool = False) -> e.CallEvent:
        if (folder := self.folder) is None or not (always or any(folder in each.parents for each in self.changed)):
            return await self._unchanged()
        async with self._shared_copy() as copy:
            scope = self.run_ctx.exact.packets_scope(self.job)
            # Once for each packet, since an earlier task may have written to the user's folder.
            await copy.once((folder, scope, self.job.packets[-1]), lambda: copy.mirror.copy_other_files(folder, scope))
            event = await self.handler(self._in_mirror(copy.mirror, folder), self.command)
        # The journal names the user's folder, since the copy is soon gone.
        own = self.run_ctx.compiled.folder_of(self.member)
        return msgspec.structs.replace(event, folder=str(own)) if getattr(event, "folder", "") else event

    async def _diff(self, folder: Path) -> e.CallEvent:
        if not self._overlaps(folder):
            return await self._unchanged()
        async with self._shared_copy() as copy:
            await copy.once(folder, lambda: copy.mirror.add_repository(folder))
            if not copy.mirror.has_repository(folder):
                return await self._unchanged()
            return await self.handler(self._in_mirror(copy.mirror, folder), self.command)

    async def _write(self, command: c.CallTool, folder: Path) -> e.CallEvent:
        async with self._own_copy(folder) as (session, mirror):
            if (own := self.folder) and command.tool == RUN_SKILL_TOOL:
                await uninterrupted(lambda: mirror.copy_other_files(own, self.run_ctx.exact.packets_scope(self.job)))
                session.checkout.unwatched.update(await session.checkout.changed_paths())
            # The copy's files are all newer than the task, and nobody else can have changed them.
            event = await self.handler(self._in_mirror(mirror, own), msgspec.structs.replace(command, began=0.0))
            if not isinstance(event, e.ToolReturned) or event.ending != "returned":
                return event
            keys = {each.file for each in (event.write, *event.writes) if each and not each.refusal}
            try:
                await session.record(*await asyncio.to_thread(_files_with_keys, session.directory, keys))
            except ToolError as error:
                cause = self.run_ctx.redact_error(str(error))
                result = self.run_ctx.values.put(message := Message("tool", error_result(cause)))
                return e.ToolReturned(self.job.task, command.call, result, size_of(message), "refused", refusal=cause)
            return self._with_snapshot(event, session)

    async def _call_function(self, command: c.CallFunction, folder: Path) -> e.CallEvent:
        """What is no part of the workspace, such as an ignored file, it reads and writes in the user's folder."""
        assert self.member.function is not None
        outer, in_process = min(folder, self.history.root), self.member.thread or is_async(self.member.function)
        with batch.reservation(self.run_ctx, command):
            async with self._own_copy(folder) as (session, mirror):
                run_ctx, start = self._in_mirror(mirror, folder), session.snapshot.tree
                await uninterrupted(lambda: mirror.link_other_files(outer))
                await uninterrupted(lambda: mirror.add_repository(self.history.root))
                with imports_from_copies() if in_process else nullcontext():
                    event = await self.handler(run_ctx, command)
                if not isinstance(event, e.FunctionReturned):
                    return event
                await session.record()
                listed = await session.history.repository.git("ls-tree", "-rtz", "--name-only", session.snapshot.tree)
                await uninterrupted(lambda: mirror.move_other_files(outer, split_paths(listed)))
                return event if session.snapshot.tree == start else self._with_snapshot(event, session)

    @asynccontextmanager
    async def _shared_copy(self) -> AsyncIterator[_SharedCopy]:
        async def fill(scratch: Path) -> _SharedCopy:
            history = await self.history.open()
            checkout = await history.checkout(scratch, (await history.merge(self.snapshots)).tree)
            return _SharedCopy(Mirror(checkout, history.root, self.changed))

        shared: SharedFolders = self.run_ctx.shared_folders
        async with shared.use((self.run_ctx.values.run, self.snapshots), fill) as copy:
            yield copy

    @asynccontextmanager
    async def _own_copy(self, folder: Path) -> AsyncIterator[tuple[WorkspaceSession, Mirror]]:
        assert self.run_ctx.cache is not None
        async with scratch_folder(Path(self.run_ctx.cache)) as scratch:
            context = EnvironmentContext(id=self.job.task, task_id=self.job.task, directory=scratch)
            session = await open_session(self.run_ctx, self.job, context)
            mirror = Mirror(session.checkout, self.history.root, self.changed)
            session.writes_folder = mirror.place(folder)
            yield session, mirror

    def _in_mirror(self, mirror: Mirror, folder: Path | None) -> RunContext:
        """A context in which the worker's folder, and those that its tools write to, are in the mirror."""
        compiled = replace(self.run_ctx.compiled, folder=mirror.place(folder) if folder else None)
        if self.writers and isinstance(self.command, c.CallTool):
            moved = {name: each.moved(mirror.place(each.root.resolve())) for name, each in self.writers.items()}
            member = replace(self.member, tools={**self.member.tools, **moved})
            compiled = replace(compiled, members={**compiled.members, member.key: member})
        return replace(self.run_ctx, compiled=compiled)

    def _with_snapshot(self, event: Returned, session: WorkspaceSession) -> Returned:
        saved = self.run_ctx.values.put(msgspec.to_builtins(session.snapshot))
        state = c.EnvironmentState(WORKSPACE, self.job.task, saved, self.command.call)
        return msgspec.structs.replace(event, environment=state)

    def _overlaps(self, folder: Path) -> bool:
        return folder.is_relative_to(self.history.root) or self.history.root.is_relative_to(folder)


def _files_with_keys(folder: Path, keys: Collection[str]) -> list[str]:
    """The files that a call's record of its writes refers to. Git alone would pass over an ignored one."""
    files = (os.path.join(place, name) for place, _, names in os.walk(folder) for name in names)
    return [os.path.relpath(each, folder) for each in files if file_key(each) in keys]
