"""The files that a skill's script is given, and the writing back of those that it makes."""

import os
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from chargehand.contracts.commands import Write
from chargehand.contracts.errors import ChargehandError
from chargehand.contracts.tools import LoadedSkill, ToolError
from chargehand.tools.filesystem import WriteTool
from chargehand.tools.skills.context import SkillContext
from chargehand.tools.skills.rules import allows, allows_script_to_write, refusal
from chargehand.tools.skills.scripts import MAX_OUTPUT_BYTES, ScriptRun
from chargehand.workspace.edits import file_key
from chargehand.workspace.paging import some_of
from chargehand.workspace.scope import FileEntry, ScopedTree, printable
from chargehand.workspace.write import FileChange, prepare_change, replace_file, undo

_MAX_REPORTED = 40


class TaskFiles:
    """A task's files around one run of a script. Every method blocks."""

    def __init__(self, context: SkillContext) -> None:
        self._context = context
        self._reader = context.tools.get("read_file") if context.folder else None
        self._writer = tool if isinstance(tool := context.tools.get("write_file"), WriteTool) else None
        self._folder = Path(os.path.realpath(context.folder)) if context.folder else None
        self._stamps: dict[str, str] = {}
        self.writes: list[Write] = []
        self.receipts: list[dict[str, Any]] = []
        self.lost: list[str] = []
        """A line about each file that was not kept."""

    def inputs(self) -> dict[str, FileEntry]:
        """The files in the task's scope and those that it has written, by their paths in the working folder."""
        context, found = self._context, dict[str, FileEntry]()
        if self._reader is not None and self._folder is not None:
            reader, folder = self._reader, self._folder
            # A skill's own script reads what it is for, so only a rule that disallows a path holds it back.
            rules = [LoadedSkill(each.name, None, each.disallowed) for each in context.skills if each.disallowed]
            for entry in ScopedTree(folder, context.scope).walk():
                if not entry.problem and all(allows(each, reader, {"path": entry.path}, folder) for each in rules):
                    found[entry.path] = entry
        if self._writer is not None and context.written:
            for entry in ScopedTree(self._writer.root, ()).walk():
                if file_key(entry.real) in context.written and not entry.problem:
                    inside = self._folder is not None and Path(entry.real).is_relative_to(self._folder)
                    if inside:
                        found[os.path.relpath(entry.real, self._folder)] = entry
                    if not inside or self._root() != self._folder:
                        found[entry.path] = entry
        self._stamps = {each.real: each.stamp for each in found.values()}
        return found

    def keep(self, run: ScriptRun) -> list[str]:
        """Writes what the script made, and returns a line about each file. A short text that is not kept is shown."""
        kept, lost, room = [], self.lost, self._context.style.page_chars
        for path, data in run.made.items():
            try:
                if run.result.exit_code:
                    raise ToolError("the script failed, and may have left it half written.")
                kept.append(f"{self._write(path, data)} ({len(data):,} bytes)")
            except ToolError as error:
                lost.append(f'"{printable(path)}" was NOT kept: {error}')
                with suppress(UnicodeDecodeError):
                    if 0 < len(data) <= room and b"\0" not in data:
                        lost[-1] += f" It held:\n{data.decode()}"
                        room -= len(data)
        lost += [f'"{printable(path)}/" was NOT kept: hidden folders are never written.' for path in run.hidden]
        lines = [f"Wrote {some_of(kept, _MAX_REPORTED)}."] if kept else []
        lines += lost[:_MAX_REPORTED]
        if len(lost) > _MAX_REPORTED:
            lines.append(f"{len(lost) - _MAX_REPORTED:,} more files were not kept.")
        if run.deleted:
            lines.append(f"A script can't delete the task's files, so these remain: {some_of(run.deleted)}.")
        return lines

    def _root(self) -> Path:
        assert self._writer is not None
        return Path(os.path.realpath(self._writer.root))

    def _write(self, path: str, data: bytes) -> str:
        context, writer = self._context, self._writer
        if writer is None:
            raise ToolError(
                "this task has no write_file tool, so it may not write. Say in your answer that the file was not "
                "saved, and that the worker needs `write_file` or `workspace` to save it."
            )
        if self._folder is not None and (beside := self._folder / path).is_relative_to(self._root()):
            path = beside.relative_to(self._root()).as_posix()
        for skill in context.skills:
            if not allows_script_to_write(skill, writer, path, self._folder):
                raise refusal(skill, "writing it")
        if not all(context.writes):
            raise ToolError("this task's `writes` allow no change.")
        # A model may have written `writes`, and the outermost group can reveal hidden files.
        place = prepare_change(writer.root, ((".",), *context.writes), path, "", MAX_OUTPUT_BYTES)
        change = FileChange(place.root, place.folders, place.name, data)
        key = file_key(change.real)

        def unless_changed(former: bytes | None, changed: float) -> bytes:
            if former not in (None, data) and self._has_changed(change, former, changed):
                cause = f'"{change.path}" was changed by someone else, so it was not replaced. Run the script again.'
                self.writes.append(Write(key, refusal=cause))
                raise ToolError(cause)
            return data

        self.receipts.append(replace_file(change, unless_changed)[0] | {"sha256": sha256(data).hexdigest()})
        self.writes.append(Write(key, context.placeholders.version(data)))
        return change.path

    def _has_changed(self, change: FileChange, former: bytes | None, changed: float) -> bool:
        """Whether the file has content that neither the script nor its task has seen."""
        context = self._context
        if stamp := self._stamps.get(str(change.real)):
            status = change.real.stat()
            return stamp != f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        own = context.written.get(file_key(change.real))
        return changed >= context.began and context.placeholders.version(former) != own


def undo_writes(root: Path, receipts: Iterable[dict[str, Any]]) -> None:
    """Puts back every file that a script's run wrote. Raises ChargehandError for those that have changed since."""
    failures = []
    for receipt in reversed(list(receipts)):
        try:
            undo(prepare_change(root, (), receipt["wrote"], "", 0), receipt)
        except ChargehandError as error:
            failures.append(str(error))
    if failures:
        raise ChargehandError(" ".join(failures))
