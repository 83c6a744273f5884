"""Finds the module variables that some functions can use, and fingerprints them.

Fingerprints let the supervisor and a pool process compare their variables without sending the values.
"""

import csv
import dis
import gc
import io
import pickle
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from functools import cache, lru_cache, partial
from hashlib import sha256
from importlib.util import resolve_name
from itertools import islice
from pathlib import PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from chargehand.process import modules, open_files
from chargehand.process.callables import Function, layers

SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
MAX_ITEMS = 1000
"""A larger container is data, and is not searched for code."""

_INDIRECT = frozenset({"getattr", "vars", "globals", "__dict__", "attrgetter", "asdict", "eval"})
_CSV_WRITER = type(csv.writer(io.StringIO()))
Step = tuple[str, Any]
"""How to get from a value to a part: `module`, `attribute`, `item`, `cell` or `context`, and a name or key."""
Path = tuple[Step, ...]

ALIAS = "alias"
SQLITE = "sqlite3.Connection"
_DEEPEST = 16
_PYDANTIC_VALUES = ("__pydantic_private__", "__pydantic_extra__")
_NEVER_COMPARED = ("chargehand", "logging", "os", "typing", "threading", "_thread", "asyncio", "queue", "weakref")


class References:
    """What some functions can reach through globals, closures, imports and attributes that their code names."""

    def __init__(self, functions: Iterable[Function], deps: object = None) -> None:
        functions = list(functions)
        homes = (getattr(layer, "__module__", None) for function in functions for layer in layers(function))
        self.packages = frozenset(home.partition(".")[0] for home in homes if isinstance(home, str))
        self.names: set[str] = set()
        self.assigned: set[str] = set()
        """The names that the code sets itself. `name[]` stands for the items of one."""
        self.used: defaultdict[str, set[str]] = defaultdict(set)
        """The variables of each module that the pool imports."""
        self.copied: list[tuple[str, Any]] = []
        """The variables that are pickled with a function, such as those of a script."""
        self.copied_globals: dict[tuple[str, str], dict[str, Any]] = {}
        """For each of those that is a global, by module and name, the globals that hold it."""
        self.files: list[tuple[str, Any]] = []
        self._seen: dict[int, object] = {}
        self._unnamed: defaultdict[str, list[tuple[str, Any, str | None]]] = defaultdict(list)
        self._todo: list[tuple[str, Any]] = [("", deps), *((repr(each), each) for each in functions)]
        while self._todo:
            label, value = self._todo.pop()
            if type(value) not in SCALARS and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(label, value)

    def variables(self) -> dict[str, list[str]]:
        """The names to compare in each module: those that are used, and scalars, which are cheap and may be used
        indirectly.
        """
        found, indirect = {}, not self.names.isdisjoint(_INDIRECT)
        for module, used in self.used.items():
            held = modules.attributes(module).copy()
            if is_program(module, self.packages):
                names = [name for name, each in held.items() if indirect or name in used or type(each) in SCALARS]
                found[module] = [name for name in names if not is_dunder(name)]
            else:
                found[module] = [name for name, each in held.items() if type(each) in SCALARS and name[:1] != "_"]
        return found

    def _visit(self, label: str, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._function(value)
        elif issubclass(kind, ModuleType):
            self._module(value)
        elif issubclass(kind, type):
            self._class(value)
        elif kind is ContextVar:
            self._todo.append((label, value.get(None)))
        elif open_files.id_of(value):
            self.files += [(label, value)] if label and value not in (sys.stdout, sys.stderr) else []
        else:
            self._todo.append((label, kind))
            self._todo += ((label, each) for each in _contents(value))
            if is_program(kind.__module__, self.packages) or kind.__name__.endswith("Namespace"):
                self._offer(label, attributes_of(value))
            else:
                self._todo += ((label, each) for each in attributes_of(value).values() if self._leads_on(each))

    def _leads_on(self, value: object) -> bool:
        """Whether to follow something that a library's object holds: users' code, or a file that
        the object writes to.
        """
        kind = type(value)
        wraps = kind in (FunctionType, MethodType, partial, _CSV_WRITER) or kind.__module__.startswith(
            "chargehand.tools"
        )
        return wraps or is_program(kind.__module__, self.packages)

    def _function(self, function: FunctionType) -> None:
        space = function.__globals__
        home, cells = space.get("__name__"), cells_of(function)
        if not is_program(home, self.packages):
            self._library(home)
            self._todo += (("", each) for each in (*cells.values(), *vars(function).values()) if self._leads_on(each))
            return
        names, imported = _names_in(function.__code__), modules.can_import(str(home))
        self.assigned |= names.assigned
        self._mention(names.mentioned)
        held = [(f"{home}.{name}" if imported else name, space[name]) for name in names.globals if name in space]
        self._todo += held
        self._todo += cells.items()
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values(), *vars(function).values())
        self._todo += ((f"A default of {function.__name__}", each) for each in defaults)
        if imported:
            self.used[str(home)] |= names.globals | {function.__qualname__.partition(".")[0]}
        else:
            self.copied_globals |= {(str(home), name): space for name, _ in held}
        self.copied += [*cells.items(), *([] if imported else held)]
        for name in names.imports:
            with suppress(ImportError, ValueError):
                name = resolve_name(name, space.get("__package__"))
                self._todo += (("", sys.modules.get(each)) for each in (name, name.partition(".")[0]))

    def _module(self, module: ModuleType) -> None:
        held = object.__getattribute__(module, "__dict__")
        if not is_program(name := held.get("__name__"), self.packages):
            self._library(name)
        elif modules.can_import(name):
            self.used[name]
            self._offer(name, {key: each for key, each in held.copy().items() if not is_dunder(key)}, name)

    def _class(self, kind: type) -> None:
        for base in kind.__mro__:
            if not is_program(home := base.__module__, self.packages):
                self._library(home)
                continue
            if modules.can_import(home):
                self.used[home].add(base.__qualname__.partition(".")[0])
            self._offer(base.__name__, dict(vars(base)))
            # A library's base class may call any method.
            if not all(each is object or is_program(each.__module__, self.packages) for each in kind.__mro__):
                self._todo += ((base.__name__, each) for each in vars(base).values() if type(each) is FunctionType)

    def _library(self, module: object) -> None:
        """Notes a library's modules, since libraries are configured through plain variables such as
        `stripe.api_key`.
        """
        if isinstance(module, str) and (top := module.partition(".")[0]) not in (
            *sys.stdlib_module_names,
            "chargehand",
        ):
            for name in filter(modules.can_import, (top, module)):
                self.used[name]

    def _offer(self, owner: str, attributes: dict[str, Any], module: str | None = None) -> None:
        """Follows the attributes whose names the code mentions, and keeps the rest in case later code does."""
        for name, value in attributes.items():
            self._unnamed[name].append((owner and f"{owner}.{name}", value, module))
            if name in self.names or (is_dunder(name) and self._leads_on(value)):
                self._follow(name)

    def _mention(self, names: frozenset[str]) -> None:
        new = names - self.names
        self.names |= new
        for name in new:
            self._follow(name)

    def _follow(self, name: str) -> None:
        for label, value, module in self._unnamed.pop(name, ()):
            self._todo.append((label, value))
            if module is not None:
                self.used[module].add(name)


class Fingerprint(NamedTuple):
    """A value's type, a digest or other detail that identifies it, and the fingerprints of its parts."""

    kind: str
    detail: Any = None
    parts: "dict[Step, Fingerprint] | None" = None


class Survey:
    """Fingerprints modules, and remembers the value at each path. An object that is met twice becomes an alias."""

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
            if len(value) > MAX_ITEMS or not SCALARS.issuperset(map(type, list(value))):
                return None
            return None, parts | {("item", key): each for key, each in list(dict.items(value))}
        if issubclass(kind, list | tuple):
            items: dict[Step, Any] = {("item", at): each for at, each in enumerate(value[:MAX_ITEMS])}
            return None if len(value) > MAX_ITEMS else (len(value), parts | items)
        # The state of a class that is built on one written in C is not in its attributes.
        plain = own and (kind.__name__ == "SimpleNamespace" or _base_in_c(kind) is object)
        return (None, parts) if plain else None

    def _is_setting(self, name: str, value: object) -> bool:
        """Whether a class attribute is the user's. Frameworks keep descriptors and private attributes on users'
        classes.
        """
        kind = type(value)
        if kind in (FunctionType, staticmethod, classmethod):
            return True
        ordinary = kind.__module__ == "builtins" or is_program(kind.__module__, self._packages)
        return not hasattr(kind, "__get__") and (ordinary or not name.startswith("_"))


def is_program(module: object, packages: frozenset[str]) -> bool:
    """Whether a module is the user's own, and no library. `packages` are, wherever they are installed."""
    if not isinstance(module, str) or (top := module.partition(".")[0]) == "chargehand":
        return False
    file = modules.attributes(module).get("__file__")
    if not isinstance(file, str):
        return top not in sys.stdlib_module_names and top != "builtins"
    return (place := _place(file)) == "program" or (place == "installed" and top in packages)


@cache
def _place(file: str) -> str:
    if not {"site-packages", "dist-packages"}.isdisjoint(PurePath(file).parts):
        return "installed"
    return "standard" if file.startswith(sysconfig.get_path("stdlib")) else "program"


def attributes_of(value: object) -> dict[str, Any]:
    """What an object holds in its `__dict__` and its slots, read without running any of its code."""
    found: dict[str, Any] = {}
    with suppress(AttributeError, TypeError):
        found |= object.__getattribute__(value, "__dict__")
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):
                    found[name] = slot.__get__(value)
    return found


def cells_of(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def is_dunder(name: object) -> bool:
    return not isinstance(name, str) or (name.startswith("__") and name.endswith("__"))


class _Names(NamedTuple):
    mentioned: frozenset[str]
    globals: frozenset[str]
    assigned: frozenset[str]
    imports: frozenset[str]


@lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> _Names:
    mentioned, read, assigned, imports = set(code.co_names), set(), set(), set()
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            read.add(step.argval)
        elif step.opname == "STORE_GLOBAL" or (step.opname == "STORE_ATTR" and code.co_name != "__init__"):
            assigned.add(step.argval)
        elif step.opname == "STORE_SUBSCR" or step.argval == "setdefault":
            assigned.update(f"{name}[]" for name in code.co_names)
        elif step.opname == "IMPORT_NAME":
            name = "." * steps[at - 2].argval + step.argval
            imports |= {name, *(f"{name}{'.' if step.argval else ''}{part}" for part in steps[at - 1].argval or ())}
    found = [mentioned, read, assigned, imports]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for mine, theirs in zip(found, _names_in(constant), strict=True):
                mine |= theirs
        elif isinstance(constant, str) and constant.replace(".", "_").isidentifier():
            mentioned.add(constant)
            if "import_module" in code.co_names:
                imports.add(constant)
    return _Names(*map(frozenset, found))


def _contents(value: Any) -> Iterator[object]:
    kind = type(value)
    if issubclass(kind, dict):
        yield from list(islice(dict.values(value), MAX_ITEMS))
    elif issubclass(kind, list | tuple | set | frozenset):
        yield from list(islice(value, MAX_ITEMS))
    elif issubclass(kind, partial):
        yield from (value.func, value.args, value.keywords)
    elif kind is MethodType or issubclass(kind, staticmethod | classmethod):
        yield from (value.__func__, getattr(value, "__self__", None))
    elif kind is BuiltinMethodType:
        yield value.__self__
    elif kind is property:
        yield from (value.fget, value.fset)
    elif kind is _CSV_WRITER:
        yield from gc.get_referents(value)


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
    """The file of an SQLite connection, or None in any thread but the one that made the connection."""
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
