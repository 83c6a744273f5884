"""Divides long tool results into pages, and words the notices of which page this is and what could not be read."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from chargehand.contracts.messages import Passage
from chargehand.contracts.style import STANDARD, Style
from chargehand.contracts.tools import ShownPage, ToolError, ToolOutput, UnreadableFile
from chargehand.text.sentences import Span, split_spans
from chargehand.workspace.documents.document import Document


def labelled(passage: Passage) -> ToolOutput:
    """A passage as a model sees it: under the label by which it is cited."""
    return ToolOutput(f"[{passage.label}]\n{passage.text}", (passage,))


def page_of(blocks: Iterable[ToolOutput], page: int, *, style: Style) -> ToolOutput:
    """Packs whole blocks into pages, or for code into one."""
    pages: list[list[ToolOutput]] = [[]]
    room = style.page_chars
    for block in blocks:
        if len(block.text) > room and style.whole_results:
            raise too_long("The result", style)
        if len(block.text) > room and pages[-1]:
            pages.append([])
            room = style.page_chars
        pages[-1].append(block)
        room -= len(block.text) + 2
    check_page(page, len(pages))
    shown = pages[page - 1]
    notice = [] if style.whole_results else [page_notice(page, len(pages))]
    text = "\n\n".join([*(block.text for block in shown), *notice])
    passages = tuple(passage for block in shown for passage in block.passages)
    return ToolOutput(text, passages, tuple(gap for block in shown for gap in block.unreadable))


def page_spans(
    document: Document, size: int, redact: Callable[[str], str], cuts: Iterable[int] = ()
) -> tuple[Document, list[Span]]:
    """The document, redacted first if these spans or other `cuts` would split a secret, and its spans."""

    def spans_of(whole: Document) -> list[Span]:
        return [span for sheet in whole.sheets() for span in split_spans(whole.text, *sheet, size, by_line=True)]

    spans = spans_of(document)
    if not document.splits_secret([*cuts, *(offset for span in spans for offset in span)], redact):
        return document, spans
    document = document.redacted(redact)
    return document, spans_of(document)


def document_page(
    document: Document, source: str, page: int, redact: Callable[[str], str], *, style: Style, lines: bool
) -> ToolOutput:
    """One page of a document that is not a file in a folder, such as a web page or an old version."""
    if style.whole_results:
        return replace(whole_document(document, source, page, redact, style=style, lines=lines), shown=())
    document, spans = page_spans(document, style.page_chars, redact)
    passages = [each if lines or each.sheet else replace(each, line=None) for each in document.passages(source, spans)]
    if not passages:
        return ToolOutput(f"{source} is empty.")
    output = page_of(map(labelled, passages), page, style=style)
    if not document.gap:
        return output
    gaps = (UnreadableFile(source, document.gap),)
    return ToolOutput(f"{output.text}\n{unreadable_notice(gaps, style=style)}", output.passages, gaps)


def whole_document(
    document: Document, source: str, page: int, redact: Callable[[str], str], *, style: Style, lines: bool = True
) -> ToolOutput:
    """All of a document's text, with nothing added. Raises ToolError if that is more than the style allows."""
    if len(document.text) > style.page_chars:
        raise too_long(source, style)
    if page != 1:
        raise ToolError(f"There is no page {page}. Code gets all of {source} as page 1.")
    document, spans = page_spans(document, style.page_chars, redact)
    passages = (piece for each in document.passages(source, spans) for piece in document.pieces(each))
    located = tuple(each if lines or each.sheet else replace(each, line=None) for each in passages)
    gaps = (UnreadableFile(source, document.gap),) if document.gap else ()
    return ToolOutput(document.text, located, gaps, (ShownPage(source, 0 if gaps else 1, 1),))


def too_long(what: str, style: Style) -> ToolError:
    """The error for a result that code can't be given whole."""
    return ToolError(f"{what} has over {style.page_chars:,} characters, which is more than code is given.")


def is_unreadable(output: ToolOutput) -> bool:
    """Whether the output says only that its file could not be read."""
    return bool(output.unreadable) and output.text == unreadable_notice(output.unreadable, style=STANDARD)


def unreadable(source: str, reason: object) -> ToolOutput:
    failed = (UnreadableFile(source, str(reason)),)
    return ToolOutput(unreadable_notice(failed, style=STANDARD), unreadable=failed)


def check_page(page: int, pages: int) -> None:
    if not 1 <= page <= pages:
        raise ToolError(
            f"There is no page {page}. " + ("There is only page 1." if pages == 1 else f"Use 1 to {pages}.")
        )


def page_notice(page: int, pages: int) -> str:
    following = f" For the next, call again with page={page + 1}." if page < pages else ""
    return f"Page {page} of {pages}.{following}"


def unreadable_notice(unreadable: Sequence[UnreadableFile], *, style: Style) -> str:
    if not unreadable:
        return ""
    shown = unreadable[: style.unreadable_files]
    names = "; ".join(f"{item.path} ({item.reason})" for item in shown)
    rest = f"; and {len(unreadable) - len(shown)} more" if len(unreadable) > len(shown) else ""
    return f"Could not read: {names}{rest}."


def some_of(paths: Sequence[str], most: int = 5) -> str:
    return ", ".join(paths[:most]) + (f" and {len(paths) - most:,} more" if len(paths) > most else "")


def all_hidden(paths: Sequence[str]) -> str:
    return f"The only files in scope are ignored by git or look like credentials: {some_of(paths)}."
