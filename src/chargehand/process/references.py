"""Finds the module variables that some functions can use, from the names in their code."""

import csv
import dis
import gc
import io
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from importlib.util import resolve_name
from itertools import islice
from pathlib import PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from chargehand.process import modules, open_files
from chargehand.process.callables import Function, layers

SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
MOST_ITEMS = 1000
"""A larger container is data, and is not searched for code."""

_INDIRECT = frozenset({"getattr", "vars", "globals", "__dict__", "attrgetter", "asdict", "eval"})
_CSV_WRITER = type(csv.writer(io.StringIO()))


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
            imports |= {name, *(f"{name}{'.' * bool(step.argval)}{part}" for part in steps[at - 1].argval or ())}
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


class References:
    """Follows globals, closures, imports and each attribute whose name is in the code found so far."""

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
        """For each module, those worth comparing: what is used, and what is cheap and may be used by another route."""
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
        """For what a library's object holds: users' code, or a file that the object writes to."""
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
        """Libraries are set up through plain variables, such as `stripe.api_key`."""
        if isinstance(module, str) and (top := module.partition(".")[0]) not in (
            *sys.stdlib_module_names,
            "chargehand",
        ):
            for name in filter(modules.can_import, (top, module)):
                self.used[name]

    def _offer(self, owner: str, attributes: dict[str, Any], module: str | None = None) -> None:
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


def _contents(value: Any) -> Iterator[object]:
    kind = type(value)
    if issubclass(kind, dict):
        yield from list(islice(dict.values(value), MOST_ITEMS))
    elif issubclass(kind, list | tuple | set | frozenset):
        yield from list(islice(value, MOST_ITEMS))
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
