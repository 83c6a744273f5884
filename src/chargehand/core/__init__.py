"""The state machine: an event goes in, and decisions and commands come out. No I/O, clock or randomness."""

from chargehand.core.fold import fold
from chargehand.core.machine import Core
from chargehand.core.state import State

__all__ = ["Core", "State", "fold"]
