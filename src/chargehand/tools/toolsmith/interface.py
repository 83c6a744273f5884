"""A task's other tools as a made tool's code has them: what each returns, and which of them its tests may call."""

import json
from contextlib import suppress
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, get_type_hints

from chargehand.contracts.changes import SHELL_TOOL
from chargehand.contracts.messages import Schema
from chargehand.contracts.policies import ASK_TOOL, LOAD_SKILL_TOOL, PEER_TOOL, RUN_SKILL_TOOL
from chargehand.process.callables import layers
from chargehand.tools.definition import Builtin, Tool
from chargehand.tools.filesystem import WriteTool
from chargehand.tools.mcp.tool import McpTool

_WORKSPACE_READERS = ("list_files", "read_file", "search_files", "grep")
_BUILT_IN_RESULTS = {
    "read_file": "str (the whole file)",
    "list_files": "str (every path, one to a line)",
    "grep": "str (every match as path:line:text, one to a line)",
    "search_files": "str (every passage with any of the words, best first, each under a line [path:line])",
    "git_log": "str (every commit but merges, as three lines: [commit HASH], its headline, its paths)",
    "fetch": "str (the whole page)",
    "web_search": "str (only the engine's best results, so no basis for a count)",
    **dict.fromkeys((SHELL_TOOL, RUN_SKILL_TOOL), 'str ("Exit code N.", a new line, and the output)'),
}
_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None", "object": "dict"}
_MAX_DEPTH, _MAX_CHARS = 4, 600


def only_reads(tool: Tool) -> bool:
    """A tool that changes only its task's environment or rules, or asks someone, also has the effect `read`."""
    if tool.name in (ASK_TOOL, PEER_TOOL, LOAD_SKILL_TOOL) or (tool.fallback and not only_reads(tool.fallback)):
        return False
    return tool.effect == "read" and (tool.environment is None or tool.name in _WORKSPACE_READERS)


@lru_cache(maxsize=1024)
def signature(tool: Tool) -> str:
    """One line, such as `stock(shelf) -> int`, with a comment if tests may not call the tool."""
    parameters = ", ".join(tool.spec.parameters.get("properties", ()))
    call = f"{tool.name}({parameters})" if tool.name.isidentifier() else f'use_tool("{tool.name}", arguments)'
    result = _result_type(tool)
    return f"{call}{f' -> {result}' if result else ''}{'' if only_reads(tool) else '  # not in tests'}"


def _result_type(tool: Tool) -> str:
    """What the tool says that it returns, or "" if it does not say."""
    if isinstance(tool, McpTool):
        if not (schema := tool.result_schema):
            return "str, or the data if that is a JSON object or list"
    elif isinstance(tool, Builtin):
        return "dict" if isinstance(tool, WriteTool) else _BUILT_IN_RESULTS.get(tool.name, "str")
    else:
        schema = _annotated_result(tool)
    with suppress(AttributeError, TypeError):  # A server's schema may be anything.
        result = _unwrapped(schema) if isinstance(tool, McpTool) else schema
        for depth in range(_MAX_DEPTH, -1, -1):
            if len(text := _written(result, schema, depth)) <= _MAX_CHARS:
                return "" if text == "Any" else text
    return ""


def _unwrapped(schema: Schema) -> Schema:
    """Of an MCP result, as `results.data_of` gives it."""
    return schema["properties"]["result"] if list(schema.get("properties", ())) == ["result"] else schema


def _annotated_result(tool: Tool) -> Schema:
    from pydantic import TypeAdapter

    from chargehand.tools.schema import pydantic_compatible

    *_, function = layers(tool.function)
    with suppress(Exception):  # It has no annotation, or one that has no JSON form or is only for type checkers.
        holder = SimpleNamespace(__annotations__={"hint": function.__annotations__["return"]})
        hint = get_type_hints(holder, getattr(function, "__globals__", {}))["hint"]
        return TypeAdapter(pydantic_compatible(hint)).json_schema(mode="serialization")
    return {}


def _written(schema: Any, root: Schema, depth: int) -> str:
    """A JSON Schema as a Python type, with an object's keys spelled out down to `depth` levels."""
    if not isinstance(schema, dict) or depth < 0:
        return "Any"
    if "$ref" in schema:
        schema = root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {})
    kind = schema.get("type")
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    kinds = [schema | {"type": each} for each in kind] if isinstance(kind, list) else None
    if options := schema.get("anyOf") or schema.get("oneOf") or kinds:
        return " | ".join(dict.fromkeys(_written(each, root, depth - ("$ref" in each)) for each in options))
    if kind == "array":
        return f"list[{_written(schema.get('items'), root, depth - 1)}]".removesuffix("[Any]")
    if depth and (fields := schema.get("properties")):
        return f"{{{', '.join(f'{json.dumps(key)}: {_written(fields[key], root, depth - 1)}' for key in fields)}}}"
    return _NAMES.get(str(kind), "Any")
