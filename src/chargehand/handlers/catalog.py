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
from chargehand.text.format import pluralize
from chargehand.tools import Tool
from chargehand.tools.catalog import CatalogTool, rank
from chargehand.tools.toolsmith import ToolsmithTool
from chargehand.tools.toolsmith.interface import signature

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
    allowed = run_ctx.allowed_tools(command.job)
    own = {name: tool for name, tool in allowed.items() if not isinstance(tool, CatalogTool)}
    made = await made_tools_of(run_ctx, command.toolsmith) if command.toolsmith else {}
    made = {name: each for name, each in made.items() if name not in member.tools and own.keys() >= set(each[1].calls)}
    texts = {name: f"{source.description} {source.signature}" for name, (_, source) in made.items()}
    if command.toolsmith and command.toolsmith.prefetched:
        return _suggestions([made[name] for name in await asyncio.to_thread(rank, query, texts)])
    texts |= {name: _searched_text(tool) for name, tool in own.items()}
    found = await asyncio.to_thread(rank, query, texts)
    shown, makes = found[:MOST_FOUND], command.toolsmith is not None and MAKE_TOOL in allowed
    entries = [_entry(own[name], makes) if name in own else _made_entry(made[name][1]) for name in shown]
    if len(found) > MOST_FOUND:
        entries.append(f"{len(found) - MOST_FOUND:,} more match less well. Use other words to see them.")
    if makes and shown and made.keys().isdisjoint(shown):
        entries.append(f"These are your own tools. The library has no match, and {MAKE_TOOL} can write one.")
    advice = f"Try other words, or write one with {MAKE_TOOL}." if makes else "Try other words."
    untrusted = any(made[name][0].untrusted for name in shown if name in made)
    return Message("tool", "\n\n".join(entries) or f"No tool matches. {advice}", untrusted=untrusted)


def _suggestions(found: list[tuple[MadeTool, ToolSource]]) -> Message:
    """The result of the search before the first turn. The model has not asked, so it is shown no untrusted text."""
    lines = [_made_entry(source) for tool, source in found if not tool.untrusted][:MOST_FOUND]
    if lines:
        lines.insert(0, f"Tools in the team's library that may suit the task. Call one with {USE_TOOL}.")
    if count := sum(tool.untrusted for tool, _ in found):
        tools = pluralize(count, "matching tool")
        lines.append(f"The team's library has {tools} not shown here. Call {FIND_TOOL} before you write a new one.")
    return Message("tool", "\n".join(lines) or _NOTHING_FOUND)


def _made_entry(source: ToolSource) -> str:
    return f"{source.name}{source.signature}: {source.description}"


def _searched_text(tool: Tool) -> str:
    return " ".join([tool.spec.description, *tool.spec.parameters.get("properties", {})])


def _entry(tool: Tool, for_code: bool) -> str:
    entry = f"{tool.name}: {tool.spec.description}\nParameters: {compact_json(tool.spec.parameters)}"
    return f"{entry}\nIn a made tool: {signature(tool)}" if for_code else entry
