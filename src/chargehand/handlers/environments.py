"""The open sessions of environments in this process.

The journal is the authority. A session that is not in the state that the journal records, as after a call that was cut
off or one that another machine made, is closed and opened again from the recorded checkpoint.
"""

import asyncio
import json
import logging
import zlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chargehand.contracts import events as e
from chargehand.contracts.commands import CallTool, EnvironmentState
from chargehand.contracts.json_data import json_data
from chargehand.contracts.plans import digest
from chargehand.tools.environment import Environment, EnvironmentContext
from chargehand.tools.workspace import Workspace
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
        current = self._open.pop(key, None) or await self._start(run_ctx, command, environment)
        if current.timer is not None:
            current.timer.cancel()
        try:
            yield current
            checkpoint = json_data(await environment.save(current.session), "checkpoint")
            saved = run_ctx.values.put(_seal(run_ctx, checkpoint) if environment.sealed else checkpoint)
            current.state = EnvironmentState(environment.name, current.state.id, saved, command.call)
        except BaseException:
            self._close_later(key, current)
            raise
        self._release(key)
        self._open[key] = current
        if self._idle is not None:
            current.timer = asyncio.get_running_loop().call_later(self._idle, self._release, key)

    def observe(self, events: Sequence[e.Event]) -> None:
        """Closes the sessions of the attempts that these events end. For sessions that are all of one run."""
        for event in events if self._open else ():
            if isinstance(event, e.TaskEnded | e.AttemptFailed):
                for key in [key for key in self._open if key[1] == event.task]:
                    self._release(key)

    async def close(self) -> None:
        for key in list(self._open):
            self._release(key)
        if self._closing:
            await asyncio.wait(list(self._closing))

    async def _start(self, run_ctx: "RunContext", command: CallTool, environment: Environment) -> OpenSession:
        job, recorded = command.job, command.environment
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
                from chargehand.handlers.workspace import open_session

                session = await open_session(run_ctx, job, context)
            else:
                session = await environment.open(context)
        except BaseException:
            folder.remove()
            raise
        return OpenSession(environment, session, folder, EnvironmentState(environment.name, id))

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
