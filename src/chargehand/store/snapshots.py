"""A snapshot is a shortcut to a state. One that is damaged, or of another version, is passed over for the events."""

from functools import cache
from zlib import crc32

import msgspec

from chargehand.contracts.values import digest
from chargehand.core import state as layout
from chargehand.core.state import State


def dump(state: State) -> tuple[str, bytes]:
    body = msgspec.msgpack.encode(state)
    return _seal(body), body


def load(seal: str, body: bytes) -> State | None:
    if not isinstance(body, bytes) or seal != _seal(body):
        return None
    try:
        return msgspec.msgpack.decode(body, type=State)
    except msgspec.DecodeError:
        return None


def _seal(body: bytes) -> str:
    return f"{_layout()}:{crc32(body)}"


@cache
def _layout() -> str:
    structs = [each for each in vars(layout).values() if isinstance(each, type) and issubclass(each, msgspec.Struct)]
    return digest([(each.__name__, each.__struct_fields__) for each in structs])
