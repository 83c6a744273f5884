"""A served team's runs, as every front sees them: submit, look, follow, answer and cancel."""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Literal, ParamSpec, TypeVar
from weakref import WeakValueDictionary

from chargehand.contracts.errors import ConfigError, StoreError
from chargehand.contracts.limits import Budget
from chargehand.contracts.results import Update
from chargehand.contracts.values import digest
from chargehand.engines.remote.threads import in_thread
from chargehand.interop.bodies import Answer, Approval, Note, Submission
from chargehand.interop.carrier import LOOK_SECONDS, Carrier
from chargehand.interop.feed import Feed, Place
from chargehand.interop.refusals import Conflict, Full, Unavailable, Unknown
from chargehand.interop.standing import MOVING, QUEUED, Standing, standing_of, statuses
from chargehand.store import Store
from chargehand.store.secrets import Redactor
from chargehand.store.submissions import Submissions, Submitted
from chargehand.team.definition import PlanLike
from chargehand.team.queueing import ServedTeam
from chargehand.team.runs import Runs
from chargehand.team.supervisor import Options, Supervisor

P = ParamSpec("P")
T = TypeVar("T")
Decision = Literal["approve", "deny", "answer"]

RIVAL_SECONDS = 10.0
"""How long another server may take to record the submission that this one has too."""
CANCEL_SECONDS = 5.0
_ID = re.compile(r"[0-9a-f]{20}")
_STOPPING = "The server is stopping. Try again shortly."


class Service:
    def __init__(self, served: ServedTeam, store: Store, concurrency: int, queue: int, redact: Redactor) -> None:
        self.team = served.team
        self._served, self._store, self._queue = served, store, queue
        self._table = Submissions(store.database, self.team.name)
        self.carrier = Carrier(served, store, self._table, concurrency, redact)
        self._admitting = asyncio.Lock()
        self._answering: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._closed = False

    async def submit(self, submission: Submission, key: str | None = None, context: str = "") -> tuple[str, bool]:
        """The run's id, once it is on the disk, and whether it is new. The key decides the id."""
        id, content = digest(self.team.name, key or secrets.token_hex())[:20], submission.digest()
        # One at a time, so that no two take the queue's last place.
        async with self._admitting:
            earlier = await self._stored(self._admit, id, submission, content, context, set(self.carrier.in_hand))
        self.carrier.nudge()
        if earlier is not None and earlier.digest != content:
            raise ConfigError(f"That key was used for another request, which is run {id}. Use a new key.")
        return id, earlier is None

    async def show(self, id: str) -> Standing:
        while True:
            row, set_back = await self.find(id), id in self.carrier.setbacks
            standing = await self._stored(standing_of, self._store, row, set_back=set_back)
            # A run that has just been put down looks queued, by a row that was read before that.
            if standing is not None and (standing.status != QUEUED or await self.find(id) == row):
                return standing

    async def find(self, id: str) -> Submitted:
        if not _ID.fullmatch(id) or (row := await self._stored(self._table.find, id)) is None:
            raise Unknown(f"This service has no run {id[:80]!r}.")
        return row

    async def newest(self, limit: int, before: str | None, context: str | None = None) -> list[tuple[Submitted, str]]:
        """Each with its status."""
        rows = await self._stored(self._table.newest, limit, (await self.find(before)).run if before else None, context)
        return list(zip(rows, await self._stored(statuses, self._store, rows), strict=True))

    async def count(self, context: str | None) -> int:
        return await self._stored(self._table.count, context)

    async def follow(self, id: str, after: Place, *, past_waits: bool) -> AsyncGenerator[tuple[Place, Update]]:
        """Until the run has ended or, unless `past_waits`, can't go on by itself."""
        await self.find(id)
        feed = Feed(await self._stored(self._store.open, id, kept=False), after)
        while True:
            bell = self.carrier.bell(id)
            row = await self.find(id)
            if feed.seq < row.seq:
                while page := await self._stored(feed.page):
                    for each in page:
                        yield each
            if feed.seq > row.seq:
                continue
            [status] = await self._stored(statuses, self._store, [row])
            if status not in MOVING and not (past_waits and status == "waiting"):
                return
            if self._closed:
                raise Unavailable(_STOPPING)
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_SECONDS):
                    await bell.wait()

    async def respond(self, id: str, request: str, decision: Decision, body: Note, *, by: str) -> None:
        runs = Runs(self._store.location, by=by)
        # One at a time, so that of two who answer at once, the second is told that it came too late.
        async with self._answering.setdefault(id, asyncio.Lock()):
            if request not in (open_ := [each.id for each in (await self.show(id)).requests]):
                hint = f"Open: {', '.join(open_[:30])}." if open_ else "It has none."
                raise Conflict(f"Run {id} has no open request {request[:80]!r}. {hint}")
            if isinstance(body, Answer):
                await self._stored(runs.answer, id, request, value=body.value, note=body.note)
            elif decision == "approve" and isinstance(body, Approval):
                await self._stored(runs.approve, id, request, note=body.note, for_run=body.for_run)
            else:
                await self._stored(runs.approve if decision == "approve" else runs.deny, id, request, note=body.note)
        self.carrier.nudge()

    async def cancel(self, id: str, *, by: str) -> Standing:
        """Waits a little for the run to end. One that has compensations to run may take longer."""
        await self.find(id)
        with suppress(ConfigError):  # It has ended.
            await self._stored(Runs(self._store.location, by=by).cancel, id)
        self.carrier.nudge()
        self.carrier.ring(id)
        deadline = time.monotonic() + CANCEL_SECONDS
        while (await self.find(id)).due and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        standing = await self.show(id)
        if standing.ended and standing.status != "cancelled":
            raise Conflict(f"Run {id} has already ended: {standing.status}.")
        return standing

    async def require_ready(self) -> None:
        if self.carrier.stopping:
            raise Unavailable(_STOPPING)
        await self._stored(self._table.find, "")

    async def stop(self, give_up: asyncio.Event) -> None:
        await self.carrier.drain(give_up)
        self._closed = True
        self.carrier.ring()

    def _admit(self, id: str, given: Submission, content: str, context: str, in_hand: set[str]) -> Submitted | None:
        """Returns the run that the key already has, if any."""
        deadline = time.monotonic() + RIVAL_SECONDS
        while (earlier := self._table.find(id)) is None:
            if self.carrier.stopping:
                raise Unavailable(_STOPPING)
            if len(self._table.unstarted() | in_hand) >= self.carrier.concurrency + self._queue:
                raise Full(f"The queue is full: it holds {self._queue:,}. Try again shortly.")
            try:
                caps = Budget(**given.budget.model_dump())
                self._served.book(id, given.goal, given.inputs, caps, content, context, given.user)
                return None
            except ConfigError:
                if not (self._store.live(id) or self._table.find(id)):
                    raise
                if time.monotonic() > deadline:
                    raise Conflict("Another server is taking a request with that key. Try again shortly.") from None
                time.sleep(0.05)
        return earlier

    async def _stored(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await in_thread(work, *args, **kwargs)
        except StoreError as error:
            self.carrier.complain(error)
            raise Unavailable("The server can't use its store. Try again shortly.") from None


@asynccontextmanager
async def open_service(
    team: Supervisor, *, plan: PlanLike | None = None, concurrency: int, queue: int, options: Options
) -> AsyncIterator[Service]:
    """Carries out the team's submitted runs while the block lasts. Leaving it cuts off what `stop` has not drained."""
    async with AsyncExitStack() as stack:
        store = stack.enter_context(Store(options.get("store")))
        served = ServedTeam(team, plan, options | Options(store=store.location), stack)
        await served.check()
        # A caller gets an answer at once while the store is away. Runs have connections of their own, which wait.
        store.database.patience = 0
        await in_thread(Submissions(store.database, team.name).due)
        service = Service(served, store, concurrency, queue, Redactor(options.get("deps")))
        working, now = asyncio.create_task(service.carrier.work()), asyncio.Event()
        now.set()
        try:
            yield service
        finally:
            working.cancel()
            await service.stop(now)
