"""Tool definitions, the built-in tools and the process pool."""

from chargehand.contracts.tools import ToolContext, ToolError
from chargehand.tools.definition import Tool, tool
from chargehand.tools.filesystem import files, write_file

# From here on `git` and `mcp` are functions, so their modules are imported as `from chargehand.tools.git.x import y`.
from chargehand.tools.git import git
from chargehand.tools.mcp.toolset import mcp
from chargehand.tools.sandbox import python
from chargehand.tools.web.toolset import fetch, web_search

__all__ = [
    "Tool",
    "ToolContext",
    "ToolError",
    "fetch",
    "files",
    "git",
    "mcp",
    "python",
    "tool",
    "web_search",
    "write_file",
]
