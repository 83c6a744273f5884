"""Finds the lines of the change that a reviewer quoted."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from chargehand.team.builtin.review.findings import Claim, Finding, Opinion, Row, Stretch

_MARKS = re.compile('["`\u00ab\u00bb\u2018-\u201e]')


def place(claim: Claim, stretches: Sequence[Stretch], prefix: str) -> Finding | None:
    """The nearest place to the claimed line that holds the quote. None if the change has no such place."""
    wanted = _plain(claim.quote).strip("' ")
    if not wanted or not claim.message.strip():
        return None
    places = [
        (stretch.file, rows)
        for stretch in _of_file(claim.file, stretches, prefix)
        for side in ("+ ", "- ")
        for rows in _holding(wanted, [row for row in stretch.rows if row.sign in side])
    ]
    if not places:
        return None
    file, rows = min(places, key=lambda each: max(each[1][0].line - claim.line, claim.line - each[1][-1].line, 0))
    gone = [row for row in rows if row.sign == "-"]
    message = " ".join(claim.message.split())
    return Finding(
        prefix + file,
        (gone or rows)[0].line,
        gone[0].line if gone else rows[-1].line,
        claim.severity,
        claim.category,
        message,
        "\n".join(row.text for row in rows),
        bool(gone),
        [Opinion(claim.reviewer, claim.severity, message)],
    )


def _of_file(name: str, stretches: Sequence[Stretch], prefix: str) -> list[Stretch]:
    """A model may put more before a path, such as `./`, or give only its end."""
    exact = [each for each in stretches if name in (each.file, prefix + each.file)]
    return exact or [each for each in stretches if name.endswith(f"/{each.file}") or each.file.endswith(f"/{name}")]


def _holding(wanted: str, rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    texts = [_plain(row.text) for row in rows]
    ends = list(accumulate(len(text) + bool(text) for text in texts))
    for match in re.finditer(re.escape(wanted), " ".join(filter(None, texts))):
        yield rows[bisect_right(ends, match.start()) : bisect_right(ends, match.end() - 1) + 1]


def _plain(text: str) -> str:
    """Forgives what the check of a worker's quotes does: whitespace, quote marks and Unicode form."""
    return " ".join(_MARKS.sub("'", unicodedata.normalize("NFKC", text)).split())
