"""The store that a call of the command works on, and how to name it in the next call."""

import shlex
from typing import Any

from chargehand.contracts.events import Origin
from chargehand.contracts.results import Result
from chargehand.store import Store
from chargehand.store.dispatches import Dispatches
from chargehand.team.runs import Runs
from chargehand.trace.results import recorded_result


class Stored(Runs):
    def __init__(self, flag: str | None) -> None:
        # Made absolute now, since resuming changes the working directory.
        store = Store(flag)
        self.location, self.name = store.location, store.name
        self._flag = ["--store", flag if store.folder else store.name] if flag else []
        super().__init__(self.location)

    def command(self, *words: str) -> str:
        """A command to paste into the shell that this one was typed in."""
        return shlex.join(["chargehand", *words, *self._flag])

    def show(self, id: str) -> Result[Any]:
        """With secrets redacted, since it is printed."""
        return self._result(id, exact=False)

    def origin(self, id: str) -> Origin:
        with self._open(id) as (_, state):
            return state.origin

    def live(self, id: str) -> bool:
        with Store(self.location) as store:
            return store.open(id).lease.held()

    def posted(self, id: str) -> bool:
        """It is for worker processes to carry out."""
        with Store(self.location) as store:
            return Dispatches(store.database).posting(store.open(id).run) is not None

    def finished(self, id: str) -> bool:
        """It has ended, and no one has left word that would take it up again."""
        with self._open(id) as (journal, state):
            return state.ended and not journal.inbox()

    def abandoned(self, id: str) -> Result[Any]:
        """The result of a run that this process is leaving. A blocked event loop may still hold its lease."""
        with self._open(id) as (journal, state):
            return recorded_result(journal, state, live=False)
