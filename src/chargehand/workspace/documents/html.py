"""Reads HTML and XML as text, keeping the line of the source that each block came from."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from chargehand.workspace.documents.document import Document, UnreadableError, assemble, text_of, title_of

_DECLARED = re.compile(rb"<(?:meta|\?xml)[^<>]*?(?:charset|encoding)\s*=\s*[\"']?\s*([-\w.:]+)", re.IGNORECASE)
_UNSEEN = frozenset({"script", "style", "template"})
_HEADINGS = {f"h{level}": "#" * level + " " for level in range(1, 7)}
_BLOCK = re.compile(
    "address|article|aside|blockquote|body|br|(?:fig)?caption|d[dlt]|details|div|fieldset|figure|footer|form|h[1-6r]"
    "|header|legend|li|main|nav|[ou]l|option|p|pre|section|summary|table|title|tr"
)


def parse_html(data: bytes, charset: str | None = None) -> Document:
    from lxml import etree

    source = _source(data, charset)
    if not source.strip():
        return Document("")
    reader = _VisibleText()
    parser = etree.HTMLParser(target=reader, encoding="utf-8", no_network=True, huge_tree=True)
    try:
        for line in source.encode().splitlines(keepends=True):
            reader.lines_fed += 1
            parser.feed(line)
        parser.close()
    except etree.LxmlError as error:
        raise UnreadableError("it is damaged HTML") from error
    if not reader.blocks:
        raise UnreadableError("it has no text outside its scripts and tags")
    return assemble(reader.blocks, title=reader.title or title_of(reader.blocks[0][1]), marked=True)


def parse_xml(data: bytes, charset: str | None = None) -> Document:
    from lxml import etree

    source = _source(data, charset)
    parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, no_network=True, load_dtd=False, remove_pis=True)
    try:
        root = etree.fromstring(source.encode(), parser)
    except etree.XMLSyntaxError:
        # A parser that recovers drops text in silence; the source as it stands loses nothing.
        return Document(source)
    return assemble(_outline(root, 0))


def _source(data: bytes, charset: str | None) -> str:
    """`charset`, from an HTTP header, overrides what the markup declares."""
    declared = _DECLARED.search(data[:4096])
    return text_of(data, charset or (declared[1].decode() if declared else None))


class _VisibleText:
    """A target for lxml's parser. Unlike a tree, it has no limit on depth or on line numbers."""

    def __init__(self) -> None:
        self.blocks: list[tuple[int, str]] = []
        self.title = ""
        self.lines_fed = 0
        self._cursor = 1
        self._pieces: list[str] = []
        self._line = 0
        self._block = ""
        self._unseen = ""
        self._in_cell = False

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        # Text may arrive late, and so may the tags that it implies; written tags arrive on their own line.
        if tag not in ("html", "body"):
            self._cursor = self.lines_fed
        if tag in _UNSEEN:
            self._unseen = self._unseen or tag
        elif tag in ("td", "th"):
            self._pieces.append(" | " if self._pieces else "")
            self._in_cell = True
        elif tag == "img":
            self.data(f" {attributes.get('alt', '')} ")
        elif self._ends_block(tag):
            self._block = tag

    def end(self, tag: str) -> None:
        self._cursor = self.lines_fed
        if tag == self._unseen:
            self._unseen = ""
        elif self._ends_block(tag):
            self._block = ""

    def data(self, text: str) -> None:
        if not self._unseen and (self._pieces or text.strip()):
            if not self._line and text.strip():
                self._line = self._cursor + text.count("\n", 0, len(text) - len(text.lstrip()))
            self._pieces.append(text)
        self._cursor += text.count("\n")

    def close(self) -> None:
        self._flush()

    def _ends_block(self, tag: str) -> bool:
        if not _BLOCK.fullmatch(tag):
            return False
        if self._in_cell and tag in ("p", "div", "br"):
            self._pieces.append(" ")
            return False
        self._flush()
        return True

    def _flush(self) -> None:
        text = "".join(self._pieces)
        text = text.strip() if self._block == "pre" else " ".join(text.split())
        if self._line:
            self.blocks.append((self._line, _HEADINGS.get(self._block, "") + text))
            if self._block == "title":
                self.title = self.title or text[:150]
        self._pieces, self._line, self._in_cell = [], 0, False


def _outline(element: Any, depth: int) -> Iterator[tuple[int, str]]:
    """One indented line for each element: its name, its attributes and its text."""
    indent = " " * min(depth, 8)
    if not isinstance(element.tag, str):
        if remark := " ".join((element.text or "").split()):
            yield element.sourceline or 1, f"{indent}<!-- {remark} -->"
        return
    head = indent + _opening(element)
    if _has_text(element) or len(element) == 0:
        text = " ".join("".join(_inline(element)).split())
        yield element.sourceline, f"{head}: {text}" if text else head
        return
    yield element.sourceline, head
    for child in element:
        yield from _outline(child, depth + 1)


def _has_text(element: Any) -> bool:
    texts = [element.text, *(child.tail for child in element)]
    return any(text and text.strip() for text in texts) or any(map(_is_entity, element))


def _is_entity(node: Any) -> bool:
    return not isinstance(node.tag, str) and hasattr(node, "name")


def _inline(element: Any) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if _is_entity(child):
            yield child.text
        elif isinstance(child.tag, str):
            yield from _inline(child)
            if child.attrib:
                yield f" ({_opening(child)})"
            if not child.tail:
                yield " "
        yield child.tail or ""


def _opening(element: Any) -> str:
    attributes = (f'{name.rpartition("}")[2]}="{" ".join(value.split())}"' for name, value in element.items())
    return " ".join([element.tag.rpartition("}")[2], *attributes])
