"""Tells one model from another across runs, so that neither is given the other's cached replies."""

import inspect
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, timedelta
from enum import Enum
from numbers import Number

from msgspec import Struct

from chargehand.contracts.errors import ConfigError
from chargehand.models import Model
from chargehand.models.hosted import HostedModel
from chargehand.models.providers import PROVIDERS, Endpoint

DEPTH = 4


def identity_of(model: Model, depth: int = DEPTH) -> str:
    """A name is not enough: any server can stand behind `openai:`, and a user's class may give one name to many."""
    if isinstance(model, HostedModel):
        endpoint = Endpoint(PROVIDERS[model.name.partition(":")[0]])
        # A gateway may choose the model by the query. It can hold a key, but only a digest of all this is stored.
        return repr((model.name, endpoint.label, endpoint.url.partition("?")[2]))
    homes = {kind.__module__ for kind in type(model).__mro__}
    if "chargehand.testing.scripted" in homes:
        # What a script will say can't be read from it, so each is only ever itself.
        return str(vars(model).setdefault("_identity", secrets.token_hex(16)))
    if "chargehand.models.local.model" in homes:
        return repr((model.name, _weights(model.name.partition(":")[2])))
    try:
        return repr((model.name, type(model).__module__, type(model).__qualname__, list(_settings(model, depth))))
    except Exception:  # A user's property may raise, and a model that can't be told from others matches none.
        return secrets.token_hex(16)


def _weights(source: str) -> object:
    from chargehand.models.local.source import locate

    with suppress(ConfigError, OSError):
        path = locate(source).target
        return path, (stat := os.stat(path)).st_size, stat.st_mtime_ns
    return None


def _settings(thing: object, depth: int) -> Iterator[tuple[str, object]]:
    """The arguments of its constructors that it keeps under their own names. Other attributes change as it is used."""
    names = list(thing.__struct_fields__) if isinstance(thing, Struct) else []
    names += getattr(type(thing), "model_fields", ())
    for kind in type(thing).__mro__[:-1]:
        with suppress(KeyError, TypeError, ValueError):
            names += list(inspect.signature(vars(kind)["__init__"]).parameters)[1:]
    for name in dict.fromkeys(names):
        yield name, _plain(getattr(thing, f"_{name}", getattr(thing, name, None)), depth)


def _plain(value: object, depth: int) -> object:
    if value is None or isinstance(value, str | bytes | Number | date | timedelta | os.PathLike | Enum):
        return value
    # Plain data counts at any depth. Data that holds itself raises RecursionError, and so matches nothing.
    if isinstance(value, Mapping):
        return [(_plain(key, 0), _plain(each, depth)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return [_plain(each, depth) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_plain(each, depth)) for each in value)
    if not depth:
        return None
    if isinstance(value, Model):
        return identity_of(value, depth - 1)
    if isinstance(value, Struct) or is_dataclass(value) or hasattr(type(value), "model_fields"):
        return list(_settings(value, depth - 1))
    # A function goes by its name, and a client by its address.
    return _plain(getattr(value, "__qualname__", None), 0), str(getattr(value, "base_url", ""))
