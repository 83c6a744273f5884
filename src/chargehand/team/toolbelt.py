"""What a worker's `tools` may hold, and the tools that those entries stand for."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.policies import ASK_TOOL, PEER_TOOL
from chargehand.team import settings
from chargehand.tools import Tool, tool
from chargehand.tools.folder import Folder
from chargehand.tools.mcp.naming import named
from chargehand.tools.mcp.source import Source
from chargehand.tools.mcp.toolset import Mcp
from chargehand.tools.pool.inline import in_thread

ToolEntry = Tool | Folder | Mcp | Source | Callable[..., Any]


def tools_of(entries: Sequence[ToolEntry | Sequence[Tool]]) -> list[Tool]:
    """The first time, this starts any MCP servers and waits for their lists. Their tools come last."""
    kept = [_kept(entry) for entry in _flat(entries)]
    tools, offers = own_tools(kept), [offer for each in kept if isinstance(each, Source) for offer in each.offers]
    if offers:
        from chargehand.steps.paging import read_result
        from chargehand.steps.working import FOLDER_TOOLS

        # The steps know these by name, and would take a server's `read_file` for the folder's.
        tools += named(offers, {*(each.name for each in tools), ASK_TOOL, PEER_TOOL, read_result.name, *FOLDER_TOOLS})
        _check_names(tools)
    return tools


async def ask_servers(entries: Iterable[object]) -> None:
    """Does the waiting that `tools_of` would, without holding up the loop."""
    if unasked := [each for each in entries if isinstance(each, Source) and not each.asked]:
        await in_thread(lambda: [each.offers for each in unasked])


def read_tools(key: str, value: object) -> tuple[Tool | Folder | Source, ...]:
    value = _flat(value) if isinstance(value, list | tuple) else value
    rule = settings.kind(Folder | Mcp | Source | Callable, "a function, a tool, files(...) or mcp(...)")
    kept = tuple(map(_kept, settings.list_of(rule)(key, value)))
    _check_names(own_tools(kept))
    return kept


def source_of(choice: Mcp, where: str) -> Source:
    """Reads the config file, and starts nothing."""
    from chargehand.team.mcp.config_file import read_servers

    return Source(choice, read_servers(choice), where)


def own_tools(entries: Sequence[object]) -> list[Tool]:
    """Those that are known without asking a server."""
    own = (entry for entry in entries if isinstance(entry, Tool | Folder))
    return [each for entry in own for each in (entry.tools if isinstance(entry, Folder) else [entry])]


def _check_names(tools: Sequence[Tool]) -> None:
    names = [each.spec.name for each in tools]
    if ASK_TOOL in names:
        raise ConfigError(f'the name "{ASK_TOOL}" is kept for `ask`. Rename the tool.')
    if repeated := [each for each in names if names.count(each) > 1]:
        raise ConfigError(f'two tools are named "{repeated[0]}". Rename one, or use one folder that holds both.')


def _flat(entries: Sequence[Any]) -> list[Any]:
    """Some built-in tools come several at a time."""
    return [each for entry in entries for each in (entry if isinstance(entry, list | tuple) else [entry])]


def _kept(entry: ToolEntry) -> Tool | Folder | Source:
    if isinstance(entry, Mcp):
        return source_of(entry, str(entry.file))
    return entry if isinstance(entry, Tool | Folder | Source) else tool(entry)
