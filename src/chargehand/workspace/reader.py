"""Shows a file one page at a time."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from chargehand.contracts.messages import Passage
from chargehand.contracts.style import Style
from chargehand.contracts.tools import ShownPage, ToolError, ToolOutput, UnreadableFile
from chargehand.text.sentences import Span
from chargehand.workspace.documents.document import Document
from chargehand.workspace.documents.tables import header_of
from chargehand.workspace.paging import check_page, page_notice, page_spans, unreadable_notice, whole_document
from chargehand.workspace.scope import FileEntry, ScopedTree

_PLACE = re.compile(
    r"(?: > (?P<part>.+?))?(?::| p\.| slide | cell | (?P<sheet>[^>].*)![A-Z]{1,3})(?P<number>\d{1,9})(?: \(OCR\))?"
)
_LONGEST_LABEL = 1000
_PICTURES_ON_PAGE = 4


class Place(NamedTuple):
    """Where a label points in its file."""

    part: str
    sheet: str
    number: int


def show_page(
    document: Document, source: str, place: Place | None, page: int, redact: Callable[[str], str], style: Style
) -> ToolOutput:
    if style.whole_results:
        return whole_document(document, source, page, redact, style=style)
    size = style.page_chars
    headers = _headers(document, source).values()
    cuts = [document.text.find(each.text) + edge for each in headers for edge in (0, len(each.text))]
    document, spans = page_spans(document, size, redact, cuts)
    pages = _paginate(document, source, spans, size)
    if not pages:
        return ToolOutput(f"{source} is empty.", shown=(ShownPage(source, 1, 1),))
    if place and page == 1:
        page = _page_holding(pages, place)
    check_page(page, len(pages))
    passages = pages[page - 1]
    section = _section(passages[0])
    if page > 1 and _section(pages[page - 2][-1]) == section and (header := _headers(document, source).get(section)):
        passages = [header, *passages]
    gaps = (UnreadableFile(source, document.gap),) if document.gap else ()
    located = tuple(piece for passage in passages for piece in document.pieces(passage))
    shown = ShownPage(source, 0 if gaps else page, len(pages))
    parts = [f"[{passage.label}]\n{passage.text}" for passage in passages]
    parts += [unreadable_notice(gaps, style=style), page_notice(page, len(pages))]
    return ToolOutput("\n\n".join(filter(None, parts)), located, gaps, (shown,))


def locate(tree: ScopedTree, path: str) -> tuple[FileEntry, Place | None]:
    """The file, and the place in it if `path` is the label of a passage."""
    try:
        return tree.find(path), None
    except ToolError:
        label = path[1:-1] if path.startswith("[") and path.endswith("]") else path
        # The names of files, attachments and sheets may all have spaces, so the file's may end at any of them.
        cuts = (cut.start() for cut in re.finditer("(?<=.)[ :]", label[:_LONGEST_LABEL]))
        matches = filter(None, (_PLACE.fullmatch(label[:_LONGEST_LABEL], cut) for cut in cuts))
        readings = [
            (label[: at.start()], Place(at["part"] or "", at["sheet"] or "", int(at["number"]))) for at in matches
        ]
        if not readings:
            raise
    for name, place in reversed(readings[1:]):
        with suppress(ToolError):
            return tree.find(name), place
    return tree.find(readings[0][0]), readings[0][1]


def _section(place: Passage | Place) -> tuple[str, str]:
    return place.part, place.sheet


def _headers(document: Document, source: str) -> dict[tuple[str, str], Passage]:
    found = (header_of(each, source) for each in document.split() if each.table)
    return {_section(header): header for header in found if header}


def _paginate(document: Document, source: str, spans: list[Span], size: int) -> list[list[Passage]]:
    pages: list[list[Passage]] = []
    room, pictured = 0, {*document.pictured, *document.ocr}
    for passage in document.passages(source, spans):
        if (
            not pages
            or len(passage.text) > room
            or (passage.page is None and _section(passage) == _section(pages[-1][-1]))
            or len({each.page for each in (*pages[-1], passage)} & pictured) > _PICTURES_ON_PAGE
        ):
            pages.append([])
            room = size
        pages[-1].append(passage)
        room -= len(passage.text) + len(passage.label)
    return pages


def _page_holding(pages: list[list[Passage]], place: Place) -> int:
    starts = [
        (each.page or each.line or 1, number)
        for number, page in enumerate(pages, 1)
        for each in page
        if _section(each) == _section(place)
    ]
    exact = (number for start, number in starts if start == place.number)
    before = (number for start, number in reversed(starts) if start < place.number)
    return next(exact, 0) or next(before, starts[0][1] if starts else 1)
