"""Reads files that are already text: prose, code, Markdown and delimited tables."""

import re

from chargehand.tools.decoding import decode
from chargehand.tools.folder.document import Document, UnreadableError

_MARKDOWN = (".md", ".markdown", ".mdx")
_TABLES = (".csv", ".tsv", ".tab", ".psv")
_TITLE_FIELD = re.compile(r"^(?:title|subject): *[\"']?(.{1,150}?)[\"']? *$", re.IGNORECASE | re.MULTILINE)
_CODING = re.compile(rb"\A(?:.*\n)?[ \t]*#.*?coding[:=][ \t]*([-\w.]+)")


def text_of(data: bytes, declared: str | None = None) -> str:
    try:
        return decode(data, declared)
    except ValueError as error:
        raise UnreadableError(str(error)) from error


def parse(data: bytes, suffix: str) -> Document:
    coding = _CODING.match(data[:300])
    text = text_of(data, coding[1].decode() if coding else None)
    if suffix in _TABLES:
        return Document(text, table=True)
    return Document(text, title_of(text), marked=suffix in _MARKDOWN)


def title_of(text: str) -> str:
    """A title field near the top, or else the first line if it reads like a title."""
    top = text[:1000]
    if field := _TITLE_FIELD.search(top):
        return field[1]
    first = next((line.strip() for line in top.split("\n") if re.search(r"[^\W_]", line)), "")
    is_title = len(first) <= 120 and (first.startswith("# ") or not first.endswith((".", ",", ";", ":", "。")))
    return first.strip("# ") if is_title else ""
