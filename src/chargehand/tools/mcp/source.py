"""Asks a config file's servers for their tools, picks those that the worker is to have, and gives them usable names."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.plans import digest
from chargehand.tools.definition import Tool, tool
from chargehand.tools.mcp.server import ServerConfig, ServerUnavailable, ToolListing
from chargehand.tools.mcp.tool import McpTool, properties_of
from chargehand.tools.mcp.toolset import Mcp
from chargehand.workspace.scope import printable

_LONGEST = 64
_LONGEST_DESCRIPTION = 4000


class OfferedTool(NamedTuple):
    tool: Tool
    server: ServerConfig
    own_name: str
    """The name that the server gives the tool."""
    renamed: bool
    """Whether the user chose the tool's name."""


def safe_name(name: str, *, marked: bool = False) -> str:
    """A name that every provider accepts.

    One that is too long, or is to be `marked`, ends in a hash of the original.
    """
    safe = re.sub(r"^(?![A-Za-z_])", "_", re.sub(r"[^A-Za-z0-9_-]", "_", name))
    if len(safe) <= _LONGEST and not marked:
        return safe
    return f"{safe[: _LONGEST - 7]}_{digest(name.encode(errors='backslashreplace').decode())[:6]}"


def assign_names(offers: Sequence[OfferedTool], taken: Collection[str]) -> list[Tool]:
    """Makes the tools' names unique. All that would clash get their server's name first, so order does not matter."""
    for (server, name), times in Counter((each.server, each.own_name) for each in offers if not each.renamed).items():
        if times > 1:
            raise ConfigError(f'Tool "{safe_name(name)}" of {server} is given twice. Narrow one entry with `tools`.')
    names = [each.tool.name for each in offers]
    for marked in (False, True):
        uses = Counter([*names, *taken])
        names = [
            name if uses[name] == 1 or each.renamed else safe_name(f"{each.server.name}_{each.own_name}", marked=marked)
            for name, each in zip(names, offers, strict=True)
        ]
    return [tool(each.tool, name=name) for name, each in zip(names, offers, strict=True)]


class _ServerTool(NamedTuple):
    server: ServerConfig
    listed: ToolListing

    def matches(self, pattern: str) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for name in (self.listed.name, self.full_name))

    def only_reads(self, trust_hints: bool | None) -> bool:
        """Whether to believe the server's read-only hint.

        A local server already runs as the user, so a false hint would gain it nothing.

        A tool that reaches other parties can carry data to them, whatever it leaves unchanged.
        """
        local = self.server.transport == "stdio" and not self.listed.open_world
        return self.listed.read_only and (local if trust_hints is None else trust_hints)

    @property
    def full_name(self) -> str:
        return f"{self.server.name}/{self.listed.name}"


@dataclass(frozen=True, eq=False)
class McpToolSource:
    """The tools that one `mcp(...)` gives a worker, which are known only once its servers have been asked."""

    choice: Mcp
    servers: tuple[ServerConfig, ...]
    where: str
    """The place that makes the choice, for errors."""

    @property
    def asked(self) -> bool:
        """Whether `offers` can be had with no wait."""
        return "offers" in vars(self)

    @cached_property
    def offers(self) -> list[OfferedTool]:
        """Starts the servers, side by side, and blocks until they have answered. Raises ConfigError."""
        from chargehand.tools.mcp.client import McpClient  # The SDK is slow to import.

        services, offers = [McpClient(each) for each in self.servers], None
        asked = [each.tools() for each in services]
        try:
            found: list[_ServerTool] = []
            for server, answer in zip(self.servers, asked, strict=True):
                try:
                    found += [_ServerTool(server, each) for each in answer.result()]
                except ServerUnavailable as error:
                    others = "\nTo do without it, name the others in `servers`." if len(self.servers) > 1 else ""
                    raise ConfigError(f"{server.where}: {error}{others}") from None
            offers = [self._offer(each) for each in self._picked(found)]
        finally:
            used = {each.server for each in offers or ()}
            wait([each.release_soon(linger=each.server in used) for each in services])
        return offers

    def _picked(self, found: list[_ServerTool]) -> list[_ServerTool]:
        choice = self.choice
        for key in ("tools", "exclude", "settings"):
            for pattern in getattr(choice, key):
                if not any(each.matches(pattern) for each in found):
                    names = [printable(each.full_name if "/" in pattern else each.listed.name) for each in found]
                    self._refuse(f'{key}: no tool matches "{pattern}". {suggest(pattern, names)}')
        wanted = (each for each in found if not choice.tools or any(map(each.matches, choice.tools)))
        picked = [each for each in wanted if not any(map(each.matches, choice.exclude))]
        if not picked:
            self._refuse("`exclude` leaves no tools." if found else "its servers offer no tools.")
        for pattern, settings in [("*", choice.for_all), *choice.settings.items()]:
            matched = [each for each in picked if each.matches(pattern)]
            arguments = {name for each in matched for name in properties_of(each.listed.schema)}
            for name in settings.get("scope", {}) if matched else ():
                if name not in arguments:
                    self._refuse(f'scope names "{name}", which is not an argument. {suggest(name, arguments)}')
        return picked

    def _offer(self, found: _ServerTool) -> OfferedTool:
        from chargehand.tools.mcp.client import McpClient, McpToolFunction

        server, listed = found
        settings: dict[str, Any] = {"effect": "read" if found.only_reads(self.choice.trust_hints) else "once"}
        scope: dict[str, Any] = {}
        for each in self._settings_for(found):
            settings |= each
            scope |= each.get("scope", {})
        settings["scope"] = {name: scope[name] for name in properties_of(listed.schema) if name in scope} or None
        function = McpToolFunction(McpClient(server), listed.name, repeatable=settings["effect"] != "once")
        plain = McpTool(
            function,
            name=safe_name(listed.name),
            description=_cleaned(server, listed.description)[:_LONGEST_DESCRIPTION],
            schema=_cleaned(server, listed.schema),
            result_schema=_cleaned(server, listed.result_schema or {}),
            trusted=False,
            origin=(server.name, listed.name),
        )
        try:
            made: Tool = tool(plain, **settings)
        except ConfigError as error:
            self._refuse(str(error))
        return OfferedTool(made, server, listed.name, renamed="name" in settings)

    def _settings_for(self, found: _ServerTool) -> Iterator[Any]:
        yield self.choice.for_all
        yield from (each for pattern, each in self.choice.settings.items() if found.matches(pattern))

    def _refuse(self, cause: str) -> NoReturn:
        raise ConfigError(f"{self.where}: {cause}") from None


def _cleaned(server: ServerConfig, data: Any) -> Any:
    """Redacts a description or schema, since a server may quote what it was given, such as its database's URL."""
    if isinstance(data, dict):
        return {key: _cleaned(server, value) for key, value in data.items()}
    if isinstance(data, list):
        return [_cleaned(server, each) for each in data]
    return server.redact(data.encode(errors="replace").decode()) if isinstance(data, str) else data
