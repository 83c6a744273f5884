"""Spots the numbers and names in a model's words that are in nothing that it was shown."""

import calendar
import re
import unicodedata
from collections.abc import Sequence

from chargehand.contracts.messages import Passage
from chargehand.steps.evidence import plain
from chargehand.steps.shapes import Invalid

YES_OR_NO = frozenset(("yes", "no", "true", "false", "ja", "nein", "oui", "non", "si", "sí", "sim", "não", "nee"))
UNITS = re.findall(
    r"\w+",
    """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
    eighteen nineteen""",
)
NUMBERS = {word: str(number) for number, word in enumerate(UNITS[:13])}
_WORD = re.compile(r"\d+(?:[,.]\d{3}(?!\d))*|[^\W\d_]+")
_GERMAN = re.compile(r"\b(?:der|die|das|und|ist|eine?|nicht)\b")
"""It gives every noun a capital, so there a capital marks no name."""
_NO_NAMES = frozenset(("I", *calendar.month_name[1:]))


class Known:
    def __init__(self, text: str) -> None:
        words = {_stem(each) for each in (*_WORD.findall(text), *re.findall(r"\d+", text))}
        self._words = words | {number for word, number in NUMBERS.items() if word in words}
        self._german = len(set(_GERMAN.findall(text))) > 1

    def lacks(self, statement: str, *, opening: bool = False) -> list[str]:
        """With `opening`, a capital counts at the start of a sentence too."""
        names = not self._german and not _GERMAN.search(statement.replace("die", ""))
        doubtful = (
            match[0]
            for match in _WORD.finditer(statement)
            if match[0][0].isdigit()
            or (names and match[0][0].isupper() and match[0] not in _NO_NAMES and (opening or not _opens(match)))
        )
        return [each for each in dict.fromkeys(doubtful) if _stem(each) not in self._words]


def bearing_out(
    answer: str, cited: list[Passage], sentences: Sequence[Passage], seen: Sequence[Passage]
) -> list[Passage]:
    """A small model often names the sentence beside the right one, and sometimes answers from memory."""
    bare = plain(answer).strip(". ")
    if bare.lower() in YES_OR_NO:
        return cited
    known = Known("\n".join(f"{each.source} {each.text}" for each in seen))
    if invented := known.lacks(answer, opening=len(bare.split()) == 1):
        raise Invalid(f"The passages don't mention {', '.join(invented[:5])}.", "evidence")
    wanted = re.compile(rf"(?<!\w){re.escape(bare)}(?!\w)", re.IGNORECASE)
    if any(wanted.search(plain(each.text)) for each in cited):
        return cited
    holders = [each for each in sentences if wanted.search(plain(each.text))]
    return [each for each in holders if each.source == cited[0].source][:1] or [*cited, *holders[:1]]


def _stem(text: str) -> str:
    bare = "".join(each for each in unicodedata.normalize("NFKD", text.casefold()) if each.isalnum())
    return bare.lstrip("0") or "0" if bare.isdigit() else bare[:6]


def _opens(word: re.Match[str]) -> bool:
    """Whether its capital may only mark the start of a sentence or a cell."""
    before = word.string[max(0, word.start() - 8) : word.start()].rstrip(" \"'(*-")
    return not word[0].isupper() and (not before or before[-1] in ".!?:|\n")
