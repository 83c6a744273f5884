"""The store as the viewer holds it open, with the few runs that are being looked at.

A run that is being looked at: its trace, each task's events, and which tasks have changed since when.
"""

import os
import secrets
from collections import OrderedDict
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any, TypeVar

from chargehand.contracts import events as e
from chargehand.contracts.policies import qualify
from chargehand.store import Journal, Record, Store
from chargehand.store.database import StoreLocation
from chargehand.store.journal import gc_paused
from chargehand.store.sqlite import Sqlite
from chargehand.trace.build import Trace
from chargehand.trace.spans import Span
from chargehand.viewer.status import CommandFormatter, PendingWork

T = TypeVar("T")
MOST_OPEN = 4
PATIENCE = 2.0
"""Seconds to wait for a store's server. The page says that it is away, and asks again."""


class CachedRun:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.trace = Trace(journal)
        self.state = self.trace.state
        self.records: dict[str, list[Record]] = {}
        self.spans: dict[str, list[Span]] = {}
        self.pauses: list[Span] = []
        self._epoch = ""
        self._changed: dict[str, int] = {}
        self._askers: dict[str, str] = {}
        self._last: Record | None = None
        self._made: dict[object, Any] = {}
        self.advance()
        if self._last is None:
            journal.load()  # It says how a run with no events is damaged.

    @property
    def cursor(self) -> str:
        return f"{self._epoch}.{self.trace.seq}"

    def advance(self) -> bool:
        """False if the journal is no longer this run's: it was pruned, and another has its id."""
        trace, seq, known = self.trace, self.trace.seq, len(self.trace.spans)
        if self._last is not None and next(self.journal.records(seq - 1), None) != self._last:
            return False
        with gc_paused():
            if trace.advance():
                self._made.clear()
                self._take(takewhile(lambda record: record.seq <= trace.seq, self.journal.records(seq)))
                for span in trace.spans[known:]:
                    (self.pauses if span.kind == "pause" else self.spans.setdefault(span.task, [])).append(span)
        return True

    def since(self, cursor: str) -> list[str] | None:
        """The tasks that have changed, in the order in which they were made. None where all must be sent again."""
        epoch, _, seq = cursor.partition(".")
        if epoch != self._epoch or not seq.isdecimal() or len(seq) > 18:
            return None
        after = int(seq)
        return [] if after == self.trace.seq else [id for id in self.state.tasks if self._changed[id] > after]

    def once(self, make: Callable[["CachedRun"], T]) -> T:
        """Made again only when the run has moved."""
        if make not in self._made:
            self._made[make] = make(self)
        made: T = self._made[make]
        return made

    def _take(self, records: Iterable[Record]) -> None:
        touched = set()
        for record in records:
            self._last, event = record, record.event
            if isinstance(event, e.RequestOpened):
                self._askers[event.request] = event.task
            if isinstance(event, e.TaskEvent | e.RequestAnswered):
                id = event.task if isinstance(event, e.TaskEvent) else self._askers[event.request]
                self.records.setdefault(id, []).append(record)
                touched.add(id)
            elif isinstance(event, e.RunStarted | e.TasksReset):  # A reset removes tasks, which no change can say.
                self._epoch = secrets.token_hex(4)
            elif isinstance(event, e.RunPaused | e.RunResumed):
                touched.update(self.trace.current)
        self._touch(touched)

    def _touch(self, ids: set[str]) -> None:
        tasks = self.state.tasks
        for id in tasks.keys() - self._changed.keys():
            ids.add(id)
            if replaced := tasks[id].spec.replaces:
                ids.add(qualify(tasks[id].team or "", replaced))
        for id in ids & tasks.keys():
            for each in self.state.self_and_ancestors(tasks[id]):
                self._changed[each.id] = self.trace.seq


class RunCache:
    """For one thread at a time."""

    def __init__(self, location: StoreLocation, command: CommandFormatter) -> None:
        self.command = command
        self.needs: dict[str, tuple[float, PendingWork]] = {}
        """What each run in the inbox needed, and when it had last been updated."""
        self.opened: OrderedDict[str, CachedRun] = OrderedDict()
        self._store = Store(location)
        self._file: tuple[os.PathLike[str], os.stat_result] | None = None
        self.store().list(1)  # A store that can't be read is reported now, and not on every page.

    def store(self) -> Store:
        """A folder that is deleted and made again is a new store, which the old connection would never show."""
        if self._file is not None and not _is_still(*self._file):
            self.close()
            self._store = Store(self._store.location)
        if self._file is None and self._store.exists:
            database = self._store.database
            database.patience = PATIENCE
            if isinstance(database, Sqlite):
                self._file = database.path, database.path.stat()
        return self._store

    def run(self, id: str) -> CachedRun:
        """As it stands now."""
        store = self.store()
        journal = store.open(id, kept=False)
        run = self.opened.pop(id, None)
        if run is None or run.journal.run != journal.run or not run.advance():
            run = CachedRun(journal)
        self.opened[id] = run
        if len(self.opened) > MOST_OPEN:
            self.opened.popitem(last=False)
        return run

    def close(self) -> None:
        self._store.__exit__(None, None, None)
        self.opened.clear()
        self.needs.clear()
        self._file = None


def _is_still(path: os.PathLike[str], before: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.stat(path), before)
    except OSError:
        return False
