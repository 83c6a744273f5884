"""Carries the draft of an answer from the worker process that writes it to the clients that follow the run.

A draft is kept in its call's row, outside the journal, and so is deleted when the call ends.
"""

import asyncio
from contextlib import suppress

import msgspec

from chargehand.contracts.errors import StoreError
from chargehand.engines.cluster.threads import in_thread
from chargehand.store.blobs import encode
from chargehand.store.database import Database

DRAFT_SECONDS = 0.05
"""The shortest time between two saves of a draft, and between two reads."""
CHARS_A_SECOND = 200_000
"""A draft is saved whole, so a long one is saved less often."""


class DraftWriter:
    """The `draft` hook of a run's context in a worker process. It never makes the model's call wait."""

    def __init__(self, database: Database, run: int) -> None:
        self._database, self._run = database, run
        self._call = 0
        self._pieces: list[str] = []
        self._changed = False
        self._saving: asyncio.Task[None] | None = None

    def __call__(self, call: int, text: str | None) -> None:
        if text is None or call != self._call:
            self._call, self._pieces = call, []
        self._pieces.append(text or "")
        self._changed = True
        if self._saving is None or self._saving.done():
            self._saving = asyncio.create_task(self._save_changes())

    async def _save_changes(self) -> None:
        while self._changed:
            self._changed, text = False, "".join(self._pieces)
            with suppress(StoreError):  # The answer itself goes through the journal.
                await in_thread(self._save, self._call, text)
            await asyncio.sleep(max(DRAFT_SECONDS, len(text) / CHARS_A_SECOND))

    def _save(self, call: int, text: str) -> None:
        with self._database.transaction() as connection:
            update = "UPDATE calls SET draft = ? WHERE run = ? AND call = ?"
            connection.execute(update, (encode(text), self._run, call))


def read_draft(database: Database, run: int, call: int) -> str | None:
    """None if the call has yet to write, or has ended."""
    rows = database.rows("SELECT draft FROM calls WHERE run = ? AND call = ? AND draft IS NOT NULL", run, call)
    return msgspec.json.decode(rows[0][0], type=str) if rows else None
