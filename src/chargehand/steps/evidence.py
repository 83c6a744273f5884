"""Checks a worker's quotes against what its tools returned and what it was handed."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

from msgspec.structs import replace

from chargehand.contracts.messages import Message, Passage, Schema
from chargehand.contracts.values import Bundle, Value
from chargehand.steps.shapes import Invalid, walk
from chargehand.steps.wording import preview
from chargehand.store import Values

HANDED = "(the task)"
LONGEST_QUOTE = 400
"""As it is repeated in a later prompt."""
_HEARSAY = "(said by "
_WORD = re.compile(r"\d+(?:,\d{3}(?!\d))*|[^\W\d_]+")
_MARKS = str.maketrans(dict.fromkeys('"\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb`', "'"))


def passages(messages: Iterable[Message]) -> list[Passage]:
    """All that the worker may quote. Its own words, and the errors sent back to it, are not among them."""
    return [passage for message in messages for passage in message.passages]


def stored(values: Values, evidence: Value) -> list[Passage]:
    """The passages of an outcome, however many teams and merges they have come through."""
    refs: dict[str, None] = {}
    stack = [evidence]
    while stack:
        each = stack.pop()
        if isinstance(each, Bundle):
            stack.extend(reversed(each.values))
        elif each is not None:
            refs[each] = None
    return list(dict.fromkeys(passage for ref in refs for passage in values.typed(ref, list[Passage])))


def joined(evidence: Iterable[Value]) -> Value:
    kept = tuple(dict.fromkeys(each for each in evidence if each is not None))
    return Bundle(kept) if len(kept) > 1 else kept[0] if kept else None


def hearsay(speaker: str) -> str:
    """The source of a model's own words. They may be quoted, but a quote of them is no evidence."""
    return f"{_HEARSAY}{speaker})"


def is_hearsay(passage: Passage) -> bool:
    return passage.source.startswith(_HEARSAY) and not (passage.line or passage.page)


def quotable(source: str, text: str, value: Any) -> list[Passage]:
    """`text` is how the value is shown. A quote from data is of its strings, which JSON spells with escapes."""
    escaped = "\\" in text and not isinstance(value, str)
    return [Passage(source, text), *([Passage(source, "\n".join(strings(value)))] if escaped else [])]


def strings(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [text for each in (value.values() if isinstance(value, dict) else value) for text in strings(each)]
    return [value] if isinstance(value, str) else []


def has_quotes(schema: Schema) -> bool:
    return any(isinstance(each.get("properties"), dict) and "quote" in each["properties"] for each in walk(schema))


def quotes_in(output: Any) -> list[dict[str, Any]]:
    return [each for each in walk(output) if isinstance(each.get("quote"), str) and each["quote"].strip()]


def unquoted(output: Any) -> list[dict[str, Any]]:
    """The claims whose quote is blank, or that have none where others in the same list do."""
    lists = [each for holder in walk({"": output}) for each in holder.values() if isinstance(each, list)]
    rows = [[each for each in items if isinstance(each, dict)] for items in lists]
    missing = [each for row in rows if any("quote" in one for one in row) for each in row if "quote" not in each]
    blank = [each for each in walk(output) if "quote" in each and not str(each["quote"] or "").strip()]
    return [each for each in (*missing, *blank) if any(strings(each))]


def unfounded(statement: str, known: str) -> list[str]:
    """Its numbers and names that are nowhere in `known`. These are what a model most readily makes up."""
    words = {_word(each) for each in _WORD.findall(known)}
    doubtful = (
        match[0]
        for match in _WORD.finditer(statement)
        if match[0][0].isdigit() or (match[0][0].isupper() and match[0] != "I" and not _opens(statement, match))
    )
    return [each for each in dict.fromkeys(doubtful) if _word(each) not in words]


def bearing_out(
    answer: str, cited: list[Passage], sentences: Sequence[Passage], seen: Sequence[Passage]
) -> list[Passage]:
    """A small model often names the sentence beside the right one, and sometimes answers from memory."""
    if invented := unfounded(answer, "\n".join(f"{each.source} {each.text}" for each in seen)):
        raise Invalid(f"The passages don't mention {', '.join(invented[:5])}.", "evidence")
    wanted = re.compile(rf"(?<!\w){re.escape(plain(answer).rstrip('.'))}(?!\w)", re.IGNORECASE)
    if answer.strip(". ").lower() in ("yes", "no") or any(wanted.search(plain(each.text)) for each in cited):
        return cited
    holders = [each for each in sentences if wanted.search(plain(each.text))]
    return [each for each in holders if each.source == cited[0].source][:1] or [*cited, *holders[:1]]


def check(cited: Sequence[Any], seen: Sequence[Passage]) -> list[Passage]:
    """Each is a passage's label or has a `quote`. Only whitespace, quote marks and Unicode form are forgiven."""
    found, wrong = [], []
    texts = [plain(passage.text) for passage in seen] if cited else []
    for each in cited:
        claim = each if isinstance(each, dict) else {"quote": each}
        quote = claim.get("quote")
        places = _locate(quote, seen, texts) if isinstance(quote, str) else []
        if isinstance(each, str) and (
            named := [passage for passage in seen if passage.label == each and each[:1] != "("]
        ):
            found.extend(named)
        elif place := next((place for place in places if _agrees(claim, place)), None):
            found.append(place)
        else:
            why = f"is at {places[0].label}, not where you say" if places else "is in nothing that you were shown"
            wrong.append(f"- {preview(str(quote), 200)!r} {why}")
    if wrong:
        listed = "\n".join(wrong[:6])
        raise Invalid(f"Copy the exact words of each quote, and name its true place:\n{listed}", "evidence")
    return list(dict.fromkeys(found))


def plain(text: str) -> str:
    return re.sub(r"\s+", " ", unicodedata.normalize("NFKC", text).translate(_MARKS)).strip()


def _word(text: str) -> str:
    bare = "".join(each for each in unicodedata.normalize("NFKD", text.casefold()) if each.isalnum())
    return bare.lstrip("0") if bare.isdigit() else bare[:6]


def _opens(statement: str, word: re.Match[str]) -> bool:
    """Whether its capital may only mark the start of a sentence."""
    before = statement[max(0, word.start() - 8) : word.start()].rstrip(" \"'(*-")
    return not word[0].isupper() and (not before or before[-1] in ".!?:\n")


def _locate(quote: str, seen: Sequence[Passage], texts: Sequence[str]) -> list[Passage]:
    """Each place where the quote stands, of the kind nearest to a source: a file, a tool, the task, a model."""
    wanted = plain(quote).strip("' ")
    places = []
    for passage, text in zip(seen, texts, strict=True):
        if not wanted or wanted not in text:
            continue
        ends = list(accumulate(len(line) + bool(line) for line in map(plain, passage.text.split("\n"))))
        for match in re.finditer(re.escape(wanted), text):
            line = None if passage.line is None else passage.line + bisect_right(ends, match.start())
            places.append(replace(passage, text=quote, line=line))
    best = min(map(_remoteness, places), default=0)
    return [place for place in places if _remoteness(place) == best]


def _remoteness(place: Passage) -> int:
    return 3 if is_hearsay(place) else 2 if place.source == HANDED else 0 if place.line or place.page else 1


def _agrees(claim: dict[str, Any], place: Passage) -> bool:
    """A `file`, `line` or `page` beside a quote must be the quote's, where its place in a file is known."""
    if place.line is None and place.page is None:
        return True
    file, line, page = claim.get("file", claim.get("path")), claim.get("line"), claim.get("page")
    if isinstance(file, str) and not (f"/{file}".endswith(f"/{place.source}") or place.source.endswith(f"/{file}")):
        return False
    if place.line is not None:
        return not isinstance(line, int) or place.line <= line <= place.line + place.text.count("\n")
    return not isinstance(page, int) or page == place.page
