"""Runs the compensation of a tool call or of a task."""

from dataclasses import replace

from chargehand.contracts import events as e
from chargehand.contracts.commands import Undo
from chargehand.contracts.errors import ChargehandError, ConfigError, StoreError
from chargehand.contracts.values import digest
from chargehand.steps.calls import failed, run_code, task_of
from chargehand.steps.desk import Desk
from chargehand.steps.tool_calls import context_of


async def undo(desk: Desk, command: Undo) -> e.CallEvent:
    """A tool's compensation gets its result and then its arguments. A task's gets the task and its output."""
    job, member, result = command.job, desk.member(command.job), desk.values.get(command.result)
    try:
        holder = member.tool(command.tool) if command.tool else member
        if holder.undo is None:
            raise ConfigError("The team no longer declares this compensation.")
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
