"""Checks a worker's quotes against what its tools returned and what it was handed.

Citing by number: the model names a sentence, and code fills in its words and its place.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from copy import deepcopy
from itertools import accumulate
from pathlib import Path, PurePosixPath
from sys import maxsize
from typing import Any

from msgspec.structs import replace

from chargehand.agent.schema import InvalidValue, walk
from chargehand.agent.templates import preview
from chargehand.contracts.messages import Message, Passage, Schema
from chargehand.contracts.plans import Bundle, Value
from chargehand.store import BlobStore
from chargehand.text.sentences import Span, part_of, sentences, split_spans

TASK_SOURCE = "(the task)"
MEMORY_SOURCE_PREFIX = "(memory, "
MAX_QUOTE_CHARS = 400
"""As it is repeated in a later prompt."""
_HEARSAY = "(said by "
_MARKS = str.maketrans(dict.fromkeys('"\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb`', "'"))
LONGEST = 400
NUMBER_BYTES = 10
_PROSE = ("", ".md", ".markdown", ".txt", ".text", ".rst", ".pdf", ".docx", ".html", ".htm", ".tex", ".adoc", ".eml")


def quotable_passages(messages: Iterable[Message]) -> list[Passage]:
    """All that the worker may quote. Its own words, and the errors sent back to it, are not among them."""
    return [passage for message in messages for passage in message.passages]


def load_evidence(values: BlobStore, evidence: Value) -> list[Passage]:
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


def join_evidence(evidence: Iterable[Value]) -> Value:
    kept = tuple(dict.fromkeys(each for each in evidence if each is not None))
    return Bundle(kept) if len(kept) > 1 else kept[0] if kept else None


def model_source(speaker: str) -> str:
    """The source of a model's own words. They may be quoted, but a quote of them is no evidence."""
    return f"{_HEARSAY}{speaker})"


def is_model_written(passage: Passage) -> bool:
    return passage.source.startswith(_HEARSAY) and not (passage.line or passage.page)


def to_passages(source: str, text: str, value: Any) -> list[Passage]:
    """`text` is how the value is shown. A quote from data is of its strings, which JSON spells with escapes."""
    escaped = "\\" in text and not isinstance(value, str)
    return [Passage(source, text), *([Passage(source, "\n".join(strings(value)))] if escaped else [])]


def strings(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [text for each in (value.values() if isinstance(value, dict) else value) for text in strings(each)]
    return [value] if isinstance(value, str) else []


def has_quotes(schema: Schema) -> bool:
    return any(map(takes_quote, walk(schema)))


def takes_quote(schema: Schema) -> bool:
    """A field of that name that isn't text is something else, such as a price."""
    field = schema["properties"].get("quote") if isinstance(schema.get("properties"), dict) else None
    kinds = [each["type"] for each in walk(field) if "type" in each]
    return (
        isinstance(field, dict)
        and (not kinds or "string" in str(kinds))
        and field.get("type") not in ("object", "array")
    )


def quotes_in(output: Any) -> list[dict[str, Any]]:
    return [each for each in walk(output) if isinstance(each.get("quote"), str) and each["quote"].strip()]


def unquoted_claims(output: Any) -> list[dict[str, Any]]:
    """The claims whose quote is blank, or that have none where others in the same list do."""
    lists = [each for holder in walk({"": output}) for each in holder.values() if isinstance(each, list)]
    rows = [[each for each in items if isinstance(each, dict)] for items in lists]
    missing = [each for row in rows if quotes_in(row) for each in row if "quote" not in each]
    blank = [each for each in walk(output) if (quote := each.get("quote", 0)) is None or not str(quote).strip()]
    return [each for each in (*missing, *blank) if any(strings(each))]


def check_quotes(cited: Sequence[Any], seen: Sequence[Passage], folder: Path | None = None) -> list[Passage]:
    """Each is a passage's label or has a `quote`. Only whitespace, quote marks and Unicode form are forgiven."""
    found, wrong = [], []
    texts = [_squeezed(passage.text) for passage in seen] if cited else []
    for each in cited:
        claim = each if isinstance(each, dict) else {"quote": each}
        quote = claim.get("quote")
        places = _locate(quote, seen, texts) if isinstance(quote, str) else []
        if isinstance(each, str) and (
            named := [passage for passage in seen if passage.label == each and each[:1] != "("]
        ):
            found.extend(named)
        elif place := next((place for place in places if _agrees(claim, place, folder)), None):
            found.append(place)
        else:
            why = f"is at {places[0].label}, not where you say" if places else "is in nothing that you were shown"
            wrong.append(f"- {preview(str(quote), 200)!r} {why}")
    if wrong:
        listed = "\n".join(wrong[:6])
        raise InvalidValue(f"Copy the exact words of each quote, and name its true place:\n{listed}", "evidence")
    return list(dict.fromkeys(found))


def normalize_quote(text: str) -> str:
    return re.sub(r"\s+", " ", unicodedata.normalize("NFKC", text).translate(_MARKS)).strip()


def _squeezed(text: str) -> str:
    """Without any white space, since a line may be wrapped in the middle of a script that has none."""
    return normalize_quote(text).replace(" ", "")


def _locate(quote: str, seen: Sequence[Passage], texts: Sequence[str]) -> list[Passage]:
    """Each place where the quote stands, of the kind nearest to a source: a file, a tool, the task, a model."""
    wanted = _squeezed(quote).strip("'")
    places = []
    for passage, text in zip(seen, texts, strict=True):
        if wanted not in text or (len(wanted) < 3 and not any(map(str.isalnum, wanted)) and wanted != text):
            continue
        ends = list(accumulate(len(line) for line in map(_squeezed, passage.text.split("\n"))))
        for match in re.finditer(re.escape(wanted), text):
            line = None if passage.line is None else passage.line + bisect_right(ends, match.start())
            places.append(replace(passage, text=quote, line=line))
    best = min(map(_remoteness, places), default=0)
    return [place for place in places if _remoteness(place) == best]


def _remoteness(place: Passage) -> int:
    return (
        3
        if is_model_written(place)
        else 2
        if place.source.startswith((TASK_SOURCE, MEMORY_SOURCE_PREFIX))
        else 0
        if place.line or place.page
        else 1
    )


def _agrees(claim: dict[str, Any], place: Passage, folder: Path | None) -> bool:
    """A `file`, `line` or `page` beside a quote must be the quote's, where its place in a file is known."""
    if place.line is None and place.page is None:
        return True
    file, line, page = claim.get("file", claim.get("path")), claim.get("line"), claim.get("page")
    if isinstance(file, str):
        claimed = f"/{file.removeprefix('./').lstrip('/')}"
        longer = folder is None and claimed.endswith(f"/{place.source}")
        if not (longer or f"{folder or ''}/{place.source}".endswith(claimed)):
            return False
    if place.line is not None:
        return not isinstance(line, int) or place.line <= line <= place.line + place.text.count("\n")
    return not isinstance(page, int) or page == place.page


def sentences_in(message: Message) -> dict[int, Passage]:
    """Each sentence of the message's passages, by where it starts in the text."""
    content, at = message.content, 0
    starts: dict[int, Passage] = {}
    for passage in message.passages:
        start, cursor = content.find(passage.text, at), at
        for first, last in _spans(passage) if start >= 0 or passage.line else ():
            text = passage.text[first:last]
            # A diff shows a passage's lines apart from each other, each behind its number and sign.
            place = start + first if start >= 0 else content.find(text, cursor)
            if place >= 0:
                starts.setdefault(place, replace(part_of(passage, first, last), text=text.strip()))
                cursor = place + len(text)
        at = start + len(passage.text) if start >= 0 else at
    return starts


def number_sentences(
    text: str, starts: dict[int, Passage], found: list[Passage], begin: int = 0, end: int = maxsize
) -> str:
    """The text from `begin` to `end`, with a number before each sentence. The sentences are added to `found`."""
    pieces, at = [], begin
    for place in sorted(starts):
        if begin <= place < end:
            found.append(starts[place])
            pieces += [text[at:place], f"({len(found)}) "]
            at = place
    return "".join([*pieces, text[at:end]])


def numbering_overhead(passages: Sequence[Passage]) -> int:
    """The most bytes that their numbers can add."""
    return NUMBER_BYTES * sum(len(_spans(passage)) for passage in passages)


def number_schema(count: int | None) -> Schema:
    """With no count, as it is described before any sentence has been shown."""
    return {"type": "integer"} if count is None else {"enum": list(range(1, count + 1))}


def with_numbers(schema: Schema, count: int | None) -> Schema:
    changed = deepcopy(schema)
    for each in walk(changed):
        if takes_quote(each):
            each["properties"]["quote"] = number_schema(count)
    return changed


def cited_sentence(cited: Any, shown: Sequence[Passage]) -> Passage | None:
    """The sentence that is meant, if `cited` is a number."""
    if type(cited) is not int:
        return None
    if not 1 <= cited <= len(shown):
        raise InvalidValue(f"There is no sentence {cited} in what you were shown.", "evidence")
    return shown[cited - 1]


def fill_quotes(output: Any, shown: Sequence[Passage]) -> list[Passage]:
    """Puts each sentence in the place of its number, and sets right any place that is named beside it."""
    found = []
    for claim in walk(output):
        if passage := cited_sentence(claim.get("quote"), shown):
            found.append(passage)
            claim["quote"] = passage.text
            place = {"file": passage.source, "path": passage.source, "line": passage.line, "page": passage.page}
            if passage.line or passage.page:
                claim.update({key: value for key, value in place.items() if key in claim and value})
    return found


def _spans(passage: Passage) -> list[Span]:
    """Lines for code and data. A task's own short wording is nothing to cite, and nor is a heading."""
    text = passage.text
    if is_model_written(passage) or (passage.source == TASK_SOURCE and len(text) <= LONGEST // 2 and "\n" not in text):
        return []
    if passage.line and "://" not in passage.source and PurePosixPath(passage.source).suffix.lower() not in _PROSE:
        return [span for line in re.finditer(r"[^\n]+", text) for span in split_spans(text, *line.span(), LONGEST)]
    spans = sentences(text, LONGEST)
    return [span for span in spans if not re.fullmatch(r"#+ [^\n]*", text[span[0] : span[1]])] or spans
