"""Finds the files that a scope admits under a root, and refuses every other path."""

import os
import re
import stat
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from unicodedata import normalize

from chargehand.contracts.tooling import Scope, ToolError, Unreadable
from chargehand.tools.folder.patterns import Bounds, is_hidden

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_MAX_PATH = 4096
_BOOKKEEPING = (".git", ".gitignore", ".chargehand", ".DS_Store", "__pycache__")
"""Hidden names that nobody would miss."""


@dataclass(frozen=True, slots=True)
class Entry:
    """A file in scope. `path` is what a model sees, and `real` is what is opened."""

    path: str
    real: str
    size: int = 0
    stamp: str = ""
    """Differs whenever the content or the permissions may have changed."""
    problem: str = ""
    """Why it can't be opened, if that is known without trying."""

    @property
    def unreadable(self) -> Unreadable:
        return Unreadable(self.path, self.problem)


@dataclass(frozen=True)
class Survey:
    """What one walk of a folder found."""

    entries: list[Entry]
    hidden: list[str]
    """What the scope would hold if it were not hidden. A folder ends in a slash, and stands for all that is in it."""

    @property
    def paths(self) -> list[str]:
        return [entry.path for entry in self.entries if not entry.problem]

    @property
    def unreadable(self) -> tuple[Unreadable, ...]:
        return tuple(entry.unreadable for entry in self.entries if entry.problem)

    @property
    def hidden_files(self) -> list[str]:
        """Those that a user may well have meant: no folders, and no names that start with a dot."""
        return [path for path in self.hidden if not path.endswith("/") and not is_hidden(path.rpartition("/")[2])]

    @property
    def left_out(self) -> list[str]:
        return sorted([*self.hidden, *(each.path for each in self.unreadable)])


def printable(name: str) -> str:
    """Escapes control characters and bytes that are not UTF-8, which can't be sent or recorded."""
    return _UNPRINTABLE.sub(lambda char: f"\\x{ord(char[0]) & 0xFF:02x}", name)


def describe(error: OSError) -> str:
    return (error.strerror or "it can't be opened").lower()


class Tree:
    """The part of a folder that is in scope."""

    def __init__(self, root: Path, scope: Scope) -> None:
        self.root = Path(os.path.realpath(root))
        self.bounds = Bounds(root.absolute(), scope, exclusions=True)
        self._as_named = Path(os.path.abspath(root))

    def walk(self) -> list[Entry]:
        """Everything in scope, sorted by path. A folder that can't be listed is an entry with a problem."""
        return self.survey().entries

    def survey(self) -> Survey:
        entries: list[Entry] = []
        hidden = []
        folders = [("", str(self.root))]
        while folders:
            prefix, real = folders.pop()
            try:
                with os.scandir(real) as scan:
                    children = [(child, _is_folder(child), child.is_symlink()) for child in scan]
            except OSError as error:
                entries.append(Entry(prefix or "./", real, problem=describe(error)))
                continue
            for child, is_folder, is_link in children:
                path = prefix + printable(child.name)
                if not self.bounds.admits(path, folder=is_folder):
                    if child.name not in _BOOKKEEPING and self.bounds.covers(path, folder=is_folder):
                        hidden.append(path + "/" * is_folder)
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

    def find(self, asked: str) -> Entry:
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

    def _follow(self, path: str, link: str, *, is_folder: bool) -> list[Entry]:
        real = os.path.realpath(link)
        if not self._holds(real, folder=is_folder):
            return [Entry(path, link, problem="it links to something out of scope")]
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


def _inspect(path: str, real: str) -> Entry:
    try:
        status = os.stat(real)
    except OSError as error:
        return Entry(path, real, problem=describe(error))
    if not stat.S_ISREG(status.st_mode):
        return Entry(path, real, problem="it is not a regular file")
    return Entry(path, real, status.st_size, f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")


def list_paths(root: Path, scope: Scope) -> list[str]:
    """The regular files in scope, as sorted POSIX paths relative to `root`."""
    return Tree(root, scope).survey().paths
