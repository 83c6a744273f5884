"""Finds a team by its name: a built-in one, a file, or `module:name`."""

import os
from copy import copy
from pathlib import Path

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.steps.packets import describe
from chargehand.team.builtin import TEAMS, built_in
from chargehand.team.data_file import data_files_near
from chargehand.team.entries import Entry
from chargehand.team.references import is_reference, look_up
from chargehand.team.supervisor import Supervisor
from chargehand.team.team_file import read_team

MOST_INCLUDES = 16


def load_team(name: str | os.PathLike[str]) -> Supervisor:
    """The team in a YAML or JSON file, at `module:name` or `path/to/file.py:name`, or built in under this name."""
    if not isinstance(name, str | os.PathLike):
        raise ConfigError(f"A team's name must be text or a path, not {describe(name)}.")
    found = _find(name, Path())
    team = copy(_Files().read(found) if isinstance(found, Path) else found)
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
        raise ConfigError(f'"{name}" must be a Supervisor, not {describe(team)}.')
    return team


class _Files:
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

    def _include(self, entry: Entry) -> Supervisor:
        if not isinstance(entry.value, str):
            entry.refuse(f"team must be a file, module:name or a built-in team, not {describe(entry.value)}.")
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
