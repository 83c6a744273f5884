"""Reads one packet of a plan, from untrusted data, and says exactly what is wrong with it."""

import re
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any

from msgspec.structs import asdict

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.limits import Budget, amount, count, seconds
from chargehand.contracts.plans import Packet
from chargehand.steps.shapes import Shape, is_prose
from chargehand.store.values import encode

Complain = Callable[[str | None, str], None]
"""Takes the key at fault, if it is one key, and the cause."""

REQUIRED = ("id", "worker", "objective")
_ID = re.compile(r"(?![@\s])[^/\[\]\x00-\x1f\x7f-\x9f]{1,200}(?<!\s)")


def read_packet(raw: object, complain: Complain) -> Packet | None:
    given = asdict(raw) if isinstance(raw, Packet) else raw
    if not isinstance(given, Mapping):
        complain(None, f"must be a mapping with id, worker and objective, not {_kind(given)}.")
        return None
    fields, sound = {}, True
    for key, value in given.items():
        try:
            if key not in _READERS:
                raise ConfigError(f'unknown key "{key}". {suggest(str(key), _READERS)}')
            if value is not None:
                fields[key] = _READERS[key](key, value)
        except ConfigError as error:
            complain(key, str(error))
            sound = False
    for key in REQUIRED:
        if given.get(key) is None:
            complain(None, f'"{key}" is missing.')
            sound = False
    return Packet(**fields) if sound else None


def read_budget(key: str, value: object) -> Budget:
    if isinstance(value, Budget):
        return value
    if not isinstance(value, Mapping):
        raise ConfigError(f"{key} must be a mapping, such as {{tokens: 20000}}, not {_kind(value)}.")
    for name in value:
        if name not in Budget.__struct_fields__:
            raise ConfigError(f'{key} has no "{name}". {suggest(str(name), Budget.__struct_fields__)}')
    time = {"seconds": seconds("A budget's seconds", value["seconds"])} if value.get("seconds") is not None else {}
    return Budget(**{**value, **time})


def _kind(value: object) -> str:
    if isinstance(value, Mapping | list | tuple):
        return "a mapping" if isinstance(value, Mapping) else "a list"
    return repr(value)[:60]


def _text(key: str, value: object) -> str:
    if not isinstance(value, str):
        hint = "" if isinstance(value, Mapping | list | tuple) else " Put it in quotes."
        raise ConfigError(f"{key} must be text, not {_kind(value)}.{hint}")
    if key in REQUIRED and not value.strip():
        raise ConfigError(f"{key} is empty.")
    return value


def _id(key: str, value: object) -> str:
    if not _ID.fullmatch(text := _text(key, value)):
        raise ConfigError(f"{text[:60]!r} can't be an id. Use up to 200 characters, with no /, [ or ], nor @ first.")
    return text


def _texts(key: str, value: object) -> tuple[str, ...]:
    if not isinstance(value, str | list | tuple):
        raise ConfigError(f"{key} must be a list, not {_kind(value)}.")
    listed = [value] if isinstance(value, str) else value
    return tuple(dict.fromkeys(_text(f"Each entry of {key}", each) for each in listed))


def _criteria(key: str, value: object) -> str:
    return "; ".join(_texts(key, value)) if isinstance(value, list | tuple) else _text(key, value)


def _scope(key: str, value: object) -> tuple[str, ...]:
    for pattern in (patterns := _texts(key, value)):
        path = PurePosixPath(pattern)
        if path.is_absolute() or ".." in path.parts or not pattern.strip():
            raise ConfigError(f'scope "{pattern}" must be a path or a pattern inside the folder, relative to it.')
    return patterns


def _inputs(key: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ConfigError(f"{key} must be a mapping, not {_kind(value)}.")
    try:
        if value:
            encode(dict(value))
    except ValueError as error:
        raise ConfigError(f"{key} must be JSON data: {error}.") from None
    return dict(value)


def _expected(key: str, value: object) -> Any:
    if is_prose(value):
        return value
    try:
        schema = Shape(value).schema
    except ConfigError as error:
        raise ConfigError(f"{key}: {error}") from None
    try:
        encode(value)
    except ValueError:
        return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
    return value


def _flag(key: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{key} must be true or false, not {_kind(value)}.")
    return value


def _estimate(key: str, value: object) -> float:
    return seconds(key, value) if isinstance(value, str) else amount(key, value)


_READERS: dict[str, Callable[[str, object], Any]] = {
    "id": _id,
    "worker": _text,
    "objective": _text,
    "inputs": _inputs,
    "scope": _scope,
    "constraints": _texts,
    "allowed_tools": _texts,
    "expected_output": _expected,
    "done_criteria": _criteria,
    "after": _texts,
    "for_each": _text,
    "estimate": _estimate,
    "optional": _flag,
    "timeout": seconds,
    "attempts": count,
    "budget": read_budget,
    "replaces": _text,
}
