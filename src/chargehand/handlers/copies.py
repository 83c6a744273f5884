"""Shows the earlier tasks' changes to a task that has no workspace, by making its calls in a copy of its folder.

Calls that only read share a copy. A function may write, so it gets its own, and what it changes joins the patch.
"""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec

from chargehand.agent.context import RunContext
from chargehand.agent.roles.worker import FOLDER_TOOLS
from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.changes import WORKSPACE
from chargehand.contracts.errors import Failure
from chargehand.contracts.tools import Scope, ToolError
from chargehand.handlers.shared_folders import SharedFolders
from chargehand.handlers.workspace import history_of, open_session
from chargehand.tools.environment import EnvironmentContext
from chargehand.tools.filesystem import WriteTool
from chargehand.tools.workspace import workspace_of
from chargehand.workspace.scope import ScopedTree
from chargehand.workspace.scratch import ScratchFolder, sweep
from chargehand.workspace.snapshots import Snapshot

Handler = Callable[[RunContext, Any], Awaitable[e.CallEvent]]
_NOT_SHARED = (".git", "__pycache__")
"""A commit from the copy would land in the user's repository, and the user's bytecode is that of the old files."""


@dataclass
class _ReadersCopy:
    folder: Path | None
    """None if no change is in the reader's folder, which it can then read itself."""
    changed: Collection[Path] = ()
    """Relative to the reader's folder."""
    completed: set[tuple[Scope, str]] = field(default_factory=set)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


async def execute_after_changes(run_ctx: RunContext, command: c.Call, handler: Handler) -> e.CallEvent:
    """Carries out a command of a task that comes after changes, in a copy that has them if it reads files."""
    own = run_ctx.compiled.folder_of(run_ctx.member(job := command.job))
    if own is None or not _uses_folder(run_ctx, command):
        return await handler(run_ctx, command)
    try:
        if isinstance(command, c.CallFunction):
            return await _call_function(run_ctx, command, handler, own.resolve())
        async with _readers_copy(run_ctx, job, own.resolve()) as copy:
            if copy.folder is None or _reads_to_overwrite(run_ctx, command, copy):
                return await handler(run_ctx, command)
            event = await handler(_in_folder(run_ctx, copy.folder), command)
    except ToolError as error:
        return e.CallFailed(job.task, command.call, Failure("error", run_ctx.redact_error(str(error))))
    # The journal names the user's folder, since the copy is soon gone.
    return msgspec.structs.replace(event, folder=str(own)) if getattr(event, "folder", "") else event


def _uses_folder(run_ctx: RunContext, command: c.Call) -> bool:
    member = run_ctx.member(command.job)
    if isinstance(command, c.Expand):
        return command.spread.over == "files"
    if isinstance(command, c.CallTool):
        tool = member.tool(command.tool)
        takes_path = tool.name in FOLDER_TOOLS or "path" in (tool.scope or {}).values()
        return tool.effect == "read" and tool.environment is None and takes_path
    if isinstance(command, c.BuildPrompt | c.CallModel):
        return member.folder is not None and workspace_of(member.tools.values()) is None
    return isinstance(command, c.CallFunction)


def _in_folder(run_ctx: RunContext, folder: Path) -> RunContext:
    return replace(run_ctx, compiled=replace(run_ctx.compiled, folder=folder))


def _reads_to_overwrite(run_ctx: RunContext, command: c.Call, copy: _ReadersCopy) -> bool:
    """`write_file` acts on the user's folder, and replaces only what was read there."""
    tools = run_ctx.member(command.job).tools.values()
    if not isinstance(command, c.CallTool) or command.tool != "read_file":
        return False
    asked = Path(run_ctx.values.get(command.arguments)["path"]).name
    return any(isinstance(each, WriteTool) for each in tools) and not any(each.name in asked for each in copy.changed)


@asynccontextmanager
async def _readers_copy(run_ctx: RunContext, job: c.Job, own: Path) -> AsyncIterator[_ReadersCopy]:
    assert job.workspace is not None
    snapshots, shared = job.workspace.snapshots, run_ctx.shared_folders
    assert isinstance(shared, SharedFolders)

    async def fill(scratch: Path) -> _ReadersCopy:
        history = await history_of(run_ctx, job).open()
        tree = (await history.merge(snapshots)).tree
        if not (changed := _within(own, history.root, await history.repository.differences(history.base.tree, tree))):
            return _ReadersCopy(None)
        files = (await history.checkout(scratch, tree)).files
        if own.is_relative_to(history.root):
            return _ReadersCopy(files / own.relative_to(history.root), changed)
        (place := scratch / "outer" / history.root.relative_to(own)).parent.mkdir(parents=True)
        files.rename(place)
        return _ReadersCopy(scratch / "outer", changed)

    async with shared.use((run_ctx.values.run, snapshots, own), fill) as copy:
        async with copy.lock:
            # Once for each packet, since an earlier task may have written to the user's folder.
            if copy.folder and (key := (run_ctx.exact.packets_scope(job), job.packets[-1])) not in copy.completed:
                await asyncio.to_thread(_copy_other_files, own, copy.folder, key[0], copy.changed)
                copy.completed.add(key)
        yield copy


def _within(folder: Path, root: Path, paths: Collection[str]) -> set[Path]:
    """Those of these paths from `root` that are in `folder`, relative to it."""
    return {full.relative_to(folder) for each in paths if (full := root / each).is_relative_to(folder)}


def _copy_other_files(own: Path, copy: Path, scope: Scope, changed: Collection[Path]) -> None:
    """Adds the files that a reader may see and the workspace lacks, such as an ignored one that its scope names."""
    if not os.path.lexists(copy):
        copy.mkdir(parents=True)
    if copy.resolve() != copy:
        raise ToolError(f"An earlier task has replaced {own} with a link, which is not followed.")
    for path in map(Path, ScopedTree(own, scope).survey().paths if own.is_dir() else ()):
        with suppress(OSError):
            if path not in changed and not os.path.lexists(target := copy / path) and target.resolve() == target:
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(own / path, target)


async def _call_function(run_ctx: RunContext, command: c.CallFunction, handler: Handler, own: Path) -> e.CallEvent:
    """What is no part of the workspace, such as ignored files, the function reads and writes in the user's folder."""
    job, history = command.job, history_of(run_ctx, command.job)
    assert job.workspace is not None
    assert run_ctx.cache is not None
    root = history.root
    snapshots = history.lineage(job.workspace.snapshots).values()
    if not _within(own, root, [path for each in snapshots for path in _changed_paths(each)]):
        return await handler(run_ctx, command)
    await asyncio.to_thread(sweep, cache := Path(run_ctx.cache))
    scratch = ScratchFolder(cache)
    try:
        # The store is often inside the user's repository, which git would find and report on in place of the copy.
        (scratch.path / ".git").write_text("gitdir: none\n")
        context = EnvironmentContext(id=job.task, task_id=job.task, directory=scratch.path)
        session = await open_session(run_ctx, job, context)
        start, files = session.snapshot.tree, session.directory
        deleted = map(Path, _changed_paths(session.snapshot))
        pairs = await asyncio.to_thread(list, _folder_pairs(files, root))
        if own.is_relative_to(root):
            folder = files / own.relative_to(root)
        else:
            folder, inner = scratch.path / "outer", root.relative_to(own)
            (folder / inner).parent.mkdir(parents=True)
            (folder / inner).symlink_to(files)
            pairs += [(folder / each, own / each) for each in inner.parents]
        gone = {files / each for path in deleted for each in (path, *path.parents)}
        links = await asyncio.to_thread(_link_other_files, pairs, gone)
        session.checkout.unwatched.update(str(each.relative_to(files)) for each in links if files in each.parents)
        event = await handler(_in_folder(run_ctx, folder), command)
        if not isinstance(event, e.FunctionReturned):
            return event
        await session.record()
        listed = await session.history.repository.git("ls-tree", "-rtz", "--name-only", session.snapshot.tree)
        kept = {files / os.fsdecode(each) for each in listed.split(b"\0")}
        await asyncio.to_thread(_move_other_files, pairs, kept, links)
    finally:
        await asyncio.shield(asyncio.to_thread(scratch.remove))
    if session.snapshot.tree == start:
        return event
    saved = run_ctx.values.put(msgspec.to_builtins(session.snapshot))
    return msgspec.structs.replace(event, environment=c.EnvironmentState(WORKSPACE, job.task, saved, command.call))


def _changed_paths(snapshot: Snapshot) -> list[str]:
    return [os.fsdecode(unquote_to_bytes(each)) for each in snapshot.files]


def _folder_pairs(copy: Path, root: Path) -> Iterator[tuple[Path, Path]]:
    """Each folder of the copy that the user has too, with the user's."""
    for folder, _, _ in os.walk(copy):
        if (theirs := root / Path(folder).relative_to(copy)).is_dir():
            yield Path(folder), theirs


def _link_other_files(pairs: list[tuple[Path, Path]], deleted: Collection[Path]) -> set[Path]:
    links = set()
    for ours, theirs in pairs:
        for name in set(os.listdir(theirs)).difference(os.listdir(ours), _NOT_SHARED):
            if (link := ours / name) not in deleted:
                link.symlink_to(theirs / name)
                links.add(link)
    return links


def _move_other_files(pairs: list[tuple[Path, Path]], kept: Collection[Path], links: Collection[Path]) -> None:
    """Moves what a function has made, and the patch won't have, to the user's folder."""
    for ours, theirs in pairs:
        for path in ours.iterdir() if ours.is_dir() else ():
            made = path not in kept and path.name not in _NOT_SHARED and not path.is_symlink()
            if made and ((path in links and path.is_file()) or not os.path.lexists(theirs / path.name)):
                shutil.move(path, theirs / path.name)
