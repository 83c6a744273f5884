"""One run's journal. Anyone may read it and post to its inbox; only the holder of its lease writes events."""

import gc
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from itertools import count, repeat, starmap
from typing import Any, NamedTuple

import msgspec

from chargehand.contracts import events as e
from chargehand.contracts.allowances import Grant, Refusal, ReservationRequest
from chargehand.contracts.commands import ControlMessage
from chargehand.contracts.errors import ConfigError, StoreError
from chargehand.contracts.plans import Ref
from chargehand.contracts.policies import RoutingStats
from chargehand.core import State, apply_event
from chargehand.core.limits.budget import spent
from chargehand.store import snapshots
from chargehand.store.blobs import BlobStore, encode
from chargehand.store.database import Connection, Database, DatabaseLocked, Writer
from chargehand.store.ledger import LedgerEntry, Payer, RunLedger
from chargehand.store.memory import NewMemory, save_memories
from chargehand.store.routing_stats import save_routing_stats
from chargehand.store.snapshots import SnapshotWriter
from chargehand.store.tool_library import LibraryChange, library_changes, save_changes

PAGE = 5000
SMALL_BATCH = 2**20
SNAPSHOT_EVERY = 2000
"""Events between snapshots, at least. A large state is saved less often, so that the cost stays linear."""
_ADVANCE = """UPDATE runs SET (status, tokens, updated, seq, remembers, resume_at) = (?, ?, ?, ?, ?, ?)
    WHERE run = ? AND fence = ? AND seq = ?"""


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pauses the garbage collector while a large plan or state is built, which halves the time.

    Use it only for code that doesn't await. Where threads overlap, the collector is back when the first of them is
    done.
    """
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Record(NamedTuple):
    """An event with its number and its time."""

    seq: int
    at: float
    event: e.Event


class CommitBatch(NamedTuple):
    """All that one commit writes, encoded, so that another thread can write it while the state moves on."""

    first: int
    at: float
    bodies: list[str]
    blobs: dict[Ref, bytes]
    status: str
    tokens: int
    snapshot: SnapshotWriter | None
    consumed: Sequence[int]
    lessons: Sequence[NewMemory]
    experience: RoutingStats | None
    ledger: LedgerEntry | None = None
    resume_at: float | None = None
    tools: Sequence[LibraryChange] = ()
    also: Callable[[Any, int], None] | None = None
    """More to write in the same transaction, given its connection and the run's number.

    With no events to tell by, a batch that was cut off is written again, so this must then be safe to repeat.
    """


class Journal:
    """The events of one run. A writer calls `acquire`, `load`, then `prepare` and `commit` for each batch."""

    def __init__(self, database: Database, id: str, run: int = 0) -> None:
        """With no `run`, the first commit creates it."""
        self.id = id
        self.values = BlobStore(database, run)
        self.lease = database.lease(id)
        self.heading = ("", "")
        self.lessons: Callable[[State, BlobStore], Sequence[NewMemory]] | None = None
        """What to remember of the run. It is written by the commit that ends the run, so no crash can part the two."""
        self.experience: Callable[[State, BlobStore], RoutingStats] | None = None
        self.ledger = RunLedger(database)
        self._database = database
        self._writer: Writer | None = None
        self._fence = 0
        self._seq = 0
        self._snapshot_seq = 0
        self._packing: SnapshotWriter | None = None

    @property
    def run(self) -> int:
        return self.values.run

    @property
    def seq(self) -> int:
        """The number of the last event that has been loaded or prepared."""
        return self._seq

    @property
    def remembers(self) -> bool:
        """Whether the last writer had `lessons`. A process that ends the run without having its team needs to know."""
        return bool(self._database.rows("SELECT 1 FROM runs WHERE run = ? AND remembers = 1", self.run))

    def acquire(self) -> None:
        """Takes the lease, and fences off any earlier holder that still believes it has it."""
        self.lease.take()
        self._writer = self._database.writer()
        if self.run:
            self._fence = self._writer.patiently(self._raise_fence)
        self.lease.fence = self._fence

    def _raise_fence(self) -> int:
        with self._leased().transaction() as connection:
            connection.execute("UPDATE runs SET fence = fence + 1 WHERE run = ?", (self.run,))
            row = connection.execute("SELECT fence FROM runs WHERE run = ?", (self.run,)).fetchone()
        if row is None:
            raise ConfigError(f'Run "{self.id}" has just been pruned.')
        return int(row[0])

    def release(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None
        self.lease.release()

    def records(self, after: int = 0) -> Iterator[Record]:
        return starmap(Record, self._events(after))

    def _events(self, after: int) -> Iterator[tuple[int, float, e.Event]]:
        rows = self._database.rows("SELECT seq FROM runs WHERE run = ?", self.run)
        last = rows[0][0] if rows else 0
        query = "SELECT seq, at, body FROM events WHERE run = ? AND seq > ? AND seq <= ? ORDER BY seq LIMIT ?"
        decode = _decoder().decode
        while after < last:
            for seq, at, body in self._database.rows(query, self.run, after, last, PAGE) or [(0, 0.0, "")]:
                after += 1
                try:
                    event = decode(body)
                except (msgspec.DecodeError, TypeError):
                    event = None
                if event is None or seq != after:
                    raise self._database.damaged(f'event {after} of run "{self.id}" is missing or unreadable')
                yield seq, at, event

    @gc_paused()
    def load(self) -> State:
        """The run's state: its snapshot, if that is usable, with the later events applied."""
        state, self._seq = State(), 0
        for seq, seal, body in self._database.rows("SELECT seq, seal, body FROM snapshots WHERE run = ?", self.run):
            if (saved := snapshots.load_snapshot(seal, body)) is not None:
                state, self._seq = saved, seq
        self._snapshot_seq = self._seq
        self.update(state)
        if not state.tasks:
            raise self._database.damaged(f'run "{self.id}" has no events')
        self.ledger.mark_written(state)
        return state

    def update(self, state: State) -> None:
        """Applies to the state from `load` the events that another process has committed since."""
        for seq, at, event in self._events(self._seq):
            try:
                apply_event(state, event, at)
            except (LookupError, AssertionError, ValueError, TypeError) as error:
                raise self._database.damaged(f'event {seq} of run "{self.id}" does not fit those before') from error
            self._seq = seq

    def prepare(self, events: Sequence[e.Event], state: State, consumed: Sequence[int] = ()) -> CommitBatch:
        """Encodes events for `commit`. `state` is the one after them, and `consumed` the inbox entries that they
        handle.
        """
        first, self._seq = self._seq + 1, self._seq + len(events)
        running = state.status == "running"
        if self._seq - self._snapshot_seq >= max(SNAPSHOT_EVERY, len(state.tasks) // 2 if running else 0):
            self._packing, self._snapshot_seq = SnapshotWriter(self._seq, state), self._seq
        snapshot = None
        if self._packing is not None and not (running and self._packing.is_alive()):
            snapshot, self._packing = self._packing, None
        bodies, blobs = list(map(encode, events)), dict(self.values.unsaved)
        ends = state.ended and any(isinstance(event, e.RunEnded) for event in events)
        lessons = self.lessons(state, self.values) if ends and self.lessons else ()
        experience = self.experience(state, self.values) if ends and self.experience else None
        tokens = spent(state.root).tokens
        entry = self.ledger.entry(state)
        until = state.until if state.status == "waiting" else None
        batch = CommitBatch(
            first, state.at, bodies, blobs, state.status, tokens, snapshot, consumed, lessons, experience, entry, until
        )
        if (state.made_tools or state.tool_failures) and state.origin.payer is None:
            return batch._replace(tools=library_changes(events, state.origin, self.values))
        return batch

    def reserve(
        self, payer: Payer, requests: Mapping[str, ReservationRequest], now: float
    ) -> dict[str, Grant | Refusal]:
        """Sets aside what calls need of the team's allowances, until the next commit."""
        return self.ledger.reserve(self._leased(), self.run, payer, requests, now)

    def commit(self, batch: CommitBatch) -> None:
        """Writes a batch atomically. Follow it with `values.saved`, on the thread that uses the values, and `flush`."""
        self._leased().patiently(lambda: self._commit(batch))

    def hurry(self) -> None:
        """From now on a commit, even one under way, doesn't wait for an unreachable server."""
        self._leased().hurry()

    def commit_now(self, batch: CommitBatch) -> bool:
        """Commits a small batch unless that would mean waiting, and says whether it did."""
        if self._database.remote:
            return False
        if batch.snapshot or sum(map(len, batch.bodies)) + sum(map(len, batch.blobs.values())) > SMALL_BATCH:
            return False
        try:
            self._commit(batch)
        except DatabaseLocked:
            return False
        return True

    def flush(self) -> None:
        """Waits until what has been committed would outlive a power cut."""
        self._leased().flush()

    def _leased(self) -> Writer:
        assert self._writer is not None, "only the holder of the lease writes"
        return self._writer

    def _commit(self, batch: CommitBatch) -> None:
        """Writes a batch. It is safe to call again when the server's answer to the last try was lost."""
        last = batch.first + len(batch.bodies) - 1
        snapshot = batch.snapshot.result() if batch.snapshot else None
        with self._leased().transaction() as connection:
            run = self.run or self._create(connection, batch.at)
            row = (batch.status, batch.tokens, batch.at, last, self.lessons is not None, batch.resume_at)
            if connection.execute(_ADVANCE, (*row, run, self._fence, batch.first - 1)).rowcount:
                self._write(connection, run, batch, snapshot)
            else:
                self._require_committed(connection, run, last)
        self.values.run = run

    def _create(self, connection: Connection, at: float) -> int:
        """Inserts the run and returns its number, or 0 if another process has made a run with this id."""
        insert = "INSERT INTO runs (id, team, goal, status, created, updated) VALUES (?, ?, ?, '', ?, 0)"
        connection.execute(f"{insert} ON CONFLICT DO NOTHING", (self.id, *self.heading, at))
        row = connection.execute("SELECT run FROM runs WHERE id = ? AND created = ?", (self.id, at)).fetchone()
        return int(row[0]) if row else 0

    def _require_committed(self, connection: Connection, run: int, last: int) -> None:
        row = connection.execute("SELECT seq FROM runs WHERE run = ? AND fence = ?", (run, self._fence)).fetchone()
        if row is None:
            raise StoreError(f'Another process has taken over run "{self.id}", so this one stops.')
        if row[0] != last:
            raise StoreError(f'The store has lost the latest events of run "{self.id}". Resume it from what is left.')

    def _write(
        self, connection: Connection, run: int, batch: CommitBatch, snapshot: tuple[int, str, bytes] | None
    ) -> None:
        if batch.blobs:
            blobs = ((run, ref, body) for ref, body in batch.blobs.items())
            connection.executemany("INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT DO NOTHING", blobs)
        events = zip(repeat(run), count(batch.first), repeat(batch.at), batch.bodies)
        connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", events)
        if batch.consumed:
            connection.executemany("DELETE FROM inbox WHERE word = ?", ((control,) for control in batch.consumed))
        if snapshot is not None:
            connection.execute("DELETE FROM snapshots WHERE run = ?", (run,))
            connection.execute("INSERT INTO snapshots VALUES (?, ?, ?, ?)", (run, *snapshot))
        if batch.lessons:
            save_memories(self._database, connection, run, batch.lessons, batch.at)
        if batch.experience is not None:
            save_routing_stats(connection, run, batch.experience)
        if batch.tools:
            save_changes(self._database, connection, run, batch.tools, batch.at)
        if batch.also is not None:
            batch.also(connection, run)
        if batch.ledger is not None:  # Last, since it locks a row that all the team's runs write.
            self.ledger.write(connection, run, batch.ledger)

    def post(self, control: ControlMessage) -> None:
        """Leaves a control message in the run's inbox."""
        body = self.values.sealed(control)
        with self._database.transaction() as connection:
            connection.execute("INSERT INTO inbox (run, body) VALUES (?, ?)", (self.run, body))

    def inbox(self, *, wait: bool = True) -> dict[int, ControlMessage]:
        """The waiting control messages by number. Without `wait`, there are none while the server is unreachable."""
        read = self._database.rows if wait else self._database.glance
        rows = read("SELECT word, body FROM inbox WHERE run = ? ORDER BY word", self.run)
        try:
            bodies = ((number, self.values.unsealed(body.encode())) for number, body in rows)
            return {number: msgspec.json.decode(body, type=ControlMessage) for number, body in bodies}
        except msgspec.DecodeError as error:
            raise self._database.damaged(f'the inbox of run "{self.id}" is unreadable') from error


@cache
def _decoder() -> msgspec.json.Decoder[e.Event]:
    return msgspec.json.Decoder(reduce(operator.or_, e.ALL))
