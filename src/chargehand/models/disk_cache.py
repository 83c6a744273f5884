"""Keeps small values that are slow to work out in the user's cache folder, from one process to the next."""

import hashlib
import os
import secrets
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import msgspec

from chargehand.contracts.disk import cache_folder

T = TypeVar("T")


def cache_get(key: tuple[object, ...], kind: type[T]) -> T | None:
    """The value stored under `key`, or None. The key must hold all that the value depends on, since nothing expires."""
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(_path(key).read_bytes(), type=kind)
    return None


def cache_put(key: tuple[object, ...], value: object) -> None:
    """Stores a value. If the folder can't be written, the next process works the value out again."""
    path = _path(key)
    draft = path.with_suffix(f".{secrets.token_hex(8)}")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(msgspec.json.encode(value))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def file_stamp(path: str | Path) -> tuple[str, int, int] | None:
    """A value that changes when the file does, for use in a key."""
    with suppress(OSError):
        status = os.stat(path)
        return str(path), status.st_size, status.st_mtime_ns
    return None


def package_stamp(name: str, file: str = "__init__.py") -> tuple[str, int, int] | None:
    """A value that changes when the package is installed again. The package is not imported."""
    spec = find_spec(name)
    return file_stamp(Path(spec.origin).with_name(file)) if spec and spec.origin else None


def _path(key: tuple[object, ...]) -> Path:
    return Path(cache_folder(), "facts", f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json")
