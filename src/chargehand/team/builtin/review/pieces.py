"""Cuts a change into pieces that a model can read, and shares them out among the reviewers."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import Struct

from chargehand.contracts.errors import ConfigError
from chargehand.team.builtin.review.changes import LONGEST_LINE, SMALLER, Change
from chargehand.team.builtin.review.findings import Row, Stretch
from chargehand.tools.git.diffs import FileDiff, Hunk

SHARES = {"general": "small", "security": "pieces", "deployment": "pieces", "tests": "with_tests"}
"""The list of a `Cut` that each reviewer fans out over."""
SMALL_LINES = 50
MOST_PIECES = 150

_TEST_PATH = re.compile(
    r"(^|/)(tests?|specs?|__tests__|testing|e2e)/|(^|[/._-])(tests?|specs?)[._-][^/]*$|[a-z](Tests?|Spec|IT)\.\w+$"
)
_TEST_NAME = re.compile(r"""\b(?:def|fn|func|void|fun) +([Tt]est\w*)|\b(?:it|test)[( ]['"]([^'"]{1,80})""")
_ROW_COST = 6
"""Characters that a line's number takes."""
_HEADING_COST = 40

Piece = dict[str, Any]


class Cut(Struct):
    """The output of the `diff` task. Being recorded, it is what a resumed run reviews."""

    base: str
    commit: str | None
    prefix: str
    skipped: list[tuple[str, str]]
    stretches: list[Stretch]
    small: list[Piece]
    pieces: list[Piece]
    with_tests: list[Piece]


class _Part(NamedTuple):
    passage: dict[str, Any]
    cost: int


def cut(change: Change, size: int) -> Cut:
    """Raises ConfigError if there would be too many pieces."""
    stretches: list[Stretch] = []
    parts: list[_Part] = []
    for file in change.files:
        for hunk in file.hunks:
            stretches.append(stretch := Stretch(file.path, _rows(hunk)))
            parts += _parts(file, hunk.heading, stretch.rows, size)
    pieces = [{"change": passages} for passages in _packed(parts, size)]
    if len(pieces) > MOST_PIECES:
        raise ConfigError(
            f"The diff makes {len(pieces):,} pieces of {size:,} characters, and a review takes at most {MOST_PIECES}. "
            + SMALLER
        )
    tests = _tests_changed(change, size // 4)
    with_tests = [piece | {"tests_changed": tests} for piece in pieces]
    small = sum(file.added + file.removed for file in change.files) <= SMALL_LINES
    return Cut(
        change.base,
        change.commit,
        change.prefix,
        sorted((file.path, reason) for file, reason in change.skipped),
        stretches,
        small=with_tests if small else [],
        pieces=[] if small else pieces,
        with_tests=[] if small else with_tests,
    )


def spans(numbers: Sequence[int]) -> str:
    """As in `3-5, 9`."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _rows(hunk: Hunk) -> list[Row]:
    """A removed line takes the number of the line that now stands in its place or, at the end, of the last one."""
    rows, number = [], max(line.new or 1 for line in hunk.lines)
    for line in reversed(hunk.lines):
        number = line.new or number
        rows.append(Row(line.sign, number, line.text[:LONGEST_LINE]))
    return rows[::-1]


def _parts(file: FileDiff, heading: str, rows: Sequence[Row], size: int) -> Iterator[_Part]:
    overhead = len(file.path) + len(heading) + _HEADING_COST
    chunks: list[list[Row]] = [[]]
    used = overhead
    for row in rows:
        if chunks[-1] and used + _cost(row) > size:
            chunks.append([])
            used = overhead
        chunks[-1].append(row)
        used += _cost(row)
    for chunk in chunks:
        if all(row.sign == " " for row in chunk):
            continue
        if all(row.sign == "-" for row in chunk):  # A finding needs a line to point to.
            chunk += [row for row in rows if row.sign != "-" and row.line == chunk[0].line]
        yield _Part(_passage(file, heading, chunk), overhead + sum(map(_cost, chunk)))


def _cost(row: Row) -> int:
    return len(row.text) + _ROW_COST


def _passage(file: FileDiff, heading: str, rows: Sequence[Row]) -> dict[str, Any]:
    """Only the new file's lines are its text, so that a quote from it resolves to a real line."""
    kept = [row for row in rows if row.sign != "-"]
    removed = groupby((row for row in rows if row.sign == "-"), lambda row: row.line)
    notes = {
        "inside": heading,
        "status": {"added": "new file", "modified": ""}.get(file.status, f"{file.status} from {file.old_path}"),
        "added lines": "" if file.status == "added" else spans([row.line for row in rows if row.sign == "+"]),
        **{f"removed at line {line}": "\n".join(row.text for row in group) for line, group in removed},
    }
    passage = {"source": file.path, "line": kept[0].line if kept else 1, "text": "\n".join(row.text for row in kept)}
    return passage | {name: note for name, note in notes.items() if note.strip()}


def _packed(parts: Sequence[_Part], size: int) -> list[list[dict[str, Any]]]:
    pieces: list[list[dict[str, Any]]] = []
    used = 0
    for part in parts:
        if not pieces or used + part.cost > size:
            pieces.append([])
            used = 0
        pieces[-1].append(part.passage)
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
