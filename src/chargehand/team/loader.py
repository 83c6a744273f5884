"""`load_team`: finds a team by its name, and builds a supervisor and its workers from a team file."""

import os
import re
import warnings
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from chargehand.agent.plans.build import is_extension
from chargehand.agent.plans.parse import describe_value
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.spec.agent_file import AgentFileWarning, warnings_of
from chargehand.spec.data_file import data_files_near, read_document
from chargehand.spec.entries import ConfigEntry
from chargehand.spec.imports import is_reference, look_up
from chargehand.spec.keywords import declared_keywords, read_keywords
from chargehand.spec.team import TEAMS
from chargehand.spec.worker import Worker, summary_of
from chargehand.team.builtin import built_in
from chargehand.team.supervisor import Supervisor

MOST_INCLUDES = 16
Include = Callable[[ConfigEntry], Supervisor]
"""Finds the team that a `team:` entry names."""
_TEAM_KEYWORDS = declared_keywords(Supervisor)
_WORKER_KEYWORDS = declared_keywords(Worker)


def load_team(name: str | os.PathLike[str]) -> Supervisor:
    """The team in a YAML or JSON file, at `module:name` or `path/to/file.py:name`, or built in under this name."""
    if not isinstance(name, str | os.PathLike):
        raise ConfigError(f"A team's name must be text or a path, not {describe_value(name)}.")
    found = _find(name, Path())
    team = copy(_TeamFileLoader().read(found) if isinstance(found, Path) else found)
    vars(team).update(_source=str(found.absolute()) if isinstance(found, Path) else name)
    return team


def _find(name: str | os.PathLike[str], folder: Path) -> Supervisor | Path:
    """The team, or the file to read it from."""
    if isinstance(name, str) and name in TEAMS:
        return built_in(name)
    path = folder / os.path.expanduser(name)
    if os.path.isdir(path):
        raise ConfigError(
            f'"{name}" is a folder, not a team. {suggest(str(path), [*data_files_near(path / "_"), *TEAMS])}'
        )
    if path.suffix == ".py":
        raise ConfigError(f'Name the team in "{name}" too, as in "{name}:team".')
    if os.path.exists(path):
        return path
    if not is_reference(name):
        near = {Path(each).name for each in data_files_near(path)}
        hint = suggest(path.name, {*near, *TEAMS})
        raise ConfigError(f'There is no team file or built-in team "{name}". {hint}')
    team = look_up(name, folder.absolute())
    if not isinstance(team, Supervisor):
        raise ConfigError(f'"{name}" must be a Supervisor, not {describe_value(team)}.')
    return team


class _TeamFileLoader:
    """Reads each file of a tree of teams once, however often it is included."""

    def __init__(self) -> None:
        self._open: list[Path] = []
        self._read: dict[Path, Supervisor] = {}

    def read(self, path: Path) -> Supervisor:
        if (real := path.resolve()) not in self._read:
            self._open.append(real)
            self._read[real] = _read_team(path, self._include)
            self._open.pop()
        return self._read[real]

    def _include(self, entry: ConfigEntry) -> Supervisor:
        if not isinstance(entry.value, str):
            entry.refuse(f"team must be a file, module:name or a built-in team, not {describe_value(entry.value)}.")
        with entry.locate_errors():
            found = _find(entry.value, entry.document.path.parent)
        if not isinstance(found, Path):
            return found
        if (real := found.resolve()) in self._open:
            chain = " -> ".join(each.name for each in (*self._open[self._open.index(real) :], real))
            entry.refuse(f"a team can't include itself: {chain}.")
        if len(self._open) >= MOST_INCLUDES:
            entry.refuse(f"team files include one another too deeply. The limit is {MOST_INCLUDES} levels.")
        return self.read(found)


def _read_team(path: Path, include: Include) -> Supervisor:
    document = read_document(path)
    root = ConfigEntry(document, (), document.data)
    if isinstance(root.value, dict):
        if "tasks" in root.value and "workers" not in root.value:
            root["tasks"].refuse('this is a plan, and a team file has "workers". Give a plan with --plan.')
        root = replace(root, value={key: value for key, value in root.value.items() if not is_extension(key)})
    given = _read_team_keywords(root, root.keys("the team", _TEAM_KEYWORDS, ["workers"]), include)
    given.setdefault("name", "-".join(re.findall(r"\w[\w.-]*", path.stem))[:64] or "team")
    with root.locate_errors():
        return Supervisor(**given)


def _read_team_keywords(team: ConfigEntry, keys: list[str], include: Include) -> dict[str, Any]:
    given = read_keywords(team, _TEAM_KEYWORDS, keys)
    if "workers" in given:
        workers = team["workers"]
        if not isinstance(workers.value, dict):
            workers.refuse(
                f"workers must be a mapping from each name to its settings, not {describe_value(workers.value)}. "
                "Write one as `NAME: {description: ...}`, with no dash before it."
            )
        given["workers"] = [_read_member(workers[name], include) for name in workers.value]
    return given


def _read_member(entry: ConfigEntry, include: Include) -> Worker | Supervisor:
    what = f'worker "{entry.key}"'
    if isinstance(entry.value, dict) and entry.value.get("name") not in (None, entry.key):
        entry["name"].refuse(f"{what} is named by its key, so it takes no other name.")
    if isinstance(entry.value, dict) and ("workers" in entry.value or "team" in entry.value):
        return _read_nested_team(entry, include)
    keys = entry.keys(what, (*_WORKER_KEYWORDS, "workers", "team"))
    # Left empty, a key such as `function` would make a model of a worker that was meant to be something else.
    for key, keyword in _WORKER_KEYWORDS.items():
        if keyword.form and key in entry.value and key not in keys:
            entry[key].refuse(f"{what}: {key} is empty. Write it as {keyword.form}.")
    given = read_keywords(entry, _WORKER_KEYWORDS, keys)
    given["name"] = entry.key
    function = given.get("function")
    with entry.locate_errors():
        if not isinstance(function, Worker):
            given.setdefault("description", summary_of(function) if function else "")
            return _warn_about_agent_file(Worker(**given), entry)
        if function.function is None:
            raise ConfigError(f'{what}: "{entry.value["function"]}" is a worker with no function.')
        given["function"] = function.function
        return replace(function, **given)


def _warn_about_agent_file(worker: Worker, entry: ConfigEntry) -> Worker:
    for warning in warnings_of(worker):
        line = entry.document.line_of((*entry.place, "agent_file"))
        warnings.warn_explicit(warning, AgentFileWarning, str(entry.document.path), line)
    return worker


def _read_nested_team(entry: ConfigEntry, include: Include) -> Supervisor:
    source = "team" if "team" in entry.value else "workers"
    keys = entry.keys(f'team "{entry.key}"', (*_TEAM_KEYWORDS, "team"), [source])
    base = include(entry["team"]) if source == "team" else None
    given = _read_team_keywords(entry, [key for key in keys if key != "team"], include)
    given["name"] = entry.key
    with entry.locate_errors():
        return Supervisor(**given) if base is None else replace(base, **given)
