"""Turns what `fetch` downloaded into a page of text."""

import re

from msgspec.structs import replace

from chargehand.contracts.tooling import ToolContext, ToolOutput
from chargehand.tools.folder.document import Document, UnreadableError, assemble
from chargehand.tools.folder.formats import markup, pdf, plain, word
from chargehand.tools.paging import document_page, unreadable
from chargehand.tools.web.access import Access
from chargehand.tools.web.download import Reply, download
from chargehand.tools.writing.editing import redaction_of

_HTML = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html)", re.IGNORECASE)


def read_page(access: Access, url: str, page: int, context: ToolContext) -> ToolOutput:
    reply = download(access, url, context.scope)
    reply.check()
    source = access.scrub(str(reply.address))
    try:
        document = _scrubbed(_parse(reply), access)
    except UnreadableError as error:
        return unreadable(source, error)
    # After a URL, a line number would read as a port.
    return document_page(document, source, page, redaction_of(context), small=context.small, lines=False)


def _parse(reply: Reply) -> Document:
    data, kind = reply.body, reply.media_type
    if data.startswith(b"%PDF-") or kind == "application/pdf":
        return pdf.parse(data)
    if kind.endswith("wordprocessingml.document"):
        return word.parse(data)
    if reply.charset:
        data = plain.text_of(data, reply.charset).encode()
    if "html" in kind or (kind in ("", "application/octet-stream") and _HTML.match(data)):
        return markup.parse_html(data)
    return markup.parse_xml(data) if kind.endswith("xml") else plain.parse(data, "")


def _scrubbed(document: Document, access: Access) -> Document:
    """It comes before the paging, which could cut a secret in two."""
    if access.scrub(document.text) == document.text:
        return document
    sheets = (access.scrub(document.text[start:end]) for start, end in document.sheets())
    return replace(assemble(zip(document.numbers, sheets, strict=False), paged=document.paged), gap=document.gap)
