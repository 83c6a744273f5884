"""Describes module variables so that two processes can compare theirs without sending the values."""

import io
import pickle
import sys
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from hashlib import sha256
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from chargehand.process import modules, open_files
from chargehand.process.references import MOST_ITEMS, SCALARS, attributes_of, cells_of, is_dunder, is_program

Step = tuple[str, Any]
"""How to get from a value to a part: `module`, `attribute`, `item`, `cell` or `context`, and a name or key."""
Path = tuple[Step, ...]

ALIAS = "alias"
SQLITE = "sqlite3.Connection"
_DEEPEST = 16
_PYDANTIC_VALUES = ("__pydantic_private__", "__pydantic_extra__")
_NEVER_COMPARED = ("chargehand", "logging", "os", "typing", "threading", "_thread", "asyncio", "queue", "weakref")


class Fingerprint(NamedTuple):
    kind: str
    detail: Any = None
    parts: "dict[Step, Fingerprint] | None" = None


class Survey:
    def __init__(self, packages: frozenset[str]) -> None:
        self._packages = packages
        self._first: dict[int, Path] = {}
        self.values: dict[Path, Any] = {}

    def module(self, module: str, names: Iterable[str]) -> Fingerprint:
        held = modules.attributes(module)
        parts = {("attribute", name): held[name] for name in names if name in held}
        self.values[(("module", module),)] = sys.modules[module]
        return Fingerprint("module", module, self._each((("module", module),), parts))

    def _each(self, path: Path, parts: dict[Step, Any]) -> dict[Step, Fingerprint]:
        return {step: self._of((*path, step), part) for step, part in parts.items()}

    def _of(self, path: Path, value: Any) -> Fingerprint:
        self.values[path] = value
        kind = type(value)
        name = f"{kind.__module__}.{kind.__qualname__}"
        if kind in SCALARS:
            return Fingerprint(name, _digest(value) if sys.getsizeof(value) > 256 else repr(value))
        if issubclass(kind, ModuleType):
            return Fingerprint("module", attributes_of(value).get("__name__"))
        if issubclass(kind, Enum):
            return Fingerprint(name, repr(value))
        if issubclass(kind, io.IOBase):
            return Fingerprint("file", None if value in (sys.stdout, sys.stderr) else open_files.id_of(value))
        if kind.__module__.partition(".")[0] in _NEVER_COMPARED:
            return Fingerprint(name)
        # A library may make one object, or several equal ones, of what can't be changed.
        if not issubclass(kind, tuple | frozenset) and (first := self._first.setdefault(id(value), path)) != path:
            return Fingerprint(ALIAS, first)
        if len(path) < _DEEPEST and (whole := self._structure(value)) is not None:
            return Fingerprint(name, whole[0], self._each(path, whole[1]))
        if name == SQLITE:
            return Fingerprint(name, _database_of(value))
        if (digest := _digest(value)) is not None or kind.__module__.partition(".")[0] in sys.stdlib_module_names:
            return Fingerprint(name, digest)
        # A library's client: its options can be set, and its connections are its own.
        options = {("attribute", key): each for key, each in attributes_of(value).items() if _is_option(key, each)}
        return Fingerprint(name, None, self._each(path, options))

    def _structure(self, value: Any) -> tuple[Any, dict[Step, Any]] | None:
        """What identifies a value apart from its parts, and those parts, if it is to be compared part by part."""
        kind = type(value)
        if issubclass(kind, staticmethod | classmethod):
            return _origin(value.__func__), {}
        if kind is FunctionType:
            own = is_program(value.__globals__.get("__name__"), self._packages)
            cells: dict[Step, Any] = {("cell", name): each for name, each in cells_of(value).items()}
            return _origin(value), cells | _named(vars(value)) if own else {}
        if issubclass(kind, type):
            own = is_program(value.__module__, self._packages) and not issubclass(value, Enum)
            held = {name: each for name, each in vars(value).items() if own and self._is_setting(name, each)}
            return (value.__module__, value.__qualname__), _named(held)
        if kind is ContextVar:
            with suppress(LookupError):
                return None, {("context", None): value.get()}
            return None, {}
        own = is_program(kind.__module__, self._packages) or kind.__name__.endswith("Namespace")
        parts = _named(attributes_of(value)) if own else {}
        if issubclass(kind, dict):
            if len(value) > MOST_ITEMS or not SCALARS.issuperset(map(type, list(value))):
                return None
            return None, parts | {("item", key): each for key, each in list(dict.items(value))}
        if issubclass(kind, list | tuple):
            items: dict[Step, Any] = {("item", at): each for at, each in enumerate(value[:MOST_ITEMS])}
            return None if len(value) > MOST_ITEMS else (len(value), parts | items)
        # The state of a class that is built on one written in C is not in its attributes.
        plain = own and (kind.__name__ == "SimpleNamespace" or _base_in_c(kind) is object)
        return (None, parts) if plain else None

    def _is_setting(self, name: str, value: object) -> bool:
        """Frameworks keep their own machinery on users' classes, as descriptors and private attributes."""
        kind = type(value)
        if kind in (FunctionType, staticmethod, classmethod):
            return True
        ordinary = kind.__module__ == "builtins" or is_program(kind.__module__, self._packages)
        return not hasattr(kind, "__get__") and (ordinary or not name.startswith("_"))


def _named(attributes: dict[str, Any]) -> dict[Step, Any]:
    named = (name for name in attributes if not is_dunder(name) or name in _PYDANTIC_VALUES)
    return {("attribute", name): attributes[name] for name in named}


def _base_in_c(kind: type) -> type:
    return next(base for base in kind.__mro__ if base is object or type(vars(base).get("__new__")) is type(len))


def _origin(function: Any) -> Any:
    if type(function) is not FunctionType:
        return type(function).__name__
    return function.__globals__.get("__name__"), function.__code__.co_qualname, function.__code__.co_firstlineno


def _is_option(name: object, value: object) -> bool:
    if is_dunder(name):
        return False
    if type(value) is str or str(name).lower().endswith(("url", "headers")):
        return True
    return type(value) in SCALARS and not str(name).startswith("_")


def _database_of(connection: Any) -> str | None:
    """Only the thread that made a connection may ask it."""
    with suppress(Exception):
        return str(connection.execute("PRAGMA database_list").fetchone()[2])
    return None


class _Hasher:
    def __init__(self) -> None:
        self.hash = sha256()

    def write(self, chunk: Any) -> None:
        self.hash.update(chunk.raw() if isinstance(chunk, pickle.PickleBuffer) else chunk)


def _digest(value: object) -> bytes | None:
    try:
        if isinstance(value, set | frozenset) and SCALARS.issuperset(map(type, value)):
            value = sorted(map(repr, value))
        pickle.dump(value, hasher := _Hasher(), pickle.HIGHEST_PROTOCOL)
    except Exception:
        return None
    return hasher.hash.digest()
