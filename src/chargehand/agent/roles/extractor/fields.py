"""The fields of a row: how each is described to a model, and where its value is in a document."""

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

_MAX_DEPTH = 8
_MAX_LABELLED_CHARS = 120
_OWN_WORDS = re.compile(
    r"\b(summar\w+|synopsis|gist|classif\w+|sentiment|paraphras\w+|translat(?:e|ed)|own words|how many)\b", re.I
)


class FieldPart(NamedTuple):
    """One string, number or boolean within a field's value."""

    path: tuple[str | int, ...]
    value: Any
    copied: bool
    """True if the value must be in the document, unlike a judgement or a summary."""
    place: ValueLocation | None


class RowField:
    """One top-level property of the row's schema."""

    def __init__(self, name: str, root: Schema) -> None:
        self.name, self._root = name, root
        self.schema: Schema = _as_schema(_row_schema(root)["properties"][name])
        options = _options(self.schema, root)
        self.description = next((str(each["description"]) for each in options if "description" in each), "")
        self.words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", name)
        self.listed = name in _row_schema(root).get("required", ())
        """True if the schema requires the key in every row, even if only with null."""

    @cached_property
    def required(self) -> bool:
        """True if the key is required and may not be null."""
        try:
            self.fitted(None)
        except InvalidValue:
            return self.listed
        return False

    def fitted(self, value: Any) -> Any:
        """The value with its dates as the schema wants them. Raises InvalidValue if it does not fit."""
        value = _with_iso_dates(value, self.schema, self._root, self.name)
        self._shape.check({self.name: value})
        return value

    def line(self) -> str:
        """The field's line in the prompt, which costs a third of the tokens of its JSON Schema."""
        head = f"- {self.name} ({_describe_type(self.schema, self._root, 0)})"
        return f"{head}: {self.description}" if self.description else head

    def parts(self, value: Any, seen: Sequence[Passage]) -> list[FieldPart]:
        """The value's parts, located. Of several places, the first with the most of the field's words nearby wins."""
        parts = []
        for path, each, copied in _leaves(value, self.schema, self._root, (self.name,), copied=True):
            found = [] if isinstance(each, bool) else locate_value(each, seen)
            beside = stemmed([normalize_text(place.around) for place in found]) if len(found) > 1 else [""] * len(found)
            ranks = [
                (sum(stem in text for stem in self._name_stems), sum(stem in text for stem in self._hint_stems))
                for text in beside
            ]
            parts.append(FieldPart(path, each, copied, found[ranks.index(max(ranks))] if found else None))
        return parts

    def rivals(self, part: FieldPart, seen: Sequence[Passage]) -> list[str]:
        """The lines that start with the field's name, if the value came from a line with none of the field's words."""
        if not part.copied or (part.place and self.hinted_in(part.place.passage.text)):
            return []
        lines = dict.fromkeys(" ".join(line.split()) for passage in seen for line in passage.text.split("\n"))
        size, above = len(self.words.split()), " ".join(part.place.around.split()) if part.place else ""
        # A line that begins in lower case is the middle of a sentence, not a label.
        labelled = [
            line
            for line in lines
            if len(line) <= _MAX_LABELLED_CHARS
            and len(line.split()) > size
            and not line[0].islower()
            and line not in above
        ]
        openings = stemmed([normalize_text(" ".join(re.findall(r"\w+", line)[:size])) for line in labelled])
        named = (
            line
            for line, stems in zip(labelled, openings, strict=True)
            if all(each in stems for each in self._name_stems)
        )
        return [line for line in named if isinstance(part.value, str) or re.search(r"\d", line)]

    def named_in(self, text: str) -> bool:
        """Whether the text has every word of the field's name."""
        [stems] = stemmed([normalize_text(text)])
        return all(stem in stems for stem in self._name_stems)

    def hinted_in(self, text: str) -> bool:
        """Whether the text has any word of the field's name or description."""
        [stems] = stemmed([normalize_text(text)])
        return any(stem in stems for stem in self._hint_stems)

    @cached_property
    def _name_stems(self) -> list[str]:
        return [term.stems for term in parse_query(self.words).terms]

    @cached_property
    def _hint_stems(self) -> list[str]:
        return [term.stems for term in parse_query(f"{self.words} {self.description}").terms]

    @cached_property
    def _shape(self) -> OutputSchema:
        """A schema that checks this field. The other fields are in it as optional, since a `$ref` may point to one."""
        dialect, properties = self._root.get("$schema", DIALECT), _row_schema(self._root)["properties"]
        return OutputSchema({"$schema": dialect, "properties": properties, **_definitions(self._root)})


def fields_of(schema: Schema) -> list[RowField]:
    """The fields of a row. Raises ConfigError if the schema is not that of a row."""
    if not _row_schema(schema).get("properties"):
        raise ConfigError("it must name the fields of a row, as in {title: string, total: number}.")
    if unknown := [
        name for name in _row_schema(schema).get("required", ()) if name not in _row_schema(schema)["properties"]
    ]:
        raise ConfigError(f'"{unknown[0]}" is required, and is not one of its properties.')
    return [RowField(name, schema) for name in _row_schema(schema)["properties"]]


def reply_schema(asked: Sequence[str], root: Schema) -> Schema:
    """The schema of a reply. Any field may be null, so that a model is never forced to invent a value."""
    properties = {
        name: {"anyOf": [_as_schema(_row_schema(root)["properties"][name]), {"type": "null"}]} for name in asked
    }
    return {"type": "object", "properties": properties, "required": list(properties), **_definitions(root)}


def with_dates_as_text(schema: Schema) -> Schema:
    """A copy of the schema that asks for each date as it is written, for code to convert."""
    loose = deepcopy(schema)
    for each in walk(loose):
        if each.get("format") == "date":
            each["format"] = "date as it is written"
    return loose


def file_column(schema: Schema) -> str:
    """The key for a row's document: `file`, with underscores added if the schema has a field of that name."""
    name = "file"
    while name in _row_schema(schema)["properties"]:
        name = f"_{name}"
    return name


def _row_schema(root: Schema) -> Schema:
    return next((each for each in _options(root, root) if "properties" in each), root)


def _definitions(root: Schema) -> Schema:
    return {key: root[key] for key in ("$defs", "definitions") if key in root}


def _as_schema(schema: Any) -> Schema:
    """The mapping for a schema, which may also be `true` or `false`."""
    return schema if isinstance(schema, dict) else {"not": {}} if schema is False else {}


def _options(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """A schema, with all that it refers to or is a choice between."""
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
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


def _describe_type(schema: Any, root: Schema, depth: int) -> str:
    options, ways = _options(schema, root), []
    for each in options if depth < _MAX_DEPTH // 2 else ():
        if "enum" in each or "const" in each:
            ways += [compact_json(choice) for choice in each.get("enum", [each.get("const")]) if choice is not None]
        elif "properties" in each:
            inner = (f"{name}: {_describe_type(part, root, depth + 1)}" for name, part in each["properties"].items())
            ways.append(f"{{{', '.join(inner)}}}")
        elif "items" in each:
            ways.append(f"list of {_describe_type(each['items'], root, depth + 1)}")
        elif each.get("format") == "date":
            ways.append("date as YYYY-MM-DD")
        else:
            form = each.get("format") or ("pattern" in each and f"string matching {each['pattern']}")
            ways += [form] if form else [kind for kind in _kinds(each) if kind != "null"]
    note = next((f" ({each['description']})" for each in options if depth and "description" in each), "")
    return (" or ".join(ways) or "any") + note


def _child_schema(options: list[Schema], key: str | int) -> Any:
    if isinstance(key, int):
        return next((each["items"] for each in options if "items" in each), {})
    return next((each["properties"][key] for each in options if key in each.get("properties", ())), {})


def _with_iso_dates(value: Any, schema: Any, root: Schema, name: str) -> Any:
    options = _options(schema, root)
    if isinstance(value, dict):
        return {key: _with_iso_dates(part, _child_schema(options, key), root, name) for key, part in value.items()}
    if isinstance(value, list):
        return [_with_iso_dates(part, _child_schema(options, 0), root, name) for part in value]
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
            yield from _leaves(part, _child_schema(options, key), root, (*path, key), copied=copied)
    elif value is not None and value != "":
        chosen = isinstance(value, bool) or any("enum" in each or "const" in each for each in options)
        yield path, value, copied and not chosen
