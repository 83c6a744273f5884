"""Lets pydantic read `typing.TypedDict`, which it refuses before Python 3.12."""

import sys
import typing
from types import UnionType
from typing import Any, NotRequired, Required, get_args, get_origin, get_type_hints

import typing_extensions


def readable(kind: Any, outer: tuple[Any, ...] = ()) -> Any:
    """The same type, with each such class in it rebuilt. One that holds itself is left for pydantic to refuse."""
    if sys.version_info >= (3, 12) or kind in outer:
        return kind
    if typing.is_typeddict(kind):
        fields = {}
        for name, hint in get_type_hints(kind, include_extras=True).items():
            hint = readable(hint, (*outer, kind))
            marked = get_origin(hint) in (Required, NotRequired)
            fields[name] = hint if marked or name in kind.__required_keys__ else NotRequired[hint]
        rebuilt = typing_extensions.TypedDict(kind.__name__, fields)  # type: ignore[misc]
        rebuilt.__doc__ = kind.__doc__
        return rebuilt
    given = get_args(kind)
    inner = tuple(readable(each, outer) for each in given)
    if all(new is old for new, old in zip(inner, given, strict=True)):
        return kind
    origin: Any = typing.Union if isinstance(kind, UnionType) else get_origin(kind)
    return origin[inner if len(inner) > 1 else inner[0]]
