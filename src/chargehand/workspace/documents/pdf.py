"""Reads the text layer of a PDF, page by page."""

import io
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from chargehand.workspace.documents.document import Document, UnreadableError, assemble, title_of

if TYPE_CHECKING:
    from pypdf import PdfReader

MAX_PAGES = 5000

# Without a handler, pypdf's remarks on every small flaw that it repairs would go to the user's terminal.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def parse_pdf(data: bytes) -> Document:
    from pypdf import PdfReader
    from pypdf.errors import DependencyError

    missed: list[int] = []
    try:
        reader = PdfReader(io.BytesIO(data))
        # Many PDFs are encrypted only to restrict printing, and open with an empty password.
        if reader.is_encrypted and not reader.decrypt(""):
            raise UnreadableError("it is encrypted and needs a password")
        if len(reader.pages) > MAX_PAGES:
            raise UnreadableError(f"it is over the limit of {MAX_PAGES:,} pages")
        document = assemble(_pages(reader, missed), paged=True)
    except UnreadableError:
        raise
    except DependencyError as error:
        raise UnreadableError("it is encrypted, and the cryptography package is not installed") from error
    except Exception as error:  # On damaged files pypdf raises built-in errors of every kind.
        raise UnreadableError("it is damaged or not a PDF") from error
    if not document.text:
        raise UnreadableError("it has no text; it may be scanned and need OCR")
    pages = ", ".join(map(str, missed[:10])) + (f" and {len(missed) - 10} more" if len(missed) > 10 else "")
    gap = f"no text on page {pages}, which may be scanned or damaged" if missed else ""
    return replace(document, title=title_of(document.text), gap=gap)


def _pages(reader: "PdfReader", missed: list[int]) -> Iterator[tuple[int, str]]:
    from pypdf.errors import DependencyError

    for number, page in enumerate(reader.pages, 1):
        try:
            if text := page.extract_text().strip():
                yield number, "\n".join(text.splitlines())
            elif page.images:
                missed.append(number)
        except DependencyError:
            raise
        except Exception:  # One bad page should not cost the others.
            missed.append(number)
