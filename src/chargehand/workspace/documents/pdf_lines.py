"""Spells out a line from its pieces: raised and lowered digits, struck text, right-to-left order and hyphens."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

TICKED, UNTICKED = "[x]", "[ ]"
RIGHT_TO_LEFT = re.compile("[\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_SCRIPTED = re.compile(r"[\d+\-\u2212\u2013=(), ]+", re.ASCII)
_RAISED = str.maketrans("0123456789+-\u2212\u2013=()", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁼⁽⁾")
_LOWERED = str.maketrans("0123456789+-\u2212\u2013=()", "₀₁₂₃₄₅₆₇₈₉₊₋₋₋₌₍₎")
_LEVEL_FREE = re.compile(r"st|nd|rd|th|er|re|ème|\W+|\[[\d, \-\u2013]+\]|[⁰¹²³⁴-₎]+")
"""Text that means the same whether or not it is raised."""
_DENOMINATOR = re.compile(r"(?<=[⁰¹²³⁴-⁹]\u2044)\d+")
_LATIN_END = re.compile("(?<=[A-Za-z])(?=[\u05d0-\u05ea\u0621-\u064a])")
_MAX_SCRIPT_CHARS = 24
_LEFT_TO_RIGHT_SPAN = re.compile(r"L(?:[LDs%n]*[LD])?%?|D+(?:sD+)*%?")
_RIGHT_TO_LEFT_SPAN = re.compile(r"R(?:[RDs%n]*R)?")
_BRACKET = re.compile(r"[()]")
_SWAPPED = str.maketrans("()", ")(")
_BREAK = re.compile(r"[-\xad\u2010]\n([^\W\d_]+)(\S*) ?(\n?)")
_LAST_WORD = re.compile(r"(-?)([^\W\d_]+)$")
_CONJUNCTIONS = frozenset(("and", "or", "und", "oder", "bzw", "sowie", "och", "og", "eller"))
_PARTICIPLE = re.compile(r"\w{4,}(?:ed|ing)$")
_PARTICLES = re.compile("..?|the|for|out|not|are|can|per|pro|under|over|with|there|where|some|any|every|through")
"""Words that more often start a longer word than a compound with a hyphen."""
_PREFIXES = frozenset(("self", "non", "well", "third", "cross", "half", "long", "short", "high", "low", "full"))


@dataclass(slots=True)
class Run:
    """Text of one size on one baseline."""

    text: str
    left: float
    right: float
    base: float
    size: float
    spaced: bool = False
    """A space comes before it."""
    struck: bool = False
    note: bool = False
    """It is a remark about the page, which stands on a line of its own."""
    level: bool = False
    """Its baseline is an estimate, so it is never taken to be raised or lowered."""
    characters: range = range(0)
    """Its place among the characters of the page."""


def line_text(runs: list[Run], base: float, size: float, right_to_left: bool) -> str:
    """The text of neighbouring runs, on a line with that baseline and size, and on a page of that direction."""
    if len(runs) == 1 and not runs[0].struck:
        return runs[0].text
    runs = _without_doubles(sorted(runs, key=attrgetter("left")))
    letters = "".join([run.text for run in runs])
    mixed = not letters.isascii() and bool(RIGHT_TO_LEFT.search(letters))
    pieces: list[tuple[str, tuple[bool, int]]] = []
    edge = runs[0].left
    for run in runs:
        style = run.struck, _level(run, base, size)
        if pieces and (run.spaced or run.left - edge > 0.17 * size or {run.text, pieces[-1][0]} & {TICKED, UNTICKED}):
            pieces.append((" ", style if style == pieces[-1][1] else (False, 0)))
        pieces.append((run.text, style))
        edge = max(edge, run.right)
    if mixed:
        pieces = [pieces[at] for at in _logical_order([text for text, _ in pieces], right_to_left)]
    parts, held = [], ""
    for at, (text, style) in enumerate(pieces):
        held += text
        if at + 1 == len(pieces) or pieces[at + 1][1] != style:
            parts.append(_styled(held, *style))
            held = ""
    text = _DENOMINATOR.sub(lambda digits: digits[0].translate(_LOWERED), "".join(parts))
    text = _LATIN_END.sub(" ", text) if mixed else text
    # Writers disagree on whether a mirrored bracket is stored as it looks or as it reads.
    return text.translate(_SWAPPED) if mixed and _BRACKET.findall(text)[:2] == [")", "("] else text


def without_line_hyphens(pages: Sequence[str]) -> list[str]:
    """The pages with each word whole that a line's end divided. The hyphen stays if it seems part of the word."""
    if not any(map(_BREAK.search, pages)):
        return list(pages)
    whole = re.sub(r"-\n\w+", "\0", "\n".join(pages).lower())
    words = {word.strip(".,;:!?()[]\"'\u201c\u201d") for word in set(whole.split())}
    return [_rejoined(page, words) for page in pages]


def _rejoined(page: str, words: set[str]) -> str:
    def mend(match: re.Match[str]) -> str:
        before = _LAST_WORD.search(page, max(0, match.start() - 40), match.start())
        if not before or match[1] in _CONJUNCTIONS:
            return match[0].replace("\xad", "-")
        head, tail = before[2].lower(), match[1].lower()
        if match[0][0] == "\xad" or (head + tail in words and f"{head}-{tail}" not in words):
            kept = False
        else:
            capital = match[1][0].isupper() != before[2][-1].isupper()
            whole = len(tail) > 2 and (tail in words or bool(_PARTICIPLE.match(tail)))
            both = whole and head in words and not _PARTICLES.fullmatch(head)
            compound = bool(before[1]) or match[2].startswith("-") or head in _PREFIXES or len(head) == 1
            kept = capital or both or compound or f"{head}-{tail}" in words
        return f"{'-' if kept else ''}{match[1]}{match[2]}\n"

    return _BREAK.sub(mend, page).rstrip("\n")


def _without_doubles(runs: list[Run]) -> list[Run]:
    """The runs without those that print another again, a little aside, to look bold or to cast a shadow."""
    kept = runs[:1]
    for run in runs[1:]:
        last = kept[-1]
        near = min(0.4 * (last.right - last.left), 0.25 * run.size)
        if run.text != last.text or run.left - last.left >= near or abs(run.base - last.base) > 0.25 * run.size:
            kept.append(run)
    return kept


def _level(run: Run, base: float, size: float) -> int:
    """1 for a raised run, -1 for a lowered one, and otherwise 0."""
    rise, smaller = (run.base - base) / size, run.size < 0.9 * size
    if run.level or len(run.text) > _MAX_SCRIPT_CHARS or run.size > 1.5 * size:
        return 0
    return (rise > (0.14 if smaller else 0.24)) - (rise < (-0.07 if smaller else -0.2))


def _styled(text: str, struck: bool, level: int) -> str:
    if level and _SCRIPTED.fullmatch(text):
        text = text.translate(_RAISED if level > 0 else _LOWERED)
    elif level and not _LEVEL_FREE.fullmatch(text):
        text = f"{'^' if level > 0 else '_'}({text})"
    return f"~~{text}~~" if struck else text


def _logical_order(pieces: list[str], right_to_left: bool) -> list[int]:
    """The order in which to read pieces that are given from left to right. Numbers and Latin words keep theirs."""
    kinds = "".join(map(_direction, pieces))
    order = list(range(len(pieces)))
    if right_to_left or kinds.count("R") > kinds.count("L"):
        outer = [(0, len(pieces))]
    else:
        outer = [match.span() for match in _RIGHT_TO_LEFT_SPAN.finditer(kinds)]
    for start, end in outer:
        for match in _LEFT_TO_RIGHT_SPAN.finditer(kinds, start, end):
            order[match.start() : match.end()] = order[match.start() : match.end()][::-1]
        order[start:end] = order[start:end][::-1]
    return order


def _direction(piece: str) -> str:
    """R, L, D for digits, s for what may stand inside a number, % for what may end one, or n for neutral."""
    if piece in (TICKED, UNTICKED):
        return "R"
    classes = {unicodedata.bidirectional(letter) for letter in piece}
    for kind, members in (("R", {"R", "AL"}), ("L", {"L"}), ("D", {"EN", "AN"}), ("s", {"CS", "ES"}), ("%", {"ET"})):
        if classes & members:
            return kind
    return "n"
