"""Carries out a service's runs, a few at a time. The queue is the store, so a restart needs nothing of its own."""

import asyncio
import logging
import time
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.core import State
from chargehand.engines.remote.threads import in_thread
from chargehand.store import Store
from chargehand.store.lease import Busy
from chargehand.store.secrets import Redactor
from chargehand.store.submissions import Submissions
from chargehand.team.driving import reader_behind
from chargehand.team.queueing import ServedTeam

LOOK_SECONDS = 0.5
"""How soon it sees what other processes have left in the store."""
LONGEST_BACKOFF = 60.0

log = logging.getLogger("chargehand")


@dataclass
class _Setback:
    message: str
    pause: float
    until: float


class Carrier:
    def __init__(self, team: ServedTeam, store: Store, table: Submissions, concurrency: int, redact: Redactor) -> None:
        self.concurrency = concurrency
        self.in_hand: dict[str, asyncio.Task[None]] = {}
        self.setbacks: dict[str, _Setback] = {}
        """The runs that could not go on, and will be tried again."""
        self.stopping = False
        self._team, self._store, self._table, self._redact = team, store, table, redact
        self._states: dict[str, State] = {}
        self._bells: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._nudged = asyncio.Event()
        self._quiet_until = 0.0

    def bell(self, id: str) -> asyncio.Event:
        """It is set when this process next records something for the run."""
        return self._bells.setdefault(id, asyncio.Event())

    def ring(self, id: str | None = None) -> None:
        for each in list(self._bells) if id is None else [id]:
            if bell := self._bells.pop(each, None):
                bell.set()

    def nudge(self) -> None:
        self._nudged.set()

    def complain(self, error: Exception) -> None:
        if time.monotonic() >= self._quiet_until:
            log.warning("%s", error)
            self._quiet_until = time.monotonic() + LONGEST_BACKOFF

    async def work(self) -> None:
        """Until cancelled."""
        while True:
            self._nudged.clear()
            try:
                await self._take_up()
            except Exception as error:  # If this ended, runs would be accepted and never started.
                self.complain(error)
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_SECONDS):
                    await self._nudged.wait()

    async def drain(self, give_up: asyncio.Event) -> None:
        """Starts no more tasks, and leaves each run once it has no call in flight, or at `give_up`."""
        self.stopping = True
        while self.in_hand:
            for id, task in self.in_hand.items():
                state = self._states.get(id)
                if not task.cancelling() and (give_up.is_set() or state is None or not state.flights):
                    task.cancel()
            await asyncio.wait(list(self.in_hand.values()), timeout=0.05)

    async def _take_up(self) -> None:
        if self.stopping or len(self.in_hand) >= self.concurrency:
            return
        now = time.monotonic()
        passed = {*self.in_hand, *(id for id, each in self.setbacks.items() if each.until > now)}
        due, free = await in_thread(self._look, passed)
        self.setbacks = {id: each for id, each in self.setbacks.items() if id in due}
        for id in free:
            if self.stopping or len(self.in_hand) >= self.concurrency:
                break
            context = copy_context()
            context.run(reader_behind.set, lambda: self.stopping)
            self.in_hand[id] = task = asyncio.create_task(self._carry(id), context=context)
            task.add_done_callback(partial(self._put_down, id))
            # Taking a run up holds the loop for a moment, and callers must not wait for hundreds of those.
            await asyncio.sleep(0)

    def _look(self, passed: set[str]) -> tuple[set[str], list[str]]:
        due = self._table.due()
        others = [id for id in due if id not in passed]
        leased = self._store.database.leased(others)
        return set(due), [id for id in others if id not in leased]

    async def _carry(self, id: str) -> None:
        def began(state: State) -> None:
            self._states[id] = state

        try:
            await self._team.carry_on(id, lambda _: self.ring(id), began)
            self.setbacks.pop(id, None)
        except Busy:
            pass
        except Exception as error:
            self._set_back(id, error)

    def _set_back(self, id: str, error: Exception) -> None:
        last, message = self.setbacks.get(id), self._redact(str(error) or type(error).__name__)
        pause = min(2 * last.pause, LONGEST_BACKOFF) if last else 1.0
        self.setbacks[id] = _Setback(message, pause, time.monotonic() + pause)
        if last is None or last.message != message:
            fault = None if isinstance(error, ChargehandError) else error
            advice = " Mend the team and restart, or cancel the run." if isinstance(error, ConfigError) else ""
            log.warning('Run "%s" can\'t go on, and will be tried again: %s%s', id, message, advice, exc_info=fault)

    def _put_down(self, id: str, task: object) -> None:
        del self.in_hand[id]
        self._states.pop(id, None)
        self.ring(id)
        self.nudge()
