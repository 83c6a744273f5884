"""Reads a run's updates from its journal, each with a cursor that is the same in any process, at any time."""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.results import Update
from chargehand.core import State, apply_event
from chargehand.store import Journal
from chargehand.trace.updates import updates

PAGE = 500
_MILESTONES = ("task.started", "task.retrying", "task.succeeded", "task.failed", "task.skipped", "request.opened")


class FeedCursor(NamedTuple):
    """The position of an update in a run's feed. It is the id of a server-sent event."""

    seq: int
    """The number of the event that the update comes from."""
    part: int
    """Which of the event's updates, from 1. A run's result is part 0 of the event after its last."""

    def __str__(self) -> str:
        return f"{self.seq}-{self.part}"


START = FeedCursor(0, 0)


class UpdateFeed:
    """The updates after a cursor.

    An update is built from the state after its commit, so even a late reader applies the journal from its start.
    """

    def __init__(self, journal: Journal, after: FeedCursor) -> None:
        self.seq = 0
        self._journal, self._after, self._state = journal, after, State()
        self._unread: Iterator[tuple[FeedCursor, Update]] = iter(())

    def page(self) -> list[tuple[FeedCursor, Update]]:
        """The next updates, or none when every commit has been read. Blocks on the store."""
        if page := list(islice(self._unread, PAGE)):
            return page
        self._unread = self._read()
        return list(islice(self._unread, PAGE))

    def _read(self) -> Iterator[tuple[FeedCursor, Update]]:
        for at, committed in groupby(self._journal.records(self.seq), key=lambda record: record.at):
            records = list(committed)
            for record in records:
                apply_event(self._state, record.event, at)
            self.seq = records[-1].seq
            for seq, _, event in records:
                if seq >= self._after.seq:
                    yield from self._updates_of(seq, event)

    def _updates_of(self, seq: int, event: e.Event) -> Iterator[tuple[FeedCursor, Update]]:
        # With its policy, a resumption would sum up what this reader has already received.
        plain = replace(event, policy=None) if isinstance(event, e.RunResumed) else event
        for part, update in enumerate(updates(plain, self._state, self._journal.values), 1):
            leaves_queue = seq == 2 and update.kind == "run.resumed"
            if (cursor := FeedCursor(seq, part)) > self._after and not leaves_queue:
                yield cursor, replace(update, run=self._journal.id)


def progress_line(update: Update) -> str | None:
    """A line for a caller that shows progress, or None if the update is not a milestone."""
    if update.kind not in _MILESTONES:
        return None
    subject = f"{update.task} ({update.worker})" if update.worker else update.task or "The run"
    what = "asks" if update.request else update.kind.removeprefix("task.")
    return f"{subject} {what}{f': {update.message[:200]}' if update.message else ''}"
