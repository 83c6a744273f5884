"""Checks a worker's quotes against what its tools returned and what it was handed."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from chargehand.contracts.messages import Message, Passage, Schema
from chargehand.steps.shapes import Invalid, walk
from chargehand.steps.wording import preview

HANDED = "(the task)"
_MARKS = str.maketrans(dict.fromkeys('"\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb`', "'"))


def passages(messages: Iterable[Message]) -> list[Passage]:
    """All that the worker may quote. Its own words, and the errors sent back to it, are not among them."""
    return [passage for message in messages for passage in message.passages]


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
        quote = each.get("quote") if isinstance(each, dict) else each
        if isinstance(each, str) and (named := [passage for passage in seen if passage.label == each]):
            found.extend(named)
        elif isinstance(quote, str) and (place := _locate(quote, seen, plain)):
            found.append(place)
        else:
            wrong.append(f"- {preview(str(quote), 200)!r}")
    if wrong:
        listed = "\n".join(wrong[:6])
        raise Invalid(f"These quotes are in nothing that you were shown. Copy the exact words:\n{listed}", "evidence")
    return list(dict.fromkeys(found))


def _plain(text: str) -> str:
    return re.sub(r"\s+", " ", unicodedata.normalize("NFKC", text).translate(_MARKS)).strip()


def _locate(quote: str, seen: Sequence[Passage], plain: Sequence[str]) -> Passage | None:
    wanted = _plain(quote).strip("' ")
    places = [index for index, text in enumerate(plain) if wanted and wanted in text]
    if not places:
        return None
    index = next((index for index in places if seen[index].source != HANDED), places[0])
    passage, line = seen[index], seen[index].line
    if line is not None:
        before = plain[index].index(wanted)
        for text in map(_plain, passage.text.split("\n")):
            before -= len(text) + bool(text)
            if before < 0:
                break
            line += 1
    return replace(passage, text=quote, line=line)
