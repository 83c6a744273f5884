"""Shows a file one page at a time."""

import re
from collections.abc import Callable

from chargehand.contracts.messages import Passage
from chargehand.contracts.style import Style
from chargehand.contracts.tools import ShownPage, ToolError, ToolOutput, UnreadableFile
from chargehand.text.sentences import Span
from chargehand.workspace.documents.document import Document, UnreadableError
from chargehand.workspace.documents.load import Cache, load
from chargehand.workspace.documents.tables import header_of
from chargehand.workspace.paging import check_page, page_notice, page_spans, unreadable_notice
from chargehand.workspace.scope import FileEntry, ScopedTree

_LABEL = re.compile(r"(.+?)(?::| p\.)(\d{1,9})")


def read_page(
    tree: ScopedTree, path: str, page: int, redact: Callable[[str], str], *, cache: Cache | None, style: Style
) -> ToolOutput:
    entry, place = _locate(tree, path)
    try:
        document = load(entry, cache)
    except UnreadableError as error:
        failed = (UnreadableFile(entry.path, str(error)),)
        return ToolOutput(unreadable_notice(failed, style=style), unreadable=failed)
    size, header = style.page_chars, header_of(document, entry.path) if document.table else None
    header_end = [document.text.find(header.text) + len(header.text)] if header else []
    document, spans = page_spans(document, size, redact, header_end)
    pages = _paginate(document, entry.path, spans, size)
    if not pages:
        return ToolOutput(f"{entry.path} is empty.", shown=(ShownPage(entry.path, 1, 1),))
    if place and page == 1:
        page = _page_holding(pages, place)
    check_page(page, len(pages))
    passages = pages[page - 1]
    if page > 1 and document.table and (header := header_of(document, entry.path)):
        passages = [header, *passages]
    gaps = (UnreadableFile(entry.path, document.gap),) if document.gap else ()
    located = tuple(piece for passage in passages for piece in document.pieces(passage))
    shown = ShownPage(entry.path) if gaps else ShownPage(entry.path, page, len(pages))
    parts = [f"[{passage.label}]\n{passage.text}" for passage in passages]
    parts += [unreadable_notice(gaps, style=style), page_notice(page, len(pages))]
    return ToolOutput("\n\n".join(filter(None, parts)), located, gaps, (shown,))


def _locate(tree: ScopedTree, path: str) -> tuple[FileEntry, int | None]:
    """The file, and the line or page in it if `path` is the label of a passage."""
    try:
        return tree.find(path), None
    except ToolError:
        label = _LABEL.fullmatch(path[1:-1] if path.startswith("[") and path.endswith("]") else path)
        if label is None:
            raise
        return tree.find(label[1]), int(label[2])


def _paginate(document: Document, source: str, spans: list[Span], size: int) -> list[list[Passage]]:
    pages: list[list[Passage]] = []
    room = 0
    for passage in document.passages(source, spans):
        if len(passage.text) > room or not document.paged:
            pages.append([])
            room = size
        pages[-1].append(passage)
        room -= len(passage.text) + len(passage.label)
    return pages


def _page_holding(pages: list[list[Passage]], place: int) -> int:
    starts = [page[0].page or page[0].line or 1 for page in pages]
    return starts.index(place) + 1 if place in starts else max(1, sum(start < place for start in starts))
