"""Reads the servers from the MCP config files of Claude, Cursor and VS Code, with their variables and env files."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.spec.data_file import json_error, parse_json, read_config, text_of
from chargehand.spec.document import Document, DocumentBuilder, ParseError
from chargehand.spec.entries import ConfigEntry
from chargehand.spec.secrets import secrets_of
from chargehand.store.redaction import Redactor, register_secrets
from chargehand.tools.mcp.server import ServerConfig, Transport
from chargehand.tools.mcp.toolset import Mcp
from chargehand.tools.web.access import checked_headers, header_secrets, secret_encodings

_VARIABLE = re.compile(r"\$\{((?:[^{}]|\{[^{}]*+\})++)\}")
_FROM_ENVIRONMENT = re.compile(r"(?:env:)?([A-Za-z_]\w*)(?::-(.*))?", re.DOTALL)
_EDITOR_ONLY_PREFIXES = ("command:", "config:", "workspaceFolder:")
_EDITOR_FOLDERS = (".vscode", ".cursor", ".claude")
_ASSIGNMENT = re.compile(
    r"""^[ \t]*+(?:export[ \t]++)?([\w.-]++)[ \t]*+=[ \t]*+(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)'|(.*))""", re.MULTILINE
)
_ESCAPES = {"n": "\n", '"': '"', "\\": "\\"}
_MOST_ENV_BYTES = 1_000_000
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])", re.DOTALL)
_DISABLED_SERVERS = "disabledMcpServers"
_TRANSPORTS: dict[str, Transport] = {"stdio": "stdio", "http": "http", "streamable-http": "http", "sse": "sse"}


def read_servers(selection: Mcp) -> tuple[ServerConfig, ...]:
    """The servers that `mcp(...)` selects. No others are read, so their missing variables do no harm."""
    document = _read_config(selection.file)
    root = ConfigEntry(document, (), document.data)
    if isinstance(root.value, dict) and isinstance(root.value.get("mcp"), dict) and "mcpServers" not in root.value:
        root = root["mcp"]
    holders = [root, *_project(root)] if isinstance(root.value, dict) else []
    lists = [each[key] for each in holders for key in ("mcpServers", "servers") if each.value.get(key)]
    entries = {name: each for listed in lists for name, each in _mapping(listed).items()}
    if not entries:
        root.refuse('there are no MCP servers in this file. They go under "mcpServers" or "servers".')
    off = [
        each.value for one in holders if one.value.get(_DISABLED_SERVERS) for each in one[_DISABLED_SERVERS].listed()
    ]
    enabled = [name for name, each in entries.items() if not _is_disabled(each) and name not in off]
    for name in selection.servers:
        if name not in entries:
            lists[0].refuse(f'there is no server "{name}". {suggest(name, entries)}')
        if name not in enabled:
            entries[name].refuse(f'server "{name}" is disabled.')
    if not enabled:
        lists[0].refuse("every server is disabled.")
    picked = dict.fromkeys(selection.servers or enabled)
    return tuple(_server(entries[name], selection, root.value.get("inputs")) for name in picked)


class _Variables:
    """Fills in the `${...}` variables of one server's entry."""

    def __init__(self, workspace: Path, inputs: object) -> None:
        """`inputs` are what VS Code would ask its user for."""
        self.secrets: list[str] = []
        """The values given for inputs that are passwords."""
        listed = inputs if isinstance(inputs, list) else []
        self._inputs: dict[str, Any] = {str(each.get("id")): each for each in listed if isinstance(each, dict)}
        self._known = {
            **dict.fromkeys(("workspaceFolder", "CLAUDE_PROJECT_DIR"), str(workspace)),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "workspaceFolderBasename": workspace.name,
            "userHome": str(Path.home()),
        }

    def text(self, entry: ConfigEntry) -> str:
        """The entry's text with its variables filled in. No error repeats the value, which may be a secret."""
        value = entry.value
        if value is None or isinstance(value, dict | list):
            entry.refuse(f'"{entry.key}" must hold text.')
        with entry.locate_errors():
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
        if name.startswith(_EDITOR_ONLY_PREFIXES) and ":-" not in name:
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


def _project(root: ConfigEntry) -> list[ConfigEntry]:
    """By default, Claude Code keeps a server in its own file, under the folder that it was added in."""
    projects, here = root.value.get("projects"), Path.cwd()
    folders = map(str, (here, *here.parents)) if isinstance(projects, dict) else ()
    return [root["projects"][each] for each in folders if isinstance(projects.get(each), dict)][:1]


def _read_config(path: Path) -> Document:
    """Parses JSON with comments and trailing commas. These become spaces, so lines and columns stay as they are."""
    builder = DocumentBuilder()
    try:
        text = text_of(path)
        for pattern in (_COMMENT, _TRAILING_COMMA):
            text = pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
        if text.strip() and (fault := json_error(text)) is not None:
            raise fault
        parse_json(text, builder)
        return builder.document(path)
    except ParseError as error:
        raise ConfigError(f"{path}:{error.line}: {error}") from None


def _mapping(entry: ConfigEntry) -> dict[str, ConfigEntry]:
    if not isinstance(entry.value, dict):
        entry.refuse(f'"{entry.key}" must be a mapping of names and values.')
    return {key: entry[key] for key, value in entry.value.items() if value is not None}


def _has_value(server: ConfigEntry, key: str, value: str) -> bool:
    return isinstance(server.value, dict) and str(server.value.get(key)).lower() == value


def _is_disabled(server: ConfigEntry) -> bool:
    return _has_value(server, "disabled", "true") or _has_value(server, "enabled", "false")


def _server(entry: ConfigEntry, selection: Mcp, inputs: object) -> ServerConfig:
    """Reads one server. Each editor adds keys of its own, so unknown keys are ignored."""
    given, workspace = _mapping(entry), _workspace_of(selection.file)
    variables = _Variables(workspace, inputs)
    server = ServerConfig(
        name=entry.key,
        transport=_transport(entry, given),
        start_timeout=selection.start_timeout,
        restarts=selection.restarts,
        where=entry.document.where(entry.place),
        redact=str,
    )
    if server.transport == "stdio":
        server = _local_server(server, entry, variables, workspace)
    else:
        server = _remote_server(server, given, variables)
    found = [*secrets_of(dict(server.env), server.command, server.url), *header_secrets(dict(server.headers))]
    register_secrets(secret_encodings([*found, *variables.secrets]), f"the settings of {server}")
    return replace(server, redact=Redactor())


def _transport(entry: ConfigEntry, given: dict[str, ConfigEntry]) -> Transport:
    if "type" in given:
        if (transport := _TRANSPORTS.get(kind := str(given["type"].value).lower())) is None:
            given["type"].refuse(f'there is no type "{kind[:40]}". {suggest(kind, ("stdio", "http", "sse"))}')
    elif "url" in given and "command" not in given:
        transport = "sse" if str(given["url"].value).partition("?")[0].rstrip("/").endswith("/sse") else "http"
    else:
        transport = "stdio"
    if (needed := "command" if transport == "stdio" else "url") not in given:
        wanted = f'a "{needed}"' if "type" in given else 'a "command" or a "url"'
        entry.refuse(f'server "{entry.key}" needs {wanted}.')
    return transport


def _local_server(server: ServerConfig, entry: ConfigEntry, variables: _Variables, workspace: Path) -> ServerConfig:
    def path(each: ConfigEntry) -> str:
        text = variables.text(each)
        return os.path.expanduser(text) if text.startswith("~/") or text == "~" else text

    given = _mapping(entry)
    if _has_value(entry, "sandboxEnabled", "true"):
        entry["sandboxEnabled"].refuse(f"{server} would run outside VS Code's sandbox. Use a file that asks for none.")
    if "args" in given and not isinstance(given["args"].value, list):
        given["args"].refuse('"args" must be a list, with one argument in each string.')
    env: dict[str, str] = {}
    if "envFile" in given:
        file = workspace / path(given["envFile"])
        with given["envFile"].locate_errors():
            env.update(_read_env_file(file))
    env |= _texts(given.get("env"), variables)
    command = map(path, [given["command"], *(given["args"].listed() if "args" in given else ())])
    cwd = workspace / path(given["cwd"]) if "cwd" in given else workspace
    return replace(server, command=tuple(command), env=tuple(env.items()), cwd=str(cwd))


def _remote_server(server: ServerConfig, given: dict[str, ConfigEntry], variables: _Variables) -> ServerConfig:
    url = variables.text(given["url"]).strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        valid = False
    if not valid:
        given["url"].refuse('"url" must be an address that starts with http:// or https://.')
    headers = _texts(given.get("headers"), variables)
    with given.get("headers", given["url"]).locate_errors():
        return replace(server, url=url, headers=tuple(checked_headers(headers).items()))


def _texts(entry: ConfigEntry | None, variables: _Variables) -> dict[str, str]:
    return {} if entry is None else {name: variables.text(each) for name, each in _mapping(entry).items()}


def _workspace_of(file: Path) -> Path:
    """The project that a config file is in. A user's own file is in none, and serves the working directory."""
    folder, home = file.parent.parent if file.parent.name in _EDITOR_FOLDERS else file.parent, Path.home()
    personal = folder == home or any(folder.is_relative_to(home / each) for each in (".config", "Library"))
    return Path.cwd() if personal else folder


def _read_env_file(path: Path) -> Iterator[tuple[str, str]]:
    """The names and values of a `.env` file. _Variables in the values are not filled in."""
    try:
        text = read_config(path, _MOST_ENV_BYTES)
    except ParseError as error:
        raise ConfigError(f"envFile {path}:{error.line}: {error}") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"envFile {path} can't be read: {getattr(error, 'strerror', error)}.") from None
    for found in _ASSIGNMENT.finditer(text):
        name, double, single, bare = found.groups()
        if double is not None:
            yield name, re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), double)
        else:
            yield name, single if bare is None else re.split(r"(?:^|\s)#", bare, maxsplit=1)[0].strip()
