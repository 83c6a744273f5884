"""Fills one document's row from a model's replies, checks each reply against the text, and marks what is in doubt."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec.structs import replace

from chargehand.agent.evidence.notation import Conventions
from chargehand.agent.evidence.values import TextIndex, iso_dates, plain_text
from chargehand.agent.roles.extractor.corrections import Correction, corrections_in
from chargehand.agent.roles.extractor.fields import Path, RowField, conformed, fields_of, units_of, with_part
from chargehand.agent.roles.extractor.item_pattern import anchor_lines
from chargehand.agent.roles.extractor.lists import ItemList
from chargehand.agent.roles.extractor.marks import dotted, mark, settled
from chargehand.agent.roles.extractor.matching import Entry, is_sum, locations_of, match_value
from chargehand.agent.roles.extractor.portions import Portion
from chargehand.agent.schema import OutputSchema
from chargehand.agent.templates import as_text, compact_json, preview
from chargehand.contracts.messages import Passage

_BLANKS = frozenset({"", "null", "none", "n/a", "unknown", "not stated", "not specified", "not provided", "not found"})
_MAX_LABELLED_CHARS = 120
_BREAKS_OFF = re.compile(r"(?!.*(?:  |[|:]\s)).{60,}[a-z,]")
_NUMBER_FIELD = re.compile(r"(?:^|[_ .])number\W*$", re.IGNORECASE)
_MAX_LISTED = 12
"""The most faults of one list that a model is told of."""


class FinishedRow(NamedTuple):
    values: dict[str, Any]
    marks: dict[str, str]
    evidence: list[Passage]
    unchecked: bool


class RowBuilder:
    """Builds one row. With `doubts`, a value must also have its field's words beside it."""

    def __init__(self, output: OutputSchema, *, doubts: bool) -> None:
        self._output, self._doubts = output, doubts
        self.fields = units_of(output.schema)
        self.lists = {field: ItemList(field, doubts=doubts) for field in self.fields if field.is_list}
        self.refused: dict[RowField, str] = {}
        self._entries: dict[RowField, Entry] = {}
        self._before: dict[RowField, Entry] = {}
        """The values from before the newest portion, which a repair starts from again."""
        self._portions: list[Portion] = []
        self._corrections: list[Correction] = []
        self._conventions = Conventions()

    @property
    def missing(self) -> list[RowField]:
        given = {*self._entries, *(field for field, items in self.lists.items() if items.given)}
        return [field for field in self.fields if field not in given]

    @property
    def wanted(self) -> list[RowField]:
        """The missing fields, and those with a number or a date that has no label, since most pages have one."""
        missing = self.missing
        return [field for field in self.fields if field in missing or self._is_bare(field, self._entries.get(field))]

    @property
    def so_far(self) -> dict[str, Any]:
        """The values before the newest portion, without the lists."""
        return {field.label: entry.value for field, entry in self._before.items()}

    def begin(self, portion: Portion, *, instead: bool = False) -> None:
        """Moves on to a portion, or takes it `instead` of the newest."""
        if instead:
            self._portions.pop()
            for items in self.lists.values():
                items.fresh, items.skipped = [], {}
        for items in self.lists.values() if self._portions and not instead else ():
            items.advance(self._portions[-1].index)
        self._portions.append(portion)
        self._before = dict(self._entries)
        self._conventions.note(portion.index.text)
        self._corrections += corrections_in(portion.index)

    def corrected_by(self, portion: Portion) -> list[RowField]:
        """The fields whose values the portion may put out of date."""
        corrections = corrections_in(portion.index)
        return [field for field, entry in self._entries.items() if _replacement(field, entry, corrections)]

    def take(self, reply: dict[str, Any], asked: list[RowField], *, repair: bool) -> dict[RowField, str]:
        """Takes the values for the newest portion, and returns the faults that are worth another turn."""
        faults, index = {}, self._portions[-1].index
        for field in asked:
            value = field.value_in(reply)
            if field not in self.lists:
                faults[field] = self._accept(field, value, repair=repair)
            elif isinstance(value, list):
                self.lists[field].accept(value, self._portions[-1], repair=repair)
            elif value is not None and str(value).strip().lower() not in _BLANKS:
                faults[field] = self.refused[field] = f"{field.label}: it must be a list"
        entries = [*self._entries.values(), *(entry for items in self.lists.values() for entry in items.fresh)]
        for field, items in self.lists.items():
            items.find_skipped(index, entries)
            if field in asked and field not in faults:
                faults[field] = "\n".join(_list_faults(items))
        return {field: fault for field, fault in faults.items() if fault}

    def finish(self, *, keeps_misfits: bool) -> FinishedRow:
        """The row as it stands. Raises InvalidValue if it doesn't fit the schema."""
        self._before = {}
        row: dict[str, Any] = {}
        sound: dict[str, Any] = {}
        marks: dict[str, str] = {}
        every: list[Entry] = []
        for field in self.fields:
            entries = self._entries_of(field)
            values = []
            for path, entry in entries.items():
                value, marked = settled(entry, self._conventions)
                values.append(value)
                marks |= {dotted((*path, *inner)): text for inner, text in marked.items()}
            if note := self._note(field, list(entries.values())):
                marks.setdefault(field.label, note)
            every += entries.values()
            if field not in self.missing:
                fitting = [value for value, entry in zip(values, entries.values(), strict=True) if not entry.misfit]
                row = with_part(row, field.path, values if field.is_list else values[0])
                sound = with_part(sound, field.path, fitting if field.is_list else values[0])
        for field in self.missing:
            if field.listed and (len(field.path) == 1 or field.path[0] in row):
                row, sound = (with_part(each, field.path, None) for each in (row, sound))
        if keeps_misfits and sound != row:
            conformed(sound, self._output)
        else:
            row = conformed(row, self._output)
        row = {field.name: row.get(field.name) for field in fields_of(self._output.schema)}
        found = (each for entry in every for each in entry.found.values())
        evidence = list(dict.fromkeys(each.index.passage(each.location) for each in found))
        evidence += [replace(it.scan, text=as_text(it.value)) for it in every if it.scan and it.absent]
        return FinishedRow(row, marks, evidence, any(len(entry.found) < len(entry.parts) for entry in every))

    def _entries_of(self, field: RowField) -> dict[Path, Entry]:
        """The field's value or items by their paths, each checked against the document's corrections."""
        if field in self.lists:
            entries: dict[Path, Entry] = {(*field.path, at): it for at, it in enumerate(self.lists[field].entries)}
        else:
            entries = {field.path: self._entries[field]} if field in self._entries else {}
        for entry in entries.values():
            if correction := _replacement(field, entry, self._corrections):
                entry.conflict = f"the document says {_quoted(correction.text)}"
            elif "total" in field.words.casefold().split() and not field.is_list and self._is_items_figure(entry):
                entry.conflict = "it stands on an item's line, and on none of the lines that state a total"
        return entries

    def _is_items_figure(self, entry: Entry) -> bool:
        """Whether a number was taken from an item of a list, in a document whose totals are other numbers."""
        if (found := entry.found.get(())) is None or isinstance(entry.value, str):
            return False
        if not any(found.location.line in anchor_lines(items.entries, found.index) for items in self.lists.values()):
            return False
        indexes = [portion.index for portion in self._portions]
        own = (index.plain[each.line] for index in indexes for each in locations_of(entry.parts[0], index))
        return not any(map(is_sum, own)) and any(is_sum(line) for index in indexes for line in index.plain)

    def _note(self, field: RowField, entries: list[Entry]) -> str:
        """The mark for a field as a whole, if it needs one."""
        if field in self.lists and (lines := self.lists[field].left_out):
            more = f" and {len(lines) - 1:,} more like it" if len(lines) > 1 else ""
            return mark("incomplete", f"the list lacks the line {_quoted(lines[0])}{more}")
        if not entries and self._doubts and (rivals := self._rivals(field, None)):
            return mark("conflict", f"the document says {_quoted(rivals[0])}")
        if not entries and not self._doubts and field in self.refused:
            return mark("unfound", f"the model's value was refused ({self.refused[field]})")
        if not entries and self._doubts and field.is_list and field.required:
            return mark("incomplete", "the model found no item, which code can't confirm")
        if any(entry.scan and entry.absent for entry in entries):
            return mark("scan", "read from a picture, so not checked by quote")
        if any(_is_ocr(entry) for entry in entries):
            return mark("scan", "checked only against text that OCR read")
        if not entries and any(portion.scan for portion in self._portions):
            return mark("scan", "not seen in a picture, which code can't check")
        return ""

    def _accept(self, field: RowField, value: Any, *, repair: bool) -> str:
        """Keeps a value if the text backs it. Returns what is wrong with it, if that is worth another turn."""
        portion, earlier = self._portions[-1], self._before.get(field)
        if value is None:
            return ""
        if earlier and isinstance(value, dict) and isinstance(earlier.value, dict):
            value = earlier.value | {key: part for key, part in value.items() if part is not None}
        if self._doubts and isinstance(value, str):
            value = _without_label(field, value)
        fitted, misfit = field.fitted(value)
        entry = Entry(fitted, field.parts(fitted), portion.index, scan=portion.scan)
        if earlier and fitted == earlier.value:
            return ""
        match_value(field, entry, [each.index for each in reversed(self._portions)])
        if _is_blank(field, entry) or (isinstance(value, dict) and not entry.parts):
            return ""
        if self._doubts and entry.correct_signs():
            match_value(field, entry, [portion.index])
        fault = misfit or ("" if entry.scan else _absence(field, entry))
        if misfit or (fault and not entry.found and not any(map(entry.has_other_sign, entry.absent))):
            self.refused[field] = fault
            # A small model that made a value up, rather than miscopied it, only makes up another when pressed.
            return "" if self._doubts and not misfit and (earlier or not field.required) else fault
        if self._doubts and not isinstance(value, dict) and not entry.scan and entry.parts:
            if len(self._portions) > 1 and not self._belongs(field, entry):
                return ""
            if rivals := self._rivals(field, entry):
                stated = " and ".join(map(_quoted, rivals[:2]))
                fault = f"{field.label}: you wrote {compact_json(value)}, but the text says {stated}"
                entry.conflict = f"the document also says {stated}"
            elif self._is_bare(field, entry):
                entry.conflict = "no word of the field's name or description is beside it"
            elif isinstance(value, str) and _NUMBER_FIELD.search(field.label) and not re.search(r"\d", value):
                entry.conflict = "the field asks for a number, and the value has no digit"
        if earlier and not self._succeeds(field, earlier, entry):
            return ""
        if correction := _replacement(field, entry, corrections_in(portion.index)):
            fault = f"{field.label}: you wrote {compact_json(value)}, but the text says {_quoted(correction.text)}"
        self._entries[field] = entry
        return "" if repair else fault

    def _succeeds(self, field: RowField, earlier: Entry, later: Entry) -> bool:
        """Whether a later value takes an earlier one's place. It is marked unless the document explains the change."""
        old = {part.path: part.value for part in earlier.parts if part.copied}
        changed = [part for part in later.parts if part.copied and old.get(part.path, part.value) != part.value]
        if isinstance(later.value, str) and changed and plain_text(later.value) in plain_text(str(earlier.value)):
            return False
        if changed and all(any(each.states(part) for each in self._corrections) for part in changed):
            later.conflict = ""
        elif changed and not (self._is_bare(field, earlier) and not self._is_bare(field, later)):
            later.conflict = f"an earlier page has {preview(compact_json(earlier.value), 120)}"
        return True

    def _is_bare(self, field: RowField, entry: Entry | None) -> bool:
        """Whether the value is a number or a date that has none of the field's words beside it."""
        if entry is None or (found := entry.found.get(())) is None:
            return False
        is_figure = not isinstance(entry.value, str) or bool(iso_dates(entry.value))
        return is_figure and not field.hinted_in(found.index.around(found.location))

    def _belongs(self, field: RowField, entry: Entry) -> bool:
        """Whether the field's words are near the value. A small model fills a field from any similar passage."""
        beside = [each.index.around(each.location) for each in entry.found.values()] or [entry.index.text]
        near = any(map(field.hinted_in if field.required else field.named_in, beside))
        return near or any(each.states(part) for each in self._corrections for part in entry.parts)

    def _rivals(self, field: RowField, entry: Entry | None) -> list[str]:
        """The lines that start with the field's name, if the value came from a line that lacks that name."""
        found = entry.found.get(()) if entry else None
        if entry and (not found or not entry.parts[0].copied or field.named_in(found.index.lines[found.location.line])):
            return []
        above = " ".join(found.index.around(found.location).split()) if found else ""
        lines = [line for portion in self._portions for line in _labelled_lines(field, portion.index)]
        is_text = entry is None or isinstance(entry.value, str)
        return [line for line in lines if plain_text(line) not in above and (is_text or re.search(r"\d", line))]


def _labelled_lines(field: RowField, index: TextIndex) -> list[str]:
    size = len(field.words.split())
    # A line that begins in lower case, or follows a long one that breaks off, is the middle of a sentence.
    starts = (line for above, line in pairwise(["", *index.lines]) if not _BREAKS_OFF.fullmatch(above))
    lines = dict.fromkeys(" ".join(line.split()) for line in starts)
    short = [it for it in lines if size < len(it.split()) and len(it) <= _MAX_LABELLED_CHARS and not it[0].islower()]
    named = field.named_in_each([" ".join(re.findall(r"\w+", line)[:size]) for line in short])
    return [line for line, is_named in zip(short, named, strict=True) if is_named]


def _replacement(field: RowField, entry: Entry, corrections: list[Correction]) -> Correction | None:
    """The last correction that is about the entry, if it puts one of its parts out of date."""
    parts = [part for part in entry.parts if part.copied]
    names = [part for part in parts if isinstance(part.value, str)] if field.is_list else []
    for correction in reversed(corrections):
        if field.is_list:
            own_line = entry.anchor and entry.anchor.index.lines[entry.anchor.location.line]
            if not names or not correction.index.find(names[0].value) or correction.text in (own_line or ""):
                continue
            figures = [part for part in parts if part not in names]
            if any(correction.replaces(part, named=True) for part in figures) and not any(
                map(correction.states, figures)
            ):
                return correction
        elif (named := field.named_in(correction.text)) and parts and all(map(correction.states, parts)):
            return None
        elif any(correction.replaces(part, named=named and not part.path) for part in parts):
            return correction
    return None


def _list_faults(items: ItemList) -> Iterator[str]:
    faulty, label = items.faulty(), items.field.label
    yield from (entry.misfit or _absence(items.field, entry) for entry in faulty[:_MAX_LISTED])
    if len(faulty) > _MAX_LISTED:
        yield f"{label}: {len(faulty) - _MAX_LISTED} more items have such faults"
    if lines := list(items.skipped):
        more = f" and {len(lines) - _MAX_LISTED} more" if len(lines) > _MAX_LISTED else ""
        yield f"{label}: the list has no item for {', '.join(map(_quoted, lines[:_MAX_LISTED]))}{more}"


def _absence(field: RowField, entry: Entry) -> str:
    within = f" (in {preview(compact_json(entry.value), 160)})" if isinstance(entry.value, dict) else ""
    return "\n".join(f"{field.label}: {entry.why_absent(part)}{within}" for part in entry.absent)


def _without_label(field: RowField, value: str) -> str:
    """A small model copies the words that lead up to a name, as in "the city of Leeds" for a field `city`."""
    label = re.match(r"(?:[a-z]+:? ){1,4}(?=[A-Z\d])", value)
    is_copied = all(part.copied for part in field.parts(value))
    return value[label.end() :] if label and is_copied and field.name_count(label[0])[0] else value


def _is_blank(field: RowField, entry: Entry) -> bool:
    """Whether a value such as "N/A" stands for null. It doesn't if the document or a list of choices says it."""
    if not isinstance(entry.value, str) or entry.value.strip().lower() not in _BLANKS:
        return False
    found = entry.found.get(())
    return all(part.copied for part in entry.parts) and not (
        found and field.named_in(found.index.around(found.location))
    )


def _is_ocr(entry: Entry) -> bool:
    return any(each.index.passage(each.location).ocr for each in entry.found.values())


def _quoted(text: str) -> str:
    return compact_json(preview(text, 160))
