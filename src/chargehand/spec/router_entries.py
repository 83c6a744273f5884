"""The entries of `routers` in a team file: their keys, their reading and their JSON Schema."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chargehand.agent.plans.parse import describe_value
from chargehand.contracts.errors import suggest
from chargehand.routing import affinity, classifier, least_loaded, rule, track_record
from chargehand.routing.base import Router
from chargehand.routing.rules import as_router
from chargehand.spec.entries import ConfigEntry
from chargehand.spec.fields import ANYTHING, FUNCTION, MAPPING, NUMBER, TEXT, TEXTS, ZERO_OR_MORE, one_of
from chargehand.spec.imports import is_reference
from chargehand.spec.keywords import Keyword, Keywords, Schema, ValueType, any_of, mapping_schema


@dataclass(frozen=True)
class BuiltInRouter:
    """A router that a team file can name. A single value in place of its mapping is that of its first keyword."""

    make: Callable[..., Router]
    help: str
    keywords: Keywords
    required: tuple[str, ...] = ()

    @property
    def schema(self) -> Schema:
        if not self.keywords:
            return {"type": ["null", "object"]}
        first = next(iter(self.keywords.values()))
        return any_of(first.type.schema, mapping_schema(self.keywords, *self.required))


def _read_embedding_model(entry: ConfigEntry) -> Any:
    if not isinstance(entry.value, str):
        return entry.value
    path = entry.path()
    return path if entry.value.startswith(".") or os.path.isdir(path) else entry.value


BUILT_IN_ROUTERS = {
    "rule": BuiltInRouter(
        rule,
        "Goes by conditions on the packet.",
        {
            "to": Keyword(TEXTS, "Workers or capabilities."),
            "objective": Keyword(TEXT, "A regular expression to find in the objective or goal."),
            "inputs": Keyword(MAPPING, "The values that inputs must have."),
            "item": Keyword(ANYTHING, "The same for the item of a for_each."),
            "scope": Keyword(TEXTS, "Paths that the task's scope must be within."),
        },
        required=("to",),
    ),
    "classifier": BuiltInRouter(
        classifier,
        "Goes by the meaning of the text.",
        {
            "model": Keyword(
                ValueType(TEXT.schema, read=_read_embedding_model), "An embedding model: a repository or a folder."
            ),
            "similarity": Keyword(NUMBER, "The least that counts as a match."),
            "margin": Keyword(NUMBER, "How far the best worker must be ahead."),
        },
    ),
    "affinity": BuiltInRouter(
        affinity, "Goes by one value.", {"key": Keyword(TEXT, "inputs.NAME or item.FIELD.")}, required=("key",)
    ),
    "track_record": BuiltInRouter(
        track_record,
        "Goes by earlier runs.",
        {
            "by": Keyword(one_of("success", "cost", "latency"), "What to go by."),
            "min_attempts": Keyword(ZERO_OR_MORE, "A worker with fewer is tied with the best."),
            "tolerance": Keyword(NUMBER, "Workers within this share of the best are tied."),
        },
    ),
    "least_loaded": BuiltInRouter(least_loaded, "Goes by the tasks in hand.", {}),
}


def _read_router(entry: ConfigEntry) -> Router:
    if is_reference(entry.value):
        found = entry.imported()
        with entry.locate_errors():
            return as_router(found)
    if isinstance(entry.value, str) and entry.value in BUILT_IN_ROUTERS:
        return _make_router(entry.value, entry, {})
    if not isinstance(entry.value, dict) or not entry.value:
        hint = suggest(str(entry.value)[:60], [*BUILT_IN_ROUTERS, "module:name"])
        entry.refuse(f"unknown router {describe_value(entry.value)}. {hint}")
    name = next((key for key in entry.value if key in BUILT_IN_ROUTERS), None)
    if name is None:
        first = next(iter(entry.value))
        entry[first].refuse(f"unknown router {describe_value(first)}. {suggest(first[:60], BUILT_IN_ROUTERS)}")
    for key in entry.value:
        if key != name:
            entry[key].refuse(f'"{key}" must go inside the mapping of {name}, or in an entry of its own.')
    inner, keywords = entry[name], BUILT_IN_ROUTERS[name].keywords
    if inner.value in (None, {}):
        return _make_router(name, inner, {})
    if not keywords:
        inner.refuse(f"{name} takes no settings.")
    if not isinstance(inner.value, dict):
        return _make_router(name, inner, {next(iter(keywords)): inner})
    keys = inner.keys(name, keywords)
    # A condition left empty would make a rule take more than was meant.
    for key in (key for key in inner.value if key not in keys and name == "rule"):
        inner[key].refuse(f"rule: {key} is empty. Give it a value, or remove it.")
    return _make_router(name, inner, {key: inner[key] for key in keys})


def _make_router(name: str, entry: ConfigEntry, given: dict[str, ConfigEntry]) -> Router:
    router = BUILT_IN_ROUTERS[name]
    for key in router.required:
        if key not in given:
            entry.refuse(f'{name}: "{key}" is missing.')
    options: dict[str, Any] = {}
    # One keyword at a time, so that a bad value is reported on its own line.
    for key in (key for key in router.keywords if key in given):
        options[key] = router.keywords[key].type.read(given[key])
        with given[key].locate_errors():
            router.make(**options)
    with entry.locate_errors():
        return router.make(**options)


_SCHEMA = any_of(
    {"enum": [name for name, router in BUILT_IN_ROUTERS.items() if not router.required]},
    FUNCTION.schema,
    mapping_schema({name: Keyword(ValueType(each.schema), each.help) for name, each in BUILT_IN_ROUTERS.items()}),
)
ROUTER = ValueType(_SCHEMA, lambda key, value: as_router(value), _read_router)
