"""Cuts text at the places where a reader would: paragraphs, sentences, lines and words."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from chargehand.contracts.messages import Passage

Span = tuple[int, int]

# An initial or a common abbreviation doesn't end a sentence, and nor does a stop before a lower-case word.
_SENTENCE_END = (
    r"[.!?。\uff01\uff1f\u0964](?:(?<![.!?])|"
    r"(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|Mt|Jr|Sr|No|vs|Co)\.)(?<!\b(?:Mrs|Inc|Ltd|e\.g|i\.e)\.)"
    r"[\"'\u201d\u2019)\]]{0,3}\s+(?![a-z\s]))"
)
_PARAGRAPH = re.compile(r"\n[ \t]*\n")
_LINE = re.compile(r"\n")
_SENTENCE = re.compile(_SENTENCE_END)
_RULE = re.compile(r"[-=~^]{3}")
_WORD = re.compile(r"\s")
# A line break ends a unit before a field, a list item or a table row, but not in the middle of wrapped prose.
_UNIT = re.compile(rf"{_SENTENCE_END}|\n(?=[ \t]*(?:\n|[-*•#|] |\d+[.)] |[A-Z][\w-]*: |[^\n|]{{0,80}} \| ))")


def _trimmed(text: str, start: int, end: int) -> Span:
    """Without blank lines before or space after. The first line keeps its indent."""
    piece = text[start:end]
    if not piece.strip():
        return start, start
    blank = len(piece) - len(piece.lstrip())
    return start + piece.rfind("\n", 0, blank) + 1, start + len(piece.rstrip())


def cut(text: str, start: int, end: int, size: int, *, by_line: bool = False) -> Iterator[Span]:
    """Spans of at most `size` characters that hold all but the white space between `start` and `end`."""
    breaks = (_LINE, _SENTENCE, _WORD) if by_line else (_PARAGRAPH, _SENTENCE, _LINE, _WORD)
    while start < end:
        stop = min(start + size, end)
        if stop < end:
            for pattern in breaks:
                if found := [match.end() for match in pattern.finditer(text, start + size // 2, stop)]:
                    stop = found[-1]
                    break
        first, last = _trimmed(text, start, stop)
        if first < last:
            yield first, last
        start = stop


def sentences(text: str, longest: int) -> list[Span]:
    """The sentences, fields and list items of `text`, with any over `longest` characters cut smaller."""
    ends = [match.end() for match in _UNIT.finditer(text) if not _RULE.match(text, match.end())]
    bounds = zip([0, *ends], [*ends, len(text)], strict=True)
    return [span for start, end in bounds for span in cut(text, start, end, longest)]


def part_of(passage: Passage, start: int, end: int) -> Passage:
    line = passage.line and passage.line + passage.text.count("\n", 0, start)
    return replace(passage, text=passage.text[start:end], line=line)
