"""The lookup of a task's tools by name and by relevance: answers `find_tools`, and resolves `use_tool`."""

import asyncio
import json

from msgspec.structs import replace

from chargehand.agent.context import RunContext
from chargehand.agent.messages import page_size
from chargehand.agent.templates import compact_json
from chargehand.contracts import events as e
from chargehand.contracts.commands import CallTool, Job, ToolUse
from chargehand.contracts.made_tools import MadeTool, ToolsmithJob, ToolSource
from chargehand.contracts.messages import Message
from chargehand.contracts.policies import FIND_TOOL, MAKE_TOOL, USE_TOOL
from chargehand.contracts.tools import ToolError
from chargehand.handlers.tool import checked_arguments, result_size
from chargehand.store.tool_library import LibraryStore
from chargehand.tools import Tool
from chargehand.tools.catalog import CatalogTool, rank
from chargehand.tools.toolsmith import ToolsmithTool

MOST_FOUND = 5
_NOTHING_FOUND = "A search of the team's library of tools for the words of the task found nothing."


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
    if asked["name"] not in own and isinstance(tools[name], ToolsmithTool):
        return ToolUse(id, name, stored)  # Only the core knows which tools the run has made by the time of the call.
    if asked["name"] == USE_TOOL or asked["name"] not in own:
        raise no_such_tool(asked["name"])
    return checked_use(run_ctx, job, id, asked["name"], json.dumps(asked.get("arguments") or {}))


def no_such_tool(name: str) -> ToolError:
    return ToolError(f"there is no tool {compact_json(name[:100])} for this task. Search for one with {FIND_TOOL}.")


async def find_tools(run_ctx: RunContext, command: CallTool) -> e.CallEvent:
    return returned(run_ctx, command, await _search(run_ctx, command))


async def made_tools_of(
    run_ctx: RunContext, job: ToolsmithJob, name: str | None = None
) -> dict[str, tuple[MadeTool, ToolSource]]:
    """The made tools that a task can call, or the one of that name. A library tool's source is not yet stored."""
    stored = await asyncio.to_thread(LibraryStore(run_ctx.values.database).current, *job.library, name)
    tools = {
        each.name: (MadeTool(each.name, each.digest, "", each.untrusted, each.version, each.failures), each.source)
        for each in stored
    }
    # A task that has read nothing untrusted keeps its trusted tool, whatever another task has written under that name.
    kept = () if job.after_untrusted else {each.name for each in stored if not each.untrusted}
    own = (each for each in job.tools if name in (None, each.name) and not (each.untrusted and each.name in kept))
    tools |= {each.name: (each, run_ctx.values.typed(each.source, ToolSource)) for each in own}
    return {name: each for name, each in tools.items() if each[0].digest not in job.withdrawn}


def returned(run_ctx: RunContext, command: CallTool, message: Message) -> e.ToolReturned:
    """The event for a catalog tool's result."""
    profile = run_ctx.compiled.models[command.model].profile
    if len(message.content) > (page := page_size(profile, message.content)):
        message = replace(message, page_size=page)
    result = run_ctx.values.put(message)
    size = result_size(run_ctx, command.job, run_ctx.values.typed(result, Message), profile.style)
    return e.ToolReturned(command.job.task, command.call, result, size, untrusted=message.untrusted)


async def _search(run_ctx: RunContext, command: CallTool) -> Message:
    query, member = run_ctx.values.get(command.arguments)["query"], run_ctx.member(command.job)
    own = {name: tool for name, tool in run_ctx.allowed_tools(command.job).items() if not isinstance(tool, CatalogTool)}
    made = await made_tools_of(run_ctx, command.toolsmith) if command.toolsmith else {}
    made = {name: each for name, each in made.items() if name not in member.tools and own.keys() >= set(each[1].calls)}
    texts = {name: f"{source.description} {source.signature}" for name, (_, source) in made.items()}
    if command.toolsmith and command.toolsmith.prefetched:
        # The model has not asked, so it is shown nothing that would count as untrusted text.
        found = await asyncio.to_thread(
            rank, query, {name: texts[name] for name in made if not made[name][0].untrusted}
        )
        entries = [_made_entry(made[name][1]) for name in found[:MOST_FOUND]]
        heading = f"Tools in the team's library that may suit the task. Call one with {USE_TOOL}."
        return Message("tool", "\n".join([heading, *entries]) if entries else _NOTHING_FOUND)
    texts |= {name: _searched_text(tool) for name, tool in own.items()}
    found = await asyncio.to_thread(rank, query, texts)
    shown = found[:MOST_FOUND]
    entries = [_entry(own[name]) if name in own else _made_entry(made[name][1]) for name in shown]
    if len(found) > MOST_FOUND:
        entries.append(f"{len(found) - MOST_FOUND:,} more match less well. Use other words to see them.")
    advice = f"Try other words, or write one with {MAKE_TOOL}." if command.toolsmith else "Try other words."
    untrusted = any(made[name][0].untrusted for name in shown if name in made)
    return Message("tool", "\n\n".join(entries) or f"No tool matches. {advice}", untrusted=untrusted)


def _made_entry(source: ToolSource) -> str:
    return f"{source.name}{source.signature}: {source.description}"


def _searched_text(tool: Tool) -> str:
    return " ".join([tool.spec.description, *tool.spec.parameters.get("properties", {})])


def _entry(tool: Tool) -> str:
    return f"{tool.name}: {tool.spec.description}\nParameters: {compact_json(tool.spec.parameters)}"
