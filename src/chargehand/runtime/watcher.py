"""Passes a run's updates to its `watch` function."""

import logging
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.messages import Usage
from chargehand.contracts.results import Update
from chargehand.core import State
from chargehand.store import Journal
from chargehand.trace.answer import AnswerStream
from chargehand.trace.updates import updates


class Watcher:
    """Turns events into updates for `watch`. An exception in `watch` is logged once, and never stops the run."""

    def __init__(self, watch: Callable[[Update], None] | None, journal: Journal) -> None:
        self._watch, self._journal = watch, journal
        self._logged_error = False
        self._answer = AnswerStream(journal.id, journal.values, self._emit)
        self._state = State()

    def observe(self, events: Sequence[e.Event], state: State) -> None:
        if self._watch is None:
            return
        self._state = state
        for event in events:
            if isinstance(event, e.ModelReplied) and event.uses and event.outcome is None:
                self._answer.end_preamble(event.call)
            for update in updates(event, state, self._journal.values):
                if update.kind in ("run.ended", "run.waiting"):
                    self._answer.update(state)
                self._emit(update)
        self._answer.update(state)

    @property
    def draft(self) -> Callable[[int, str | None], None] | None:
        """The `draft` hook of a run's context, or None if nobody watches."""
        return None if self._watch is None else lambda call, text: self._answer.write(self._state, call, text)

    def replace_draft(self, call: int, text: str) -> None:
        """Takes all that a call in another process has written of the answer so far."""
        self._answer.replace(self._state, call, text)

    def progress(self, task: str, read: int, written: int) -> None:
        self._emit(Update("model.progress", time.time(), task=task, usage=Usage(read, written)))

    def warn(self, message: str) -> None:
        """Reports a warning that is not in the journal. Without a `watch` function, the warning is logged."""
        if self._watch is None:
            logging.getLogger("chargehand").warning("%s", message)
        self._emit(Update("run.warning", time.time(), message=message))

    def _emit(self, update: Update) -> None:
        try:
            if self._watch is not None:
                self._watch(replace(update, run=self._journal.id))
        except Exception:  # Stopping here would cut off calls that are paid for, or that run only once.
            if not self._logged_error:
                logging.getLogger("chargehand").exception("`watch` raised. The run goes on.")
            self._logged_error = True
