"""Checks a model's arguments against a server's schema, and puts that schema in a form that providers take."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Annotated, Any

from jsonschema import Draft202012Validator, ValidationError, validators
from pydantic import StringConstraints, TypeAdapter
from referencing import Registry

from chargehand.contracts.messages import Schema
from chargehand.tools.schema import parse_arguments, refuse_if_any, unknown_arguments

_OPENERS = ("additionalProperties", "patternProperties", "unevaluatedProperties", "$ref")
# Some providers refuse alternatives at the top of a tool's schema. The check still applies them.
_NOT_SHOWN = ("$schema", "title", "allOf", "anyOf", "oneOf")
_MOST_ERRORS = 50
_LONGEST_ERROR = 200


class Arguments:
    """The arguments of one MCP tool. `shown` is the schema that a model gets."""

    def __init__(self, tool: str, schema: Schema, properties: dict[str, Schema]) -> None:
        self._tool, self._names = tool, properties
        # By default a schema admits any other name, and a server would ignore a misspelt one.
        self._closed = "properties" in schema and all(schema.get(key, False) is False for key in _OPENERS)
        self.shown: Schema = _without(schema, *_NOT_SHOWN) | {
            "type": "object",
            "properties": {name: _without(each, "title") for name, each in properties.items()},
        }
        named = isinstance(schema.get("$schema"), str)
        kind = _dialect(validators.validator_for(schema if named else {}, Draft202012Validator))
        # With an empty registry, a `$ref` to a URL is never fetched.
        self._validator = kind(_without(schema, "$schema"), registry=Registry())

    def read(self, arguments: str) -> dict[str, Any]:
        """Parses and checks a model's JSON. Raises a ToolError that tells the model what to correct."""
        given = parse_arguments(self._tool, arguments)
        problems = unknown_arguments(given, self._names) if self._closed else []
        refuse_if_any(self._tool, problems)
        with suppress(Exception):  # What a faulty schema leaves unchecked is left to the server.
            for error in islice(self._validator.iter_errors(given), _MOST_ERRORS):
                problems.append(_problem(error))
        refuse_if_any(self._tool, problems)
        return given


def _without(schema: Schema, *keys: str) -> Schema:
    return {key: value for key, value in schema.items() if key not in keys}


def _problem(error: ValidationError) -> str:
    place, text = ".".join(map(str, error.absolute_path))[:_LONGEST_ERROR], error.message
    if len(text) > _LONGEST_ERROR:  # It starts with the value, and ends with what is wrong.
        text = f"{text[: _LONGEST_ERROR // 4]} ... {text[-_LONGEST_ERROR // 2 :]}"
    return f'"{place}": {text}.' if place else f"{text}."


@lru_cache
def _dialect(base: Any) -> Any:
    return validators.extend(base, {"pattern": _pattern})  # type: ignore[no-untyped-call]


def _pattern(validator: object, pattern: str, value: object, schema: Schema) -> Iterator[ValidationError]:
    if isinstance(value, str) and (matcher := _matcher(pattern)) is not None:
        try:
            matcher.validate_python(value)
        except ValueError:
            yield ValidationError(f"{value!r} does not match {pattern!r}")


@lru_cache(maxsize=1024)
def _matcher(pattern: str) -> TypeAdapter[str] | None:
    """Compiles a pattern with Pydantic's linear-time engine, since `re` could hold up the run.

    None for a look-around.
    """
    try:
        return TypeAdapter(Annotated[str, StringConstraints(pattern=pattern)])
    except Exception:
        return None
