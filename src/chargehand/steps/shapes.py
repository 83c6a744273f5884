"""The shape that an output must have, given as a Python type, a JSON Schema or shorthand."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.messages import Schema

TYPES = {
    **{name: name for name in ("string", "number", "integer", "boolean", "array", "object", "null")},
    "str": "string",
    "float": "number",
    "int": "integer",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
MOST_ERRORS = 6
DIALECT = "https://json-schema.org/draft/2020-12/schema"


class Invalid(Exception):
    """A value is not what was asked for. The message is written for the model that must mend it."""

    def __init__(self, message: str, kind: str = "invalid_output") -> None:
        super().__init__(message)
        self.kind = kind


class Shape:
    def __init__(self, given: Any) -> None:
        """Raises ConfigError where `given` describes no shape."""
        self._adapter: Any = None
        if isinstance(given, Mapping | str | list):
            self.schema = _expand(given)
            return
        import pydantic

        try:
            self._adapter = pydantic.TypeAdapter(given)
            self.schema = _without_titles(self._adapter.json_schema())
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation, TypeError) as error:
            reason = str(error).splitlines()[0]
            raise ConfigError(f"{given!r} can't describe an output: {reason}") from None

    def check(self, value: Any) -> None:
        if self._adapter is not None:
            self.build(value)
        elif errors := list(islice(self._validator.iter_errors(value), MOST_ERRORS)):
            raise Invalid("\n".join(_error(error.absolute_path, error.message) for error in errors))

    def build(self, value: Any) -> Any:
        """The user's own type, made from checked JSON data."""
        if self._adapter is None:
            return value
        import pydantic

        try:
            return self._adapter.validate_json(json.dumps(value), by_name=True)
        except pydantic.ValidationError as error:
            raise Invalid(
                "\n".join(_error(each["loc"], each["msg"]) for each in error.errors()[:MOST_ERRORS])
            ) from None

    def normal(self, value: Any) -> Any:
        """The value as JSON data, after the conversions and defaults of the user's type."""
        if self._adapter is None:
            self.check(value)
            return value
        return self._adapter.dump_python(self.build(value), mode="json", by_alias=True, round_trip=True)

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator, validators

        return validators.validator_for(self.schema, Draft202012Validator)(self.schema)


def is_prose(given: object) -> bool:
    """An `expected_output` may be a description in words, which the worker reads and no code checks."""
    return isinstance(given, str) and "|" not in given and given.strip().lower() not in (*TYPES, "any")


def shape_of(expected: object) -> Shape | None:
    """The shape that a stored packet asks for. The tasks of a fan-out share one."""
    return None if expected is None or is_prose(expected) else _cached(json.dumps(expected))


@lru_cache(maxsize=256)
def _cached(text: str) -> Shape:
    return Shape(json.loads(text))


def walk(value: Any) -> Iterator[dict[str, Any]]:
    """Every mapping in some JSON data."""
    stack = [value]
    while stack:
        each = stack.pop()
        if isinstance(each, dict):
            yield each
            stack.extend(reversed(each.values()))
        elif isinstance(each, list):
            stack.extend(reversed(each))


def _error(path: Any, message: str) -> str:
    where = ".".join(str(part) for part in path)
    brief = message if len(message) <= 300 else f"{message[:100]} ... {message[-180:]}"
    return f"{where}: {brief}" if where else brief


def _is_schema(given: Any) -> bool:
    """Fields may well be named `type` or `title`, so a schema is told by values that shorthand can't have."""
    if not isinstance(given, Mapping):
        return False
    if "$schema" in given or "$ref" in given or any(key in given for key in ("anyOf", "oneOf", "allOf")):
        return True
    kind = given.get("type")
    if isinstance(given.get("enum"), list) or (
        kind in (None, "object") and isinstance(given.get("properties"), Mapping)
    ):
        return kind is not None or set(given) <= {"enum", "properties", "required", "additionalProperties"}
    kinds = kind if isinstance(kind, list) else [kind]
    if not all(isinstance(each, str) and TYPES.get(each) == each for each in kinds):
        return False
    return not any(isinstance(value, str) and not is_prose(value) for key, value in given.items() if key != "type")


def _checked(schema: Schema) -> Schema:
    from jsonschema import Draft202012Validator, SchemaError, validators

    try:
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise ConfigError(f"not a valid JSON Schema: {_error(error.absolute_path, error.message)}") from None
    for each in walk(schema):
        if isinstance(ref := each.get("$ref"), str):
            target: Any = schema if ref == "#" or ref.startswith("#/") else None
            for name in ref.split("/")[1:]:
                target = target.get(name.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
            if target is None:
                raise ConfigError(f'the $ref "{ref}" must point into the schema itself, as "#/$defs/Name" does.')
    return schema


def _expand(given: Any) -> Schema:
    if _is_schema(given):
        return _checked(dict(given))
    if isinstance(given, Mapping):
        if not all(isinstance(name, str) for name in given):
            raise ConfigError("field names must be text. Put quotes around those that look like numbers, yes or no.")
        properties = {name.removesuffix("?"): _expand(value) for name, value in given.items()}
        return {"type": "object", "properties": properties, "required": [name for name in given if name[-1:] != "?"]}
    if isinstance(given, list) and len(given) == 1:
        return {"type": "array", "items": _expand(given[0])}
    if isinstance(given, type) and given.__name__ in TYPES:
        return {"type": TYPES[given.__name__]}
    if not isinstance(given, str):
        raise ConfigError(f"{given!r} is not a type. Write one such as string, [string] or low|high.")
    words = [word.strip() for word in given.split("|")]
    if all(word.lower() in TYPES for word in words):
        kinds = [TYPES[word.lower()] for word in words]
        return {"type": kinds[0] if len(kinds) == 1 else kinds}
    if len(words) > 1:
        return {"type": "string", "enum": words}
    if words[0].lower() == "any":
        return {}
    raise ConfigError(f'"{given}" is not a type. {suggest(given, {*TYPES.values(), "any"})}')


def _without_titles(schema: Schema) -> Schema:
    for each in walk(schema):
        if isinstance(each.get("title"), str) and ("type" in each or "anyOf" in each):
            del each["title"]
    return schema
