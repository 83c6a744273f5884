"""Tool definitions, the built-in tools and the process pool."""

from chargehand.contracts.tooling import ToolContext, ToolError
from chargehand.tools.definition import Tool, tool

__all__ = ["Tool", "ToolContext", "ToolError", "tool"]
