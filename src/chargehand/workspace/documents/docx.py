"""Reads the paragraphs, tables and notes of a docx file, in order."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from chargehand.workspace.documents.document import Document, UnreadableError, assemble, title_of

MAX_UNPACKED = 100_000_000

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_SIDE_PART = re.compile(r"word/(footnotes|endnotes|comments|header\d*|footer\d*)\.xml")
_CHARACTERS = {"tab": "\t", "br": " ", "cr": " ", "noBreakHyphen": "-"}
# Tracked deletions, formatting (which has `tab` elements of its own), and the second copy of each text box.
_UNSEEN = ("del", "moveFrom", "pPr", "Fallback")


def parse_docx(data: bytes) -> Document:
    if data.startswith(_OLE_SIGNATURE):
        raise UnreadableError("it is encrypted, or in the old .doc format")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            lines = list(_lines(archive))
    except UnreadableError:
        raise
    except Exception as error:  # zipfile, its decompressors and lxml share no base class for bad data.
        raise UnreadableError("it is damaged or not a docx file") from error
    if not lines:
        raise UnreadableError("it has no text; it may hold only pictures")
    return assemble(enumerate(lines, 1), title=title_of(lines[0]), marked=True)


def _lines(archive: zipfile.ZipFile) -> Iterator[str]:
    if sum(part.file_size for part in archive.infolist() if part.filename.endswith((".xml", ".rels"))) > MAX_UNPACKED:
        raise UnreadableError(f"it unpacks to over the limit of {MAX_UNPACKED // 1_000_000} MB")
    links = _part(archive, "_rels/.rels")
    main = next(link.get("Target") for link in links if link.get("Type", "").endswith("/officeDocument"))
    body = _part(archive, main.lstrip("/"))
    if _name(body) != "document":
        raise UnreadableError("it is not a Word document")
    levels = _heading_levels(archive)
    yield from _blocks(body, levels)
    side = (_part(archive, name) for name in sorted(archive.namelist()) if _SIDE_PART.fullmatch(name))
    yield from dict.fromkeys(line for part in side for line in _blocks(part, levels))


def _part(archive: zipfile.ZipFile, name: str) -> Any:
    from lxml import etree

    info = archive.getinfo(name)
    # Only deflate can be unpacked a bounded amount at a time, which matters if the stated size is a lie.
    if info.file_size > MAX_UNPACKED or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} can't be unpacked safely")
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    with archive.open(info) as part:
        return etree.fromstring(part.read(info.file_size), parser)


def _heading_levels(archive: zipfile.ZipFile) -> dict[str, int]:
    """Heading levels by style id. Ids are in the author's language, but built-in styles' names are always English."""
    if "word/styles.xml" not in archive.namelist():
        return {}
    levels = {}
    for style in _part(archive, "word/styles.xml").iterfind("{*}style"):
        if heading := re.fullmatch(r"title|heading ([1-6])", _value(style.find("{*}name"), "val").lower()):
            levels[_value(style, "styleId")] = int(heading[1] or 1)
    return levels


def _blocks(parent: Any, levels: dict[str, int]) -> Iterator[str]:
    for child in parent:
        name = _name(child)
        if name == "p":
            if text := "".join(_runs(child)).strip():
                level = levels.get(_value(child.find("{*}pPr/{*}pStyle"), "val"))
                yield f"{'#' * level} {text}" if level else text
        elif name == "tr":
            cells = [" ".join(_blocks(cell, {})) for cell in child.xpath("*[local-name()='tc' or local-name()='sdt']")]
            if any(cells):
                yield " | ".join(cells)
        elif name not in _UNSEEN:
            yield from _blocks(child, levels)


def _runs(parent: Any) -> Iterator[str]:
    for child in parent:
        name = _name(child)
        if name == "t":
            yield (child.text or "").replace("\n", " ")
        elif name in _CHARACTERS:
            yield _CHARACTERS[name]
        elif name == "p":
            yield f" {''.join(_runs(child))} "
        elif name not in _UNSEEN:
            yield from _runs(child)


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _value(element: Any, attribute: str) -> str:
    items = () if element is None else element.items()
    return next((str(value) for name, value in items if name.rpartition("}")[2] == attribute), "")
