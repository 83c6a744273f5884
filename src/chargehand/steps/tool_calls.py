"""Checks the arguments of a tool call, makes it, and stores its result as a model will read it."""

import asyncio
import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from chargehand.contracts import events as e
from chargehand.contracts.commands import CallTool, Job
from chargehand.contracts.errors import ChargehandError, ConfigError, StoreError
from chargehand.contracts.json_data import readable_data, whole_data
from chargehand.contracts.messages import Message
from chargehand.contracts.policies import PEER_TOOL
from chargehand.contracts.tooling import Shown, ToolContext, ToolError, ToolOutput
from chargehand.contracts.values import Ref, digest
from chargehand.steps import evidence, helping, numbering, paging
from chargehand.steps.calls import describe, failed, run_code
from chargehand.steps.desk import Desk
from chargehand.steps.outputs import Expected
from chargehand.steps.transcripts import size_of
from chargehand.store.values import encode
from chargehand.tools import Tool
from chargehand.tools.pool import Crashed
from chargehand.tools.writing.toolset import WriteTool

if TYPE_CHECKING:
    from chargehand.steps.versions import FileTracker


async def call_tool(desk: Desk, command: CallTool) -> e.CallEvent:
    job, tool = command.job, desk.member(command.job).tool(command.tool)
    profile = desk.crew.models[command.model].profile
    context = context_of(desk, job, tool, command.arguments, small=profile.small)
    value, kept, from_outside = None, None, False
    files = _file_tracker(desk, command, tool)
    try:
        arguments = tool.bind(desk.values.raw(command.arguments).decode(), files.context(context) if files else context)
        if files:
            await asyncio.to_thread(files.look, arguments, context)
        if command.tool == PEER_TOOL and desk.member(job).peers:
            request = helping.request_of(desk, job, arguments["peer"], {"objective": arguments["request"]})
            if (reply := helping.reply_to(job, request)) is None:
                return e.HelpWanted(job.task, command.call, (request,))
            value, from_outside = helping.as_result(desk, request, reply), reply.untrusted
        else:
            value = await run_code(desk, command, tool.function, (), arguments, thread=tool.thread)
        versions = files.written(value) if files else ()
    except Crashed as error:
        return failed(desk, command, error)
    except StoreError:
        raise
    except ChargehandError as error:
        cause, refused = desk.tellable(describe(error)), isinstance(error, ToolError | ConfigError)
        missing = files.missing() if files else ()
        message = Message("tool", f"Error: {cause}", untrusted=tool.trusted is False and not refused, versions=missing)
        ending: Any = "refused" if refused else "raised"
        result, write = desk.values.put(message), files.write if files else None
        return e.ToolReturned(
            job.task, command.call, result, size_of(message), ending, refusal=cause * refused, write=write
        )
    if tool.undo is not None:
        with suppress(ValueError):  # A rollback then says that the call is not undone, and why.
            if isinstance(value, ToolOutput):
                kept = desk.values.put(value)
            else:
                kept = desk.values.put_whole(value := whole_data(value))
    value = value if isinstance(value, ToolOutput) else readable_data(value)
    output = value if isinstance(value, ToolOutput) else _as_output(tool.name, value)
    if files:
        versions, output = versions or files.read(output), files.shown(output)
    # A message's role marks any result as data. Text from outside, which may pose as something else, is also fenced.
    fenced = from_outside or tool.trusted is False or (tool.taints and isinstance(value, ToolOutput))
    page = size if len(output.text) > (size := paging.page_size(profile, output.text)) else 0
    message = Message(
        "tool", output.text, passages=output.passages, untrusted=fenced, page_size=page, versions=versions
    )
    try:
        result = desk.values.put(message)
    except ValueError as error:
        cause = (
            f'Tool "{tool.name}" ran, but its result of {len(output.text) // 10**6} MB is too large to keep: with what '
            f"is quoted from it, {error}. Have it return less, or write a file and return the path."
        )
        message = Message("tool", f"Error: {cause}")
        result = desk.values.put(message)
        return e.ToolReturned(job.task, command.call, result, size_of(message), "raised", kept, oversized=True)
    size = result_size(desk, job, desk.values.typed(result, Message), small=profile.small)
    wordless = tool.trusted is None and isinstance(value, bool | int | float | None)
    shown = tuple(Shown(each.path) for each in output.shown) if page else output.shown
    write = files.write if files else None
    return e.ToolReturned(
        job.task, command.call, result, size, "returned", kept, output.unreadable, shown, wordless=wordless, write=write
    )


def _file_tracker(desk: Desk, command: CallTool, tool: Tool) -> "FileTracker | None":
    if not any(isinstance(each, WriteTool) for each in (tool, *desk.member(command.job).tools.values())):
        return None
    from chargehand.steps.versions import FileTracker

    return FileTracker(desk, command, tool)


def result_size(desk: Desk, job: Job, result: Message, *, small: bool = True) -> int:
    """With room for its sentences' numbers, unless the model is known to do without."""
    numbers = (
        numbering.overhead(paging.page_of(result, 1, 0).passages) if Expected(desk, job, small=small).numbers else 0
    )
    return size_of(result) + numbers


def checked_arguments(desk: Desk, job: Job, name: str, arguments: str) -> Ref:
    """Raises ToolError unless they fit the tool and the task's scope.

    They are stored in one spelling for equal arguments, since a `once` call is known again by them.
    """
    tool = desk.member(job).tool(name)
    tool.bind(arguments, context_of(desk, job, tool, "", small=False))
    value = json.loads(arguments.strip() or "{}")
    return desk.values.put(json.loads(json.dumps(value, sort_keys=True), parse_float=_number))


def context_of(desk: Desk, job: Job, tool: Tool, arguments: str, *, small: bool) -> ToolContext:
    """The paths of a user's tool, like its task's scope, are relative to its worker's folder."""
    folder = desk.crew.folder or (desk.member(job).folder if tool.scope else None)
    return ToolContext(
        task_id=job.task,
        key=digest(job.key, tool.name, arguments),
        deps=desk.deps,
        scope=desk.exact.scope(job),
        folder=str(folder) if folder else None,
        cache=desk.cache,
        redact=desk.values.redact,
        small=small,
    )


def _number(text: str) -> float | int:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _as_output(tool: str, value: object) -> ToolOutput:
    text = value if isinstance(value, str) else encode(value)
    return ToolOutput(text or "(no output)", tuple(evidence.quotable(tool, text, value)))
