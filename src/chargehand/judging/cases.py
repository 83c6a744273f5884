"""Reads the cases of an evaluation, and says exactly what is wrong with one."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.events import RunStatus
from chargehand.contracts.json_data import json_data
from chargehand.contracts.values import digest
from chargehand.judging.case_files import Row, read_rows
from chargehand.judging.case_keys import CHECKS, KEYS, key_of
from chargehand.steps.packets import describe, read_flag
from chargehand.steps.wording import as_text
from chargehand.store.values import encode

CasesLike = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
MOST_CASES = 10_000
LONGEST_ID = 100
_ENDINGS = [each for each in get_args(RunStatus) if each != "running"]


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


def gaps(cases: list[Case]) -> Iterator[str]:
    """Notes on what the built-in scorers leave unchecked."""
    keys = dict.fromkeys(key for case in cases for key in case.data)
    if unused := [key for key in keys if key not in KEYS and not key.startswith("x-")]:
        yield f"No scorer reads these keys of the cases: {', '.join(unused[:20])}."
    if bare := sum(list(case.checks) == ["status"] and "status" not in case.data for case in cases):
        yield f"In {bare:,} of {len(cases):,} cases, all that is checked is that the run succeeded."


def _data(raw: object) -> dict[str, Any]:
    if not isinstance(raw, Mapping):
        raise ConfigError(f"a case must be a mapping with a goal, not {describe(raw)}.")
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
        raise ConfigError(f"a case needs a goal, as text, and this one's is {describe(goal or None)}.")
    if id is not None and (type(id) not in (str, int) or not 0 < len(str(id).strip()) <= LONGEST_ID):
        raise ConfigError(f"id must be text of up to {LONGEST_ID} characters, not {describe(id)}.")
    if not isinstance(inputs, dict | None):
        raise ConfigError(f'inputs must be a mapping, such as {{"year": 2026}}, not {describe(inputs)}.')
    if files is not None and not (isinstance(files, str) and os.path.isdir(folder / os.path.expanduser(files))):
        raise ConfigError(f"files must be a folder, relative to the file of cases, and {describe(files)} is not one.")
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
            raise ConfigError(f'fields must be a mapping, such as {{"office": "Lisbon"}}, not {describe(value)}.')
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
            raise ConfigError(f"{name} takes some text, or a list of texts, and not {describe(each)}.")
    return list(map(as_text, values))
