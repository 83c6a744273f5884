"""The service as MCP tools, and their transport over copies of the standard streams that no worker can reach."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any, BinaryIO

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from pydantic import Field

from chargehand.contracts.errors import ChargehandError, ConfigError, suggest
from chargehand.contracts.results import Waiting
from chargehand.process.inline import in_thread
from chargehand.server.bodies import Answer, Approval, Body, Submission, parse_body
from chargehand.server.feed import START, FeedCursor, progress_line
from chargehand.server.service import ACTIVE_STATUSES, Decision, ServedRun, Service
from chargehand.store.blobs import encode
from chargehand.team.supervisor import Supervisor
from chargehand.trace.result import describe_earlier

BY = "mcp"
WAIT_SECONDS = 50.0
"""The default wait of a tool call, since many clients give a call up after a minute."""
Context = ServerRequestContext[Any, Any]
SHUTDOWN_SECONDS = 0.2
_ANSWER_LINES = {"answer.delta": "answer: {}", "answer.reset": "answer withdrawn"}
"""MCP has no partial results, so the answer is streamed as progress."""


class _RunIdArgs(Body):
    id: str = Field(description="The run's id.")


class _WaitArgs(Body):
    wait: float = Field(WAIT_SECONDS, ge=0, le=86_400, description="The most seconds to wait for the run to end.")


class _RunArgs(_WaitArgs, Submission):
    pass


class _StatusArgs(_WaitArgs, _RunIdArgs):
    pass


class _RespondArgs(_WaitArgs, Approval, _RunIdArgs):
    request: str = Field(description="The id of one of the requests in the run's `waiting`.")
    decision: Decision
    value: Any = Field(None, description='What the request asks for, with the decision "answer".')


class RunTools:
    """The MCP tools `run`, `status`, `cancel` and, if allowed, `respond`."""

    def __init__(
        self,
        service_of: Callable[[Any], Service],
        team: Supervisor,
        how_to_answer: Callable[[str, Waiting], str],
        *,
        allow_answers: bool,
    ) -> None:
        """`service_of` gives the service that a request's caller may use.

        Without `allow_answers`, the calling model can't answer a request that was meant for a person, and is told what
        `how_to_answer` returns for the run's id and the request.
        """
        self.disconnected = False
        """True once the client has gone, so that a cancelled call was not given up on purpose."""
        self._service_of, self._how_to_answer = service_of, how_to_answer
        about = f'Gives a goal to the team "{team.name}", and returns its result. {team.description}'.strip()
        self._tools: dict[str, tuple[type[Body], str]] = {
            "run": (
                _RunArgs,
                f"{about}\nIf it is still running when the call returns, call `status`. Don't run it again.",
            ),
            "status": (_StatusArgs, "Waits for a run that has not ended, and returns its result or how it stands."),
            "cancel": (_RunIdArgs, "Stops a run for good."),
        }
        if allow_answers:
            self._tools["respond"] = (_RespondArgs, "Approves, denies or answers a request that a run waits for.")
        self.server: Server[Any] = Server(
            team.name, version=version("chargehand"), on_list_tools=self._list, on_call_tool=self._call
        )

    async def _list(self, context: Context, params: object) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=name,
                description=description,
                input_schema=kind.model_json_schema() | {"title": name},
                annotations=types.ToolAnnotations(read_only_hint=name == "status"),
            )
            for name, (kind, description) in self._tools.items()
        ]
        return types.ListToolsResult(tools=tools)

    async def _call(self, context: Context, params: types.CallToolRequestParams) -> Any:
        try:
            if params.name not in self._tools:
                raise ConfigError(f"There is no tool {params.name[:80]!r}. {suggest(params.name[:80], self._tools)}")
            served_run = await self._dispatch(parse_body(self._tools[params.name][0], params.arguments or {}), context)
        except ChargehandError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        failed = served_run.status == "failed" or (served_run.status == "cancelled" and params.name == "run")
        failed |= served_run.result.declined
        content: list[types.ContentBlock] = [types.TextContent(text=self._describe(served_run))]
        # Every task's output would fill the caller's context, which is what it has a team to avoid.
        plain = {name: each for name, each in served_run.to_dict().items() if name not in ("tasks", "coverage")}
        return types.CallToolResult(content=content, structured_content=plain, is_error=failed)

    async def _dispatch(self, call: Body, context: Context) -> ServedRun:
        if isinstance(call, _RunArgs):
            return await self._run(call, context)
        assert isinstance(call, _RunIdArgs)
        service = self._service_of(context)
        if not isinstance(call, _WaitArgs):
            return await service.cancel(call.id, by=BY)
        after = FeedCursor((await service.find(call.id)).seq + 1, 0)
        if isinstance(call, _RespondArgs):
            if (call.decision == "answer") != (call.value is not None):
                raise ConfigError('The decision "answer" needs a value, and the others take none.')
            if call.for_run and call.decision != "approve":
                raise ConfigError('for_run goes only with the decision "approve".')
            body = parse_body(Answer, {"value": call.value, "note": call.note}) if call.decision == "answer" else call
            await service.respond(call.id, call.request, call.decision, body, by=BY)
        return await self._wait_for(call.id, after, call.wait, context)

    async def _run(self, call: _RunArgs, context: Context) -> ServedRun:
        service = self._service_of(context)
        submitting = asyncio.create_task(service.submit(call))
        try:
            id, _ = await asyncio.shield(submitting)
            return await self._wait_for(id, START, call.wait, context)
        except asyncio.CancelledError:
            # The caller never learns the id, so no one else could stop the spending.
            if not self.disconnected:
                service.abandon(submitting, by=BY)
            raise

    async def _wait_for(self, id: str, after: FeedCursor, seconds: float, context: Context) -> ServedRun:
        service, count = self._service_of(context), 0
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), aclosing(service.follow(id, after, past_waits=False)) as updates:
                async for _, update in updates:
                    if line := _ANSWER_LINES.get(update.kind, "").format(update.text) or progress_line(update):
                        await context.session.report_progress(count := count + 1, message=line)
        return await service.show(id)

    def _describe(self, served_run: ServedRun) -> str:
        """The text of a tool's result: the run's output or state, and what the calling model should do next."""
        id, output, lines = served_run.row.id, served_run.result.output, [served_run.summary()]
        for request in served_run.requests[:20]:
            lines += [f"{request.id} is about: {encode(request.detail)}"] if request.detail is not None else []
            lines += (f"{request.id}: {line}" for line in describe_earlier(request))
            if "respond" not in self._tools:
                lines.append(f"Only a person may answer it, with: {self._how_to_answer(id, request)}")
        if served_run.status in ACTIVE_STATUSES:
            lines.append("Call `status` with its id to wait for it.")
        elif served_run.requests:
            lines.append("Call `respond`." if "respond" in self._tools else "Tell the user, and then call `status`.")
        elif served_run.ended and output not in (None, {}):
            lines.insert(0, f"{output if isinstance(output, str) else encode(output)}\n")
        return "\n".join(lines)


def take_stdin() -> BinaryIO:
    """Returns a private copy of standard input, and points the original at nothing. Call it before user code loads."""
    private = os.fdopen(os.dup(0), "rb", closefd=False)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return private


@asynccontextmanager
async def serve_mcp(
    tools: RunTools, stdin: BinaryIO, write: Callable[[str], None]
) -> AsyncIterator["asyncio.Task[None]"]:
    """Serves MCP for as long as the block lasts. The yielded task ends when the client closes its end."""

    async def lines() -> AsyncIterator[str]:
        while line := await in_thread(stdin.readline):
            if line.strip():
                yield line.decode("utf-8-sig", "replace")
        tools.disconnected = True

    async def serve() -> None:
        # The SDK's own reader waits in a thread that nothing can stop, which would hold up a SIGTERM.
        streams: tuple[Any, Any] = (lines(), _Writer(write))
        async with stdio_server(*streams) as (reading, writing):
            await tools.server.run(reading, writing, tools.server.create_initialization_options())

    serving = asyncio.create_task(serve())
    try:
        yield serving
    finally:
        await asyncio.wait([serving], timeout=SHUTDOWN_SECONDS)
        serving.cancel()
        with suppress(asyncio.CancelledError):
            await serving


class _Writer:
    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write

    async def write(self, text: str) -> None:
        with suppress(BrokenPipeError):  # The client has gone, and its other end will say so.
            await in_thread(partial(self._write, text))

    async def flush(self) -> None:
        """Nothing is buffered."""
