"""Carries out one command, and turns however it ends into one event.

Lists the items of a `for_each`.

Runs the compensation of a tool call or of a task.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from chargehand.agent.context import RunContext
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import compact_json, preview
from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.commands import CallFunction, Compensate, Expand, Job
from chargehand.contracts.errors import ChargehandError, ConfigError, Failure, StoreError
from chargehand.contracts.events import CallEvent, CallFailed
from chargehand.contracts.plans import Bundle, digest
from chargehand.handlers import batch, function, guardrails, tool, turn
from chargehand.handlers.function import _call_instance, call_failed, run_code, task_of
from chargehand.handlers.tool import context_of, listing
from chargehand.store.compensations import Undos
from chargehand.workspace.paging import all_hidden
from chargehand.workspace.scope import ScopedTree, Survey

POLL_SECONDS = 0.05


async def expand(run_ctx: RunContext, command: Expand) -> e.CallEvent:
    job = command.job
    try:
        folder, found = await _files(run_ctx, job) if command.spread.over == "files" else (None, Survey([], []))
        items = found.paths if folder else _items(run_ctx, command)
        if len(items) > command.most:
            message = (
                f"{len(items):,} items are more than the run's {command.most:,} tasks. `max_tasks` sets the limit."
            )
            raise InvalidValue(message, "max_tasks")
    except InvalidValue as error:
        return e.CallFailed(job.task, command.call, Failure(error.kind, run_ctx.redact_error(str(error))))
    refs = tuple(run_ctx.values.put(item) for item in items)
    if not found.left_out:
        return e.ItemsListed(job.task, command.call, refs)
    # The items are not listed as files to open, since nothing sees what a function does with its path.
    left_out = run_ctx.values.put(listing([], found.left_out))
    return e.ItemsListed(
        job.task, command.call, refs, folder=str(folder), listing=left_out, unreadable=found.unreadable
    )


async def _files(run_ctx: RunContext, job: Job) -> tuple[Path, Survey]:
    folder, scope = run_ctx.compiled.folder_of(run_ctx.member(job)), run_ctx.scope(job)
    if folder is None or not folder.is_dir():
        raise InvalidValue(f"for_each: there is no folder {folder}.", "for_each")
    found = await asyncio.to_thread(lambda: ScopedTree(folder, scope).survey())
    if not found.entries and (hidden := found.hidden_files):
        raise InvalidValue(f"for_each: {all_hidden(hidden)} Name them in the task's `scope`.", "for_each")
    return folder, found


def _items(run_ctx: RunContext, command: Expand) -> list[Any]:
    job, spread = command.job, command.spread
    source = job.results[spread.source]
    name, output = ".".join((spread.source, *spread.field)), run_ctx.values.get(source)
    if isinstance(source, Bundle) and source.keys is None:
        # A field of a fanned-out task is the lists of all its items, end to end.
        return [item for each in output if each is not None for item in _list_at(run_ctx, each, spread.field, name)]
    return _list_at(run_ctx, output, spread.field, name)


def _list_at(run_ctx: RunContext, output: Any, field: tuple[str, ...], name: str) -> list[Any]:
    value = output
    for key in field:
        value = value.get(key) if isinstance(value, dict) else None
    if not isinstance(value, list):
        shown = preview(run_ctx.values.redact(compact_json(output)), 200)
        raise InvalidValue(f'for_each: "{name}" is not a list in {shown}', "for_each")
    return value


async def undo(run_ctx: RunContext, command: Compensate) -> e.CallEvent:
    """Of a run and its forks, only the one that claims a deed undoes it, and it tells the others."""
    undos, task = Undos(run_ctx.values.database, run_ctx.values.run), command.job.task
    if not undos.shared:
        return await _compensate(run_ctx, command)
    while (claim := undos.claim(command.compensation, insist=command.again)) and claim.status == "running":
        await asyncio.sleep(POLL_SECONDS)
    event: e.CallEvent | None = None
    if claim is None:
        try:
            event = await _compensate(run_ctx, command)
        finally:
            undos.close(command.compensation, "done" if isinstance(event, e.CompensationReturned) else "failed")
    elif claim.status == "done":
        event = e.CompensationReturned(task, command.call, claim.run)
    else:
        message = f'Run "{claim.run}", which shares this effect, began to undo it and may or may not have done so.'
        event = e.CallFailed(task, command.call, Failure("error", message))
    if command.last or not isinstance(event, e.CompensationReturned):
        undos.deliver()
    return event


async def _compensate(run_ctx: RunContext, command: Compensate) -> e.CallEvent:
    """A tool's compensation gets its result and then its arguments. A task's gets the task and its output."""
    job, member = command.job, run_ctx.member(command.job)
    try:
        holder = member.tool(command.tool) if command.tool else member
        if holder.undo is None:
            raise ConfigError("The team no longer declares this compensation.")
        result = _result(run_ctx, command)
        if command.tool and command.arguments:
            key = digest(job.key, f"undo {command.tool}", command.arguments)
            context = replace(context_of(run_ctx, job, member.tool(command.tool), ""), key=key)
            arguments = member.tool(command.tool).bind(run_ctx.values.raw(command.arguments).decode(), context)
            await run_code(run_ctx, command, holder.undo, (result,), arguments, thread=holder.thread)
        else:
            await run_code(run_ctx, command, holder.undo, (task_of(run_ctx, job), result), {}, thread=holder.thread)
    except StoreError:
        raise
    except ChargehandError as error:
        return call_failed(run_ctx, command, error)
    return e.CompensationReturned(job.task, command.call)


def _result(run_ctx: RunContext, command: Compensate) -> Any:
    if command.tool and command.result is None:
        cause = "it was too large to keep, or could not be pickled"
    else:
        try:
            return run_ctx.values.whole(command.result)
        except ValueError as error:
            cause = str(error)
    raise ConfigError(f"Its undo can't be given the call's result, as {cause}. Undo it by hand.")


def dispatch_function(run_ctx: RunContext, command: CallFunction) -> Awaitable[e.CallEvent]:
    if command.job.worker not in run_ctx.runner.warm_pools:
        return function.call_function(run_ctx, command)
    if run_ctx.member(command.job).batch:
        return batch.call_function(run_ctx, command)
    return _call_instance(run_ctx, command)


def _route(run_ctx: RunContext, command: c.Route) -> Awaitable[CallEvent]:
    from chargehand.handlers.routing import route  # It brings in the planner, which many runs do without.

    return route(run_ctx, command)


_STEPS: dict[type[c.Call], Callable[[RunContext, Any], Awaitable[CallEvent]]] = {
    c.BuildPrompt: turn.build_prompt,
    c.CallModel: turn.call_model,
    c.CallTool: tool.call_tool,
    c.CallFunction: dispatch_function,
    c.RunCheck: guardrails.check,
    c.Expand: expand,
    c.Route: _route,
    c.Compensate: undo,
}


async def execute_command(run_ctx: RunContext, command: c.Call) -> CallEvent:
    try:
        return await _STEPS[type(command)](run_ctx if _is_for_model(command) else run_ctx.exact, command)
    except StoreError:
        raise
    except Exception as error:  # Users' validators and models run here too. A fault in one costs only its call.
        message = run_ctx.redact_error(f"{type(error).__name__}: {error}")
        return CallFailed(command.job.task, command.call, Failure("error", message), unknown=True)


def _is_for_model(command: c.Call) -> bool:
    """Such a step reads values redacted. Any other hands them to code, which gets them as they were put."""
    return isinstance(command, c.BuildPrompt | c.CallModel) or (
        isinstance(command, c.RunCheck) and command.point is None
    )
