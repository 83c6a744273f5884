"""Cuts text where a reader would: at paragraphs, sentences, lines and words, and into the statements of an answer."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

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
CITED = "\ue000"
"""Masks each character of a citation, whose dots and capitals would otherwise end sentences."""
_CODE = re.compile(r"^[ \t>]*(`{3,}|~{3,}).*?(?:^[ \t>]*\1[^\n]*|\Z)", re.MULTILINE | re.DOTALL)
_CODE_SPAN = re.compile(r"(`+)[^`\n]{1,500}\1")
_HORIZONTAL_RULE = re.compile(r"[ \t|:]*[-=][-=|: \t]+")
_HEADING = re.compile(r"\s*(#+ .*|(\*\*|__)[^*_.!?]{1,60}(\*\*|__):?)\s*")
_LEAD_IN = re.compile(r"[ \u00a0\u202f]?[:\uff1a](\*\*|__)?\s*$")
_ITEM = re.compile(r"[ \t>]*(?:[-*+•]|\d{1,3}[.)]) ")
_CELL = re.compile(r"(?:\\\||[^|])+")
_UNFINISHED = re.compile(
    r"(?:^|\s)(?:[a-z]{1,2}|\d{1,2}|approx|incl|excl|Mio|Mrd|Nr|Abs|bzw|inkl|Fig|Sec|Art|Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)\.$"
)
"""A full stop that ends an abbreviation, an ordinal or the number of a list item, and not a sentence."""
_ENDING = re.compile(r"[.!?\u3002\uff01\uff1f\u0964]*[\s|]*$")
_EMPHASIS_END = re.compile(r"(?<=\w\w[.!?])[*_]{1,3}(?=\s)")
_TRAILING = re.compile(rf"[\s{CITED}]*{CITED}\.?")


def split_spans(text: str, start: int, end: int, size: int, *, by_line: bool = False) -> Iterator[Span]:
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
    return [span for start, end in bounds for span in split_spans(text, start, end, longest)]


def part_of(passage: Passage, start: int, end: int) -> Passage:
    """A slice of a passage, with the line number at which the slice starts."""
    return passage.excerpt(start, end)


class Statement(NamedTuple):
    """A sentence, or a cell of a table."""

    start: int
    end: int
    slot: int
    """Where a citation goes: before any full stop or colon."""
    kind: Literal["sentence", "item", "cell", "lead-in", "heading"]
    block: int
    """Where its paragraph, list item or table row starts."""


def without_code(text: str) -> str:
    """The text at the same length, with code blocks blanked and each code span replaced by a plain word."""
    text = _CODE.sub(lambda block: "\n" * len(block[0]), text)
    return _CODE_SPAN.sub(lambda span: "X" * len(span[0]), text)


def statements(masked: str) -> list[Statement]:
    """The statements of a Markdown text. A table's header has none.

    `masked` must have been through `without_code`, and have `CITED` in place of its citations.
    """
    found, last = [], len(masked.rstrip())
    for kind, block, stop in _blocks(masked):
        text = masked[block:stop]
        if kind == "cell":
            spans = [_trimmed(text, *cell.span()) for cell in _CELL.finditer(text)]
        else:
            marker = _ITEM.match(text)
            text = " " * marker.end() + text[marker.end() :] if marker else text
            spans = [(0, len(text.rstrip()))] if kind == "heading" else list(_spans(text))
        for start, end in spans:
            if not any(each.isalnum() or (each == CITED and kind == "cell") for each in text[start:end]):
                continue
            start = end - len(text[start:end].lstrip())
            tail = max(start, end - 40)
            colon = None if kind in ("cell", "heading") else _LEAD_IN.search(text, tail, end)
            leads = colon is not None and (block + end < last or stop < len(masked) - 1)
            ending = colon or _ENDING.search(text, tail, end)
            slot = ending.start() if ending else end
            found.append(Statement(block + start, block + end, block + slot, "lead-in" if leads else kind, block))
    return found


def _blocks(masked: str) -> Iterator[tuple[Literal["sentence", "item", "cell", "heading"], int, int]]:
    """The kind and span of each paragraph, list item, table row and heading."""
    lines, at, in_table = masked.split("\n"), 0, False
    held: tuple[Literal["sentence", "item"], int, int] | None = None
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        start, end, at = at, at + len(line), at + len(line) + 1
        underlined = _HORIZONTAL_RULE.fullmatch(following) is not None
        header = underlined and "|" in line and "|" in following
        in_table = header or (in_table and "|" in line)
        blank = header or not line.strip() or _HORIZONTAL_RULE.fullmatch(line)
        row = in_table or line.lstrip().startswith("|")
        heading = len(lines) > 1 and (_HEADING.fullmatch(line) or (underlined and not _SENTENCE.search(f"{line} A")))
        item = _ITEM.match(line)
        if held and (blank or row or heading or item):
            yield held
            held = None
        if blank:
            continue
        if row or heading:
            yield "cell" if row else "heading", start, end
        else:
            held = (held[0], held[1], end) if held else ("item" if item else "sentence", start, end)
            if _LEAD_IN.search(line[-40:]):
                yield held
                held = None
    if held:
        yield held


def _trimmed(text: str, start: int, end: int) -> Span:
    """The span without blank lines before it or white space after it. The first line keeps its indent."""
    piece = text[start:end]
    if not piece.strip():
        return start, start
    blank = len(piece) - len(piece.lstrip())
    return start + piece.rfind("\n", 0, blank) + 1, start + len(piece.rstrip())


def _spans(prose: str) -> Iterator[tuple[int, int]]:
    """The spans of the sentences, each with any citations that follow its full stop."""
    held: tuple[int, int] | None = None
    # A sentence may end inside emphasis, as it may inside quotation marks.
    prose = _EMPHASIS_END.sub(lambda marks: '"' * len(marks[0]), prose)
    for start, end in sentences(prose, len(prose) + 1):
        if held and "\n" not in prose[held[1] : start]:
            if _UNFINISHED.search(prose[max(held[0], held[1] - 8) : held[1]]):
                start, held = held[0], None
            elif trailing := _TRAILING.match(prose, start, end):
                held, start = (held[0], trailing.end()), trailing.end()
        if held:
            yield held
        held = (start, end)
    if held:
        yield held
