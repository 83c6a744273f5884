"""A tool whose arguments are described by its server's JSON Schema."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from chargehand.contracts.messages import Schema, ToolSpec
from chargehand.contracts.tools import ToolContext, ToolError
from chargehand.tools.definition import Tool

if TYPE_CHECKING:
    from chargehand.tools.mcp.arguments import Arguments


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class McpTool(Tool):
    schema: Schema
    result_schema: Schema | None = None
    origin: tuple[str, str] | None = None
    """The server's name, and the name that the server gives the tool."""

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description or "", self._arguments.shown)

    @property
    def data_function(self) -> Any:
        """The function that returns the server's structured content, where `function` returns text for a model."""
        function: Any = self.function
        return replace(function, as_data=True)

    def bind(self, arguments: str, context: ToolContext) -> dict[str, Any]:
        from chargehand.workspace.access import check_in_scope

        bound = self._arguments.read(arguments)
        for name, kind in (self.scope or {}).items():
            declared = self._arguments.shown["properties"][name]
            value = check_in_scope(name, kind, bound.get(name, declared.get("default")), context)
            # A default is sent too, so that the server uses the very value that was checked.
            if value is not None:
                bound[name] = value
        try:
            json.dumps(bound, ensure_ascii=False, allow_nan=False).encode()
        except (ValueError, RecursionError) as error:
            raise ToolError(f"The arguments for {self.name} can't be sent as JSON: {error}.") from None
        return bound

    def _check_scope(self, arguments: Collection[str]) -> None:
        super()._check_scope(properties_of(self.schema))

    @cached_property
    def _arguments(self) -> "Arguments":
        from chargehand.tools.mcp.arguments import Arguments  # jsonschema is slow to import.

        return Arguments(self.name, self.schema, properties_of(self.schema))


def properties_of(schema: Schema) -> dict[str, Schema]:
    """The arguments by name, with those of the alternatives that the schema has at its top."""
    lists = [each for key in ("allOf", "anyOf", "oneOf") if isinstance(each := schema.get(key), list)]
    found: dict[str, Schema] = {}
    for part in [schema, *(branch for branches in lists for branch in branches)]:
        if isinstance(part, dict) and isinstance(properties := part.get("properties"), dict):
            for name, each in properties.items():
                found.setdefault(name, each if isinstance(each, dict) else {})
    return found
