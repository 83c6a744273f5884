"""A LangGraph checkpointer for one attempt, which becomes JSON when its graph stops for a person."""

from collections import defaultdict
from contextlib import suppress
from copy import deepcopy
from typing import Any, Self

import ormsgpack
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from chargehand.contracts.errors import Cannot


class CheckpointSaver(InMemorySaver):
    """Keeps a graph's checkpoints in memory, and can dump and load them as JSON data."""

    @classmethod
    async def load(cls, dumped: Any) -> Self:
        saver = cls(serde=_CopySerializer())
        entries = JsonPlusSerializer().loads_typed(("msgpack", _pack(dumped))) if dumped else ()
        for config, parent, checkpoint, metadata, writes in entries:
            top: Any = {
                "configurable": {key: value for key, value in config["configurable"].items() if key != "checkpoint_id"}
            }
            await saver.aput(parent or top, checkpoint, metadata, checkpoint["channel_versions"])
            by_task = defaultdict(list)
            for task, channel, value in writes:
                by_task[task].append((channel, value))
            for task, values in by_task.items():
                await saver.aput_writes(config, values, task)
        return saver

    async def dump(self) -> Any:
        """The checkpoints as JSON data and not as bytes, so that the journal can redact their secrets."""
        entries = [
            (each.config, each.parent_config, each.checkpoint, each.metadata, each.pending_writes or [])
            async for each in self.alist(None)
        ]
        try:
            return _to_json(_unpack(JsonPlusSerializer().dumps_typed(entries[::-1])[1]))
        except TypeError as error:
            raise Cannot(f"The graph stopped for a person, but its state can't be saved: {error}") from None


class _CopySerializer:
    """Serializes nothing, since a graph that never stops may hold anything, as it could with no checkpointer."""

    def dumps_typed(self, obj: Any) -> tuple[str, Any]:
        return "copy", _copy(obj)

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return _copy(data[1])


def _copy(value: Any) -> Any:
    """Copies a value, since a running graph changes what it has loaded. A value such as a lock is shared."""
    if type(value) is dict:
        return {key: _copy(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_copy, value))
    with suppress(Exception):
        return deepcopy(value)
    return value


class _Extension:
    """A MessagePack extension value, with its contents unpacked."""

    def __init__(self, code: int, data: bytes) -> None:
        self.code, self.value = code, _unpack(data)


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_Extension, option=ormsgpack.OPT_NON_STR_KEYS)


def _to_json(value: Any) -> Any:
    if isinstance(value, _Extension):
        return {"code": value.code, "value": _to_json(value.value)}
    if isinstance(value, dict):
        return {"pairs": _to_json(list(value.items()))}
    if isinstance(value, bytes):
        return {"bytes": value.decode("latin-1")}
    if isinstance(value, float):  # JSON has no infinity.
        return {"float": repr(value)}
    return list(map(_to_json, value)) if isinstance(value, list | tuple) else value


def _pack(plain: Any) -> bytes:
    return ormsgpack.packb(_packable(plain), option=ormsgpack.OPT_NON_STR_KEYS)


def _packable(plain: Any) -> Any:
    match plain:
        case {"code": code, "value": value}:
            return ormsgpack.Ext(code, _pack(value))
        case {"pairs": pairs}:
            return dict(_packable(pairs))
        case {"bytes": text}:
            return text.encode("latin-1")
        case {"float": text}:
            return float(text)
    return tuple(map(_packable, plain)) if isinstance(plain, list) else plain
