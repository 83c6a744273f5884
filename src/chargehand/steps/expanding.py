"""Lists the items of a `for_each`."""

import asyncio
from pathlib import Path
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.commands import Expand, Job
from chargehand.contracts.errors import Failure
from chargehand.contracts.values import Bundle
from chargehand.steps.desk import Desk
from chargehand.steps.listing import listing
from chargehand.steps.shapes import Invalid
from chargehand.steps.wording import compact, preview
from chargehand.tools.folder.notices import all_hidden
from chargehand.tools.folder.tree import Survey, Tree


async def expand(desk: Desk, command: Expand) -> e.CallEvent:
    job = command.job
    try:
        folder, found = await _files(desk, job) if command.spread.over == "files" else (None, Survey([], []))
        items = found.paths if folder else _items(desk, command)
        if len(items) > command.most:
            message = (
                f"{len(items):,} items are more than the run's {command.most:,} tasks. `max_tasks` sets the limit."
            )
            raise Invalid(message, "max_tasks")
    except Invalid as error:
        return e.CallFailed(job.task, command.call, Failure(error.kind, desk.tellable(str(error))))
    refs = tuple(desk.values.put(item) for item in items)
    if not found.left_out:
        return e.Expanded(job.task, command.call, refs)
    # The items are not listed as files to open, since nothing sees what a function does with its path.
    left_out = desk.values.put(listing([], found.left_out))
    return e.Expanded(job.task, command.call, refs, folder=str(folder), listing=left_out, unreadable=found.unreadable)


async def _files(desk: Desk, job: Job) -> tuple[Path, Survey]:
    folder, scope = desk.crew.folder_of(desk.member(job)), desk.scope(job)
    if folder is None or not folder.is_dir():
        raise Invalid(f"for_each: there is no folder {folder}.", "for_each")
    found = await asyncio.to_thread(lambda: Tree(folder, scope).survey())
    if not found.entries and (hidden := found.hidden_files):
        raise Invalid(f"for_each: {all_hidden(hidden)} Name them in the task's `scope`.", "for_each")
    return folder, found


def _items(desk: Desk, command: Expand) -> list[Any]:
    job, spread = command.job, command.spread
    source = job.results[spread.source]
    name, output = ".".join((spread.source, *spread.field)), desk.values.get(source)
    if isinstance(source, Bundle) and source.keys is None:
        # A field of a fanned-out task is the lists of all its items, end to end.
        return [item for each in output if each is not None for item in _list_at(desk, each, spread.field, name)]
    return _list_at(desk, output, spread.field, name)


def _list_at(desk: Desk, output: Any, field: tuple[str, ...], name: str) -> list[Any]:
    value = output
    for key in field:
        value = value.get(key) if isinstance(value, dict) else None
    if not isinstance(value, list):
        shown = preview(desk.values.redact(compact(output)), 200)
        raise Invalid(f'for_each: "{name}" is not a list in {shown}', "for_each")
    return value
