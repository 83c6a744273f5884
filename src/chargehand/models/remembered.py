"""Small facts that are slow to find out, kept in the user's cache folder from one process to the next."""

import hashlib
import os
import secrets
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import msgspec

from chargehand.contracts.folders import cache_folder

T = TypeVar("T")


def stamp(path: str | Path) -> tuple[str, int, int] | None:
    """Changes when the file does."""
    with suppress(OSError):
        status = os.stat(path)
        return str(path), status.st_size, status.st_mtime_ns
    return None


def package_stamp(name: str, file: str = "__init__.py") -> tuple[str, int, int] | None:
    """Changes when the package is installed again. It is not imported."""
    spec = find_spec(name)
    return stamp(Path(spec.origin).with_name(file)) if spec and spec.origin else None


def recall(question: tuple[object, ...], kind: type[T]) -> T | None:
    """`question` must hold all that the answer depends on, since nothing expires."""
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(_path(question).read_bytes(), type=kind)
    return None


def remember(question: tuple[object, ...], answer: object) -> None:
    """Where the folder can't be written, the next process finds out again."""
    path = _path(question)
    draft = path.with_suffix(f".{secrets.token_hex(8)}")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(msgspec.json.encode(answer))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _path(question: tuple[object, ...]) -> Path:
    return Path(cache_folder(), "facts", f"{hashlib.sha256(repr(question).encode()).hexdigest()[:32]}.json")
