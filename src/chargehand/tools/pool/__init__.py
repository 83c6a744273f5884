"""Runs user code where it can be stopped: on the loop, in a pool process, or failing that in a thread."""

from chargehand.tools.callables import is_async
from chargehand.tools.pool.failures import Crashed, Raised
from chargehand.tools.pool.runner import Runner
from chargehand.tools.pool.setups import SetupFailed
from chargehand.tools.pool.telling import tell
from chargehand.tools.pool.terms import Terms

__all__ = ["Crashed", "Raised", "Runner", "SetupFailed", "Terms", "is_async", "tell"]
