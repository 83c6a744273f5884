"""Opens a file within the size limits, picks its parser, and caches what was slow to parse."""

import hashlib
import os
import re
import stat
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath

import msgspec

from chargehand.contracts.tools import Redaction, ToolContext
from chargehand.workspace.documents import docx, html, pdf
from chargehand.workspace.documents.document import MAX_TEXT, Document, UnreadableError, text_of, title_of
from chargehand.workspace.scope import FileEntry, describe_os_error

MAX_PACKED = 100_000_000
"""The most bytes in a PDF or docx file, which may be mostly pictures."""
_CACHE_FORMAT = "files-2"
_PARSERS = {
    ".pdf": pdf.parse_pdf,
    **dict.fromkeys((".docx", ".docm", ".dotx"), docx.parse_docx),
    **dict.fromkeys((".html", ".htm", ".xhtml"), html.parse_html),
    **dict.fromkeys((".xml", ".rss", ".atom"), html.parse_xml),
}
_MARKDOWN = (".md", ".markdown", ".mdx")
_TABLES = (".csv", ".tsv", ".tab", ".psv")
_CODING = re.compile(rb"\A(?:.*\n)?[ \t]*#.*?coding[:=][ \t]*([-\w.]+)")


@dataclass(frozen=True)
class Cache:
    """The folder for indexes and parsed documents, and what keeps secrets out of it."""

    folder: str
    redact: Redaction | None = field(default=None, compare=False)
    fingerprint: int = 0

    def clean(self, text: str) -> str:
        return self.redact(text) if self.redact else text

    def has_secret(self, *texts: str) -> bool:
        return any(self.clean(text) != text for text in texts)


def cache_of(context: ToolContext) -> Cache | None:
    redact = context.redact
    return None if context.cache is None else Cache(context.cache, redact, redact.fingerprint if redact else 0)


def cache_path(cache: Cache, key: str) -> Path:
    folder = Path(cache.folder, _CACHE_FORMAT)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]


def load(entry: FileEntry, cache: Cache | None) -> Document:
    """The file's text. Raises UnreadableError with the reason if it has none to give."""
    if entry.problem:
        raise UnreadableError(entry.problem)
    return _load(entry, cache)


def parse_text(data: bytes, suffix: str, charset: str | None = None) -> Document:
    """Reads a file that is already text. `charset`, from an HTTP header, overrides a `coding:` comment."""
    coding = _CODING.match(data[:300])
    text = text_of(data, charset or (coding[1].decode() if coding else None))
    if suffix in _TABLES:
        return Document(text, table=True)
    return Document(text, title_of(text), marked=suffix in _MARKDOWN)


@lru_cache(maxsize=4)
def _load(entry: FileEntry, cache: Cache | None) -> Document:
    if cache is None or _suffix(entry) not in _PARSERS:
        return _parse(entry)
    key = f"{entry.real}\0{_suffix(entry)}"
    with suppress(OSError, ValueError, msgspec.DecodeError):
        stamp, document = msgspec.msgpack.decode(cache_path(cache, key).read_bytes(), type=tuple[str, Document])
        if stamp == entry.stamp and not cache.has_secret(document.text, document.title):
            return document
        cache_path(cache, key).unlink()
    document = _parse(entry)
    if cache.has_secret(document.text, document.title):
        return document
    # A cache that is full or read-only costs time, not the result.
    with suppress(OSError):
        target = cache_path(cache, key)
        with tempfile.NamedTemporaryFile(dir=target.parent, suffix=".part", delete=False) as file:
            file.write(msgspec.msgpack.encode((entry.stamp, document)))
        os.replace(file.name, target)
    return document


def _suffix(entry: FileEntry) -> str:
    return PurePosixPath(entry.path).suffix.lower()


def _parse(entry: FileEntry) -> Document:
    suffix = _suffix(entry)
    parser = _PARSERS.get(suffix)
    data = _read(entry, MAX_PACKED if parser in (pdf.parse_pdf, docx.parse_docx) else MAX_TEXT)
    if data.startswith(b"%PDF-"):
        parser = pdf.parse_pdf
    return parser(data) if parser else parse_text(data, suffix)


def _read(entry: FileEntry, limit: int) -> bytes:
    try:
        # The flags and the second look cover a file that became a link or a pipe after it was checked.
        with open(os.open(entry.real, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise UnreadableError("it is not a regular file")
            if status.st_size > limit:
                raise UnreadableError(f"it is over the limit of {limit // 1_000_000} MB")
            return file.read(status.st_size)
    except OSError as error:
        raise UnreadableError(describe_os_error(error)) from error
