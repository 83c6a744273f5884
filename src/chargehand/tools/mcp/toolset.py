"""The `mcp` function, which says which servers and tools a worker gets, and with what settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.limits import Breaker, Rate, count, seconds
from chargehand.contracts.tools import Effect
from chargehand.tools.definition import ScopeKind, tool
from chargehand.tools.mcp.tool import McpTool

SHARED_SETTINGS = ("effect", "approval", "trusted", "harmless", "scope", "timeout", "breaker", "rate")
PER_TOOL_SETTINGS = (*SHARED_SETTINGS, "name", "description", "undo", "fallback")


@dataclass(frozen=True, kw_only=True)
class Mcp:
    """The checked arguments of `mcp`. `for_all` has the settings that apply to every tool."""

    file: Path
    servers: tuple[str, ...]
    tools: tuple[str, ...]
    exclude: tuple[str, ...]
    for_all: Mapping[str, Any]
    settings: Mapping[str, Mapping[str, Any]]
    trust_hints: bool | None
    start_timeout: float
    restarts: int


def mcp(
    file: str | PathLike[str],
    *,
    servers: str | Sequence[str] | None = None,
    tools: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] = (),
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    trust_hints: bool | None = None,
    start_timeout: float | str = 60,
    restarts: int = 3,
    effect: Effect | None = None,
    approval: bool | None = None,
    trusted: bool | None = None,
    harmless: bool | None = None,
    scope: Mapping[str, ScopeKind] | None = None,
    timeout: float | str | None = None,
    breaker: Breaker | None = None,
    rate: Rate | None = None,
) -> Mcp:
    """Gives a worker the tools of the MCP servers in a config file. It needs the `mcp` extra.

    `effect` and the keywords after it are those of `tool`, and hold for every tool. By default results are untrusted,
    and a tool that is not known to only read is a `once` tool. No server starts until the team is run or checked.

    Args:
        file: As written for Claude, Cursor or VS Code.
        servers: Only these. By default, all that are not disabled.
        tools: Only those that match: `TOOL` or `SERVER/TOOL`, with `*` for any text.
        exclude: None of those that match.
        settings: From such a pattern to the keywords of `tool` for the tools that match. Later ones win.
        trust_hints: Whether a tool that its server calls read-only gets the effect `read`. By default it does if the
            server is a local program, and does not say that the tool reaches the outside world.
        start_timeout: For a server to start and list its tools: seconds, or text such as `30s`.
        restarts: How often in five minutes a server that has died is started again.
    """
    if not isinstance(file, str | PathLike) or not str(file).strip() or "\0" in str(file):
        raise ConfigError("mcp takes the path of a config file, such as .mcp.json.")
    if not isinstance(trust_hints, bool | None):
        raise ConfigError(f"trust_hints must be True or False, not {trust_hints!r}.")
    if not isinstance(settings, Mapping | None):
        raise ConfigError('settings must map tools to their settings, such as {"git_commit": {"approval": True}}.')
    if find_spec("mcp") is None:
        raise ConfigError('MCP servers need the "mcp" extra. In the chargehand checkout, run `pip install ".[mcp]"`.')
    for_all = dict(
        zip(SHARED_SETTINGS, (effect, approval, trusted, harmless, scope, timeout, breaker, rate), strict=True)
    )
    return Mcp(
        file=Path(file).expanduser().absolute(),
        servers=_names("servers", servers),
        tools=_names("tools", tools),
        exclude=_names("exclude", exclude or None),
        for_all=checked_settings("mcp", for_all),
        settings={str(pattern): checked_settings(str(pattern), each) for pattern, each in (settings or {}).items()},
        trust_hints=trust_hints,
        start_timeout=seconds("start_timeout", start_timeout),
        restarts=count("restarts", restarts, least=0),
    )


def checked_settings(pattern: str, settings: object) -> dict[str, Any]:
    """Checks settings on a stand-in tool, so that a mistake shows before any server has started."""
    if not isinstance(settings, Mapping):
        raise ConfigError(f'The settings of "{pattern}" must be a mapping, such as {{"effect": "read"}}.')
    for key in settings:
        if key not in PER_TOOL_SETTINGS:
            raise ConfigError(f'An MCP tool has no setting "{key}". {suggest(str(key), PER_TOOL_SETTINGS)}')
    given = {key: value for key, value in settings.items() if value is not None}
    arguments = scope if isinstance(scope := given.get("scope"), Mapping) else {}
    try:
        tool(McpTool(print, name="mcp", schema={"properties": arguments}), **given)
    except ConfigError as error:
        raise ConfigError(str(error).replace('Tool "mcp"', f'Tool "{pattern}"')) from None
    return given


def _names(key: str, value: object) -> tuple[str, ...]:
    if value is None:
        return ()
    names = (value,) if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not names or not all(isinstance(each, str) for each in names):
        raise ConfigError(f"{key} must be a name or a list of names, not {repr(value)[:80]}.")
    return tuple(names)
