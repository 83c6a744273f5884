"""The service as MCP tools."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from pydantic import Field

from chargehand.contracts.errors import ChargehandError, ConfigError, suggest
from chargehand.interop.bodies import Answer, Approval, Body, Submission, read
from chargehand.interop.feed import START, Place, milestone
from chargehand.interop.service import Decision, Service
from chargehand.interop.standing import MOVING, Standing
from chargehand.store.values import encode

BY = "mcp"
WAIT_SECONDS = 50.0
"""Many clients give a call up after a minute."""

Command = Callable[..., str]
"""Makes a `chargehand` command of these words, for a person to paste."""


class _Id(Body):
    id: str = Field(description="The run's id.")


class _Waits(Body):
    wait: float = Field(WAIT_SECONDS, ge=0, le=86_400, description="The most seconds to wait for the run to end.")


class _Run(_Waits, Submission):
    pass


class _Status(_Waits, _Id):
    pass


class _Respond(_Waits, Approval, _Id):
    request: str = Field(description="The id of one of the requests in the run's `waiting`.")
    decision: Decision
    value: Any = Field(None, description='What the request asks for, with the decision "answer".')


class Tools:
    def __init__(self, service: Service, command: Command, *, allow_answers: bool) -> None:
        """Unless it is told to `allow_answers`, the calling model can't answer what was meant for a person."""
        self.hung_up = False
        """The client has gone, so a call that is cancelled was not given up on purpose."""
        self._service, self._command, team = service, command, service.team
        about = f'Gives a goal to the team "{team.name}", and returns its result. {team.description}'.strip()
        self._tools: dict[str, tuple[type[Body], str]] = {
            "run": (_Run, f"{about}\nIf it is still running when the call returns, call `status`. Don't run it again."),
            "status": (_Status, "Waits for a run that has not ended, and returns its result or how it stands."),
            "cancel": (_Id, "Stops a run for good."),
        }
        if allow_answers:
            self._tools["respond"] = (_Respond, "Approves, denies or answers a request that a run waits for.")
        self.server: Server[Any] = Server(
            team.name, version=version("chargehand"), on_list_tools=self._list, on_call_tool=self._call
        )

    async def _list(self, context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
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

    async def _call(self, context: ServerRequestContext[Any], params: types.CallToolRequestParams) -> Any:
        try:
            if params.name not in self._tools:
                raise ConfigError(f"There is no tool {params.name[:80]!r}. {suggest(params.name[:80], self._tools)}")
            standing = await self._act(read(self._tools[params.name][0], params.arguments or {}), context)
        except ChargehandError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        failed = standing.status == "failed" or (standing.status == "cancelled" and params.name == "run")
        content: list[types.ContentBlock] = [types.TextContent(text=self._words(standing))]
        # Every task's output would fill the caller's context, which is what it has a team to avoid.
        plain = {name: each for name, each in standing.to_dict().items() if name not in ("tasks", "coverage")}
        return types.CallToolResult(content=content, structured_content=plain, is_error=failed)

    async def _act(self, call: Body, context: ServerRequestContext[Any]) -> Standing:
        if isinstance(call, _Run):
            return await self._run(call, context)
        assert isinstance(call, _Id)
        if not isinstance(call, _Waits):
            return await self._service.cancel(call.id, by=BY)
        after = Place((await self._service.find(call.id)).seq + 1, 0)
        if isinstance(call, _Respond):
            if (call.decision == "answer") != (call.value is not None):
                raise ConfigError('The decision "answer" needs a value, and the others take none.')
            if call.for_run and call.decision != "approve":
                raise ConfigError('for_run goes only with the decision "approve".')
            body = read(Answer, {"value": call.value, "note": call.note}) if call.decision == "answer" else call
            await self._service.respond(call.id, call.request, call.decision, body, by=BY)
        return await self._await(call.id, after, call.wait, context)

    async def _run(self, call: _Run, context: ServerRequestContext[Any]) -> Standing:
        submitting = asyncio.create_task(self._service.submit(call))
        try:
            id, _ = await asyncio.shield(submitting)
            return await self._await(id, START, call.wait, context)
        except asyncio.CancelledError:
            # The caller never learns the id, so no one else could stop the spending.
            if not (self.hung_up or self._service.carrier.stopping):
                _abandoned.add(task := asyncio.create_task(self._abandon(submitting)))
                task.add_done_callback(_abandoned.discard)
            raise

    async def _abandon(self, submitting: "asyncio.Task[tuple[str, bool]]") -> None:
        with suppress(ChargehandError):
            await self._service.cancel((await submitting)[0], by=BY)

    async def _await(self, id: str, after: Place, seconds: float, context: ServerRequestContext[Any]) -> Standing:
        told = 0
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), aclosing(self._service.follow(id, after, past_waits=False)) as updates:
                async for _, update in updates:
                    if words := milestone(update):
                        await context.session.report_progress(told := told + 1, message=words)
        return await self._service.show(id)

    def _words(self, standing: Standing) -> str:
        id, output, lines = standing.row.id, standing.result.output, [standing.account()]
        for request in standing.requests[:20]:
            lines += [f"{request.id} is about: {encode(request.detail)}"] if request.detail is not None else []
            lines += [f"{request.id} follows these calls: {encode(request.earlier)}"] if request.earlier else []
            if "respond" not in self._tools:
                how = ("--answer", "TEXT") if request.kind in ("question", "task") else ()
                lines.append(f"Only a person may answer it, with: {self._command('approve', id, request.id, *how)}")
        if standing.status in MOVING:
            lines.append("Call `status` with its id to wait for it.")
        elif standing.requests:
            lines.append("Call `respond`." if "respond" in self._tools else "Tell the user, and then call `status`.")
        elif standing.ended and output not in (None, {}):
            lines.insert(0, f"{output if isinstance(output, str) else encode(output)}\n")
        return "\n".join(lines)


_abandoned: set[asyncio.Task[None]] = set()
