"""JSON data that remembers its lines, and the building of it within limits of depth and size."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chargehand.contracts.errors import ConfigError

KeyPath = Sequence[str | int]
"""The keys and indexes that lead to a value."""

MOST_DEPTH = 64
MOST_VALUES = 10_000_000
FREE_COPIES = 50_000
COPIES_A_VALUE = 50
TOO_DEEP = f"this is nested too deeply. The limit is {MOST_DEPTH} levels."
MERGE = object()
"""The key `<<`."""


class ParseError(Exception):
    """A fault at a line. The reader that catches it adds the name of the file."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True)
class Document:
    """The data in a file, with the line of each value."""

    path: Path
    data: Any
    first_line: int
    lines: dict[int, Any]
    """By the `id` of a mapping or list, the lines of its entries, in the same form."""

    def where(self, place: KeyPath) -> str:
        return f"{self.path}:{self.line_of(place)}"

    def line_of(self, place: KeyPath) -> int:
        """The line of the value at `place` or, if that is missing, of the nearest value around it."""
        value, line = self.data, self.first_line
        for step in place:
            try:
                value, line = value[step], self.lines[id(value)][step]
            except (LookupError, TypeError):
                break
        return line

    def error(self, place: KeyPath, cause: str) -> ConfigError:
        return ConfigError(f"{self.where(place)}: {cause}")


@dataclass(slots=True)
class _OpenNode:
    """A mapping or list whose end has not been read yet."""

    value: Any
    lines: Any
    line: int
    anchor: str | None
    start: int
    height: int = 1
    key: Any = None
    key_line: int = 0
    merged: list[dict[str, Any]] = field(default_factory=list)


class DocumentBuilder:
    """Builds a `Document` from a parser's events, without recursion. It measures aliases without copying them."""

    def __init__(self) -> None:
        self._root = _OpenNode([], [], 1, None, 0)
        self._stack = [self._root]
        self._lines: dict[int, Any] = {}
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._size = self._copied = 0

    @property
    def is_empty(self) -> bool:
        return not self._root.value

    @property
    def is_at_top(self) -> bool:
        return len(self._stack) == 1

    @property
    def wants_key(self) -> bool:
        top = self._stack[-1]
        return top.key is None and type(top.value) is dict

    def document(self, path: Path) -> Document:
        if self.is_empty or self._root.value[0] is None:
            raise ParseError(1, "the file is empty.")
        return Document(path, self._root.value[0], self._root.lines[0], self._lines)

    def scalar(self, value: Any, line: int, anchor: str | None = None) -> None:
        size = 1 + len(value) // 100 if type(value) is str else 1
        self._size += size
        if anchor is not None:
            self._anchors[anchor] = (value, size, 0)
        self._add(value, line)

    def open(self, mapping: bool, line: int, anchor: str | None = None) -> None:
        self._require_room(1, line)
        if anchor is not None:
            self._anchors.pop(anchor, None)
        self._stack.append(_OpenNode({} if mapping else [], {} if mapping else [], line, anchor, self._size))
        self._size += 1

    def close(self) -> None:
        done = self._stack.pop()
        for source in done.merged:
            for key, value in source.items():
                if key not in done.value:
                    done.value[key], done.lines[key] = value, self._lines[id(source)][key]
        self._lines[id(done.value)] = done.lines
        if done.anchor is not None:
            self._anchors[done.anchor] = (done.value, self._size - done.start, done.height)
        self._add(done.value, done.line, done.height)

    def alias(self, name: str, line: int) -> None:
        if name not in self._anchors:
            inside = any(each.anchor == name for each in self._stack)
            cause = "is inside the value that it names" if inside else f"has no anchor &{name} above it"
            raise ParseError(line, f"the alias *{name} {cause}. If it is text, put it in quotes.")
        value, size, height = self._anchors[name]
        self._size += size
        self._copied += size
        if self._size > MOST_VALUES or self._copied > FREE_COPIES + COPIES_A_VALUE * (self._size - self._copied):
            raise ParseError(line, f"the aliases expand to too much data, {self._size:,} values by *{name}. Use fewer.")
        self._require_room(height, line)
        self._add(value, line, height)

    def _require_room(self, height: int, line: int) -> None:
        if len(self._stack) - 1 + height > MOST_DEPTH:
            raise ParseError(line, TOO_DEEP)

    def _add(self, value: Any, line: int, height: int = 0) -> None:
        top = self._stack[-1]
        if height >= top.height:
            top.height = height + 1
        if type(top.value) is list:
            top.value.append(value)
            top.lines.append(line)
        elif top.key is None:
            if type(value) is not str and value is not MERGE:
                raise ParseError(line, "a key must be text. If this is a value that starts with { or [, quote it.")
            if value in top.value:
                raise ParseError(line, f'the key "{value}" is repeated. It is also on line {top.lines[value]}.')
            top.key, top.key_line = value, line
        elif top.key is MERGE:
            sources = value if type(value) is list else [value]
            if not all(type(source) is dict for source in sources):
                raise ParseError(line, "<< takes a mapping, or a list of mappings.")
            top.merged += sources
            top.key = None
        else:
            top.value[top.key], top.lines[top.key] = value, top.key_line
            top.key = None
