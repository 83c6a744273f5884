"""Tells a run's `watch` function what happens."""

import logging
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.messages import Usage
from chargehand.contracts.results import Update
from chargehand.core import State
from chargehand.store import Journal
from chargehand.trace.updates import updates


class Watcher:
    def __init__(self, watch: Callable[[Update], None] | None, journal: Journal) -> None:
        self._watch, self._journal = watch, journal
        self._complained = False

    def observe(self, events: Sequence[e.Event], state: State) -> None:
        for event in events if self._watch else ():
            for update in updates(event, state, self._journal.values):
                self._emit(update)

    def progress(self, task: str, read: int, written: int) -> None:
        self._emit(Update("model.progress", time.time(), task=task, usage=Usage(read, written)))

    def warn(self, message: str) -> None:
        """For what is not in the journal. With no one watching, it goes to the log."""
        if self._watch is None:
            logging.getLogger("chargehand").warning("%s", message)
        self._emit(Update("run.warning", time.time(), message=message))

    def _emit(self, update: Update) -> None:
        try:
            if self._watch is not None:
                self._watch(replace(update, run=self._journal.id))
        except Exception:  # Stopping here would cut off calls that are paid for, or that run only once.
            if not self._complained:
                logging.getLogger("chargehand").exception("`watch` raised. The run goes on.")
            self._complained = True
