"""Sends each command of the core to its handler, and turns however the handler ends into one event."""

from collections.abc import Awaitable, Callable
from typing import Any

from chargehand.agent.context import RunContext
from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.commands import CallFunction
from chargehand.contracts.errors import Failure, StoreError
from chargehand.contracts.events import CallEvent, CallFailed
from chargehand.contracts.policies import FIND_TOOL
from chargehand.handlers import batch, catalog, compensation, fanout, function, guardrails, turn
from chargehand.handlers.skills import SkillRun
from chargehand.handlers.tool import ToolRun
from chargehand.tools import Tool
from chargehand.tools.catalog import CatalogTool
from chargehand.tools.skills.context import SkillTool
from chargehand.tools.toolsmith import ToolsmithTool
from chargehand.tools.web.toolset import ProviderSearch


async def execute_command(run_ctx: RunContext, command: c.Call) -> CallEvent:
    """Carries out one command. Only a StoreError is raised: any other error becomes a `CallFailed`."""
    try:
        handler, context = _HANDLERS[type(command)], run_ctx if _is_for_model(command) else run_ctx.exact
        if command.job.workspace is not None and isinstance(command, c.CallModel):
            run_ctx.sessions.prepare(run_ctx.exact, command.job)
        if command.job.workspace is not None and command.job.workspace.snapshots:
            from chargehand.handlers.copies import execute_after_changes

            return await execute_after_changes(context, command, handler)
        return await handler(context, command)
    except StoreError:
        raise
    except Exception as error:  # Users' validators and models run here too. A fault in one costs only its call.
        message = run_ctx.redact_error(f"{type(error).__name__}: {error}")
        return CallFailed(command.job.task, command.call, Failure("error", message), unknown=True)


def _call_function(run_ctx: RunContext, command: CallFunction) -> Awaitable[e.CallEvent]:
    if command.job.worker not in run_ctx.runner.warm_pools:
        return function.call_function(run_ctx, command)
    if run_ctx.member(command.job).batch:
        return batch.call_in_batch(run_ctx, command)
    return function.call_warm_instance(run_ctx, command)


def _call_tool(run_ctx: RunContext, command: c.CallTool) -> Awaitable[CallEvent]:
    handler = _TOOL_HANDLERS.get(type(run_ctx.member(command.job).tool(command.tool)))
    return handler(run_ctx, command) if handler else ToolRun(run_ctx, command).run()


def _call_toolsmith(run_ctx: RunContext, command: c.CallTool) -> Awaitable[CallEvent]:
    from chargehand.handlers.made_tools import MadeToolCall

    return catalog.find_tools(run_ctx, command) if command.tool == FIND_TOOL else MadeToolCall(run_ctx, command).run()


def _search_web(run_ctx: RunContext, command: c.CallTool) -> Awaitable[CallEvent]:
    from chargehand.handlers.search import SearchRun

    return SearchRun(run_ctx, command).run()


def _route(run_ctx: RunContext, command: c.Route) -> Awaitable[CallEvent]:
    from chargehand.handlers.routing import route  # It brings in the planner, which many runs do without.

    return route(run_ctx, command)


_HANDLERS: dict[type[c.Call], Callable[[RunContext, Any], Awaitable[CallEvent]]] = {
    c.BuildPrompt: turn.build_prompt,
    c.CallModel: turn.call_model,
    c.CallTool: _call_tool,
    c.CallFunction: _call_function,
    c.RunCheck: guardrails.check,
    c.Expand: fanout.expand,
    c.Route: _route,
    c.Compensate: compensation.compensate,
}
_TOOL_HANDLERS: dict[type[Tool], Callable[[RunContext, c.CallTool], Awaitable[CallEvent]]] = {
    CatalogTool: catalog.find_tools,  # Its `use_tool` has by now become a call to the tool that it names.
    ToolsmithTool: _call_toolsmith,
    SkillTool: lambda run_ctx, command: SkillRun(run_ctx, command).run(),
    ProviderSearch: _search_web,
}
"""The kinds of tool for which calling their function is not enough."""


def _is_for_model(command: c.Call) -> bool:
    """Whether a command's values reach a model, and so are read redacted. Code gets them as they were stored."""
    return isinstance(command, c.BuildPrompt | c.CallModel) or (
        isinstance(command, c.RunCheck) and command.point is None
    )
