"""Reads the servers from the MCP config files of Claude, Cursor and VS Code."""

import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.store.secrets import Redactor, keep_secret
from chargehand.team.data_file import text_of
from chargehand.team.document import Builder, Document, Unreadable
from chargehand.team.entries import Entry
from chargehand.team.given_secrets import secrets_of
from chargehand.team.json_text import json_fault, parse_json
from chargehand.team.mcp.variables import Variables, read_env_file, workspace_of
from chargehand.tools.mcp.server import Server, Transport
from chargehand.tools.mcp.toolset import Mcp
from chargehand.tools.web.access import checked_headers, header_secrets, spellings

_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])", re.DOTALL)
_SWITCHED_OFF = "disabledMcpServers"
_TRANSPORTS: dict[str, Transport] = {
    **dict.fromkeys(("stdio", "local"), "stdio"),
    **dict.fromkeys(("http", "streamable-http", "streamablehttp", "streamable_http"), "http"),
    "sse": "sse",
}


def read_servers(choice: Mcp) -> tuple[Server, ...]:
    """Only those that are picked are looked into, so another's missing variable does no harm."""
    document = _read(choice.file)
    root = Entry(document, (), document.data)
    if isinstance(root.value, dict) and isinstance(root.value.get("mcp"), dict) and "mcpServers" not in root.value:
        root = root["mcp"]
    holders = [root, *_project(root)] if isinstance(root.value, dict) else []
    lists = [each[key] for each in holders for key in ("mcpServers", "servers") if each.value.get(key)]
    entries = {name: each for listed in lists for name, each in _mapping(listed).items()}
    if not entries:
        root.refuse('there are no MCP servers in this file. They go under "mcpServers" or "servers".')
    off = [each.value for one in holders if one.value.get(_SWITCHED_OFF) for each in one[_SWITCHED_OFF].listed()]
    enabled = [name for name, each in entries.items() if not _is_disabled(each) and name not in off]
    for name in choice.servers:
        if name not in entries:
            lists[0].refuse(f'there is no server "{name}". {suggest(name, entries)}')
        if name not in enabled:
            entries[name].refuse(f'server "{name}" is disabled.')
    if not enabled:
        lists[0].refuse("every server is disabled.")
    picked = dict.fromkeys(choice.servers or enabled)
    return tuple(_server(entries[name], choice, root.value.get("inputs")) for name in picked)


def _project(root: Entry) -> list[Entry]:
    """By default, Claude Code keeps a server in its own file, under the folder that it was added in."""
    projects, here = root.value.get("projects"), Path.cwd()
    folders = map(str, (here, *here.parents)) if isinstance(projects, dict) else ()
    return [root["projects"][each] for each in folders if isinstance(projects.get(each), dict)][:1]


def _read(path: Path) -> Document:
    """Comments and trailing commas become spaces, so that lines and columns stay as they are."""
    builder = Builder()
    try:
        text = text_of(path)
        for pattern in (_COMMENT, _TRAILING_COMMA):
            text = pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
        if text.strip() and (fault := json_fault(text)) is not None:
            raise fault
        parse_json(text, builder)
        return builder.document(path)
    except Unreadable as error:
        raise ConfigError(f"{path}:{error.line}: {error}") from None


def _mapping(entry: Entry) -> dict[str, Entry]:
    if not isinstance(entry.value, dict):
        entry.refuse(f'"{entry.key}" must be a mapping of names and values.')
    return {key: entry[key] for key, value in entry.value.items() if value is not None}


def _says(server: Entry, key: str, word: str) -> bool:
    return isinstance(server.value, dict) and str(server.value.get(key)).lower() == word


def _is_disabled(server: Entry) -> bool:
    return _says(server, "disabled", "true") or _says(server, "enabled", "false")


def _server(entry: Entry, choice: Mcp, inputs: object) -> Server:
    """Each program has keys of its own, so unknown ones are passed over."""
    given, workspace = _mapping(entry), workspace_of(choice.file)
    variables = Variables(workspace, inputs)
    server = Server(
        name=entry.key,
        transport=_transport(entry, given),
        start_timeout=choice.start_timeout,
        restarts=choice.restarts,
        where=entry.document.where(entry.place),
        redact=str,
    )
    if server.transport == "stdio":
        server = _local(server, entry, variables, workspace)
    else:
        server = _remote(server, given, variables)
    found = [*secrets_of(dict(server.env), server.command, server.url), *header_secrets(dict(server.headers))]
    keep_secret(spellings([*found, *variables.secrets]), f"the settings of {server}")
    return replace(server, redact=Redactor())


def _transport(entry: Entry, given: dict[str, Entry]) -> Transport:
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


def _local(server: Server, entry: Entry, variables: Variables, workspace: Path) -> Server:
    def path(each: Entry) -> str:
        text = variables.text(each)
        return os.path.expanduser(text) if text.startswith("~/") or text == "~" else text

    given = _mapping(entry)
    if _says(entry, "sandboxEnabled", "true"):
        entry["sandboxEnabled"].refuse(f"{server} would run outside VS Code's sandbox. Use a file that asks for none.")
    if "args" in given and not isinstance(given["args"].value, list):
        given["args"].refuse('"args" must be a list, with one argument in each string.')
    env: dict[str, str] = {}
    if "envFile" in given:
        file = workspace / path(given["envFile"])
        with given["envFile"].blamed():
            env.update(read_env_file(file))
    env |= _texts(given.get("env"), variables)
    command = map(path, [given["command"], *(given["args"].listed() if "args" in given else ())])
    cwd = workspace / path(given["cwd"]) if "cwd" in given else workspace
    return replace(server, command=tuple(command), env=tuple(env.items()), cwd=str(cwd))


def _remote(server: Server, given: dict[str, Entry], variables: Variables) -> Server:
    url = variables.text(given["url"]).strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        valid = False
    if not valid:
        given["url"].refuse('"url" must be an address that starts with http:// or https://.')
    headers = _texts(given.get("headers"), variables)
    with given.get("headers", given["url"]).blamed():
        return replace(server, url=url, headers=tuple(checked_headers(headers).items()))


def _texts(entry: Entry | None, variables: Variables) -> dict[str, str]:
    return {} if entry is None else {name: variables.text(each) for name, each in _mapping(entry).items()}
