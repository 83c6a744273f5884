"""Reads the cases of an evaluation, and says exactly what is wrong with one.

Finds the cases in a JSON Lines, JSON, YAML or CSV file, each with its line.

The keys of a case, and the other names that data sets have for them.
"""

import csv
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, get_args

from chargehand.agent.plans.build import is_extension
from chargehand.agent.plans.parse import describe_value, read_flag
from chargehand.agent.templates import as_text
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.events import RunStatus
from chargehand.contracts.json_data import json_data
from chargehand.contracts.plans import digest
from chargehand.spec.data_file import json_error, parse_json, read_document, text_of
from chargehand.spec.document import DocumentBuilder, ParseError
from chargehand.store.blobs import encode

CasesLike = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
MOST_CASES = 10_000
LONGEST_ID = 100
_ENDINGS = [each for each in get_args(RunStatus) if each != "running"]
Row = tuple[str, Any]
"""Where a case is, as `file:line`, and its data."""
_DELIMITERS = ",;\t|"
_MOST_TITLES = 20
_TEXT = ("id", "goal", "files", "regex", "judge")
"""Never JSON, whatever they start with."""
CHECKS = ("status", "exact", "contains", "regex", "fields", "cites", "judge")
"""The built-in scorers. A case's key of the same name says what each looks for."""
KEYS = ("id", "goal", "inputs", "files", "expected", *CHECKS)
_OTHER_NAMES = {
    **dict.fromkeys(("question", "prompt", "input"), "goal"),
    **dict.fromkeys(("answer", "target", "expected_output", "expected_answer"), "expected"),
}


@dataclass(frozen=True, kw_only=True)
class Case:
    id: str
    named: bool
    """Otherwise its id is only its place in the file."""
    data: dict[str, Any]
    """All its keys, as the user's scorers get them."""
    files: Path | None
    checks: dict[str, Any]
    """What each built-in scorer looks for."""
    asked: str
    """A digest of what its run is given. A repeated case has its own, and so its own run."""
    digest: str
    """The same of how it is scored too. Saved results are matched by this, wherever the case has moved to."""


def read_cases(given: CasesLike, scorers: Iterable[str] = ()) -> list[Case]:
    """`scorers` are the names of those that apply to every case."""
    folder, rows = Path(), list[Row]()
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        folder, rows = path.parent, read_rows(path)
    elif isinstance(given, Iterable) and not isinstance(given, Mapping):
        rows = [(f"case {number}", each) for number, each in enumerate(given, 1)]
    if not 0 < len(rows) <= MOST_CASES:
        where = f"{given}: " if isinstance(given, str | os.PathLike) else ""
        raise ConfigError(f"{where}there must be a list of 1 to {MOST_CASES:,} cases, and there are {len(rows):,}.")
    named, seen = sorted(scorers), Counter[str]()
    cases: list[Case] = []
    places: dict[str, str] = {}
    for number, (where, raw) in enumerate(rows, 1):
        try:
            case = _case(_data(raw), str(number), folder, named, seen)
            if case.id in places:
                raise ConfigError(f'the id "{case.id}" is also that of {places[case.id]}. Give each case its own.')
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None
        places[case.id] = where
        cases.append(case)
    return cases


def unchecked_notes(cases: list[Case]) -> Iterator[str]:
    """Notes on what the built-in scorers leave unchecked."""
    keys = dict.fromkeys(key for case in cases for key in case.data)
    if unused := [key for key in keys if key not in KEYS and not key.startswith("x-")]:
        yield f"No scorer reads these keys of the cases: {', '.join(unused[:20])}."
    if bare := sum(list(case.checks) == ["status"] and "status" not in case.data for case in cases):
        yield f"In {bare:,} of {len(cases):,} cases, all that is checked is that the run succeeded."


def _data(raw: object) -> dict[str, Any]:
    if not isinstance(raw, Mapping):
        raise ConfigError(f"a case must be a mapping with a goal, not {describe_value(raw)}.")
    try:
        plain: dict[str, Any] = json.loads(encode(json_data(dict(raw), "case")))
    except ValueError as error:
        raise ConfigError(f"a case must be JSON data: {error}.") from None
    data = {}
    for spelled, value in plain.items():
        key = key_of(spelled, plain)
        if key in data:
            raise ConfigError(f'"{spelled}" gives its {key} a second time. Keep one.')
        # A misspelt check would never fail.
        if key not in KEYS and not key.startswith("x-") and (near := get_close_matches(key.lower(), KEYS, 1, 0.82)):
            raise ConfigError(f'unknown key "{key}". Did you mean "{near[0]}"? If not, call it "x-{key}".')
        if value is not None:
            data[key] = value
    return data


def _case(data: dict[str, Any], place: str, folder: Path, scorers: list[str], seen: Counter[str]) -> Case:
    goal, id, inputs, files = (data.get(key) for key in ("goal", "id", "inputs", "files"))
    if not isinstance(goal, str) or not goal.strip():
        raise ConfigError(f"a case needs a goal, as text, and this one's is {describe_value(goal or None)}.")
    if id is not None and (type(id) not in (str, int) or not 0 < len(str(id).strip()) <= LONGEST_ID):
        raise ConfigError(f"id must be text of up to {LONGEST_ID} characters, not {describe_value(id)}.")
    if not isinstance(inputs, dict | None):
        raise ConfigError(f'inputs must be a mapping, such as {{"year": 2026}}, not {describe_value(inputs)}.')
    if files is not None and not (isinstance(files, str) and os.path.isdir(folder / os.path.expanduser(files))):
        raise ConfigError(
            f"files must be a folder, relative to the file of cases, and {describe_value(files)} is not one."
        )
    checks = {name: _wanted(name, value) for name, value in _checks(data, scorers).items()}
    asked = json.dumps([goal, inputs, files], sort_keys=True)
    seen[asked] += 1
    scored = json.dumps(
        [checks, data.get("expected"), [each for each in scorers if each not in CHECKS]], sort_keys=True
    )
    seen[asked + scored] += 1
    return Case(
        id=place if id is None else str(id).strip(),
        named=id is not None,
        data=data,
        files=None if files is None else Path(os.path.abspath(folder / os.path.expanduser(files))),
        checks=checks,
        asked=digest(asked, seen[asked]),
        digest=digest(asked, scored, seen[asked + scored])[:16],
    )


def _checks(data: dict[str, Any], scorers: list[str]) -> dict[str, Any]:
    """A case's own keys come before what the scorers that were named would look for."""
    expected = data.get("expected")
    defaults = {"cites": True, "status": "succeeded"}
    if expected is not None:
        defaults |= dict.fromkeys(("exact", "contains", "regex", "fields"), expected)
        defaults["judge"] = "It says what the expected answer says."
    checks = {name: defaults[name] for name in scorers if name in defaults}
    if expected is not None and "judge" not in data and set(scorers) <= {"cites", "status"}:
        name = "fields" if isinstance(expected, dict) else "contains"
        if name in data:
            raise ConfigError(f"expected is scored as {name}, which this case has too. Put both under {name}.")
        checks[name] = expected
    checks |= {name: data[name] for name in CHECKS if name in data}
    return checks if checks or set(scorers) - set(CHECKS) else {"status": "succeeded"}


def _wanted(name: str, value: Any) -> Any:
    if name == "exact":
        return value
    if name == "fields":
        if not isinstance(value, dict) or not value:
            raise ConfigError(f'fields must be a mapping, such as {{"office": "Lisbon"}}, not {describe_value(value)}.')
        return value
    if name == "cites" and (isinstance(value, bool) or str(value).lower() in ("true", "false", "yes", "no")):
        return read_flag(name, value)
    listed = _listed(name, value)
    if name == "contains":
        return [_texts(name, _listed(name, each)) for each in listed]
    texts = _texts(name, listed)
    if name == "judge":
        return "\n".join(texts)
    if name == "status":
        texts = [each.strip().lower() for each in texts]
        for each in set(texts) - set(_ENDINGS):
            raise ConfigError(f'status can\'t be "{each[:60]}". {suggest(each[:60], _ENDINGS)}')
    for each in texts if name == "regex" else ():
        try:
            re.compile(each)
        except (re.error, OverflowError, RecursionError) as error:
            raise ConfigError(f"regex {each[:60]!r} is not a regular expression: {error}.") from None
    return texts


def _listed(name: str, value: Any) -> list[Any]:
    if value == []:
        raise ConfigError(f"{name} has an empty list, so it would check nothing. Fill it in, or leave it out.")
    return value if isinstance(value, list) else [value]


def _texts(name: str, values: list[Any]) -> list[str]:
    for each in values:
        if isinstance(each, dict | list | None) or not as_text(each).strip():
            raise ConfigError(f"{name} takes some text, or a list of texts, and not {describe_value(each)}.")
    return list(map(as_text, values))


def read_rows(path: Path) -> list[Row]:
    try:
        text, suffix = text_of(path), path.suffix.lower()
        if suffix in (".csv", ".tsv"):
            return [(f"{path}:{line}", data) for line, data in _table(text)]
        first, _, rest = text.strip().partition("\n")
        one_a_line = first.startswith("{") and json_error(first) is None and rest.strip()
        if one_a_line or (suffix in (".jsonl", ".ndjson") and first[:1] not in ("", "[") and json_error(text)):
            lines = enumerate(text.split("\n"), 1)
            return [(f"{path}:{number}", _json(line, number)) for number, line in lines if line.strip()]
    except ParseError as error:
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
        if fault := json_error(text):
            raise fault
        builder = DocumentBuilder()
        parse_json(text, builder)  # for its limits, and to refuse a repeated key
    except ParseError as error:
        raise ParseError(line, str(error)) from None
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
                raise ParseError(line, f"it has more cells than the header. Quote a cell that has {delimiter!r} in it.")
            names = {place: header[place] or f"column {place + 1}" for place in filled}
            if filled and names != filled:
                yield line, {names[place]: _cell(names[place], cell, line) for place, cell in filled.items()}
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise ParseError(line, f'not valid CSV: {error}. A " inside a quoted cell is written twice.') from None


def _header(text: str) -> tuple[int, str, list[str]]:
    """The number of lines down to the row that names a goal, the delimiter with which it does, and its names."""
    for number, line in enumerate(islice(io.StringIO(text), _MOST_TITLES), 1):
        for delimiter in _DELIMITERS:
            names = [
                each.strip() for each in next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
            ]
            if "goal" in map(key_of, names):
                if len(set(filter(None, names))) < sum(map(bool, names)):
                    raise ParseError(number, "two columns have the same name. Rename one.")
                return number, delimiter, names
    raise ParseError(1, 'there is no column named "goal". Name the columns in the first row.')


def _cell(column: str, text: str, line: int) -> Any:
    key = key_of(column)
    if key in ("inputs", "fields"):
        return _json(text, line)
    return _json(text, line) if key not in _TEXT and text[0] in "[{" and json_error(text) is None else text


def key_of(spelled: str, beside: Iterable[str] = ()) -> str:
    """Another name stands for a key only where the key itself is not `beside` it."""
    name = _plain(spelled)
    if name in _OTHER_NAMES and _OTHER_NAMES[name] not in map(_plain, beside):
        return _OTHER_NAMES[name]
    return name if name in KEYS else spelled.strip()


def _plain(spelled: str) -> str:
    return "_".join(spelled.lower().split())
