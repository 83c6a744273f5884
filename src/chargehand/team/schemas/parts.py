"""The pieces that the schemas are put together from."""

from typing import Any, get_args

Schema = dict[str, Any]
Keys = dict[str, tuple[Schema, str]]
"""For each key of a mapping: its schema, and what an editor says of it."""

DRAFT = "http://json-schema.org/draft-07/schema#"
PASSED_OVER: Schema = {r"^(x-|\$schema$)": {}}

ANYTHING: Schema = {}
TEXT: Schema = {"type": "string"}
FLAG: Schema = {"type": "boolean"}
MAPPING: Schema = {"type": "object"}
NUMBER: Schema = {"type": "number", "minimum": 0}
COUNT: Schema = {"type": "integer", "minimum": 1}
ZERO_OR_MORE: Schema = {"type": "integer", "minimum": 0}
CODE: Schema = {"type": "string", "pattern": r"^.+:[\w.]+$"}
DURATION: Schema = {"type": ["number", "string"], "minimum": 0, "pattern": r"^[\d.]+ *(ms|s|m|h|d)?$"}


def mapping(keys: Keys, *required: str) -> Schema:
    properties = {key: {**schema, "description": said} for key, (schema, said) in keys.items()}
    whole = {"type": "object", "properties": properties, "additionalProperties": False}
    return {**whole, "required": list(required)} if required else whole


def either(*schemas: Schema) -> Schema:
    return {"anyOf": list(schemas)}


def several(schema: Schema) -> Schema:
    """One value stands for a list of it."""
    return either(schema, {"type": "array", "items": schema})


def by_name(schema: Schema) -> Schema:
    return {"type": "object", "additionalProperties": schema}


def choice(literal: object) -> Schema:
    return {"enum": list(get_args(literal))}


def defined(name: str) -> Schema:
    # Draft 7 ignores whatever stands beside a `$ref`, such as a description.
    return {"allOf": [{"$ref": f"#/definitions/{name}"}]}


TEXTS = several(TEXT)
BUDGET = mapping(
    {
        "tokens": (COUNT, "Input plus output."),
        "usd": (NUMBER, "US dollars."),
        "calls": (COUNT, "Model calls."),
        "seconds": (DURATION, "Running time, pauses left out."),
    }
)
RATE = mapping({"calls": (COUNT, "How many may start."), "per": (DURATION, "In any time this long.")}, "calls")
BREAKER = mapping(
    {
        "failures": (COUNT, "It opens after this many in a row."),
        "cooldown": (DURATION, "Until it lets one call through."),
        "last_good": (FLAG, "While open, it serves the latest result for the same input."),
    }
)
