"""Decodes the lists and objects that a model sent as JSON text, such as `"[1, 2]"` for `[1, 2]`."""

import json
from typing import Any

from chargehand.contracts.messages import Schema

_MAX_DEPTH = 20
_CONTAINERS: dict[type, str] = {list: "array", dict: "object"}


def decode_json_text(value: Any, schema: Schema) -> Any:
    """The value with such text decoded at any depth. Where the schema allows a string, text stays text."""
    return _decoded(value, [schema], schema, 0)


def _decoded(value: Any, schemas: list[Any], root: Schema, depth: int) -> Any:
    if depth > _MAX_DEPTH or not isinstance(value, str | list | dict):
        return value
    if isinstance(value, str) and not value.lstrip().startswith(("[", "{")):
        return value
    options = _alternatives(schemas, root)
    if isinstance(value, str):
        if not options or any(_allows(each, "string") for each in options):
            return value
        try:
            parsed = json.loads(value)
            json.dumps(parsed, allow_nan=False)
        except (ValueError, RecursionError):
            return value
        if not any(_allows(each, _CONTAINERS[type(parsed)]) for each in options):
            return value
        value = parsed
    options = [each for each in options if _allows(each, _CONTAINERS[type(value)])]
    if isinstance(value, list):
        items: list[Any] = [{} if "prefixItems" in each else each.get("items") for each in options]
        return [_decoded(each, items, root, depth + 1) for each in value]
    return {key: _decoded(each, [_field(one, key) for one in options], root, depth + 1) for key, each in value.items()}


def _alternatives(schemas: list[Any], root: Schema) -> list[Schema]:
    """The schemas with their unions and references opened. Any that can't be read allows every value."""
    found: list[Schema] = []
    stack, followed = list(schemas), set()
    while stack:
        schema = stack.pop()
        if not isinstance(schema, dict):
            found += [] if schema is False else [{}]
        elif isinstance(ref := schema.get("$ref"), str):
            target: Any = root
            for key in ref.split("/")[1:]:
                target = target.get(key) if isinstance(target, dict) else None
            stack += [] if ref in followed else [target if ref.startswith("#") else None]
            followed.add(ref)
        elif "type" not in schema and isinstance(union := schema.get("anyOf", schema.get("oneOf")), list):
            stack += union
        else:
            found.append(schema)
    return found


def _allows(schema: Schema, kind: str) -> bool:
    given = schema.get("type", kind)
    return kind in given if isinstance(given, list) else bool(given == kind)


def _field(schema: Schema, key: str) -> Any:
    properties = schema.get("properties")
    if isinstance(properties, dict) and key in properties:
        return properties[key]
    return None if "patternProperties" in schema else schema.get("additionalProperties")
