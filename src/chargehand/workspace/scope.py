"""Finds the files that a scope's glob patterns admit under a root, and refuses every other path."""

import os
import posixpath
import re
import stat
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from unicodedata import normalize

from chargehand.contracts.tools import Scope, ToolError, UnreadableFile
from chargehand.workspace.exclusions import IgnoreRules, is_credential

_GENERATED = ("node_modules", "__pycache__")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MAX_ALTERNATIVES = 64
_Causes = frozenset[str]
"""Why a name is hidden. It is empty for one that is not."""
_VISIBLE: _Causes = frozenset()
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_MAX_PATH = 4096
_BOOKKEEPING = (".git", ".gitignore", ".chargehand", ".DS_Store", "__pycache__")
"""Hidden names that nobody would miss."""


def is_hidden(name: str) -> bool:
    # Every unpacked Office document has a `.rels`, and can't be packed again without it.
    return (name.startswith(".") and name != ".rels") or name.lower() in _GENERATED


@dataclass(frozen=True)
class _Pattern:
    parts: tuple[str, ...]
    literal: bool
    reveals: tuple[_Causes, ...] = ()
    """For each part, the causes for which it would itself be hidden, were the pattern a path."""

    def matches(self, names: list[str], hidden: Sequence[_Causes], *, folder: bool) -> bool:
        """Whether the path matches or, for a folder, whether something in it could. `hidden` is for each name."""
        if self.literal:
            if tuple(names[: len(self.parts)]) != self.parts[: len(names)]:
                return False
            if len(names) < len(self.parts):
                return folder
            return not any(hidden[len(self.parts) :])
        # Tracking every position at once keeps a pattern with many `**` from taking exponential time.
        positions = self._past_stars({0})
        for name, causes in zip(names, hidden, strict=True):
            positions = self._past_stars(
                {at + (self.parts[at] != "**") for at in positions if self._takes(at, name, causes)}
            )
        return any(at < len(self.parts) for at in positions) if folder else len(self.parts) in positions

    def _past_stars(self, positions: set[int]) -> set[int]:
        return positions | {at + 1 for at in positions if self.parts[at : at + 1] == ("**",)}

    def _takes(self, at: int, name: str, causes: _Causes) -> bool:
        if at == len(self.parts):
            return False
        part = self.parts[at]
        if not (causes <= self.reveals[at] or (part == name and self.reveals[at])):
            return False
        return part == name or fnmatchcase(name, part)


class ScopeMatcher:
    """A scope, ready to be asked about paths relative to `root`.

    With `exclusions`, credential files and what a `.gitignore` under `root` excludes are hidden too.
    """

    def __init__(self, root: Path, scope: Scope, *, exclusions: bool = False) -> None:
        self._ignored = IgnoreRules(root) if exclusions else None
        self._known: dict[tuple[str, bool], _Causes] = {}
        self._groups = [
            [self._with_reveals(pattern) for text in group for pattern in _parse(root, text)]
            for group in scope or ((".",),)
        ]

    def admits(self, path: str, *, folder: bool = False) -> bool:
        names = normalize("NFC", path).split("/")
        hidden = [self._causes(names[:end], folder=folder or end < len(names)) for end in range(1, len(names) + 1)]
        return self._matches(names, hidden, folder=folder)

    def covers(self, path: str, *, folder: bool = False) -> bool:
        """Whether the path would be admitted if nothing were hidden."""
        names = normalize("NFC", path).split("/")
        return self._matches(names, [_VISIBLE] * len(names), folder=folder)

    @property
    def names_hidden(self) -> bool:
        """Whether the outermost patterns would reveal anything that is hidden."""
        return any(any(pattern.reveals) for pattern in self._groups[0])

    def _matches(self, names: list[str], hidden: list[_Causes], *, folder: bool) -> bool:
        # Only the outermost packet can reveal hidden files, or an inner one could widen what it was given.
        return all(
            any(each.matches(names, [_VISIBLE] * len(names) if depth else hidden, folder=folder) for each in group)
            for depth, group in enumerate(self._groups)
        )

    def _causes(self, names: Sequence[str], *, folder: bool) -> _Causes:
        """Why the last of `names` is hidden, whatever holds for the folders before it."""
        key = ("/".join(names), folder)
        if key not in self._known:
            causes = {"name": is_hidden(names[-1])}
            if self._ignored is not None:
                causes["credential"] = not folder and is_credential(names[-1])
                causes["ignored"] = self._ignored.excludes(key[0], folder=folder)
            self._known[key] = frozenset(cause for cause, holds in causes.items() if holds)
        return self._known[key]

    def _with_reveals(self, pattern: _Pattern) -> _Pattern:
        reveals = []
        for end, part in enumerate(pattern.parts, 1):
            names = [each for each in pattern.parts[:end] if each != "**"]
            if part in ("*", "**"):
                reveals.append(_VISIBLE)
            elif end < len(pattern.parts):
                reveals.append(self._causes(names, folder=True))
            else:
                reveals.append(self._causes(names, folder=True) | self._causes(names, folder=False))
        return replace(pattern, reveals=tuple(reveals))


def _parse(root: Path, text: str) -> list[_Pattern]:
    path = posixpath.normpath(text)
    if posixpath.isabs(path):
        inside = [base for base in (root, os.path.realpath(root)) if Path(path).is_relative_to(base)]
        if not inside:
            return []
        path = Path(path).relative_to(inside[0]).as_posix()
    exists = os.path.lexists(root / path)
    path = normalize("NFC", path)
    itself = _Pattern(() if path == "." else tuple(path.split("/")), literal=True)
    # "a[1].txt" must not also admit "a1.txt" when it is the name of a file.
    if exists:
        return [itself]
    return [itself, *(_glob(option, under=text.endswith("/")) for option in _alternatives(path))]


def _alternatives(path: str) -> list[str]:
    options = [""]
    for index, piece in enumerate(_BRACES.split(path)):
        choices = piece.split(",") if index % 2 else [piece]
        options = [option + choice for option in options for choice in choices][:_MAX_ALTERNATIVES]
    return options


def _glob(path: str, *, under: bool) -> _Pattern:
    if not re.search(r"[*?\[]", path):
        return _Pattern(tuple(path.split("/")), literal=True)
    parts: list[str] = []
    for part in (path + "/**" if under else path).split("/"):
        if part.startswith("**") and parts[-1:] != ["**"]:
            parts.append("**")
        if part != "**":
            parts.append(re.sub(r"\*+", "*", part))
    if parts[-1] == "**":
        parts.append("*")
    return _Pattern(tuple(parts), literal=False)


def names_hidden(root: Path, pattern: str) -> bool:
    """Whether this pattern, in an outermost scope, would reveal anything that is hidden under `root`."""
    return ScopeMatcher(root, ((pattern,),), exclusions=True).names_hidden


@dataclass(frozen=True, slots=True)
class FileEntry:
    """A file in scope. `path` is what a model sees, and `real` is what is opened."""

    path: str
    real: str
    size: int = 0
    stamp: str = ""
    """Differs whenever the content or the permissions may have changed."""
    problem: str = ""
    """Why the file can't be opened, if that is known without trying."""

    @property
    def unreadable(self) -> UnreadableFile:
        return UnreadableFile(self.path, self.problem)


@dataclass(frozen=True)
class Survey:
    """What one walk of a folder found."""

    entries: list[FileEntry]
    hidden: list[str]
    """What the scope would hold if it were not hidden. A folder ends in a slash, and stands for all that is in it."""

    @property
    def paths(self) -> list[str]:
        return [entry.path for entry in self.entries if not entry.problem]

    @property
    def unreadable(self) -> tuple[UnreadableFile, ...]:
        return tuple(entry.unreadable for entry in self.entries if entry.problem)

    @property
    def hidden_files(self) -> list[str]:
        """The hidden files that a user may well have meant: no folders, and no names that start with a dot."""
        return [path for path in self.hidden if not path.endswith("/") and not is_hidden(path.rpartition("/")[2])]

    @property
    def left_out(self) -> list[str]:
        return sorted([*self.hidden, *(each.path for each in self.unreadable)])


def printable(name: str) -> str:
    """Escapes control characters and bytes that are not UTF-8, which can't be sent or recorded."""
    return _UNPRINTABLE.sub(lambda char: f"\\x{ord(char[0]) & 0xFF:02x}", name)


def describe_os_error(error: OSError) -> str:
    return (error.strerror or "it can't be opened").lower()


class ScopedTree:
    """The part of a folder that is in scope."""

    def __init__(self, root: Path, scope: Scope) -> None:
        self.root = Path(os.path.realpath(root))
        self.bounds = ScopeMatcher(root.absolute(), scope, exclusions=True)
        self._as_named = Path(os.path.abspath(root))

    def walk(self) -> list[FileEntry]:
        """Everything in scope, sorted by path. A folder that can't be listed is an entry with a problem."""
        return self.survey().entries

    def survey(self) -> Survey:
        entries: list[FileEntry] = []
        hidden = []
        folders = [("", str(self.root))]
        while folders:
            prefix, real = folders.pop()
            try:
                with os.scandir(real) as scan:
                    children = [(child, _is_folder(child), child.is_symlink()) for child in scan]
            except OSError as error:
                entries.append(FileEntry(prefix or "./", real, problem=describe_os_error(error)))
                continue
            for child, is_folder, is_link in children:
                path = prefix + printable(child.name)
                if not self.bounds.admits(path, folder=is_folder):
                    if child.name not in _BOOKKEEPING and self.bounds.covers(path, folder=is_folder):
                        hidden.append(path + ("/" if is_folder else ""))
                elif is_link:
                    entries.extend(self._follow(path, child.path, is_folder=is_folder))
                elif is_folder:
                    folders.append((path + "/", child.path))
                else:
                    entries.append(_inspect(path, child.path))
        return Survey(sorted(entries, key=lambda entry: entry.path), sorted(hidden))

    def relative(self, asked: str) -> str:
        """The path from the root, with no `..`. Raises ToolError if it is outside."""
        if len(asked) > _MAX_PATH or "\0" in asked or printable(asked) != asked:
            raise ToolError("That is not a valid path. Use one from list_files.")
        for base in (self.root, self._as_named):
            path = Path(os.path.normpath(base / asked))
            if path.is_relative_to(base):
                return path.relative_to(base).as_posix()
        raise ToolError(f'"{asked}" is outside the folder. {self._hint(asked)}')

    def find(self, asked: str) -> FileEntry:
        """The file that `asked` names. Raises ToolError if there is none in scope."""
        path = self.relative(asked)
        location = self.root / path
        if path == "." or (self.bounds.admits(path, folder=True) and self._is_folder_in_scope(location)):
            raise ToolError(f'"{asked}" is a folder. Use list_files to see what is in it.')
        # The scope is checked before the disk, so that a refusal doesn't tell whether the file exists.
        if not self.bounds.admits(path):
            hidden = self.bounds.covers(path) or any(map(is_hidden, path.split("/")))
            cause = "hidden" if hidden else "outside this task's scope"
            raise ToolError(f'"{asked}" is {cause}. {self._hint(path)}')
        real = os.path.realpath(location)
        if not self._holds(real):
            raise ToolError(f'"{asked}" links to something outside this task\'s scope. {self._hint(path)}')
        if os.path.lexists(location):
            return _inspect(path, real)
        for entry in self.walk():
            in_closed_folder = entry.path.endswith("/") and path.startswith(entry.path)
            if in_closed_folder or normalize("NFC", entry.path) == normalize("NFC", path):
                return entry
        raise ToolError(f'There is no file "{asked}". {self._hint(path)}')

    def _is_folder_in_scope(self, location: Path) -> bool:
        return self._holds(os.path.realpath(location), folder=True) and os.path.isdir(location)

    def _holds(self, real: str, *, folder: bool = False) -> bool:
        # At a loop, realpath gives up and leaves the rest unresolved, so the result may still go through a link.
        if not Path(real).is_relative_to(self.root) or os.path.realpath(real) != real:
            return False
        path = Path(real).relative_to(self.root).as_posix()
        return folder if path == "." else self.bounds.admits(printable(path), folder=folder)

    def _follow(self, path: str, link: str, *, is_folder: bool) -> list[FileEntry]:
        real = os.path.realpath(link)
        if not self._holds(real, folder=is_folder):
            return [FileEntry(path, link, problem="it links to something out of scope")]
        # A linked folder's files are found under their real names, which also rules out cycles.
        return [] if is_folder else [_inspect(path, real)]

    def _hint(self, asked: str) -> str:
        paths = [entry.path for entry in self.walk() if not entry.problem]
        by_path = {path.lower(): path for path in paths}
        by_name = {path.rpartition("/")[2]: original for path, original in by_path.items()}
        for word, choices in ((asked, by_path), (asked.rpartition("/")[2], by_name)):
            if near := get_close_matches(word.lower(), choices, n=1, cutoff=0.7):
                return f'Did you mean "{choices[near[0]]}"?'
        return "Use list_files or search_files to find a file."


def _is_folder(child: os.DirEntry[str]) -> bool:
    return os.path.isdir(child.path) if child.is_symlink() else child.is_dir()


def _inspect(path: str, real: str) -> FileEntry:
    try:
        status = os.stat(real)
    except OSError as error:
        return FileEntry(path, real, problem=describe_os_error(error))
    if not stat.S_ISREG(status.st_mode):
        return FileEntry(path, real, problem="it is not a regular file")
    return FileEntry(path, real, status.st_size, f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")


def list_paths(root: Path, scope: Scope) -> list[str]:
    """The regular files in scope, as sorted POSIX paths relative to `root`."""
    return ScopedTree(root, scope).survey().paths
