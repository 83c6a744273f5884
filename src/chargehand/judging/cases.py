"""Reads the cases of an evaluation from a list or a file, and says exactly what is wrong with a bad case."""

import csv
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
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
MAX_CASES = 10_000
MAX_ID_CHARS = 100
_STATUSES = [each for each in get_args(RunStatus) if each != "running"]
Row = tuple[str, Any]
"""Where a case is, as `file:line`, and its data."""
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_TEXT_COLUMNS = ("id", "goal", "files", "regex", "judge")
"""The columns whose cells are never read as JSON, whatever they start with."""
CHECKS = ("status", "exact", "contains", "regex", "fields", "cites", "judge")
"""The built-in scorers. A case's key of the same name says what each looks for."""
KEYS = ("id", "goal", "inputs", "files", "expected", *CHECKS)
_ALIASES = {
    **dict.fromkeys(("question", "prompt", "input"), "goal"),
    **dict.fromkeys(("answer", "target", "expected_output", "expected_answer"), "expected"),
}
"""Other names that data sets have for the keys of a case."""


@dataclass(frozen=True, kw_only=True)
class Case:
    """One goal to run, and how to score its answer."""

    id: str
    named: bool
    """Whether the case has its own `id`. Otherwise its id is its position in the file."""
    data: dict[str, Any]
    """All the case's keys, as the user's scorers get them."""
    files: Path | None
    checks: dict[str, Any]
    """What each built-in scorer looks for."""
    asked: str
    """A digest of what the case's run is given. A repeated case has its own digest, and so its own run."""
    digest: str
    """A digest that also covers the scoring. Saved results are matched by it, wherever the case has moved to."""


def read_cases(given: CasesLike, scorers: Iterable[str] = ()) -> list[Case]:
    """Reads and checks the cases. `scorers` are the names of the scorers that apply to every case."""
    folder, rows = Path(), list[Row]()
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        folder, rows = path.parent, read_rows(path)
    elif isinstance(given, Iterable) and not isinstance(given, Mapping):
        rows = [(f"case {number}", each) for number, each in enumerate(given, 1)]
    if not 0 < len(rows) <= MAX_CASES:
        where = f"{given}: " if isinstance(given, str | os.PathLike) else ""
        raise ConfigError(f"{where}there must be a list of 1 to {MAX_CASES:,} cases, and there are {len(rows):,}.")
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
    if id is not None and (type(id) not in (str, int) or not 0 < len(str(id).strip()) <= MAX_ID_CHARS):
        raise ConfigError(f"id must be text of up to {MAX_ID_CHARS} characters, not {describe_value(id)}.")
    if not isinstance(inputs, dict | None):
        raise ConfigError(f'inputs must be a mapping, such as {{"year": 2026}}, not {describe_value(inputs)}.')
    if files is not None and not (isinstance(files, str) and os.path.isdir(folder / os.path.expanduser(files))):
        raise ConfigError(
            f"files must be a folder, relative to the file of cases, and {describe_value(files)} is not one."
        )
    checks = {name: _parse_check(name, value) for name, value in _checks(data, scorers).items()}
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
    """What each built-in scorer looks for. A case's own keys override the defaults of the named `scorers`."""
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


def _parse_check(name: str, value: Any) -> Any:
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
        for each in set(texts) - set(_STATUSES):
            raise ConfigError(f'status can\'t be "{each[:60]}". {suggest(each[:60], _STATUSES)}')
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
    """Reads a UTF-8 file of cases. Its suffix chooses CSV, TSV or JSON Lines, and any other file is YAML or JSON."""
    suffix = path.suffix.lower()
    try:
        if suffix in _DELIMITERS:
            return [(f"{path}:{line}", data) for line, data in _table(text_of(path), _DELIMITERS[suffix])]
        if suffix in (".jsonl", ".ndjson") and (text := text_of(path)).strip():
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
        if error := json_error(text):
            raise error
        builder = DocumentBuilder()
        parse_json(text, builder)  # for its limits, and to refuse a repeated key
    except ParseError as error:
        raise ParseError(line, str(error)) from None
    return json.loads(text, strict=False)


def _table(text: str, delimiter: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row under the header, with the line that it starts on. Empty cells are left out."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        header = _header(next(reader, []), delimiter)
        line = reader.line_num + 1
        for cells in reader:
            filled = {index: cell.strip() for index, cell in enumerate(cells) if cell.strip()}
            if filled and max(filled) >= len(header):
                raise ParseError(line, f"it has more cells than the header. Quote a cell that has {delimiter!r} in it.")
            names = {index: header[index] or f"column {index + 1}" for index in filled}
            if filled:
                yield line, {names[index]: _cell(names[index], cell, line) for index, cell in filled.items()}
            line = reader.line_num + 1
    except csv.Error as error:
        raise ParseError(line, f'not valid CSV: {error}. A " inside a quoted cell is written twice.') from None


def _header(cells: list[str], delimiter: str) -> list[str]:
    names = [each.strip() for each in cells]
    if "goal" not in map(key_of, names):
        advice = f"Name the columns in the first row, with {delimiter!r} between them."
        raise ParseError(1, f'there is no column named "goal". {advice}')
    if len(set(filter(None, names))) < sum(map(bool, names)):
        raise ParseError(1, "two columns have the same name. Rename one.")
    return names


def _cell(column: str, text: str, line: int) -> Any:
    key = key_of(column)
    if key in ("inputs", "fields"):
        return _json(text, line)
    return _json(text, line) if key not in _TEXT_COLUMNS and text[0] in "[{" and json_error(text) is None else text


def key_of(spelled: str, beside: Iterable[str] = ()) -> str:
    """The key that a spelling stands for. An alias counts only where the key itself is not `beside` it."""
    name = _normalized(spelled)
    if name in _ALIASES and _ALIASES[name] not in map(_normalized, beside):
        return _ALIASES[name]
    return name if name in KEYS else spelled.strip()


def _normalized(spelled: str) -> str:
    return "_".join(spelled.lower().split())
