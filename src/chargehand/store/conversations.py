"""The tables of conversations.

A turn's row is made before its run, and gives the turn its place. Its text is copied from the run's journal whenever
the journal is ahead, so that a conversation outlives its runs and no writer of a journal has to know of it. The
attached files of a conversation are kept in `blobs`, under the negative of its number.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from chargehand.contracts.attachments import StoredFile
from chargehand.contracts.conversations import ConversationInfo, History, Turn
from chargehand.store.blobs import PREFIX, BlobStore, encode
from chargehand.store.database import Connection, Database

_OF_RUN = "turns LEFT JOIN runs ON runs.id = turns.id AND turns.pruned = 0"


class TurnRow(NamedTuple):
    conversation: int
    number: int
    id: str
    """The id of the turn's run."""


class Progress(NamedTuple):
    """How far the run of a turn has got."""

    id: str
    seq: int | None
    """None if the run has not been recorded."""
    queued: bool
    """True if a server's queue or a cluster is to drive it."""


class ConversationStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def find(self, id: str, user: str | None) -> int | None:
        query = "SELECT conversation FROM conversations WHERE owner = ? AND id = ?"
        return next((int(row[0]) for row in self._database.rows(query, user or "", id)), None)

    def list(self, user: str | None) -> Sequence[ConversationInfo]:
        """The conversations of one user, or with None of all, the most recently used first."""
        rows = self._database.rows(
            f"""SELECT conversations.id, owner, team, count(*), min(at), max(at)
            FROM conversations JOIN turns USING (conversation) {"" if user is None else "WHERE owner = ?"}
            GROUP BY conversations.id, owner, team ORDER BY max(at) DESC""",
            *([] if user is None else [user]),
        )
        return [ConversationInfo(id, owner or None, *rest) for id, owner, *rest in rows]

    def add_turn(self, id: str, user: str | None, team: str, run: str) -> TurnRow:
        """Gives the next place in the conversation to a run whose lease is held, and that is not recorded yet."""
        with self._database.transaction() as connection:
            self._lock(connection, id, user)
            [conversation] = connection.execute(
                """INSERT INTO conversations (owner, id, team) VALUES (?, ?, ?)
                ON CONFLICT (owner, id) DO UPDATE SET team = excluded.team RETURNING conversation""",
                (user or "", id, team),
            ).fetchall()[0]
            connection.execute("DELETE FROM turns WHERE id = ? AND pruned = 0", (run,))
            query = "SELECT coalesce(max(number), 0) + 1 FROM turns WHERE conversation = ?"
            [number] = connection.execute(query, (conversation,)).fetchone()
            insert = "INSERT INTO turns (conversation, number, id, at) VALUES (?, ?, ?, ?)"
            connection.execute(insert, (conversation, number, run, time.time()))
        return TurnRow(conversation, number, run)

    def turn_of(self, run: str) -> TurnRow | None:
        rows = self._database.rows("SELECT conversation, number, id FROM turns WHERE id = ? AND pruned = 0", run)
        return TurnRow(*rows[0]) if rows else None

    def drop(self, turn: TurnRow) -> None:
        self._database.rows("DELETE FROM turns WHERE conversation = ? AND number = ? AND id = ?", *turn)

    def drop_unrecorded(self, turn: TurnRow) -> None:
        """Removes a turn if its run never came to exist."""
        self._database.rows(
            """DELETE FROM turns WHERE conversation = ? AND number = ? AND id = ? AND pruned = 0
            AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = turns.id)""",
            *turn,
        )

    def under_way(self, turn: TurnRow) -> Sequence[Progress]:
        """The earlier turns whose runs have neither ended nor paused, as far as the store knows."""
        rows = self._database.rows(
            f"""SELECT turns.id, runs.seq,
                EXISTS (SELECT 1 FROM submissions WHERE submissions.run = runs.run AND stretch > 0)
                OR EXISTS (SELECT 1 FROM postings WHERE postings.run = runs.run AND running = 1)
            FROM {_OF_RUN} WHERE conversation = ? AND number < ? AND summarized = 0 AND pruned = 0
            AND coalesce(runs.status, 'running') = 'running'""",
            turn.conversation,
            turn.number,
        )
        return [Progress(id, seq, bool(queued)) for id, seq, queued in rows]

    def outdated(self, conversation: int) -> Sequence[tuple[TurnRow, bool]]:
        """The turns whose text is behind their journals, each with whether its run is recorded."""
        rows = self._database.rows(
            f"""SELECT number, turns.id, runs.run FROM {_OF_RUN}
            WHERE conversation = ? AND pruned = 0 AND coalesce(runs.seq, -1) != turns.seq ORDER BY number""",
            conversation,
        )
        return [(TurnRow(conversation, number, id), run is not None) for number, id, run in rows]

    def save(
        self, row: TurnRow, turn: Turn, seq: int, history: History, files: Sequence[StoredFile], values: BlobStore
    ) -> None:
        """Keeps a turn as it stands at the event `seq`, with its run's summary and files if they are the newest."""
        key, body = (row.conversation, row.number), encode(turn)
        with self._database.transaction() as connection:
            # A turn that changes after it was summarized, such as one that was approved late, is told again.
            if not connection.execute(
                """UPDATE turns SET summarized = CASE WHEN body = ? THEN summarized ELSE 0 END, body = ?, seq = ?,
                run = ?, untrusted = ? WHERE conversation = ? AND number = ? AND seq < ?""",
                (body, body, seq, values.run, turn.untrusted, *key, seq),
            ).rowcount:
                return
            summary = (
                "UPDATE conversations SET summary = ?, summary_turn = ? WHERE conversation = ? AND summary_turn = ?"
            )
            if (
                history.covered
                and connection.execute(summary, (history.summary, row.number, row.conversation, history.base)).rowcount
            ):
                covered = ((row.conversation, number) for number in history.covered)
                connection.executemany("UPDATE turns SET summarized = 1 WHERE conversation = ? AND number = ?", covered)
            if any(not each.earlier for each in files):
                self._save_files(connection, row, files, values)

    def _save_files(self, connection: Connection, row: TurnRow, files: Sequence[StoredFile], values: BlobStore) -> None:
        update = "UPDATE conversations SET files = ?, files_turn = ? WHERE conversation = ? AND files_turn <= ?"
        if connection.execute(update, (encode(files), row.number, row.conversation, row.number)).rowcount:
            refs = {ref for each in files for ref in (each.passages or "", *(image.ref for image in each.images))}
            refs |= {each.original for each in files if each.original}
            connection.execute("DELETE FROM blobs WHERE run = ?", (-row.conversation,))
            connection.executemany(
                "INSERT INTO blobs SELECT ?, hash, body FROM blobs WHERE run = ? AND hash = ?",
                ((-row.conversation, values.run, ref) for ref in refs if ref.startswith(PREFIX)),
            )

    def turns(self, conversation: int) -> Sequence[Turn]:
        query = "SELECT body FROM turns WHERE conversation = ? AND seq > 0 ORDER BY number"
        return [self._turn(body) for (body,) in self._database.rows(query, conversation)]

    def before(self, turn: TurnRow) -> tuple[History, Sequence[Turn], bool]:
        """The summary, the earlier turns that it doesn't cover, and whether any earlier turn is untrusted."""
        with self._database.transaction() as connection:
            # The lock on the row keeps a summary from being saved between the two reads.
            found = connection.execute(
                "UPDATE conversations SET team = team WHERE conversation = ? RETURNING summary, summary_turn",
                (turn.conversation,),
            ).fetchall()
            earlier = "FROM turns WHERE conversation = ? AND number < ? AND seq > 0"
            rows = connection.execute(f"SELECT body {earlier} AND summarized = 0 ORDER BY number", turn[:2]).fetchall()
            query = "SELECT max(untrusted) FROM turns WHERE conversation = ?"
            [untrusted] = connection.execute(query, (turn.conversation,)).fetchone()
        summary, base = found[0] if found else ("", 0)
        return History(summary=summary, base=base), [self._turn(body) for (body,) in rows], bool(untrusted)

    def files(self, conversation: int) -> tuple[Sequence[StoredFile], BlobStore]:
        """The files that have been attached, and the values that hold them."""
        rows = self._database.rows("SELECT files FROM conversations WHERE conversation = ?", conversation)
        files = msgspec.json.decode(rows[0][0], type=list[StoredFile]) if rows else []
        return files, BlobStore(self._database, -conversation)

    def summary_runs(self, keys: Sequence[str]) -> dict[str, str]:
        """By the digest of some messages that a caller gave, the id of the run that was to summarize them."""
        query = f"SELECT key, id FROM summaries WHERE key IN ({', '.join('?' * len(keys))})"
        return dict(self._database.rows(query, *keys)) if keys else {}

    def note_summary(self, key: str, run: str) -> None:
        self._database.rows(
            "INSERT INTO summaries VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET id = excluded.id", key, run
        )

    def runs(self, conversation: int, id: str) -> tuple[Sequence[str], set[int]]:
        """The ids of the runs that may belong to a conversation, forks included, and the numbers of its turns' runs."""
        pattern = f'%"conversation":{encode(id)}%'.replace("\\", "_")
        query = "SELECT id FROM runs JOIN events ON events.run = runs.run WHERE events.seq = 1 AND body LIKE ?"
        numbers = self._database.rows("SELECT run FROM turns WHERE conversation = ? AND run > 0", conversation)
        return [each for (each,) in self._database.rows(query, pattern)], {number for (number,) in numbers}

    def delete(self, conversation: int, id: str, user: str | None) -> bool:
        """Deletes a conversation whose runs have been removed. Returns False if it has had a new turn since."""
        with self._database.transaction() as connection:
            self._lock(connection, id, user)
            query = "SELECT 1 FROM turns WHERE conversation = ? AND pruned = 0"
            if connection.execute(query, (conversation,)).fetchall():
                return False
            connection.execute("DELETE FROM blobs WHERE run = ?", (-conversation,))
            for table in ("turns", "conversations"):
                connection.execute(f"DELETE FROM {table} WHERE conversation = ?", (conversation,))
        return True

    def _lock(self, connection: Connection, id: str, user: str | None) -> None:
        self._database.take_turn(connection, f"conversation {user!r} {id!r}")

    def _turn(self, body: str) -> Turn:
        try:
            return msgspec.json.decode(body, type=Turn)
        except msgspec.DecodeError as error:
            raise self._database.damaged("a turn of a conversation is unreadable") from error


def detach_run(connection: Connection, id: str) -> None:
    """Notes that a run is being removed, since a later run may take its id."""
    connection.execute("UPDATE turns SET pruned = 1 WHERE id = ?", (id,))
    connection.execute("DELETE FROM summaries WHERE id = ?", (id,))
