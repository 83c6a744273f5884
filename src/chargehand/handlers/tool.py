"""Handles `CallTool`: runs a tool and stores its result as the model will read it.

Also lists the files in a task's scope, so that the run's result can name those that no tool opened.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from msgspec import structs

from chargehand.agent.context import CompiledTeam, RunContext
from chargehand.agent.evidence import numbering, quotes
from chargehand.agent.images import images_size
from chargehand.agent.messages import page_of, page_size, size_of
from chargehand.agent.output import ExpectedOutput
from chargehand.agent.roles.worker import FOLDER_TOOLS
from chargehand.contracts import events as e
from chargehand.contracts.attachments import Image
from chargehand.contracts.commands import CallTool, Job, ToolUse
from chargehand.contracts.errors import ChargehandError, ConfigError, Failure, StoreError
from chargehand.contracts.json_data import readable_data, whole_data
from chargehand.contracts.messages import Attachment, Message
from chargehand.contracts.plans import Ref, digest
from chargehand.contracts.policies import MAKE_TOOL, PEER_TOOL
from chargehand.contracts.style import SMALL, STANDARD, Style
from chargehand.contracts.tools import (
    FollowUp,
    OutcomeUnknown,
    ShownPage,
    ToolContext,
    ToolError,
    ToolOutput,
    error_result,
)
from chargehand.handlers import peers, skills
from chargehand.handlers.function import call_failed, describe_error, run_code
from chargehand.handlers.images import has_only_names, store_images, take_images
from chargehand.process.errors import ProcessCrashed, UserCodeError
from chargehand.store.blobs import BlobStore, encode
from chargehand.tools import Tool
from chargehand.tools.filesystem import WriteTool
from chargehand.tools.json_text import decode_json_text
from chargehand.tools.mcp.tool import McpTool
from chargehand.tools.skills.context import SkillOutput, SkillTool
from chargehand.tools.web.toolset import ProviderSearch
from chargehand.workspace.paging import is_unreadable
from chargehand.workspace.scope import ScopedTree

if TYPE_CHECKING:
    from chargehand.handlers.file_versions import FileTracker
    from chargehand.handlers.search import SearchCall

NO_OUTPUT = "(no output)"


async def call_tool(run_ctx: RunContext, command: CallTool) -> e.CallEvent:
    tool = run_ctx.member(command.job).tool(command.tool)
    if tool.environment is not None:
        return await _call_in_environment(run_ctx, command, tool)
    if not isinstance(tool, ProviderSearch):
        return await _call(run_ctx, command)
    from chargehand.handlers.search import SearchCall

    search = SearchCall(run_ctx, command, tool)
    return search.ending(await _call(run_ctx, command, search))


async def _call_in_environment(run_ctx: RunContext, command: CallTool, tool: Tool) -> e.CallEvent:
    """The result and the session's checkpoint are one event, so that the journal has both or neither."""
    event = None
    try:
        async with run_ctx.sessions.use(run_ctx, command, tool.environment) as current:
            event = await _call(run_ctx, command, session=current.session)
    except ToolError as error:
        if event is not None:
            raise
        cause = run_ctx.redact_error(str(error))  # From `open`, so the tool did nothing.
        result = run_ctx.values.put(message := Message("tool", error_result(cause)))
        return e.ToolReturned(command.job.task, command.call, result, size_of(message), "refused", refusal=cause)
    return structs.replace(event, environment=current.state) if isinstance(event, e.ToolReturned) else event


async def _call(
    run_ctx: RunContext, command: CallTool, search: "SearchCall | None" = None, session: Any = None
) -> e.CallEvent:
    job, tool = command.job, run_ctx.member(command.job).tool(command.tool)
    profile = run_ctx.compiled.models[command.model].profile
    context = context_of(run_ctx, job, tool, command.arguments, profile.style, session)
    context = replace(context, for_code=True) if command.for_code else context
    value, undo_result, from_outside = None, None, False
    files = _file_tracker(run_ctx, command, tool)
    try:
        if isinstance(tool, SkillTool):
            told = skills.skill_context(run_ctx, command, context)
        else:
            told = files.context(context) if files else context
        arguments = tool.bind(run_ctx.values.raw(command.arguments).decode(), told)
        skills.check_skills(run_ctx, job, command.tool, arguments)
        if files:
            await asyncio.to_thread(files.snapshot, arguments, context)
        if command.tool == PEER_TOOL and run_ctx.member(job).peers:
            request = peers.request_of(run_ctx, job, arguments["peer"], {"objective": arguments["request"]})
            if (reply := peers.reply_to(job, request)) is None:
                return e.HelpNeeded(job.task, command.call, (request,))
            value, from_outside = peers.as_result(run_ctx, request, reply), reply.untrusted
        elif search:
            value = await search.run(arguments["query"], context)
        else:
            value = await _run(run_ctx, command, tool, arguments)
        versions = files.written(value) if files else ()
    except ProcessCrashed as error:
        return call_failed(run_ctx, command, error)
    except StoreError:
        raise
    except ChargehandError as error:
        cause, refused = run_ctx.redact_error(describe_error(error)), isinstance(error, ToolError | ConfigError)
        missing = files.missing() if files else ()
        message = Message(
            "tool", error_result(cause), untrusted=tool.trusted is False and not refused, versions=missing
        )
        ending: Any = "refused" if refused else "raised"
        result, write = run_ctx.values.put(message), files.write if files else None
        event = e.ToolReturned(
            job.task, command.call, result, size_of(message), ending, refusal=cause * refused, write=write
        )
        traceback = error.traceback if isinstance(error, UserCodeError) else ""
        return structs.replace(event, traceback=run_ctx.values.put(traceback)) if traceback else event
    if isinstance(value, OutcomeUnknown):
        return e.CallFailed(job.task, command.call, Failure("error", run_ctx.redact_error(value.cause)), unknown=True)
    if isinstance(value, FollowUp):
        return _followed_up(run_ctx, command, value)
    named, images = take_images(value, tool.name)
    if tool.undo is not None:
        with suppress(ValueError):  # A rollback then says that the call is not undone, and why.
            if isinstance(value, ToolOutput):
                undo_result = run_ctx.values.put(value)
            else:
                undo_result = run_ctx.values.put_whole(value := whole_data(value))
    value = value if isinstance(value, ToolOutput) else readable_data(named if images else value)
    output = value if isinstance(value, ToolOutput) else _as_output(tool.name, value, images)
    attachments: tuple[Attachment, ...] = ()
    if output.images:
        output, attachments = await store_images(run_ctx, output)
    if files:
        versions, output = versions or files.read(output), files.shown(output)
    # A message's role marks any result as data. Text from outside, which may pose as something else, is also fenced.
    fenced = from_outside or tool.trusted is False or (tool.taints and isinstance(value, ToolOutput))
    # The role of a `read_first` worker cuts a document's pages to size itself.
    whole = command.for_code or (run_ctx.member(job).read_first and tool.name in FOLDER_TOOLS)
    page = size if len(output.text) > (size := page_size(profile, output.text)) and not whole else 0
    message = Message(
        "tool",
        output.text,
        passages=output.passages,
        untrusted=fenced,
        is_json=MAKE_TOOL in run_ctx.member(job).tools and not isinstance(value, str | ToolOutput),
        page_size=page,
        versions=versions,
        attachments=attachments,
    )
    try:
        result = run_ctx.values.put(message)
    except ValueError as error:
        cause = (
            f'Tool "{tool.name}" ran, but its result of {len(output.text) // 10**6} MB is too large to keep: with what '
            f"is quoted from it, {error}. Have it return less, or write a file and return the path."
        )
        message = Message("tool", error_result(cause))
        result = run_ctx.values.put(message)
        return e.ToolReturned(job.task, command.call, result, size_of(message), "raised", undo_result, oversized=True)
    size = result_size(run_ctx, job, run_ctx.values.typed(result, Message), profile.style)
    wordless = tool.trusted is None and isinstance(value, bool | int | float | None)
    shown = tuple(ShownPage(each.path) for each in output.shown) if page else output.shown
    write = files.write if files else None
    return e.ToolReturned(
        job.task,
        command.call,
        result,
        size,
        "returned",
        undo_result,
        output.unreadable,
        shown,
        wordless=wordless,
        write=write,
        skill=value.loaded if isinstance(value, SkillOutput) else None,
        writes=value.writes if isinstance(value, SkillOutput) else (),
    )


async def _run(run_ctx: RunContext, command: CallTool, tool: Tool, arguments: dict[str, Any]) -> Any:
    """What the tool's function returns. A made tool's code can't read a notice as a model does, so it gets none."""
    function = tool.data_function if command.for_code and isinstance(tool, McpTool) else tool.function
    value = await run_code(run_ctx, command, function, (), arguments, thread=tool.thread)
    if command.for_code and isinstance(value, ToolOutput) and is_unreadable(value):
        return structs.replace(value, text=error_result(value.text))
    return value


def _followed_up(run_ctx: RunContext, command: CallTool, follow_up: FollowUp) -> e.ToolReturned:
    arguments = checked_arguments(run_ctx, command.job, follow_up.tool, json.dumps(follow_up.arguments))
    use = ToolUse("", follow_up.tool, arguments, approval_reason=run_ctx.values.redact(follow_up.approval_reason))
    message = Message("tool", follow_up.summary, untrusted=True)
    return e.ToolReturned(command.job.task, command.call, run_ctx.values.put(message), size_of(message), follow_up=use)


def result_size(run_ctx: RunContext, job: Job, result: Message, style: Style = SMALL) -> int:
    """The most bytes that a result adds to a request. The default style leaves room for sentence numbers."""
    numbers = (
        numbering.numbering_overhead(page_of(result, 1, 0).passages)
        if ExpectedOutput(run_ctx, job, style).numbers
        else 0
    )
    models = run_ctx.compiled.models if result.attachments else {}
    images = (images_size(result.attachments, each.name, sees=each.profile.vision) for each in models.values())
    return size_of(result) + numbers + max(images, default=0)


def checked_arguments(run_ctx: RunContext, job: Job, name: str, arguments: str) -> Ref:
    """Stores a call's arguments. Raises ToolError unless they fit the tool, the task's scope and its skills.

    Equal arguments are stored in one spelling, since a repeated `once` call is recognized by them. A list or an
    object that came as JSON text is stored decoded, so guardrails and approvers see what the tool will get.
    """
    tool = run_ctx.member(job).tool(name)
    with suppress(ValueError, RecursionError):  # `bind` explains arguments that are not JSON.
        if (decoded := decode_json_text(given := json.loads(arguments), tool.spec.parameters)) != given:
            arguments = json.dumps(decoded)
    skills.check_skills(run_ctx, job, name, tool.bind(arguments, context_of(run_ctx, job, tool, "")))
    value = json.loads(arguments.strip() or "{}")
    return run_ctx.values.put(json.loads(json.dumps(value, sort_keys=True), parse_float=_number))


def context_of(
    run_ctx: RunContext, job: Job, tool: Tool, arguments: str, style: Style = STANDARD, session: Any = None
) -> ToolContext:
    """The context for one call. A user's tool, like a task's scope, has paths relative to its worker's folder."""
    folder = run_ctx.compiled.folder or (run_ctx.member(job).folder if tool.scope else None)
    scope = run_ctx.exact.scope(job)
    if isinstance(tool, WriteTool) and any(packet.writes is not None for packet in run_ctx.packets(job)):
        # A model may have written `writes`, and the outermost group can reveal hidden files.
        scope = (*(scope or ((".",),)), *run_ctx.exact.writes(job))
    return ToolContext(
        task_id=job.task,
        key=digest(job.key, tool.name, arguments),
        deps=run_ctx.deps,
        scope=scope,
        folder=str(folder) if folder else None,
        cache=run_ctx.cache,
        redact=run_ctx.values.redact,
        small=style.small,
        session=session,
    )


def listing(paths: list[str], left_out: list[str]) -> Any:
    """The value that a journal holds for the files of a scope."""
    return {"files": paths, "left_out": left_out} if left_out else paths


def listed(value: Any) -> tuple[list[str], list[str]]:
    """The paths in a recorded listing, and those that were left out of it."""
    return (value["files"], value["left_out"]) if isinstance(value, dict) else (value, [])


async def list_scope(run_ctx: RunContext, job: Job) -> tuple[str, Ref | None]:
    """The folder and its stored listing. Tasks with the same scope share one walk of the folder."""
    member = run_ctx.member(job)
    if job.role != "work" or member.folder is None or not run_ctx.allowed_tools(job).keys() & set(FOLDER_TOOLS):
        return "", None
    folder, scope = key = (run_ctx.compiled.folder or member.folder, run_ctx.packets_scope(job))
    if key not in run_ctx.listings:
        found = await asyncio.to_thread(lambda: ScopedTree(folder, scope).survey())
        run_ctx.listings[key] = run_ctx.values.put(listing(found.paths, found.left_out))
    return str(folder), run_ctx.listings[key]


async def list_folders(compiled: CompiledTeam, values: BlobStore) -> dict[str, Ref]:
    """The stored listing of each folder that workers explore. A `read_first` worker is only handed its files."""
    readers = [each for team in compiled.members.values() for each in team.members.values() if not each.read_first]
    listings = {}
    for folder in dict.fromkeys(compiled.folder or each.folder for each in readers if each.folder):
        if folder.is_dir():
            found = await asyncio.to_thread(ScopedTree(folder, ()).survey)
            listings[str(folder)] = values.put(listing(found.paths, found.left_out))
    return listings


def _file_tracker(run_ctx: RunContext, command: CallTool, tool: Tool) -> "FileTracker | None":
    if not any(isinstance(each, WriteTool) for each in (tool, *run_ctx.member(command.job).tools.values())):
        return None
    from chargehand.handlers.file_versions import FileTracker

    return FileTracker(run_ctx, command, tool)


def _number(text: str) -> float | int:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _as_output(tool: str, value: object, images: list[Image]) -> ToolOutput:
    text = value if isinstance(value, str) else encode(value)
    passages = () if images and has_only_names(text) else tuple(quotes.to_passages(tool, text, value))
    return ToolOutput(text or NO_OUTPUT, passages, images=tuple(images))
