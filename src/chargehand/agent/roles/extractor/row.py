"""Fills one document's row from a model's replies, and chooses where to look for the fields that are still missing."""

from collections.abc import Sequence
from typing import Any

from chargehand.agent.output import extract_json
from chargehand.agent.roles.base import PrefetchCall
from chargehand.agent.roles.extractor.fields import (
    FieldPart,
    RowField,
    fields_of,
)
from chargehand.agent.roles.worker import SEARCH_TOOL
from chargehand.agent.schema import InvalidValue, OutputSchema
from chargehand.agent.templates import compact_json, preview, prompt
from chargehand.contracts.messages import Passage
from chargehand.contracts.style import Style
from chargehand.core.recovery.retry import MAX_REPAIRS

READ_TOOL = "read_file"
_MAX_LOOKUPS = 5
"""The most pages and searches that code adds to a document's first page, apart from those that continue a list."""
_FIELDS_PER_SEARCH = 3
_FOOT_LINES = 4
"""A list with an item within this many lines of the end of a page may continue on the next page."""
_BLANKS = frozenset({"", "null", "none", "n/a", "unknown", "not stated", "not specified", "not provided", "not found"})


class RowBuilder:
    """Builds one row. Its state depends only on the replies and the passages, so replaying a transcript rebuilds it."""

    def __init__(self, output: OutputSchema, path: str, pages: int, style: Style, *, searches: bool) -> None:
        self._output, self._path, self._pages, self._searches = output, path, pages, searches
        self._doubts = style.doubts_extracted_values
        self._fields = fields_of(output.schema)
        self.asked = self._fields
        """The fields that the next reply is for."""
        self._values: dict[str, Any] = {}
        self._parts: dict[str, Sequence[FieldPart]] = {}
        self._unlabelled: set[str] = set()
        self._continuing: set[str] = set()
        self._earlier: dict[str, tuple[list[Any], Sequence[FieldPart]]] = {}
        """What each continuing list held before the newest page, so that a repair replaces only that page's items."""
        self._refused: dict[str, str] = {}
        self._searched: set[str] = set()
        self._pages_read = [1]
        self._lookups = 0
        self._followed = 0
        self._on_page = True
        self._repairs = 0
        self._sent_back: set[str] = set()

    @property
    def evidence(self) -> list[Passage]:
        parts = (part for field in self._fields for part in self._parts.get(field.name, ()))
        return list(dict.fromkeys(part.place.passage for part in parts if part.place))

    @property
    def unchecked(self) -> bool:
        return any(part.place is None for parts in self._parts.values() for part in parts)

    def take(self, reply: str, seen: Sequence[Passage], *, last: bool) -> PrefetchCall | dict[str, Any]:
        """Takes one reply, and returns the next lookup or the finished row. Raises InvalidValue."""
        given = extract_json(reply)
        if not isinstance(given, dict) or (given and not any(field.name in given for field in self._fields)):
            raise InvalidValue(f"The reply must be an object with {', '.join(field.name for field in self.asked)}.")
        # Each field is sent back at most once. After that, the valid part of its value is kept.
        final = last or self._repairs >= MAX_REPAIRS
        problems = {}
        for field in self.asked:
            may_send_back = not final and field.name not in self._sent_back
            if (
                problem := self._accept(field, given.get(field.name), seen, may_send_back=may_send_back)
            ) and may_send_back:
                problems[field] = problem
        if problems:
            self._repairs, self.asked = self._repairs + 1, list(problems)
            self._sent_back.update(field.name for field in problems)
            raise InvalidValue(prompt("extract_repair", faults="\n".join(problems.values())), "evidence")
        self._earlier = {}
        if self._continuing and (page := self._pages_read[-1] + 1) <= self._pages and page not in self._pages_read:
            return self._continue_lists(page, last=last)
        if not last and self._lookups < _MAX_LOOKUPS and (lookup := self._next_lookup()):
            self._lookups += 1
            return lookup
        return self._row()

    def _accept(self, field: RowField, value: Any, seen: Sequence[Passage], *, may_send_back: bool) -> str:
        """Keeps the valid part of a value. Returns what is wrong with the rest, if that is worth another turn."""
        name, continued = field.name, field.name in self._earlier
        self._continuing.discard(name)
        if value is None or _is_blank(field, value, seen):
            return ""
        try:
            value = field.fitted(value)
        except InvalidValue as error:
            self._refused[name] = str(error)
            return str(error)
        # A list's next items are on the newest page, and looking through all the others grows with the list.
        parts, problem = field.parts(value, seen[-1:] if continued else seen), ""
        if continued and any(part.copied and part.place is None for part in parts):
            parts = field.parts(value, seen)
        given = value
        single = self._doubts and parts and not isinstance(value, dict | list)
        if single and may_send_back and (rivals := field.rivals(parts[0], seen)):
            stated = " and ".join(map(compact_json, rivals[:2]))
            return f"{name}: you wrote {compact_json(value)}, but the text says {stated}"
        if absent := [part for part in parts if part.copied and part.place is None]:
            listed = ", ".join(compact_json(part.value) for part in absent)
            problem = f"{name}: {preview(listed, 200)} is not in the text"
            self._refused[name] = problem
            if not isinstance(value, list) or len(bad := {part.path[1] for part in absent}) == len(value):
                # A small model that made a value up, rather than miscopied it, only makes up another when pressed.
                later = isinstance(value, int | float) and len(self._pages_read) < self._pages
                return "" if self._doubts and (later or not field.required) else problem
            value = [each for index, each in enumerate(value) if index not in bad]
            parts = [part for part in parts if part.path[1] not in bad]
        if continued and isinstance(value, list):
            further = self._new_items(field, value, seen)
            kept = {index for index, each in enumerate(given) if each in further}
            value = [*self._earlier[name][0], *further]
            parts = [*self._earlier[name][1], *(part for part in parts if part.path[1] in kept)]
        elif (self._lookups or self._followed) and self._doubts and not self._belongs(field, parts, seen):
            return ""
        self._keep(field, value, parts)
        if isinstance(value, list) and self._on_page and _reaches_foot(parts, seen[-1]):
            self._continuing.add(name)
        return problem

    def _new_items(self, field: RowField, items: list[Any], seen: Sequence[Passage]) -> list[Any]:
        """The items to add to a continuing list. A model may repeat items, so a repeat must be on the new page."""
        earlier, page = self._earlier[field.name][0], seen[-1]
        start = (page.page or 0, page.line or 0)
        shown_before = any((each.page or 0, each.line or 0) >= start for each in seen[:-1] if each.page == page.page)
        if shown_before or (len(earlier) > 1 and items[: len(earlier)] == earlier):
            return [each for each in items if each not in earlier]

        def is_on_page(item: Any) -> bool:
            copied = [part for part in field.parts([item], [page]) if part.copied]
            return bool(copied) and all(part.place for part in copied)

        return [each for each in items if each not in earlier or is_on_page(each)]

    def _keep(self, field: RowField, value: Any, parts: Sequence[FieldPart]) -> None:
        places = [part.place for part in parts if part.place]
        self._values[field.name], self._parts[field.name] = value, parts
        # Every page has some number on it, so a number with no label is kept only until a better one is found.
        bare = isinstance(value, int | float) and places and not field.hinted_in(places[0].around)
        (self._unlabelled.add if bare else self._unlabelled.discard)(field.name)

    def _belongs(self, field: RowField, parts: Sequence[FieldPart], seen: Sequence[Passage]) -> bool:
        """Whether the field's words are near the value. A small model fills a field from any similar passage."""
        beside = [part.place.around for part in parts if part.place] or [each.text for each in seen[1:]]
        return any(map(field.hinted_in if field.required else field.named_in, beside))

    def _continue_lists(self, page: int, *, last: bool) -> PrefetchCall:
        """Reads the next page. A list is read to its end, since a row with part of a list would look complete."""
        if last:
            raise InvalidValue(
                f"{self._path}: {', '.join(sorted(self._continuing))} may go on past page {page - 1} of {self._pages}, "
                "and the worker has no turn left. Split the document, or raise `max_turns` of a `read_first` worker.",
                "cannot",
            )
        self._followed += 1
        self._earlier = {name: (self._values[name], self._parts[name]) for name in self._continuing}
        wanted = {field.name for field in self._missing()} | self._unlabelled | self._continuing
        return self._read_page(page, [field for field in self._fields if field.name in wanted])

    def _missing(self) -> list[RowField]:
        return [field for field in self._fields if self._values.get(field.name, []) == []]

    def _next_lookup(self) -> PrefetchCall | None:
        unread = [page for page in range(1, self._pages + 1) if page not in self._pages_read]
        missing = self._missing()
        wanted = [field for field in self._fields if field in missing or field.name in self._unlabelled]
        self._continuing.clear()
        if not wanted or not unread:
            return None
        fresh = sorted((each for each in wanted if each.name not in self._searched), key=lambda each: not each.required)
        if fresh and self._searches and len(unread) > 1:
            self.asked, self._on_page = fresh[:_FIELDS_PER_SEARCH], False
            self._searched.update(field.name for field in self.asked)
            query = " ".join(f"{field.words} {field.description}".strip() for field in self.asked)
            return PrefetchCall(SEARCH_TOOL, {"query": query})
        if fresh or any(field.required for field in missing):
            # Totals, signatures and dates gather at the end.
            return self._read_page(unread[-1] if unread[-1] == self._pages else unread[0], wanted)
        return None

    def _read_page(self, page: int, asked: list[RowField]) -> PrefetchCall:
        self._pages_read.append(page)
        self.asked, self._on_page = asked, True
        return PrefetchCall(READ_TOOL, {"path": self._path, "page": page})

    def _row(self) -> dict[str, Any]:
        if absent := [field.name for field in self._fields if field.required and field.name not in self._values]:
            whole = len(self._pages_read) == self._pages
            where = (
                "the document" if whole else f"the {len(self._pages_read)} of its {self._pages} pages that were read"
            )
            searched = ", nor by search" if self._searched and not whole else ""
            refused = "".join(f" Refused {self._refused[name]}." for name in absent if name in self._refused)
            cause = f"Required, and not found in {where}{searched}: {', '.join(absent)}.{refused}"
            raise InvalidValue(f"{self._path}: {cause}", "cannot")
        self.asked = self._fields
        row = self._output.normal({field.name: None for field in self._fields if field.listed} | self._values)
        return {field.name: row.get(field.name) for field in self._fields}


def _is_blank(field: RowField, value: Any, seen: Sequence[Passage]) -> bool:
    """Whether a value such as "N/A" stands for null. It doesn't if the document or a list of choices says it."""
    if not isinstance(value, str) or value.strip().lower() not in _BLANKS:
        return False
    return all(
        part.copied and not (part.place and field.named_in(part.place.around)) for part in field.parts(value, seen)
    )


def _reaches_foot(parts: Sequence[FieldPart], page: Passage) -> bool:
    foot = [line.strip() for line in page.text.split("\n") if line.strip()][-_FOOT_LINES:]
    return any(part.place.passage.text.split("\n")[-1].strip() in foot for part in parts if part.place)
