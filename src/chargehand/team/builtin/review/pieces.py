"""Cuts a change into pieces that a model can read, and shares them out among the reviewers."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from chargehand.contracts.errors import ConfigError
from chargehand.team.builtin.review.change import SMALLER, Change
from chargehand.team.builtin.review.findings import REMOVED, DiffLine, DiffRegion
from chargehand.workspace.diff import FileDiff, Hunk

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


class SplitDiff(Struct, kw_only=True):
    """The output of the `diff` task. It is recorded, so a resumed run reviews the same diff."""

    base: str
    commit: str | None
    prefix: str
    skipped: list[tuple[str, str]]
    regions: list[DiffRegion] = field(name="stretches")
    small: list[Piece]
    """The pieces of a change of at most `SMALL_LINES` lines, for the one general reviewer. Otherwise empty."""
    pieces: list[Piece]
    with_tests: list[Piece]
    """The `pieces`, each with the names of the tests that changed."""
    unread: list[tuple[str, str]] = []
    """The path and reason of each skipped file that may hold code. `skipped` has the other skipped files."""


class _Part(NamedTuple):
    passages: Piece
    cost: int


def split_diff(change: Change, size: int) -> SplitDiff:
    """Cuts the change into pieces of about `size` characters. Raises ConfigError if there would be too many."""
    regions: list[DiffRegion] = []
    parts: list[_Part] = []
    for file in change.files:
        for hunk in file.hunks:
            regions.append(region := DiffRegion(file.path, _diff_lines(hunk)))
            parts += _parts(file, hunk.heading, region.rows, size)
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
        base=change.base,
        commit=change.commit,
        prefix=change.prefix,
        skipped=sorted((file.path, skip.reason) for file, skip in change.skipped if not skip.fails),
        regions=regions,
        small=with_tests if small else [],
        pieces=[] if small else pieces,
        with_tests=[] if small else with_tests,
        unread=sorted((file.path, skip.reason) for file, skip in change.skipped if skip.fails),
    )


def format_ranges(numbers: Sequence[int]) -> str:
    """Writes sorted numbers as ranges, such as `3-5, 9`."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _diff_lines(hunk: Hunk) -> list[DiffLine]:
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
            removed = _removed_passages(file, chunk)
            if not kept:
                removed[0]["status"] = "deleted file" if file.status == "deleted" else "emptied file"
            yield _Part([*removed, _current_passage(file, heading, kept)] if kept else removed, cost)


def _slices(rows: Sequence[DiffLine], size: int) -> Iterator[tuple[DiffLine, bool]]:
    """Cuts a changed line that is longer than a piece into overlapping slices. The flag marks all but the first."""
    overlap = min(size // 4, 400)
    for row in rows:
        if row.sign == " " or len(row.text) <= size:
            yield row, False
            continue
        for start in range(0, len(row.text) - overlap, size - overlap):
            yield replace(row, text=row.text[start : start + size]), start > 0


def _current_passage(file: FileDiff, heading: str, rows: Sequence[DiffLine]) -> dict[str, Any]:
    notes = {
        "begins after": heading,
        "status": {"added": "new file", "modified": ""}.get(file.status, f"{file.status} from {file.old_path}"),
        "added lines": "" if file.status == "added" else format_ranges([row.line for row in rows if row.sign == "+"]),
    }
    return _passage(file.path, rows[0].line, rows) | {name: note for name, note in notes.items() if note}


def _removed_passages(file: FileDiff, rows: Sequence[DiffLine]) -> Piece:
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
    """Names the changed tests, which may be in other pieces than the code that they cover."""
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
