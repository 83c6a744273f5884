"""Explains why a run on many machines is not moving: no process serves its team or one of its pools."""

import shlex

from chargehand.contracts.policies import DEFAULT_POOL
from chargehand.contracts.results import Waiting
from chargehand.core import State
from chargehand.store import Journal
from chargehand.store.call_queue import CallQueue, ProcessRegistry
from chargehand.store.database import Database

MIN_WAIT_SECONDS = 2.0
"""A call that has waited less than this for a process is not reported."""
MAX_IDLE_SECONDS = 10.0
"""A pool's processes are reported as cut off if they take no call for this long while one waits."""


def find_stalls(database: Database, journal: Journal, state: State) -> list[Waiting]:
    """What the run waits for, if that is a worker process. Empty for a run on one machine."""
    queue, processes, name = CallQueue(database), ProcessRegistry(database), state.origin.name
    if queue.posting(journal.run) is None or (state.status != "running" and not journal.inbox()):
        return []
    pools = [each for each in processes.backlogs(journal.run) if each.team == name]
    refusal = queue.refusal(journal.run)
    work = shlex.join(["chargehand", "work", state.origin.team or "TEAM"])
    same = "with the same engine and store"
    if not journal.lease.held():
        if not any(each.processes for each in pools):
            return [_unserved("unserved", f'No process serves team "{name}". Start `{work}`, {same}.')]
        waits = f"No process has taken the run up yet. If none does, check that they can reach {state.origin.engine}."
        return [_unserved("unserved", refusal or waits)]
    found = []
    for each in pools:
        if each.oldest_wait_seconds < MIN_WAIT_SECONDS:
            continue
        flag = "" if each.pool == DEFAULT_POOL else f" --pool {shlex.quote(each.pool)}"
        if not each.processes:
            message = f'No process serves pool "{each.pool}". Start `{work}{flag}`, {same}.'
            found.append(_unserved(f"unserved:{each.pool}", message))
        elif refusal and not each.running:
            found.append(_unserved(f"unserved:{each.pool}", refusal))
        elif min(each.oldest_wait_seconds, processes.idle_seconds(name, each.pool)) > MAX_IDLE_SECONDS:
            message = f'Pool "{each.pool}" takes no calls. Check that its processes can reach {state.origin.engine}.'
            found.append(_unserved(f"unserved:{each.pool}", message))
    return found


def _unserved(id: str, message: str) -> Waiting:
    return Waiting(id, "unserved", message)
