"""Lists the items of a `for_each`."""

import asyncio
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.commands import Expand
from chargehand.contracts.errors import Failure
from chargehand.contracts.values import Bundle
from chargehand.steps.desk import Desk
from chargehand.steps.shapes import Invalid
from chargehand.steps.wording import compact, preview
from chargehand.tools.folder import list_paths


async def expand(desk: Desk, command: Expand) -> e.CallEvent:
    job = command.job
    try:
        items = await _items(desk, command)
        if len(items) > command.most:
            message = (
                f"{len(items):,} items are more than the run's {command.most:,} tasks. `max_tasks` sets the limit."
            )
            raise Invalid(message, "max_tasks")
    except Invalid as error:
        return e.CallFailed(job.task, command.call, Failure(error.kind, str(error)))
    return e.Expanded(job.task, command.call, tuple(desk.values.put(item) for item in items))


async def _items(desk: Desk, command: Expand) -> list[Any]:
    job, spread = command.job, command.spread
    if spread.over == "files":
        folder = desk.crew.folder_of(desk.member(job))
        if folder is None or not folder.is_dir():
            raise Invalid(f"for_each: there is no folder {folder}.", "for_each")
        return await asyncio.to_thread(list_paths, folder, desk.scope(job))
    source = job.results[spread.source]
    name, output = ".".join((spread.source, *spread.field)), desk.values.get(source)
    if isinstance(source, Bundle) and source.keys is None:
        # A field of a fanned-out task is the lists of all its items, end to end.
        return [item for each in output if each is not None for item in _list_at(each, spread.field, name)]
    return _list_at(output, spread.field, name)


def _list_at(output: Any, field: tuple[str, ...], name: str) -> list[Any]:
    value = output
    for key in field:
        value = value.get(key) if isinstance(value, dict) else None
    if not isinstance(value, list):
        raise Invalid(f'for_each: "{name}" is not a list in {preview(compact(output), 200)}', "for_each")
    return value
