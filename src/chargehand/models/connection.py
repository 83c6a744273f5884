"""What a hosted model asks of an adapter, and the watch that is kept on one call."""

import asyncio
from typing import Literal, Protocol

from msgspec import Struct

from chargehand.contracts.messages import Message, ModelRequest
from chargehand.models.prices import Tokens
from chargehand.models.protocol import Progress

Finish = Literal["stop", "length", "refusal"]
CHARS_PER_TOKEN = 4
IDLE_SECONDS = 120.0
_PROGRESS_SECONDS = 0.1


class Answer(Struct, frozen=True):
    message: Message
    finish: Finish
    tokens: Tokens | None


class Watch:
    """Reports a call's progress, and moves its deadline on while the model writes.

    A model may think in silence for the whole timeout. Once it has begun to write, a shorter silence is a stall.
    """

    def __init__(self, request: ModelRequest, progress: Progress, timeout: float) -> None:
        self.input_tokens = _characters(request) // CHARS_PER_TOKEN
        self.patience = timeout
        self.deadline = asyncio.timeout(timeout)
        self.accepted = False
        """Whether the server took the request on, and so may charge for it."""
        self._progress = progress
        self._characters = 0
        self._reported = -_PROGRESS_SECONDS
        self._clock = asyncio.get_running_loop().time

    def wrote(self, characters: int) -> None:
        if not characters:
            return
        self._characters += characters
        if (now := self._clock()) - self._reported >= _PROGRESS_SECONDS and not self.deadline.expired():
            self._reported = now
            self.patience = min(self.patience, IDLE_SECONDS)
            self.deadline.reschedule(now + self.patience)
            self._progress(self.input_tokens, max(1, self._characters // CHARS_PER_TOKEN))


class Connection(Protocol):
    """One provider's client, tied to one event loop."""

    async def call(self, request: ModelRequest, watch: Watch) -> Answer: ...

    async def close(self) -> None: ...


def _characters(request: ModelRequest) -> int:
    return sum(
        len(message.content) + sum(len(call.arguments) for call in message.tool_calls) for message in request.messages
    )
