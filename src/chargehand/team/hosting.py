"""A team in a worker process. Its code is found here by name, and is checked against what each run was started with."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import msgspec

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.limits import count
from chargehand.contracts.policies import DEFAULT_POOL, ROOT, Policy
from chargehand.engines.address import engine_of
from chargehand.engines.remote.executing import Executor
from chargehand.engines.remote.lookout import Lookout
from chargehand.engines.remote.presence import Presence, process_name
from chargehand.engines.remote.supervising import Send, Supervising
from chargehand.engines.remote.threads import in_thread
from chargehand.steps.crew import Crew
from chargehand.steps.desk import Desk
from chargehand.steps.stations import terms_of
from chargehand.store import Store, Values
from chargehand.store.dispatches import Dispatches, read_posting
from chargehand.store.lease import Busy
from chargehand.store.processes import Processes
from chargehand.store.secrets import Redactor
from chargehand.store.values import encode
from chargehand.team.builtin import TEAMS
from chargehand.team.casting import Named
from chargehand.team.changes import differences, outline
from chargehand.team.definition import TeamDefinition
from chargehand.team.late_models import LateModels
from chargehand.team.layout import Layout
from chargehand.team.learning import experience_of
from chargehand.team.posting import connect
from chargehand.team.remembering import lessons
from chargehand.team.session import Location
from chargehand.tools.pool import Runner

if TYPE_CHECKING:
    from chargehand.engines.temporal.workflows import Ticket

IDLE_SECONDS = 120.0
"""What has been set up for a run is dropped when none of its calls has come for this long."""


@dataclass
class _Seat:
    posting: str
    desk: Desk
    used: float


class Host:
    def __init__(self, team: TeamDefinition, store: Store, deps: Any, model: Named, stack: AsyncExitStack) -> None:
        self.runner = Runner()
        self.executor: Executor
        self._team, self._store, self._deps, self._model = team, store, deps, model
        self._dispatches = Dispatches(store.database)
        self._lookout = Lookout(self._dispatches)
        self._models = LateModels(stack)
        self._seats: dict[int, _Seat] = {}

    async def knows(self, ticket: "Ticket") -> bool:
        """Raises ConfigError if the run's team is not this one."""
        text = await in_thread(self._dispatches.posting, ticket.run)
        seat, now = self._seats.get(ticket.run), time.monotonic()
        if text is None or ticket.nonce not in text:
            return False
        if seat is None or seat.posting != text:
            self._seats = {run: each for run, each in self._seats.items() if each.used > now - IDLE_SECONDS}
            try:
                seat = self._seats[ticket.run] = _Seat(text, self._desk(ticket.run, text), now)
            except ConfigError as error:
                why = f'{process_name()} refuses run "{ticket.id}": {Redactor(self._deps)(str(error))}'
                await in_thread(self._dispatches.refuse, ticket.run, why)
                raise ConfigError(why) from None
        seat.used = now
        return True

    async def deliver(self, ticket: "Ticket") -> bool:
        return await self.executor.deliver(self._seats[ticket.run].desk, ticket.run, ticket.envelope)

    async def supervise(self, ticket: "Ticket", send: Send, leave: asyncio.Event) -> bool:
        seat = self._seats[ticket.run]
        journal = await in_thread(self._store.open, ticket.id, kept=False)
        try:
            await in_thread(journal.acquire)
            if await in_thread(self._dispatches.posting, ticket.run) != seat.posting:
                return False  # It was resumed with another team, or moved, before the lease was free.
            journal.values.redact = seat.desk.values.redact
            journal.lessons = lessons if self._team.memory and seat.desk.crew.models else None
            journal.experience = experience_of
            state, desk = await in_thread(journal.load), replace(seat.desk, values=journal.values)
            supervising = Supervising(self._store.database, journal, state, desk, send, process_name())
            with self._lookout.bell(ticket.run) as bell:
                return await supervising.drive(bell, leave, self.executor.in_touch)
        except Busy:
            return False
        finally:
            await in_thread(journal.release)

    async def unsupervised(self, *, running: bool) -> list[tuple[str, int, str]]:
        def look() -> list[tuple[str, int, str]]:
            due = self._dispatches.due(self._team.name, running=running)
            live = self._store.database.leased([id for _, id in due])
            free = ((id, run, self._dispatches.posting(run)) for run, id in due if id not in live)
            return [(id, run, read_posting(text).nonce) for id, run, text in free if text]

        return await in_thread(look)

    def _desk(self, run: int, text: str) -> Desk:
        posting, store = read_posting(text), self._store
        origin, rules = posting.origin, posting.policy.workers[ROOT].team
        assert rules is not None
        # A built-in team reads the folder that its run was started in, wherever this process was.
        folder = origin.folder or (origin.directory if origin.team in TEAMS else None)
        layout = Layout(self._team, folder, None, resuming=True, experience=store.experience(origin.name))
        casting = self._models.casting(self._model or origin.model, origin.default_model)
        crew, policy = layout.cast(casting, None, rules.plan, here=False)
        policy = msgspec.json.decode(encode(policy), type=Policy)  # As the run's has been, in which 600 is 600.0.
        if found := differences(posting.policy, origin.outline, policy, outline(crew)):
            more = f" And {len(found) - 5} more." if len(found) > 5 else ""
            raise ConfigError(f"its team differs. {' '.join(each[0].upper() + each[1:] for each in found[:5])}{more}")
        values = Values(store.database, run)
        values.redact = Redactor(self._deps)
        report = self.executor.reporter(run, values)
        return Desk(crew, values, self.runner, self._deps, str(store.cache), report)


@dataclass(frozen=True)
class Serving:
    drain: asyncio.Event
    executor: Executor
    presence: Presence
    served: "asyncio.Task[None]"
    """Ends when the process has drained."""

    def stop(self) -> None:
        """The first time, it takes no more work and lets its calls end. The second, it gives those up."""
        if self.drain.is_set():
            self.executor.abort()
        self.presence.slots = 0
        self.drain.set()


@asynccontextmanager
async def serving(
    team: TeamDefinition,
    *,
    engine: str | None = None,
    store: Location = None,
    pools: Sequence[str] = (),
    slots: int = 8,
    deps: Any = None,
    model: Named = None,
) -> AsyncIterator[Serving]:
    """Serves the team's runs for as long as the block lasts. `model` stands in for the one that a run names."""
    if (address := engine_of(engine)) is None:
        raise ConfigError("A worker process needs --engine temporal://HOST:PORT/NAMESPACE, or CHARGEHAND_ENGINE.")
    members = Layout(team, None, None, resuming=True).members
    pools, known = (
        list(dict.fromkeys(pools or [DEFAULT_POOL])),
        {DEFAULT_POOL, *(each.pool for each in members.values())},
    )
    for pool in pools:
        if pool not in known:
            raise ConfigError(f'No worker of team "{team.name}" is in a pool "{pool}". {suggest(pool, known)}')
    count("--slots", slots)
    link = await connect(address, team.name)
    from chargehand.engines.temporal.process import Process

    async with AsyncExitStack() as stack:
        opened = stack.enter_context(Store(store))
        host = Host(team, opened, deps, model, stack)
        presence = Presence(Processes(opened.database), team.name, pools, slots)
        host.executor = Executor(Dispatches(opened.database), presence)
        ours = Crew({key: member for key, member in members.items() if member.pool in pools}, {})
        stack.push_async_callback(host.runner.close)
        await host.runner.start(ours.blocking_code(), terms_of(ours, deps, Redactor(deps)), deps)
        await stack.enter_async_context(presence.shown())
        stack.callback(asyncio.create_task(host.executor.watch()).cancel)
        drain = asyncio.Event()
        served = asyncio.create_task(Process(link, host, pools, slots).serve(drain))
        state = Serving(drain, host.executor, presence, served)
        try:
            yield state
        finally:
            drain.set()
            state.stop()
            await served
