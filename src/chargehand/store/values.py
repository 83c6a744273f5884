"""A run's values: JSON, kept inline when short and by content hash when long."""

import json
from collections import OrderedDict
from hashlib import sha256
from typing import Any, TypeVar

import msgspec

from chargehand.contracts.messages import Message, Passage, ToolCall
from chargehand.contracts.plans import Packet
from chargehand.contracts.results import plain_value
from chargehand.contracts.values import Bundle, Ref, Value
from chargehand.contracts.words import Word
from chargehand.store.database import Database
from chargehand.store.secrets import Redactor

T = TypeVar("T")

PREFIX = "sha256:"
LONGEST_INLINE = 256
LARGEST = 200 * 2**20
CACHE_BYTES = 32 * 2**20

_TAGS = ("role", "kind")
_encoder = msgspec.json.Encoder(enc_hook=plain_value)


def encode(value: object) -> str:
    """Raises ValueError for what JSON can't hold."""
    try:
        try:
            return _encoder.encode(value).decode()
        except UnicodeEncodeError:
            text = json.dumps(
                msgspec.to_builtins(value, enc_hook=plain_value), ensure_ascii=False, separators=(",", ":")
            )
            return text.encode(errors="replace").decode()
    except (TypeError, OverflowError, RecursionError, msgspec.EncodeError) as error:
        raise ValueError(str(error)) from error


class Values:
    """Everything that a model or a later task sees is read back from here, so this is where secrets come out."""

    def __init__(self, database: Database, run: int = 0) -> None:
        self.run = run
        self.redact = Redactor()
        self.unsaved: dict[Ref, bytes] = {}
        self._database = database
        self._cache: OrderedDict[Ref, bytes] = OrderedDict()
        self._cached = 0

    def put(self, value: object) -> Ref:
        """The value is saved with the journal's next commit. Raises ValueError for what can't be stored."""
        text = self.text(value)
        if len(text) <= LONGEST_INLINE:
            return text
        body = text.encode()
        if len(body) > LARGEST:
            raise ValueError(f"it takes {len(body) >> 20} MB as JSON, and the limit is {LARGEST >> 20} MB")
        ref = PREFIX + sha256(body).hexdigest()
        if ref not in self._cache:
            self.unsaved[ref] = body
        return ref

    def text(self, value: object) -> str:
        """The value as JSON, with no secrets in it."""
        text = encode(value)
        return text if self.redact(text) == text else encode(self._cleaned(value))

    def get(self, value: Value) -> Any:
        """A fresh copy each time, so that tasks share no state."""
        if value is None:
            return None
        if isinstance(value, Bundle):
            values = list(map(self.get, value.values))
            return values if value.keys is None else dict(zip(value.keys, values, strict=True))
        return msgspec.json.decode(self.raw(value) if value.startswith(PREFIX) else value)

    def typed(self, ref: Ref, kind: type[T]) -> T:
        return msgspec.json.decode(self.raw(ref), type=kind)

    def raw(self, ref: Ref) -> bytes:
        if not ref.startswith(PREFIX):
            return ref.encode()
        if body := self.unsaved.get(ref):
            return body
        if body := self._cache.get(ref):
            self._cache.move_to_end(ref)
            return body
        rows = self._database.rows("SELECT body FROM blobs WHERE run = ? AND hash = ?", self.run, ref)
        if not rows or not isinstance(body := rows[0][0], bytes) or PREFIX + sha256(body).hexdigest() != ref:
            raise self._database.damaged(f"the value {ref[:19]} is missing or altered")
        self._remember(ref, body)
        return body

    def saved(self, blobs: dict[Ref, bytes]) -> None:
        for ref, body in blobs.items():
            self._remember(ref, body)
            self.unsaved.pop(ref, None)

    def _cleaned(self, value: object) -> object:
        """Leaves the record's own field names and tags alone, since a weak password may be the same word."""
        if isinstance(value, str):
            return self.redact(value)
        if isinstance(value, list | tuple):
            return [self._cleaned(each) for each in value]
        if isinstance(value, dict):
            return {self._cleaned(key): self._cleaned(each) for key, each in value.items()}
        plain = msgspec.json.decode(encode(value))
        if not isinstance(value, Message | Packet | Passage | ToolCall | Word):
            return self._cleaned(plain) if isinstance(plain, str | list | dict) else plain
        return {name: plain[name] if name in _TAGS else self._cleaned(getattr(value, name)) for name in plain}

    def _remember(self, ref: Ref, body: bytes) -> None:
        if ref not in self._cache:
            self._cache[ref] = body
            self._cached += len(body)
        while self._cached > CACHE_BYTES and len(self._cache) > 1:
            self._cached -= len(self._cache.popitem(last=False)[1])
