"""Finds a team by its name: a built-in one, a file, or `module:name`.

Builds a supervisor and its workers from a team file.
"""

import os
import re
import warnings
from collections.abc import Callable
from copy import copy
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from chargehand.agent.plans.build import EmbeddedPlan, is_extension
from chargehand.agent.plans.parse import describe_value
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.spec.agent_file import AgentFileWarning, warnings_of
from chargehand.spec.convert import ConfigEntry
from chargehand.spec.data_file import data_files_near, no_such_file, read_document, with_line_numbers
from chargehand.spec.imports import is_reference, look_up
from chargehand.spec.team import TEAMS
from chargehand.spec.worker import Worker, summary_of
from chargehand.team.builtin import built_in
from chargehand.team.supervisor import Supervisor

MOST_INCLUDES = 16
Include = Callable[[ConfigEntry], Supervisor]
"""Finds the team that a `team:` entry names."""
_TEAM_KEYS = tuple(field.name for field in fields(Supervisor) if field.init)
_WORKER_KEYS = tuple(field.name for field in fields(Worker))
_SOURCES = {
    "function": "module:name",
    "agent": "module:name",
    "command": "a line for the shell, or a list of words",
    "a2a": "a URL",
    "agent_file": "a path",
}
"""Left empty, one of these would make a model of a worker that was meant to be something else."""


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
            self._read[real] = read_team(path, self._include)
            self._open.pop()
        return self._read[real]

    def _include(self, entry: ConfigEntry) -> Supervisor:
        if not isinstance(entry.value, str):
            entry.refuse(f"team must be a file, module:name or a built-in team, not {describe_value(entry.value)}.")
        with entry.blamed():
            found = _find(entry.value, entry.document.path.parent)
        if not isinstance(found, Path):
            return found
        if (real := found.resolve()) in self._open:
            chain = " -> ".join(each.name for each in (*self._open[self._open.index(real) :], real))
            entry.refuse(f"a team can't include itself: {chain}.")
        if len(self._open) >= MOST_INCLUDES:
            entry.refuse(f"team files include one another too deeply. The limit is {MOST_INCLUDES} levels.")
        return self.read(found)


def read_team(path: Path, include: Include) -> Supervisor:
    document = read_document(path)
    root = ConfigEntry(document, (), document.data)
    if isinstance(root.value, dict):
        if "tasks" in root.value and "workers" not in root.value:
            root["tasks"].refuse('this is a plan, and a team file has "workers". Give a plan with --plan.')
        root = replace(root, value={key: value for key, value in root.value.items() if not is_extension(key)})
    given = _team_keywords(root, root.keys("the team", _TEAM_KEYS, ["workers"]), include)
    given.setdefault("name", "-".join(re.findall(r"\w[\w.-]*", path.stem))[:64] or "team")
    with root.blamed():
        return Supervisor(**given)


def _team_keywords(team: ConfigEntry, keys: list[str], include: Include) -> dict[str, Any]:
    given = {key: team[key].converted() for key in keys}
    if "workers" in given:
        workers = team["workers"]
        if not isinstance(workers.value, dict):
            workers.refuse(
                f"workers must be a mapping from each name to its settings, not {describe_value(workers.value)}. "
                "Write one as `NAME: {description: ...}`, with no dash before it."
            )
        given["workers"] = [_member(workers[name], include) for name in workers.value]
    if "plan" in given:
        given["plan"] = _plan(team["plan"])
    return given


def _member(entry: ConfigEntry, include: Include) -> Worker | Supervisor:
    what = f'worker "{entry.key}"'
    if isinstance(entry.value, dict) and entry.value.get("name") not in (None, entry.key):
        entry["name"].refuse(f"{what} is named by its key, so it takes no other name.")
    if isinstance(entry.value, dict) and ("workers" in entry.value or "team" in entry.value):
        return _nested(entry, include)
    keys = entry.keys(what, (*_WORKER_KEYS, "workers", "team"))
    for key, form in _SOURCES.items():
        if key in entry.value and key not in keys:
            entry[key].refuse(f"{what}: {key} is empty. Write it as {form}.")
    given = {key: entry[key].converted() for key in keys}
    given["name"] = entry.key
    function = given.get("function")
    with entry.blamed():
        if not isinstance(function, Worker):
            given.setdefault("description", summary_of(function) if function else "")
            return _warned_of(Worker(**given), entry)
        if function.function is None:
            raise ConfigError(f'{what}: "{entry.value["function"]}" is a worker with no function.')
        given["function"] = function.function
        return replace(function, **given)


def _warned_of(worker: Worker, entry: ConfigEntry) -> Worker:
    for warning in warnings_of(worker):
        path, _, line = entry.document.where((*entry.place, "agent_file")).rpartition(":")
        warnings.warn_explicit(warning, AgentFileWarning, path, int(line))
    return worker


def _nested(entry: ConfigEntry, include: Include) -> Supervisor:
    source = "team" if "team" in entry.value else "workers"
    keys = entry.keys(f'team "{entry.key}"', (*_TEAM_KEYS, "team"), [source])
    base = include(entry["team"]) if source == "team" else None
    given = _team_keywords(entry, [key for key in keys if key != "team"], include)
    given["name"] = entry.key
    with entry.blamed():
        return Supervisor(**given) if base is None else replace(base, **given)


def _plan(entry: ConfigEntry) -> Path | EmbeddedPlan:
    """A plan is checked when the run is laid out, since that depends on `--files`."""
    if isinstance(entry.value, dict | list):
        return EmbeddedPlan(entry.value, lambda error: with_line_numbers(error, entry.document, entry.place))
    if not os.path.exists(path := entry.path()):
        entry.refuse(f'plan "{entry.value}": {no_such_file(path)}')
    return path
