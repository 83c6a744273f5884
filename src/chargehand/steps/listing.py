"""Notes which files a task could have read, so that the result can name those that nobody opened."""

import asyncio
from typing import Any

from chargehand.contracts.commands import Job
from chargehand.contracts.values import Ref
from chargehand.steps.desk import Desk
from chargehand.steps.working import FOLDER_TOOLS
from chargehand.tools.folder.tree import Tree


def listing(paths: list[str], left_out: list[str]) -> Any:
    """The value that a journal holds for the files of a scope."""
    return {"files": paths, "left_out": left_out} if left_out else paths


def listed(value: Any) -> tuple[list[str], list[str]]:
    """The paths in a recorded listing, and those that were left out of it."""
    return (value["files"], value["left_out"]) if isinstance(value, dict) else (value, [])


async def in_scope(desk: Desk, job: Job) -> tuple[str, Ref | None]:
    """The folder, and its listing. Tasks with the same scope share one walk of it."""
    member = desk.member(job)
    if job.role != "work" or member.folder is None or not desk.allowed_tools(job).keys() & set(FOLDER_TOOLS):
        return "", None
    folder, scope = key = (desk.crew.folder or member.folder, desk.packets_scope(job))
    if key not in desk.listings:
        found = await asyncio.to_thread(lambda: Tree(folder, scope).survey())
        desk.listings[key] = desk.values.put(listing(found.paths, found.left_out))
    return str(folder), desk.listings[key]
