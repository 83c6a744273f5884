"""Finds the header and the rows of a delimited table, whatever its delimiter."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from chargehand.contracts.messages import Passage
from chargehand.text.sentences import Span
from chargehand.workspace.documents.document import Document

_DELIMITERS = "\t;|,"
_MAX_HEADER = 600
# A quote opens a field only at the field's start, so a stray inch mark doesn't swallow the rows after it.
_ROW = re.compile(r'(?:(?<![^\n\t;|,])"(?:[^"]|""){0,5000}+"|[^\n])++')


def rows(text: str) -> Iterator[Span]:
    """Each row that isn't blank. A quoted field may hold line breaks."""
    return (row.span() for row in _ROW.finditer(text) if row[0].strip(_DELIMITERS + ' "'))


def header_of(document: Document, source: str) -> Passage | None:
    """The first row that is about as full as most, which passes over titles and comments above the table."""
    text = document.text
    top = [(start, min(end, start + 5000)) for start, end in islice(rows(text), 40)]
    if not top:
        return None
    cells = max(([_cells(text[start:end], delimiter) for start, end in top] for delimiter in _DELIMITERS), key=_shape)
    width = _shape(cells)[2]
    full = (
        span
        for span, row in zip(top, cells, strict=True)
        if sum(bool(cell.strip()) for cell in row) > width / 2 and not text.startswith(("sep=", "# "), span[0])
    )
    start, end = next(full, top[0])
    return document.passages(source, [(start, min(end, start + _MAX_HEADER))])[0]


def _cells(row: str, delimiter: str) -> list[str]:
    return next(csv.reader([row.replace("\n", " ")], delimiter=delimiter))


def _shape(table: list[list[str]]) -> tuple[bool, int, int]:
    """Ranks a reading of the table: whether it has columns, how many rows agree on their number, and that number."""
    width, agreeing = max(Counter(map(len, table)).items(), key=lambda item: (item[1], item[0]))
    return width > 1, agreeing, width
