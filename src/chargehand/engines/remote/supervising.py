"""Drives one run whose calls are made by other processes: decide, record, then send."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.commands import Call, Stop
from chargehand.core import Core, State
from chargehand.core.machine import INTERRUPTED
from chargehand.core.step import Step
from chargehand.engines.clock import Clock
from chargehand.engines.hearing import hear_all
from chargehand.engines.local import STOP_PATIENCE, after_commit
from chargehand.engines.remote.executing import WATCH_SECONDS
from chargehand.engines.remote.packing import ENVELOPE_SECONDS, Packer
from chargehand.engines.remote.threads import in_thread
from chargehand.steps.desk import Desk
from chargehand.store import Journal
from chargehand.store.database import Database
from chargehand.store.dispatches import Dispatches, Envelope, Order, Report, exchange, note_running, withdraw

ROUND_SECONDS = 20.0
"""How often it sends again what has had no answer, and gives up on the calls of a pool whose last process has gone."""
MOST_SENDING = 32

Send = Callable[[int, str], Awaitable[None]]
"""Has a process of the pool look at the envelope with this number. It keeps trying, and twice does no harm."""


class Supervising:
    def __init__(self, database: Database, journal: Journal, state: State, desk: Desk, send: Send, name: str) -> None:
        self._dispatches, self._stamp = Dispatches(database), database.NOW
        self._journal, self._desk, self._send, self._name = journal, desk, send, name
        self._core, self._packer, self._now = Core(state, timed=False), Packer(), Clock()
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
                e.Supervised(self._name),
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
            await asyncio.sleep(min(ENVELOPE_SECONDS, until - self._now()))
        alarm = asyncio.get_running_loop().call_later(until - self._now(), bell.set)
        await bell.wait()
        alarm.cancel()

    async def _step(self, arrived: list[e.Event]) -> bool:
        """Says whether there was anything to record."""
        state, journal = self._core.state, self._journal
        reports, words = await in_thread(lambda: (self._dispatches.reports(journal.run), journal.inbox()))
        heard, said = hear_all(words, state, self._desk)
        was = state.status
        step = self._core.handle(self._now(), *arrived, *(each.event for each in reports.values()), *said)
        if not (step.events or reports or heard):
            return False
        ended = {each.call: each.task for each in step.events if isinstance(each, e.CallEvent)}
        ended = {call: task for call, task in ended.items() if call not in state.flights}
        envelopes = self._packed(step, reports, ended)

        def also(connection: Any, run: int) -> None:
            exchange(connection, run, self._stamp, envelopes, ended, reports)
            if state.status != was:
                note_running(connection, run, state.status == "running")

        batch = journal.prepare(step.events, state, heard)._replace(also=also)
        await in_thread(journal.commit, batch)
        await in_thread(journal.flush)
        journal.values.saved(batch.blobs)
        after_commit.get()()
        for each in envelopes:
            calm = max(self._stopped.get(order.command.job.task, 0.0) for order in each.orders)
            self._post(each.number, each.pool, calm - self._now())
        return True

    def _packed(self, step: Step, reports: dict[int, Report], ended: dict[int, str]) -> list[Envelope]:
        for event, seconds in reports.values():
            if isinstance(event, e.Claimed):
                self._packer.claimed(event.call)
            elif seconds is not None and isinstance(event, e.CallEvent):
                self._packer.ended(event.call, seconds)
        self._stopped = {task: until for task, until in self._stopped.items() if until > step.now}
        for stop in (command for command in step.commands if isinstance(command, Stop)):
            self._packer.ended(stop.call, None)
            self._stopped[ended[stop.call]] = step.now + WATCH_SECONDS + STOP_PATIENCE
        calls = (command for command in step.commands if isinstance(command, Call) and command.call not in ended)
        return self._packer.pack((Order(each, step.agenda.limits[each.call]) for each in calls), step.state)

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


def take_back(database: Database, journal: Journal, state: State, name: str, *, for_good: bool) -> None:
    """Pauses a posted run whose lease the caller holds, first recording all that its worker processes have reported."""
    dispatches = Dispatches(database)
    if dispatches.posting(journal.run) is None:
        return
    events: list[e.Event] = []
    if state.status == "running":
        reported = (each.event for each in dispatches.reports(journal.run).values())
        events = Core(state, timed=False).handle(Clock()(), e.Supervised(name), *reported, e.Interrupted()).events

    def also(connection: Any, run: int) -> None:
        withdraw(connection, run, for_good=for_good)

    journal.commit(journal.prepare(events, state)._replace(also=also))


def _never_sent(state: State, sent: set[int]) -> list[e.Event]:
    """The calls that the local engine had in flight when it died, in a run that has since been posted."""
    flights = (flight.started for call, flight in state.flights.items() if call not in sent)
    return [e.CallFailed(each.task, each.call, INTERRUPTED, unknown=True) for each in flights]
