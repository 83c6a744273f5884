"""Saves and loads snapshots of a run's state. One that is damaged or of another version is ignored, for the events."""

import zlib
from functools import cache
from threading import Thread

import msgspec

from chargehand.contracts.plans import TaskSpec, digest
from chargehand.core import state as layout
from chargehand.core.state import State, TaskState

_PARENT_SPEC = TaskSpec("", "")


def dump_snapshot(state: State) -> bytes:
    """Encodes a state. What the items of a fan-out share with it would otherwise be written once for each."""
    items = _items(state)
    for task in items:
        fan = state.tasks[task.parent or ""]
        task.spec = _PARENT_SPEC
        if task.packet == fan.packet and task.worker == fan.worker:
            task.packet = task.worker = ""
    try:
        return msgspec.msgpack.encode(state)
    finally:
        _share_fan_fields(state, items)


def pack_snapshot(dumped: bytes) -> tuple[str, bytes]:
    """The seal and the compressed body to store. The body is about a tenth of the dump's size."""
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
    _share_fan_fields(state, _items(state))
    return state


def _items(state: State) -> list[TaskState]:
    return [task for task in state.tasks.values() if task.index is not None]


def _share_fan_fields(state: State, items: list[TaskState]) -> None:
    for task in items:
        fan = state.tasks[task.parent or ""]
        task.spec, task.parent = fan.spec, fan.id
        if not task.packet:
            task.packet, task.worker = fan.packet, fan.worker


def _seal(body: bytes) -> str:
    return f"{_layout()}:{zlib.crc32(body)}"


@cache
def _layout() -> str:
    structs = [each for each in vars(layout).values() if isinstance(each, type) and issubclass(each, msgspec.Struct)]
    return digest([(each.__name__, each.__struct_encode_fields__) for each in structs])
