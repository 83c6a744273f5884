"""Works out how long a call may take."""

from functools import lru_cache

from msgspec import Struct

from chargehand.contracts.errors import Failure
from chargehand.core.limits import budget
from chargehand.core.state import State, TaskState


class CallTimeout(Struct, omit_defaults=True, gc=False):
    """The time limit of a call in flight. The core sets it, and the process nearest the call watches the clock."""

    seconds: float
    failure: Failure
    """The failure for a call that takes longer than `seconds`."""
    silence: float | None = None
    """The longest time that the call may go without a heartbeat."""
    grace: float = 0.0
    """How long user code may take to begin. If there is any grace, `seconds` count from the first heartbeat."""
    deadline: float | None = None
    begun: bool = False

    def due(self, now: float) -> float:
        """When a call that starts now is due."""
        return now + self.grace + self.seconds

    def heartbeat(self, now: float) -> float | None:
        """When the call is due after a heartbeat, or None if that has not changed."""
        self.begun = True
        if not self.grace:
            return None
        if self.deadline is None:
            self.deadline = now + self.seconds
        return self.deadline if self.silence is None else min(self.deadline, now + self.silence)

    def overrun(self, now: float) -> Failure:
        """The failure for a call that is due now."""
        if self.silence is not None and self.deadline is not None and now < self.deadline:
            return Failure("silent", f"Stopped after {self.silence:g} s without a heartbeat.")
        return self.failure


def attempt_limit(state: State, task: TaskState, silence: float | None = None) -> CallTimeout:
    """What is left of the attempt's deadline, or of a time budget if that is less."""
    timeout = task.spec.timeout or state.policy.workers[task.worker].timeout
    left = timeout - (task.attempt.seconds if task.attempt else 0.0)
    budget_left, owner = budget.time_left(state, task)
    if budget_left < left:
        return CallTimeout(budget_left, budget.out_of_time(owner), silence)
    return CallTimeout(left, _overdue(timeout), silence)


def call_limit(state: State, task: TaskState, what: str, timeout: float | None) -> CallTimeout:
    """The limit for a call with a `timeout` of its own: that timeout, unless the attempt has less time left."""
    limit = attempt_limit(state, task)
    if timeout is not None and timeout < limit.seconds:
        return CallTimeout(timeout, Failure("call_timeout", f"{what} timed out after {timeout:g} s and was stopped."))
    return limit


@lru_cache(maxsize=256)
def _overdue(timeout: float) -> Failure:
    return Failure("timeout", f"Stopped at its deadline of {timeout:g} s. `timeout` sets it.")
