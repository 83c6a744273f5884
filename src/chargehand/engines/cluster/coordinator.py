"""The coordinator: drives one run whose calls other processes make. Each step decides, records, and then sends."""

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
from chargehand.core.limits.shared import SharedLimits
from chargehand.core.machine import INTERRUPTED
from chargehand.core.step import Step
from chargehand.engines.base import CALL_BATCH_SECONDS, Clock, rate_lock, to_events
from chargehand.engines.cluster.executor import WATCH_SECONDS
from chargehand.engines.cluster.threads import in_thread
from chargehand.engines.local import STOP_GRACE_SECONDS, after_commit
from chargehand.engines.reservations import Reservations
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
"""How often the coordinator resends unanswered batches, and gives up the calls of a pool with no process left."""
MAX_SENDING = 32
SendBatch = Callable[[int, str], Awaitable[None]]
"""Asks a process of the pool to take the batch with this number. It retries, and a repeat does no harm."""
QUICK_SECONDS = 0.05
"""Calls of a kind that takes less than this share batches."""
MAX_BATCH_CALLS = 200
MAX_UNCLAIMED = 4
CallKind = tuple[str, str, str]
"""A worker, a kind of call and, for a tool call, the tool."""
QUICKEST_POLL, SLOWEST_POLL = 0.01, 0.1


class Coordinator:
    """Feeds the executors' reports to the core, and commits each step together with the calls that it queues."""

    def __init__(
        self,
        database: Database,
        journal: Journal,
        state: State,
        run_ctx: RunContext,
        send: SendBatch,
        name: str,
        shared: SharedLimits | None = None,
    ) -> None:
        self._call_queue, self._now_sql = CallQueue(database), database.NOW
        self._journal, self._run_ctx, self._send, self._name = journal, run_ctx, send, name
        self._core, self._batcher, self._now = Core(state, timed=False, shared=shared), CallBatcher(), Clock()
        self._reservations = Reservations(self._core, journal)
        self._sending: dict[int, asyncio.Task[None]] = {}
        self._send_slots = asyncio.Semaphore(MAX_SENDING)
        self._stopped: dict[str, float] = {}
        """By task, the time until which one of its calls may still be being killed."""

    async def drive(self, wakeup: asyncio.Event, leave: asyncio.Event, connected: Callable[[], bool]) -> bool:
        """Returns whether the run has ended or paused. If `leave` is set first, the calls go on without it."""
        state, run = self._core.state, self._journal.run
        arrived: list[e.Event] = []
        if state.status == "running":
            arrived = [
                e.CoordinatorAttached(self._name),
                *_never_sent(state, await in_thread(self._call_queue.calls, run)),
            ]
        next_round, leaving = 0.0, asyncio.create_task(leave.wait())
        leaving.add_done_callback(lambda _: wakeup.set())
        try:
            while not leave.is_set():
                wakeup.clear()
                busy = await self._step(arrived)
                if state.status != "running" and not busy:
                    return True
                if self._now() >= next_round:
                    if next_round:
                        await in_thread(self._call_queue.give_up, run, ROUND_SECONDS, connected)
                    for number, pool in await in_thread(self._call_queue.unanswered, run):
                        self._send_later(number, pool, 0.0)
                    next_round = self._now() + ROUND_SECONDS
                arrived = []
                if state.status == "running":
                    times = (next_round, self._core.wake_at, self._reservations.due(self._now()))
                    await self._sleep(wakeup, min(at for at in times if at is not None))
            return False
        finally:
            self._core.shared.leave()
            leaving.cancel()
            for task in self._sending.values():
                task.cancel()

    async def _sleep(self, wakeup: asyncio.Event, until: float) -> None:
        if self._batcher.congested:
            await asyncio.sleep(min(CALL_BATCH_SECONDS, until - self._now()))
        timer = asyncio.get_running_loop().call_later(until - self._now(), wakeup.set)
        await wakeup.wait()
        timer.cancel()

    async def _step(self, arrived: list[e.Event]) -> bool:
        """Handles new reports and control messages. Returns whether there was anything to record."""
        state, journal = self._core.state, self._journal
        reports, controls = await in_thread(lambda: (self._call_queue.reports(journal.run), journal.inbox()))
        consumed, control_events = to_events(controls, state, self._run_ctx)
        previous_status = state.status
        answers = None
        if self._reservations.is_due(self._now()):
            answers = await in_thread(self._reservations.answer, self._now())
        events = (*arrived, *(each.event for each in reports.values()), *control_events)
        with rate_lock(self._core):
            step = self._core.handle(self._now(), *events, answers=answers)
        if not (step.events or reports or consumed) and journal.ledger.granted is None:
            return False
        ended = {each.call: each.task for each in step.events if isinstance(each, e.CallEvent)}
        ended = {call: task for call, task in ended.items() if call not in state.in_flight}
        call_batches = self._batch_calls(step, reports, ended)

        def also(connection: Any, run: int) -> None:
            commit_calls(connection, run, self._now_sql, call_batches, ended, reports)
            if state.status != previous_status:
                mark_running(connection, run, state.status == "running")

        batch = journal.prepare(step.events, state, consumed)._replace(also=also)
        await in_thread(journal.commit, batch)
        await in_thread(journal.flush)
        journal.values.saved(batch.blobs)
        after_commit.get()()
        for each in call_batches:
            quiet_at = max(self._stopped.get(queued.command.job.task, 0.0) for queued in each.orders)
            self._send_later(each.number, each.pool, quiet_at - self._now())
        return True

    def _batch_calls(self, step: Step, reports: dict[int, CallReport], ended: dict[int, str]) -> list[CallBatch]:
        for event, seconds in reports.values():
            if isinstance(event, e.CallClaimed):
                if event.by:
                    self._batcher.claimed(event.call)
            elif seconds is not None and isinstance(event, e.CallEvent):
                self._batcher.ended(event.call, seconds)
        self._stopped = {task: until for task, until in self._stopped.items() if until > step.now}
        for stop in (command for command in step.commands if isinstance(command, StopCall)):
            self._batcher.ended(stop.call, None)
            self._stopped[ended[stop.call]] = step.now + WATCH_SECONDS + STOP_GRACE_SECONDS
        calls = (command for command in step.commands if isinstance(command, Call) and command.call not in ended)
        return self._batcher.pack((QueuedCall(each, step.scheduler.limits[each.call]) for each in calls), step.state)

    def _send_later(self, number: int, pool: str, delay: float) -> None:
        async def send() -> None:
            try:
                await asyncio.sleep(delay)
                async with self._send_slots:
                    await self._send(number, pool)
            finally:
                del self._sending[number]

        if number not in self._sending:
            self._sending[number] = asyncio.create_task(send())


class CallBatcher:
    """Groups a step's calls into batches. Sending a batch takes about a tenth of a second, so quick calls share."""

    def __init__(self) -> None:
        self._seconds: dict[CallKind, float] = {}
        self._kinds: dict[int, CallKind] = {}
        self._unclaimed: dict[CallKind, set[int]] = {}

    @property
    def congested(self) -> bool:
        """Whether batches of quick calls are queueing, so that it would pay to send fewer and fuller ones."""
        return any(
            len(each) > MAX_UNCLAIMED and self._seconds.get(kind, QUICK_SECONDS) < QUICK_SECONDS
            for kind, each in self._unclaimed.items()
        )

    def claimed(self, call: int) -> None:
        if kind := self._kinds.get(call):
            self._unclaimed[kind].discard(call)

    def ended(self, call: int, seconds: float | None) -> None:
        """Updates the mean time of the call's kind, in which one slow call soon outweighs many quick ones.

        `seconds` is None for a call that was stopped.
        """
        self.claimed(call)
        if (kind := self._kinds.pop(call, None)) and seconds is not None:
            self._seconds[kind] = 0.9 * self._seconds.get(kind, seconds) + 0.1 * seconds

    def pack(self, calls: Iterable[QueuedCall], state: State) -> list[CallBatch]:
        call_batches: list[CallBatch] = []
        filling: dict[object, list[QueuedCall]] = {}
        for queued in calls:
            command = queued.command
            key, most = self._grouping(command, state)
            if key in filling and len(filling[key]) < most:
                filling[key].append(queued)
                continue
            filling[key] = [queued]
            if kind := self._kinds.get(command.call):
                self._unclaimed.setdefault(kind, set()).add(command.call)
            worker = command.team if isinstance(command, c.Route) else command.job.worker
            call_batches.append(CallBatch(command.call, state.policy.workers[worker].pool, filling[key]))
        return call_batches

    def _grouping(self, command: c.Call, state: State) -> tuple[object, float]:
        """A key for the calls that may share the command's batch, and the batch's size limit.

        Every call of a batch is in doubt when its process is lost, so a call that is costly to repeat goes alone.
        """
        if isinstance(command, c.CallFunction) and command.batch:
            return command.batch, float("inf")
        started = state.in_flight[command.call].started
        if started.once or started.reserved or started.kind == "undo" or state.tasks[started.task].retry.losses:
            return None, 1
        tool = started.name if started.kind == "tool" else ""
        kind = self._kinds[command.call] = (command.job.worker, started.kind, tool)
        seconds = self._seconds.get(kind, QUICK_SECONDS)
        return kind, 1 if seconds >= QUICK_SECONDS else min(MAX_BATCH_CALLS, CALL_BATCH_SECONDS / max(seconds, 1e-6))


class Poller:
    """Polls the store once for all of a process's coordinators, so that a run that waits costs nothing."""

    def __init__(self, call_queue: CallQueue) -> None:
        self._call_queue = call_queue
        self._wakeups: dict[asyncio.Event, int] = {}
        self._polling: asyncio.Task[None] | None = None

    @contextmanager
    def wakeup(self, run: int) -> Iterator[asyncio.Event]:
        """An event that is set at each poll while the run has an unread report or control message."""
        self._wakeups[wakeup := asyncio.Event()] = run
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            yield wakeup
        finally:
            del self._wakeups[wakeup]

    async def _poll(self) -> None:
        pause = QUICKEST_POLL
        while self._wakeups:
            pause = min(SLOWEST_POLL, pause * 1.2)
            with suppress(StoreError):
                unread = await in_thread(self._call_queue.unread)
                for wakeup in (wakeup for wakeup, run in self._wakeups.items() if run in unread):
                    wakeup.set()
                    pause = QUICKEST_POLL
            await asyncio.sleep(pause)


def reclaim_run(database: Database, journal: Journal, state: State, name: str, *, for_good: bool) -> None:
    """Pauses a published run whose lease the caller holds, after recording all that cluster workers have reported."""
    call_queue = CallQueue(database)
    if call_queue.posting(journal.run) is None:
        return
    events: list[e.Event] = []
    if state.status == "running":
        reported = (each.event for each in call_queue.reports(journal.run).values())
        events = (
            Core(state, timed=False)
            .handle(Clock()(), e.CoordinatorAttached(name), *reported, e.RunInterrupted())
            .events
        )

    def also(connection: Any, run: int) -> None:
        cancel_calls(connection, run, for_good=for_good)

    journal.commit(journal.prepare(events, state)._replace(also=also))


def _never_sent(state: State, sent: set[int]) -> list[e.Event]:
    """Fails the calls that the local engine had in flight when it died, in a run that has since moved to Temporal."""
    in_flight = (active_call.started for call, active_call in state.in_flight.items() if call not in sent)
    return [e.CallFailed(each.task, each.call, INTERRUPTED, unknown=True) for each in in_flight]
