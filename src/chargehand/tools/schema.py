"""Makes the JSON Schema of a tool's arguments as short as it can be, since every model call pays for it."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from chargehand.contracts.messages import Schema

_SCHEMA_MAPS = {"properties", "patternProperties"}
_SCHEMA_LISTS = {"anyOf", "oneOf", "allOf", "prefixItems"}
_SCHEMAS = {"items", "additionalProperties", "propertyNames", "contains", "not"}
# A discriminator's mapping points at definitions that are inlined, and its branches' constants say the same.
_NOISE = {"title", "discriminator", "$defs"}


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return value


def compact_schema(model: type[BaseModel]) -> Schema:
    """Has no titles, and no references but those of recursive types, since small models don't follow them."""
    full = model.model_json_schema(schema_generator=_Generator)
    definitions = full.get("$defs", {})
    recursive: dict[str, Schema] = {}

    def visit(schema: Any, within: tuple[str, ...]) -> Any:
        if not isinstance(schema, dict):
            return schema
        result: Schema = {}
        for key, value in schema.items():
            if key == "$ref" and (name := value.removeprefix("#/$defs/")) in definitions:
                if name not in within:
                    result = visit(definitions[name], (*within, name)) | result
                    continue
                result[key] = value
                if name not in recursive:
                    recursive[name] = {}
                    recursive[name] = visit(definitions[name], (name,))
            elif key in _SCHEMA_MAPS:
                result[key] = {field: visit(member, within) for field, member in value.items()}
            elif key in _SCHEMA_LISTS:
                result[key] = [visit(member, within) for member in value]
            elif key in _SCHEMAS:
                result[key] = visit(value, within)
            elif key not in _NOISE and (key, value) != ("default", None):
                result[key] = value
        return result

    root: Schema = visit(full, ()) | {"additionalProperties": False}
    return root | {"$defs": recursive} if recursive else root
