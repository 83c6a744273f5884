"""The open sessions of environments in this process.

The journal is the authority. A session that is not in the state that the journal records, as after a call that was cut
off or one that another machine made, is closed and opened again from the recorded checkpoint.

A workspace takes long to open. So a local run opens it while the task waits for its model, and from the copy of a task
that has ended if there is one.
"""

import asyncio
import json
import logging
import zlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chargehand.contracts import events as e
from chargehand.contracts.commands import CallTool, EnvironmentState, Job
from chargehand.contracts.json_data import json_data
from chargehand.contracts.plans import digest
from chargehand.tools.environment import Environment, EnvironmentContext
from chargehand.tools.workspace import Workspace, workspace_of
from chargehand.workspace.scratch import ScratchFolder, sweep

if TYPE_CHECKING:
    from chargehand.agent.context import RunContext

CLOSE_SECONDS = 30.0
CLUSTER_IDLE_SECONDS = 60.0
"""A cluster worker is not told when a task ends, so it closes a session that has had no call for this long."""
_Key = tuple[int, str, str]
"""A run's number, a task and an environment."""
_log = logging.getLogger("chargehand")


@dataclass
class OpenSession:
    environment: Environment
    session: Any
    folder: ScratchFolder
    state: EnvironmentState
    timer: asyncio.TimerHandle | None = None


class Sessions:
    """Opens, saves and closes sessions, by run, task and environment."""

    def __init__(self, cache: Path, *, idle: float | None = None) -> None:
        self._cache, self._idle = cache, idle
        self._open: dict[_Key, OpenSession] = {}
        self._closing: dict[asyncio.Task[None], _Key] = {}
        self._prepared: dict[_Key, tuple[Job, asyncio.Task[OpenSession]]] = {}
        self._spares: list[tuple[_Key, OpenSession]] = []

    def prepare(self, run_ctx: "RunContext", job: Job) -> None:
        """Begins to open the task's workspace. On a cluster, the task's tool calls may go to another machine."""
        if self._idle is None and (workspace := workspace_of(run_ctx.member(job).tools.values())):
            key = (run_ctx.values.run, job.task, workspace.name)
            if key not in self._open and key not in self._prepared:
                self._prepared[key] = job, asyncio.create_task(self._start(run_ctx, job, None, workspace))

    @asynccontextmanager
    async def use(
        self, run_ctx: "RunContext", command: CallTool, environment: Environment
    ) -> AsyncIterator[OpenSession]:
        """The task's session, for one call. It is saved afterwards, or closed if the call was cut off."""
        key = (run_ctx.values.run, command.job.task, environment.name)
        if key in self._open and self._open[key].state != command.environment:
            self._release(key)
        if earlier := [task for task, each in self._closing.items() if each == key]:
            await asyncio.wait(earlier)
        current = (
            self._open.pop(key, None)
            or await self._take_prepared(key, command)
            or await self._start(run_ctx, command.job, command.environment, environment)
        )
        if current.timer is not None:
            current.timer.cancel()
        try:
            yield current
            checkpoint = json_data(await environment.save(current.session), "checkpoint")
            saved = run_ctx.values.put(_seal(run_ctx, checkpoint) if environment.sealed else checkpoint)
            unfinished = environment._unfinished(current.session)
            current.state = EnvironmentState(environment.name, current.state.id, saved, command.call, unfinished)
        except BaseException:
            self._close_later(key, current)
            raise
        self._release(key)
        self._open[key] = current
        if self._idle is not None:
            current.timer = asyncio.get_running_loop().call_later(self._idle, self._release, key)

    def observe(self, events: Sequence[e.Event]) -> None:
        """Closes the sessions of the attempts that these events end. For sessions that are all of one run."""
        for event in events if self._open or self._prepared else ():
            if isinstance(event, e.TaskEnded | e.AttemptFailed):
                for key in [key for key in self._open if key[1] == event.task]:
                    self._retire(key, self._open.pop(key))
                for key in [key for key in self._prepared if key[1] == event.task]:
                    self._abandon(key)

    async def close(self) -> None:
        for key in list(self._prepared):
            self._abandon(key)
        for key in list(self._open):
            self._release(key)
        while self._closing or self._spares:
            while self._spares:
                self._close_later(*self._spares.pop())
            await asyncio.wait(list(self._closing))

    async def _take_prepared(self, key: _Key, command: CallTool) -> OpenSession | None:
        """The session that `prepare` opened, if it has the files that this call must start from."""
        if key not in self._prepared:
            return None
        job, opening = self._prepared[key]
        await asyncio.wait([opening])
        if self._prepared.pop(key, None) is None:
            raise asyncio.CancelledError  # The attempt has ended meanwhile.
        if opening.exception():  # The call opens it again, and reports the error.
            return None
        if command.environment is None and (job.packets, job.workspace) == (command.job.packets, command.job.workspace):
            return opening.result()
        self._retire(key, opening.result())
        return None

    def _abandon(self, key: _Key) -> None:
        """Stops opening a workspace that its task has not used."""
        (opening := self._prepared.pop(key)[1]).cancel()

        async def retire() -> None:
            with suppress(Exception, asyncio.CancelledError):
                self._retire(key, await opening)

        self._closing[task := asyncio.create_task(retire())] = key
        task.add_done_callback(self._closing.pop)

    def _retire(self, key: _Key, current: OpenSession) -> None:
        # Without a sandbox, a process may have escaped its command and still be in the copy.
        if isinstance(current.environment, Workspace) and current.session.confined:
            self._spares.append((key, current))
        else:
            self._close_later(key, current)

    async def _start(
        self, run_ctx: "RunContext", job: Job, recorded: EnvironmentState | None, environment: Environment
    ) -> OpenSession:
        await asyncio.to_thread(sweep, self._cache)
        id, folder = digest(job.key, run_ctx.values.run, environment.name)[:16], ScratchFolder(self._cache)
        try:
            checkpoint = run_ctx.values.get(recorded.checkpoint) if recorded else None
            context = EnvironmentContext(
                id=id,
                task_id=job.task,
                directory=folder.path,
                checkpoint=_unseal(run_ctx, checkpoint) if environment.sealed and checkpoint else checkpoint,
                scope=run_ctx.scope(job),
                writes=run_ctx.writes(job),
                deps=run_ctx.deps,
            )
            if isinstance(environment, Workspace):
                session = await self._open_workspace(run_ctx, job, context)
            else:
                session = await environment.open(context)
        except BaseException:
            folder.remove()
            raise
        return OpenSession(environment, session, folder, EnvironmentState(environment.name, id))

    async def _open_workspace(self, run_ctx: "RunContext", job: Job, context: EnvironmentContext) -> Any:
        from chargehand.handlers.workspace import open_session

        spare = self._spares.pop() if self._spares else None
        try:
            session = await open_session(run_ctx, job, context, spare[1].session if spare else None)
        finally:
            if spare:
                self._close_later(*spare)
        if session.confined:  # Any other command could change a file through a hard link outside the copy.
            await session.checkout.watch()
        return session

    def _release(self, key: _Key) -> None:
        if current := self._open.pop(key, None):
            self._close_later(key, current)

    def _close_later(self, key: _Key, current: OpenSession) -> None:
        if current.timer is not None:
            current.timer.cancel()
        self._closing[task := asyncio.create_task(_close(current))] = key
        task.add_done_callback(self._closing.pop)


def _seal(run_ctx: "RunContext", checkpoint: Any) -> str:
    return run_ctx.values.key.seal(zlib.compress(json.dumps(checkpoint).encode(), 1)).decode()


def _unseal(run_ctx: "RunContext", line: str) -> Any:
    return json.loads(zlib.decompress(run_ctx.values.key.unseal(line.encode())))


async def _close(current: OpenSession) -> None:
    try:
        await asyncio.wait_for(current.environment.close(current.session), CLOSE_SECONDS)
    except Exception as error:  # The task's work is on record, so this must not fail it.
        _log.warning('The environment "%s" could not be closed: %s', current.state.name, type(error).__name__)
    finally:
        await asyncio.to_thread(current.folder.remove)
