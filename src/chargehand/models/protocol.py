"""The `Model` protocol, and the conventions for messages that its implementations share."""

import re
from collections.abc import Callable
from typing import Protocol, runtime_checkable

from chargehand.contracts.limits import ModelProfile
from chargehand.contracts.messages import ModelReply, ModelRequest

Progress = Callable[[int, int], None]
"""Called with the input tokens read and the output tokens written so far in a call. Both may be estimates."""
SAME_RESULT = "The same result as before."
"""What a small model is shown when it repeats a call and gets nothing new."""
_LEADING_THINKING = re.compile(r"\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)


@runtime_checkable
class Model(Protocol):
    """A language model. Making one is cheap.

    Each run calls `open` on its own event loop, and `close` when it ends. Runs may share a model, at once or in turn
    and on different loops, so a model must count its `open` and `close` calls.
    """

    @property
    def name(self) -> str: ...

    @property
    def profile(self) -> ModelProfile: ...

    async def open(self) -> None:
        """Gets ready to be called, spending nothing. Raises ConfigError, with the fix, where it can't."""

    async def complete(self, request: ModelRequest, progress: Progress) -> ModelReply:
        """Makes exactly one call, and never retries. Raises only ModelError. Cancelling it stops the call."""

    async def close(self) -> None: ...


def split_thinking(text: str) -> tuple[str, str]:
    """The leading `<think>` block and the rest, which add up to `text`. A block that was cut short leaves no rest."""
    end = match.end() if (match := _LEADING_THINKING.match(text)) else 0
    return text[:end], text[end:]
