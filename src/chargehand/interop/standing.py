"""How a served run stands: its result, and a status that knows of the queue."""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from msgspec.structs import replace

from chargehand.contracts.events import RequestKind
from chargehand.contracts.results import Result, Waiting
from chargehand.store import Store
from chargehand.store.submissions import Submitted
from chargehand.trace.results import result_of
from chargehand.trace.stalls import stalls

QUEUED = "queued"
MOVING = (QUEUED, "running")
_SET_BACK = "The server can't carry the run on at present, and will try again. Its log says why."


class Standing(NamedTuple):
    row: Submitted
    status: str
    result: Result[Any]

    @property
    def ended(self) -> bool:
        return self.status not in (*MOVING, "waiting")

    @property
    def requests(self) -> list[Waiting]:
        return [each for each in self.result.waiting if each.kind in get_args(RequestKind)]

    def to_dict(self) -> dict[str, Any]:
        return self.result.to_dict() | {"status": self.status}

    def account(self) -> str:
        """In words, for a caller that is a model."""
        result = self.result
        lines = [f"Run {result.id}: {self.status}."]
        lines += [f"Cause: {result.error.message}"] if result.error else []
        lines += [f"Task {task.id} failed: {task.error.message}" for task in result.dead[:20] if task.error]
        lines += [f"It waits for {each.id} ({each.kind}): {each.message}" for each in result.waiting[:20]]
        return "\n".join([*lines, *(f"Warning: {each}" for each in result.warnings[:20])])


def statuses(store: Store, rows: Sequence[Submitted]) -> list[str]:
    leased = store.database.leased([row.id for row in rows if row.due or row.status == "running"])
    return [_status(row, leased=row.id in leased) for row in rows]


def standing_of(store: Store, row: Submitted, *, set_back: bool) -> Standing | None:
    """None if the run has stopped, gone on or ended since `row` was read."""
    journal = store.open(row.id, kept=False)
    [status] = statuses(store, [row])
    answered = {word.request for word in journal.inbox().values() if word.request}
    state = journal.load()
    if state.status != row.status or (status == "waiting" and journal.seq != row.seq):
        return None
    result = result_of(row.id, state, journal.values, live=status in MOVING, answered=answered)
    if status in MOVING:
        unserved = stalls(store.database, journal, state) if state.origin.engine else []
        requests = [each for each in result.waiting if each.id in state.requests]
        warnings = (*result.warnings, _SET_BACK) if set_back else result.warnings
        result = replace(result, waiting=(*requests, *unserved), warnings=warnings)
    return Standing(row._replace(seq=journal.seq), status, result)


def _status(row: Submitted, *, leased: bool) -> str:
    if row.status == "running" and leased:
        return "running"
    if row.due:
        return "running" if leased else QUEUED
    return "waiting" if row.status == "running" else row.status
