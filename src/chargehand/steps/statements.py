"""Finds the statements in a text that may be Markdown, and where a citation can go in each."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from chargehand.tools.folder.spans import sentences

CITED = "\ue000"
"""Stands in for each character of a citation, whose dots and capitals would end sentences."""
_CODE = re.compile(r"^[ \t>]*(`{3,}|~{3,}).*?(?:^[ \t>]*\1[^\n]*|\Z)", re.MULTILINE | re.DOTALL)
_CODE_SPAN = re.compile(r"(`+)[^`\n]{1,500}\1")
_RULE = re.compile(r"[ \t|:]*[-=][-=|: \t]+")
_HEADING = re.compile(r"\s*(#+ .*|(\*\*|__)[^*_.!?]{1,60}(\*\*|__):?|.*:(\*\*)?)\s*")
_UNFINISHED = re.compile(r"(?:^|\s)(?:[a-z]{1,2}|\d{1,2})\.$")
"""An abbreviation, an ordinal or the number of a list's item."""
_ENDING = re.compile(r"[.!?\u3002\uff01\uff1f\u0964]*[\s|]*$")
_TRAILING = re.compile(rf"[\s{CITED}]*{CITED}\.?")


class Statement(NamedTuple):
    start: int
    end: int
    slot: int
    """Before its full stop, or inside a row's last cell."""


def without_code(text: str) -> str:
    """The same length, with blocks of code blanked and code spans made plain words."""
    text = _CODE.sub(lambda block: "\n" * len(block[0]), text)
    return _CODE_SPAN.sub(lambda span: "X" * len(span[0]), text)


def statements(masked: str) -> list[Statement]:
    """`masked` has no code, and `CITED` for its citations. Headings, rules and lead-ins state nothing."""
    lines = masked.split("\n")
    kept = []
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        idle = _RULE.fullmatch(line) or _RULE.fullmatch(following) or (len(lines) > 1 and _HEADING.fullmatch(line))
        kept.append("\n" * len(line) if idle else re.sub(r"[.!?]", ",", line) if _is_row(line) else line)
    prose = "\n".join(kept)
    found = []
    for start, end in _spans(prose):
        if any(map(str.isalnum, prose[start:end])) and (ending := _ENDING.search(masked, max(start, end - 40), end)):
            found.append(Statement(start, end, ending.start()))
    return found


def _is_row(line: str) -> bool:
    return line.lstrip().startswith("|")


def _spans(prose: str) -> Iterator[tuple[int, int]]:
    """Sentences, each with any citations that follow its full stop."""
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
