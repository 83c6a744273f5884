"""`Runs`: reads, controls and prunes stored runs, without their team."""

import getpass
import os
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.allowances import Allowance, Balance, Spend
from chargehand.contracts.commands import ControlMessage
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.events import Origin
from chargehand.contracts.ids import fan_id
from chargehand.contracts.json_data import json_data
from chargehand.contracts.limits import amount, seconds
from chargehand.contracts.policies import ROOT
from chargehand.contracts.results import Result, Waiting
from chargehand.core import Core, State
from chargehand.engines.base import REOPENING_KINDS, to_control_event
from chargehand.memory.conversation import keep_turn
from chargehand.memory.record import new_memories
from chargehand.runtime.cluster_client import detach
from chargehand.store import Journal, RunInfo, Store
from chargehand.store.call_queue import CallQueue
from chargehand.store.database import StoreLocation
from chargehand.store.lease import RunBusy
from chargehand.store.ledger import balances, spend_by_day
from chargehand.trace.result import recorded_result
from chargehand.trace.stalls import find_stalls
from chargehand.trace.transcript import transcript

if TYPE_CHECKING:
    from chargehand.contracts.results import Metrics

BASELINE_SUFFIX, TRIAL_SUFFIX = "-baseline", "-trial"
"""The name suffixes of the teams that `eval` and `compare` derive from the user's team."""
MAX_NOTE_CHARS = 10_000


class Runs:
    """The runs of one store. A live run acts on a control message at once, and any other run when it is resumed."""

    def __init__(self, store: StoreLocation = None, *, by: str | None = None) -> None:
        """The journal records `by` as the sender of each control message. The default is this process's user."""
        self._store, self._by = store, login_name() if by is None else str(by)

    def list(self) -> Sequence[RunInfo]:
        """The store's runs, newest first."""
        with Store(self._store) as store:
            return store.list()

    def show(self, id: str) -> Result[Any]:
        """The run's current result. Its outputs are as `run` returns them, with no secret redacted."""
        return self._result(id, exact=True)

    def metrics(self, ids: str | Sequence[str]) -> "Metrics":
        """The metrics of one run, or of several combined. A fork counts only for what it did itself."""
        from chargehand.trace.metrics import combined_metrics

        with Store(self._store) as store:
            return combined_metrics(store, ids)

    def spend(self, team: str | None = None, *, since: float = 0.0) -> Sequence[Spend]:
        """What teams have spent for each user on each day from that of `since`, the latest first, pruned runs too."""
        with Store(self._store) as store:
            return spend_by_day(store.database, team, since) if store.exists else []

    def balances(self, team: str, allowances: Sequence[Allowance]) -> Sequence[Balance]:
        """How much of each allowance the team with this name, or each of its users, has used in the current period."""
        with Store(self._store) as store:
            return balances(store.database, team, allowances, time.time()) if store.exists else []

    def transcript(self, id: str, task: str) -> Sequence[tuple[str, str]]:
        """A task's messages, as pairs of speaker and text. The supervisor's tasks are `@plan1` and the like."""
        with self._open(id) as (journal, state):
            _require_task(state, task)
            return list(transcript(journal, task, state.once_calls))

    def approve(self, id: str, request: str | None = None, *, note: str = "", for_run: bool = False) -> str:
        """Approves a request and returns its id, which may be left out where only one is open.

        With `for_run`, untrusted content is no reason to ask about that tool again in this run. The request must be
        `allowable`.
        """
        if not isinstance(for_run, bool):
            raise ConfigError(f"for_run must be True or False, not {for_run!r}.")
        return self._respond(id, request, ControlMessage("approve", note=note, for_run=for_run))

    def deny(self, id: str, request: str | None = None, *, note: str = "") -> str:
        """Denies a request and returns its id, which may be left out where only one is open."""
        return self._respond(id, request, ControlMessage("deny", note=note))

    def answer(self, id: str, request: str | None = None, *, value: Any, note: str = "") -> str:
        """Supplies what a request is about: an answer, a task's output, a tool call's arguments, or a plan."""
        try:
            value = json_data(value, "value")
        except ValueError as error:
            raise ConfigError(f"The answer must be JSON data: {error}.") from None
        return self._respond(id, request, ControlMessage("answer", value=value, note=note))

    def steer(self, id: str, note: str) -> None:
        """Gives a note to the supervisor and to every worker from its next turn on."""
        if not isinstance(note, str) or not 0 < len(note.strip()) <= MAX_NOTE_CHARS:
            raise ConfigError(f"A note must be text of 1 to {MAX_NOTE_CHARS:,} characters.")
        with self._open(id) as (journal, state):
            _require_open(journal, state)
            self._post(journal, ControlMessage("steer", note=note))

    def cancel(self, id: str) -> None:
        """Cancels a run. If no process drives it, it ends at once, unless it has compensations for `resume` to run."""
        with Store(self._store) as store:
            journal = store.open(id)
            _require_open(journal, journal.load())
            with suppress(RunBusy):
                journal.acquire()
                journal.lessons = new_memories if journal.remembers else None
                state = journal.load()
                if state.origin.engine is not None:
                    detach(store, journal, state, for_good=False)
                controls = journal.inbox()
                pending = (each for each in controls.values() if each.kind in (*REOPENING_KINDS, "undone"))
                earlier = [to_control_event(control, control.note) for control in pending]
                confirming = _has_confirmation(journal, state)
                step = Core(state).handle(time.time(), e.RunResumed(), *earlier, e.CancelRequested(self._by))
                if state.ended and not confirming:
                    journal.commit(journal.prepare(step.events, state, tuple(controls)))
                    journal.flush()
                    return
            self._post(journal, ControlMessage("cancel"))

    def retry(self, id: str, tasks: Sequence[str] = ()) -> None:
        """Asks for the failed and cancelled tasks, or only `tasks`, to be run again with whatever depends on them."""
        tasks = [tasks] if isinstance(tasks, str) else tasks
        with self._open(id) as (journal, state):
            for name in tasks or [ROOT]:
                _require_task(state, name)
                top = state.tasks[name]
                dead = (each for each in (top, *state.below(top)) if not each.end.replaced_by)
                if not any(each.end.rolled_back or each.status in ("failed", "cancelled") for each in dead):
                    what = f'Task "{name}" is {top.status}' if name else f'Run "{id}" has no dead tasks'
                    raise ConfigError(f"{what}, so there is nothing to retry.")
            self._post(journal, ControlMessage("retry", tasks=tuple(tasks)))

    def rollback(self, id: str) -> None:
        """Asks for the run to stop, and for all that it did to be compensated, the latest first.

        A patch that `apply` put into the user's files is taken out at once.
        """
        reverted = self.is_applied(id)
        if reverted:
            self.revert(id)
        with self._open(id) as (journal, state):
            undoable = any(compensation.status == "done" for compensation in state.compensations)
            if reverted and not undoable:
                return
            if not undoable and not _has_confirmation(journal, state):
                raise ConfigError(f'Run "{id}" has done nothing that declares an `undo`, or it is already undone.')
            self._post(journal, ControlMessage("rollback"))

    def apply(self, id: str, *, repo: str | os.PathLike[str] | None = None, force: bool = False) -> Sequence[str]:
        """Puts a run's patch into the folder that it began from, or into `repo`. Returns the paths that it changed.

        Raises ConfigError, with nothing changed, on a conflict or, without `force`, if the run did not succeed.
        """
        from chargehand.team.patches import apply_patch

        folder = None if repo is None else Path(repo).expanduser().absolute()
        with Store(self._store) as store:
            return apply_patch(store, journal := store.open(id), journal.load(), folder, force=force)

    def is_applied(self, id: str) -> bool:
        """Whether `apply` has put the run's patch into a folder of this machine."""
        from chargehand.team.patches import is_applied

        with Store(self._store) as store:
            return is_applied(store, journal := store.open(id), journal.load())

    def revert(self, id: str) -> Sequence[str]:
        """Takes an applied patch out again, and keeps any later changes. Returns the paths that it changed."""
        from chargehand.team.patches import revert_patch

        with Store(self._store) as store:
            return revert_patch(store, journal := store.open(id), journal.load())

    def fork(self, id: str, task: str, new_id: str | None = None) -> str:
        """Copies a run. When the copy is resumed, `task` and all that depends on it run again, and the rest is kept."""
        with Store(self._store) as store:
            journal = store.open(id)
            journal.acquire()
            state = journal.load()
            _require_task(state, task)
            if task == ROOT or state.tasks[task].role != "work":
                raise ConfigError("A fork starts from a task of the plan. To plan again, start a new run.")
            if new_id is None:
                taken = {info.id for info in store.list()}
                new_id = next(name for n in range(1, len(taken) + 2) if (name := f"{id[:180]}-fork{n}") not in taken)
            # An answer is for one run only, or one approval would allow two calls.
            pending = [control for control in journal.inbox().values() if control.kind in ("fork", "undone")]
            store.copy(journal, new_id, [*pending, ControlMessage("fork", self._by, note=id, tasks=(task,))])
        return new_id

    def prune(self, ids: Sequence[str] = (), *, older_than: float | str | None = None) -> Sequence[str]:
        """Deletes these runs, or else the ended ones that are `older_than` seconds old. Returns their ids."""
        from chargehand.team.patches import remove_records

        if not ids and older_than is None:
            raise ConfigError("Name the runs to prune, or say how old they must be.")
        ids = [ids] if isinstance(ids, str) else ids
        cutoff = time.time() - (seconds if isinstance(older_than, str) else amount)("older_than", older_than or 0)
        with Store(self._store) as store:
            ended = (each for each in store.list() if each.status not in ("running", "waiting"))
            old = (each.id for each in ended if each.updated <= cutoff and not _pending_reopen(store.open(each.id)))
            pruned = list(dict.fromkeys(ids or old))
            for id in pruned:
                if store.open(id).lease.held():
                    raise RunBusy(f'Run "{id}" is live, so nothing was pruned. Cancel it first.')
            for id in pruned:
                keep_turn(store, id)
                store.remove(id)
                remove_records(store, id)
            if pruned and all(each.status not in ("running", "waiting") for each in store.list()):
                from chargehand.workspace.project import clear_repositories

                clear_repositories(store.cache)
            store.shrink()
        return pruned

    def _result(self, id: str, *, exact: bool) -> Result[Any]:
        with Store(self._store) as store:
            journal = store.open(id)
            return current_result(store, journal, journal.load(), exact=exact)

    def _respond(self, id: str, request: str | None, control: ControlMessage) -> str:
        with self._open(id) as (journal, state):
            answered = {each.request for each in journal.inbox().values()}
            open_ = [each for each in state.requests if each not in answered]
            if request is None and len(open_) == 1:
                request = open_[0]
            if request is None or request not in open_:
                if not open_:
                    raise ConfigError(f'Run "{id}" has no open request.')
                problem = "several open requests" if request is None else f'no open request "{request}"'
                raise ConfigError(f'Run "{id}" has {problem}. Name one of: {", ".join(open_[:30])}.')
            if control.for_run and not state.requests[request].allowable:
                raise ConfigError(
                    f"Request {request} can't be approved for the rest of the run. That is only for a call which "
                    "is held for no reason but untrusted content. Approve this one by itself."
                )
            if control.kind == "approve" and state.requests[request].kind in ("task", "question"):
                control = ControlMessage("answer", value=control.note or "yes")
            self._post(journal, replace(control, request=request))
        return request

    def _post(self, journal: Journal, control: ControlMessage) -> None:
        try:
            journal.post(replace(control, by=self._by, at=time.time()))
        except ValueError as error:
            raise ConfigError(f"The answer must be JSON data: {error}.") from None

    @contextmanager
    def _open(self, id: str) -> Iterator[tuple[Journal, State]]:
        with Store(self._store) as store:
            journal = store.open(id)
            yield journal, journal.load()


class StoredRun(Runs):
    """`Runs` as the command uses it: for the store of the `--store` flag, with secrets redacted in results."""

    def __init__(self, flag: str | None) -> None:
        # Made absolute now, since resuming changes the working directory.
        store = Store(flag)
        self.location, self.name = store.location, store.name
        self._flag = ["--store", flag if store.folder else store.name] if flag else []
        super().__init__(self.location)

    def command(self, *arguments: str) -> str:
        """A `chargehand` command on the same store, quoted for pasting into a shell."""
        return shlex.join(["chargehand", *arguments, *self._flag])

    def show(self, id: str) -> Result[Any]:
        """The run's current result, with secrets redacted since it is printed."""
        return self._result(id, exact=False)

    def origin(self, id: str) -> Origin:
        with self._open(id) as (_, state):
            return state.origin

    def live(self, id: str) -> bool:
        with Store(self.location) as store:
            return store.open(id).lease.held()

    def posted(self, id: str) -> bool:
        """Whether the run is published for cluster workers to carry out."""
        with Store(self.location) as store:
            return CallQueue(store.database).posting(store.open(id).run) is not None

    def finished(self, id: str) -> bool:
        """Whether the run has ended, with no control message in its inbox that would reopen it."""
        with self._open(id) as (journal, state):
            return state.ended and not journal.inbox()

    def abandoned(self, id: str) -> Result[Any]:
        """The result of a run that this process is leaving. A blocked event loop may still hold its lease."""
        with self._open(id) as (journal, state):
            return recorded_result(journal, state, live=False)


def current_result(store: Store, journal: Journal, state: State, *, exact: bool = False) -> Result[Any]:
    """The run's current result, for a reader that is not driving the run."""
    result = recorded_result(journal, state, exact=exact)
    if state.origin.engine and (stalls := find_stalls(store.database, journal, state)):
        others = (each for each in result.waiting if each.kind not in ("interrupted", "resume"))
        return replace(result, status="waiting", waiting=(*stalls, *others))
    if state.ended and (kind := _pending_reopen(journal)):
        request = Waiting("resume", "resume", f"A {kind} has been asked for. It starts when the run is resumed.")
        return replace(result, status="waiting", waiting=(request,))
    return result


def has_derived_team(origin: Origin) -> bool:
    """Whether the run's team was made by `eval` or `compare`, and so can't be loaded from any file or module."""
    return origin.team is None and origin.name.endswith((BASELINE_SUFFIX, TRIAL_SUFFIX))


def _has_confirmation(journal: Journal, state: State) -> bool:
    """Whether the inbox holds a person's confirmation that a call with an unknown outcome took effect."""
    requests = (state.requests.get(control.request) for control in journal.inbox().values() if control.kind == "answer")
    return any(request and request.kind == "unknown_outcome" for request in requests)


def _pending_reopen(journal: Journal) -> str | None:
    """The kind of the first control message in the inbox that will reopen an ended run, if there is one."""
    return next((control.kind for control in journal.inbox().values() if control.kind in REOPENING_KINDS), None)


def _require_open(journal: Journal, state: State) -> None:
    if state.ended and not _pending_reopen(journal):
        raise ConfigError(f'Run "{journal.id}" has already ended: {state.status}.')


def _require_task(state: State, task: str) -> None:
    if task not in state.tasks:
        if (fan := state.tasks.get(fan_id(str(task)))) and task in fan.pending_item_ids():
            raise ConfigError(f'The run has not come to "{task}". Name "{fan.id}", which it is an item of.')
        raise ConfigError(f'The run has no task "{task}". {suggest(task, list(state.tasks)[1:2000])}')


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return ""
