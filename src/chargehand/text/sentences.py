"""Cuts text where a reader would: at paragraphs, sentences, lines and words, and into the statements of an answer."""

import re
from collections.abc import Iterator
from typing import NamedTuple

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
CITED = "\ue000"
"""Masks each character of a citation, whose dots and capitals would otherwise end sentences."""
_CODE = re.compile(r"^[ \t>]*(`{3,}|~{3,}).*?(?:^[ \t>]*\1[^\n]*|\Z)", re.MULTILINE | re.DOTALL)
_CODE_SPAN = re.compile(r"(`+)[^`\n]{1,500}\1")
_HORIZONTAL_RULE = re.compile(r"[ \t|:]*[-=][-=|: \t]+")
_HEADING = re.compile(r"\s*(#+ .*|(\*\*|__)[^*_.!?]{1,60}(\*\*|__):?|.*:(\*\*)?)\s*")
_UNFINISHED = re.compile(r"(?:^|\s)(?:[a-z]{1,2}|\d{1,2})\.$")
"""A full stop that ends an abbreviation, an ordinal or the number of a list item, and not a sentence."""
_ENDING = re.compile(r"[.!?\u3002\uff01\uff1f\u0964]*[\s|]*$")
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
    line = passage.line and passage.line + passage.text.count("\n", 0, start)
    return replace(passage, text=passage.text[start:end], line=line)


class Statement(NamedTuple):
    """A sentence, list item or table row that claims something."""

    start: int
    end: int
    slot: int
    """Where a citation goes: before the full stop, or inside a row's last cell."""


def without_code(text: str) -> str:
    """The text at the same length, with code blocks blanked and each code span replaced by a plain word."""
    text = _CODE.sub(lambda block: "\n" * len(block[0]), text)
    return _CODE_SPAN.sub(lambda span: "X" * len(span[0]), text)


def statements(masked: str) -> list[Statement]:
    """The statements of a Markdown text. Headings, horizontal rules and lead-ins are not statements.

    `masked` must have been through `without_code`, and have `CITED` in place of its citations.
    """
    lines = masked.split("\n")
    kept = []
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        no_statement = (
            _HORIZONTAL_RULE.fullmatch(line)
            or _HORIZONTAL_RULE.fullmatch(following)
            or (len(lines) > 1 and _HEADING.fullmatch(line))
        )
        kept.append("\n" * len(line) if no_statement else re.sub(r"[.!?]", ",", line) if _is_row(line) else line)
    prose = "\n".join(kept)
    found = []
    for start, end in _spans(prose):
        if any(map(str.isalnum, prose[start:end])) and (ending := _ENDING.search(masked, max(start, end - 40), end)):
            found.append(Statement(start, end, ending.start()))
    return found


def _trimmed(text: str, start: int, end: int) -> Span:
    """The span without blank lines before it or white space after it. The first line keeps its indent."""
    piece = text[start:end]
    if not piece.strip():
        return start, start
    blank = len(piece) - len(piece.lstrip())
    return start + piece.rfind("\n", 0, blank) + 1, start + len(piece.rstrip())


def _is_row(line: str) -> bool:
    return line.lstrip().startswith("|")


def _spans(prose: str) -> Iterator[tuple[int, int]]:
    """The spans of the sentences, each with any citations that follow its full stop."""
    held: tuple[int, int] | None = None
    for start, end in sentences(prose, len(prose) + 1):
        if held and "\n" not in prose[held[1] : start]:
            if _UNFINISHED.search(prose[max(held[0], held[1] - 5) : held[1]]):
                start, held = held[0], None
            elif trailing := _TRAILING.match(prose, start, end):
                held, start = (held[0], trailing.end()), trailing.end()
        if held:
            yield held
        held = (start, end)
    if held:
        yield held
