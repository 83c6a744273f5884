"""Gives a model call an earlier run's reply to the same request, and keeps the replies of tasks that succeed."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from chargehand.contracts import events as e
from chargehand.contracts.commands import TakeTurn
from chargehand.contracts.errors import StoreError
from chargehand.contracts.messages import Message, ModelReply, ModelRequest, Usage
from chargehand.core import State
from chargehand.models import Model
from chargehand.steps.identity import identity_of
from chargehand.store import Values
from chargehand.store.replies import Replies
from chargehand.store.values import encode


class _Kept(Struct, array_like=True):
    message: Message
    finish: Literal["stop", "length", "refusal"]
    limit: int
    """The output limit of its request. A reply that this cut off is no answer to one with more room."""


class Cache:
    """Only the call is skipped. Tools and checks run as ever, so whatever has changed makes a new request."""

    def __init__(self, folder: Path, models: Mapping[str, Model], state: State, values: Values) -> None:
        self._replies, self._state, self._values = Replies(folder), state, values
        self._identities = {key: identity_of(model) for key, model in models.items()}

    @property
    def trouble(self) -> str:
        return self._replies.trouble

    def key(self, command: TakeTurn, request: ModelRequest) -> str:
        """The output limit is left out, since it moves with the budget."""
        sent = [(each.role, each.content, each.tool_calls, each.tool_call_id, each.native) for each in request.messages]
        user = self._state.origin.user
        who = (command.model, self._identities[command.model], command.job.worker, *([user] if user else []))
        return sha256(encode((who, sent, request.tools, request.output_schema)).encode()).hexdigest()

    async def recall(self, command: TakeTurn, key: str) -> ModelReply | None:
        """What is run again, by `retry`, `fork` or a restart, is meant to get a new reply."""
        state, id = self._state, command.job.task
        if id not in state.tasks or any(task.resets for task in state.lineage(state.tasks[id])):
            return None
        if (body := await self._replies.take(state.nonce, id, key)) is None:
            return None
        try:
            kept = msgspec.json.decode(self._values.unsealed(body), type=_Kept)
        except (msgspec.DecodeError, StoreError):  # written by another version, or sealed with another key
            return None
        if kept.finish == "length" and command.max_output_tokens > kept.limit:
            return None
        return ModelReply(kept.message, kept.finish, Usage(usd=0.0))

    def note(self, command: TakeTurn, key: str, reply: ModelReply) -> None:
        kept = self._values.sealed((reply.message, reply.finish, command.max_output_tokens))
        self._replies.hold(self._state.nonce, command.job.task, key, kept.encode())

    def observe(self, events: Sequence[e.Event]) -> None:
        """Told of events once they are committed."""
        for event in events:
            if isinstance(event, e.TaskEnded):
                task = self._state.tasks.get(event.task)
                if task is None or task.kind == "model" or task.hops:
                    self._replies.settle(self._state.nonce, event.task, event.status)

    async def close(self) -> None:
        await self._replies.close()
