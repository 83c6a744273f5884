"""Keeps the store open for the viewer, with the few runs that are being looked at."""

import os
import secrets
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar

from chargehand.contracts import events as e
from chargehand.contracts.errors import StoreError
from chargehand.contracts.policies import qualify
from chargehand.core import State
from chargehand.core.answering import answering_call
from chargehand.engines.cluster.drafts import read_draft
from chargehand.engines.drafts import delete_draft, delete_expired_drafts, request_draft
from chargehand.store import Journal, Record, Store
from chargehand.store.database import StoreLocation
from chargehand.store.journal import gc_paused
from chargehand.store.sqlite import Sqlite
from chargehand.trace.build import Trace
from chargehand.trace.spans import Span
from chargehand.viewer.resume import ResumeProcess
from chargehand.viewer.spend import SpendReport
from chargehand.viewer.status import CommandFormatter, PendingWork, pending_work_of, run_status

T = TypeVar("T")
MOST_OPEN = 4
STORE_TIMEOUT_SECONDS = 2.0
"""How long to wait for a store's server. The page then says that the store is away, and asks again."""


class CachedRun:
    """A run that is being looked at: its trace, each task's events, and when each task last changed."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.trace = Trace(journal)
        self.state = self.trace.state
        self.records: dict[str, list[Record]] = {}
        self.spans: dict[str, list[Span]] = {}
        self.pauses: list[Span] = []
        self.requests: dict[str, e.RequestOpened] = {}
        """Every request that the run has opened."""
        self.roles: Counter[str] = Counter()
        """How many tasks have each role."""
        self._epoch = ""
        self._changed: dict[str, int] = {}
        """The number of the last event that changed each task, with the latest last."""
        self._last: Record | None = None
        self._computed: dict[object, Any] = {}
        self.advance()
        if self._last is None:
            journal.load()  # It says how a run with no events is damaged.

    @property
    def cursor(self) -> str:
        return f"{self._epoch}.{self.trace.seq}"

    def advance(self) -> bool:
        """Reads new events. Returns False if the run was pruned and another run now has its id."""
        trace, seq, known = self.trace, self.trace.seq, len(self.trace.spans)
        if self._last is not None and next(self.journal.records(seq - 1), None) != self._last:
            return False
        with gc_paused():
            if trace.advance():
                self._computed.clear()
                self._index_records(takewhile(lambda record: record.seq <= trace.seq, self.journal.records(seq)))
                for span in trace.spans[known:]:
                    (self.pauses if span.kind == "pause" else self.spans.setdefault(span.task, [])).append(span)
        return True

    def since(self, cursor: str) -> list[str] | None:
        """The ids of the tasks that changed after `cursor`, in order of creation. None if all must be sent again."""
        epoch, _, seq = cursor.partition(".")
        if epoch != self._epoch or not seq.isdecimal() or len(seq) > 18:
            return None
        changed = takewhile(lambda id: self._changed[id] > int(seq), reversed(self._changed))
        return sorted(changed, key=lambda id: self.state.tasks[id].order)

    def once(self, make: Callable[["CachedRun"], T]) -> T:
        """Calls `make`, and keeps its value until the run has new events."""
        if make not in self._computed:
            self._computed[make] = make(self)
        value: T = self._computed[make]
        return value

    def _index_records(self, records: Iterable[Record]) -> None:
        touched = set()
        for record in records:
            self._last, event = record, record.event
            if isinstance(event, e.RequestOpened):
                self.requests[event.request] = event
            if isinstance(event, e.TaskEvent | e.RequestAnswered | e.AnswerRefused):
                id = event.task if isinstance(event, e.TaskEvent) else self.requests[event.request].task
                self.records.setdefault(id, []).append(record)
                touched.add(id)
            elif isinstance(event, e.RunStarted | e.TasksReset):  # A reset removes tasks, which no change can say.
                self._epoch = secrets.token_hex(4)
                self._changed.clear()
                self.roles.clear()
            elif isinstance(event, e.RunPaused | e.RunResumed):
                touched.update(self.trace.current)
        self._touch(touched)

    def _touch(self, ids: set[str]) -> None:
        """Marks these tasks, new ones and their ancestors as changed, in a time that doesn't grow with the run."""
        tasks = self.state.tasks
        for id in takewhile(lambda id: id not in self._changed, reversed(tasks)):
            ids.add(id)
            self.roles[tasks[id].role] += 1
            if replaced := tasks[id].spec.replaces:
                ids.add(qualify(tasks[id].team or "", replaced))
        for id in ids & tasks.keys():
            for each in self.state.self_and_ancestors(tasks[id]):
                self._changed.pop(each.id, None)
                self._changed[each.id] = self.trace.seq


def pending_work_in(run: CachedRun) -> PendingWork:
    return pending_work_of(run.state, run.journal)


class _InboxEntry(NamedTuple):
    identity: list[object]
    """Tells the run from another that had its id."""
    seq: int
    pending_work: PendingWork
    loaded: tuple[Journal, State] | None
    """Kept while the run is running, so that only its new events are read."""


class RunCache:
    """The store and the most recently viewed runs. Not thread-safe."""

    def __init__(self, location: StoreLocation, command: CommandFormatter) -> None:
        self.command = command
        self.pending_work: dict[str, _InboxEntry] = {}
        """For each run in the inbox, how far its journal had got and what it needed then."""
        self.resumes: dict[str, ResumeProcess] = {}
        """By a run's instance, the last process that was started to resume it."""
        self.spend = SpendReport()
        self._drafts: set[int] = set()
        """The numbers of the runs whose drafts have been asked for."""
        self.opened: OrderedDict[str, CachedRun] = OrderedDict()
        self._store = Store(location)
        self._file: tuple[os.PathLike[str], os.stat_result] | None = None
        self.store().list(1)  # A store that can't be read is reported now, and not on every page.
        if self._store.exists:
            with suppress(StoreError):
                delete_expired_drafts(self._store.database)

    def store(self) -> Store:
        """The store. A folder that was deleted and made again is reopened, as the old connection can't see it."""
        if self._file is not None and not _is_same_file(*self._file):
            self._drafts.clear()
            self.close()
            self._store = Store(self._store.location)
        if self._file is None and self._store.exists:
            database = self._store.database
            database.patience = STORE_TIMEOUT_SECONDS
            if isinstance(database, Sqlite):
                self._file = database.path, database.path.stat()
        return self._store

    def run(self, id: str) -> CachedRun:
        """The run with this id, brought up to date."""
        store = self.store()
        journal = store.open(id, kept=False)
        run = self.opened.pop(id, None)
        if run is None or run.journal.run != journal.run or not run.advance():
            run = CachedRun(journal)
        self.opened[id] = run
        if len(self.opened) > MOST_OPEN:
            self.opened.popitem(last=False)
        return run

    def pending_work_of(self, id: str) -> tuple[Journal, int, PendingWork]:
        """A run's journal, the number of its last event, and what it needs. It is read again only if it has changed."""
        store = self.store()
        journal = store.open(id, kept=False)
        rows = store.database.rows("SELECT seq, run, created FROM runs WHERE run = ?", journal.run)
        seq, *identity = rows[0] if rows else (0,)
        known = self.pending_work.pop(id, None)
        if known is not None and known.identity != identity:
            known = None
        if known is None or known.seq != seq:
            if id in self.opened:
                work, loaded = self.run(id).once(pending_work_in), None
            else:
                reader, state = loaded = known.loaded if known and known.loaded else (journal, journal.load())
                reader.update(state)
                work = pending_work_of(state, reader)
            known = _InboxEntry(identity, seq, work, loaded if work.status == "running" else None)
        self.pending_work[id] = known
        return journal, seq, known.pending_work

    def status_of(self, id: str) -> dict[str, Any]:
        journal, seq, pending_work = self.pending_work_of(id)
        return self.with_resume(run_status(self.store(), journal, pending_work, self.command), seq)

    def with_resume(self, status: dict[str, Any], seq: int) -> dict[str, Any]:
        """Adds to a run's status that a process is starting to resume it, or why the last one could not."""
        process = self.resumes.get(status["instance"])
        if process is None or status["next"] is None or process.seq < seq:
            return status
        if not process.exited:
            return status | {"next": status["next"] | {"starting": True}}
        return status | {"next": status["next"] | {"failure": process.error or "The process changed nothing."}}

    def draft(self, run: CachedRun, *, live: bool) -> str | None:
        """What the run has written so far of its answer, if it is writing one that no guardrail must see first."""
        database, number = self.store().database, run.journal.run
        call = answering_call(run.state) if live and run.state.status == "running" else None
        with suppress(StoreError):  # In a store that can only be read, the answer appears when it is whole.
            if call is not None and run.state.origin.engine:
                return read_draft(database, number, call)
            if call is not None:
                self._drafts.add(number)
                return request_draft(database, number, call)
            if number in self._drafts:
                self._drafts.remove(number)
                delete_draft(database, number)
        return None

    def close(self) -> None:
        with suppress(StoreError):
            while self._drafts:
                delete_draft(self._store.database, self._drafts.pop())
        self._store.__exit__(None, None, None)
        self.opened.clear()
        self.pending_work.clear()
        self._file = None


def _is_same_file(path: os.PathLike[str], before: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.stat(path), before)
    except OSError:
        return False
