"""One task's copy of the repository: runs commands in it, and keeps only the changes that the task may make."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from chargehand.contracts.changes import CommandRun
from chargehand.contracts.tools import Scope, ToolError
from chargehand.workspace.access import describe_scope
from chargehand.workspace.checkout import Checkout
from chargehand.workspace.paging import some_of
from chargehand.workspace.repository import is_file
from chargehand.workspace.scope import ScopeMatcher, printable
from chargehand.workspace.snapshots import History, Snapshot

MAX_CHANGE_BYTES = 50 * 2**20
"""The most that one call may write to files that are not ignored."""


@dataclass
class WorkspaceSession:
    history: History
    checkout: Checkout
    snapshot: Snapshot
    reads: Scope
    writes: Scope
    confined: bool
    conflicts: Sequence[str] = ()
    """The files that conflicted when the task began, which it may change whatever its `writes`."""
    also_allows: Callable[[str], bool] | None = None
    """A further limit on the changes of the current call, such as a skill's."""
    writes_folder: Path | None = None
    """What `writes` is relative to, if not `directory`."""
    _matcher: ScopeMatcher = field(init=False)

    def __post_init__(self) -> None:
        self._matcher = ScopeMatcher(self.directory, self.writes)

    @property
    def directory(self) -> Path:
        return self.checkout.files

    def may_write(self, path: str) -> bool:
        if self.also_allows is not None and not self.also_allows(path):
            return False
        if path in self.conflicts or not self.writes:
            return True
        relative = os.path.relpath(self.directory / path, self.writes_folder or self.directory)
        return not relative.startswith("../") and self._matcher.covers(printable(relative))

    def refusal(self, paths: Sequence[str]) -> str:
        allowed = describe_scope(self.writes).replace("In scope", "It may change") if all(self.writes) else ""
        names = some_of([printable(each) for each in paths])
        return f"This task's `writes` do not allow a change to {names}. {allowed or 'It may change nothing.'}"

    def note_command(self, command: str, exit_code: int | None) -> None:
        commands = dict.fromkeys([*self.snapshot.commands, CommandRun(self.snapshot.task, command, exit_code)])
        self.snapshot = replace(self.snapshot, commands=tuple(commands))

    async def record(self, *written: str) -> None:
        """Takes what a call changed into the snapshot. The `written` files count even if they are ignored.

        Raises ToolError after undoing the changes that are not allowed.
        """
        refused: list[str] = []
        # Undoing a change to a .gitignore can bring more files to light.
        paths = await self.checkout.changed_paths()
        while outside := [each for each in paths if not self.may_write(each)]:
            if set(outside) <= set(refused):
                raise RuntimeError(f"A change could not be undone. {self.refusal(outside)}")
            await self.checkout.undo(outside)
            refused, paths = refused + outside, await self.checkout.changed_paths()
        paths += [
            each for each in written if each not in paths and self.may_write(each) and is_file(self.directory, each)
        ]
        sizes = (os.lstat(self.directory / each).st_size for each in paths if is_file(self.directory, each))
        if sum(sizes) > MAX_CHANGE_BYTES:
            await self.checkout.undo(paths)
            raise ToolError(f"The call wrote over {MAX_CHANGE_BYTES >> 20} MB, which was undone. Put scratch in /tmp.")
        await self.checkout.keep(paths)
        if (tree := self.checkout.tree) != self.snapshot.tree:
            files, open_ = (
                await self.history.versions(tree),
                (each for each in self.snapshot.conflicts if each not in paths),
            )
            self.snapshot = replace(self.snapshot, tree=tree, files=files, conflicts=tuple(open_))
        if refused:
            raise ToolError(f"{self.refusal(refused)} That was undone, and any other changes stand.")
