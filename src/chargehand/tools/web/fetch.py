"""Turns what `fetch` downloaded into a page of text."""

import re

from msgspec.structs import replace

from chargehand.contracts.tools import ToolContext, ToolOutput
from chargehand.tools.web.access import WebAccess
from chargehand.tools.web.http import HttpResponse, download
from chargehand.workspace.documents import docx, html, load, pdf
from chargehand.workspace.documents.document import Document, UnreadableError, assemble
from chargehand.workspace.edits import redaction_of
from chargehand.workspace.paging import document_page, unreadable

_HTML = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html)", re.IGNORECASE)


def read_page(access: WebAccess, url: str, page: int, context: ToolContext) -> ToolOutput:
    reply = download(access, url, context.scope)
    reply.check()
    source = access.scrub(str(reply.address))
    try:
        document = _scrubbed(_parse(reply), access)
    except UnreadableError as error:
        return unreadable(source, error)
    # After a URL, a line number would read as a port.
    return document_page(document, source, page, redaction_of(context), style=context.style, lines=False)


def _parse(reply: HttpResponse) -> Document:
    data, kind = reply.body, reply.media_type
    if data.startswith(b"%PDF-") or kind == "application/pdf":
        return pdf.parse_pdf(data)
    if kind.endswith("wordprocessingml.document"):
        return docx.parse_docx(data)
    if "html" in kind or (kind in ("", "application/octet-stream") and _HTML.match(data)):
        return html.parse_html(data, reply.charset)
    return html.parse_xml(data, reply.charset) if kind.endswith("xml") else load.parse_text(data, "", reply.charset)


def _scrubbed(document: Document, access: WebAccess) -> Document:
    """The document without the tool's credentials. This comes before paging, which could cut a secret in two."""
    if access.scrub(document.text) == document.text:
        return document
    sheets = (access.scrub(document.text[start:end]) for start, end in document.sheets())
    return replace(assemble(zip(document.numbers, sheets, strict=False), paged=document.paged), gap=document.gap)
