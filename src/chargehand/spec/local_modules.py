"""Imports a folder's modules without mixing them up with others of the same name.

A folder joins `sys.path` if none of its names is taken. Otherwise its modules load under a package of their own,
below this module, so that a pool process which imports one of them gets the finder here as well.
"""

import builtins
import hashlib
import os
import sys
from collections.abc import Sequence
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

__path__: list[str] = []
_added_folders: list[str] = []
"""The folders that this module has added to `sys.path`."""


def import_local(name: str, folder: Path) -> ModuleType:
    """The folder's own module or, if it has none of that name, an installed one."""
    invalidate_caches()
    home, top = os.path.realpath(folder), name.partition(".")[0]
    if not _provides(home, top):
        if any(os.path.dirname(place) in _added_folders for place in _locations(_find_spec(top))):
            raise ModuleNotFoundError(f"No module named {top!r}", name=top)
        return import_module(name)
    if _is_loaded(home, top):
        return import_module(name)
    package = f"{__name__}.{hashlib.sha256(os.fsencode(home)).hexdigest()[:12]}"
    if package not in sys.modules:
        if not any(_is_taken(home, each) for each in module_names(home)):
            if home not in sys.path:
                sys.path.append(home)
                _added_folders.append(home)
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


def _find_spec(name: str) -> ModuleSpec | None:
    """What a plain `import` of the name would find."""
    try:
        return find_spec(name)
    except ValueError:
        return ModuleSpec(name, None, origin="made by hand")


def _locations(spec: ModuleSpec | None) -> list[str]:
    found = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [os.path.join(os.path.realpath(os.path.dirname(place)), os.path.basename(place)) for place in found]


def _provides(home: str, name: str) -> bool:
    """Whether the folder has this module. A subfolder with no `__init__.py` gives way to an installed module."""
    if (own := PathFinder.find_spec(name, [home])) is None:
        return False
    usual = None if own.origin else _find_spec(name)
    return (
        usual is None
        or usual.origin is None
        or any(os.path.dirname(each) in _added_folders for each in _locations(usual))
    )


def _is_taken(home: str, name: str) -> bool:
    """Whether a plain `import` of one of the folder's modules would find another module."""
    return _provides(home, name) and any(os.path.dirname(place) != home for place in _locations(_find_spec(name)))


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
                owned[top] = _provides(home, top) and not _is_loaded(home, top)
            if level or not owned[top]:
                return builtins.__import__(name, scope, local, fromlist, level)
            found = builtins.__import__(f"{package}.{name}", scope, local, fromlist)
            return found if fromlist else sys.modules[f"{package}.{top}"]

        vars(module)["__builtins__"] = vars(builtins) | {"__import__": own_first}
        super().exec_module(module)


class _Finder:
    """Gives `_Loader` the modules of the packages that are made here."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{__name__}.") else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


sys.meta_path.insert(0, _Finder())
