"""What a worker's `tools` may hold, and the tools that those entries stand for."""

from collections.abc import Callable, Sequence
from typing import Any

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.policies import ASK_TOOL
from chargehand.team import settings
from chargehand.tools import Tool, tool
from chargehand.tools.folder import Folder

ToolEntry = Tool | Folder | Callable[..., Any]


def tools_of(entries: Sequence[ToolEntry | Sequence[Tool]]) -> list[Tool]:
    flat = _flat(entries)
    return [each for entry in flat for each in (entry.tools if isinstance(entry, Folder) else [_as_tool(entry)])]


def read_tools(key: str, value: object) -> tuple[Tool | Folder, ...]:
    value = _flat(value) if isinstance(value, list | tuple) else value
    entries = settings.list_of(settings.kind(Folder | Callable, "a function, a tool or files(...)"))(key, value)
    kept = tuple(entry if isinstance(entry, Folder) else _as_tool(entry) for entry in entries)
    names = [each.spec.name for each in tools_of(kept)]
    if ASK_TOOL in names:
        raise ConfigError(f'the name "{ASK_TOOL}" is kept for `ask`. Rename the tool.')
    if repeated := [each for each in names if names.count(each) > 1]:
        raise ConfigError(f'two tools are named "{repeated[0]}". Rename one, or use one folder that holds both.')
    return kept


def _flat(entries: Sequence[Any]) -> list[Any]:
    """Some built-in tools come several at a time."""
    return [each for entry in entries for each in (entry if isinstance(entry, list | tuple) else [entry])]


def _as_tool(entry: Tool | Callable[..., Any]) -> Tool:
    return entry if isinstance(entry, Tool) else tool(entry)
