"""The state machine: an event goes in, and decisions and commands come out. No I/O, clock or randomness."""

from chargehand.core.apply.run import apply_event
from chargehand.core.machine import Core
from chargehand.core.state import State

__all__ = ["Core", "State", "apply_event"]
