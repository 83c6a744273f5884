"""How a function worker with a set-up, processes of its own or batches is to be run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chargehand.tools.callables import Function, is_async

IDLE_SECONDS = 30.0


@dataclass(frozen=True, kw_only=True)
class Terms:
    function: Function
    thread: bool
    batch: bool
    setup: Function | None
    deps: Any
    warm: int
    most: int | None
    idle: float
    warn: Callable[[str], None]
    """Takes the failures that cost no attempt, and so would go unseen."""

    @property
    def pooled(self) -> bool:
        return not self.thread and not is_async(self.function)

    @property
    def kept(self) -> bool:
        """Whether the worker has instances of its own."""
        return self.setup is not None or (self.warm, self.idle) != (1, IDLE_SECONDS)
