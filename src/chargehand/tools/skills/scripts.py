"""Runs a skill's script in the sandbox, on copies of the files that its task may read, and finds what it changed."""

import asyncio
import os
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from chargehand.contracts.tools import ToolError
from chargehand.tools.skills.skill import Skill
from chargehand.workspace.bubblewrap import Sandbox
from chargehand.workspace.sandbox import CommandResult, project_sandbox, run_in_sandbox
from chargehand.workspace.scope import FileEntry, describe_os_error, is_hidden
from chargehand.workspace.scratch import ScratchFolder, open_folders, sweep, uninterrupted
from chargehand.workspace.toolchain import find_toolchain

WORKING_FOLDER = Path("/task")
SCRIPT_SECONDS = 300.0
MAX_INPUT_FILES, MAX_COPIED_BYTES = 20_000, 1_000_000_000
MAX_OUTPUT_FILES, MAX_OUTPUT_BYTES = 1000, 50_000_000
_MOUNTED_FROM_BYTES, _MAX_MOUNTS = 10_000_000, 200
"""A larger file is shown read-only where it is, which saves the copy."""


@dataclass
class ScriptRun:
    result: CommandResult
    made: dict[str, bytes] = field(default_factory=dict)
    """The content of each file that the script made or changed, by its path in the working folder."""
    deleted: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    """The hidden folders that it made, which are not looked into."""


async def run_script(skill: Skill, command: Sequence[str], inputs: Mapping[str, FileEntry], cache: Path) -> ScriptRun:
    """Runs `command` in a folder that holds `inputs`, by their paths there. Nothing outside it changes."""
    await asyncio.to_thread(sweep, cache)
    scratch = ScratchFolder(cache)
    try:
        folder = _WorkingFolder(scratch.path / "task")
        sandbox = await uninterrupted(lambda: folder.fill(skill, inputs))
        result = await run_in_sandbox(sandbox, *command, timeout=SCRIPT_SECONDS)
        # What a script leaves when it is killed may be half written.
        return ScriptRun(result) if result.exit_code is None else await uninterrupted(lambda: folder.changes(result))
    finally:
        await uninterrupted(scratch.remove)


class _WorkingFolder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._mounted: set[str] = set()
        self._hidden: list[str] = []

    def fill(self, skill: Skill, inputs: Mapping[str, FileEntry]) -> Sandbox:
        largest = sorted(inputs, key=lambda path: -inputs[path].size)[:_MAX_MOUNTS]
        self._mounted = {path for path in largest if inputs[path].size > _MOUNTED_FROM_BYTES}
        copied = {path: each for path, each in inputs.items() if path not in self._mounted}
        if len(inputs) > MAX_INPUT_FILES or sum(each.size for each in copied.values()) > MAX_COPIED_BYTES:
            raise ToolError(
                f"The script was not run, because this task may read over {MAX_INPUT_FILES:,} files or "
                f"{MAX_COPIED_BYTES // 10**9} GB. The task needs a narrower `scope`."
            )
        self._path.mkdir()
        sandbox = project_sandbox(self._path, find_toolchain(WORKING_FOLDER))
        for path, each in copied.items():
            self._copy(path, each)
        for path in self._mounted:
            (self._path / path).parent.mkdir(parents=True, exist_ok=True)
        # Some scripts expect to be started in their skill's folder, and others among the user's files.
        for name in {each.path.partition("/")[0] for each in skill.files() if "/" in each.path}:
            if not os.path.lexists(self._path / name):
                os.symlink(skill.place / name, self._path / name)
        mounts = {WORKING_FOLDER / path: Path(inputs[path].real) for path in self._mounted}
        return replace(
            sandbox,
            readable={**sandbox.readable, **mounts, skill.root_place: skill.root},
            hidden=(*sandbox.hidden, *skill.credentials()),
            variables={**sandbox.variables, **skill.variables(skill.root_place)},
        )

    def changes(self, result: CommandResult) -> ScriptRun:
        open_folders(self._path)
        found = dict(self._files())
        made = [path for path, status in found.items() if _stamp(status) != self._stamps.get(path)]
        if len(made) > MAX_OUTPUT_FILES or sum(found[path].st_size for path in made) > MAX_OUTPUT_BYTES:
            raise ToolError(
                f"The script wrote over {MAX_OUTPUT_FILES:,} files or {MAX_OUTPUT_BYTES // 10**6} MB, so none of "
                f"them was kept. Put scratch in /tmp. {result.status}"
            )
        for path in made:
            (self._path / path).chmod(stat.S_IRUSR)
        contents = {path: (self._path / path).read_bytes() for path in sorted(made)}
        return ScriptRun(result, contents, sorted(self._stamps.keys() - found.keys()), sorted(self._hidden))

    def _copy(self, path: str, source: FileEntry) -> None:
        target = self._path / path
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.real, target)
            status = os.stat(source.real)
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
        except OSError as error:
            # A script that found fewer files than there are would give a wrong total with no sign of it.
            cause = f'"{path}" can\'t be copied for it: {describe_os_error(error)}'
            raise ToolError(f"The script was not run, because {cause}.") from None
        self._stamps[path] = _stamp(target.lstat())

    def _files(self) -> Iterator[tuple[str, os.stat_result]]:
        """The regular files. A link is never followed, since outside the sandbox it would lead anywhere."""
        given = {name for path in self._stamps for name in path.split("/")}
        for parent, folders, names in os.walk(self._path):
            hidden = {each for each in folders if each not in given and is_hidden(each)}
            folders[:] = [each for each in folders if each not in hidden]
            self._hidden += [os.path.relpath(Path(parent, each), self._path) for each in hidden if "cache" not in each]
            for name in names:
                path = os.path.relpath(real := os.path.join(parent, name), self._path)
                if stat.S_ISREG((status := os.lstat(real)).st_mode) and path not in self._mounted:
                    yield path, status


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns
