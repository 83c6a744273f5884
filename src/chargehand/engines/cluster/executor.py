"""A worker process's side of the calls: it claims them, makes them within their limits, and reports.

Shows in the store that this process is there, so that a hiccup of Temporal's is not taken for its death.

Holds a call back after its process has stood still, since by then another process may have made it.
"""

import asyncio
import logging
import os
import secrets
import socket
import threading
import time
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from chargehand.agent.context import RunContext
from chargehand.contracts import events as e
from chargehand.contracts.commands import CallFunction, CallModel
from chargehand.contracts.errors import Failure, StoreError
from chargehand.engines.base import CALL_BATCH_SECONDS
from chargehand.engines.cluster.threads import in_thread
from chargehand.engines.local import STOP_GRACE_SECONDS
from chargehand.handlers.dispatch import execute_command
from chargehand.process.stalls import on_stall, timed, timing_tasks
from chargehand.store import BlobStore
from chargehand.store.call_queue import (
    RETURN_SECONDS,
    SILENT_SECONDS,
    CallQueue,
    CallReport,
    ProcessRegistry,
    QueuedCall,
    lost_call_event,
)
from chargehand.store.database import ConnectionLost

BEAT_SECONDS = 1.0
LONGEST_GAP = 3 * BEAT_SECONDS
STUCK_SECONDS = 120.0
"""A process whose event loop has stood still this long no longer counts, whatever its threads do."""
WATCH_SECONDS = 0.25
KILL_SECONDS = 3 * STOP_GRACE_SECONDS
RETRY_SECONDS = 1.0
_log = logging.getLogger("chargehand")
T = TypeVar("T")
TICK_SECONDS = 0.25
STILL_SECONDS = SILENT_SECONDS / 2


def process_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


class ProcessHeartbeat:
    def __init__(self, processes: ProcessRegistry, team: str, pools: Sequence[str], slots: int) -> None:
        self.id = f"{process_name()}#{secrets.token_hex(4)}"
        self.slots = slots
        """0 once it is draining."""
        self.worked = time.monotonic()
        """When it last had a call in hand. Quick calls come and go between two looks at the store."""
        self._processes, self._team, self._pools = processes, team, pools
        self._turned = time.monotonic()
        self._beaten: float | None = None
        self._calm = 0.0

    def in_touch(self) -> bool:
        """Its own beats have been getting through for long enough that those of others should have too."""
        return self._beaten is not None and self._calm <= time.monotonic() < self._beaten + LONGEST_GAP

    @asynccontextmanager
    async def shown(self) -> AsyncIterator[None]:
        await in_thread(self._beat)
        over, loop = threading.Event(), asyncio.get_running_loop()
        thread = threading.Thread(target=self._keep, args=(loop, over), name="chargehand-presence", daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            await in_thread(thread.join, 2 * BEAT_SECONDS)

    def _keep(self, loop: asyncio.AbstractEventLoop, over: threading.Event) -> None:
        while not over.wait(BEAT_SECONDS):
            loop.call_soon_threadsafe(self._turn)
            if time.monotonic() - self._turned < STUCK_SECONDS:
                with suppress(StoreError):
                    self._beat()
        with suppress(StoreError):
            self._processes.leave(self.id)

    def _turn(self) -> None:
        self._turned = time.monotonic()

    def _beat(self) -> None:
        self._processes.seen(self.id, self._team, self._pools, self.slots, time.monotonic() - self.worked)
        now = time.monotonic()
        if self._beaten is not None and now > self._beaten + LONGEST_GAP:
            self._calm = now + RETURN_SECONDS
        self._beaten = now


@dataclass
class _RunningCall:
    order: QueuedCall
    cut: "asyncio.Future[e.CallEvent | None]"
    """Set to stop the call: to what is reported in its place, or to None if nothing is."""
    confirmed: float
    """When the store last said that the call is this process's."""
    timer: asyncio.TimerHandle | None = None
    blocking: bool = False
    """Its own code made the stall that is being reported."""
    blocked: bool = False
    excused: float = 0.0
    """The seconds for which other calls kept the event loop from it."""


@dataclass
class _Outbox:
    """The reports of one desk that have yet to be written."""

    run: int
    values: BlobStore
    reports: list[CallReport] = field(default_factory=list)
    writing: "asyncio.Task[None] | None" = None


class Executor:
    def __init__(self, dispatches: CallQueue, presence: ProcessHeartbeat) -> None:
        self._dispatches, self._holder, self.in_touch = dispatches, presence.id, presence.in_touch
        self._presence, self._loop = presence, asyncio.get_running_loop()
        self._open: set[tuple[int, int]] = set()
        self._making: dict[tuple[int, int], _RunningCall] = {}
        self._outboxes: dict[BlobStore, _Outbox] = {}
        self._wakefulness = PauseDetector()

    @property
    def busy(self) -> int:
        return len(self._making)

    def reporter(self, run: int, values: BlobStore) -> Callable[[e.CallEvent], None]:
        """The `report` of a run's desk. Pulses stay here, but for the one that tells of a warmed prefix."""

        def report(event: e.CallEvent) -> None:
            if (making := self._making.get((run, event.call))) is None:
                return
            if due := making.order.limit.heartbeat(self._loop.time()):
                self._arm(making, due)
            if not isinstance(event, e.Heartbeat) or isinstance(making.order.command, CallModel):
                self._report(run, values, CallReport(event))

        return report

    async def deliver(self, run_ctx: RunContext, run: int, envelope: int) -> bool:
        """Says whether every call of the envelope has ended. If it comes again, another process may have them."""
        if (run, envelope) in self._open:
            return False
        self._open.add((run, envelope))
        try:
            asked = time.monotonic()
            orders = await in_thread(self._claim, run, envelope)
            if not orders:
                return not await in_thread(self._dispatches.give_up, run, SILENT_SECONDS, self.in_touch, envelope)
            await self._make_all(
                run_ctx, run, [_RunningCall(each, self._loop.create_future(), asked) for each in orders]
            )
            if outbox := self._outboxes.get(run_ctx.values):
                assert outbox.writing is not None
                await asyncio.shield(outbox.writing)
            return True
        finally:
            self._open.discard((run, envelope))

    async def watch(self) -> None:
        """Stops the calls that are no longer wanted, for as long as it is left to run."""
        with timing_tasks(self._excuse):
            await asyncio.gather(self._wakefulness.keep(), self._confirm())

    def _blame(self, making: _RunningCall, run: int, seconds: float) -> None:
        """The tasks of a batch share one call of their function."""
        batch = getattr(making.order.command, "batch", 0)
        for (its_run, _), each in self._making.items():
            if each is making or (batch and its_run == run and getattr(each.order.command, "batch", 0) == batch):
                each.blocking = each.blocked = True

    def _excuse(self, seconds: float) -> None:
        """Time in which one call blocked the loop counts against no other."""
        for making in self._making.values():
            if not making.blocking and making.timer is not None:
                making.excused += seconds
                if (limit := making.order.limit).deadline is not None:
                    limit.deadline += seconds
                self._arm(making, making.timer.when() + seconds)
            making.blocking = False

    async def _confirm(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            if making := dict(self._making):
                self._presence.worked = time.monotonic()
                with suppress(StoreError):
                    asked, held = time.monotonic(), await in_thread(self._dispatches.held, self._holder)
                    for key, each in making.items():
                        if key in held:
                            each.confirmed = asked
                        else:
                            _cut(each, None)

    def abort(self) -> None:
        """Gives every call up, so that its supervisor need not wait to find that out."""
        for (_, call), making in self._making.items():
            _cut(making, lost_call_event(making.order.command.job.task, call, self._holder))

    def _claim(self, run: int, envelope: int) -> list[QueuedCall]:
        name = self._holder.partition("#")[0]
        # A claim that was cut off may have landed, and then no other process can take its calls.
        with suppress(ConnectionLost):
            return self._dispatches.claim(run, envelope, self._holder, name)
        return self._dispatches.claim(run, envelope, self._holder, name)

    async def _make_all(self, run_ctx: RunContext, run: int, every: Sequence[_RunningCall]) -> None:
        """One at a time, since they have one slot. One that turns out to be slow is not waited for."""
        self._making |= {(run, each.order.command.call): each for each in every}
        tasks: list[asyncio.Task[None]] = []
        for each in every:
            batched = isinstance(command := each.order.command, CallFunction) and command.batch
            if not (batched and tasks):
                await _confirmed(each)
            tasks.append(asyncio.create_task(self._make(run_ctx, run, each)))
            if not batched:
                await asyncio.wait(tasks[-1:], timeout=CALL_BATCH_SECONDS)
        await asyncio.wait(tasks)

    async def _make(self, run_ctx: RunContext, run: int, making: _RunningCall) -> None:
        command, began = making.order.command, self._loop.time()
        try:
            event = making.cut.result() if making.cut.done() else await self._outcome(run_ctx, run, making)
        finally:
            del self._making[run, command.call]
            self._presence.worked = time.monotonic()
            if making.timer is not None:
                making.timer.cancel()
        if event is not None:
            self._report(run, run_ctx.values, CallReport(event, max(0.0, self._loop.time() - began - making.excused)))

    async def _outcome(self, run_ctx: RunContext, run: int, making: _RunningCall) -> e.CallEvent | None:
        command = making.order.command
        self._arm(making, making.order.limit.due(self._loop.time()))

        async def make() -> e.CallEvent:
            on_stall.set(partial(self._blame, making, run))
            work = execute_command(run_ctx, command)
            return await (timed(work) if isinstance(command, CallModel) else work)

        task = asyncio.create_task(self._wakefulness.guard(make(), lambda: making.confirmed))
        either: list[asyncio.Future[e.CallEvent] | asyncio.Future[e.CallEvent | None]] = [task, making.cut]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            task.cancel()
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.wait([task], timeout=KILL_SECONDS)
            return making.cut.result()
        if making.blocked and making.timer is not None and (due := making.timer.when()) <= self._loop.time():
            return e.CallFailed(command.job.task, command.call, making.order.limit.overrun(due), unknown=True)
        if task.cancelled():
            failure = Failure("error", "The call cancelled itself.")
            return e.CallFailed(command.job.task, command.call, failure, unknown=True)
        if error := task.exception():
            _log.warning("%s", error)
            return lost_call_event(command.job.task, command.call, self._holder)
        return task.result()

    def _arm(self, making: _RunningCall, due: float) -> None:
        command, limit = making.order

        def overrun() -> None:
            _cut(making, e.CallFailed(command.job.task, command.call, limit.overrun(due), unknown=True))

        if making.timer is not None:
            making.timer.cancel()
        making.timer = self._loop.call_at(due, overrun)

    def _report(self, run: int, values: BlobStore, report: CallReport) -> None:
        if (outbox := self._outboxes.get(values)) is None:
            outbox = self._outboxes[values] = _Outbox(run, values)
            outbox.writing = asyncio.create_task(self._write(outbox))
        outbox.reports += (CallReport(e.WarningIssued(each)) for each in values.redact.take_notices())
        outbox.reports.append(report)

    async def _write(self, outbox: _Outbox) -> None:
        """What a call has cost must not be lost, so this outwaits any trouble with the store."""
        while outbox.reports:
            reports, blobs = list(outbox.reports), dict(outbox.values.unsaved)
            try:
                await in_thread(self._dispatches.report, outbox.run, self._holder, reports, blobs)
            except StoreError as error:
                _log.warning("%s Trying again.", error)
                await asyncio.sleep(RETRY_SECONDS)
            else:
                outbox.values.saved(blobs)
                del outbox.reports[: len(reports)]
        del self._outboxes[outbox.values]


async def _confirmed(making: _RunningCall) -> None:
    """The process may have been frozen since it last looked, and the call given to another."""
    while not making.cut.done() and time.monotonic() - making.confirmed > SILENT_SECONDS / 2:
        await asyncio.wait([making.cut], timeout=WATCH_SECONDS)


def _cut(making: _RunningCall, event: e.CallEvent | None) -> None:
    if not making.cut.done():
        making.cut.set_result(event)


class PauseDetector:
    def __init__(self) -> None:
        self._ticked, self._woke = time.monotonic(), float("-inf")

    def woke(self) -> float:
        """When the event loop last came out of a long standstill. It is right even before the next tick."""
        now = time.monotonic()
        return now if now - self._ticked > STILL_SECONDS else self._woke

    async def keep(self) -> None:
        while True:
            self._woke, self._ticked = self.woke(), time.monotonic()
            await asyncio.sleep(TICK_SECONDS)

    async def guard(self, call: Coroutine[Any, Any, T], confirmed: Callable[[], float]) -> T:
        """After a standstill, the call takes no further step until it has been `confirmed` since, or is cancelled."""
        task = asyncio.current_task()
        assert task is not None

        async def hold() -> None:
            while confirmed() < self.woke() and not task.cancelling():
                await asyncio.sleep(TICK_SECONDS)

        return await _stepped(call, hold)


@types.coroutine
def _stepped(call: Coroutine[Any, Any, T], before: Callable[[], Awaitable[None]]) -> Generator[Any, Any, T]:
    """Like `await call`, but awaits `before` each time that the call is about to go on."""
    error: BaseException | None = None
    while True:
        try:
            awaited = call.send(None) if error is None else call.throw(error)
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            error = None
            yield awaited
            yield from before().__await__()
        except BaseException as thrown:
            error = thrown
