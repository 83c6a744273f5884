"""The fields of a row: how each is put to a model, and where in a document its value stands."""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple

from chargehand.agent.evidence.values import ValueLocation, iso_dates, locate_value
from chargehand.agent.schema import DIALECT, InvalidValue, OutputSchema, walk
from chargehand.agent.templates import compact_json
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.messages import Passage, Schema
from chargehand.text.terms import normalize_text, parse_query, stemmed

DEEPEST = 8
LONGEST_LABELLED = 120
_OWN_WORDS = re.compile(
    r"\b(summar\w+|synopsis|gist|classif\w+|sentiment|paraphras\w+|translat(?:e|ed)|own words|how many)\b", re.I
)


class FieldPart(NamedTuple):
    """One text, number or truth value within a field's value."""

    path: tuple[str | int, ...]
    value: Any
    copied: bool
    """It must be in the document, unlike a judgement or a summary."""
    place: ValueLocation | None


class RowField:
    def __init__(self, name: str, root: Schema) -> None:
        self.name, self._root = name, root
        self.schema: Schema = _as_schema(_top(root)["properties"][name])
        options = _options(self.schema, root)
        self.description = next((str(each["description"]) for each in options if "description" in each), "")
        self.words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", name)
        self.listed = name in _top(root).get("required", ())
        """The schema wants its key in every row, if only with null."""

    @cached_property
    def required(self) -> bool:
        try:
            self.fitted(None)
        except InvalidValue:
            return self.listed
        return False

    def fitted(self, value: Any) -> Any:
        """The value with its dates as the schema wants them. Raises Invalid if it does not fit."""
        value = _dated(value, self.schema, self._root, self.name)
        self._shape.check({self.name: value})
        return value

    def line(self) -> str:
        """As a model reads it. A line of words costs a third of the tokens of its JSON Schema."""
        return f"- {self.name} ({_sketch(self.schema, self._root, 0)}){': ' * bool(self.description)}{self.description}"

    def parts(self, value: Any, seen: Sequence[Passage]) -> list[FieldPart]:
        """Where a value stands more than once, its place is the first with the most of the field's words beside it."""
        parts = []
        for path, each, copied in _leaves(value, self.schema, self._root, (self.name,), copied=True):
            found = [] if isinstance(each, bool) else locate_value(each, seen)
            beside = stemmed([normalize_text(place.around) for place in found]) if len(found) > 1 else [""] * len(found)
            ranks = [
                (sum(stem in text for stem in self._name), sum(stem in text for stem in self._cues)) for text in beside
            ]
            parts.append(FieldPart(path, each, copied, found[ranks.index(max(ranks))] if found else None))
        return parts

    def rivals(self, part: FieldPart, seen: Sequence[Passage]) -> list[str]:
        """The lines that open with the field's name, if the value was taken from one that has none of its words."""
        if not part.copied or (part.place and self.hinted_in(part.place.passage.text)):
            return []
        lines = dict.fromkeys(" ".join(line.split()) for passage in seen for line in passage.text.split("\n"))
        size, above = len(self.words.split()), " ".join(part.place.around.split()) if part.place else ""
        # A line that begins in lower case is the middle of a sentence, not a label.
        labelled = [
            line
            for line in lines
            if len(line) <= LONGEST_LABELLED
            and len(line.split()) > size
            and not line[0].islower()
            and line not in above
        ]
        openings = stemmed([normalize_text(" ".join(re.findall(r"\w+", line)[:size])) for line in labelled])
        named = (
            line for line, stems in zip(labelled, openings, strict=True) if all(each in stems for each in self._name)
        )
        return [line for line in named if isinstance(part.value, str) or re.search(r"\d", line)]

    def named_in(self, text: str) -> bool:
        """Every word of its name is there."""
        [stems] = stemmed([normalize_text(text)])
        return all(stem in stems for stem in self._name)

    def hinted_in(self, text: str) -> bool:
        """Some word of its name or description is there."""
        [stems] = stemmed([normalize_text(text)])
        return any(stem in stems for stem in self._cues)

    @cached_property
    def _name(self) -> list[str]:
        return [term.stems for term in parse_query(self.words).terms]

    @cached_property
    def _cues(self) -> list[str]:
        return [term.stems for term in parse_query(f"{self.words} {self.description}").terms]

    @cached_property
    def _shape(self) -> OutputSchema:
        """Has the other fields too, none of them required, since a `$ref` may point to one."""
        dialect, properties = self._root.get("$schema", DIALECT), _top(self._root)["properties"]
        return OutputSchema({"$schema": dialect, "properties": properties, **_definitions(self._root)})


def fields_of(schema: Schema) -> list[RowField]:
    """Raises ConfigError where the schema is not that of a row."""
    if not _top(schema).get("properties"):
        raise ConfigError("it must name the fields of a row, as in {title: string, total: number}.")
    if unknown := [name for name in _top(schema).get("required", ()) if name not in _top(schema)["properties"]]:
        raise ConfigError(f'"{unknown[0]}" is required, and is not one of its properties.')
    return [RowField(name, schema) for name in _top(schema)["properties"]]


def reply_schema(asked: Sequence[str], root: Schema) -> Schema:
    """Any field may be null, so that a model is never forced to invent one."""
    properties = {name: {"anyOf": [_as_schema(_top(root)["properties"][name]), {"type": "null"}]} for name in asked}
    return {"type": "object", "properties": properties, "required": list(properties), **_definitions(root)}


def with_dates_as_text(schema: Schema) -> Schema:
    """Held to YYYY-MM-DD, a small model turns "3 March 2024" into 3033-04-24. So it copies, and code converts."""
    loose = deepcopy(schema)
    for each in walk(loose):
        if each.get("format") == "date":
            each["format"] = "date as it is written"
    return loose


def file_column(schema: Schema) -> str:
    """The key for a row's document, which gives way to a field of the same name."""
    name = "file"
    while name in _top(schema)["properties"]:
        name = f"_{name}"
    return name


def _top(root: Schema) -> Schema:
    return next((each for each in _options(root, root) if "properties" in each), root)


def _definitions(root: Schema) -> Schema:
    return {key: root[key] for key in ("$defs", "definitions") if key in root}


def _as_schema(schema: Any) -> Schema:
    """`true` and `false` are schemas too."""
    return schema if isinstance(schema, dict) else {"not": {}} if schema is False else {}


def _options(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """A schema, with all that it refers to or is a choice between."""
    if not isinstance(schema, dict) or depth > DEEPEST:
        return []
    inner = [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())]
    if isinstance(schema.get("$ref"), str):
        target: Any = root
        for name in schema["$ref"].split("/")[1:]:
            target = target[name.replace("~1", "/").replace("~0", "~")]
        inner.append(target)
    return [schema, *(option for each in inner for option in _options(each, root, depth + 1))]


def _kinds(schema: Schema) -> list[str]:
    kind = schema.get("type", [])
    return kind if isinstance(kind, list) else [kind]


def _sketch(schema: Any, root: Schema, depth: int) -> str:
    options, ways = _options(schema, root), []
    for each in options if depth < DEEPEST // 2 else ():
        if "enum" in each or "const" in each:
            ways += [compact_json(choice) for choice in each.get("enum", [each.get("const")]) if choice is not None]
        elif "properties" in each:
            inner = (f"{name}: {_sketch(part, root, depth + 1)}" for name, part in each["properties"].items())
            ways.append(f"{{{', '.join(inner)}}}")
        elif "items" in each:
            ways.append(f"list of {_sketch(each['items'], root, depth + 1)}")
        elif each.get("format") == "date":
            ways.append("date as YYYY-MM-DD")
        else:
            form = each.get("format") or ("pattern" in each and f"string matching {each['pattern']}")
            ways += [form] if form else [kind for kind in _kinds(each) if kind != "null"]
    note = next((f" ({each['description']})" for each in options if depth and "description" in each), "")
    return (" or ".join(ways) or "any") + note


def _member(options: list[Schema], key: str | int) -> Any:
    if isinstance(key, int):
        return next((each["items"] for each in options if "items" in each), {})
    return next((each["properties"][key] for each in options if key in each.get("properties", ())), {})


def _dated(value: Any, schema: Any, root: Schema, name: str) -> Any:
    options = _options(schema, root)
    if isinstance(value, dict):
        return {key: _dated(part, _member(options, key), root, name) for key, part in value.items()}
    if isinstance(value, list):
        return [_dated(part, _member(options, 0), root, name) for part in value]
    if not isinstance(value, str) or not any(each.get("format") == "date" for each in options):
        return value
    if len(days := iso_dates(value)) != 1:
        raise InvalidValue(
            f"{name}: {compact_json(value)} {f'is either {days[0]} or {days[1]}' if days else 'is not a date'}"
        )
    return days[0]


def _leaves(
    value: Any, schema: Any, root: Schema, path: tuple[str | int, ...], *, copied: bool
) -> Iterator[tuple[tuple[str | int, ...], Any, bool]]:
    options = _options(schema, root)
    said = " ".join([str(path[-1]).replace("_", " "), *(str(each.get("description", "")) for each in options)])
    default = copied and not _OWN_WORDS.search(said)
    copied = next((bool(each["x-copied"]) for each in options if "x-copied" in each), default)
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(part, _member(options, key), root, (*path, key), copied=copied)
    elif value is not None and value != "":
        chosen = isinstance(value, bool) or any("enum" in each or "const" in each for each in options)
        yield path, value, copied and not chosen
