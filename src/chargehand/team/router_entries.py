"""Reads the `routers` of a team file."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from chargehand.contracts.errors import suggest
from chargehand.routing import affinity, classifier, least_loaded, rule, track_record
from chargehand.routing.functions import as_router
from chargehand.routing.routers import Router
from chargehand.steps.packets import as_number, describe
from chargehand.team.references import is_reference, look_up

if TYPE_CHECKING:
    from chargehand.team.entries import Entry

# For each: what makes it, and its keywords. A lone value stands for the first.
_MAKERS: dict[str, tuple[Callable[..., Router], tuple[str, ...]]] = {
    "rule": (rule, ("to", "objective", "inputs", "item", "scope")),
    "classifier": (classifier, ("model", "similarity", "margin")),
    "affinity": (affinity, ("key",)),
    "track_record": (track_record, ("by", "min_attempts", "tolerance")),
    "least_loaded": (least_loaded, ()),
}
_REQUIRED = ("to", "key")
_NUMBERS = ("similarity", "margin", "min_attempts", "tolerance")


def read_routers(entry: "Entry") -> list[Router]:
    return [_router(each) for each in entry.listed()]


def _router(entry: "Entry") -> Router:
    if is_reference(entry.value):
        with entry.blamed():
            return as_router(look_up(entry.value, entry.folder))
    if isinstance(entry.value, str) and entry.value in _MAKERS:
        return _made(entry.value, entry, {})
    if not isinstance(entry.value, dict) or not entry.value:
        hint = suggest(str(entry.value)[:60], [*_MAKERS, "module:name"])
        entry.refuse(f"unknown router {describe(entry.value)}. {hint}")
    name = next((key for key in entry.value if key in _MAKERS), None)
    if name is None:
        first = next(iter(entry.value))
        entry[first].refuse(f"unknown router {describe(first)}. {suggest(first[:60], _MAKERS)}")
    for key in entry.value:
        if key != name:
            entry[key].refuse(f'"{key}" must go inside the mapping of {name}, or in an entry of its own.')
    inner, known = entry[name], _MAKERS[name][1]
    if inner.value in (None, {}):
        return _made(name, inner, {})
    if not known:
        inner.refuse(f"{name} takes no settings.")
    if not isinstance(inner.value, dict):
        return _made(name, inner, {known[0]: inner})
    keys = inner.keys(name, known)
    # A condition left empty would make a rule take more than was meant.
    for key in (key for key in inner.value if key not in keys and name == "rule"):
        inner[key].refuse(f"rule: {key} is empty. Give it a value, or remove it.")
    return _made(name, inner, {key: inner[key] for key in keys})


def _made(name: str, entry: "Entry", given: dict[str, "Entry"]) -> Router:
    make, known = _MAKERS[name]
    for key in known:
        if key in _REQUIRED and key not in given:
            entry.refuse(f'{name}: "{key}" is missing.')
    options: dict[str, Any] = {}
    # One keyword at a time, so that a bad one is reported on its own line.
    for key in (key for key in known if key in given):
        options[key] = _option(key, given[key])
        with given[key].blamed():
            make(**options)
    with entry.blamed():
        return make(**options)


def _option(key: str, entry: "Entry") -> Any:
    if key == "model" and isinstance(entry.value, str):
        path = entry.path()
        return path if entry.value.startswith(".") or os.path.isdir(path) else entry.value
    return as_number(entry.value) if key in _NUMBERS else entry.value
