"""Tool calling as text: how tools are described, which replies are allowed, and how one is read."""

import json
import secrets
from collections.abc import Sequence
from typing import Any

from chargehand.contracts.messages import Message, ModelRequest, Schema, ToolCall, ToolSpec
from chargehand.models.local.grammar import Grammar, compact, literal, resolve

OPEN = "<tool_call>"
CLOSE = "</tool_call>"
HOW_TO_CALL = (
    f'To use a tool, reply {OPEN}{{"name":...,"arguments":{{...}}}}{CLOSE}. '
    "Use tools for what you don't know. When you have what you need, answer."
)


def describe(tools: Sequence[ToolSpec]) -> str:
    """One signature a tool, which takes far fewer tokens than its schema."""
    lines = [
        f"{tool.name}({_fields(tool.parameters, tool.parameters, 0)}): {' '.join(tool.description.split())}"
        for tool in tools
    ]
    return "\n".join(["Tools:", *lines])


def write_call(call: ToolCall) -> str:
    try:
        arguments = compact(json.loads(call.arguments or "{}"))
    except ValueError:
        arguments = call.arguments
    return f'{{"name":{compact(call.name)},"arguments":{arguments}}}'


def reply_grammar(request: ModelRequest, *, loose: bool = False) -> str | None:
    """Allows one call of an offered tool, or the answer. A `loose` one asks only for JSON in place of each schema."""
    if not request.tools and request.output_schema is None:
        return None
    grammar = Grammar()
    options = []
    for tool in request.tools:
        head = f'{OPEN}\n{{"name":{compact(tool.name)},"arguments":'
        arguments = "object" if loose else grammar.add({"type": "object", **tool.parameters})
        options.append(f'{literal(head)} {arguments} "}}"')
    if request.output_schema is None:
        options.append(r"[^<{ \t\r\n] [^\x00]*")
    else:
        options.append("value" if loose else grammar.add(request.output_schema))
    return grammar.text(" | ".join(options))


def read_reply(text: str, request: ModelRequest) -> Message:
    if request.tools and text.startswith(OPEN):
        try:
            call = json.loads(text.removeprefix(OPEN))
        except ValueError:  # cut off at the output limit
            return Message("assistant", text)
        made = ToolCall(f"call_{secrets.token_hex(8)}", call["name"], compact(call["arguments"]))
        return Message("assistant", tool_calls=(made,))
    return Message("assistant", text.strip())


def _fields(schema: Schema, document: Schema, depth: int) -> str:
    fields = []
    for name, part in schema.get("properties", {}).items():
        note = " ".join(str(part.get("description", "")).split()).rstrip(".") if isinstance(part, dict) else ""
        mark = "" if name in schema.get("required", ()) else "?"
        fields.append(f"{name}{mark}: {_type(part, document, depth + 1)}" + (f" ({note})" if note else ""))
    return ", ".join(fields)


def _type(schema: Any, document: Schema, depth: int) -> str:
    if not isinstance(schema, dict) or depth > 5:
        return "any"
    if "$ref" in schema:
        return _type(resolve(schema["$ref"], document), document, depth + 1)
    if "const" in schema or "enum" in schema:
        return "|".join(compact(value) for value in schema.get("enum") or [schema.get("const")])
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return "|".join(_type(option, document, depth) for option in options)
    if "properties" in schema:
        return f"{{{_fields(schema, document, depth)}}}"
    if "items" in schema:
        return f"[{_type(schema['items'], document, depth + 1)}]"
    kind = schema.get("type", "any")
    return "|".join(kind) if isinstance(kind, list) else str(kind)
