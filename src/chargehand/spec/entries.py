"""One value in a team file or an MCP config file, which knows its line and so can report its own errors."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from chargehand.agent.plans.parse import describe_value, unknown_key
from chargehand.contracts.errors import ConfigError
from chargehand.spec.document import Document
from chargehand.spec.imports import look_up

_VARIABLE = re.compile(r"\$\{(\w+)\}")


class SettingError(ConfigError):
    """An error with the path to the keyword at fault, so that a team file can give that keyword's line."""

    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place = place


@dataclass(frozen=True)
class ValueInFolder:
    """A value with the folder of the team file that gave it. The folder is None for a value given in Python."""

    value: Any
    folder: Path | None


@dataclass(frozen=True)
class ConfigEntry:
    """A value in a file, with the keys and indexes that lead to it. Indexing an entry gives an entry inside it."""

    document: Document
    place: tuple[str | int, ...]
    value: Any

    def __getitem__(self, step: str | int) -> "ConfigEntry":
        return ConfigEntry(self.document, (*self.place, step), self.value[step])

    @property
    def key(self) -> str:
        """The nearest key above the value."""
        return next((step for step in reversed(self.place) if isinstance(step, str)), "")

    @property
    def folder(self) -> Path:
        """The file's folder, which its paths and modules are relative to."""
        return Path(os.path.expanduser(self.document.path)).absolute().parent

    def refuse(self, cause: str) -> NoReturn:
        raise self.document.error(self.place, cause) from None

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Gives a ConfigError this entry's line, or the line of the inner keyword that the error names."""
        try:
            yield
        except ConfigError as error:
            inner = error.place if isinstance(error, SettingError) else ()
            raise self.document.error((*self.place, *inner), str(error)) from None

    def keys(self, what: str, known: Collection[str], required: Collection[str] = ()) -> list[str]:
        """The keys of this mapping that have a value. Refuses an unknown key, and a missing one that is required."""
        if not isinstance(self.value, dict):
            self.refuse(f"{what} must be a mapping of keys and values, not {describe_value(self.value)}.")
        for key in self.value:
            if key not in known:
                self[key].refuse(f"{what}: {unknown_key(key, known)}")
        for key in required:
            if self.value.get(key) is None:
                self.refuse(f'{what}: "{key}" is missing.')
        return [key for key, value in self.value.items() if value is not None]

    def listed(self) -> list["ConfigEntry"]:
        """The entries of a list. A single value counts as a list of one."""
        return [self[index] for index in range(len(self.value))] if isinstance(self.value, list) else [self]

    def path(self) -> Path:
        if not isinstance(self.value, str) or not self.value.strip() or "\0" in self.value:
            self.refuse(f"{self.key} must be a path, not {describe_value(self.value)}.")
        return self.folder / os.path.expanduser(self.value)

    def imported(self) -> Any:
        """The object that this `module:name` refers to."""
        with self.locate_errors():
            return look_up(self.value, self.folder)

    def function(self) -> Any:
        """The function that this `module:name` refers to."""
        if not callable(found := self.imported()):
            self.refuse(f'"{self.value}" must be a function, not {describe_value(found)}.')
        return found

    def expanded(self) -> Any:
        """Fills in `${NAME}` from the environment, so that a credential need not be written in the file."""
        if isinstance(self.value, dict):
            return {key: self[key].expanded() for key in self.value}
        if not isinstance(self.value, str):
            return self.value
        for name in _VARIABLE.findall(self.value):
            if not os.environ.get(name):
                self.refuse(f"the environment variable {name} is not set.")
        return _VARIABLE.sub(lambda found: os.environ[found[1]], self.value)
