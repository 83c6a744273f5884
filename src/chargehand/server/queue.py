"""Carries out a service's runs, a few at a time. The queue is the store, so a restart needs nothing of its own.

A served team, whose runs are recorded when they are submitted and carried out when there is room.

One look at the store's inboxes for all the runs of a process.

Each live run looks at its own ten times a second, on the event loop, and hundreds would leave time for little else.
"""

import asyncio
import dataclasses
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from contextvars import copy_context
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from msgspec.structs import asdict, replace

from chargehand.contracts import events as e
from chargehand.contracts.commands import ControlMessage
from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.contracts.limits import Budget
from chargehand.contracts.results import Result, Update
from chargehand.core import State, apply_event
from chargehand.engines.base import TemporalAddress
from chargehand.engines.cluster.threads import in_thread
from chargehand.engines.local import INBOX_POLL
from chargehand.models import Model
from chargehand.models.hosted import HostedModel
from chargehand.models.local import LocalModel
from chargehand.runtime.launch import Launcher, PreparedRun, hold_new_tasks
from chargehand.spec.team import PlanLike, run_budget
from chargehand.store import Journal, Store
from chargehand.store.database import Database
from chargehand.store.lease import RunBusy
from chargehand.store.redaction import Redactor
from chargehand.store.run_queue import RunQueue
from chargehand.team.builtin.extract import extract, read_row_schema
from chargehand.team.builtin.review.team import ReviewTeam
from chargehand.team.supervisor import Options, Supervisor

POLL_SECONDS = 0.5
"""How soon it sees what other processes have left in the store."""
LONGEST_BACKOFF = 60.0
log = logging.getLogger("chargehand")


class InboxPoller:
    def __init__(self) -> None:
        self._with_control_message: set[int] = set()
        self._stale_at = 0.0

    def join(self, journal: Journal, database: Database) -> None:
        """The run's first look is still its own, since a cancel must be heard before anything starts."""
        own, looked = journal.inbox, False

        def inbox(*, wait: bool = True) -> dict[int, ControlMessage]:
            nonlocal looked
            if not wait and looked and journal.run not in self._look(database):
                return {}
            looked |= not wait
            return own(wait=wait)

        vars(journal).update(inbox=inbox)

    def _look(self, database: Database) -> set[int]:
        if time.monotonic() >= self._stale_at:
            self._with_control_message = {run for (run,) in database.glance("SELECT DISTINCT run FROM inbox")}
            self._stale_at = time.monotonic() + INBOX_POLL
        return self._with_control_message


class ServedTeam:
    def __init__(self, team: Supervisor, plan: PlanLike | None, options: Options, stack: AsyncExitStack) -> None:
        """`options` are those of every run, and `stack` closes the models that the runs share."""
        self.team, self._plan, self._options, self._stack = team, plan, options, stack
        self._extracts = type(team) is type(extract())
        self._models: dict[object, Model] = {}
        self._opening = asyncio.Lock()
        self._inboxes = InboxPoller()

    async def check(self) -> None:
        """Raises the ConfigError that would otherwise come only after a run had been accepted."""
        await Launcher(self.team, **self._options).preflight(self._plan)

    def enqueue(
        self,
        id: str,
        goal: str,
        inputs: dict[str, Any],
        caps: Budget,
        digest: str,
        context: str,
        user: str | None = None,
    ) -> None:
        """Blocks until the run is on the disk, and starts nothing."""
        if self._extracts:
            # As text, a schema would be the name of a file or a module on this machine.
            if not isinstance(inputs.get("schema"), dict):
                raise ConfigError('inputs.schema must be an object with the fields of a row: {"title": "string"}.')
            inputs = inputs | {"schema": read_row_schema(inputs["schema"])}
        if isinstance(self.team, ReviewTeam) and "store" in inputs:
            raise ConfigError("inputs.store would name a folder of the server. Leave it out.")
        team = self._with_launcher(lambda team, options: _EnqueueLauncher(team, options, caps, digest, context))
        start = partial(Supervisor.arun, team) if self._extracts else team.arun
        options = self._options | Options(inputs=inputs, user=user, otel=False)
        asyncio.run(start(goal, id=id, plan=self._plan, **options))

    async def execute(self, id: str, watch: Callable[[Update], None], began: Callable[[State], None]) -> None:
        """One stretch of a booked run. `began` gets its live state, if its calls are made in this process."""
        team = self._with_launcher(
            lambda team, options: _DequeueLauncher(team, options, self._shared_model, self._inboxes, began)
        )
        resume = partial(Supervisor.aresume, team) if self._extracts else team.aresume
        await resume(id, **self._options | Options(budget=None, watch=watch))

    def _with_launcher(self, launcher: Callable[[Supervisor, Options], Launcher]) -> Supervisor:
        """A copy that uses this kind of session. The extract team makes its own, so its methods are passed over."""
        team = copy(self.team)
        vars(team).update(_launcher=partial(launcher, team))
        return team

    async def _shared_model(self, model: Model) -> Model:
        """Each run makes its own model from a name, which would load an embedded one once for each."""
        identity = (model.name, model.profile) if isinstance(model, HostedModel | LocalModel) else id(model)
        async with self._opening:
            if identity not in self._models:
                await model.open()
                self._stack.push_async_callback(model.close)
                self._models[identity] = model
        return self._models[identity]


class _EnqueueLauncher(Launcher):
    """Records a run's first event and its place in the queue, in one commit, and starts nothing."""

    def __init__(self, team: Supervisor, options: Options, caps: Budget, digest: str, context: str) -> None:
        super().__init__(team, **options)
        self._caps, self._digest, self._context = caps, digest, context

    async def connect(self, address: TemporalAddress | None) -> None:
        """Nothing is sent to Temporal before the run's turn."""

    async def execute(self, run: PreparedRun) -> Result[Any]:
        first, journal = run.first, run.journal
        assert isinstance(first, e.RunStarted)
        for name, most in asdict(first.budget).items():
            if most is not None and (getattr(self._caps, name) or 0) > most:
                raise ConfigError(f"budget.{name} can't be above this server's cap of {most:,}.")
        first = replace(first, budget=run_budget(first.policy, first.budget, self._caps))
        apply_event(run.state, first, time.time())
        table = RunQueue(run.store.database, self.team.name)
        enqueue = partial(table.add, digest=self._digest, context=journal.values.redact(self._context))
        journal.commit(journal.prepare([first], run.state)._replace(also=enqueue))
        journal.flush()
        return self.result(journal, run.state)


class _DequeueLauncher(Launcher):
    """Claims a queued run and drives it, with the models and the inbox poller that all the server's runs share."""

    def __init__(
        self,
        team: Supervisor,
        options: Options,
        share_model: Callable[[Model], Awaitable[Model]],
        inboxes: InboxPoller,
        on_start: Callable[[State], None],
    ) -> None:
        super().__init__(team, **options)
        self._share_model, self._inboxes, self._on_start = share_model, inboxes, on_start

    async def execute(self, run: PreparedRun) -> Result[Any]:
        table, journal = RunQueue(run.store.database, self.team.name), run.journal
        if await in_thread(_claim, table, journal, run.state):
            if run.client is None:
                models = {key: await self._share_model(model) for key, model in run.compiled.models.items()}
                run = dataclasses.replace(run, compiled=dataclasses.replace(run.compiled, models=models))
                self._inboxes.join(journal, run.store.database)
                self._on_start(run.state)
            await super().execute(run)
        await in_thread(table.put_down, journal.run, journal.seq)
        return self.result(journal, run.state)


def _claim(table: RunQueue, journal: Journal, state: State) -> bool:
    """Whether the run is still due, now that its lease is held. Another process may have had it since the last look."""
    row = table.find(journal.id)
    if row is None or row.posted or not row.due:
        return False
    if state.status == "waiting" and not row.has_control_message:
        events = (record.event for record in journal.records(row.stretch))
        by_another = any(isinstance(event, e.RunResumed) and event.policy is not None for event in events)
        if by_another or not any(reason.kind == "interrupted" for reason in state.reasons):
            return False
    table.take(journal.run, journal.seq + 1)
    return True


@dataclass
class _RunBackoff:
    message: str
    pause: float
    until: float


class QueueRunner:
    def __init__(self, team: ServedTeam, store: Store, table: RunQueue, concurrency: int, redact: Redactor) -> None:
        self.concurrency = concurrency
        self.in_hand: dict[str, asyncio.Task[None]] = {}
        self.backoffs: dict[str, _RunBackoff] = {}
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
                async with asyncio.timeout(POLL_SECONDS):
                    await self._nudged.wait()

    async def drain(self, give_up: asyncio.Event) -> None:
        """Starts no more tasks, and leaves each run once it has no call in flight, or at `give_up`."""
        self.stopping = True
        while self.in_hand:
            for id, task in self.in_hand.items():
                state = self._states.get(id)
                if not task.cancelling() and (give_up.is_set() or state is None or not state.in_flight):
                    task.cancel()
            await asyncio.wait(list(self.in_hand.values()), timeout=0.05)

    async def _take_up(self) -> None:
        if self.stopping or len(self.in_hand) >= self.concurrency:
            return
        now = time.monotonic()
        passed = {*self.in_hand, *(id for id, each in self.backoffs.items() if each.until > now)}
        due, free = await in_thread(self._look, passed)
        self.backoffs = {id: each for id, each in self.backoffs.items() if id in due}
        for id in free:
            if self.stopping or len(self.in_hand) >= self.concurrency:
                break
            context = copy_context()
            context.run(hold_new_tasks.set, lambda: self.stopping)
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
            await self._team.execute(id, lambda _: self.ring(id), began)
            self.backoffs.pop(id, None)
        except RunBusy:
            pass
        except Exception as error:
            self._back_off(id, error)

    def _back_off(self, id: str, error: Exception) -> None:
        last, message = self.backoffs.get(id), self._redact(str(error) or type(error).__name__)
        pause = min(2 * last.pause, LONGEST_BACKOFF) if last else 1.0
        self.backoffs[id] = _RunBackoff(message, pause, time.monotonic() + pause)
        if last is None or last.message != message:
            fault = None if isinstance(error, ChargehandError) else error
            advice = " Mend the team and restart, or cancel the run." if isinstance(error, ConfigError) else ""
            log.warning('Run "%s" can\'t go on, and will be tried again: %s%s', id, message, advice, exc_info=fault)

    def _put_down(self, id: str, task: object) -> None:
        del self.in_hand[id]
        self._states.pop(id, None)
        self.ring(id)
        self.nudge()
