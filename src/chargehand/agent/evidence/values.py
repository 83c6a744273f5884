"""Finds a value in the passages that a worker was shown, however its number or date is spelled there."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from msgspec.structs import replace

from chargehand.agent.evidence.citations import UNITS
from chargehand.contracts.messages import Passage
from chargehand.text.sentences import Span

Day = tuple[int, int, int]

_CHARS_BEFORE, _CHARS_AFTER = 80, 40
"""How far from a value its label may be."""
_MAX_EVIDENCE_CHARS = 400

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?P<m>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DAY, _YEAR, _GAP = r"(?P<d>\d\d?)(?:st|nd|rd|th)?", r"(?P<y>\d{4}|\d\d)", r"[\s,./-]{0,4}"
_DATES = tuple(
    re.compile(rf"(?<![0-9a-z]){form}(?!\d)")
    for form in (
        r"(?P<y>\d{4})[-/.\u5e74](?P<m>\d\d?)[-/.\u6708](?P<d>\d\d?)\u65e5?",
        rf"(?P<d>\d\d?)[-/.](?P<m>\d\d?)[-/.]{_YEAR}",
        rf"(?P<m>\d\d?)[-/.](?P<d>\d\d?)[-/.]{_YEAR}",
        rf"{_DAY}(?:\s+day)?(?:\s+of)?{_GAP}{_MONTH}{_GAP}{_YEAR}",
        rf"{_MONTH}{_GAP}{_DAY}(?!\d){_GAP}{_YEAR}",
        rf"(?P<y>\d{{4}}){_GAP}{_MONTH}{_GAP}{_DAY}",
    )
)
# Each pattern, with its decimal mark. "1.250" is read both ways, since only the document's country could settle it.
_NUMBERS = tuple(
    (re.compile(rf"(?<!\d)(?<!\d[.,])(?:{form})(?![.,]?\d)"), mark)
    for form, mark in (
        (r"\d{1,3}(?:(?:,\d\d)*,\d{3}|[ '\u2019]\d{3})+(?:\.\d+)?", "."),
        (r"\d{1,3}(?:[. '\u2019]\d{3})+(?:,\d+)?", ","),
        (r"\d+(?:\.\d+)?|(?<!\w)\.\d+", "."),
        (r"\d+,(?:\d\d?|\d{4,})", ","),
    )
)
_SCALES = {"%": -2, "percent": -2, "hundred": 2, "k": 3, "thousand": 3, "m": 6, "million": 6, "bn": 9, "billion": 9}
_SCALE = re.compile(rf"\s?({'|'.join(_SCALES)})(?![a-z])")
_NEGATIVE = re.compile(r"[-\u2212\u2013(] ?(?:[^\w\s]|[a-z]{3} ?)?$")
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_SPELLED = re.compile(rf"\b(?:({'|'.join(_TENS)})(?:[- ]({'|'.join(UNITS[1:10])}))?|({'|'.join(UNITS)}))\b")
# Scripts from Thai on mostly put no space between words, so a value can begin or end anywhere in them.
_LETTER = r"[^\W_\u0e00-\U0010ffff]"


class ValueLocation(NamedTuple):
    passage: Passage
    """The lines that hold the value."""
    around: str
    """The text beside the value, where a label would be."""


def locate_value(value: str | float, seen: Sequence[Passage]) -> list[ValueLocation]:
    """Every place in the passages that has the value."""
    found = []
    for passage in seen:
        text = _plain(passage.text)
        spans = _find_text(_plain(value).strip(), text) if isinstance(value, str) else _find_number(value, text)
        found += [_place(passage, text, span) for span in sorted(set(spans))]
    return found


def iso_dates(text: str) -> list[str]:
    """Each day that a written date can mean, as YYYY-MM-DD. `03/04/2024` has two."""
    plain, days = _plain(text), set()
    for _, day in _dates(plain):
        with suppress(ValueError):
            days.add(date(*day).isoformat())
    return sorted(days)


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _place(passage: Passage, text: str, span: Span) -> ValueLocation:
    start, end = span
    first, last = text.count("\n", 0, start), text.count("\n", 0, end)
    lines = "\n".join(passage.text.split("\n")[first : last + 1])
    if len(lines) > _MAX_EVIDENCE_CHARS:
        column = start - text.rfind("\n", 0, start) - 1
        lines = lines[max(0, column - _MAX_EVIDENCE_CHARS // 2) : column + end - start + _MAX_EVIDENCE_CHARS // 2]
    # Columns are lined up with spaces or dots, which put no real distance between a label and its value.
    before, after = (re.sub(r"[ \t._]{2,}", " ", part) for part in (text[:start], text[end:]))
    above = "\n".join(before.split("\n")[-2:])
    around = above[-_CHARS_BEFORE:] + text[start:end] + after.partition("\n")[0][:_CHARS_AFTER]
    return ValueLocation(replace(passage, text=lines.strip(), line=passage.line and passage.line + first), around)


def _find_text(value: str, text: str) -> Iterator[Span]:
    """Ignores punctuation between words, since an address is written on three lines and copied with commas."""
    words = re.findall(r"(?:\d[.,](?=\d)|[^\W_])+", value) or [value]
    body = r"[\W_]*".join(map(re.escape, words))
    opening = rf"(?<!{_LETTER})(?<!\d[.,](?=\d))" if re.match(_LETTER, words[0]) else ""
    closing = rf"(?!{_LETTER})(?!(?<=\d)[.,]\d)" if re.search(rf"{_LETTER}$", words[-1]) else ""
    yield from (match.span() for match in re.finditer(opening + body + closing, text) if value)
    whole = re.sub(r"(?<=\d)[t ]\d\d:\d\d[\d:.z+-]*$", "", value)
    if days := {day for span, day in _dates(whole) if span == (0, len(whole))}:
        yield from (span for span, day in _dates(text) if day in days)
    elif re.fullmatch(r"\d[\d.,' ]*", value):
        # The digits must be the same, or version 3.1 would be found in 3.10.
        digits = re.sub(r"\D", "", value)
        amounts = {amount for span, amount in _numbers(value) if span == (0, len(value))}
        for (start, end), amount in _numbers(text):
            if amount in amounts and re.sub(r"\D", "", text[start:end]) == digits:
                yield start, end


def _find_number(value: float, text: str) -> Iterator[Span]:
    wanted = Decimal(str(abs(value)))
    for (start, end), amount in _numbers(text):
        scale = _SCALE.match(text, end)
        same = amount == wanted or (scale is not None and amount.scaleb(_SCALES[scale[1]]) == wanted)
        if same and (value >= 0 or _NEGATIVE.search(text[max(0, start - 6) : start])):
            yield start, end


def _numbers(text: str) -> Iterator[tuple[Span, Decimal]]:
    for pattern, mark in _NUMBERS:
        for match in pattern.finditer(text):
            yield match.span(), Decimal(re.sub(rf"[^\d{mark}]", "", match[0]).replace(mark, "."))
    for match in _SPELLED.finditer(text):
        tens = 20 + 10 * _TENS.index(match[1]) if match[1] else 0
        yield match.span(), Decimal(tens + UNITS.index(match[2] or match[3] or "zero"))


def _dates(text: str) -> Iterator[tuple[Span, Day]]:
    for pattern in _DATES:
        for match in pattern.finditer(text):
            month = int(match["m"]) if match["m"].isdigit() else _MONTHS.index(match["m"][:3]) + 1
            year = int(match["y"])
            # Two digits are read as POSIX reads them.
            century = 0 if len(match["y"]) == 4 else 2000 if year < 69 else 1900
            yield match.span(), (century + year, month, int(match["d"]))
