"""Runs user code where it can be stopped: on the loop, in a pool process, or failing that in a thread."""

from chargehand.tools.callables import is_async
from chargehand.tools.pool.failures import Crashed, Raised
from chargehand.tools.pool.runner import Runner
from chargehand.tools.pool.telling import tell

__all__ = ["Crashed", "Raised", "Runner", "is_async", "tell"]
