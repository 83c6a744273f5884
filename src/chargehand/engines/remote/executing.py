"""A worker process's side of the calls: it claims them, makes them within their limits, and reports."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from chargehand.contracts import events as e
from chargehand.contracts.commands import CallFunction, TakeTurn
from chargehand.contracts.errors import Failure, StoreError
from chargehand.engines.local import STOP_PATIENCE
from chargehand.engines.remote.packing import ENVELOPE_SECONDS
from chargehand.engines.remote.presence import Presence
from chargehand.engines.remote.threads import in_thread
from chargehand.engines.remote.waking import Wakefulness
from chargehand.steps.desk import Desk
from chargehand.steps.dispatch import perform
from chargehand.store import Values
from chargehand.store.database import CutOff
from chargehand.store.dispatches import Dispatches, Order, Report, loss
from chargehand.store.processes import SILENT_SECONDS
from chargehand.tools.pool.stalls import on_stall, timed, timing_tasks

WATCH_SECONDS = 0.25
KILL_SECONDS = 3 * STOP_PATIENCE
RETRY_SECONDS = 1.0

_log = logging.getLogger("chargehand")


@dataclass
class _Making:
    order: Order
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
    values: Values
    reports: list[Report] = field(default_factory=list)
    writing: "asyncio.Task[None] | None" = None


class Executor:
    def __init__(self, dispatches: Dispatches, presence: Presence) -> None:
        self._dispatches, self._holder, self.in_touch = dispatches, presence.id, presence.in_touch
        self._presence, self._loop = presence, asyncio.get_running_loop()
        self._open: set[tuple[int, int]] = set()
        self._making: dict[tuple[int, int], _Making] = {}
        self._outboxes: dict[Values, _Outbox] = {}
        self._wakefulness = Wakefulness()

    @property
    def busy(self) -> int:
        return len(self._making)

    def reporter(self, run: int, values: Values) -> Callable[[e.CallEvent], None]:
        """The `report` of a run's desk. Pulses stay here, but for the one that tells of a warmed prefix."""

        def report(event: e.CallEvent) -> None:
            if (making := self._making.get((run, event.call))) is None:
                return
            if due := making.order.limit.pulse(self._loop.time()):
                self._arm(making, due)
            if not isinstance(event, e.Pulse) or isinstance(making.order.command, TakeTurn):
                self._tell(run, values, Report(event))

        return report

    async def deliver(self, desk: Desk, run: int, envelope: int) -> bool:
        """Says whether every call of the envelope has ended. If it comes again, another process may have them."""
        if (run, envelope) in self._open:
            return False
        self._open.add((run, envelope))
        try:
            asked = time.monotonic()
            orders = await in_thread(self._claim, run, envelope)
            if not orders:
                return not await in_thread(self._dispatches.give_up, run, SILENT_SECONDS, self.in_touch, envelope)
            await self._make_all(desk, run, [_Making(each, self._loop.create_future(), asked) for each in orders])
            if outbox := self._outboxes.get(desk.values):
                assert outbox.writing is not None
                await asyncio.shield(outbox.writing)
            return True
        finally:
            self._open.discard((run, envelope))

    async def watch(self) -> None:
        """Stops the calls that are no longer wanted, for as long as it is left to run."""
        with timing_tasks(self._excuse):
            await asyncio.gather(self._wakefulness.keep(), self._confirm())

    def _blame(self, making: _Making, run: int, seconds: float) -> None:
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
            _cut(making, loss(making.order.command.job.task, call, self._holder))

    def _claim(self, run: int, envelope: int) -> list[Order]:
        name = self._holder.partition("#")[0]
        # A claim that was cut off may have landed, and then no other process can take its calls.
        with suppress(CutOff):
            return self._dispatches.claim(run, envelope, self._holder, name)
        return self._dispatches.claim(run, envelope, self._holder, name)

    async def _make_all(self, desk: Desk, run: int, every: Sequence[_Making]) -> None:
        """One at a time, since they have one slot. One that turns out to be slow is not waited for."""
        self._making |= {(run, each.order.command.call): each for each in every}
        tasks: list[asyncio.Task[None]] = []
        for each in every:
            batched = isinstance(command := each.order.command, CallFunction) and command.batch
            if not (batched and tasks):
                await _confirmed(each)
            tasks.append(asyncio.create_task(self._make(desk, run, each)))
            if not batched:
                await asyncio.wait(tasks[-1:], timeout=ENVELOPE_SECONDS)
        await asyncio.wait(tasks)

    async def _make(self, desk: Desk, run: int, making: _Making) -> None:
        command, began = making.order.command, self._loop.time()
        try:
            event = making.cut.result() if making.cut.done() else await self._outcome(desk, run, making)
        finally:
            del self._making[run, command.call]
            self._presence.worked = time.monotonic()
            if making.timer is not None:
                making.timer.cancel()
        if event is not None:
            self._tell(run, desk.values, Report(event, max(0.0, self._loop.time() - began - making.excused)))

    async def _outcome(self, desk: Desk, run: int, making: _Making) -> e.CallEvent | None:
        command = making.order.command
        self._arm(making, making.order.limit.due(self._loop.time()))

        async def make() -> e.CallEvent:
            on_stall.set(partial(self._blame, making, run))
            work = perform(desk, command)
            return await (timed(work) if isinstance(command, TakeTurn) else work)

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
            return loss(command.job.task, command.call, self._holder)
        return task.result()

    def _arm(self, making: _Making, due: float) -> None:
        command, limit = making.order

        def overrun() -> None:
            _cut(making, e.CallFailed(command.job.task, command.call, limit.overrun(due), unknown=True))

        if making.timer is not None:
            making.timer.cancel()
        making.timer = self._loop.call_at(due, overrun)

    def _tell(self, run: int, values: Values, report: Report) -> None:
        if (outbox := self._outboxes.get(values)) is None:
            outbox = self._outboxes[values] = _Outbox(run, values)
            outbox.writing = asyncio.create_task(self._write(outbox))
        outbox.reports += (Report(e.Warned(each)) for each in values.redact.take_notices())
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


async def _confirmed(making: _Making) -> None:
    """The process may have been frozen since it last looked, and the call given to another."""
    while not making.cut.done() and time.monotonic() - making.confirmed > SILENT_SECONDS / 2:
        await asyncio.wait([making.cut], timeout=WATCH_SECONDS)


def _cut(making: _Making, event: e.CallEvent | None) -> None:
    if not making.cut.done():
        making.cut.set_result(event)
