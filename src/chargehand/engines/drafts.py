"""Carries the draft of an answer from a run on the local engine to a viewer in another process.

A viewer asks for the draft by keeping a row of `drafts` fresh, and the run writes only into such a row. So a run that
nobody watches filters and writes nothing. Whichever of the two is done first deletes the row.
"""

import asyncio
from contextlib import suppress

import msgspec

from chargehand.agent.draft import AnswerForm, Draft
from chargehand.contracts.errors import StoreError
from chargehand.core import State
from chargehand.engines.cluster.drafts import CHARS_A_SECOND
from chargehand.engines.cluster.threads import in_thread
from chargehand.store import Journal
from chargehand.store.blobs import encode
from chargehand.store.database import Database

CHECK_SECONDS = 0.25
"""How often a run that is writing its answer looks for a request, and saves the draft if there is one."""
REQUEST_SECONDS = 10
"""How long a request lasts. A viewer renews it when half of that has passed."""


class RequestedDraftWriter:
    """Keeps the reply that a run's answer is in, and saves its draft while a viewer asks. No call waits for it."""

    def __init__(self, database: Database, journal: Journal, state: State) -> None:
        self._database, self._journal, self._state = database, journal, state
        self._call = 0
        self._draft: Draft | None = None
        self._unread: list[str] = []
        """The pieces of the reply that `_draft` has not been given."""
        self._text = ""
        self._closed = asyncio.Event()
        self._saving: asyncio.Task[None] | None = None

    def write(self, call: int, form: AnswerForm, piece: str) -> None:
        """The `raw_draft` hook of a run's context."""
        if self._draft is None or call != self._call:
            self._call, self._unread, self._text = call, [], ""
            self._draft = Draft(form, self._journal.values.redact, self._show)
            if not self._closed.is_set() and (self._saving is None or self._saving.done()):
                self._saving = asyncio.create_task(self._save_until_call_ends())
        self._unread.append(piece)

    async def close(self) -> None:
        self._closed.set()
        if self._saving is not None:
            await self._saving

    def _show(self, text: str | None) -> None:
        self._text = "" if text is None else self._text + text

    async def _save_until_call_ends(self) -> None:
        requested = False
        with suppress(StoreError):  # The answer itself goes through the journal.
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._closed.wait(), max(CHECK_SECONDS, len(self._text) / CHARS_A_SECOND))
                if not self._closed.is_set() and self._call in self._state.in_flight:
                    requested |= await self._save_if_requested()
                elif requested:
                    requested = False
                    await in_thread(delete_draft, self._database, self._journal.run)
                else:
                    return

    async def _save_if_requested(self) -> bool:
        database, run = self._database, self._journal.run
        query = f"SELECT call, body FROM drafts WHERE run = ? AND wanted > {database.NOW} - {REQUEST_SECONDS}"
        if not (rows := await in_thread(database.glance, query, run)) or self._draft is None:
            return False
        unread, self._unread = "".join(self._unread), []
        self._draft.write(unread)
        if tuple(rows[0]) != (row := (self._call, encode(self._text))):
            await in_thread(database.glance, "UPDATE drafts SET call = ?, body = ? WHERE run = ?", *row, run)
        return True


def request_draft(database: Database, run: int, call: int) -> str | None:
    """Asks a run to save its draft from now on, and returns what it has saved of this call's."""
    rows = database.rows(f"SELECT {database.NOW} - wanted, call, body FROM drafts WHERE run = ?", run)
    if not rows or rows[0][0] > REQUEST_SECONDS / 2:
        insert = f"INSERT INTO drafts (run, wanted) VALUES (?, {database.NOW})"
        database.rows(f"{insert} ON CONFLICT (run) DO UPDATE SET wanted = excluded.wanted", run)
    return msgspec.json.decode(rows[0][2], type=str) if rows and rows[0][2] and rows[0][1] == call else None


def delete_draft(database: Database, run: int) -> None:
    _delete(database, "run = ?", run)


def delete_expired_drafts(database: Database) -> None:
    """Deletes the rows that no viewer has renewed, such as that of a run which was killed after its page was closed."""
    _delete(database, f"wanted < {database.NOW} - {REQUEST_SECONDS}")


def _delete(database: Database, condition: str, *parameters: object) -> None:
    # Most often there is nothing to delete, and a read takes no lock.
    if database.glance(f"SELECT 1 FROM drafts WHERE {condition}", *parameters):
        database.glance(f"DELETE FROM drafts WHERE {condition}", *parameters)
