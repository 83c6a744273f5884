"""A run's values: JSON, kept inline when short and by content hash when long.

A value with a secret in it is kept as two lines: its redacted JSON, and the value itself, sealed. An image is kept as
its own bytes.
"""

import json
import pickle
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from chargehand.contracts.attachments import StoredFile
from chargehand.contracts.commands import ControlMessage
from chargehand.contracts.json_data import json_data, readable_data
from chargehand.contracts.messages import Attachment, Message, Passage, ToolCall
from chargehand.contracts.plans import Bundle, Packet, Ref, Value
from chargehand.contracts.results import plain_value
from chargehand.store.database import Database
from chargehand.store.redaction import Redactor
from chargehand.store.sealing import SealKey

T = TypeVar("T")

PREFIX = "sha256:"
LONGEST_INLINE = 256
LARGEST = 200 * 2**20
CACHE_BYTES = 32 * 2**20

_TAGS = ("role", "kind", "ref", "image", "media_type")
_encoder = msgspec.json.Encoder(enc_hook=plain_value)


def encode(value: object) -> str:
    """A value as JSON text. Raises ValueError for what JSON can't hold."""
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


class BlobStore:
    """One run's values. Reads are redacted, and so fit for models, logs and traces. Code reads from `exact`."""

    def __init__(self, database: Database, run: int = 0) -> None:
        self.run = run
        self.redact = Redactor()
        self.key = SealKey(database)
        self.unsaved: dict[Ref, bytes] = {}
        self._database = database
        self._cache: OrderedDict[Ref, bytes] = OrderedDict()
        self._cached = 0

    @property
    def database(self) -> Database:
        return self._database

    @cached_property
    def exact(self) -> "BlobStore":
        """The same values, read with their secrets.

        A value that is put through this view is still recorded redacted.
        """
        return _ExactValues(self)

    def put(self, value: object) -> Ref:
        """A reference to the value, which is saved with the journal's next commit. Raises ValueError if it can't be."""
        # A message is only ever read by models and people.
        return self._keep(self.text(value) if isinstance(value, Message) else self.sealed(value))

    def put_image(self, image: Attachment) -> Attachment:
        """Stores an image's bytes, and returns it without them."""
        if image.ref not in self._cache:
            self.unsaved[image.ref] = image.data
        return replace(image, data=b"")

    def binary(self, ref: Ref) -> bytes:
        """The bytes that `put_image` stored."""
        return self._body(ref)

    def put_file(self, data: bytes) -> Ref:
        """Stores a file for `file` to read. It can't be redacted, so all of it is sealed."""
        return self._keep("null\n" + self.key.seal(b"{}\nnull\n" + data).decode())

    def file(self, ref: Ref) -> bytes:
        """The bytes that `put_file` stored. Raises StoreError without the key."""
        return self._opened(self._body(ref))[1]

    def put_whole(self, value: object) -> Ref:
        """Stores a value for `whole` to read.

        If JSON can't carry it, its pickle is sealed with it. Raises ValueError.
        """
        try:
            data = json_data(value, "value")
        except ValueError:
            data = readable_data(value)
        else:
            return self.put(data)
        try:
            pickled = pickle.dumps(value)
        except Exception as error:
            raise ValueError(f"it can't be pickled: {error}") from error
        if len(pickled) > LARGEST:
            raise ValueError(f"it takes {len(pickled) >> 20} MB, and the limit is {LARGEST >> 20} MB")
        text = encode(data)
        hidden = f"{json.dumps(self.redact.known_in(text))}\n{text}\n".encode() + pickled
        return self._keep(f"{self.text(data)}\n{self.key.seal(hidden).decode()}")

    def whole(self, value: Value) -> Any:
        """What `put_whole` was given. Only the key's holder can have made the pickle. Raises ValueError."""
        if isinstance(value, str) and (pickled := self._opened(self._body(value))[1]):
            try:
                return pickle.loads(pickled)
            except Exception as error:
                raise ValueError(f"it can't be unpickled: {error}") from error
        return self.exact.get(value)

    def _keep(self, text: str) -> Ref:
        if len(text) <= LONGEST_INLINE and "\n" not in text:
            return text
        body = text.encode()
        if (size := len(_redacted(body))) > LARGEST:
            raise ValueError(f"it takes {size >> 20} MB as JSON, and the limit is {LARGEST >> 20} MB")
        ref = PREFIX + sha256(body).hexdigest()
        if ref not in self._cache:
            self.unsaved[ref] = body
        return ref

    def text(self, value: object) -> str:
        """The value as JSON, with no secrets in it."""
        text = encode(value)
        return text if self.redact(text) == text else encode(self._redact_value(value))

    def sealed(self, value: object) -> str:
        """`text`, and if that differs from the value, a second line from which `unsealed` gets the value back."""
        text = encode(value)
        if self.redact(text) == text:
            return text
        # The secrets go with it, since the process that reads it may have another environment.
        hidden = f"{json.dumps(self.redact.known_in(text))}\n{text}"
        return f"{encode(self._redact_value(value))}\n{self.key.seal(hidden.encode()).decode()}"

    def unsealed(self, body: bytes) -> bytes:
        """The JSON of the value that `sealed` was given. Raises StoreError without the key."""
        return self._opened(body)[0]

    def _opened(self, body: bytes) -> tuple[bytes, bytes]:
        """A value's JSON, and its pickle if it has one."""
        text, _, seal = body.partition(b"\n")
        if not seal:
            return text, b""
        secrets, _, text = self.key.unseal(seal).partition(b"\n")
        self.redact.learn(json.loads(secrets))
        text, _, pickled = text.partition(b"\n")
        return text, pickled

    def is_sealed(self, value: Value) -> bool:
        """Whether what is read here differs from what `exact` gives."""
        if isinstance(value, Bundle):
            return any(map(self.is_sealed, value.values))
        return value is not None and b"\n" in self._body(value)

    def restored(self, edited: Any, original: Value) -> Any:
        """Applies a person's edit of a value that they saw redacted: text that they left alone gets
        its secrets back.
        """
        if not self.is_sealed(original):
            return edited
        exact = self.exact.get(original)
        return _restored(edited, self._redact_value(exact), exact)

    def get(self, value: Value) -> Any:
        """The decoded value. It is a fresh copy each time, so that tasks share no state."""
        if value is None:
            return None
        if isinstance(value, Bundle):
            values = list(map(self.get, value.values))
            return values if value.keys is None else dict(zip(value.keys, values, strict=True))
        return msgspec.json.decode(self.raw(value) if value.startswith(PREFIX) else value)

    def typed(self, ref: Ref, kind: type[T]) -> T:
        return msgspec.json.decode(self.raw(ref), type=kind)

    def raw(self, ref: Ref) -> bytes:
        return _redacted(self._body(ref))

    def _body(self, ref: Ref) -> bytes:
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
        """Moves these blobs from `unsaved` to the cache, once they have been committed."""
        for ref, body in blobs.items():
            self._remember(ref, body)
            self.unsaved.pop(ref, None)

    def _redact_value(self, value: object) -> object:
        """Redacts a value, but not our own field names and tags, since a weak password may be the same word."""
        if isinstance(value, str):
            return self.redact(value)
        if isinstance(value, list | tuple):
            return [self._redact_value(each) for each in value]
        if isinstance(value, dict):
            return dict(zip(self._redact_keys(value), map(self._redact_value, value.values()), strict=True))
        plain = msgspec.json.decode(encode(value))
        if not isinstance(value, Attachment | StoredFile | Message | Packet | Passage | ToolCall | ControlMessage):
            return self._redact_value(plain) if isinstance(plain, str | list | dict) else plain
        return {name: plain[name] if name in _TAGS else self._redact_value(getattr(value, name)) for name in plain}

    def _redact_keys(self, mapping: dict[Any, Any]) -> Iterator[object]:
        """Keys that redaction would make equal are numbered."""
        taken, counts = set(mapping), Counter[object]()
        for key in mapping:
            name = cleaned = self.redact(key) if isinstance(key, str) else key
            while cleaned is not key and cleaned != key and name in taken:
                counts[cleaned] += 1
                name = f"{cleaned} ({counts[cleaned] + 1})"
            taken.add(name)
            yield name

    def _remember(self, ref: Ref, body: bytes) -> None:
        if ref not in self._cache:
            self._cache[ref] = body
            self._cached += len(body)
        while self._cached > CACHE_BYTES and len(self._cache) > 1:
            self._cached -= len(self._cache.popitem(last=False)[1])


class _ExactValues(BlobStore):
    """A view of a `BlobStore` that unseals what it reads. It shares all its state with that store."""

    def __init__(self, values: BlobStore) -> None:
        self.__dict__ = values.__dict__

    def raw(self, ref: Ref) -> bytes:
        return self.unsealed(self._body(ref))


def _redacted(body: bytes) -> bytes:
    return body.partition(b"\n")[0]


def _restored(edited: Any, shown: Any, exact: Any) -> Any:
    if isinstance(edited, dict) and isinstance(exact, dict):
        names = dict(zip(shown, exact, strict=True))
        return {
            names.get(key, key): _restored(each, shown[key], exact[names[key]]) if key in names else each
            for key, each in edited.items()
        }
    if isinstance(edited, str) and isinstance(exact, str) and edited != shown and "\n" in exact:
        lines = (each.split("\n") for each in (edited, shown, exact))
        return "\n".join(_restored(*lines)) if shown.count("\n") == exact.count("\n") else edited
    if isinstance(edited, list) and isinstance(exact, list):
        # An element is known by its id or its content, since others may have been added, moved or dropped.
        places: dict[str, deque[int]] = defaultdict(deque)
        for place, each in enumerate(shown):
            places[_identity(each)].append(place)
        found = [same.popleft() if (same := places[_identity(each)]) else None for each in edited]
        return [
            each if at is None else _restored(each, shown[at], exact[at])
            for each, at in zip(edited, found, strict=True)
        ]
    return exact if isinstance(edited, str) and edited == shown else edited


def _identity(element: Any) -> str:
    return repr(element.get("id", element) if isinstance(element, dict) else element)
