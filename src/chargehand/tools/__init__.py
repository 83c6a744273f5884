"""Tool definitions, the built-in tools and the process pool."""

from chargehand.contracts.tooling import ToolContext, ToolError
from chargehand.tools.definition import Tool, tool
from chargehand.tools.folder import files

__all__ = ["Tool", "ToolContext", "ToolError", "files", "tool"]
