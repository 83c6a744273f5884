"""The text of a file of any format, and where in the file each part of it came from."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise

from msgspec import Struct
from msgspec.structs import replace

from chargehand.contracts.messages import Passage
from chargehand.text.decode import decode_document

MAX_TEXT = 20_000_000
"""The most bytes in a text file, and the most characters taken from any other."""
_TITLE_FIELD = re.compile(r"^(?:title|subject): *[\"']?(.{1,150}?)[\"']? *$", re.IGNORECASE | re.MULTILINE)


class UnreadableError(Exception):
    """A file can't be turned into text. The message is the reason, as a clause."""


class Document(Struct, frozen=True):
    """A file's text, as blocks that each start at a known line or page."""

    text: str
    title: str = ""
    starts: tuple[int, ...] = (0,)
    numbers: tuple[int, ...] = (1,)
    """The line of the file, or the page if `paged`, at each offset in `starts`."""
    paged: bool = False
    marked: bool = False
    """Lines that begin with `#` are headings, not comments."""
    table: bool = False
    gap: str = ""
    """What part of the file is missing from `text`, and why."""

    def passages(self, source: str, spans: Iterable[tuple[int, int]]) -> list[Passage]:
        """The text of each span, which must come in order, with its line or page."""
        found = []
        block, counted, number = -1, 0, 0
        for start, end in spans:
            if (current := bisect_right(self.starts, start) - 1) != block:
                block, counted, number = current, self.starts[current], self.numbers[current]
            if self.paged:
                found.append(Passage(source, self.text[start:end], page=number))
            else:
                number += self.text.count("\n", counted, start)
                counted = start
                found.append(Passage(source, self.text[start:end], line=number))
        return found

    def pieces(self, passage: Passage) -> list[Passage]:
        """Where a passage's lines are not the file's, as in HTML: each of its blocks at its true line, then the
        passage.
        """
        start = -1 if self.paged or len(self.starts) == 1 else self.text.find(passage.text)
        if start < 0:
            return [passage]
        end = start + len(passage.text)
        inside = self.starts[bisect_right(self.starts, start) : bisect_right(self.starts, end - 1)]
        blocks = self.passages(passage.source, zip((start, *inside), (*inside, end), strict=True))
        counted = (passage.line or 1) + passage.text.count("\n") - blocks[-1].text.count("\n")
        return [passage] if (blocks[0].line, blocks[-1].line) == (passage.line, counted) else [*blocks, passage]

    def sheets(self) -> list[tuple[int, int]]:
        """The spans that no passage may cross: the pages of a PDF, or else the whole text."""
        starts = self.starts if self.paged else (0,)
        return list(zip(starts, (*starts[1:], len(self.text)), strict=True))

    def redacted(self, redact: Callable[[str], str]) -> "Document":
        """The document, redacted as a whole since a secret may span blocks.

        Each block still starts at the same line.
        """
        text = redact(self.text)
        before, after = _line_starts(self.text), _line_starts(text)
        if len(before) == len(after):
            moved = dict(zip(before, after, strict=True))
            if all(start in moved for start in self.starts):
                starts = tuple(moved[start] for start in self.starts)
                return replace(self, text=text, title=redact(self.title), starts=starts)
        spans = zip(self.starts, (*self.starts[1:], None), strict=True)
        blocks = [redact(self.text[start:end]) for start, end in spans]
        if "".join(blocks) != text:  # A secret spans blocks, so they can't be kept apart.
            return replace(self, text=text, title=redact(self.title), starts=(0,), numbers=self.numbers[:1])
        starts = tuple(accumulate(map(len, blocks[:-1]), initial=0))
        return replace(self, text=text, title=redact(self.title), starts=starts)

    def splits_secret(self, cuts: Iterable[int], redact: Callable[[str], str]) -> bool:
        """Whether redaction would miss something once the text is cut at these offsets and between its blocks."""
        if (whole := redact(self.text)) == self.text:
            return False
        offsets = sorted({0, *cuts, *self.starts, len(self.text)})
        return whole != "".join(redact(self.text[start:end]) for start, end in pairwise(offsets))


def _line_starts(text: str) -> list[int]:
    return list(accumulate((len(line) + 1 for line in text.split("\n")[:-1]), initial=0))


def assemble(
    blocks: Iterable[tuple[int, str]], *, title: str = "", paged: bool = False, marked: bool = False
) -> Document:
    """Joins blocks of text, each with the line or page that it starts on."""
    texts, starts, numbers = [], [], []
    offset = 0
    for number, text in blocks:
        texts.append(re.sub("[\0\ud800-\udfff]", "\ufffd", text))
        starts.append(offset)
        numbers.append(number)
        offset += len(text) + 1
        if offset > MAX_TEXT:
            raise UnreadableError(f"it has over {MAX_TEXT:,} characters")
    return Document("\n".join(texts), title, tuple(starts or [0]), tuple(numbers or [1]), paged, marked)


def text_of(data: bytes, declared: str | None = None) -> str:
    try:
        return decode_document(data, declared)
    except ValueError as error:
        raise UnreadableError(str(error)) from error


def title_of(text: str) -> str:
    """A title field near the top, or else the first line if it reads like a title."""
    top = text[:1000]
    if field := _TITLE_FIELD.search(top):
        return field[1]
    first = next((line.strip() for line in top.split("\n") if re.search(r"[^\W_]", line)), "")
    is_title = len(first) <= 120 and (first.startswith("# ") or not first.endswith((".", ",", ";", ":", "。")))
    return first.strip("# ") if is_title else ""
