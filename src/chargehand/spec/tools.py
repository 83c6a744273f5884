"""What a worker's `tools` may hold, and the tools that those entries stand for."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.policies import ASK_TOOL, PEER_TOOL
from chargehand.process.inline import in_thread
from chargehand.spec.fields import instance_of, list_of
from chargehand.spec.keywords import ValueType
from chargehand.tools import Tool, tool, toolsmith
from chargehand.tools.environment import Environment, environment_tools
from chargehand.tools.filesystem import Folder
from chargehand.tools.mcp.source import McpToolSource, assign_names
from chargehand.tools.mcp.toolset import Mcp

ToolEntry = Tool | Folder | Environment | Mcp | McpToolSource | Callable[..., Any]
_ENTRIES = list_of(
    ValueType({}, instance_of(Folder | Mcp | McpToolSource | Callable, "a function, a tool, files(...) or mcp(...)"))
)


def tools_of(entries: Sequence[ToolEntry | Sequence[Tool]], reserved: Sequence[str] = ()) -> list[Tool]:
    """Every tool of these entries, with MCP tools last. The first call starts the MCP servers and waits for them.

    No MCP tool gets one of the `reserved` names.
    """
    normalised = [_normalise(entry) for entry in _flatten(entries)]
    tools = known_tools(normalised)
    if offers := [offer for each in normalised if isinstance(each, McpToolSource) for offer in each.offers]:
        from chargehand.agent.messages import read_result
        from chargehand.agent.roles.worker import FOLDER_TOOLS

        # The agent loop knows these tools by name, and would take a server's `read_file` for the folder's.
        tools += assign_names(
            offers, {*(each.name for each in tools), ASK_TOOL, PEER_TOOL, read_result.name, *FOLDER_TOOLS, *reserved}
        )
        _check_names(tools)
    return tools


def known_tools(entries: Sequence[object]) -> list[Tool]:
    """The tools that are known without asking an MCP server."""
    known = (entry for entry in entries if isinstance(entry, Tool | Folder))
    return [each for entry in known for each in (entry.tools if isinstance(entry, Folder) else [entry])]


async def list_mcp_tools(entries: Iterable[object]) -> None:
    """Waits for the MCP servers' lists of tools without blocking the event loop, so that `tools_of` need not wait."""
    if unasked := [each for each in entries if isinstance(each, McpToolSource) and not each.asked]:
        await in_thread(lambda: [each.offers for each in unasked])


def check_tools(key: str, value: object) -> tuple[Tool | Folder | McpToolSource, ...]:
    """Validates the `tools` keyword, and makes a tool of each plain function."""
    value = _flatten(value) if isinstance(value, list | tuple) else value
    entries = tuple(map(_normalise, _ENTRIES.check(key, value)))
    _check_names(known_tools(entries))
    return entries


def mcp_source(selection: Mcp, where: str) -> McpToolSource:
    """Reads the MCP config file, and starts no server."""
    from chargehand.spec.mcp_config import read_servers

    return McpToolSource(selection, read_servers(selection), where)


def _check_names(tools: Sequence[Tool]) -> None:
    names = [each.spec.name for each in tools]
    uses = Counter(names)
    if ASK_TOOL in names:
        raise ConfigError(f'the name "{ASK_TOOL}" is kept for `ask`. Rename the tool.')
    if repeated := [each for each in names if uses[each] > 1]:
        raise ConfigError(f'two tools are named "{repeated[0]}". Rename one, or use one folder that holds both.')


def _flatten(entries: Sequence[Any]) -> list[Any]:
    """Some built-ins, such as `git`, return several tools, and an environment stands for its own."""
    entries = [toolsmith() if entry is toolsmith else entry for entry in entries]
    expanded = (environment_tools(entry) if isinstance(entry, Environment) else entry for entry in entries)
    return [each for entry in expanded for each in (entry if isinstance(entry, list | tuple) else [entry])]


def _normalise(entry: Tool | Folder | Mcp | McpToolSource | Callable[..., Any]) -> Tool | Folder | McpToolSource:
    if isinstance(entry, Mcp):
        return mcp_source(entry, str(entry.file))
    return entry if isinstance(entry, Tool | Folder | McpToolSource) else tool(entry)
