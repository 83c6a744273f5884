"""The `toolsmith` tool set, with which a worker writes tools, finds them again and calls them."""

from dataclasses import dataclass
from typing import Any

from chargehand.contracts.limits import count, seconds
from chargehand.contracts.policies import FIND_TOOL, MAKE_TOOL, USE_TOOL
from chargehand.tools.catalog import CatalogTool, find_tools, use_tool
from chargehand.tools.definition import Tool

_FIND = (
    "Search the team's library of tools, by a few words on what the tool must do. It has been searched for the words "
    "of your task already, so use this only to try others. Call what you find with use_tool."
)
_USE = "Call a tool that you found or made. `arguments` has a value for each of its parameters."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ToolsmithTool(CatalogTool):
    """A catalog tool that also knows the tools that workers have made."""

    seconds: float
    """How long a made tool's own code may run, apart from the calls that it waits for."""
    max_memory: int


def toolsmith(*, timeout: float | str = 30, max_memory: int = 1_000_000_000) -> tuple[Tool, ...]:
    """Lets a worker write Python tools with tests, and use those of the team's library. They run in a sandbox.

    Args:
        timeout: For a made tool's own code in one call, or for its tests: seconds, or text such as `30s`.
        max_memory: In bytes.
    """
    # Every effect is that of an inner call, which has its own settings. Trust is decided for each result.
    common: dict[str, Any] = {"effect": "read", "trusted": True, "thread": True, "seconds": seconds("timeout", timeout)}
    common["max_memory"] = count("max_memory", max_memory, least=50_000_000)
    return (
        ToolsmithTool(make_tool, name=MAKE_TOOL, **common),
        ToolsmithTool(find_tools, name=FIND_TOOL, description=_FIND, **common),
        ToolsmithTool(use_tool, name=USE_TOOL, description=_USE, **common),
    )


def make_tool(name: str, description: str, code: str, tests: str) -> str:
    """Write a reusable Python tool, if the library has none for the job. It is kept only if its tests pass.

    The code has the standard library, and no files or network. It can call your other tools as functions, as in
    `lookup(id=3)`, and made tools with `use_tool(name, arguments)`: up to 1,000 calls in one turn. A call that fails
    or is refused raises `ToolError`. Raise that yourself to reject bad input. Take what varies as typed parameters.

    Args:
        name: A Python name, such as `count_words`. An existing name gets a new version.
        description: What it does, takes and returns, for those who search for it.
        code: Python that defines the function `name`, which takes and returns JSON data.
        tests: Python that calls the function and checks it with `assert`. A function that it defines with the name
            of a tool stands in for that tool.
    """
    raise NotImplementedError("`handlers/made_tools.py` answers this tool.")
