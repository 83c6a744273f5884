"""Finds what `module:name` or `path/to/file.py:name` refers to, and reports a broken module in one line."""

import os
import re
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from chargehand.contracts.errors import ConfigError, suggest

_REFERENCE = re.compile(r"(.+\.py|[\w-]+(?:\.[\w-]+)*):(\w+(?:\.\w+)*)")


def is_reference(value: object) -> bool:
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def look_up(reference: object, folder: Path) -> Any:
    """Imports the object. Its module is looked for in `folder`, then among the installed packages."""
    if not isinstance(reference, str) or not (match := _REFERENCE.fullmatch(reference)):
        raise ConfigError(f"{repr(reference)[:80]} is not of the form module:name, such as jobs:count.")
    source, name = match.groups()
    found: Any = _import_module(source, folder)
    for part in name.split("."):
        if not hasattr(found, part):
            names = (each for each in dir(found) if not each.startswith("_"))
            raise ConfigError(f'"{source}" has no "{name}". {suggest(part, names)}')
        found = getattr(found, part)
    return found


def _import_module(source: str, folder: Path) -> ModuleType:
    # That module installs an import hook, which a team written in Python has no need of.
    from chargehand.spec.local_modules import import_local, module_names, strip_package_names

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
        raise ConfigError(
            f'"{source}" could not be imported: {strip_package_names(_describe_failure(error, folder))}'
        ) from None


def _describe_failure(error: BaseException, folder: Path) -> str:
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if each.name == "<module>" and each.filename.startswith(os.path.realpath(folder))]
    where = f"{own[-1].filename}:{own[-1].lineno}: " if own else ""
    if isinstance(error, SystemExit):
        return f'{where}it called sys.exit({error.code!r}). Put a script\'s work under `if __name__ == "__main__":`.'
    return f"{where}{error}" if isinstance(error, ConfigError) else f"{where}{type(error).__name__}: {error}"
