"""`Skill`: what a `SKILL.md` says, and the files that come with it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from chargehand.contracts.tools import LoadedSkill
from chargehand.workspace.exclusions import is_credential
from chargehand.workspace.scope import FileEntry, ScopedTree

SKILL_FILE = "skill.md"
"""In lower case. Any case is taken."""
INTERPRETERS = {
    ".py": "python",
    **dict.fromkeys((".sh", ".bash"), "bash"),
    **dict.fromkeys((".js", ".mjs", ".cjs", ".ts", ".mts"), "node"),
}
PLUGIN_PLACE = Path("/plugin")
"""Where the model is told that a skill's plugin is, and where a script finds it."""
_FOLDER_VARIABLE = re.compile(
    r"\$?\{(?:CLAUDE_)?SKILL_(?:DIR|ROOT|PATH)\}|\$(?:CLAUDE_)?SKILL_DIR\b|\{baseDir\}|[{<]this[-_]skill[-_]dir[}>]"
)
"""What instructions write for the skill's own folder."""
_OTHER_FOLDERS = {"CLAUDE_PLUGIN_ROOT": str(PLUGIN_PLACE), "CLAUDE_PROJECT_DIR": "."}
_OTHER_VARIABLE = re.compile(r"\$(?:\{(CLAUDE_\w+)\}|(CLAUDE_\w+))")
_ARGUMENTS = re.compile(r"\$ARGUMENTS\b(?!\[)|\$\{ARGUMENTS\}")
_INLINE_COMMAND = re.compile(r"(?<!\S)!`[^`\s]|^```!", re.MULTILINE)
_LONGEST_SHEBANG = 256


@dataclass(frozen=True, kw_only=True)
class Skill:
    """One skill. Its `repr` is the same on every machine, since a resumed run compares it."""

    name: str
    description: str
    instructions: str
    allowed_tools: tuple[str, ...] | None = None
    disallowed_tools: tuple[str, ...] = ()
    on_request: bool = False
    """True if only a goal that names the skill, as in /deploy, makes it available."""
    takes_arguments: bool = False
    """True if it declares arguments. Otherwise a `$1` in its instructions is a price, or part of a program."""
    warning: str = ""
    """What it sets that has no effect here."""
    withheld: bool = False
    """True if that is a limit, so that the skill is never loaded."""
    folder: Path = field(repr=False)
    plugin: Path | None = field(default=None, repr=False)
    """The folder of its plugin, whose files it may use, if the user has named that."""

    @property
    def loaded(self) -> LoadedSkill:
        allowed = self.allowed_tools and tuple(map(self.expand, self.allowed_tools))
        return LoadedSkill(self.name, allowed, tuple(map(self.expand, self.disallowed_tools)))

    @property
    def root(self) -> Path:
        """The folder that holds every file which it may use."""
        return self.plugin or self.folder

    @property
    def root_place(self) -> Path:
        return PLUGIN_PLACE if self.plugin else Path("/skills", re.sub(r"[^\w-]", "-", self.name))

    @property
    def place(self) -> Path:
        """Where the model is told that the folder is, and where a script finds it."""
        return self.root_place / self.folder.relative_to(self.root)

    def variables(self, root: Path) -> dict[str, str]:
        """The environment of a script that sees the skill's `root` at this path."""
        folder = str(root / self.folder.relative_to(self.root))
        plugin = {"CLAUDE_PLUGIN_ROOT": str(root)} if self.plugin else {}
        return dict.fromkeys(("SKILL_DIR", "CLAUDE_SKILL_DIR", "PYTHONPATH"), folder) | plugin

    def expand(self, text: str) -> str:
        """The text with a path for each variable that stands for a folder."""
        text = _FOLDER_VARIABLE.sub(lambda found: str(self.place), text)
        return _OTHER_VARIABLE.sub(lambda found: _OTHER_FOLDERS.get(found[1] or found[2], found[0]), text)

    def arguments_in(self, goal: str) -> str | None:
        """What follows the skill's name in a goal that invokes it, as in `/deploy staging`. None in any other goal."""
        invocation = rf"(?<![\w/.])[/$](?:[\w-]+:)?{re.escape(self.name)}(?![\w/-]|:\w)[.,:;]?(.*)"
        found = re.search(invocation, goal, re.IGNORECASE | re.DOTALL)
        return found[1].strip() if found else None

    def is_available(self, goal: str) -> bool:
        return not (self.on_request or self.withheld) or self.arguments_in(goal) is not None

    def instructions_for(self, goal: str) -> str:
        """The instructions with the goal's arguments in them, and notes on what is left for the model to fill in."""
        text, given, notes = self.expand(self.instructions) or self.description, self.arguments_in(goal), []
        if _INLINE_COMMAND.search(text):
            notes.append("Commands marked with ! were not run. If you need their output, get it with your tools.")
        text = _ARGUMENTS.sub(lambda found: given or found[0], text)
        if re.search(r"\$\{?ARGUMENTS\b", text) or (self.takes_arguments and re.search(r"\$\w", text)):
            source = f"Its arguments are: {given}" if given else "Take its arguments from your task, if it gives any."
            notes.append(f"$ARGUMENTS stands for all its arguments, and a $ with a number or a name for one. {source}")
        return "\n\n".join([text, *notes])

    def tree(self) -> ScopedTree:
        """The folder without its hidden files, credentials, and links that lead out of it."""
        return ScopedTree(self.folder, ())

    def credentials(self) -> tuple[Path, ...]:
        """What a script must not see of the `root`."""
        hidden = (each.rstrip("/") for each in ScopedTree(self.root, ()).survey().hidden)
        return tuple(self.root / each for each in (*filter(is_credential, hidden), ".git", ".chargehand"))

    def files(self) -> Iterator[FileEntry]:
        """The files that come with the instructions, those nearest the top first."""
        entries = sorted(self.tree().walk(), key=lambda each: each.path.count("/"))
        return (each for each in entries if not each.problem and each.path.lower() != SKILL_FILE)

    @cached_property
    def has_files(self) -> bool:
        return self.plugin is not None or any(True for _ in self.files())

    @cached_property
    def has_scripts(self) -> bool:
        return self.plugin is not None or any(map(interpreter_of, self.files()))

    def relative(self, asked: str) -> str:
        """A path from the skill's folder, however the instructions spell the way there. It may begin with `..`."""
        path = self.expand(asked.strip())
        if not os.path.isabs(path) and os.path.lexists(self.folder / path):
            return os.path.normpath(path)
        if self.plugin and Path(path).is_relative_to(PLUGIN_PLACE):
            return os.path.relpath(path, self.place)
        names = "|".join(map(re.escape, (self.place.name, self.folder.name)))
        return re.sub(rf"\A(?:.*?/)?(?:{names})/", "", path)


def skill_warnings(worker: Any) -> list[str]:
    """What a worker's skills set that has no effect here. A team has nothing."""
    skills: tuple[Skill, ...] = getattr(worker, "skills", ())
    return [f'worker "{worker.name}": the skill "{each.name}" {each.warning}' for each in skills if each.warning]


def interpreter_of(script: FileEntry) -> list[str]:
    """The words that run a file, or none if it is not a script. Archives lose the executable bit, so it is ignored."""
    if interpreter := INTERPRETERS.get(suffix := os.path.splitext(script.path)[1].lower()):
        return [interpreter]
    try:
        with open(script.real, "rb") as file:
            start = file.readline(_LONGEST_SHEBANG)
    except OSError:
        return []
    if not start.startswith(b"#!") or suffix in (".md", ".txt"):
        return []
    words = [each for each in start[2:].decode(errors="replace").split() if each != "-S"]
    # The author's machine may have had the interpreter in another place, so it is looked for on PATH.
    words = words[1:] if words and os.path.basename(words[0]) == "env" else words
    return [os.path.basename(words[0]), *words[1:]] if words else []
