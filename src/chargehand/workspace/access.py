"""Holds a tool's arguments to a packet's scope: paths, hosts and record ids."""

import os
from collections.abc import Callable
from enum import Enum
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from chargehand.contracts.tools import Scope, ToolContext, ToolError
from chargehand.workspace.hosts import host_in_scope, parse_address
from chargehand.workspace.scope import ScopeMatcher, is_hidden, printable

_MAX_PATH = 4096
_MAX_LISTED = 20
# No file has this name, so only a pattern that admits every name admits it.
_ANY_NAME = "\0" * 300


def check_in_scope(name: str, kind: str, value: Any, context: ToolContext) -> Any:
    """The value to call the tool with. Raises ToolError if it is out of scope."""
    many = isinstance(value, list | tuple | set | frozenset)
    if value is None or (many and not value):
        # Many functions take "none" to mean "all".
        if context.scope:
            raise ToolError(f'"{name}" must be given, since this task has a scope. {describe_scope(context.scope)}')
        return value
    if many:
        items = [check_in_scope(name, kind, each, context) for each in value]
        return value if items == list(value) else type(value)(items)
    return _KINDS[kind](value, context)


def describe_scope(scope: Scope) -> str:
    if not scope:
        return "Give a path inside the folder, relative to it."
    groups = (", ".join(group[:_MAX_LISTED]) + (", ..." if len(group) > _MAX_LISTED else "") for group in scope[::-1])
    return f"In scope: {'; and only within: '.join(groups)}."


def out_of_scope(asked: object, scope: Scope, cause: str = "is outside this task's scope") -> ToolError:
    return ToolError(f'"{printable(str(asked)[:200])}" {cause}. {describe_scope(scope)}')


def relative_path(root: Path, asked: str, scope: Scope) -> str:
    """The path from `root`, with no `..`. Links are not looked at."""
    if len(asked) > _MAX_PATH or printable(asked) != asked:
        raise out_of_scope(asked, scope, "is not a valid path")
    for base in (os.path.realpath(root), os.path.abspath(root)):
        if (path := Path(os.path.normpath(os.path.join(base, asked)))).is_relative_to(base):
            return path.relative_to(base).as_posix()
    raise out_of_scope(asked, scope, "is outside the folder")


def path_refusal(asked: str, path: str, scope: Scope) -> ToolError:
    if path != "." and any(map(is_hidden, path.split("/"))):
        return out_of_scope(asked, scope, "is hidden")
    return out_of_scope(asked, scope)


def real_path(root: Path, asked: str, scope: Scope) -> Path:
    """Where `asked` leads, with no link left in it. Both the name and that place must be in scope."""
    base, bounds = Path(os.path.realpath(root)), ScopeMatcher(root.absolute(), scope)
    path = relative_path(root, asked, scope)
    real = Path(os.path.realpath(base / path))
    folder = os.path.isdir(real)
    if not _covers(bounds, path, folder=folder):
        raise path_refusal(asked, path, scope)
    # At a loop, realpath gives up and leaves the rest unresolved.
    inside = real.is_relative_to(base) and os.path.realpath(real) == str(real)
    if not inside or not _covers(bounds, printable(real.relative_to(base).as_posix()), folder=folder):
        raise out_of_scope(asked, scope, "links to something outside this task's scope")
    return real


def _covers(bounds: ScopeMatcher, path: str, *, folder: bool) -> bool:
    """Whether a path is in scope. A folder must be wholly so, since a function that is given it may open anything in
    it.
    """
    if not folder:
        return bounds.admits(path)
    start = [] if path == "." else [path]
    return all(bounds.admits("/".join(start + [_ANY_NAME] * depth)) for depth in (1, 32))


def _path(value: Any, context: ToolContext) -> Any:
    if not isinstance(value, str | PurePath):
        raise out_of_scope(value, context.scope, "is not a path")
    # The function's working directory may be another, so it gets the very path that was checked.
    real = real_path(Path(context.folder or "."), _text(value), context.scope)
    return real if isinstance(value, PurePath) else str(real)


def _host(value: Any, context: ToolContext) -> Any:
    if not context.scope:
        return value
    try:
        address = parse_address(text := _text(value))
    except ValueError as error:
        raise out_of_scope(value, context.scope, f"can't be used: {error}") from None
    if not host_in_scope(address, context.scope):
        raise out_of_scope(address.authority, context.scope)
    # The two IDNA standards spell some names differently, and the function's client may follow the other.
    return str(address) if isinstance(value, str) and not text.isascii() else value


def _id(value: Any, context: ToolContext) -> Any:
    if not context.scope:
        return value
    if not isinstance(value, str | int | UUID | Enum):
        raise out_of_scope(value, context.scope, "is not an id")
    if not all(any(_id_matches(_text(value), pattern) for pattern in group) for group in context.scope):
        raise out_of_scope(_text(value), context.scope)
    return value


def _id_matches(text: str, pattern: str) -> bool:
    """Matches an id part by part. Ids end up in URLs and file names, so `A-*` must not admit `A-1/../B-2`."""
    names, parts = text.split("/"), pattern.split("/")
    plain = text.isprintable() and ".." not in names and len(names) == len(parts)
    return text == pattern or (plain and all(map(fnmatchcase, names, parts)))


def _text(value: Any) -> str:
    return str(value.value if isinstance(value, Enum) else value)


_KINDS: dict[str, Callable[[Any, ToolContext], Any]] = {"path": _path, "host": _host, "id": _id}
