"""Writes rows as CSV that is safe to open in a spreadsheet and to print in a terminal."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence

from chargehand.agent.templates import compact_json
from chargehand.text.terminal import escape_controls

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def as_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return "" if value is None else escape_controls(compact_json(value))
    # A spreadsheet shows a cell that begins with an apostrophe as text, and would otherwise run it.
    quoted = value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))
    return ("'" if quoted else "") + escape_controls(value)
