"""`Skill`: what a `SKILL.md` says, and the files that come with it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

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
_FOLDER_VARIABLE = re.compile(r"\$?\{(?:CLAUDE_)?SKILL_(?:DIR|ROOT|PATH)\}|\$(?:CLAUDE_)?SKILL_DIR\b|\{baseDir\}")
"""What instructions write for the skill's own folder."""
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
    folder: Path = field(repr=False)

    @property
    def loaded(self) -> LoadedSkill:
        allowed = self.allowed_tools and tuple(map(self.expand, self.allowed_tools))
        return LoadedSkill(self.name, allowed, tuple(map(self.expand, self.disallowed_tools)))

    @property
    def place(self) -> Path:
        """Where the model is told that the folder is, and where a script finds it."""
        return Path("/skills", re.sub(r"[^\w-]", "-", self.name))

    def expand(self, text: str) -> str:
        """The text with the skill's `place` for each variable that stands for its folder."""
        return _FOLDER_VARIABLE.sub(lambda found: str(self.place), text)

    def is_available(self, goal: str) -> bool:
        return not self.on_request or bool(re.search(rf"(?<![\w/.])[/$]{re.escape(self.name)}(?![\w/-])", goal, re.I))

    def tree(self) -> ScopedTree:
        """The folder without its hidden files, credentials, and links that lead out of it."""
        return ScopedTree(self.folder, ())

    def credentials(self) -> tuple[Path, ...]:
        """What a script must not see of the folder."""
        hidden = (each.rstrip("/") for each in self.tree().survey().hidden)
        return tuple(self.folder / each for each in (*filter(is_credential, hidden), ".git"))

    def files(self) -> Iterator[FileEntry]:
        """The files that come with the instructions, those nearest the top first."""
        entries = sorted(self.tree().walk(), key=lambda each: each.path.count("/"))
        return (each for each in entries if not each.problem and each.path.lower() != SKILL_FILE)

    @cached_property
    def has_files(self) -> bool:
        return any(True for _ in self.files())

    @cached_property
    def has_scripts(self) -> bool:
        return any(map(interpreter_of, self.files()))

    def relative(self, asked: str) -> str:
        """A path from the skill's folder, however the instructions spell the way to that folder."""
        path = self.expand(asked.strip())
        if not os.path.isabs(path) and os.path.lexists(self.folder / path):
            return os.path.normpath(path)
        names = "|".join(map(re.escape, (self.place.name, self.folder.name)))
        return re.sub(rf"\A(?:.*?/)?(?:{names})/", "", path)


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
