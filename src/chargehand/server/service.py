"""The service behind all the server's interfaces: submits, shows, follows, answers and cancels runs."""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from copy import copy
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar, get_args
from weakref import WeakValueDictionary

from msgspec.structs import replace

from chargehand.contracts.attachments import Image
from chargehand.contracts.conversations import ConversationInfo, Turn
from chargehand.contracts.errors import ChargehandError, ConfigError, StoreError
from chargehand.contracts.events import RequestKind
from chargehand.contracts.plans import digest
from chargehand.contracts.results import Result, Update, Waiting
from chargehand.engines.cluster.threads import in_thread
from chargehand.server.bodies import Answer, Approval, Note, Submission
from chargehand.server.errors import Forbidden, NotFound, QueueFull, ServiceUnavailable, StateConflict
from chargehand.server.feed import WHOLE_ANSWER, AnswerReader, FeedCursor, LiveRun, UpdateFeed
from chargehand.server.queue import POLL_SECONDS, QueueRunner, ServedTeam, Ticket
from chargehand.spec.team import PlanLike
from chargehand.store import Store
from chargehand.store.lease import RunBusy
from chargehand.store.redaction import Redactor
from chargehand.store.run_queue import QueuedRun, RunQueue
from chargehand.team.conversations import Conversations
from chargehand.team.runs import Runs
from chargehand.team.supervisor import Options, Supervisor
from chargehand.text.format import run_status
from chargehand.trace.result import result_of
from chargehand.trace.stalls import find_stalls

QUEUED = "queued"
ACTIVE_STATUSES = (QUEUED, "running")
QUESTIONS = ("question", "task")
"""The kinds of request that text can answer."""
_BACKING_OFF = "The server can't carry the run on at present, and will try again. Its log says why."
P = ParamSpec("P")
T = TypeVar("T")
Decision = Literal["approve", "deny", "answer"]
DUPLICATE_SECONDS = 10.0
"""How long another server may take to record a submission that this server has also received."""
CANCEL_SECONDS = 5.0
_STOPPING = "The server is stopping. Try again shortly."
_ID = re.compile(r"[0-9a-f]{20}")


@asynccontextmanager
async def open_service(
    team: Supervisor, *, plan: PlanLike | None = None, concurrency: int, queue: int, options: Options
) -> AsyncIterator["Service"]:
    """Carries out the team's submitted runs while the block lasts.

    Leaving it cancels any that `stop` has not drained.
    """
    async with AsyncExitStack() as stack:
        store = stack.enter_context(Store(options.get("store")))
        served = ServedTeam(team, plan, options | Options(store=store.location), stack)
        await served.check()
        # Callers get an answer at once during an outage of the store. Runs have their own connections, which wait.
        store.database.patience = 0
        await in_thread(RunQueue(store.database, team.name).due)
        service = Service(served, store, concurrency, queue, Redactor(options.get("deps")))
        working, now = asyncio.create_task(service.queue_runner.run()), asyncio.Event()
        now.set()
        try:
            yield service
        finally:
            working.cancel()
            await service.stop(now)


class Service:
    """One team's runs. All their state is in the store, so several servers can share it."""

    def __init__(self, served: ServedTeam, store: Store, concurrency: int, queue: int, redact: Redactor) -> None:
        self.team = served.team
        self._served, self._store, self._queue = served, store, queue
        self._table = RunQueue(store.database, self.team.name)
        self.queue_runner = QueueRunner(served, store, self._table, concurrency, redact)
        self.user: str | None = None
        """The user to whose runs and conversations this object is confined, if any."""
        self._admitting = asyncio.Lock()
        self._answering: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._abandoned: set[asyncio.Task[None]] = set()
        self._closed = asyncio.Event()

    def for_user(self, user: str | None) -> "Service":
        """The service as a user's token gets it: no other user's run or conversation exists. None confines nothing."""
        confined = copy(self)
        confined.user = user
        return confined

    def acting_for(self, claimed: str | None) -> str | None:
        """The user whom a request is for. Raises Forbidden if it names one that its token is not bound to."""
        if self.user is not None and claimed not in (None, self.user):
            raise Forbidden(f"This token is for the user {self.user!r}, and can't act for another. Leave `user` out.")
        return self.user or claimed

    async def submit(
        self, given: Submission, key: str | None = None, context: str = "", chat: Options | None = None
    ) -> tuple[str, bool]:
        """Records a run, and returns its id and whether it is new.

        The idempotency `key` decides the id, and each user's token has keys of its own. `chat` has the history and the
        images of a turn whose client keeps the conversation.
        """
        given = given.model_copy(update={"user": self.acting_for(given.user)})
        id = digest(self.team.name, key or secrets.token_hex(), *filter(None, [self.user]))[:20]
        ticket = Ticket(id, _content_digest(given, chat or {}), context)
        # One at a time, so that no two take the queue's last place.
        async with self._admitting:
            earlier = await self._with_store(self._admit, ticket, given, chat or {}, set(self.queue_runner.in_hand))
        self.queue_runner.poll_now()
        if earlier is not None and earlier.digest != ticket.digest:
            raise ConfigError(f"That key was used for another request, which is run {id}. Use a new key.")
        return id, earlier is None

    def abandon(self, run: str | Awaitable[tuple[str, bool]], *, by: str) -> None:
        """Cancels a run or a submission whose caller has gone, unless it is the server that is stopping."""

        async def cancel() -> None:
            with suppress(ChargehandError):
                await self.cancel(run if isinstance(run, str) else (await run)[0], by=by)

        if not self.queue_runner.stopping:
            self._abandoned.add(task := asyncio.create_task(cancel()))
            task.add_done_callback(self._abandoned.discard)

    async def show(self, id: str) -> "ServedRun":
        while True:
            row, backing_off = await self.find(id), id in self.queue_runner.backoffs
            served_run = await self._with_store(read_served_run, self._store, row, backing_off=backing_off)
            # A run that has just been released looks queued, by a row that was read before that.
            if served_run is not None and (served_run.status != QUEUED or await self.find(id) == row):
                return served_run

    async def find(self, id: str) -> QueuedRun:
        """Every method that takes a run's id starts here, so this is where a user is kept from the runs of others."""
        row = await self._with_store(self._table.find, id) if _ID.fullmatch(id) else None
        if row is None or self.user not in (None, row.user):
            raise NotFound(f"This service has no run {id[:80]!r}.")
        return row

    async def newest(self, limit: int, before: str | None, context: str | None = None) -> list[tuple[QueuedRun, str]]:
        """The newest runs, each with its status. `before` is the id of the last run of the previous page."""
        last = (await self.find(before)).run if before else None
        rows = await self._with_store(self._table.newest, limit, last, context, self.user)
        return list(zip(rows, await self._with_store(statuses, self._store, rows), strict=True))

    async def count(self, context: str | None) -> int:
        return await self._with_store(self._table.count, context, self.user)

    async def conversations(self, user: str | None) -> list[ConversationInfo]:
        """The team's conversations with a user, or with everyone if neither `user` nor the token names one."""
        found = await self._with_store(Conversations(self._store.location).list, user=self.acting_for(user))
        return [each for each in found if each.team == self.team.name]

    async def turns(self, id: str, user: str | None) -> Sequence[Turn]:
        user = await self._owner_of(id, user)
        return await self._with_store(Conversations(self._store.location).turns, id, user=user)

    async def delete_conversation(self, id: str, user: str | None) -> None:
        """Deletes a conversation with its runs."""
        user = await self._owner_of(id, user)
        try:
            await self._with_store(Conversations(self._store.location).delete, id, user=user)
        except RunBusy:
            raise StateConflict(f"A turn of {id!r} is running. Cancel it, or wait for it to end.") from None

    async def follow(
        self, id: str, after: FeedCursor, *, past_waits: bool, rejoined: bool = False
    ) -> AsyncGenerator[tuple[FeedCursor | None, Update]]:
        """Yields the run's updates until it ends or, without `past_waits`, until it can't go on by itself.

        Those of the answer are not recorded, so they have no cursor, and each follower gets the answer from its start.
        One that has `rejoined` gets a reset first.
        """
        await self.find(id)
        feed = UpdateFeed(await self._with_store(self._store.open, id, kept=False), after)
        live, answer = self.queue_runner.live_run(id), AnswerReader(id, rejoined=rejoined)
        while True:
            commits, row = live.commits, await self.find(id)
            behind = feed.seq < row.seq
            while behind and (page := await self._with_store(feed.page)):
                for cursor, update in page:
                    if update.kind != WHOLE_ANSWER:
                        yield cursor, update
                    for each in answer.settle(update.text) if update.kind == WHOLE_ANSWER else ():
                        yield None, each
            if feed.seq > row.seq:
                continue
            [status] = await self._with_store(statuses, self._store, [row])
            for each in answer.settle("") if status == "waiting" else ():
                yield None, each
            if status not in ACTIVE_STATUSES and not (past_waits and status == "waiting"):
                return
            if self._closed.is_set():
                raise ServiceUnavailable(_STOPPING)
            async for each in _drafted(live, answer, commits):
                yield None, each

    async def respond(self, id: str, request: str, decision: Decision, body: Note, *, by: str) -> None:
        """Approves, denies or answers one of the run's open requests."""
        runs = self._runs(by)
        # One at a time, so that of two who answer at once, the second is told that it came too late.
        async with self._answering.setdefault(id, asyncio.Lock()):
            if request not in (open_ := [each.id for each in (await self.show(id)).requests]):
                hint = f"Open: {', '.join(open_[:30])}." if open_ else "It has none."
                raise StateConflict(f"Run {id} has no open request {request[:80]!r}. {hint}")
            if isinstance(body, Answer):
                await self._with_store(runs.answer, id, request, value=body.value, note=body.note)
            elif decision == "approve" and isinstance(body, Approval):
                await self._with_store(runs.approve, id, request, note=body.note, for_run=body.for_run)
            else:
                await self._with_store(
                    runs.approve if decision == "approve" else runs.deny, id, request, note=body.note
                )
        self.queue_runner.poll_now()

    async def cancel(self, id: str, *, by: str) -> "ServedRun":
        """Cancels the run, and waits a little for it to end. A run with compensations may take longer."""
        await self.find(id)
        with suppress(ConfigError):  # The run has already ended.
            await self._with_store(self._runs(by).cancel, id)
        self.queue_runner.poll_now()
        self.queue_runner.notify(id)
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
        await self._with_store(self._table.find, "")

    async def stop(self, give_up: asyncio.Event) -> None:
        """Drains the runs, and then ends the streams that follow them."""
        await self.queue_runner.drain(give_up)
        self._closed.set()
        self.queue_runner.notify()

    def _runs(self, by: str) -> Runs:
        return Runs(self._store.location, by=by if self.user is None else f"{self.user} ({by})")

    async def _owner_of(self, conversation: str, user: str | None) -> str | None:
        """The user whose conversation a request means. Raises NotFound unless they have it with this team."""
        user = self.acting_for(user)
        if not any((each.id, each.user) == (conversation, user) for each in await self.conversations(user)):
            hint = " If it is a user's, add ?user=NAME." if user is None else ""
            raise NotFound(f"This service has no conversation {conversation[:80]!r}.{hint}")
        return user

    def _admit(self, ticket: Ticket, given: Submission, chat: Options, active: set[str]) -> QueuedRun | None:
        """Queues the submission and returns None, or returns the run that its key already has."""
        deadline = time.monotonic() + DUPLICATE_SECONDS
        while (earlier := self._table.find(ticket.id)) is None:
            if self.queue_runner.stopping:
                raise ServiceUnavailable(_STOPPING)
            placed = self._table.unstarted() | active
            if (free := self.queue_runner.concurrency + self._queue - len(placed)) <= 0:
                raise QueueFull(f"The queue is full: it holds {self._queue:,}. Try again shortly.")
            # No user has more places than they leave free, so there is room for the next user.
            if given.user is not None and (own := len(placed & self._table.open_runs(given.user))) >= free:
                raise QueueFull(f"This user's share of the queue is full, with {own:,} runs. Try again shortly.")
            try:
                self._served.enqueue(ticket, given, chat)
                return None
            except ConfigError:
                if not (self._store.live(ticket.id) or self._table.find(ticket.id)):
                    raise
                if time.monotonic() > deadline:
                    raise StateConflict(
                        "Another server is taking a request with that key. Try again shortly."
                    ) from None
                time.sleep(0.05)
        return earlier

    async def _with_store(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls `work` in a thread. A store error is logged, and callers get a message with no detail of the server."""
        try:
            return await in_thread(work, *args, **kwargs)
        except StoreError as error:
            self.queue_runner.log_error(error)
            raise ServiceUnavailable("The server can't use its store. Try again shortly.") from None


class ServedRun(NamedTuple):
    """A served run's result, with a status that can also be `queued`."""

    row: QueuedRun
    status: str
    result: Result[Any]

    @property
    def ended(self) -> bool:
        return self.status not in (*ACTIVE_STATUSES, "waiting")

    @property
    def requests(self) -> list[Waiting]:
        """What the run waits for that a caller can answer."""
        return [each for each in self.result.waiting if each.kind in get_args(RequestKind)]

    def to_dict(self) -> dict[str, Any]:
        return self.result.to_dict() | {"status": self.status}

    def summary(self) -> str:
        """The run's state in prose, for a caller that is a model."""
        result = self.result
        lines = [f"Run {result.id}: {run_status(self.status, declined=result.declined)}."]
        lines += [f"Cause: {result.error.message}"] if result.error else []
        lines += [f"Task {task.id} failed: {task.error.message}" for task in result.dead[:20] if task.error]
        lines += [f"It waits for {each.id} ({each.kind}): {each.message}" for each in result.waiting[:20]]
        return "\n".join([*lines, *(f"Warning: {each}" for each in result.warnings[:20])])


def _content_digest(given: Submission, chat: Options) -> str:
    if not chat:
        return given.digest()
    images = [each.ref for each in chat.get("attach") or () if isinstance(each, Image)]
    return digest(given.digest(), chat.get("history"), images)


async def _drafted(live: LiveRun, answer: AnswerReader, commits: int) -> AsyncIterator[Update]:
    """Yields the answer as it is written, until the run records something or it is time to look in the store."""
    deadline = asyncio.get_running_loop().time() + POLL_SECONDS
    while True:
        changed = live.changed
        for update in answer.read(live.draft):
            yield update
        if live.commits != commits or asyncio.get_running_loop().time() >= deadline:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await changed.wait()


def statuses(store: Store, rows: Sequence[QueuedRun]) -> list[str]:
    """The status of each run, given which of them some process holds."""
    leased = store.database.leased([row.id for row in rows if row.due or row.status == "running"])
    return [_status(row, leased=row.id in leased) for row in rows]


def read_served_run(store: Store, row: QueuedRun, *, backing_off: bool) -> ServedRun | None:
    """Loads a run. Returns None if it has paused, resumed or ended since `row` was read."""
    journal = store.open(row.id, kept=False)
    [status] = statuses(store, [row])
    answered = {control.request for control in journal.inbox().values() if control.request}
    state = journal.load()
    if state.status != row.status or (status == "waiting" and journal.seq != row.seq):
        return None
    result = result_of(row.id, state, journal.values, live=status in ACTIVE_STATUSES, answered=answered)
    if status in ACTIVE_STATUSES:
        stalls = find_stalls(store.database, journal, state) if state.origin.engine else []
        requests = [each for each in result.waiting if each.id in state.requests]
        warnings = (*result.warnings, _BACKING_OFF) if backing_off else result.warnings
        result = replace(result, waiting=(*requests, *stalls), warnings=warnings)
    return ServedRun(row._replace(seq=journal.seq), status, result)


def _status(row: QueuedRun, *, leased: bool) -> str:
    if row.status == "running" and leased:
        return "running"
    if row.due:
        return "running" if leased else QUEUED
    return "waiting" if row.status == "running" else row.status
