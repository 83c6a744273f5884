"""Turns untrusted text and plain figures into what is safe and short enough to print."""

import json
import re
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

from chargehand.trace.figures import dollars

if TYPE_CHECKING:
    from chargehand.contracts.messages import Usage

# Control codes but for tab and newline, the marks that reorder text, and halves of surrogate pairs.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def clean(text: str) -> str:
    """Spells out each character that a terminal would obey, in the form that JSON has for it."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def as_json(data: object, *, indent: int | None = None, ascii: bool = False) -> str:
    return clean(json.dumps(data, indent=indent, ensure_ascii=ascii))


def one_line(text: str, longest: int = 200) -> str:
    line = clean(" ".join(text[: 4 * longest].split()))
    return line if len(line) <= longest else f"{line[: longest - 3]}..."


def hanging(text: str, indent: str = "    ") -> str:
    """Indents all lines but the first, so that none can pass for a line of the report around it."""
    return text.strip().replace("\n", f"\n{indent}")


def width(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in text if not unicodedata.combining(each))


def fit(text: str, cells: int) -> str:
    text = text[: max(cells, 0)]
    while text and (over := width(text) - cells) > 0:
        text = text[: -((over + 1) // 2)]
    return text


def pad(text: str, cells: int) -> str:
    return text + " " * (cells - width(text))


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[one_line(cell, 300) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(pad, row, widths)).rstrip() for row in cells]


def spend(usage: "Usage | None") -> str:
    if usage is None or not usage.tokens:
        return ""
    return f"{usage.tokens:,} tokens" + (f" {dollars(usage.usd)}" if usage.usd else "")
