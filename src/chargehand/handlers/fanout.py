"""Handles `Expand`: lists the items of a `for_each`."""

import asyncio
from pathlib import Path
from typing import Any

from chargehand.agent.context import RunContext
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import compact_json, preview
from chargehand.contracts import events as e
from chargehand.contracts.commands import Expand, Job
from chargehand.contracts.errors import Failure
from chargehand.contracts.plans import Bundle
from chargehand.handlers.tool import listing
from chargehand.workspace.paging import all_hidden
from chargehand.workspace.scope import ScopedTree, Survey


async def expand(run_ctx: RunContext, command: Expand) -> e.CallEvent:
    """Stores each item of a fan-out: the files in scope, or the entries of a list in an earlier result."""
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
    job, fan_out = command.job, command.spread
    source = job.results[fan_out.source]
    name, output = ".".join((fan_out.source, *fan_out.field)), run_ctx.values.get(source)
    if isinstance(source, Bundle) and source.keys is None:
        # A field of a fanned-out task is the lists of all its items, end to end.
        return [item for each in output if each is not None for item in _list_at(run_ctx, each, fan_out.field, name)]
    return _list_at(run_ctx, output, fan_out.field, name)


def _list_at(run_ctx: RunContext, output: Any, field: tuple[str, ...], name: str) -> list[Any]:
    value = output
    for key in field:
        value = value.get(key) if isinstance(value, dict) else None
    if not isinstance(value, list):
        shown = preview(run_ctx.values.redact(compact_json(output)), 200)
        raise InvalidValue(f'for_each: "{name}" is not a list in {shown}', "for_each")
    return value
