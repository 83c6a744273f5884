"""The time limit of a call in flight. The core sets it, and whoever is nearest the call watches the clock."""

from msgspec import Struct

from chargehand.contracts.errors import Failure


class Limit(Struct, omit_defaults=True, gc=False):
    seconds: float
    failure: Failure
    silence: float | None = None
    grace: float = 0.0
    """How long user code may take to begin. Where there is any, `seconds` count from its first pulse."""
    deadline: float | None = None
    begun: bool = False

    def due(self, now: float) -> float:
        """For a call that starts now."""
        return now + self.grace + self.seconds

    def pulse(self, now: float) -> float | None:
        """When the call is due after this sign of life, if that moves it."""
        self.begun = True
        if not self.grace:
            return None
        if self.deadline is None:
            self.deadline = now + self.seconds
        return self.deadline if self.silence is None else min(self.deadline, now + self.silence)

    def overrun(self, now: float) -> Failure:
        if self.silence is not None and self.deadline is not None and now < self.deadline:
            return Failure("silent", f"Stopped after {self.silence:g} s without a heartbeat.")
        return self.failure
