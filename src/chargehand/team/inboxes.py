"""One look at the store's inboxes for all the runs of a process.

Each live run looks at its own ten times a second, on the event loop, and hundreds would leave time for little else.
"""

import time

from chargehand.contracts.words import Word
from chargehand.engines.local import INBOX_POLL
from chargehand.store import Journal
from chargehand.store.database import Database


class Inboxes:
    def __init__(self) -> None:
        self._with_word: set[int] = set()
        self._stale_at = 0.0

    def join(self, journal: Journal, database: Database) -> None:
        """The run's first look is still its own, since a cancel must be heard before anything starts."""
        own, looked = journal.inbox, False

        def inbox(*, wait: bool = True) -> dict[int, Word]:
            nonlocal looked
            if not wait and looked and journal.run not in self._look(database):
                return {}
            looked |= not wait
            return own(wait=wait)

        vars(journal).update(inbox=inbox)

    def _look(self, database: Database) -> set[int]:
        if time.monotonic() >= self._stale_at:
            self._with_word = {run for (run,) in database.glance("SELECT DISTINCT run FROM inbox")}
            self._stale_at = time.monotonic() + INBOX_POLL
        return self._with_word
