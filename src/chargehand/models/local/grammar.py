"""Compiles JSON Schemas to GBNF grammars for compact JSON, loosening what a grammar can't say.

llama.cpp's own compiler allows padding, moves optional properties last, and rejects a whole schema for one keyword.
"""

import json
from typing import Any

from chargehand.contracts.messages import Schema

# One space may come before a value. A model that has written `":` expects it, and when it is refused starts the
# string with whatever token is left, as in `".Our policy`.
_JSON = r"""
value ::= object | array | string | number | boolean | null
object ::= "{" (string ":" gap value ("," gap string ":" gap value)*)? "}"
array ::= "[" (value ("," gap value)*)? "]"
gap ::= " "?
string ::= "\"" char* "\""
char ::= [^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" ([0-9a-cA-Ce-fE-F] hex | [dD] [0-7]) hex hex)
hex ::= [0-9a-fA-F]
natural ::= "0" | [1-9] [0-9]{0,18}
integer ::= "-"? natural
number ::= integer ("." [0-9]{1,17})? ([eE] [-+]? [0-9]{1,2})?
boolean ::= "true" | "false"
null ::= "null"
"""
_DATE = '[0-9]{4} "-" [01] [0-9] "-" [0-3] [0-9]'
_TIME = '[0-2] [0-9] ":" [0-5] [0-9] ":" [0-5] [0-9] ("Z" | [-+] [0-2] [0-9] ":" [0-5] [0-9])'
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f'{_DATE} "T" {_TIME}',
    "uuid": 'hex{8} "-" hex{4} "-" hex{4} "-" hex{4} "-" hex{12}',
}
# llama.cpp unrolls a counted repeat, and refuses a long one.
_MOST_REPEATS = 1000
_MOST_INTEGERS = 256
_DEEPEST = 40


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def resolve(reference: str, document: Schema) -> Any:
    """What a `$ref` points to within its own document, or None."""
    head, *path = reference.split("/")
    node: Any = document if head == "#" else None
    for step in path:
        node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node


class Grammar:
    """Collects the rules of any number of schemas under one root."""

    def __init__(self) -> None:
        self._rules: list[str] = []
        self._document: Schema = {}
        self._references: dict[str, str] = {}

    def add(self, schema: Schema) -> str:
        """The name of a rule that matches the schema."""
        self._document, self._references = schema, {}
        return self._compile(schema, 0)

    def text(self, root: str) -> str:
        return "\n".join([f"root ::= {root}", *(f"r{n} ::= {body}" for n, body in enumerate(self._rules))]) + _JSON

    def _rule(self, body: str) -> str:
        self._rules.append(body)
        return f"r{len(self._rules) - 1}"

    def _compile(self, schema: Any, depth: int) -> str:
        if not isinstance(schema, dict) or depth > _DEEPEST:
            return "value"
        try:
            return self._rule(self._body(schema, depth + 1) or "value")
        except (TypeError, ValueError, AttributeError, OverflowError):  # a keyword with a value of the wrong kind
            return "value"

    def _body(self, schema: Schema, depth: int) -> str:
        if "$ref" in schema:
            return self._reference(schema["$ref"], depth)
        if "const" in schema or "enum" in schema:
            values = [schema["const"]] if "const" in schema else schema["enum"]
            return " | ".join(literal(compact(value)) for value in values)
        if "properties" not in schema:
            if options := schema.get("anyOf") or schema.get("oneOf"):
                shared = {"type": schema["type"]} if "type" in schema else {}
                return " | ".join(self._compile({**shared, **option}, depth) for option in options)
            if len(schema.get("allOf", ())) == 1:
                return self._compile(schema["allOf"][0], depth)
        match schema.get("type", "object" if "properties" in schema else "array" if "items" in schema else None):
            case list(kinds):
                return " | ".join(self._compile({**schema, "type": kind}, depth) for kind in kinds)
            case "object":
                return self._object(schema, depth)
            case "array":
                return self._array(schema, depth)
            case "string":
                inner = _FORMATS.get(schema.get("format", ""))
                return rf'"\"" {inner or _repeat("char", schema.get("minLength", 0), schema.get("maxLength"))} "\""'
            case "integer":
                return _integer(schema)
            case "number" | "boolean" | "null" as kind:
                return str(kind)
        return "value"

    def _reference(self, reference: str, depth: int) -> str:
        if reference not in self._references:
            # Named before it is compiled, since it may refer to itself.
            index = len(self._rules)
            self._references[reference] = self._rule("value")
            self._rules[index] = self._compile(resolve(reference, self._document), depth)
        return self._references[reference]

    def _object(self, schema: Schema, depth: int) -> str:
        required = schema.get("required", ())
        properties = {name: part for name, part in schema.get("properties", {}).items() if part is not False}
        properties |= {name: {} for name in required if name not in properties}
        if not properties:
            others = schema.get("additionalProperties", "properties" not in schema)
            pair = f'string ":" gap {self._compile(others, depth)}'
            return '"{}"' if others is False else f'"{{" ({pair} ("," gap {pair})*)? "}}"'
        # Built from the last property back. `first` is for when none has been written yet, so no comma is due.
        first = later = '"}"'
        for name, part in reversed(properties.items()):
            pair = f"{literal(compact(name) + ':')} gap {self._compile(part, depth)} {later}"
            if name in required:
                first, later = self._rule(pair), self._rule(f'"," {pair}')
            else:
                first, later = self._rule(f"{pair} | {first}"), self._rule(f'"," {pair} | {later}')
        return f'"{{" {first}'

    def _array(self, schema: Schema, depth: int) -> str:
        if fixed := schema.get("prefixItems"):
            return '"[" ' + ' "," gap '.join(self._compile(part, depth) for part in fixed) + ' "]"'
        least, most = schema.get("minItems", 0), schema.get("maxItems")
        if most == 0:
            return '"[]"'
        item = self._compile(schema.get("items"), depth)
        rest = _repeat(self._rule(f'"," gap {item}'), max(least - 1, 0), None if most is None else most - 1)
        return f'"[" ({item} {rest}){"" if least else "?"} "]"'


def _repeat(rule: str, least: int, most: int | None) -> str:
    least = min(max(int(least), 0), _MOST_REPEATS)
    if most == 0:
        return '""'
    return f"{rule}{{{least},{int(most) if most is not None and least <= most <= _MOST_REPEATS else ''}}}"


def _integer(schema: Schema) -> str:
    least = schema["exclusiveMinimum"] + 1 if "exclusiveMinimum" in schema else schema.get("minimum")
    most = schema["exclusiveMaximum"] - 1 if "exclusiveMaximum" in schema else schema.get("maximum")
    if least is not None and most is not None and 0 <= most - least < _MOST_INTEGERS:
        return " | ".join(f'"{number}"' for number in range(int(least), int(most) + 1))
    return "natural" if least is not None and least >= 0 else "integer"
