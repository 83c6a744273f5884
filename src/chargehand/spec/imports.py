"""Imports a folder's modules without mixing them up with others of the same name.

A folder joins `sys.path` if none of its names is taken. Otherwise its modules load under a package of their own,
below this module, so that a pool process which imports one of them gets the finder here as well.

Finds what `module:name` or `path/to/file.py:name` stands for, and reports a broken module in one line.
"""

import builtins
import hashlib
import os
import re
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from chargehand.contracts.errors import ConfigError, suggest

__path__: list[str] = []
_joined: list[str] = []
_REFERENCE = re.compile(r"(.+\.py|[\w-]+(?:\.[\w-]+)*):(\w+(?:\.\w+)*)")


def import_local(name: str, folder: Path) -> ModuleType:
    """The folder's own module or, if it has none of that name, an installed one."""
    invalidate_caches()
    home, top = os.path.realpath(folder), name.partition(".")[0]
    if not _holds(home, top):
        if any(os.path.dirname(place) in _joined for place in _places(_usual(top))):
            raise ModuleNotFoundError(f"No module named {top!r}", name=top)
        return import_module(name)
    if _is_loaded(home, top):
        return import_module(name)
    package = f"{__name__}.{hashlib.sha256(os.fsencode(home)).hexdigest()[:12]}"
    if package not in sys.modules:
        if not any(_is_taken(home, each) for each in module_names(home)):
            if home not in sys.path:
                sys.path.append(home)
                _joined.append(home)
            return import_module(name)
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [home]
        sys.modules[package] = module_from_spec(spec)
    return import_module(f"{package}.{name}")


def module_names(folder: str | Path) -> list[str]:
    modules = [path.stem for path in Path(folder).glob("*.py")]
    packages = {path.parent.name for path in Path(folder).glob("*/*.py")}
    return [name for name in (*modules, *packages) if "." not in name and not name.startswith("__")]


def strip_package_names(text: str) -> str:
    """Takes the packages made here out of a message."""
    for package in [name for name in sys.modules if name.rpartition(".")[0] == __name__]:
        text = text.replace(f"{package}.", "")
    return text


def _usual(name: str) -> ModuleSpec | None:
    try:
        return find_spec(name)
    except ValueError:
        return ModuleSpec(name, None, origin="made by hand")


def _places(spec: ModuleSpec | None) -> list[str]:
    found = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [os.path.join(os.path.realpath(os.path.dirname(place)), os.path.basename(place)) for place in found]


def _holds(home: str, name: str) -> bool:
    """As in Python's own search, a subfolder with no `__init__.py` gives way to an installed module."""
    if (own := PathFinder.find_spec(name, [home])) is None:
        return False
    usual = None if own.origin else _usual(name)
    return usual is None or usual.origin is None or any(os.path.dirname(each) in _joined for each in _places(usual))


def _is_taken(home: str, name: str) -> bool:
    return _holds(home, name) and any(os.path.dirname(place) != home for place in _places(_usual(name)))


def _is_loaded(home: str, name: str) -> bool:
    return name in sys.modules and not _is_taken(home, name)


class _Loader(SourceFileLoader):
    """Runs a module whose `import` statements look in its own folder first."""

    def exec_module(self, module: ModuleType) -> None:
        package = ".".join(self.name.split(".")[: __name__.count(".") + 2])
        home = sys.modules[package].__path__[0]
        owned: dict[str, bool] = {}

        def own_first(name: str, scope: Any = None, local: Any = None, fromlist: Any = (), level: int = 0) -> Any:
            top = name.partition(".")[0]
            if not level and top not in owned:
                owned[top] = _holds(home, top) and not _is_loaded(home, top)
            if level or not owned[top]:
                return builtins.__import__(name, scope, local, fromlist, level)
            found = builtins.__import__(f"{package}.{name}", scope, local, fromlist)
            return found if fromlist else sys.modules[f"{package}.{top}"]

        vars(module)["__builtins__"] = vars(builtins) | {"__import__": own_first}
        super().exec_module(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{__name__}.") else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


sys.meta_path.insert(0, _Finder())


def is_reference(value: object) -> bool:
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def look_up(reference: object, folder: Path) -> Any:
    if not isinstance(reference, str) or not (match := _REFERENCE.fullmatch(reference)):
        raise ConfigError(f"{repr(reference)[:80]} is not of the form module:name, such as jobs:count.")
    source, name = match.groups()
    found: Any = _module(source, folder)
    for part in name.split("."):
        if not hasattr(found, part):
            names = (each for each in dir(found) if not each.startswith("_"))
            raise ConfigError(f'"{source}" has no "{name}". {suggest(part, names)}')
        found = getattr(found, part)
    return found


def _module(source: str, folder: Path) -> ModuleType:
    name = source
    if source.endswith(".py"):
        path = folder / os.path.expanduser(source)
        if not os.path.isfile(path):
            raise ConfigError(f"there is no file {path}.")
        if "." in path.stem:
            raise ConfigError(f'Python can\'t import "{path.name}", which has a dot in its name. Rename it.')
        name, folder = path.stem, path.parent
    try:
        # Standard output is kept for the run's result.
        with redirect_stdout(sys.stderr):
            return import_local(name, folder)
    except (Exception, SystemExit) as error:
        missing = strip_package_names(error.name or "") if isinstance(error, ModuleNotFoundError) else ""
        if f"{name}.".startswith(f"{missing}."):
            hint = suggest(name, names) if (names := module_names(folder)) else ""
            raise ConfigError(f'there is no module "{name}" in {folder}, nor one installed. {hint}'.rstrip()) from None
        raise ConfigError(f'"{source}" could not be imported: {strip_package_names(_reason(error, folder))}') from None


def _reason(error: BaseException, folder: Path) -> str:
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if each.name == "<module>" and each.filename.startswith(os.path.realpath(folder))]
    where = f"{own[-1].filename}:{own[-1].lineno}: " if own else ""
    if isinstance(error, SystemExit):
        return f'{where}it called sys.exit({error.code!r}). Put a script\'s work under `if __name__ == "__main__":`.'
    return f"{where}{error}" if isinstance(error, ConfigError) else f"{where}{type(error).__name__}: {error}"
