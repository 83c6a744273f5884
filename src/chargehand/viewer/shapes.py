"""The shape that a person's answer to a request must have, as far as the run has recorded it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from chargehand.agent.schema import InvalidValue, OutputSchema, output_schema_of
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.events import RequestOpened
from chargehand.contracts.messages import Schema
from chargehand.contracts.plans import Packet
from chargehand.contracts.tools import ToolContext, ToolError
from chargehand.core import State
from chargehand.store import BlobStore
from chargehand.store.blobs import encode
from chargehand.store.redaction import MARK
from chargehand.workspace.access import check_in_scope

MOST_FIELDS = 100
_DEEPEST = 4
"""Objects nested deeper than this are typed as JSON, which also ends a schema that refers to itself."""
_INPUTS = {"string": "text", "integer": "integer", "number": "number"}


class AnswerShape(NamedTuple):
    schemas: Sequence[Schema] = ()
    """The tool's parameters, or the worker's and the task's output."""
    scoped: Mapping[str, str] = {}
    """The kind of each argument that is held to the scope in `context`."""
    context: ToolContext = ToolContext()


def shape_of(request: RequestOpened, state: State, values: BlobStore) -> AnswerShape:
    task = state.tasks.get(request.about or request.task)
    if task is None or (worker := state.policy.workers.get(task.worker)) is None:
        return AnswerShape()
    if request.kind == "approval" and (tool := worker.tools.get(request.tool)):
        packets = (values.typed(ref, Packet) for ref in state.packets(task))
        origin, scope = state.origin, tuple(tuple(each.scope) for each in packets if each.scope)
        folder = os.path.join(origin.directory or "", origin.folder or tool.folder or "")
        # Paths are resolved on disk, which only the run's own machine can do.
        here = not origin.engine and state.workspace is None and os.path.isdir(folder)
        scoped = {name: kind for name, kind in tool.scope.items() if here or kind != "path"}
        schemas = [tool.parameters] if tool.parameters else []
        return AnswerShape(schemas, scoped, ToolContext(scope=scope, folder=folder))
    if request.kind not in ("task", "failure"):
        return AnswerShape()
    expected = output_schema_of(values.get(task.packet).get("expected_output"))
    return AnswerShape([each for each in (worker.output_schema, expected and expected.schema) if each])


def check_answer(shape: AnswerShape, value: Any, shown: Any) -> None:
    """Raises ConfigError if `value` can't take the place of what was `shown`.

    The run checks it again, and then against the team's own types and guardrails, which the viewer doesn't have.
    """
    if MARK in encode([value, shape.context.scope]):
        return  # The run puts the secret back before it checks.
    try:
        for schema in shape.schemas:
            with suppress(re.error, ConfigError):  # A pattern for pydantic need not be one for Python.
                OutputSchema({"allOf": [{}], **schema}).check(value)  # `allOf` keeps it from being read as shorthand.
        for name, kind in shape.scoped.items():
            if isinstance(value, dict) and name in value and value[name] != shown.get(name):
                check_in_scope(name, kind, value[name], shape.context)
    except (InvalidValue, ToolError) as error:
        raise ConfigError(f"That was refused, so nothing was sent. {error}") from None


def form_fields(schemas: Sequence[Schema]) -> list[dict[str, Any]]:
    """The inputs of a form for an output. There are none for plain text, and one with no path for any non-object."""
    fields: dict[tuple[str, ...], dict[str, Any]] = {}
    for schema in schemas:
        for field in _fields(schema, schema, (), required=True):
            earlier = fields.get(field["path"], {})
            fields[field["path"]] = field | {"required": field["required"] or earlier.get("required", False)}
    if len(fields) > MOST_FIELDS:
        return [{"path": (), "input": "json", "required": True, "hint": encode(schemas[0])}]
    if len(fields) > 1:
        fields.pop((), None)
    return [each for each in fields.values() if each["path"] or each["input"] != "text"]


def _fields(given: Any, root: Schema, path: tuple[str, ...], *, required: bool) -> Iterator[dict[str, Any]]:
    schema, nullable = _resolved(given, root)
    if schema.get("properties") and required and not nullable and len(path) < _DEEPEST:
        for name, each in schema["properties"].items():
            yield from _fields(each, root, (*path, name), required=name in schema.get("required", ()))
        return
    field = {"path": path, "required": required and not nullable, "hint": schema.get("description", "")}
    if required and nullable:
        field["blank"] = "null"
    if not required and schema.get("default") not in (None, "", [], {}):
        field["default"] = encode(schema["default"])
    kind = schema.get("type")
    if choices := [schema["const"]] if "const" in schema else schema.get("enum"):
        labelled = [(each if isinstance(each, str) else encode(each), encode(each)) for each in choices]
        yield field | {"input": "choice", "choices": [each for each in labelled if each[1] != "null"]}
    elif kind == "boolean":
        yield field | {"input": "choice", "choices": [("yes", "true"), ("no", "false")]}
    elif kind in _INPUTS:
        yield field | {"input": _INPUTS[kind], "format": schema.get("format")}
    elif kind == "array" and _resolved(schema.get("items"), root)[0].get("type") == "string":
        choices = _resolved(schema["items"], root)[0].get("enum")
        hint = f"{field['hint']} {f'From: {encode(choices)}' if choices else ''}".strip()
        yield (
            field | {"input": "lines", "hint": hint} | ({"required": False, "blank": "[]"} if field["required"] else {})
        )
    else:
        yield field | {"input": "json", "example": encode(_example(schema, root, len(path)))}


def _resolved(given: Any, root: Schema) -> tuple[Schema, bool]:
    """A schema without its `$ref` and with one type or none, and whether it also allows null."""
    schema, nullable = dict(given) if isinstance(given, dict) else {}, False
    options = schema.get("anyOf") or schema.get("oneOf") or []
    if len(others := [each for each in options if each != {"type": "null"}]) == 1 and isinstance(others[0], dict):
        schema, nullable = others[0] | schema, len(options) > 1
    if isinstance(ref := schema.get("$ref"), str):
        target: Any = root
        for name in ref.split("/")[1:]:
            target = target.get(name.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        schema = (target if isinstance(target, dict) else {}) | schema
    if isinstance(kinds := schema.get("type"), list):
        others = [each for each in kinds if each != "null"]
        schema["type"], nullable = others[0] if len(others) == 1 else None, "null" in kinds
    return schema, nullable


def _example(given: Any, root: Schema, depth: int) -> object:
    """Data of the schema's shape, with the name of its type in place of each value."""
    schema, _ = _resolved(given, root)
    if depth <= _DEEPEST and schema.get("properties"):
        return {name: _example(each, root, depth + 1) for name, each in schema["properties"].items()}
    if depth <= _DEEPEST and schema.get("type") == "array":
        return [_example(schema.get("items"), root, depth + 1)]
    return "|".join(map(str, schema.get("enum", ()))) or schema.get("type") or "any"
