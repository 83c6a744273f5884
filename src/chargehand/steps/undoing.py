"""Runs the compensation of a tool call or of a task."""

import asyncio
from dataclasses import replace
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.commands import Undo
from chargehand.contracts.errors import ChargehandError, ConfigError, Failure, StoreError
from chargehand.contracts.values import digest
from chargehand.steps.calls import failed, run_code, task_of
from chargehand.steps.desk import Desk
from chargehand.steps.tool_calls import context_of
from chargehand.store.undos import Undos

POLL_SECONDS = 0.05


async def undo(desk: Desk, command: Undo) -> e.CallEvent:
    """Of a run and its forks, only the one that claims a deed undoes it, and it tells the others."""
    undos, task = Undos(desk.values.database, desk.values.run), command.job.task
    if not undos.shared:
        return await _compensate(desk, command)
    while (claim := undos.claim(command.deed, insist=command.again)) and claim.status == "running":
        await asyncio.sleep(POLL_SECONDS)
    event: e.CallEvent | None = None
    if claim is None:
        try:
            event = await _compensate(desk, command)
        finally:
            undos.close(command.deed, "done" if isinstance(event, e.Undone) else "failed")
    elif claim.status == "done":
        event = e.Undone(task, command.call, claim.run)
    else:
        message = f'Run "{claim.run}", which shares this effect, began to undo it and may or may not have done so.'
        event = e.CallFailed(task, command.call, Failure("error", message))
    if command.last or not isinstance(event, e.Undone):
        undos.deliver()
    return event


async def _compensate(desk: Desk, command: Undo) -> e.CallEvent:
    """A tool's compensation gets its result and then its arguments. A task's gets the task and its output."""
    job, member = command.job, desk.member(command.job)
    try:
        holder = member.tool(command.tool) if command.tool else member
        if holder.undo is None:
            raise ConfigError("The team no longer declares this compensation.")
        result = _result(desk, command)
        if command.tool and command.arguments:
            key = digest(job.key, f"undo {command.tool}", command.arguments)
            context = replace(context_of(desk, job, member.tool(command.tool), "", small=False), key=key)
            arguments = member.tool(command.tool).bind(desk.values.raw(command.arguments).decode(), context)
            await run_code(desk, command, holder.undo, (result,), arguments, thread=holder.thread)
        else:
            await run_code(desk, command, holder.undo, (task_of(desk, job), result), {}, thread=holder.thread)
    except StoreError:
        raise
    except ChargehandError as error:
        return failed(desk, command, error)
    return e.Undone(job.task, command.call)


def _result(desk: Desk, command: Undo) -> Any:
    if command.tool and command.result is None:
        cause = "it was too large to keep, or could not be pickled"
    else:
        try:
            return desk.values.whole(command.result)
        except ValueError as error:
            cause = str(error)
    raise ConfigError(f"Its undo can't be given the call's result, as {cause}. Undo it by hand.")
