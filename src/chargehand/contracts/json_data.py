"""Turns what users' code gives into JSON data, and refuses what that would alter."""

import dataclasses
import math
import sys
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

_BINARY = (bytes, bytearray, memoryview)
_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


class _Refusal(Exception):
    """A part of a value that JSON can't carry. `path` leads to that part, from the inside out."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[object] = []


def json_data(value: object, name: str) -> Any:
    """The value as JSON data. Raises ValueError, with the path from `name` to the part that JSON can't carry."""
    if _is_plain(value):
        return value
    try:
        return _convert(value, strict=True)
    except _Refusal as refusal:
        path = "".join(f"[{ascii(step)[:60]}]" for step in reversed(refusal.path))
        raise ValueError(f"{name}{path} {refusal.problem}") from None
    except RecursionError:
        raise ValueError(f"{name} contains itself, or is nested too deeply") from None


def readable_data(value: object) -> Any:
    """The value as JSON data for a model to read. A part that JSON can't carry is spelled out as text."""
    try:
        return value if _is_plain(value) else _convert(value, strict=False)
    except RecursionError:
        return str(value)


def whole_data(value: object) -> Any:
    """The value as JSON data, but for the parts that JSON can't carry, which are left as they are."""
    try:
        return value if _is_plain(value) else _whole(value)
    except RecursionError:
        return value


def _whole(value: Any) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, list | tuple):
        return [_whole(each) for each in value]
    if isinstance(value, dict):
        names = []
        with suppress(_Refusal):
            names = [_key(key, strict=True) for key in value]
        return dict(zip(names if len(set(names)) == len(value) else value, map(_whole, value.values()), strict=True))
    try:
        return _whole(_simpler(value))
    except _Refusal:
        return bytes(value) if isinstance(value, memoryview) else value


def _is_plain(value: object) -> bool:
    """Whether the value is JSON data already. A round trip in C is several times as fast as a walk in Python."""
    if type(value) is str and value.isascii():
        return True
    try:
        return type(copy := _decode(_encode(value))) is type(value) and bool(copy == value)
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError):
        return False


def _convert(value: Any, *, strict: bool) -> Any:
    try:
        if value is None or type(value) in (str, int, float, bool):
            return _scalar(value)
        if isinstance(value, dict):
            return _object(value, strict=strict)
        if not isinstance(value, list | tuple):
            return _convert(_simpler(value, strict=strict), strict=strict)
        items: list[Any] = []
        try:
            for each in value:
                items.append(_convert(each, strict=strict))
        except _Refusal as refusal:
            refusal.path.append(len(items))
            raise
        return items
    except _Refusal:
        if strict:
            raise
        return _spelled_out(value)


def _scalar(value: Any) -> Any:
    if type(value) is float and not math.isfinite(value):
        raise _Refusal(f"is {_spelled_out(value)}, which JSON has no number for. Use None, or text")
    if type(value) is str and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise _Refusal("is text with a lone surrogate, as in a file name that isn't UTF-8. Escape it") from None
    if type(value) is int and value.bit_length() > 64 and not _is_plain(value):
        raise _Refusal("is an integer with too many digits. Use text, such as hex() gives")
    return value


def _spelled_out(value: Any) -> str:
    if isinstance(value, float):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, int):
        return hex(value)
    return (repr(bytes(value)) if isinstance(value, _BINARY) else str(value)).encode(errors="backslashreplace").decode()


def _object(mapping: Mapping[Any, Any], *, strict: bool) -> Any:
    made: dict[str, Any] = {}
    for key, each in mapping.items():
        name = key if type(key) is str and key.isascii() else _key(key, strict=strict)
        if name in made:
            if not strict:
                return {ascii(key): _convert(each, strict=False) for key, each in mapping.items()}
            first = next(other for other in mapping if _key(other, strict=True) == name)
            raise _Refusal(f"has the keys {first!a:.60} and {key!a:.60}, which are the same in JSON. Rename one")
        try:
            made[name] = _convert(each, strict=strict)
        except _Refusal as refusal:
            refusal.path.append(name)
            raise
    return made


def _key(key: object, *, strict: bool) -> str:
    with suppress(_Refusal):
        plain = _convert(key, strict=True)
        if not isinstance(plain, list | dict | None):
            return plain if isinstance(plain, str) else _encode(plain).decode()
    if strict:
        raise _Refusal(f"has the key {key!a:.60}, which can't be a key in JSON. Use text")
    return ascii(key)


def _simpler(value: Any, *, strict: bool = True) -> Any:
    """One step from an object towards JSON data."""
    if isinstance(value, _BINARY):
        raise _Refusal("is bytes, which JSON can't carry. Decode it, use base64, or save it and give the file's path")
    if isinstance(value, Enum):
        return value.value
    # A pandas or numpy value can only exist if its library has been imported.
    for library, convert in (("pandas", _from_pandas), ("numpy", _from_numpy)):
        if (module := sys.modules.get(library)) and (found := convert(module, value)) is not NotImplemented:
            return found
    for kind, exact in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):
        if isinstance(value, kind):
            return exact(value)  # type: ignore[arg-type]
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set | Iterator):
        return list(value)
    if isinstance(value, Decimal | PurePath | UUID):
        return str(value)
    if type(value) in (date, datetime, time, timedelta):
        return msgspec.to_builtins(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = ((field.name, getattr(value, field.name, msgspec.UNSET)) for field in dataclasses.fields(value))
        return {name: each for name, each in fields if each is not msgspec.UNSET}
    if isinstance(value, msgspec.Struct) or hasattr(type(value), "__attrs_attrs__"):
        return msgspec.to_builtins(value, builtin_types=_BINARY, enc_hook=_simpler)
    return _from_pydantic(value, strict=strict)


def _from_pydantic(value: Any, *, strict: bool) -> Any:
    """Converts with pydantic, whose models have their own serializers and which knows the standard library's types."""
    from pydantic_core import to_jsonable_python

    def unknown(part: object) -> Any:
        if part is value:
            raise TypeError
        return _convert(part, strict=strict)

    try:
        if hasattr(type(value), "model_dump"):
            fields = value.model_dump(by_alias=True)
            if _would_lose(fields, takes_bytes="ser_json_bytes" in value.model_config):
                return fields
        return to_jsonable_python(value, by_alias=True, fallback=unknown)
    except (TypeError, ValueError):
        raise _Refusal(f"is of type {type(value).__name__}, which is not data. Use a dict, a list or text") from None


def _would_lose(value: Any, *, takes_bytes: bool) -> bool:
    """Whether pydantic's JSON for these fields would hide something that must be refused."""
    if isinstance(value, dict):
        if not all(type(key) is str for key in value) and len({str(key) for key in value}) < len(value):
            return True
        value = list(value.values())
    if isinstance(value, list | tuple | Set):
        return any(_would_lose(each, takes_bytes=takes_bytes) for each in value)
    return not math.isfinite(value) if isinstance(value, float) else isinstance(value, _BINARY) and not takes_bytes


def _from_numpy(numpy: Any, value: Any) -> Any:
    if not isinstance(value, numpy.ndarray | numpy.generic):
        return NotImplemented
    kind, fields = value.dtype.kind, value.dtype.names
    if value.ndim:
        # `tolist` would drop the names of fields, and turn times in nanoseconds into bare integers.
        return list(value) if fields or kind in "mM" else value.tolist()
    if fields:
        return {name: value[name] for name in fields}
    if kind in "mM" and numpy.isnat(value):
        return None
    if kind == "M":
        return str(value)
    if kind == "m":
        rounded = value.astype("timedelta64[us]")
        return rounded.item() if rounded == value else str(value)
    if isinstance(item := value.tolist(), numpy.generic):
        if kind == "f" and (float(item) == item or numpy.isnan(item)):
            return float(item)
        raise _Refusal("has more digits than a JSON number keeps. Use float() or text")
    return item


def _from_pandas(pandas: Any, value: Any) -> Any:
    if value is pandas.NA or value is pandas.NaT:
        return None
    if isinstance(value, pandas.Timestamp):
        return value.isoformat() if value.nanosecond else value.to_pydatetime()
    if isinstance(value, pandas.Timedelta):
        return value.isoformat() if value.nanoseconds else value.to_pytimedelta()
    if isinstance(value, pandas.Period | pandas.Interval):
        return str(value)
    if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return _cells(value)
    if isinstance(value, pandas.Series):
        if _is_row_numbers(value.index):
            return _cells(value)
        if value.index.is_unique and value.index.nlevels == 1 and not value.index.hasnans:
            return dict(zip(_cells(value.index), _cells(value), strict=True))
        return value.to_frame("value" if value.name is None else value.name)
    return _records(value) if isinstance(value, pandas.DataFrame) else NotImplemented


def _records(table: Any) -> list[dict[Any, Any]]:
    names = [".".join(filter(None, map(str, each))) if isinstance(each, tuple) else each for each in table.columns]
    columns = [_cells(column) for _, column in table.items()]
    if len(taken := set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise _Refusal(f"has two columns named {twice!a:.60}. Rename one")
    if not _is_row_numbers(index := table.index):
        for level, name in reversed(list(enumerate(index.names))):
            label = name if name is not None else "index" if index.nlevels == 1 else f"level_{level}"
            while label in taken:
                label = f"{label}_"
            taken.add(label)
            names.insert(0, label)
            columns.insert(0, _cells(index.get_level_values(level)))
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _cells(column: Any) -> list[Any]:
    """A column's values, with None for NaN, which to pandas means that a value is missing."""
    return [None if isinstance(each, float) and math.isnan(each) else each for each in column.tolist()]


def _is_row_numbers(index: Any) -> bool:
    return index.name is None and index.dtype.kind == "i" and index.tolist() == list(range(len(index)))
