"""Notes which files a task could have read, so that the result can name those that nobody opened."""

import asyncio

from chargehand.contracts.commands import Job
from chargehand.contracts.values import Ref
from chargehand.steps.desk import Desk
from chargehand.steps.working import FOLDER_TOOLS
from chargehand.tools.folder import list_paths


async def in_scope(desk: Desk, job: Job) -> tuple[str, Ref | None]:
    """The folder, and its listing. Tasks with the same scope share one walk of it."""
    member = desk.member(job)
    if job.role != "work" or member.folder is None or not desk.allowed_tools(job).keys() & set(FOLDER_TOOLS):
        return "", None
    folder, scope = key = (desk.crew.folder or member.folder, desk.packets_scope(job))
    if key not in desk.listings:
        desk.listings[key] = desk.values.put(await asyncio.to_thread(list_paths, folder, scope))
    return str(folder), desk.listings[key]
