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
from chargehand.contracts.messages import Attachment, FileVersion, Message
from chargehand.contracts.plans import Ref, digest
from chargehand.contracts.policies import MAKE_TOOL, PEER_TOOL, requested_tool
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
from chargehand.handlers import peers
from chargehand.handlers.function import call_failed, describe_error, run_code
from chargehand.handlers.images import has_only_names, store_images, take_images
from chargehand.process.errors import ProcessCrashed, UserCodeError
from chargehand.store.blobs import BlobStore, encode
from chargehand.tools import Tool
from chargehand.tools.filesystem import WriteTool
from chargehand.tools.json_text import decode_json_text
from chargehand.tools.skills.rules import check_call
from chargehand.workspace.paging import is_unreadable, unreadable_notice
from chargehand.workspace.scope import ScopedTree

if TYPE_CHECKING:
    from chargehand.handlers.file_versions import FileTracker

NO_OUTPUT = "(no output)"


class ToolRun:
    """One call of a tool's function. A kind of tool that needs more has a subclass, which `dispatch.py` names."""

    def __init__(self, run_ctx: RunContext, command: CallTool) -> None:
        self.run_ctx, self.command = run_ctx, command
        self.member = run_ctx.member(command.job)
        self.tool = self.member.tool(command.tool)
        self._profile = run_ctx.compiled.models[command.model].profile
        self._files = _file_tracker(run_ctx, command, self.tool)
        self._from_outside = False

    async def run(self) -> e.CallEvent:
        """The result and a session's checkpoint are one event, so that the journal has both or neither."""
        if self.tool.environment is None:
            return await self._call(None)
        event = None
        try:
            async with self.run_ctx.sessions.use(self.run_ctx, self.command, self.tool.environment) as current:
                event = await self._call(current.session)
        except ToolError as error:
            if event is not None:
                raise
            cause = self.run_ctx.redact_error(str(error))  # From `open`, so the tool did nothing.
            return self._event(Message("tool", error_result(cause)), ending="refused", refusal=cause)
        return structs.replace(event, environment=current.state) if isinstance(event, e.ToolReturned) else event

    def tool_context(self, context: ToolContext) -> ToolContext:
        """What the tool's function is told."""
        return self._files.context(context) if self._files else context

    async def invoke(self, arguments: dict[str, Any], context: ToolContext) -> Any:
        """What the tool returns. A made tool's code can't read a notice as a model does, so it gets an error."""
        function = self.tool.data_function if context.for_code else self.tool.function
        value = await run_code(self.run_ctx, self.command, function, (), arguments, thread=self.tool.thread)
        if context.for_code and isinstance(value, ToolOutput) and is_unreadable(value):
            return structs.replace(value, text=error_result(value.text))
        return value

    def event_fields(self, value: Any) -> dict[str, Any]:
        """What the journal records of the call beside its result, as fields of `ToolReturned`."""
        return {"write": self._files.write if self._files else None}

    async def _call(self, session: Any) -> e.CallEvent:
        run_ctx, command, job, files = self.run_ctx, self.command, self.command.job, self._files
        context = context_of(run_ctx, job, self.tool, command.arguments, self._profile.style, session)
        context = replace(context, for_code=True) if command.for_code else context
        try:
            arguments = self.tool.bind(run_ctx.values.raw(command.arguments).decode(), self.tool_context(context))
            _check_skills(run_ctx, job, command.tool, arguments)
            if files:
                await asyncio.to_thread(files.snapshot, arguments, context)
            if command.tool == PEER_TOOL and self.member.peers:
                request = peers.request_of(run_ctx, job, arguments["peer"], {"objective": arguments["request"]})
                if (reply := peers.reply_to(job, request)) is None:
                    return e.HelpNeeded(job.task, command.call, (request,))
                value, self._from_outside = peers.as_result(run_ctx, request, reply), reply.untrusted
            else:
                value = await self.invoke(arguments, context)
            written = files.written(value) if files else ()
        except ProcessCrashed as error:
            return call_failed(run_ctx, command, error)
        except StoreError:
            raise
        except ChargehandError as error:
            return self._failed(error)
        if isinstance(value, OutcomeUnknown):
            failure = Failure("error", run_ctx.redact_error(value.cause))
            return e.CallFailed(job.task, command.call, failure, unknown=True)
        return self._followed_up(value) if isinstance(value, FollowUp) else await self._returned(value, written)

    def _failed(self, error: ChargehandError) -> e.ToolReturned:
        cause, refused = self.run_ctx.redact_error(describe_error(error)), isinstance(error, ToolError | ConfigError)
        untrusted, missing = self.tool.trusted is False and not refused, self._files.missing() if self._files else ()
        message = Message("tool", error_result(cause), untrusted=untrusted, versions=missing)
        ending, fields = "refused" if refused else "raised", self.event_fields(None)
        if isinstance(error, UserCodeError) and error.traceback:
            fields["traceback"] = self.run_ctx.values.put(error.traceback)
        return self._event(message, ending=ending, refusal=cause * refused, **fields)

    def _followed_up(self, follow_up: FollowUp) -> e.ToolReturned:
        arguments = checked_arguments(self.run_ctx, self.command.job, follow_up.tool, json.dumps(follow_up.arguments))
        reason, change = map(self.run_ctx.values.redact, (follow_up.approval_reason, follow_up.change))
        use = ToolUse("", follow_up.tool, arguments, approval_reason=reason, change=change)
        return self._event(Message("tool", follow_up.summary, untrusted=True), follow_up=use)

    async def _returned(self, value: Any, versions: tuple[FileVersion, ...]) -> e.ToolReturned:
        run_ctx, command, tool, undo_result = self.run_ctx, self.command, self.tool, None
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
        if self._files:
            versions, output = versions or self._files.read(output), self._files.shown(output)
        message = structs.replace(self._message(value, output), versions=versions, attachments=attachments)
        try:
            result = run_ctx.values.put(message)
        except ValueError as error:
            cause = (
                f'Tool "{tool.name}" ran, but its result of {len(output.text) // 10**6} MB is too large to keep: with '
                f"what is quoted from it, {error}. Have it return less, or write a file and return the path."
            )
            return self._event(Message("tool", error_result(cause)), ending="raised", value=undo_result, oversized=True)
        return e.ToolReturned(
            command.job.task,
            command.call,
            result,
            result_size(run_ctx, command.job, run_ctx.values.typed(result, Message), self._profile.style),
            "returned",
            undo_result,
            output.unreadable,
            tuple(ShownPage(each.path) for each in output.shown) if message.page_size else output.shown,
            wordless=tool.trusted is None and isinstance(value, bool | int | float | None),
            **self.event_fields(value),
        )

    def _message(self, value: Any, output: ToolOutput) -> Message:
        tool, for_code = self.tool, self.command.for_code
        # A message's role marks any result as data. Text from outside, which may pose as something else, is fenced too.
        fenced = self._from_outside or tool.trusted is False or (tool.taints and isinstance(value, ToolOutput))
        # The role of a `read_first` worker cuts a document's pages to size itself.
        whole = for_code or (self.member.read_first and tool.name in FOLDER_TOOLS)
        return Message(
            "tool",
            output.text,
            passages=output.passages,
            untrusted=fenced,
            is_json=MAKE_TOOL in self.member.tools and not isinstance(value, str | ToolOutput),
            page_size=size if len(output.text) > (size := page_size(self._profile, output.text)) and not whole else 0,
            unread=unreadable_notice(output.unreadable, style=STANDARD) if for_code else "",
        )

    def _event(self, message: Message, **fields: Any) -> e.ToolReturned:
        result = self.run_ctx.values.put(message)
        return e.ToolReturned(self.command.job.task, self.command.call, result, size_of(message), **fields)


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
    _check_skills(run_ctx, job, name, tool.bind(arguments, context_of(run_ctx, job, tool, "")))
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


def _check_skills(run_ctx: RunContext, job: Job, name: str, arguments: dict[str, Any]) -> None:
    """Raises ToolError unless the loaded skills allow the call. A fallback counts as the tool that it replaces."""
    member = run_ctx.member(job)
    if job.skills:
        check_call(job.skills, member.tool(requested_tool(name)), arguments, run_ctx.compiled.folder or member.folder)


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
