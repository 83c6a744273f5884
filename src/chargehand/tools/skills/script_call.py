"""One call of `run_skill_script`: its checks, its arguments, and its run in a workspace or on copies of files."""

import asyncio
import os
import re
import shlex
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from chargehand.contracts.changes import SHELL_TOOL
from chargehand.contracts.messages import Passage
from chargehand.contracts.tools import ERROR_PREFIX, ToolError, ToolOutput, error_result
from chargehand.tools.skills.context import ATTACHED, SkillContext, SkillOutput
from chargehand.tools.skills.rules import allows_command, allows_script_to_write, refusal
from chargehand.tools.skills.scripts import run_script
from chargehand.tools.skills.skill import Skill
from chargehand.tools.skills.task_files import TaskFiles
from chargehand.tools.workspace import Workspace
from chargehand.workspace.sandbox import command_output, unavailable
from chargehand.workspace.scope import FileEntry
from chargehand.workspace.scratch import ScratchFolder, uninterrupted

_MAX_ARGUMENT_BYTES = 100_000


async def call_script(
    context: SkillContext,
    skill: Skill,
    script: FileEntry,
    interpreter: list[str],
    arguments: list[str],
    workspace: Workspace | None,
) -> ToolOutput:
    """Runs a script of a loaded skill. Raises ToolError if it may not or can't be run."""
    if "\0" in (line := " ".join(arguments)) or len(line.encode(errors="replace")) > _MAX_ARGUMENT_BYTES:
        raise ToolError(f"The arguments can't have a NUL or over {_MAX_ARGUMENT_BYTES:,} bytes.")
    for other in context.skills:
        # A skill's own scripts are part of it, so its `allowed-tools` need not name them.
        rules = structs.replace(other, allowed=None) if other.name == skill.name else other
        if not allows_command(rules, [interpreter[0], script.path, *arguments]):
            raise refusal(other, f"running {script.path}")
    if cause := await asyncio.to_thread(unavailable):
        raise ToolError(f"The script was not run, because {cause}")
    async with _attached_files(context, arguments) as attached:
        if workspace is not None:
            command = [*interpreter, script.real]
            return await _run_in_workspace(context, workspace, skill, command, arguments, attached)
        command = [*interpreter, os.path.normpath(skill.place / script.path)]
        return await _run_on_copies(context, skill, command, arguments, attached)


@asynccontextmanager
async def _attached_files(context: SkillContext, arguments: list[str]) -> AsyncIterator[dict[str, Path]]:
    """Copies of the attached files that the arguments name, by each path that may stand for one."""
    values = {_split_option(each)[1] for each in arguments}
    if not (names := [name for name in context.attached if values & {name, f"{ATTACHED}/{name}"}]):
        yield {}
        return
    assert context.cache is not None
    scratch = ScratchFolder(Path(context.cache))
    try:
        (folder := scratch.path / ATTACHED).mkdir()
        paths = {name: folder / _file_name(name, at) for at, name in enumerate(names)}
        await uninterrupted(lambda: [path.write_bytes(context.attached[name]()) for name, path in paths.items()])
        yield paths | {f"{ATTACHED}/{name}": path for name, path in paths.items()}
    finally:
        await uninterrupted(scratch.remove)


def _file_name(name: str, number: int) -> str:
    """The name, or one with its suffix if a file can't have it. An `Image` may have been given any name."""
    fits = re.fullmatch(r"[^./\0][^/\0]*", name) and len(name.encode()) < 256
    return name if fits else f"_{number}" + "".join(re.findall(r"\.\w{1,10}\Z", name))


def _split_option(argument: str) -> tuple[str, str]:
    """`--name=` or nothing, and the value."""
    name, equals, value = argument.partition("=")
    return (name + equals, value) if equals and name.startswith("-") else ("", argument)


def _placed(
    arguments: list[str], skill: Skill, root: Path, attached: Mapping[str, object], is_taken: Callable[[str], bool]
) -> list[str]:
    """The arguments, with those that name none of the task's files leading to an attached one or one of the skill."""
    place = root / skill.folder.relative_to(skill.root)
    known = {each.path: place / each.path for each in skill.files()} | dict(attached)
    texts = (_split_option(skill.expand(each).replace(f"{skill.root_place}/", f"{root}/")) for each in arguments)
    return [f"{option}{known[each] if each in known and not is_taken(each) else each}" for option, each in texts]


async def _run_on_copies(
    context: SkillContext, skill: Skill, command: list[str], arguments: list[str], attached: Mapping[str, Path]
) -> ToolOutput:
    assert context.cache is not None
    files = TaskFiles(context)
    inputs = await asyncio.to_thread(files.inputs)
    places = {name: f"{ATTACHED}/{path.name}" for name, path in attached.items()}
    arguments = await asyncio.to_thread(_placed, arguments, skill, skill.root_place, places, inputs.__contains__)
    inputs = {places[name]: FileEntry(places[name], str(path)) for name, path in attached.items()} | inputs
    run = await run_script(skill, [*command, *arguments], inputs, Path(context.cache))
    result = structs.replace(run.result, scoped=bool(context.scope))
    printed, report = (
        command_output(result, context.style, context.redact or str),
        await uninterrupted(lambda: files.keep(run)),
    )
    source = f"{skill.name}/{os.path.basename(command[-1])}"
    passages = [structs.replace(each, source=source) for each in printed.passages]
    # What became of the files comes first, so that it is on the first page of a long output.
    text, quotable = "\n".join([*report, printed.text]), (*(Passage(source, each) for each in report), *passages)
    if context.for_code:  # It reads the output by its lines, and would not notice that a file was lost.
        failed = files.lost or printed.text.startswith(ERROR_PREFIX)
        text, quotable = (error_result(text.replace(ERROR_PREFIX, "", 1)), ()) if failed else (printed.text, quotable)
    return SkillOutput(text, quotable, writes=tuple(files.writes), receipts=tuple(files.receipts))


async def _run_in_workspace(
    context: SkillContext,
    workspace: Workspace,
    skill: Skill,
    command: list[str],
    arguments: list[str],
    attached: Mapping[str, Path],
) -> ToolOutput:
    """Runs the script as `shell` would, so that its changes are the task's own, and part of the run's patch."""
    session, writer = context.session, context.tools.get("write_file") or context.tools.get("edit_file")
    if not session.confined:
        raise ToolError("The script was not run, because this run has no sandbox.")
    if not context.tools.keys() & {"read_file", SHELL_TOOL}:
        raise ToolError("The script was not run, because this task may not read the workspace.")

    def may_write(path: str) -> bool:
        if writer is None:
            return SHELL_TOOL in context.tools
        return all(allows_script_to_write(each, writer, path, workspace.root) for each in context.skills)

    arguments = _placed(arguments, skill, skill.root, attached, lambda path: os.path.lexists(session.directory / path))
    variables = {name: shlex.quote(value) for name, value in skill.variables(skill.root).items()}
    variables["PYTHONPATH"] += '"${PYTHONPATH:+:$PYTHONPATH}"'
    line = " ".join(f"{name}={value}" for name, value in variables.items())
    # The folder above the attached files, since those at the top of a toolchain's folder can configure it.
    readable = (*workspace.toolchain, skill.root, *{each.parents[1] for each in attached.values()})
    line, hidden = f"{line} {shlex.join([*command, *arguments])}", await asyncio.to_thread(skill.credentials)
    session.also_allows = may_write
    try:
        return await replace(workspace, toolchain=readable).run(context, line, hidden)
    finally:
        session.also_allows = None
