"""Reads a change from git, and sorts its files into those to review and those to list as not reviewed."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.tooling import ToolError
from chargehand.team.builtin.review import bases
from chargehand.team.builtin.review.settings import SHORT_PIECE, Settings
from chargehand.tools.folder.tree import describe, printable
from chargehand.tools.git.diffs import FileDiff, parse_diff
from chargehand.tools.git.running import run_git

MOST_FILES = 2_000
MOST_BYTES = 2_000_000
LARGEST_FILE = 200_000
"""Bytes of one file's diff."""
LONGEST_LINE = 2_000
SMALLER = "Review less at a time, with a nearer --base or a subfolder in --files."

_GENERATED = (
    *("*.lock", "*-lock.json", "*-lock.yaml", "*.lock.json", "npm-shrinkwrap.json", "go.sum"),
    *("*.min.js", "*.min.css", "*.js.map", "*.css.map", "*_pb2.py", "*_pb2_grpc.py", "*.pb.go"),
)
_SECTION = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_SPECIAL = re.compile(rb"^(?:index \S+|new file mode) (120000|160000)$", re.MULTILINE)
_LINK, _SUBMODULE, _EMPTY = "symbolic link", "submodule or nested repository", "empty"
_TOO_LONG = f"its diff is over {LARGEST_FILE // 1000} kB"
_PATHS_A_CALL = 200


@dataclass
class Change:
    base: str
    """As people name it."""
    commit: str | None
    prefix: str
    """The folder's place in the repository. Paths are relative to the folder, as for the `files` tools."""
    files: list[FileDiff] = field(default_factory=list)
    skipped: list[tuple[FileDiff, str]] = field(default_factory=list)
    """Each with the reason."""


def read_change(folder: Path, settings: Settings) -> Change:
    """The working tree against the merge base. Raises ConfigError."""
    try:
        inside, prefix = run_git(folder, "rev-parse", "--is-inside-work-tree", "--show-prefix").split(b"\n", 1)
        if inside != b"true":
            raise ConfigError(f'"{folder}" has no working tree. Name a checkout with --files.')
        untracked = _untracked(folder, settings.store)
        base, commit = _base(folder, settings.base, untracked)
        change = Change(base, commit, printable(os.fsdecode(prefix.removesuffix(b"\n"))))
        context = 3 if settings.piece_size <= SHORT_PIECE else 8
        _fill(change, folder, _patch(folder, commit or bases.empty_tree(folder), context), untracked)
    except ToolError as error:
        raise ConfigError(f"The change can't be read: {error}") from None
    return change


def _base(folder: Path, ref: str | None, untracked: Sequence[str]) -> tuple[str, str | None]:
    if ref is None:
        head = bases.head(folder)
        # An empty file is no change: `chargehand review > report.md` makes one.
        if head is None or any(_size(folder / name) for name in untracked) or _patch(folder, head, 0):
            return "HEAD", head
        ref = bases.default_branch(folder)
    return ref, bases.merge_base(folder, ref)


def _patch(folder: Path, commit: str, context: int) -> bytes:
    options = ("--relative", "--find-renames", f"--unified={context}", "--inter-hunk-context=0")
    return run_git(folder, "diff", *options, commit, "--")


def _untracked(folder: Path, store: str | None) -> list[str]:
    listed = run_git(folder, "ls-files", "-z", "--others", "--exclude-standard", "--exclude=.chargehand/")
    names = [os.fsdecode(name) for name in listed.split(b"\0") if name]
    real, runs = folder.resolve(), Path(store).resolve() if store else None
    if runs is None or runs == real or not runs.is_relative_to(real):
        return names
    return [name for name in names if not name.startswith(f"{runs.relative_to(real)}/")]


def _size(path: Path) -> int:
    try:
        return path.lstat().st_size
    except OSError:
        return 0


def _fill(change: Change, folder: Path, patch: bytes, untracked: Sequence[str]) -> None:
    sections = _SECTION.split(patch)[1:]
    if (count := len(sections) + len(untracked)) > MOST_FILES:
        raise ConfigError(f"The change has {count:,} files, and a review takes at most {MOST_FILES:,}. {SMALLER}")
    heads = [parse_diff(section.partition(b"\n@@ ")[0])[0] for section in sections]
    heads += [FileDiff(path, path, "added") for path in map(printable, untracked)]
    marked = _marked_generated(folder, [each.path for each in heads])
    total = 0
    for head, source in zip(heads, [*sections, *untracked], strict=True):
        if head.status == "deleted" or marked.get(head.path, _looks_generated(head.path)):
            change.skipped.append((head, "deleted" if head.status == "deleted" else "generated"))
            continue
        section = _tracked(source) if isinstance(source, bytes) else _as_added(folder / source)
        if isinstance(section, str):
            change.skipped.append((head, section))
            continue
        file = replace(head, hunks=parse_diff(section)[0].hunks)
        if reason := _unfit(file):
            change.skipped.append((head, reason))
            continue
        change.files.append(file)
        if (total := total + len(section)) > MOST_BYTES:
            raise ConfigError(f"The diff is over {MOST_BYTES // 1_000_000} MB, the most that a review takes. {SMALLER}")
    change.files.sort(key=lambda each: each.path)


def _tracked(section: bytes) -> bytes | str:
    """The file's part of the patch, or the reason to skip it."""
    if special := _SPECIAL.search(section.partition(b"\n@@ ")[0]):
        return _LINK if special[1] == b"120000" else _SUBMODULE
    return _TOO_LONG if len(section) > LARGEST_FILE else section


def _as_added(path: Path) -> bytes | str:
    """The patch that would add an untracked file, or the reason to skip it."""
    try:
        mode = path.lstat().st_mode
        if not stat.S_ISREG(mode):
            return _LINK if stat.S_ISLNK(mode) else _SUBMODULE if stat.S_ISDIR(mode) else "not a regular file"
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        return describe(error)
    if b"\0" in data[:8000]:  # git's own test
        return "binary"
    if not data or len(data) > LARGEST_FILE:
        return _TOO_LONG if data else _EMPTY
    lines = data.removesuffix(b"\n").split(b"\n")
    return b"diff --git a/_ b/_\n@@ -0,0 +1,%d @@\n+%s\n" % (len(lines), b"\n+".join(lines))


def _unfit(file: FileDiff) -> str:
    lines = [line for hunk in file.hunks for line in hunk.lines]
    if file.binary:
        return "binary"
    if not lines and file.modes:
        return f"no line changed, but its mode is now {file.modes[1]}"
    if not lines and file.status in ("renamed", "copied"):
        return f"{file.status} with no line changed"
    if all(line.new is None for line in lines):
        return "emptied" if lines else _EMPTY
    if any(line.sign == "+" and len(line.text) > LONGEST_LINE for line in lines):
        return f"it adds a line of over {LONGEST_LINE:,} characters"
    return ""


def _looks_generated(path: str) -> bool:
    return any(fnmatchcase(path.rpartition("/")[2], pattern) for pattern in _GENERATED)


def _marked_generated(folder: Path, paths: Sequence[str]) -> dict[str, bool]:
    """What `linguist-generated` in .gitattributes says, where it says anything."""

    def answers() -> Iterator[tuple[bytes, bytes]]:
        for start in range(0, len(paths), _PATHS_A_CALL):
            batch = paths[start : start + _PATHS_A_CALL]
            fields = run_git(folder, "check-attr", "-z", "linguist-generated", "--", *batch).split(b"\0")
            yield from zip(fields[::3], fields[2::3], strict=False)

    return {os.fsdecode(path): value in (b"set", b"true") for path, value in answers() if value != b"unspecified"}
