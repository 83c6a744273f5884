"""Drives one run whose calls are made by other processes: decide, record, then send.

Puts a step's calls in envelopes. Sending one takes about a tenth of a second, so quick calls share.

Polls the store once for all of a process's supervisors, so that a run which waits costs nothing.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from chargehand.agent.context import RunContext
from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.commands import Call, StopCall
from chargehand.contracts.errors import StoreError
from chargehand.core import Core, State
from chargehand.core.machine import INTERRUPTED
from chargehand.core.step import Step
from chargehand.engines.base import CALL_BATCH_SECONDS, Clock, to_events
from chargehand.engines.cluster.executor import WATCH_SECONDS
from chargehand.engines.cluster.threads import in_thread
from chargehand.engines.local import STOP_GRACE_SECONDS, after_commit
from chargehand.store import Journal
from chargehand.store.call_queue import (
    CallBatch,
    CallQueue,
    CallReport,
    QueuedCall,
    cancel_calls,
    commit_calls,
    mark_running,
)
from chargehand.store.database import Database

ROUND_SECONDS = 20.0
"""How often it sends again what has had no answer, and gives up on the calls of a pool whose last process has gone."""
MOST_SENDING = 32
SendBatch = Callable[[int, str], Awaitable[None]]
"""Has a process of the pool look at the envelope with this number. It keeps trying, and twice does no harm."""
QUICK = 0.05
MOST_IN_ENVELOPE = 200
QUEUE = 4
Kind = tuple[str, str, str]
QUICKEST_POLL, SLOWEST_POLL = 0.01, 0.1


class Coordinator:
    def __init__(
        self, database: Database, journal: Journal, state: State, run_ctx: RunContext, send: SendBatch, name: str
    ) -> None:
        self._dispatches, self._stamp = CallQueue(database), database.NOW
        self._journal, self._run_ctx, self._send, self._name = journal, run_ctx, send, name
        self._core, self._packer, self._now = Core(state, timed=False), CallBatcher(), Clock()
        self._sending: dict[int, asyncio.Task[None]] = {}
        self._room = asyncio.Semaphore(MOST_SENDING)
        self._stopped: dict[str, float] = {}
        """By task, until when a call of it may still be being killed."""

    async def drive(self, bell: asyncio.Event, leave: asyncio.Event, in_touch: Callable[[], bool]) -> bool:
        """Says whether the run has ended or paused. If told to leave first, its calls go on without it."""
        state, run = self._core.state, self._journal.run
        arrived: list[e.Event] = []
        if state.status == "running":
            arrived = [
                e.CoordinatorAttached(self._name),
                *_never_sent(state, await in_thread(self._dispatches.calls, run)),
            ]
        next_round, leaving = 0.0, asyncio.create_task(leave.wait())
        leaving.add_done_callback(lambda _: bell.set())
        try:
            while not leave.is_set():
                bell.clear()
                busy = await self._step(arrived)
                if state.status != "running" and not busy:
                    return True
                if self._now() >= next_round:
                    if next_round:
                        await in_thread(self._dispatches.give_up, run, ROUND_SECONDS, in_touch)
                    for number, pool in await in_thread(self._dispatches.unanswered, run):
                        self._post(number, pool, 0.0)
                    next_round = self._now() + ROUND_SECONDS
                arrived = []
                if state.status == "running":
                    await self._sleep(bell, min(next_round, self._core.wake_at or next_round))
            return False
        finally:
            leaving.cancel()
            for task in self._sending.values():
                task.cancel()

    async def _sleep(self, bell: asyncio.Event, until: float) -> None:
        if self._packer.congested:
            await asyncio.sleep(min(CALL_BATCH_SECONDS, until - self._now()))
        alarm = asyncio.get_running_loop().call_later(until - self._now(), bell.set)
        await bell.wait()
        alarm.cancel()

    async def _step(self, arrived: list[e.Event]) -> bool:
        """Says whether there was anything to record."""
        state, journal = self._core.state, self._journal
        reports, controls = await in_thread(lambda: (self._dispatches.reports(journal.run), journal.inbox()))
        consumed, said = to_events(controls, state, self._run_ctx)
        was = state.status
        step = self._core.handle(self._now(), *arrived, *(each.event for each in reports.values()), *said)
        if not (step.events or reports or consumed):
            return False
        ended = {each.call: each.task for each in step.events if isinstance(each, e.CallEvent)}
        ended = {call: task for call, task in ended.items() if call not in state.in_flight}
        call_batches = self._packed(step, reports, ended)

        def also(connection: Any, run: int) -> None:
            commit_calls(connection, run, self._stamp, call_batches, ended, reports)
            if state.status != was:
                mark_running(connection, run, state.status == "running")

        batch = journal.prepare(step.events, state, consumed)._replace(also=also)
        await in_thread(journal.commit, batch)
        await in_thread(journal.flush)
        journal.values.saved(batch.blobs)
        after_commit.get()()
        for each in call_batches:
            calm = max(self._stopped.get(order.command.job.task, 0.0) for order in each.orders)
            self._post(each.number, each.pool, calm - self._now())
        return True

    def _packed(self, step: Step, reports: dict[int, CallReport], ended: dict[int, str]) -> list[CallBatch]:
        for event, seconds in reports.values():
            if isinstance(event, e.CallClaimed):
                self._packer.claimed(event.call)
            elif seconds is not None and isinstance(event, e.CallEvent):
                self._packer.ended(event.call, seconds)
        self._stopped = {task: until for task, until in self._stopped.items() if until > step.now}
        for stop in (command for command in step.commands if isinstance(command, StopCall)):
            self._packer.ended(stop.call, None)
            self._stopped[ended[stop.call]] = step.now + WATCH_SECONDS + STOP_GRACE_SECONDS
        calls = (command for command in step.commands if isinstance(command, Call) and command.call not in ended)
        return self._packer.pack((QueuedCall(each, step.scheduler.limits[each.call]) for each in calls), step.state)

    def _post(self, number: int, pool: str, delay: float) -> None:
        async def send() -> None:
            try:
                await asyncio.sleep(delay)
                async with self._room:
                    await self._send(number, pool)
            finally:
                del self._sending[number]

        if number not in self._sending:
            self._sending[number] = asyncio.create_task(send())


def reclaim_run(database: Database, journal: Journal, state: State, name: str, *, for_good: bool) -> None:
    """Pauses a posted run whose lease the caller holds, first recording all that its worker processes have reported."""
    dispatches = CallQueue(database)
    if dispatches.posting(journal.run) is None:
        return
    events: list[e.Event] = []
    if state.status == "running":
        reported = (each.event for each in dispatches.reports(journal.run).values())
        events = (
            Core(state, timed=False)
            .handle(Clock()(), e.CoordinatorAttached(name), *reported, e.RunInterrupted())
            .events
        )

    def also(connection: Any, run: int) -> None:
        cancel_calls(connection, run, for_good=for_good)

    journal.commit(journal.prepare(events, state)._replace(also=also))


def _never_sent(state: State, sent: set[int]) -> list[e.Event]:
    """The calls that the local engine had in flight when it died, in a run that has since been posted."""
    in_flight = (active_call.started for call, active_call in state.in_flight.items() if call not in sent)
    return [e.CallFailed(each.task, each.call, INTERRUPTED, unknown=True) for each in in_flight]


class CallBatcher:
    def __init__(self) -> None:
        self._seconds: dict[Kind, float] = {}
        self._kinds: dict[int, Kind] = {}
        self._unclaimed: dict[Kind, set[int]] = {}

    @property
    def congested(self) -> bool:
        """Envelopes of quick calls are queueing, so that it would pay to send fewer and fuller ones."""
        return any(
            len(each) > QUEUE and self._seconds.get(kind, QUICK) < QUICK for kind, each in self._unclaimed.items()
        )

    def claimed(self, call: int) -> None:
        if kind := self._kinds.get(call):
            self._unclaimed[kind].discard(call)

    def ended(self, call: int, seconds: float | None) -> None:
        """`seconds` is None for a call that was stopped. One slow call soon outweighs many quick ones."""
        self.claimed(call)
        if (kind := self._kinds.pop(call, None)) and seconds is not None:
            self._seconds[kind] = 0.9 * self._seconds.get(kind, seconds) + 0.1 * seconds

    def pack(self, orders: Iterable[QueuedCall], state: State) -> list[CallBatch]:
        call_batches: list[CallBatch] = []
        filling: dict[object, list[QueuedCall]] = {}
        for order in orders:
            command = order.command
            key, most = self._company(command, state)
            if key in filling and len(filling[key]) < most:
                filling[key].append(order)
                continue
            filling[key] = [order]
            if kind := self._kinds.get(command.call):
                self._unclaimed.setdefault(kind, set()).add(command.call)
            worker = command.team if isinstance(command, c.Route) else command.job.worker
            call_batches.append(CallBatch(command.call, state.policy.workers[worker].pool, filling[key]))
        return call_batches

    def _company(self, command: c.Call, state: State) -> tuple[object, float]:
        """Which calls it may travel with, and how many. All of an envelope is in doubt when its process is lost."""
        if isinstance(command, c.CallFunction) and command.batch:
            return command.batch, float("inf")
        started = state.in_flight[command.call].started
        if started.once or started.kind in ("model", "undo") or state.tasks[started.task].retry.losses:
            return None, 1
        kind = self._kinds[command.call] = (command.job.worker, started.kind, started.name * (started.kind == "tool"))
        seconds = self._seconds.get(kind, QUICK)
        return kind, 1 if seconds >= QUICK else min(MOST_IN_ENVELOPE, CALL_BATCH_SECONDS / max(seconds, 1e-6))


class Poller:
    def __init__(self, dispatches: CallQueue) -> None:
        self._dispatches = dispatches
        self._bells: dict[asyncio.Event, int] = {}
        self._looking: asyncio.Task[None] | None = None

    @contextmanager
    def bell(self, run: int) -> Iterator[asyncio.Event]:
        """It is set again and again while the run has a report or a word to be read."""
        self._bells[bell := asyncio.Event()] = run
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._look())
        try:
            yield bell
        finally:
            del self._bells[bell]

    async def _look(self) -> None:
        pause = QUICKEST_POLL
        while self._bells:
            pause = min(SLOWEST_POLL, pause * 1.2)
            with suppress(StoreError):
                unread = await in_thread(self._dispatches.unread)
                for bell in (bell for bell, run in self._bells.items() if run in unread):
                    bell.set()
                    pause = QUICKEST_POLL
            await asyncio.sleep(pause)
