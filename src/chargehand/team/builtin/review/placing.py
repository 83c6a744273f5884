"""Finds the lines of the change that a reviewer quoted."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from chargehand.steps.evidence import plain
from chargehand.team.builtin.review.findings import REMOVED, Claim, Finding, Opinion, Row, Stretch

_LONGEST_QUOTE = 2_000


def place(claim: Claim, stretches: Sequence[Stretch], prefix: str) -> Finding | None:
    """The nearest place to the claimed line that holds the quote. None if the change has no such place."""
    wanted = plain(claim.quote).strip("' ")
    if not wanted or not claim.message.strip():
        return None
    places = [
        (stretch.file, rows)
        for name in dict.fromkeys((claim.file.removeprefix(REMOVED), claim.file))
        for stretch in _of_file(name, stretches, prefix)
        for side in ("+ ", "- ")
        for rows in _holding(wanted, [row for row in stretch.rows if row.sign in side])
    ]
    if not places:
        return None
    file, rows = min(places, key=lambda each: _remoteness(claim, each[1]))
    gone = [row for row in rows if row.sign == "-"]
    message = " ".join(claim.message.split())
    return Finding(
        prefix + file,
        (gone or rows)[0].line,
        gone[0].line if gone else rows[-1].line,
        claim.severity,
        claim.category,
        message,
        _quote(rows, claim.quote),
        bool(gone),
        [Opinion(claim.reviewer, claim.severity, message)],
    )


def _quote(rows: Sequence[Row], quoted: str) -> str:
    """The whole lines, unless they are too long for a person to read."""
    whole = "\n".join(row.text for row in rows)
    return whole if len(whole) <= max(_LONGEST_QUOTE, len(quoted)) else quoted


def _remoteness(claim: Claim, rows: Sequence[Row]) -> tuple[bool, int]:
    """A claim about removed code counts in the old file's lines."""
    old = claim.file.startswith(REMOVED)
    first, last = (row.old_line if old else row.line for row in (rows[0], rows[-1]))
    return old and all(row.sign != "-" for row in rows), max(first - claim.line, claim.line - last, 0)


def _of_file(name: str, stretches: Sequence[Stretch], prefix: str) -> list[Stretch]:
    """A model may put more before a path, such as `./`, or give only its end."""
    exact = [each for each in stretches if name in (each.file, prefix + each.file)]
    return exact or [each for each in stretches if name.endswith(f"/{each.file}") or each.file.endswith(f"/{name}")]


def _holding(wanted: str, rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    texts = [plain(row.text) for row in rows]
    ends = list(accumulate(len(text) + bool(text) for text in texts))
    for match in re.finditer(re.escape(wanted), " ".join(filter(None, texts))):
        yield rows[bisect_right(ends, match.start()) : bisect_right(ends, match.end() - 1) + 1]
