"""Gives a model call an earlier run's reply to the same request, and keeps the replies of tasks that succeed.

Tells one model from another across runs, so that neither is given the other's cached replies.
"""

import inspect
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, timedelta
from enum import Enum
from hashlib import sha256
from numbers import Number
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from chargehand.contracts import events as e
from chargehand.contracts.commands import CallModel
from chargehand.contracts.errors import ConfigError, StoreError
from chargehand.contracts.messages import Message, ModelReply, ModelRequest, Usage
from chargehand.core import State
from chargehand.models import Model
from chargehand.models.hosted import HostedModel
from chargehand.models.providers import PROVIDERS, Endpoint
from chargehand.store import BlobStore
from chargehand.store.blobs import encode
from chargehand.store.reply_cache import ReplyStore

DEPTH = 4


class _CachedReply(Struct, array_like=True):
    message: Message
    finish: Literal["stop", "length", "refusal"]
    limit: int
    """The output limit of its request. A reply that this cut off is no answer to one with more room."""


class ReplyCache:
    """Only the call is skipped. Tools and checks run as ever, so whatever has changed makes a new request."""

    def __init__(self, folder: Path, models: Mapping[str, Model], state: State, values: BlobStore) -> None:
        self._replies, self._state, self._values = ReplyStore(folder), state, values
        self._identities = {key: identity_of(model) for key, model in models.items()}

    @property
    def warning(self) -> str:
        return self._replies.warning

    def key(self, command: CallModel, request: ModelRequest) -> str:
        """The output limit is left out, since it moves with the budget."""
        sent = [(each.role, each.content, each.tool_calls, each.tool_call_id, each.native) for each in request.messages]
        user = self._state.origin.user
        who = (command.model, self._identities[command.model], command.job.worker, *([user] if user else []))
        return sha256(encode((who, sent, request.tools, request.output_schema)).encode()).hexdigest()

    async def recall(self, command: CallModel, key: str) -> ModelReply | None:
        """What is run again, by `retry`, `fork` or a restart, is meant to get a new reply."""
        state, id = self._state, command.job.task
        if id not in state.tasks or any(task.retry.resets for task in state.self_and_ancestors(state.tasks[id])):
            return None
        if (body := await self._replies.take(state.nonce, id, key)) is None:
            return None
        try:
            kept = msgspec.json.decode(self._values.unsealed(body), type=_CachedReply)
        except (msgspec.DecodeError, StoreError):  # written by another version, or sealed with another key
            return None
        if kept.finish == "length" and command.max_output_tokens > kept.limit:
            return None
        return ModelReply(kept.message, kept.finish, Usage(usd=0.0))

    def note(self, command: CallModel, key: str, reply: ModelReply) -> None:
        kept = self._values.sealed((reply.message, reply.finish, command.max_output_tokens))
        self._replies.hold(self._state.nonce, command.job.task, key, kept.encode())

    def observe(self, events: Sequence[e.Event]) -> None:
        """Told of events once they are committed."""
        for event in events:
            if isinstance(event, e.TaskEnded):
                task = self._state.tasks.get(event.task)
                if task is None or task.kind == "model" or task.assignment.hops:
                    self._replies.settle(self._state.nonce, event.task, event.status)

    async def close(self) -> None:
        await self._replies.close()


def identity_of(model: Model, depth: int = DEPTH) -> str:
    """A name is not enough: any server can stand behind `openai:`, and a user's class may give one name to many."""
    if isinstance(model, HostedModel):
        endpoint = Endpoint(PROVIDERS[model.name.partition(":")[0]])
        # A gateway may choose the model by the query. It can hold a key, but only a digest of all this is stored.
        return repr((model.name, endpoint.label, endpoint.url.partition("?")[2]))
    homes = {kind.__module__ for kind in type(model).__mro__}
    if "chargehand.testing.scripted" in homes:
        # What a script will say can't be read from it, so each is only ever itself.
        return str(vars(model).setdefault("_identity", secrets.token_hex(16)))
    if "chargehand.models.local.model" in homes:
        return repr((model.name, _weights(model.name.partition(":")[2])))
    try:
        return repr((model.name, type(model).__module__, type(model).__qualname__, list(_settings(model, depth))))
    except Exception:  # A user's property may raise, and a model that can't be told from others matches none.
        return secrets.token_hex(16)


def _weights(source: str) -> object:
    from chargehand.models.local.source import locate

    with suppress(ConfigError, OSError):
        path = locate(source).target
        return path, (stat := os.stat(path)).st_size, stat.st_mtime_ns
    return None


def _settings(thing: object, depth: int) -> Iterator[tuple[str, object]]:
    """The arguments of its constructors that it keeps under their own names. Other attributes change as it is used."""
    names = list(thing.__struct_fields__) if isinstance(thing, Struct) else []
    names += getattr(type(thing), "model_fields", ())
    for kind in type(thing).__mro__[:-1]:
        with suppress(KeyError, TypeError, ValueError):
            names += list(inspect.signature(vars(kind)["__init__"]).parameters)[1:]
    for name in dict.fromkeys(names):
        yield name, _plain(getattr(thing, f"_{name}", getattr(thing, name, None)), depth)


def _plain(value: object, depth: int) -> object:
    if value is None or isinstance(value, str | bytes | Number | date | timedelta | os.PathLike | Enum):
        return value
    # Plain data counts at any depth. Data that holds itself raises RecursionError, and so matches nothing.
    if isinstance(value, Mapping):
        return [(_plain(key, 0), _plain(each, depth)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return [_plain(each, depth) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_plain(each, depth)) for each in value)
    if not depth:
        return None
    if isinstance(value, Model):
        return identity_of(value, depth - 1)
    if isinstance(value, Struct) or is_dataclass(value) or hasattr(type(value), "model_fields"):
        return list(_settings(value, depth - 1))
    # A function goes by its name, and a client by its address.
    return _plain(getattr(value, "__qualname__", None), 0), str(getattr(value, "base_url", ""))
