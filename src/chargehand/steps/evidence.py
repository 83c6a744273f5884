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


def strings(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [text for each in (value.values() if isinstance(value, dict) else value) for text in strings(each)]
    return [value] if isinstance(value, str) else []


def has_quotes(schema: Schema) -> bool:
    return any(isinstance(each.get("properties"), dict) and "quote" in each["properties"] for each in walk(schema))


def citing_schema(seen: Sequence[Passage], *, small: bool) -> Schema:
    """Small models miscopy half of their quotes, so they name a passage, and code fills in its text.

    They name only one: given room for a second, they fill it with one that is beside the point.
    """
    if small and (labels := [label for label in dict.fromkeys(each.label for each in seen) if label != HANDED]):
        return {"enum": labels}
    quote = {"type": "object", "properties": {"quote": {"type": "string"}}, "required": ["quote"]}
    return {"type": "array", "items": quote, "minItems": 1}


def quotes_in(output: Any) -> list[dict[str, Any]]:
    return [each for each in walk(output) if isinstance(each.get("quote"), str) and each["quote"].strip()]


def check(cited: Sequence[Any], seen: Sequence[Passage]) -> list[Passage]:
    """Each is a passage's label or has a `quote`. Only whitespace, quote marks and Unicode form are forgiven."""
    found, wrong = [], []
    plain = [_plain(passage.text) for passage in seen] if cited else []
    for each in cited:
        claim = each if isinstance(each, dict) else {"quote": each}
        quote = claim.get("quote")
        places = _locate(quote, seen, plain) if isinstance(quote, str) else []
        if isinstance(each, str) and (named := [passage for passage in seen if passage.label == each]):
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


def _plain(text: str) -> str:
    return re.sub(r"\s+", " ", unicodedata.normalize("NFKC", text).translate(_MARKS)).strip()


def _locate(quote: str, seen: Sequence[Passage], plain: Sequence[str]) -> list[Passage]:
    """Each place where the quote stands. What the task was handed counts only if no tool returned it."""
    wanted = _plain(quote).strip("' ")
    places = []
    for passage, text in zip(seen, plain, strict=True):
        if not wanted or wanted not in text:
            continue
        ends = list(accumulate(len(line) + bool(line) for line in map(_plain, passage.text.split("\n"))))
        for match in re.finditer(re.escape(wanted), text):
            line = None if passage.line is None else passage.line + bisect_right(ends, match.start())
            places.append(replace(passage, text=quote, line=line))
    return [place for place in places if place.source != HANDED] or places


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
