"""Works out how long a call may take."""

from functools import lru_cache

from chargehand.contracts.errors import Failure
from chargehand.core import ledger
from chargehand.core.limits import Limit
from chargehand.core.state import State, TaskState


def attempt_limit(state: State, task: TaskState, silence: float | None = None) -> Limit:
    """What is left of the attempt's deadline, or of a time budget if that is less."""
    timeout = task.spec.timeout or state.policy.workers[task.worker].timeout
    left = timeout - (task.attempt.seconds if task.attempt else 0.0)
    budget_left, owner = ledger.time_left(state, task)
    if budget_left < left:
        return Limit(budget_left, ledger.out_of_time(owner), silence)
    return Limit(left, _overdue(timeout), silence)


@lru_cache(maxsize=256)
def _overdue(timeout: float) -> Failure:
    return Failure("timeout", f"Stopped at its deadline of {timeout:g} s. `timeout` sets it.")


def call_limit(state: State, task: TaskState, what: str, timeout: float | None) -> Limit:
    limit = attempt_limit(state, task)
    if timeout is not None and timeout < limit.seconds:
        return Limit(timeout, Failure("call_timeout", f"{what} timed out after {timeout:g} s and was stopped."))
    return limit
