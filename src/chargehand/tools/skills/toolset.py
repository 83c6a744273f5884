"""The tools that a worker's `skills` give it: `load_skill`, `read_skill_file` and `run_skill_script`."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import structs

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.messages import Passage
from chargehand.contracts.policies import LOAD_SKILL_TOOL, READ_SKILL_TOOL, RUN_SKILL_TOOL
from chargehand.contracts.tools import ToolContext, ToolError, ToolOutput
from chargehand.tools.definition import Tool
from chargehand.tools.filesystem import WriteTool
from chargehand.tools.skills.context import ATTACHED, SkillContext, SkillOutput, SkillTool
from chargehand.tools.skills.rules import describe_rules
from chargehand.tools.skills.skill import PLUGIN_PLACE, Skill, interpreter_of
from chargehand.tools.workspace import Workspace, workspace_of
from chargehand.workspace.paging import some_of
from chargehand.workspace.scope import FileEntry, ScopedTree

_MAX_PATH = 4096


def skill_tools(skills: Sequence[Skill], others: Mapping[str, Tool]) -> list[Tool]:
    """The tools for these skills. `others` are the worker's own, whose limits a script takes on."""
    library = _Library(skills)

    async def load_skill(context: ToolContext, name: str) -> ToolOutput:
        """Get the instructions of one of your skills."""
        return await asyncio.to_thread(library.load, _told(context), name)

    async def read_skill_file(context: ToolContext, skill: str, path: str, page: int = 1) -> ToolOutput:
        """Read a file of a skill that you have loaded, a page at a time."""
        return await asyncio.to_thread(library.read, _told(context), skill, path, page)

    async def run_skill_script(
        context: ToolContext, skill: str, script: str, arguments: tuple[str | int | float, ...] = ()
    ) -> ToolOutput:
        """Run a script of a skill that you have loaded. It starts among the task's files, and has no network.

        What it writes outside that folder, as in /tmp, is gone when it ends.

        Args:
            script: Its path in the skill, such as scripts/convert.py, with no interpreter.
            arguments: One for each word of its command line. No shell reads them.
        """
        return await library.run(_told(context), skill, script, list(map(str, arguments)), workspace)

    def vet(skill: str, script: str, **rest: Any) -> None:
        # Once a call has started, even its refusal counts as untrusted content.
        if found := library.get(skill):
            _script(*library.owner(found, script))

    workspace = workspace_of(others.values())
    # The user chose these files, as they did the worker's instructions.
    tools: list[Tool] = [SkillTool(load_skill, name=LOAD_SKILL_TOOL, effect="read", trusted=True, thread=True)]
    if any(each.has_files for each in skills):
        tools.append(SkillTool(read_skill_file, name=READ_SKILL_TOOL, effect="read", trusted=True, thread=True))
    if any(each.has_scripts for each in skills):
        settings = _script_settings(others)
        tools.append(SkillTool(run_skill_script, name=RUN_SKILL_TOOL, thread=True, vet=vet, **settings))
    if taken := [each.name for each in tools if each.name in others]:
        raise ConfigError(f'the name "{taken[0]}" is kept for `skills`. Rename the tool.')
    return tools


def _script_settings(others: Mapping[str, Tool]) -> dict[str, Any]:
    """A script is trusted as far as the files that it reads, and is guarded and undone as the worker's writes are."""
    reader, writer = others.get("read_file"), others.get("write_file")
    settings: dict[str, Any] = {"effect": "read", "trusted": True if reader is None else not reader.taints or None}
    if workspace := workspace_of(others.values()):
        return settings | {"environment": workspace}
    if not isinstance(writer, WriteTool):
        return settings
    root = writer.root

    def undo(result: Any, **arguments: Any) -> None:
        from chargehand.tools.skills.task_files import undo_writes

        undo_writes(root, result["receipts"])

    settings |= {"effect": "once", "repeatable": True, "trusted": bool(settings["trusted"])}
    return settings | {"approval": writer.approval, "harmless": writer.harmless, "undo": undo}


def _told(context: ToolContext) -> SkillContext:
    assert isinstance(context, SkillContext)
    return context


class _Library:
    """A worker's skills, by name."""

    def __init__(self, skills: Sequence[Skill]) -> None:
        self._skills = {each.name.casefold(): each for each in skills}
        self._skills = {each.folder.name.casefold(): each for each in skills} | self._skills

    def get(self, name: str) -> Skill | None:
        """Skills refer to one another with their plugin's name in front, as in `office:pdf`."""
        name = name.strip().lstrip("/$").casefold()
        return self._skills.get(name) or self._skills.get(name.rpartition(":")[2])

    def owner(self, skill: Skill, asked: str) -> tuple[Skill, str]:
        """The skill that has a file, as `../other/notes.md` is another skill's, and the path from its folder."""
        path = os.path.normpath(skill.relative(asked[: _MAX_PATH + 1]))
        if not path.startswith("../"):
            return skill, path
        named = Path(os.path.normpath(skill.folder / path))
        for other in self._skills.values():
            # Installers link skills into one folder, so a neighbour may really be elsewhere.
            for folder in (other.folder, skill.folder.with_name(other.folder.name)):
                if named.is_relative_to(folder):
                    return other, str(named.relative_to(folder))
        return skill, path

    def load(self, context: SkillContext, name: str) -> SkillOutput:
        skill = self._named(context, name)
        if skill.withheld:
            raise ToolError(f'The skill "{skill.name}" {skill.warning} Tell the user that it was not used.')
        text = skill.instructions_for(context.goal)
        parts = [f'The skill "{skill.name}":', text]
        if paths := [each.path for each in skill.files()]:
            parts.append(f"Its files: {some_of(paths, context.style.listing_entries)}")
        if skill.has_files:
            runs = f" and {RUN_SKILL_TOOL}" if skill.has_scripts else ""
            parts.append(f"The skill's files can be reached only with {READ_SKILL_TOOL}{runs}.")
        if context.attached and skill.has_scripts:
            names = ", ".join(f"{ATTACHED}/{name}" for name in context.attached)
            parts.append(f"To give a script an attached file, pass it as an argument: {names}")
        if rules := describe_rules(skill.loaded):
            parts.append(f"For the rest of this task, the skill limits your other tools. {rules}")
        passage = Passage(f"{skill.name}/SKILL.md", text)
        return SkillOutput("\n\n".join(parts), (passage,), loaded=skill.loaded)

    def read(self, context: SkillContext, name: str, path: str, page: int) -> ToolOutput:
        from chargehand.workspace.attachments import read_with_images
        from chargehand.workspace.documents.load import cache_of
        from chargehand.workspace.editing import read_source

        skill, path = self._loaded(context, name, path.partition("#")[0] or path)
        tree, entry = _file(skill, path)
        path = entry.path
        # A template is wanted as it is written, and not as the text that a browser would show of it.
        output = read_source(tree.root, (), path, page, context.style, context.placeholders) or read_with_images(
            tree, path, page, context.redact or str, cache=cache_of(context), style=context.style
        )
        # These are not the task's files, so they have no part in what the run reports as read or unread.
        passages = tuple(structs.replace(each, source=f"{skill.name}/{each.source}") for each in output.passages)
        text = output.text if context.for_code else output.text.replace(f"[{path}", f"[{skill.name}/{path}")
        return ToolOutput(text, passages, images=output.images)

    async def run(
        self, context: SkillContext, name: str, path: str, arguments: list[str], workspace: Workspace | None
    ) -> ToolOutput:
        from chargehand.tools.skills.script_call import call_script

        skill, path = self._loaded(context, name, path)
        script, interpreter = await asyncio.to_thread(_script, skill, path)
        return await call_script(context, skill, script, interpreter, arguments, workspace)

    def _named(self, context: SkillContext, name: str) -> Skill:
        skill = self.get(name)
        if skill is None or not skill.is_available(context.goal):
            names = {each.name for each in self._skills.values() if each.is_available(context.goal)}
            raise ToolError(f'There is no skill "{name[:200]}". {suggest(name[:200], names)}')
        return skill

    def _loaded(self, context: SkillContext, name: str, asked: str) -> tuple[Skill, str]:
        """The `owner` of a file. Loading a skill brings its limits into force, so nothing of it can be had before."""
        skill, path = self.owner(named := self._named(context, name), asked)
        for needed in (named, skill):
            if all(each.name != needed.name for each in context.skills):
                raise ToolError(f'The skill "{needed.name}" is not loaded. Call {LOAD_SKILL_TOOL} first.')
        return skill, path


def _file(skill: Skill, path: str) -> tuple[ScopedTree, FileEntry]:
    """The file at a path from the skill's folder, and the tree that has it: the skill's, or else its plugin's."""
    shared = skill.plugin is not None and path.startswith("../")
    tree = ScopedTree(skill.root, ()) if shared else skill.tree()
    try:
        entry = tree.find(os.path.relpath(skill.folder / path, skill.root) if shared else path)
    except ToolError:
        paths = [each.path for each in islice(skill.files(), 1000)]
        # Instructions often have a name in another case than the file's, or a script's without its suffix.
        same = [each for each in paths if path.casefold() in (each.casefold(), os.path.splitext(each)[0].casefold())]
        if len(same) == 1:
            return tree, tree.find(same[0])
        hint = suggest(path[:200], paths) if paths else "It has only its instructions."
        if skill.plugin is None and path.startswith(("../", f"{PLUGIN_PLACE}/")):
            hint = "It can use files outside its folder only if the worker's `skills` names the folder of its plugin."
        raise ToolError(f'The skill "{skill.name}" has no file "{path[:200]}". {hint}') from None
    if entry.problem:
        raise ToolError(f'"{entry.path}" of the skill "{skill.name}" can\'t be used: {entry.problem}.')
    return tree, entry


def _script(skill: Skill, path: str) -> tuple[FileEntry, list[str]]:
    """The script, with its path from the skill's folder, and the words that run it."""
    tree, script = _file(skill, path)
    if not (interpreter := interpreter_of(script)):
        scripts = some_of([each.path for each in skill.files() if interpreter_of(each)]) or "none"
        raise ToolError(f'"{script.path}" is not a script. The scripts of "{skill.name}": {scripts}.')
    return replace(script, path=os.path.relpath(tree.root / script.path, skill.folder)), interpreter
