"""Builds a supervisor and its workers from a team file."""

import os
import re
import warnings
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from chargehand.contracts.errors import ConfigError
from chargehand.steps.packets import describe
from chargehand.steps.plans import PlacedPlan, is_extension
from chargehand.team.agent_file import AgentFileWarning, warnings_of
from chargehand.team.data_file import no_such_file, read_document
from chargehand.team.entries import Entry
from chargehand.team.plan_file import located
from chargehand.team.supervisor import Supervisor
from chargehand.team.workers import Worker, summary_of

Include = Callable[[Entry], Supervisor]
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


def read_team(path: Path, include: Include) -> Supervisor:
    document = read_document(path)
    root = Entry(document, (), document.data)
    if isinstance(root.value, dict):
        if "tasks" in root.value and "workers" not in root.value:
            root["tasks"].refuse('this is a plan, and a team file has "workers". Give a plan with --plan.')
        root = replace(root, value={key: value for key, value in root.value.items() if not is_extension(key)})
    given = _team_keywords(root, root.keys("the team", _TEAM_KEYS, ["workers"]), include)
    given.setdefault("name", "-".join(re.findall(r"\w[\w.-]*", path.stem))[:64] or "team")
    with root.blamed():
        return Supervisor(**given)


def _team_keywords(team: Entry, keys: list[str], include: Include) -> dict[str, Any]:
    given = {key: team[key].converted() for key in keys}
    if "workers" in given:
        workers = team["workers"]
        if not isinstance(workers.value, dict):
            workers.refuse(
                f"workers must be a mapping from each name to its settings, not {describe(workers.value)}. "
                "Write one as `NAME: {description: ...}`, with no dash before it."
            )
        given["workers"] = [_member(workers[name], include) for name in workers.value]
    if "plan" in given:
        given["plan"] = _plan(team["plan"])
    return given


def _member(entry: Entry, include: Include) -> Worker | Supervisor:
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


def _warned_of(worker: Worker, entry: Entry) -> Worker:
    for warning in warnings_of(worker):
        path, _, line = entry.document.where((*entry.place, "agent_file")).rpartition(":")
        warnings.warn_explicit(warning, AgentFileWarning, path, int(line))
    return worker


def _nested(entry: Entry, include: Include) -> Supervisor:
    source = "team" if "team" in entry.value else "workers"
    keys = entry.keys(f'team "{entry.key}"', (*_TEAM_KEYS, "team"), [source])
    base = include(entry["team"]) if source == "team" else None
    given = _team_keywords(entry, [key for key in keys if key != "team"], include)
    given["name"] = entry.key
    with entry.blamed():
        return Supervisor(**given) if base is None else replace(base, **given)


def _plan(entry: Entry) -> Path | PlacedPlan:
    """A plan is checked when the run is laid out, since that depends on `--files`."""
    if isinstance(entry.value, dict | list):
        return PlacedPlan(entry.value, lambda error: located(error, entry.document, entry.place))
    if not os.path.exists(path := entry.path()):
        entry.refuse(f'plan "{entry.value}": {no_such_file(path)}')
    return path
