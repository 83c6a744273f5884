"""Handles `Compensate`: runs the `undo` of a tool call or of a task during a rollback."""

import asyncio
from dataclasses import replace
from typing import Any

from chargehand.agent.context import RunContext
from chargehand.contracts import events as e
from chargehand.contracts.commands import Compensate
from chargehand.contracts.errors import ChargehandError, ConfigError, Failure, StoreError
from chargehand.contracts.plans import digest
from chargehand.handlers.function import call_failed, run_code, task_of
from chargehand.handlers.tool import context_of
from chargehand.store.compensations import Undos

_POLL_SECONDS = 0.05


async def compensate(run_ctx: RunContext, command: Compensate) -> e.CallEvent:
    """Runs an undo once. Of a run and its forks, only the run that claims an effect undoes it, and tells the others."""
    undos, task = Undos(run_ctx.values.database, run_ctx.values.run), command.job.task
    if not undos.shared:
        return await _run_undo(run_ctx, command)
    while (claim := undos.claim(command.compensation, insist=command.again)) and claim.status == "running":
        await asyncio.sleep(_POLL_SECONDS)
    event: e.CallEvent | None = None
    if claim is None:
        try:
            event = await _run_undo(run_ctx, command)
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


async def _run_undo(run_ctx: RunContext, command: Compensate) -> e.CallEvent:
    """A tool's undo gets the call's result and then its arguments. A task's undo gets the task and its output."""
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
