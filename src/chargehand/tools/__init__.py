"""The `tool` decorator and the built-in tools."""

from chargehand.contracts.tools import ToolContext, ToolError
from chargehand.tools.browser.toolset import browser
from chargehand.tools.definition import Tool, tool
from chargehand.tools.environment import Environment, EnvironmentContext
from chargehand.tools.filesystem import files, write_file

# Below, `git`, `mcp`, `toolsmith` and `workspace` become functions, so import from their modules by their full names.
from chargehand.tools.git import git
from chargehand.tools.mcp.toolset import mcp
from chargehand.tools.sandbox import python
from chargehand.tools.toolsmith import toolsmith
from chargehand.tools.web.toolset import fetch, web_search
from chargehand.tools.workspace import workspace

__all__ = [
    "Environment",
    "EnvironmentContext",
    "Tool",
    "ToolContext",
    "ToolError",
    "browser",
    "fetch",
    "files",
    "git",
    "mcp",
    "python",
    "tool",
    "toolsmith",
    "web_search",
    "workspace",
    "write_file",
]
