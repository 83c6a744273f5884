"""Keeps each worker's score, and how long each task took, for later runs to learn from."""

from chargehand.contracts.experience import Tally
from chargehand.core.state import State, TaskState

_NOT_ITS_DOING = frozenset({"circuit_open", "denied", "budget", "cancelled", "blocked"})


def count(state: State, task: TaskState, *, succeeded: bool = False, failure: str = "") -> None:
    """For an attempt that is ending. With neither a success nor the kind of a failure, only its cost counts."""
    if task.role != "work" or task.parent is None:
        return
    if task.attempt is not None:
        seconds = task.attempt.seconds
    elif task.lead is not None and task.status == "running":
        seconds = max(0.0, state.seconds - task.lead.began)
    else:
        return
    tally = state.tallies.get(task.worker) or state.tallies.setdefault(task.worker, Tally())
    tally.seconds += seconds
    if succeeded:
        tally.successes += 1
        task.seconds = seconds
    tally.attempts += succeeded or (bool(failure) and failure not in _NOT_ITS_DOING)
    if (account := task.account) is not None:
        tokens = account.input_tokens + account.output_tokens
        tally.tokens += tokens - account.tallied_tokens
        tally.usd += account.usd - account.tallied_usd
        account.tallied_tokens, account.tallied_usd = tokens, account.usd
