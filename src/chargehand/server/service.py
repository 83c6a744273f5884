"""A served team's runs, as every front sees them: submit, look, follow, answer and cancel.

How a served run stands: its result, and a status that knows of the queue.

Reads a run's updates from its journal. Each has a place that is the same in any process, at any time.
"""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import groupby, islice
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar, get_args
from weakref import WeakValueDictionary

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.errors import ConfigError, StoreError
from chargehand.contracts.events import RequestKind
from chargehand.contracts.limits import Budget
from chargehand.contracts.plans import digest
from chargehand.contracts.results import Result, Update, Waiting
from chargehand.core import State, apply_event
from chargehand.engines.cluster.threads import in_thread
from chargehand.server.bodies import Answer, Approval, Note, Submission
from chargehand.server.errors import QueueFull, RunNotFound, ServiceUnavailable, StateConflict
from chargehand.server.queue import POLL_SECONDS, QueueRunner, ServedTeam
from chargehand.spec.team import PlanLike
from chargehand.store import Journal, Store
from chargehand.store.redaction import Redactor
from chargehand.store.run_queue import QueuedRun, RunQueue
from chargehand.team.runs import Runs
from chargehand.team.supervisor import Options, Supervisor
from chargehand.trace.result import result_of
from chargehand.trace.stalls import find_stalls
from chargehand.trace.updates import updates

QUEUED = "queued"
ACTIVE_STATUSES = (QUEUED, "running")
_SET_BACK = "The server can't carry the run on at present, and will try again. Its log says why."
PAGE = 500
_MILESTONES = ("task.started", "task.retrying", "task.succeeded", "task.failed", "task.skipped", "request.opened")
P = ParamSpec("P")
T = TypeVar("T")
Decision = Literal["approve", "deny", "answer"]
RIVAL_SECONDS = 10.0
"""How long another server may take to record the submission that this one has too."""
CANCEL_SECONDS = 5.0
_ID = re.compile(r"[0-9a-f]{20}")
_STOPPING = "The server is stopping. Try again shortly."


class ServedRun(NamedTuple):
    row: QueuedRun
    status: str
    result: Result[Any]

    @property
    def ended(self) -> bool:
        return self.status not in (*ACTIVE_STATUSES, "waiting")

    @property
    def requests(self) -> list[Waiting]:
        return [each for each in self.result.waiting if each.kind in get_args(RequestKind)]

    def to_dict(self) -> dict[str, Any]:
        return self.result.to_dict() | {"status": self.status}

    def account(self) -> str:
        """In words, for a caller that is a model."""
        result = self.result
        lines = [f"Run {result.id}: {self.status}."]
        lines += [f"Cause: {result.error.message}"] if result.error else []
        lines += [f"Task {task.id} failed: {task.error.message}" for task in result.dead[:20] if task.error]
        lines += [f"It waits for {each.id} ({each.kind}): {each.message}" for each in result.waiting[:20]]
        return "\n".join([*lines, *(f"Warning: {each}" for each in result.warnings[:20])])


def statuses(store: Store, rows: Sequence[QueuedRun]) -> list[str]:
    leased = store.database.leased([row.id for row in rows if row.due or row.status == "running"])
    return [_status(row, leased=row.id in leased) for row in rows]


def read_served_run(store: Store, row: QueuedRun, *, backing_off: bool) -> ServedRun | None:
    """None if the run has stopped, gone on or ended since `row` was read."""
    journal = store.open(row.id, kept=False)
    [status] = statuses(store, [row])
    answered = {control.request for control in journal.inbox().values() if control.request}
    state = journal.load()
    if state.status != row.status or (status == "waiting" and journal.seq != row.seq):
        return None
    result = result_of(row.id, state, journal.values, live=status in ACTIVE_STATUSES, answered=answered)
    if status in ACTIVE_STATUSES:
        unserved = find_stalls(store.database, journal, state) if state.origin.engine else []
        requests = [each for each in result.waiting if each.id in state.requests]
        warnings = (*result.warnings, _SET_BACK) if backing_off else result.warnings
        result = replace(result, waiting=(*requests, *unserved), warnings=warnings)
    return ServedRun(row._replace(seq=journal.seq), status, result)


def _status(row: QueuedRun, *, leased: bool) -> str:
    if row.status == "running" and leased:
        return "running"
    if row.due:
        return "running" if leased else QUEUED
    return "waiting" if row.status == "running" else row.status


class FeedCursor(NamedTuple):
    seq: int
    """The event that the update comes from."""
    part: int
    """From 1. A run's result is part 0 of the event after its last."""

    def __str__(self) -> str:
        return f"{self.seq}-{self.part}"


START = FeedCursor(0, 0)


class UpdateFeed:
    """An update is worded from the state after its commit, so even a late reader folds the journal from its start."""

    def __init__(self, journal: Journal, after: FeedCursor) -> None:
        self.seq = 0
        self._journal, self._after, self._state = journal, after, State()
        self._reading: Iterator[tuple[FeedCursor, Update]] = iter(())

    def page(self) -> list[tuple[FeedCursor, Update]]:
        """Blocks. It is empty when all that has been committed has been read."""
        if page := list(islice(self._reading, PAGE)):
            return page
        self._reading = self._read()
        return list(islice(self._reading, PAGE))

    def _read(self) -> Iterator[tuple[FeedCursor, Update]]:
        for at, together in groupby(self._journal.records(self.seq), key=lambda record: record.at):
            records = list(together)
            for record in records:
                apply_event(self._state, record.event, at)
            self.seq = records[-1].seq
            for seq, _, event in records:
                if seq >= self._after.seq:
                    yield from self._told(seq, event)

    def _told(self, seq: int, event: e.Event) -> Iterator[tuple[FeedCursor, Update]]:
        # With its policy, a resumption would sum up what this reader has been told already.
        plain = replace(event, policy=None) if isinstance(event, e.RunResumed) else event
        for part, update in enumerate(updates(plain, self._state, self._journal.values), 1):
            leaves_queue = seq == 2 and update.kind == "run.resumed"
            if (place := FeedCursor(seq, part)) > self._after and not leaves_queue:
                yield place, replace(update, run=self._journal.id)


def progress_line(update: Update) -> str | None:
    """A line for a caller that shows progress, if the update is worth one."""
    if update.kind not in _MILESTONES:
        return None
    subject = f"{update.task} ({update.worker})" if update.worker else update.task or "The run"
    what = "asks" if update.request else update.kind.removeprefix("task.")
    return f"{subject} {what}{f': {update.message[:200]}' if update.message else ''}"


class Service:
    def __init__(self, served: ServedTeam, store: Store, concurrency: int, queue: int, redact: Redactor) -> None:
        self.team = served.team
        self._served, self._store, self._queue = served, store, queue
        self._table = RunQueue(store.database, self.team.name)
        self.queue_runner = QueueRunner(served, store, self._table, concurrency, redact)
        self._admitting = asyncio.Lock()
        self._answering: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._closed = False

    async def submit(self, submission: Submission, key: str | None = None, context: str = "") -> tuple[str, bool]:
        """The run's id, once it is on the disk, and whether it is new. The key decides the id."""
        id, content = digest(self.team.name, key or secrets.token_hex())[:20], submission.digest()
        # One at a time, so that no two take the queue's last place.
        async with self._admitting:
            earlier = await self._stored(self._admit, id, submission, content, context, set(self.queue_runner.in_hand))
        self.queue_runner.nudge()
        if earlier is not None and earlier.digest != content:
            raise ConfigError(f"That key was used for another request, which is run {id}. Use a new key.")
        return id, earlier is None

    async def show(self, id: str) -> ServedRun:
        while True:
            row, backing_off = await self.find(id), id in self.queue_runner.backoffs
            served_run = await self._stored(read_served_run, self._store, row, backing_off=backing_off)
            # A run that has just been put down looks queued, by a row that was read before that.
            if served_run is not None and (served_run.status != QUEUED or await self.find(id) == row):
                return served_run

    async def find(self, id: str) -> QueuedRun:
        if not _ID.fullmatch(id) or (row := await self._stored(self._table.find, id)) is None:
            raise RunNotFound(f"This service has no run {id[:80]!r}.")
        return row

    async def newest(self, limit: int, before: str | None, context: str | None = None) -> list[tuple[QueuedRun, str]]:
        """Each with its status."""
        rows = await self._stored(self._table.newest, limit, (await self.find(before)).run if before else None, context)
        return list(zip(rows, await self._stored(statuses, self._store, rows), strict=True))

    async def count(self, context: str | None) -> int:
        return await self._stored(self._table.count, context)

    async def follow(
        self, id: str, after: FeedCursor, *, past_waits: bool
    ) -> AsyncGenerator[tuple[FeedCursor, Update]]:
        """Until the run has ended or, unless `past_waits`, can't go on by itself."""
        await self.find(id)
        feed = UpdateFeed(await self._stored(self._store.open, id, kept=False), after)
        while True:
            bell = self.queue_runner.bell(id)
            row = await self.find(id)
            if feed.seq < row.seq:
                while page := await self._stored(feed.page):
                    for each in page:
                        yield each
            if feed.seq > row.seq:
                continue
            [status] = await self._stored(statuses, self._store, [row])
            if status not in ACTIVE_STATUSES and not (past_waits and status == "waiting"):
                return
            if self._closed:
                raise ServiceUnavailable(_STOPPING)
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await bell.wait()

    async def respond(self, id: str, request: str, decision: Decision, body: Note, *, by: str) -> None:
        runs = Runs(self._store.location, by=by)
        # One at a time, so that of two who answer at once, the second is told that it came too late.
        async with self._answering.setdefault(id, asyncio.Lock()):
            if request not in (open_ := [each.id for each in (await self.show(id)).requests]):
                hint = f"Open: {', '.join(open_[:30])}." if open_ else "It has none."
                raise StateConflict(f"Run {id} has no open request {request[:80]!r}. {hint}")
            if isinstance(body, Answer):
                await self._stored(runs.answer, id, request, value=body.value, note=body.note)
            elif decision == "approve" and isinstance(body, Approval):
                await self._stored(runs.approve, id, request, note=body.note, for_run=body.for_run)
            else:
                await self._stored(runs.approve if decision == "approve" else runs.deny, id, request, note=body.note)
        self.queue_runner.nudge()

    async def cancel(self, id: str, *, by: str) -> ServedRun:
        """Waits a little for the run to end. One that has compensations to run may take longer."""
        await self.find(id)
        with suppress(ConfigError):  # It has ended.
            await self._stored(Runs(self._store.location, by=by).cancel, id)
        self.queue_runner.nudge()
        self.queue_runner.ring(id)
        deadline = time.monotonic() + CANCEL_SECONDS
        while (await self.find(id)).due and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        served_run = await self.show(id)
        if served_run.ended and served_run.status != "cancelled":
            raise StateConflict(f"Run {id} has already ended: {served_run.status}.")
        return served_run

    async def require_ready(self) -> None:
        if self.queue_runner.stopping:
            raise ServiceUnavailable(_STOPPING)
        await self._stored(self._table.find, "")

    async def stop(self, give_up: asyncio.Event) -> None:
        await self.queue_runner.drain(give_up)
        self._closed = True
        self.queue_runner.ring()

    def _admit(self, id: str, given: Submission, content: str, context: str, in_hand: set[str]) -> QueuedRun | None:
        """Returns the run that the key already has, if any."""
        deadline = time.monotonic() + RIVAL_SECONDS
        while (earlier := self._table.find(id)) is None:
            if self.queue_runner.stopping:
                raise ServiceUnavailable(_STOPPING)
            if len(self._table.unstarted() | in_hand) >= self.queue_runner.concurrency + self._queue:
                raise QueueFull(f"The queue is full: it holds {self._queue:,}. Try again shortly.")
            try:
                caps = Budget(**given.budget.model_dump())
                self._served.enqueue(id, given.goal, given.inputs, caps, content, context, given.user)
                return None
            except ConfigError:
                if not (self._store.live(id) or self._table.find(id)):
                    raise
                if time.monotonic() > deadline:
                    raise StateConflict(
                        "Another server is taking a request with that key. Try again shortly."
                    ) from None
                time.sleep(0.05)
        return earlier

    async def _stored(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await in_thread(work, *args, **kwargs)
        except StoreError as error:
            self.queue_runner.complain(error)
            raise ServiceUnavailable("The server can't use its store. Try again shortly.") from None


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
        await in_thread(RunQueue(store.database, team.name).due)
        service = Service(served, store, concurrency, queue, Redactor(options.get("deps")))
        working, now = asyncio.create_task(service.queue_runner.work()), asyncio.Event()
        now.set()
        try:
            yield service
        finally:
            working.cancel()
            await service.stop(now)
