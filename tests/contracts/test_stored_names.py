"""Events and commands keep the tags and field names under which stores hold them."""

from pathlib import Path

from msgspec import inspect

from chargehand.contracts import commands, events

PINNED = Path(__file__).with_name("stored_names.txt")
"""A tag and a path of fields on each line. A struct that several events hold is listed under only one of them."""


def stored_names():
    """For each tagged struct, its tag and the path of every field that it can hold."""
    kinds = (inspect.type_info(kind) for kind in (*events.ALL, *commands.Call.__subclasses__()))
    return {name for kind in kinds for name in _paths(kind, kind.tag, ())}


def _paths(info, path, outer):
    if isinstance(info, inspect.StructType):
        yield path
        for field in () if info.cls in outer else info.fields:
            yield f"{path} {field.encode_name}"
            yield from _paths(field.type, f"{path} {field.encode_name}", (*outer, info.cls))
    elif isinstance(info, inspect.Type):
        for value in (getattr(info, name) for name in info.__struct_fields__):
            for each in value if isinstance(value, tuple) else [value]:
                yield from _paths(each, path, outer)


def test_no_stored_name_is_lost():
    """To rename a field in Python, keep its stored name with `msgspec.field(name=...)`."""
    assert set(PINNED.read_text().splitlines()) - stored_names() == set()
