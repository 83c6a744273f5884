"""Makes untrusted text safe to print in a terminal, and lays text out in columns."""

import json
import re
import unicodedata
from collections.abc import Sequence

# Control codes but for tab and newline, the marks that reorder text, and halves of surrogate pairs.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Replaces each character that a terminal would obey with its JSON escape."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def as_json(data: object, *, indent: int | None = None, ascii: bool = False) -> str:
    return escape_controls(json.dumps(data, indent=indent, ensure_ascii=ascii))


def one_line(text: str, longest: int = 200) -> str:
    line = escape_controls(" ".join(text[: 4 * longest].split()))
    return line if len(line) <= longest else f"{line[: longest - 3]}..."


def hanging_indent(text: str, indent: str = "    ") -> str:
    """Indents all lines but the first, so that untrusted text can't pass for a line of the surrounding report."""
    return text.strip().replace("\n", f"\n{indent}")


def width(text: str) -> int:
    """The number of terminal cells that the text takes."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in text if not unicodedata.combining(each))


def fit(text: str, cells: int) -> str:
    """Cuts the text to at most this many terminal cells."""
    text = text[: max(cells, 0)]
    while text and (over := width(text) - cells) > 0:
        text = text[: -((over + 1) // 2)]
    return text


def pad(text: str, cells: int) -> str:
    return text + " " * (cells - width(text))


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """One line for each row, with the columns aligned."""
    cells = [[one_line(cell, 300) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(pad, row, widths)).rstrip() for row in cells]
