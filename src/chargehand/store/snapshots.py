"""A snapshot is a shortcut to a state. One that is damaged, or of another version, is passed over for the events."""

import zlib
from functools import cache
from threading import Thread

import msgspec

from chargehand.contracts.plans import TaskSpec, digest
from chargehand.core import state as layout
from chargehand.core.state import State, TaskState

_ITS_FANS = TaskSpec("", "")


def dump_snapshot(state: State) -> bytes:
    """The items of a fan share its spec, which would otherwise be written, and read back, for each."""
    items = _items(state)
    for task in items:
        task.spec = _ITS_FANS
    try:
        return msgspec.msgpack.encode(state)
    finally:
        _share_specs(state, items)


def pack_snapshot(dumped: bytes) -> tuple[str, bytes]:
    """The seal and the body to store. It is a tenth of the size, and each new one overwrites the last."""
    body = zlib.compress(dumped, 1)
    return _seal(body), body


class SnapshotWriter(Thread):
    """Packs the state after event `seq` while the run goes on, for a later commit to store."""

    def __init__(self, seq: int, state: State) -> None:
        super().__init__(name="chargehand-snapshot", daemon=True)
        self._seq, self._body, self._seal = seq, dump_snapshot(state), ""
        self.start()

    def run(self) -> None:
        self._seal, self._body = pack_snapshot(self._body)

    def result(self) -> tuple[int, str, bytes]:
        self.join()
        return self._seq, self._seal, self._body


def load_snapshot(seal: str, body: bytes) -> State | None:
    if not isinstance(body, bytes) or seal != _seal(body):
        return None
    try:
        state = msgspec.msgpack.decode(zlib.decompress(body), type=State)
    except (msgspec.DecodeError, zlib.error):
        return None
    _share_specs(state, _items(state))
    return state


def _items(state: State) -> list[TaskState]:
    return [task for task in state.tasks.values() if task.index is not None]


def _share_specs(state: State, items: list[TaskState]) -> None:
    for task in items:
        task.spec = state.tasks[task.parent or ""].spec


def _seal(body: bytes) -> str:
    return f"{_layout()}:{zlib.crc32(body)}"


@cache
def _layout() -> str:
    structs = [each for each in vars(layout).values() if isinstance(each, type) and issubclass(each, msgspec.Struct)]
    return digest([(each.__name__, each.__struct_fields__) for each in structs])
