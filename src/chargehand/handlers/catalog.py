"""The lookup of a task's tools by name and by relevance: answers `find_tools`, and resolves `use_tool`."""

import json

from chargehand.agent.context import RunContext
from chargehand.agent.messages import page_size
from chargehand.agent.templates import compact_json
from chargehand.contracts import events as e
from chargehand.contracts.commands import CallTool, Job, ToolUse
from chargehand.contracts.messages import Message, Passage
from chargehand.contracts.policies import FIND_TOOL, USE_TOOL
from chargehand.contracts.tools import ToolError
from chargehand.handlers.tool import checked_arguments, result_size
from chargehand.tools import Tool
from chargehand.tools.catalog import CatalogTool, rank

MOST_FOUND = 5


def checked_use(run_ctx: RunContext, job: Job, id: str, name: str, arguments: str) -> ToolUse:
    """A call as the core will see it. Raises ToolError unless the task has the tool and the arguments fit.

    `use_tool` for one of the worker's own tools becomes a call to that tool, so all its settings apply.
    """
    tools, own = run_ctx.allowed_tools(job), run_ctx.member(job).tools
    if name not in tools:
        raise no_such_tool(name)
    stored = checked_arguments(run_ctx, job, name, arguments)
    if name != USE_TOOL or not isinstance(tools[name], CatalogTool):
        return ToolUse(id, name, stored)
    asked = run_ctx.values.exact.get(stored)
    if asked["name"] == USE_TOOL or asked["name"] not in own:
        raise no_such_tool(asked["name"])
    return checked_use(run_ctx, job, id, asked["name"], json.dumps(asked.get("arguments") or {}))


def no_such_tool(name: str) -> ToolError:
    return ToolError(f"there is no tool {compact_json(name[:100])} for this task. Search for one with {FIND_TOOL}.")


async def call_catalog_tool(run_ctx: RunContext, command: CallTool) -> e.CallEvent:
    query = run_ctx.values.get(command.arguments)["query"]
    tools = run_ctx.allowed_tools(command.job)
    own = {name: tool for name, tool in tools.items() if not isinstance(tool, CatalogTool)}
    found = rank(query, {name: _searched_text(tool) for name, tool in own.items()})
    entries = [_entry(own[name]) for name in found[:MOST_FOUND]]
    if len(found) > MOST_FOUND:
        entries.append(f"{len(found) - MOST_FOUND:,} more match less well. Use other words to see them.")
    return returned(run_ctx, command, "\n\n".join(entries) or "No tool matches. Try other words.")


def returned(
    run_ctx: RunContext, command: CallTool, text: str, passages: tuple[Passage, ...] = (), *, untrusted: bool = False
) -> e.ToolReturned:
    """The event for a catalog tool's result."""
    profile = run_ctx.compiled.models[command.model].profile
    page = size if len(text) > (size := page_size(profile, text)) else 0
    result = run_ctx.values.put(Message("tool", text, passages=passages, untrusted=untrusted, page_size=page))
    size = result_size(run_ctx, command.job, run_ctx.values.typed(result, Message), profile.style)
    return e.ToolReturned(command.job.task, command.call, result, size)


def _searched_text(tool: Tool) -> str:
    return " ".join([tool.spec.description, *tool.spec.parameters.get("properties", {})])


def _entry(tool: Tool) -> str:
    return f"{tool.name}: {tool.spec.description}\nParameters: {compact_json(tool.spec.parameters)}"
