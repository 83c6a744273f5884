"""Reads a run's updates from its journal. Each has a place that is the same in any process, at any time."""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.results import Update
from chargehand.core import State, fold
from chargehand.store import Journal
from chargehand.trace.updates import updates

PAGE = 500
_MILESTONES = ("task.started", "task.retrying", "task.succeeded", "task.failed", "task.skipped", "request.opened")


class Place(NamedTuple):
    seq: int
    """The event that the update comes from."""
    part: int
    """From 1. A run's result is part 0 of the event after its last."""

    def __str__(self) -> str:
        return f"{self.seq}-{self.part}"


START = Place(0, 0)


class Feed:
    """An update is worded from the state after its commit, so even a late reader folds the journal from its start."""

    def __init__(self, journal: Journal, after: Place) -> None:
        self.seq = 0
        self._journal, self._after, self._state = journal, after, State()
        self._reading: Iterator[tuple[Place, Update]] = iter(())

    def page(self) -> list[tuple[Place, Update]]:
        """Blocks. It is empty when all that has been committed has been read."""
        if page := list(islice(self._reading, PAGE)):
            return page
        self._reading = self._read()
        return list(islice(self._reading, PAGE))

    def _read(self) -> Iterator[tuple[Place, Update]]:
        for at, together in groupby(self._journal.records(self.seq), key=lambda record: record.at):
            records = list(together)
            for record in records:
                fold(self._state, record.event, at)
            self.seq = records[-1].seq
            for seq, _, event in records:
                if seq >= self._after.seq:
                    yield from self._told(seq, event)

    def _told(self, seq: int, event: e.Event) -> Iterator[tuple[Place, Update]]:
        # With its policy, a resumption would sum up what this reader has been told already.
        plain = replace(event, policy=None) if isinstance(event, e.RunResumed) else event
        for part, update in enumerate(updates(plain, self._state, self._journal.values), 1):
            leaves_queue = seq == 2 and update.kind == "run.resumed"
            if (place := Place(seq, part)) > self._after and not leaves_queue:
                yield place, replace(update, run=self._journal.id)


def milestone(update: Update) -> str | None:
    """A line for a caller that shows progress, if the update is worth one."""
    if update.kind not in _MILESTONES:
        return None
    subject = f"{update.task} ({update.worker})" if update.worker else update.task or "The run"
    what = "asks" if update.request else update.kind.removeprefix("task.")
    return f"{subject} {what}{f': {update.message[:200]}' if update.message else ''}"
