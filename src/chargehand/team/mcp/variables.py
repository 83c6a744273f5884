"""Fills in the variables of an MCP config file, and reads the env files that it names."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chargehand.contracts.errors import ConfigError
from chargehand.tools.decoding import decode

if TYPE_CHECKING:
    from chargehand.team.entries import Entry

_VARIABLE = re.compile(r"\$\{((?:[^{}]|\{[^{}]*+\})++)\}")
_FROM_ENVIRONMENT = re.compile(r"(?:env:)?([A-Za-z_]\w*)(?::-(.*))?", re.DOTALL)
_EDITORS_OWN = ("command:", "config:", "workspaceFolder:")
_EDITOR_FOLDERS = (".vscode", ".cursor", ".claude")
_ASSIGNMENT = re.compile(
    r"""^[ \t]*+(?:export[ \t]++)?([\w.-]++)[ \t]*+=[ \t]*+(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)'|(.*))""", re.MULTILINE
)
_ESCAPES = {"n": "\n", '"': '"', "\\": "\\"}
_MOST_ENV_BYTES = 1_000_000


def workspace_of(file: Path) -> Path:
    """The project that a config file is in. A user's own file is in none, and serves the working directory."""
    folder, home = file.parent.parent if file.parent.name in _EDITOR_FOLDERS else file.parent, Path.home()
    personal = folder == home or any(folder.is_relative_to(home / each) for each in (".config", "Library"))
    return Path.cwd() if personal else folder


class Variables:
    def __init__(self, workspace: Path, inputs: object) -> None:
        """`inputs` are what VS Code would ask its user for."""
        self.secrets: list[str] = []
        """The values given for inputs that are passwords."""
        listed = inputs if isinstance(inputs, list) else []
        self._inputs: dict[str, Any] = {str(each.get("id")): each for each in listed if isinstance(each, dict)}
        self._known = {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd", "CLAUDE_PROJECT_DIR"), str(workspace)),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "workspaceFolderBasename": workspace.name,
            "userHome": str(Path.home()),
        }

    def text(self, entry: "Entry") -> str:
        """No error repeats the value, which may be a secret."""
        value = entry.value
        if value is None or isinstance(value, dict | list):
            entry.refuse(f'"{entry.key}" must hold text.')
        with entry.blamed():
            text = self._filled(value) if isinstance(value, str) else str(value).lower()
        if "\0" in text:
            entry.refuse(f'"{entry.key}" has a NUL character in it.')
        return text

    def _filled(self, text: str) -> str:
        return _VARIABLE.sub(self._value, text)

    def _value(self, found: re.Match[str]) -> str:
        name = found[1]
        if name.startswith("input:"):
            return self._input(name.removeprefix("input:"))
        if name.startswith(_EDITORS_OWN) and ":-" not in name:
            raise ConfigError(f"only the editor can fill in {found[0]}. Write its value, or ${{env:NAME}}.")
        variable = _FROM_ENVIRONMENT.fullmatch(name)
        if (known := self._known.get(variable[1] if variable else name)) and not name.startswith("env:"):
            return known
        if variable is None:
            return found[0]  # It may be meant for a shell, as in ${1} or ${NAME%/}.
        name, default = variable.groups()
        if default is not None:
            return os.environ.get(name) or self._filled(default)
        if name not in os.environ:
            raise ConfigError(f"the environment variable {name} is not set.")
        return os.environ[name]

    def _input(self, id: str) -> str:
        # With a prefix, an input such as "openai-api-key" can't hand a server a key that was not meant for it.
        name, declared = f"MCP_INPUT_{re.sub('[^A-Z0-9]', '_', id.upper())}", self._inputs.get(id, {})
        value = os.environ.get(name, declared.get("default"))
        if not isinstance(value, str):
            raise ConfigError(f'VS Code would ask for the input "{id}". Put it in the environment variable {name}.')
        if declared.get("password"):
            self.secrets.append(value)
        return value


def read_env_file(path: Path) -> Iterator[tuple[str, str]]:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_ENV_BYTES + 1)
        if len(data) > _MOST_ENV_BYTES:
            raise ValueError("it is over 1 MB")
        text = decode(data)
    except (OSError, ValueError) as error:
        raise ConfigError(f"envFile {path} can't be read: {getattr(error, 'strerror', error)}.") from None
    for found in _ASSIGNMENT.finditer(text):
        name, double, single, bare = found.groups()
        if double is not None:
            yield name, re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), double)
        else:
            yield name, single if bare is None else re.split(r"(?:^|\s)#", bare, maxsplit=1)[0].strip()
