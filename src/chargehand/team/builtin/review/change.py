"""Reads a change from git, and sorts its files into those to review and those to list as not reviewed."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.tools import ToolError
from chargehand.store.redaction import Redactor
from chargehand.team.builtin.review.exclusions import LOCK_FILES, is_binary, is_code, is_data, name_of, suffix_of
from chargehand.team.builtin.review.git import (
    default_branch,
    empty_tree,
    head_commit,
    ignored_in_scope,
    merge_base,
    newly_ignored,
    untracked_files,
)
from chargehand.team.builtin.review.settings import SHORT_PIECE, ReviewSettings
from chargehand.workspace.diff import FileDiff, parse_diff, redacted_diff
from chargehand.workspace.exclusions import is_credential
from chargehand.workspace.git import run_git
from chargehand.workspace.scope import ScopeMatcher, describe_os_error, printable

MOST_FILES = 2_000
MOST_BYTES = 2_000_000
MAX_FILE_BYTES = 200_000
"""Bytes of one file's diff."""
MAX_LOCK_FILE_BYTES = 20_000
SMALLER = "Review less at a time, with a nearer --base, a subfolder in --files, or --scope."
_SECTION = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_SPECIAL = re.compile(rb"^(?:index \S+|new file mode|deleted file mode) (120000|160000)$", re.MULTILINE)
_LFS_POINTER = re.compile(rb"^[+ ]version https://git-lfs\.github\.com/spec/", re.MULTILINE)
_LINK, _SUBMODULE, _EMPTY = "symbolic link", "submodule or nested repository", "empty"
_CREDENTIAL = "it looks like a credential file, and --scope does not name it"
_PATHS_PER_CALL = 200


class Skip(NamedTuple):
    """Why a file is not reviewed."""

    reason: str
    fails: bool = False
    """The file may hold code, so the review is incomplete without it."""


@dataclass
class Change:
    """The difference between a base commit and the working tree."""

    base: str
    """The base as people name it, such as `origin/main`."""
    commit: str | None
    prefix: str
    """The folder's place in the repository. Paths are relative to the folder, as for the `files` tools."""
    files: list[FileDiff] = field(default_factory=list)
    skipped: list[tuple[FileDiff, Skip]] = field(default_factory=list)


def read_change(folder: Path, settings: ReviewSettings) -> Change:
    """Compares the working tree with the merge base. Raises ConfigError."""
    try:
        inside, prefix = run_git(folder, "rev-parse", "--is-inside-work-tree", "--show-prefix").split(b"\n", 1)
        if inside != b"true":
            raise ConfigError(f'"{folder}" has no working tree. Name a checkout with --files.')
        untracked = _untracked(folder, settings)
        base, commit = _base(folder, settings.base, untracked)
        named = (settings.base_name, "") if settings.base_name else (base, commit)
        change = Change(*named, printable(os.fsdecode(prefix.removesuffix(b"\n"))))
        context = 3 if settings.piece_size <= SHORT_PIECE else 8
        _PatchReader(folder, commit or empty_tree(folder), context, settings.scope).fill(change, untracked)
        if commit:
            _add_newly_ignored(change, folder, commit, settings)
    except ToolError as error:
        raise ConfigError(f"The change can't be read: {error}") from None
    return change


def _base(folder: Path, ref: str | None, untracked: Sequence[str]) -> tuple[str, str | None]:
    if ref is None:
        head = head_commit(folder)
        # An empty file is no change: `chargehand review > report.md` makes one.
        if head is None or any(_is_uncommitted_work(folder, name) for name in untracked) or _patch(folder, head, 0):
            return "HEAD", head
        ref = default_branch(folder)
    return ref, merge_base(folder, ref)


def _is_uncommitted_work(folder: Path, name: str) -> bool:
    """Whether an untracked file counts as a change. A stray `.env` must not hide the branch's commits."""
    return _size(folder / name) > 0 and (is_code(name) or not is_credential(name))


def _patch(folder: Path, commit: str, context: int, *paths: str) -> bytes:
    """The diff against `commit`. With `paths`, those files are read as text whatever their attributes or bytes say."""
    options = ("--relative", "--find-renames", f"--unified={context}", "--inter-hunk-context=0")
    return run_git(folder, "diff", *options, *(["--text"] if paths else []), commit, "--", *paths)


def _untracked(folder: Path, settings: ReviewSettings) -> list[str]:
    names = [*untracked_files(folder, "--exclude=.chargehand/"), *ignored_in_scope(settings.scope, folder)]
    real, store_folder = folder.resolve(), Path(settings.store).resolve() if settings.store else None
    if store_folder is None or store_folder == real or not store_folder.is_relative_to(real):
        return names
    return [name for name in names if not name.startswith(f"{store_folder.relative_to(real)}/")]


def _add_newly_ignored(change: Change, folder: Path, commit: str, settings: ReviewSettings) -> None:
    """Lists the files that the change makes git ignore as skipped.

    They may be secrets, so they are not sent. They are in no commit, so they fail the review only under `fail_on`.
    """
    bounds, read = (
        ScopeMatcher(folder, (settings.scope,) if settings.scope else ()),
        [each.path for each in change.files],
    )
    for name, code in newly_ignored(folder, change.prefix, commit):
        path, is_folder = printable(name), name.endswith("/")
        named = any(each.startswith(path) for each in read) if is_folder else path in read
        if not named and bounds.covers(path.removesuffix("/"), folder=is_folder):
            reason = "this change makes git ignore it, and --scope does not name it"
            change.skipped.append((FileDiff(path, path, "added"), Skip(reason, code and bool(settings.fail_on))))


def _size(path: Path) -> int:
    try:
        return path.lstat().st_size
    except OSError:
        return 0


class _PatchReader:
    """Gets each changed file's lines. A file that can't be read fails the review, unless it can't be new code."""

    def __init__(self, folder: Path, commit: str, context: int, scope: tuple[str, ...]) -> None:
        self._folder, self._commit, self._context = folder, commit, context
        self._bounds = ScopeMatcher(folder, (scope,) if scope else (), exclusions=True)
        self._usual = ScopeMatcher(folder, (), exclusions=True)
        self._converted: set[str] = set()

    def fill(self, change: Change, untracked: Sequence[str]) -> None:
        sections = _SECTION.split(_patch(self._folder, self._commit, self._context))[1:]
        heads = [parse_diff(section.partition(b"\n@@ ")[0])[0] for section in sections]
        heads += [FileDiff(path, path, "added") for path in map(printable, untracked)]
        inside = []
        for head, source in zip(heads, [*sections, *untracked], strict=True):
            if self._bounds.covers(head.path.removesuffix("/")):
                inside.append((head, source))
            else:
                change.skipped.append((head, Skip("outside --scope")))
        if len(inside) > MOST_FILES:
            raise ConfigError(
                f"The change has {len(inside):,} files, and a review takes at most {MOST_FILES:,}. {SMALLER}"
            )
        self._converted = set(self._with_conversions([head.path for head, _ in inside]))
        total, redact = 0, Redactor()
        for head, source in inside:
            found = self._section(head, source)
            if not isinstance(found, Skip):
                file = replace(head, hunks=parse_diff(found.replace(b"\0", b""))[0].hunks, binary=False)
                if file.hunks:
                    change.files.append(redacted_diff(file, redact))
                    if (total := total + len(found)) > MOST_BYTES:
                        raise ConfigError(
                            f"The diff is over {MOST_BYTES // 1_000_000} MB, the most that a review takes. {SMALLER}"
                        )
                    continue
                found = Skip(_without_lines(head))
            change.skipped.append((head, Skip(f"deleted; {found.reason}") if head.status == "deleted" else found))
        change.files.sort(key=lambda each: each.path)
        self._fail_links_to_unread(change)

    def _section(self, head: FileDiff, source: bytes | str) -> bytes | Skip:
        """The file's part of the patch. `source` is what git gave for it, or the name of an untracked file."""
        location = self._folder / (source if isinstance(source, str) else head.path)
        if any(is_credential(path) and not self._is_named(path) for path in (head.path, head.old_path)):
            # An untracked file is in no commit. A tracked one could be a script under a credential file's name.
            return Skip(_CREDENTIAL, isinstance(source, bytes) or is_code(head.path) or _is_script(location))
        if isinstance(source, bytes) and (special := _SPECIAL.search(source.partition(b"\n@@ ")[0])):
            return Skip(_LINK) if special[1] == b"120000" else Skip(_SUBMODULE, fails=True)
        if isinstance(source, str) or self._needs_whole(head, source):
            found = _as_added(location)
        elif head.binary:
            found = self._as_text(head, location)
        else:
            found = source
        if isinstance(found, Skip):
            return found
        body, limit = (
            found.partition(b"\n@@ ")[2],
            MAX_LOCK_FILE_BYTES if name_of(head.path) in LOCK_FILES else MAX_FILE_BYTES,
        )
        if is_binary(head.path, body):
            return _unread(head.path, location, "binary")
        if len(found) > limit:
            return _unread(head.path, location, f"its diff is over {limit // 1000} kB")
        return _unread(head.path, location, "its content is in Git LFS") if _LFS_POINTER.search(body) else found

    def _is_named(self, path: str) -> bool:
        return self._bounds.admits(path) and not self._usual.admits(path)

    def _needs_whole(self, head: FileDiff, section: bytes) -> bool:
        """True if git's diff is not of the text on the disk, or if a rename may have turned data into code."""
        if head.status == "deleted":
            return False
        retyped = suffix_of(head.path) != suffix_of(head.old_path) and b"\n@@ " not in section
        retyped |= is_data(head.old_path) and not is_data(head.path)
        return retyped or head.path in self._converted or bool(_LFS_POINTER.search(section))

    def _as_text(self, head: FileDiff, location: Path) -> bytes | Skip:
        """Reads a file that git calls binary.

        An attribute or a NUL byte is enough for git, and a change can add either.
        """
        if is_data(head.path) and isinstance(start := _as_added(location), bytes) and is_binary(head.path, start):
            return _unread(head.path, location, "binary")
        if _size(location) > MOST_BYTES:
            return _unread(head.path, location, f"binary, or over {MOST_BYTES // 1_000_000} MB")
        try:
            patch = _patch(self._folder, self._commit, self._context, head.old_path, head.path)
        except ToolError:
            return _unread(head.path, location, "binary")
        for section in _SECTION.split(patch)[1:]:
            found = parse_diff(section.partition(b"\n@@ ")[0])[0]
            if (found.path, found.status == "deleted") == (head.path, head.status == "deleted"):
                return section
        return _unread(head.path, location, "binary")

    def _with_conversions(self, paths: Sequence[str]) -> Iterator[str]:
        """The paths whose attributes make git store other text than it checks out."""
        for start in range(0, len(paths), _PATHS_PER_CALL):
            batch = paths[start : start + _PATHS_PER_CALL]
            fields = run_git(self._folder, "check-attr", "-z", "ident", "working-tree-encoding", "--", *batch)
            answers = fields.split(b"\0")
            for path, value in zip(answers[::3], answers[2::3], strict=False):
                if value not in (b"unspecified", b"unset"):
                    yield os.fsdecode(path)

    def _fail_links_to_unread(self, change: Change) -> None:
        """A link gives another name, such as that of a module, to a file that was passed over as data."""
        root = os.path.realpath(self._folder)
        unread = {os.path.join(root, file.path) for file, skip in change.skipped if skip.reason != _LINK}
        for index, (file, skip) in enumerate(change.skipped):
            if skip.reason == _LINK and is_code(file.path) and os.path.realpath(self._folder / file.path) in unread:
                change.skipped[index] = file, Skip(f"{_LINK} to a file that was not reviewed", fails=True)


def _unread(path: str, location: Path, reason: str) -> Skip:
    return Skip(reason, fails=not is_data(path) or _is_script(location))


def _is_script(location: Path) -> bool:
    if not os.path.isfile(location):
        return False
    try:
        with location.open("rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False


def _as_added(path: Path) -> bytes | Skip:
    """The patch that would add the file as it is on the disk. Of a large file, enough to show that it is too large."""
    try:
        mode = path.lstat().st_mode
        if not stat.S_ISREG(mode):
            return Skip(_LINK) if stat.S_ISLNK(mode) else Skip(_SUBMODULE, fails=True)
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        return Skip(describe_os_error(error), fails=True)
    if not data:
        return Skip(_EMPTY)
    lines = data.removesuffix(b"\n").split(b"\n")
    return b"diff --git a/_ b/_\n@@ -0,0 +1,%d @@\n+%s\n" % (len(lines), b"\n+".join(lines))


def _without_lines(file: FileDiff) -> str:
    if file.modes:
        return f"no line changed, but its mode is now {file.modes[1]}"
    return f"{file.status} with no line changed" if file.status in ("renamed", "copied") else _EMPTY
