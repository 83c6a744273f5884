"""Reads a change from git, and sorts its files into those to review and those to list as not reviewed.

Finds the commit that a change is compared with.

Cuts a change into pieces that a model can read, and shares them out among the reviewers.
"""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.tools import ToolError
from chargehand.store.redaction import Redactor
from chargehand.team.builtin.review import exclusions
from chargehand.team.builtin.review.exclusions import LOCK_FILES, is_binary, is_code, is_data, name_of, suffix_of
from chargehand.team.builtin.review.findings import REMOVED, DiffLine, DiffRegion
from chargehand.team.builtin.review.settings import SHORT_PIECE, ReviewSettings
from chargehand.workspace.diff import FileDiff, Hunk, parse_diff, redacted_diff
from chargehand.workspace.exclusions import is_credential
from chargehand.workspace.git import commit_of, run_git
from chargehand.workspace.scope import ScopeMatcher, describe_os_error, printable

MOST_FILES = 2_000
MOST_BYTES = 2_000_000
LARGEST_FILE = 200_000
"""Bytes of one file's diff."""
LARGEST_LOCK = 20_000
SMALLER = "Review less at a time, with a nearer --base, a subfolder in --files, or --scope."
_SECTION = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_SPECIAL = re.compile(rb"^(?:index \S+|new file mode|deleted file mode) (120000|160000)$", re.MULTILINE)
_LFS_POINTER = re.compile(rb"^[+ ]version https://git-lfs\.github\.com/spec/", re.MULTILINE)
_LINK, _SUBMODULE, _EMPTY = "symbolic link", "submodule or nested repository", "empty"
_CREDENTIAL = "it looks like a credential file, and --scope does not name it"
_PATHS_A_CALL = 200
DEFAULT_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main", "master", "trunk", "develop")
_DEEPEN = "Fetch the history with `git fetch --unshallow`, or `fetch-depth: 0` in actions/checkout."
SHARES = {"general": "small", "security": "pieces", "deployment": "pieces", "tests": "with_tests"}
"""The list of a `SplitDiff` that each reviewer fans out over."""
SMALL_LINES = 50
MOST_PIECES = 150
LONGEST_CONTEXT = 2_000
"""Characters that are shown of a line that did not change."""
_TEST_PATH = re.compile(
    r"(^|/)(tests?|specs?|__tests__|testing|e2e)/|(^|[/._-])(tests?|specs?)[._-][^/]*$|[a-z](Tests?|Spec|IT)\.\w+$"
)
_TEST_NAME = re.compile(r"""\b(?:def|fn|func|void|fun) +([Tt]est\w*)|\b(?:it|test)[( ]['"]([^'"]{1,80})""")
_ROW_COST = 6
"""Characters that a line's number takes."""
_LABEL_COST = 30
Piece = list[dict[str, Any]]
"""Passages, each with its `source`, first `line` and `text`."""


class Skip(NamedTuple):
    """Why a file is not reviewed."""

    reason: str
    fails: bool = False
    """It may hold code, so the review is incomplete without it."""


@dataclass
class Change:
    base: str
    """As people name it."""
    commit: str | None
    prefix: str
    """The folder's place in the repository. Paths are relative to the folder, as for the `files` tools."""
    files: list[FileDiff] = field(default_factory=list)
    skipped: list[tuple[FileDiff, Skip]] = field(default_factory=list)


def read_change(folder: Path, settings: ReviewSettings) -> Change:
    """The working tree against the merge base. Raises ConfigError."""
    try:
        inside, prefix = run_git(folder, "rev-parse", "--is-inside-work-tree", "--show-prefix").split(b"\n", 1)
        if inside != b"true":
            raise ConfigError(f'"{folder}" has no working tree. Name a checkout with --files.')
        untracked = _untracked(folder, settings)
        base, commit = _base(folder, settings.base, untracked)
        change = Change(base, commit, printable(os.fsdecode(prefix.removesuffix(b"\n"))))
        context = 3 if settings.piece_size <= SHORT_PIECE else 8
        _Reader(folder, commit or empty_tree(folder), context, settings.scope).fill(change, untracked)
        if commit:
            _add_newly_ignored(change, folder, commit, settings)
    except ToolError as error:
        raise ConfigError(f"The change can't be read: {error}") from None
    return change


def _base(folder: Path, ref: str | None, untracked: Sequence[str]) -> tuple[str, str | None]:
    if ref is None:
        head = head_commit(folder)
        # An empty file is no change: `chargehand review > report.md` makes one.
        if head is None or any(_is_work(folder, name) for name in untracked) or _patch(folder, head, 0):
            return "HEAD", head
        ref = default_branch(folder)
    return ref, merge_base(folder, ref)


def _is_work(folder: Path, name: str) -> bool:
    """A `.env` that lies about must not take the place of the branch's commits."""
    return _size(folder / name) > 0 and (is_code(name) or not is_credential(name))


def _patch(folder: Path, commit: str, context: int, *paths: str) -> bytes:
    """With `paths`, as text whatever their attributes or bytes say."""
    options = ("--relative", "--find-renames", f"--unified={context}", "--inter-hunk-context=0")
    return run_git(folder, "diff", *options, *["--text"] * bool(paths), commit, "--", *paths)


def _untracked(folder: Path, settings: ReviewSettings) -> list[str]:
    names = [*exclusions.untracked(folder, "--exclude=.chargehand/"), *exclusions.named_by(settings.scope, folder)]
    real, runs = folder.resolve(), Path(settings.store).resolve() if settings.store else None
    if runs is None or runs == real or not runs.is_relative_to(real):
        return names
    return [name for name in names if not name.startswith(f"{runs.relative_to(real)}/")]


def _add_newly_ignored(change: Change, folder: Path, commit: str, settings: ReviewSettings) -> None:
    """They may be secrets, so they are not sent. They are in no commit, so only a gate fails on them."""
    bounds, read = (
        ScopeMatcher(folder, (settings.scope,) if settings.scope else ()),
        [each.path for each in change.files],
    )
    for name, code in exclusions.newly_ignored(folder, change.prefix, commit):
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


class _Reader:
    """Gets each changed file's lines. Whatever it can't get fails the review, unless that can't be new code."""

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
            # One that git doesn't know is in no commit. Any other could be a script under that name.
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
        body, limit = found.partition(b"\n@@ ")[2], LARGEST_LOCK if name_of(head.path) in LOCK_FILES else LARGEST_FILE
        if is_binary(head.path, body):
            return _unread(head.path, location, "binary")
        if len(found) > limit:
            return _unread(head.path, location, f"its diff is over {limit // 1000} kB")
        return _unread(head.path, location, "its content is in Git LFS") if _LFS_POINTER.search(body) else found

    def _is_named(self, path: str) -> bool:
        return self._bounds.admits(path) and not self._usual.admits(path)

    def _needs_whole(self, head: FileDiff, section: bytes) -> bool:
        """Git's diff is not of the text on the disk, or a new name may make code of what was not."""
        if head.status == "deleted":
            return False
        retyped = suffix_of(head.path) != suffix_of(head.old_path) and b"\n@@ " not in section
        retyped |= is_data(head.old_path) and not is_data(head.path)
        return retyped or head.path in self._converted or bool(_LFS_POINTER.search(section))

    def _as_text(self, head: FileDiff, location: Path) -> bytes | Skip:
        """Git calls a file binary for an attribute or a NUL byte, and the change can add either."""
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
        for start in range(0, len(paths), _PATHS_A_CALL):
            batch = paths[start : start + _PATHS_A_CALL]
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
            data = file.read(LARGEST_FILE + 1)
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


def head_commit(folder: Path) -> str | None:
    """None before the first commit."""
    return _commit(folder, "HEAD")


def empty_tree(folder: Path) -> str:
    return run_git(folder, "hash-object", "-t", "tree", os.devnull).decode().strip()


def default_branch(folder: Path) -> str:
    for name in DEFAULT_BRANCHES:
        if _commit(folder, name):
            return name
    raise ConfigError("Nothing is uncommitted, and there is no default branch to compare with. Name one with --base.")


def merge_base(folder: Path, ref: str) -> str:
    commit, tip = _commit(folder, ref), head_commit(folder)
    if commit is None:
        hint = _DEEPEN if _is_shallow(folder) else "Give a branch, a tag, a hash, or a form such as HEAD~1."
        if _commit(folder, f"origin/{ref}"):
            hint = f'Did you mean "origin/{ref}"?'
        raise ConfigError(f'The base "{ref[:100]}" is not a commit of this repository. {hint}')
    with suppress(ToolError):
        if tip is not None:
            return run_git(folder, "merge-base", commit, tip).decode().strip()
    if _is_shallow(folder):
        raise ConfigError(f'This shallow clone has no merge base of "{ref}" and HEAD. {_DEEPEN}')
    raise ConfigError(f'"{ref}" and HEAD have no commit in common. Name another base with --base.')


def _commit(folder: Path, ref: str) -> str | None:
    try:
        return commit_of(folder, ref)
    except ToolError:
        return None


def _is_shallow(folder: Path) -> bool:
    return run_git(folder, "rev-parse", "--is-shallow-repository").strip() == b"true"


class SplitDiff(Struct):
    """The output of the `diff` task. Being recorded, it is what a resumed run reviews."""

    base: str
    commit: str | None
    prefix: str
    skipped: list[tuple[str, str]]
    stretches: list[DiffRegion]
    small: list[Piece]
    pieces: list[Piece]
    with_tests: list[Piece]
    unread: list[tuple[str, str]] = []
    """As `skipped`, for the files that may hold code."""


class _Part(NamedTuple):
    passages: Piece
    cost: int


def split_diff(change: Change, size: int) -> SplitDiff:
    """Raises ConfigError if there would be too many pieces."""
    stretches: list[DiffRegion] = []
    parts: list[_Part] = []
    for file in change.files:
        for hunk in file.hunks:
            stretches.append(stretch := DiffRegion(file.path, _rows(hunk)))
            parts += _parts(file, hunk.heading, stretch.rows, size)
    pieces = _packed(parts, size)
    if len(pieces) > MOST_PIECES:
        raise ConfigError(
            f"The diff makes {len(pieces):,} pieces of {size:,} characters, and a review takes at most {MOST_PIECES}. "
            + SMALLER
        )
    tests = _tests_changed(change, size // 4)
    with_tests = [[*piece, {"tests_changed": tests}] for piece in pieces]
    small = sum(file.added + file.removed for file in change.files) <= SMALL_LINES
    return SplitDiff(
        change.base,
        change.commit,
        change.prefix,
        sorted((file.path, skip.reason) for file, skip in change.skipped if not skip.fails),
        stretches,
        small=with_tests if small else [],
        pieces=[] if small else pieces,
        with_tests=[] if small else with_tests,
        unread=sorted((file.path, skip.reason) for file, skip in change.skipped if skip.fails),
    )


def format_ranges(numbers: Sequence[int]) -> str:
    """As in `3-5, 9`."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _rows(hunk: Hunk) -> list[DiffLine]:
    """A removed line takes the number of the line that now stands in its place or, at the end, of the last one."""
    rows, number = [], max(line.new or 1 for line in hunk.lines)
    for line in reversed(hunk.lines):
        number = line.new or number
        text = line.text[:LONGEST_CONTEXT] if line.sign == " " else line.text
        rows.append(DiffLine(line.sign, number, line.old or 0, text))
    return rows[::-1]


def _parts(file: FileDiff, heading: str, rows: Sequence[DiffLine], size: int) -> Iterator[_Part]:
    label = len(file.path) + _LABEL_COST
    chunks: list[list[DiffLine]] = []
    costs: list[int] = []
    previous = None
    for row, continues in _slices(rows, size):
        opens_removal = row.sign == "-" and previous != "-"
        cost, previous = len(row.text) + _ROW_COST + label * opens_removal, row.sign
        # A passage numbers its lines in order, so the rest of a line must begin a new one.
        if not chunks or continues or costs[-1] + cost > size:
            chunks.append([])
            costs.append(label + len(heading))
        chunks[-1].append(row)
        costs[-1] += cost
    for chunk, cost in zip(chunks, costs, strict=True):
        if any(row.sign != " " for row in chunk):
            # Code that was only removed is shown with the line that stands in its place.
            kept = [row for row in chunk if row.sign != "-"]
            after = (row for row in rows if row.sign != "-" and row.line == chunk[0].line)
            kept = kept or [replace(row, text=row.text[: size // 4]) for row in after]
            removed = _removed(file, chunk)
            if not kept:
                removed[0]["status"] = "deleted file" if file.status == "deleted" else "emptied file"
            yield _Part([*removed, _as_it_is(file, heading, kept)] if kept else removed, cost)


def _slices(rows: Sequence[DiffLine], size: int) -> Iterator[tuple[DiffLine, bool]]:
    """A changed line that is longer than a piece comes in overlapping slices. Each says if it follows another."""
    overlap = min(size // 4, 400)
    for row in rows:
        if row.sign == " " or len(row.text) <= size:
            yield row, False
            continue
        for start in range(0, len(row.text) - overlap, size - overlap):
            yield replace(row, text=row.text[start : start + size]), start > 0


def _as_it_is(file: FileDiff, heading: str, rows: Sequence[DiffLine]) -> dict[str, Any]:
    notes = {
        "begins after": heading,
        "status": {"added": "new file", "modified": ""}.get(file.status, f"{file.status} from {file.old_path}"),
        "added lines": "" if file.status == "added" else format_ranges([row.line for row in rows if row.sign == "+"]),
    }
    return _passage(file.path, rows[0].line, rows) | {name: note for name, note in notes.items() if note}


def _removed(file: FileDiff, rows: Sequence[DiffLine]) -> Piece:
    runs = (list(run) for sign, run in groupby(rows, lambda row: row.sign) if sign == "-")
    return [_passage(REMOVED + file.path, run[0].old_line, run) for run in runs]


def _passage(source: str, line: int, rows: Sequence[DiffLine]) -> dict[str, Any]:
    return {"source": source, "line": line, "text": "\n".join(row.text for row in rows)}


def _packed(parts: Sequence[_Part], size: int) -> list[Piece]:
    pieces: list[Piece] = []
    used = 0
    for part in parts:
        if not pieces or used + part.cost > size:
            pieces.append([])
            used = 0
        pieces[-1] += part.passages
        used += part.cost
    return pieces


def _tests_changed(change: Change, room: int) -> str:
    """The tests may be in other pieces than the code that they cover."""
    entries = []
    for file in sorted([*change.files, *(file for file, _ in change.skipped)], key=lambda each: each.path):
        if _TEST_PATH.search(change.prefix + file.path):
            added = "\n".join(line.text for hunk in file.hunks for line in hunk.lines if line.sign == "+")
            names = ["".join(groups) for groups in _TEST_NAME.findall(added)]
            entries.append((f"{file.path} ({file.status})", f": {', '.join(names)}" if names else ""))
    if len(text := "; ".join(map("".join, entries))) <= room:
        return text or "none"
    shown: list[str] = []
    for entry, _ in entries:
        if (room := room - len(entry) - 2) < 0 and shown:
            return f"{'; '.join(shown)}; and {len(entries) - len(shown):,} more files"
        shown.append(entry)
    return "; ".join(shown)
