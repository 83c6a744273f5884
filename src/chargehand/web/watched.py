"""A run that is being looked at: its trace, each task's events, and which tasks have changed since when."""

import secrets
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any, TypeVar

from chargehand.contracts import events as e
from chargehand.contracts.policies import within
from chargehand.store import Journal, Record
from chargehand.store.bulk import in_bulk
from chargehand.trace.spans import Span
from chargehand.trace.tracing import Trace

T = TypeVar("T")


class Watched:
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
        with in_bulk():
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

    def once(self, make: Callable[["Watched"], T]) -> T:
        """Made again only when the run has moved."""
        if make not in self._made:
            self._made[make] = make(self)
        made: T = self._made[make]
        return made

    def _take(self, records: Iterable[Record]) -> None:
        touched = set()
        for record in records:
            self._last, event = record, record.event
            if isinstance(event, e.Asked):
                self._askers[event.request] = event.task
            if isinstance(event, e.TaskEvent | e.Answered):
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
                ids.add(within(tasks[id].team or "", replaced))
        for id in ids & tasks.keys():
            for each in self.state.lineage(tasks[id]):
                self._changed[each.id] = self.trace.seq
