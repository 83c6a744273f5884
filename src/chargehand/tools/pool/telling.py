"""Lets running user code reach the `serve` function of its call."""

from contextvars import ContextVar
from typing import Any

from chargehand.contracts.tooling import Serve

context_line: ContextVar[Serve | None] = ContextVar("chargehand_line", default=None)
"""For calls that share the supervisor's process."""

process_line: Serve | None = None
"""For a pool process. It runs one call at a time, so all its threads belong to that call."""


def tell(kind: str, payload: Any) -> Any:
    """Sends a message to the running call's `serve`, and returns its reply. Outside a call it returns None."""
    line = context_line.get() or process_line
    return None if line is None else line(kind, payload)
