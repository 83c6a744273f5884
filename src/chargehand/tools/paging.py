"""Shows one page of a text that is not a file in a folder, such as a web page or an old version."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from chargehand.contracts.messages import Passage
from chargehand.contracts.tooling import ToolOutput, Unreadable
from chargehand.tools.folder.document import Document
from chargehand.tools.folder.notices import check_page, page_notice, unreadable_notice
from chargehand.tools.folder.spans import Span, cut


def page_size(*, small: bool) -> int:
    return 1500 if small else 12_000


def labelled(passage: Passage) -> ToolOutput:
    return ToolOutput(f"[{passage.label}]\n{passage.text}", (passage,))


def page_of(blocks: Iterable[ToolOutput], page: int, *, small: bool) -> ToolOutput:
    """Packs whole blocks into pages."""
    pages: list[list[ToolOutput]] = [[]]
    room = page_size(small=small)
    for block in blocks:
        if len(block.text) > room and pages[-1]:
            pages.append([])
            room = page_size(small=small)
        pages[-1].append(block)
        room -= len(block.text) + 2
    check_page(page, len(pages))
    shown = pages[page - 1]
    text = "\n\n".join([*(block.text for block in shown), page_notice(page, len(pages))])
    passages = tuple(passage for block in shown for passage in block.passages)
    return ToolOutput(text, passages, tuple(gap for block in shown for gap in block.unreadable))


def page_spans(
    document: Document, size: int, redact: Callable[[str], str], cuts: Iterable[int] = ()
) -> tuple[Document, list[Span]]:
    """The document, redacted first if these spans or other `cuts` would split a secret, and its spans."""

    def spans_of(whole: Document) -> list[Span]:
        return [span for sheet in whole.sheets() for span in cut(whole.text, *sheet, size, by_line=True)]

    spans = spans_of(document)
    if not document.splits_secret([*cuts, *(offset for span in spans for offset in span)], redact):
        return document, spans
    document = document.redacted(redact)
    return document, spans_of(document)


def document_page(
    document: Document, source: str, page: int, redact: Callable[[str], str], *, small: bool, lines: bool
) -> ToolOutput:
    document, spans = page_spans(document, page_size(small=small), redact)
    passages = [each if lines else replace(each, line=None) for each in document.passages(source, spans)]
    if not passages:
        return ToolOutput(f"{source} is empty.")
    output = page_of(map(labelled, passages), page, small=small)
    if not document.gap:
        return output
    gaps = (Unreadable(source, document.gap),)
    return ToolOutput(f"{output.text}\n{unreadable_notice(gaps, small=small)}", output.passages, gaps)


def unreadable(source: str, reason: object) -> ToolOutput:
    failed = (Unreadable(source, str(reason)),)
    return ToolOutput(unreadable_notice(failed, small=False), unreadable=failed)
