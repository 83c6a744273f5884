"""The state machine: an event goes in, and decisions and commands come out. No I/O, clock or randomness.

`machine` takes the events, and `state` holds the run. `schedule`, `attempt`, `supervisor`, `limits` and `recovery`
decide, each by emitting events through a `Step`. `apply` is the only code that changes the state. `transitions` and
`invariants` state the rules that all of them must keep.
"""

from chargehand.core.apply.run import apply_event
from chargehand.core.machine import Core
from chargehand.core.state import State

__all__ = ["Core", "State", "apply_event"]
