"""Asks a config file's servers for their tools, and keeps those that the worker is to have."""

from collections.abc import Iterator
from concurrent.futures import wait
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.tools.definition import Tool, tool
from chargehand.tools.folder.tree import printable
from chargehand.tools.mcp.definition import McpTool, properties_of
from chargehand.tools.mcp.naming import Offer, safe_name
from chargehand.tools.mcp.server import Listed, Server, Unavailable
from chargehand.tools.mcp.toolset import Mcp

_LONGEST_DESCRIPTION = 4000


class _Found(NamedTuple):
    server: Server
    listed: Listed

    def matches(self, pattern: str) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for name in (self.listed.name, self.full_name))

    def only_reads(self, trust_hints: bool | None) -> bool:
        """A local server already runs as the user, so a false hint would gain it nothing.

        A tool that reaches other parties can carry data to them, whatever it leaves unchanged.
        """
        local = self.server.transport == "stdio" and not self.listed.open_world
        return self.listed.read_only and (local if trust_hints is None else trust_hints)

    @property
    def full_name(self) -> str:
        return f"{self.server.name}/{self.listed.name}"


@dataclass(frozen=True, eq=False)
class Source:
    choice: Mcp
    servers: tuple[Server, ...]
    where: str
    """The place that makes the choice, for errors."""

    @property
    def asked(self) -> bool:
        """Whether `offers` can be had with no wait."""
        return "offers" in vars(self)

    @cached_property
    def offers(self) -> list[Offer]:
        """Starts the servers, side by side, and blocks until they have answered. Raises ConfigError."""
        from chargehand.tools.mcp.service import Service  # The SDK is slow to import.

        services, offers = [Service(each) for each in self.servers], None
        asked = [each.tools() for each in services]
        try:
            found: list[_Found] = []
            for server, answer in zip(self.servers, asked, strict=True):
                try:
                    found += [_Found(server, each) for each in answer.result()]
                except Unavailable as error:
                    others = "\nTo do without it, name the others in `servers`." * (len(self.servers) > 1)
                    raise ConfigError(f"{server.where}: {error}{others}") from None
            offers = [self._offer(each) for each in self._picked(found)]
        finally:
            used = {each.server for each in offers or ()}
            wait([each.let_go(linger=each.server in used) for each in services])
        return offers

    def _picked(self, found: list[_Found]) -> list[_Found]:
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

    def _offer(self, found: _Found) -> Offer:
        from chargehand.tools.mcp.service import Call, Service

        server, listed = found
        settings: dict[str, Any] = {"effect": "read" if found.only_reads(self.choice.trust_hints) else "once"}
        scope: dict[str, Any] = {}
        for each in self._settings_for(found):
            settings |= each
            scope |= each.get("scope", {})
        settings["scope"] = {name: scope[name] for name in properties_of(listed.schema) if name in scope} or None
        function = Call(Service(server), listed.name, repeatable=settings["effect"] != "once")
        plain = McpTool(
            function,
            name=safe_name(listed.name),
            description=_cleaned(server, listed.description)[:_LONGEST_DESCRIPTION],
            schema=_cleaned(server, listed.schema),
            trusted=False,
        )
        try:
            made: Tool = tool(plain, **settings)
        except ConfigError as error:
            self._refuse(str(error))
        return Offer(made, server, listed.name, renamed="name" in settings)

    def _settings_for(self, found: _Found) -> Iterator[Any]:
        yield self.choice.for_all
        yield from (each for pattern, each in self.choice.settings.items() if found.matches(pattern))

    def _refuse(self, cause: str) -> NoReturn:
        raise ConfigError(f"{self.where}: {cause}") from None


def _cleaned(server: Server, data: Any) -> Any:
    """A server may describe itself with what it was given, such as the URL of its database."""
    if isinstance(data, dict):
        return {key: _cleaned(server, value) for key, value in data.items()}
    if isinstance(data, list):
        return [_cleaned(server, each) for each in data]
    return server.redact(data.encode(errors="replace").decode()) if isinstance(data, str) else data
