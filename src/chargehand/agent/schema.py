"""Output schemas: the shape that an output must have, given as a Python type, a JSON Schema or shorthand."""

import inspect
import json
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, get_origin

from chargehand.contracts.errors import ConfigError, FailureKind, suggest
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
_MAX_ERRORS = 6
_MAX_CHOICE_WORDS = 4
"""The most words in a choice of `low|high`. With more, the text is a sentence that happens to have a bar in it."""
DIALECT = "https://json-schema.org/draft/2020-12/schema"
_KEYWORDS = re.findall(
    r"\w+",
    """type enum const default examples title description format required properties additionalProperties
    patternProperties propertyNames minProperties maxProperties dependentRequired dependentSchemas definitions
    unevaluatedProperties unevaluatedItems items prefixItems additionalItems contains minItems maxItems uniqueItems
    minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern not if then else""",
)


class InvalidValue(Exception):
    """A value is not what was asked for. The message is written for the model that must correct it."""

    def __init__(self, message: str, kind: FailureKind = "invalid_output") -> None:
        super().__init__(message)
        self.kind: FailureKind = kind


class OutputSchema:
    """A JSON Schema to show a model and check against, with the user's Python type if there is one."""

    def __init__(self, given: Any) -> None:
        """Raises ConfigError where `given` describes no shape."""
        self._adapter: Any = None
        if isinstance(given, Mapping | str | list):
            self.schema = _expand(given)
            return
        if not (isinstance(given, type) or get_origin(given) or type(given).__module__.startswith("typing")):
            what = "a function" if inspect.isroutine(given) else repr(given)[:80]
            raise ConfigError(f"it must be a class, a JSON Schema or shorthand such as {{name: string}}, not {what}.")
        import pydantic

        from chargehand.tools.schema import pydantic_compatible

        try:
            self._adapter = pydantic.TypeAdapter(pydantic_compatible(given))
            self.schema = _without_titles(self._adapter.json_schema())
        except (pydantic.PydanticUserError, NameError, TypeError) as error:
            reason = str(error).splitlines()[0]
            raise ConfigError(f"{given!r} can't describe an output: {reason}") from None

    def check(self, value: Any) -> None:
        """Raises InvalidValue unless the value fits."""
        if self._adapter is not None:
            self.build(value)
        elif errors := list(islice(self._validator.iter_errors(value), _MAX_ERRORS)):
            raise InvalidValue("\n".join(_error(error.absolute_path, error.message) for error in errors))

    def build(self, value: Any) -> Any:
        """The user's own type, made from checked JSON data."""
        if self._adapter is None:
            return value
        import pydantic

        try:
            return self._adapter.validate_json(json.dumps(value), by_name=True)
        except pydantic.ValidationError as error:
            raise InvalidValue(
                "\n".join(_error(each["loc"], each["msg"]) for each in error.errors()[:_MAX_ERRORS])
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
    """Whether an `expected_output` is a description in words, which the worker reads and no code checks."""
    if not isinstance(given, str):
        return False
    if "|" in given:
        return not all(0 < len(choice.split()) <= _MAX_CHOICE_WORDS for choice in given.split("|"))
    return given.strip().lower() not in (*TYPES, "any")


def output_schema_of(expected: object) -> OutputSchema | None:
    """The schema that a stored packet asks for, if any. Cached, since the tasks of a fan-out share it."""
    return None if expected is None or is_prose(expected) else _cached(json.dumps(expected))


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


@lru_cache(maxsize=256)
def _cached(text: str) -> OutputSchema:
    return OutputSchema(json.loads(text))


def _error(path: Any, message: str) -> str:
    where = ".".join(str(part) for part in path)
    brief = message if len(message) <= 300 else f"{message[:100]} ... {message[-180:]}"
    return f"{where}: {brief}" if where else brief


def _is_schema(given: Any) -> bool:
    """Tells a JSON Schema from shorthand by values that shorthand can't have, since a field may be named `type`."""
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
    others = {key: value for key, value in given.items() if key != "type"}
    for key in others if kind in ("object", "array") else ():
        if key not in _KEYWORDS and (near := get_close_matches(str(key), ("properties", "required", "items"), 1, 0.8)):
            raise ConfigError(f'a JSON Schema has no keyword "{key}". Did you mean "{near[0]}"?')
    return (kind == "array" and "items" in given) or not any(_is_field(key, value) for key, value in others.items())


def _is_field(key: object, value: object) -> bool:
    if isinstance(value, str):
        return not is_prose(value) and not (key == "pattern" and "|" in value)
    return isinstance(value, Mapping | list | type) and key not in _KEYWORDS and not str(key).startswith(("$", "x-"))


def _checked(schema: Schema) -> Schema:
    from jsonschema import Draft202012Validator, SchemaError, validators

    if not isinstance(schema.get("$schema", ""), str):
        raise ConfigError(f"$schema must be an address, such as {DIALECT}.")
    try:
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise ConfigError(f"not a valid JSON Schema: {_error(error.absolute_path, error.message)}") from None
    for each in walk(schema):
        if isinstance(ref := each.get("$ref"), str):
            target: Any = schema if ref == "#" or ref.startswith("#/") else None
            for name in ref.split("/")[1:]:
                target = target.get(name.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
            if target is each:
                raise ConfigError(f'the $ref "{ref}" points at itself.')
            if target is None:
                raise ConfigError(f'the $ref "{ref}" must point into the schema itself, as "#/$defs/Name" does.')
    return schema


def _expand(given: Any) -> Schema:
    """The JSON Schema for a schema or for shorthand. Raises ConfigError."""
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
        raise ConfigError(f"{repr(given)[:80]} is not a type. Write one such as string, [string] or low|high.")
    words = [word.strip() for word in given.split("|")]
    if all(word.lower() in TYPES for word in words):
        kinds = list(dict.fromkeys(TYPES[word.lower()] for word in words))
        return {"type": kinds[0] if len(kinds) == 1 else kinds}
    if len(words) > 1 and not all(words):
        raise ConfigError(f'"{given[:80]}" has an empty choice. Write choices as low|medium|high.')
    choices = list(dict.fromkeys(word for word in words if word != "null"))
    if len(choices) > 1 and "null" in words:
        return {"type": ["string", "null"], "enum": [*choices, None]}
    if len(choices) > 1:
        return {"type": "string", "enum": choices}
    if choices[0].lower() == "any":
        return {}
    if choices[0].endswith("[]"):
        raise ConfigError(f'"{choices[0][:80]}" is not a type. Did you mean [{choices[0][:-2][:80]}]?')
    raise ConfigError(f'"{choices[0][:80]}" is not a type. {suggest(choices[0], {*TYPES.values(), "any"})}')


def _without_titles(schema: Schema) -> Schema:
    for each in walk(schema):
        if isinstance(each.get("title"), str) and ("type" in each or "anyOf" in each):
            del each["title"]
    return schema
