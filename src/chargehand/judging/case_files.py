"""Finds the cases in a JSON Lines, JSON, YAML or CSV file, each with its line."""

import csv
import io
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from chargehand.contracts.errors import ConfigError
from chargehand.judging.case_keys import key_of
from chargehand.steps.plans import is_extension
from chargehand.team.data_file import read_document, text_of
from chargehand.team.document import Builder, Unreadable
from chargehand.team.json_text import json_fault, parse_json

Row = tuple[str, Any]
"""Where a case is, as `file:line`, and its data."""

_DELIMITERS = ",;\t|"
_MOST_TITLES = 20
_TEXT = ("id", "goal", "files", "regex", "judge")
"""Never JSON, whatever they start with."""


def read_rows(path: Path) -> list[Row]:
    try:
        text, suffix = text_of(path), path.suffix.lower()
        if suffix in (".csv", ".tsv"):
            return [(f"{path}:{line}", data) for line, data in _table(text)]
        first, _, rest = text.strip().partition("\n")
        one_a_line = first.startswith("{") and json_fault(first) is None and rest.strip()
        if one_a_line or (suffix in (".jsonl", ".ndjson") and first[:1] not in ("", "[") and json_fault(text)):
            lines = enumerate(text.split("\n"), 1)
            return [(f"{path}:{number}", _json(line, number)) for number, line in lines if line.strip()]
    except Unreadable as error:
        raise ConfigError(f"{path}:{error.line}: {error}") from None
    return _document(path)


def _document(path: Path) -> list[Row]:
    document = read_document(path)
    data, start = document.data, list[str]()
    if isinstance(data, dict) and "cases" in data:
        for key in data:
            if key != "cases" and not is_extension(key):
                raise document.error([key], f'unknown key "{key}". The file has only "cases".')
        data, start = data["cases"], ["cases"]
    if not isinstance(data, list):
        return [(document.where(start), data)]
    return [(document.where([*start, index]), each) for index, each in enumerate(data)]


def _json(text: str, line: int) -> Any:
    try:
        if fault := json_fault(text):
            raise fault
        builder = Builder()
        parse_json(text, builder)  # for its limits, and to refuse a repeated key
    except Unreadable as error:
        raise Unreadable(line, str(error)) from None
    return json.loads(text, strict=False)


def _table(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    above, delimiter, header = _header(text)
    source = io.StringIO(text)
    reader = csv.reader(islice(source, above, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for cells in reader:
            filled = {place: cell.strip() for place, cell in enumerate(cells) if cell.strip()}
            if filled and max(filled) >= len(header):
                raise Unreadable(line, f"it has more cells than the header. Quote a cell that has {delimiter!r} in it.")
            names = {place: header[place] or f"column {place + 1}" for place in filled}
            if filled and names != filled:
                yield line, {names[place]: _cell(names[place], cell, line) for place, cell in filled.items()}
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(line, f'not valid CSV: {error}. A " inside a quoted cell is written twice.') from None


def _header(text: str) -> tuple[int, str, list[str]]:
    """The number of lines down to the row that names a goal, the delimiter with which it does, and its names."""
    for number, line in enumerate(islice(io.StringIO(text), _MOST_TITLES), 1):
        for delimiter in _DELIMITERS:
            names = [
                each.strip() for each in next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
            ]
            if "goal" in map(key_of, names):
                if len(set(filter(None, names))) < sum(map(bool, names)):
                    raise Unreadable(number, "two columns have the same name. Rename one.")
                return number, delimiter, names
    raise Unreadable(1, 'there is no column named "goal". Name the columns in the first row.')


def _cell(column: str, text: str, line: int) -> Any:
    key = key_of(column)
    if key in ("inputs", "fields"):
        return _json(text, line)
    return _json(text, line) if key not in _TEXT and text[0] in "[{" and json_fault(text) is None else text
