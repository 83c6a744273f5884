"""Lets a run and its forks, whose journals share effects, undo each effect only once."""

from typing import Literal, NamedTuple

from chargehand.contracts import events as e
from chargehand.contracts.commands import ControlMessage
from chargehand.contracts.errors import ConfigError
from chargehand.core import State
from chargehand.core.recovery import rollback
from chargehand.core.schedule.queues import Scheduler
from chargehand.core.step import Step
from chargehand.store import memory
from chargehand.store.blobs import encode
from chargehand.store.database import Connection, Database
from chargehand.store.journal import Journal

Status = Literal["running", "failed", "done"]

_RELATED_RUNS = """SELECT runs.run, runs.id FROM events AS own CROSS JOIN runs JOIN events AS other
    ON other.run = runs.run AND other.seq = 1 AND other.at = own.at
    WHERE own.run = ? AND own.seq = 1 AND CASE WHEN other.run = own.run THEN 1 = 1 ELSE other.body = own.body END"""


class Claim(NamedTuple):
    """Which run has claimed an undo, and how far it got."""

    run: str
    status: Status


class Undos:
    """One run's access to the claims on undos that it shares with its forks.

    The column `deed` names the compensation.
    """

    def __init__(self, database: Database, run: int) -> None:
        self._database, self._run = database, run
        self._ids: dict[int, str] = dict(database.rows(_RELATED_RUNS, run))
        """By number, the ids of the runs with the same first event as this one, itself included."""

    @property
    def shared(self) -> bool:
        return len(self._ids) > 1

    def claim(self, compensation: str, *, insist: bool) -> Claim | None:
        """Claims an undo, and returns None if this run may now carry it out. Otherwise returns the claim in the way.

        With `insist`, this run takes over from one whose undo failed or whose process died.
        """
        self._ids = dict(self._database.rows(_RELATED_RUNS, self._run))
        self._import_journals()
        live = {run for run, id in self._ids.items() if run != self._run and self._database.lease(id).held()}
        these = f"deed = ? AND run IN ({', '.join(map(str, self._ids))})"
        with self._database.transaction() as connection:
            self._database.take_turn(connection, f"undo {compensation}")
            for run, status in connection.execute(
                f"SELECT run, status FROM undos WHERE {these}", (compensation,)
            ).fetchall():
                if status == "done" or (status == "running" and run in live):
                    return Claim("" if run == self._run else self._ids[run], status)
                if run != self._run and not insist:
                    return Claim(self._ids[run], "failed")
            connection.execute(f"DELETE FROM undos WHERE {these}", (compensation,))
            connection.execute(
                "INSERT INTO undos (run, deed, status) VALUES (?, ?, 'running')", (self._run, compensation)
            )
        return None

    def _import_journals(self) -> None:
        """Reads each other run once, for what it undid in a store whose format had no claims."""
        for run, id in self._ids.items():
            if run == self._run or self._database.rows("SELECT 1 FROM undos WHERE run = ? AND deed = ''", run):
                continue
            compensations = Journal(self._database, id, run).load().compensations
            rows = [
                (run, id)
                for id in ("", *(compensation.id for compensation in compensations if compensation.status == "undone"))
            ]
            with self._database.transaction() as connection:
                connection.executemany("INSERT INTO undos VALUES (?, ?, 'done') ON CONFLICT DO NOTHING", rows)

    def close(self, compensation: str, status: Status) -> None:
        """Records an undo's outcome. If it is done, the other runs' inboxes get a message in the same transaction."""
        self._ids = dict(self._database.rows(_RELATED_RUNS, self._run))
        body = encode(ControlMessage("undone", self._ids[self._run], value=compensation))
        with self._database.transaction() as connection:
            connection.execute(
                "UPDATE undos SET status = ? WHERE run = ? AND deed = ?", (status, self._run, compensation)
            )
            if status == "done":
                others = [(run, body) for run in self._ids if run != self._run]
                connection.executemany("INSERT INTO inbox (run, body) VALUES (?, ?)", others)

    def deliver(self) -> None:
        """Records the messages from `close` in the journals of the runs that no process is going to resume."""
        for run, id in self._ids.items():
            journal = Journal(self._database, id, run)
            if run == self._run or not journal.inbox() or journal.lease.held():
                continue
            try:
                journal.acquire()
                _record_undone(self._database, journal)
            except ConfigError:
                continue  # It has just been resumed, and reads its own inbox, or it has been pruned.
            finally:
                journal.release()


def _record_undone(database: Database, journal: Journal) -> None:
    messages = journal.inbox()
    if not messages or any(each.kind != "undone" for each in messages.values()):
        return
    journal.lessons = (lambda *_: ()) if journal.remembers else None
    state = journal.load()
    batch = journal.prepare(apply_undone(state, list(messages.values())), state, tuple(messages))

    def forget(connection: Connection, run: int) -> None:
        """Deletes the run's memories, which may describe work that has been undone."""
        database.take_turn(connection, "memory")
        memory.remove_from_index(database, connection, "team = ? AND run_number = ?", state.origin.name, run)

    journal.commit(batch._replace(also=forget) if state.tasks_undone_by else batch)
    journal.flush()


def apply_undone(state: State, messages: list[ControlMessage]) -> list[e.Event]:
    """Applies to the state the messages about what other runs have undone, without waking the run."""
    step = Step(state, Scheduler(timed=False), state.at)
    for message in messages:
        rollback.note_undone(step, e.UndoneElsewhere(message.value, message.by))
    return step.events
