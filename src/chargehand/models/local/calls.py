"""Tool calling as text: how tools are described, which replies are allowed, and how one is read.

Left to choose between calling and answering, a small model answers, and makes the facts up. So where tools are on
offer every reply is a call, and the answer is one more tool.
"""

import json
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from chargehand.contracts.messages import Message, ModelRequest, Schema, ToolCall, ToolSpec
from chargehand.models.local.grammar import Grammar, compact, literal, resolve
from chargehand.models.protocol import SAME_RESULT

OPEN = "<tool_call>\n"
CLOSE = "\n</tool_call>"
CALL_START = '{"name": "'
"""Written for the model, which goes on from the tool's name."""

_AFTER_NAME = '", "arguments": '
_TEXT: Schema = {"properties": {"text": {"type": "string"}}, "required": ["text"]}
_STRING_OR_SPACE = re.compile(r'("(?:[^"\\]|\\.)*"?)| ')


def describe(request: ModelRequest) -> str:
    """One signature a tool, which takes far fewer tokens than its schema."""
    lines = [
        f"{tool.name}({_fields(tool.parameters, tool.parameters, 0)}): {' '.join(tool.description.split())}"
        for tool in request.tools
    ]
    fields = "text: string" if request.output_schema is None else "..."
    answer = f"{_answer_name(request.tools)}({fields}): Gives your reply, once you have the facts."
    return "\n".join(["Tools:", *lines, answer])


def write_call(call: ToolCall) -> str:
    """Spaced as models write their calls, so that what llama.cpp cached of one still matches."""
    try:
        arguments = json.dumps(json.loads(call.arguments or "{}"), ensure_ascii=False)
    except ValueError:
        arguments = call.arguments
    return f"{CALL_START}{call.name}{_AFTER_NAME}{arguments}}}"


def reply_grammar(request: ModelRequest, *, loose: bool = False) -> str | None:
    """What the model may write. A `loose` grammar asks only for JSON in place of the user's schemas."""
    grammar = Grammar()
    if request.output_schema is None:
        answer = grammar.add(_TEXT)
    else:
        answer = "value" if loose else grammar.add(request.output_schema)
    if not request.tools:
        return None if request.output_schema is None else grammar.text(answer)
    rules = {
        tool.name: "object" if loose else grammar.add({"type": "object", **tool.parameters}) for tool in request.tools
    }
    if _repeats_itself(request.messages):
        rules.clear()
    rules[_answer_name(request.tools)] = answer
    return grammar.text(" | ".join(f'{literal(name + _AFTER_NAME)} {rule} "}}"' for name, rule in rules.items()))


def read_reply(text: str, request: ModelRequest) -> Message:
    """A reply that was cut off at the output limit holds no call, and as much of the answer as there is."""
    if not request.tools:
        return Message("assistant", text.strip() if request.output_schema is None else _squeeze(text))
    name, _, arguments = text.partition(_AFTER_NAME)
    whole = False
    with suppress(ValueError):
        arguments, whole = arguments[: json.JSONDecoder().raw_decode(arguments)[1]], True
    arguments = _squeeze(arguments)
    if name != _answer_name(request.tools):
        made = (ToolCall(f"call_{secrets.token_hex(8)}", name, arguments),) if whole else ()
        return Message("assistant", tool_calls=made)
    return Message("assistant", _text_of(arguments) if request.output_schema is None else arguments)


def _repeats_itself(messages: Sequence[Message]) -> bool:
    """A model that always takes the likeliest token would go on making that call, so it is made to answer."""
    return any(message.role == "tool" and message.content == SAME_RESULT for message in messages[-1:])


def _answer_name(tools: Sequence[ToolSpec]) -> str:
    name = "final_answer"
    while any(tool.name == name for tool in tools):
        name += "_"
    return name


def _squeeze(text: str) -> str:
    return _STRING_OR_SPACE.sub(lambda match: match[1] or "", text)


def _text_of(arguments: str) -> str:
    # Where the string was cut off, it is closed, less any half-written escape.
    closed = (arguments[: len(arguments) - cut] + '"}' for cut in range(6))
    for candidate in (arguments, *closed):
        with suppress(ValueError):
            return str(json.loads(candidate)["text"]).strip()
    return ""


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
