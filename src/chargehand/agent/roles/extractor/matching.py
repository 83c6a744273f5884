"""Matches a value's parts to the text, and a list's items to the lines that they were read from."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from chargehand.agent.evidence.values import TextIndex, ValueLocation
from chargehand.agent.roles.extractor.fields import FieldPart, Path, RowField, with_part
from chargehand.agent.templates import compact_json, preview
from chargehand.contracts.messages import Passage

_MAX_CANDIDATES = 200
"""How many locations of a part are tried as its item's own."""
_SUM = re.compile(
    r"^[\W\d]*(?:(?:grand|invoice|order|net|gross|page|opening|closing|previous|new) )?"
    r"(?:sub ?-?total|sous-total|totale?|totaal|balance|amount (?:due|payable|paid)|to pay|(?:carried|brought) forward"
    r"|\w*summe|gesamt\w*|\w*betrag|net(?:to)?|brutto|übertrag)\b"
    r"(?:[\W\d]+|\b(?:due|amount|to|pay|payable|for|of|this|page|now|before|after|carried|brought|forward"
    r"|[ei][xn]cl\w*|in|ex|inc|net\w*|gross|brutto|vat|tax|gst|ht|ttc|cr|dr|usd|eur|gbp|chf|cad|aud)\b)*+$"
)


@dataclass(frozen=True)
class Found:
    """A value's location, and the text that it is in."""

    index: TextIndex
    location: ValueLocation


@dataclass
class Entry:
    """A field's value, or one item of a list, with what is known of its parts."""

    value: Any
    parts: list[FieldPart]
    index: TextIndex
    """The text that the value was read from."""
    found: dict[Path, Found] = field(default_factory=dict)
    anchor: Found | None = None
    """The part that fixes an item's place in the text."""
    misfit: str = ""
    """Why the value doesn't fit its schema."""
    conflict: str = ""
    """What else the document says of the value."""
    scan: Passage | None = None
    """The picture that the model was shown, so that a part may be right without being in any text."""

    @property
    def absent(self) -> list[FieldPart]:
        return [part for part in self.parts if part.copied and part.path not in self.found]

    def has_other_sign(self, part: FieldPart) -> bool:
        """Whether an absent number is in the text with the opposite sign: for an item, on the item's own line."""
        if isinstance(part.value, str):
            return False
        opposite = self.index.find(-part.value)
        return any(self.anchor is None or each.line == self.anchor.location.line for each in opposite)

    def why_absent(self, part: FieldPart) -> str:
        value = preview(compact_json(part.value), 200)
        if self.has_other_sign(part):
            return f"{value} has the wrong sign, since the text has {compact_json(-part.value)}"
        return f"{value} is not in the text{' for this item' if locations_of(part, self.index) else ''}"

    def correct_signs(self) -> bool:
        """Makes each number negative that the text has only as a credit. Returns whether there was any."""
        credits = [part for part in self.absent if self.has_other_sign(part) and part.value > 0]
        for part in credits:
            self.value = with_part(self.value, part.path, -part.value)
            self.parts[self.parts.index(part)] = part._replace(value=-part.value)
        return bool(credits)


def locations_of(part: FieldPart, index: TextIndex) -> list[ValueLocation]:
    return [] if isinstance(part.value, bool) else index.find(part.value, signed=not part.unsigned)


def match_value(row_field: RowField, entry: Entry, indexes: Sequence[TextIndex]) -> None:
    """Locates each part in the first text that has it, at the first location with most of the field's words nearby."""
    for part in entry.parts:
        for index in indexes:
            if locations := locations_of(part, index)[:_MAX_CANDIDATES]:
                ranks = [row_field.name_count(index.around(each)) for each in locations] if locations[1:] else [(0, 0)]
                entry.found[part.path] = Found(index, locations[ranks.index(max(ranks))])
                break


def match_items(entries: Sequence[Entry], index: TextIndex) -> None:
    """Gives each item a place of its own in the text, and looks for its other parts beside that place.

    So a line that the document repeats backs as many items, and no item is backed by another item's amount.
    """
    taken: set[int] = set()
    for entry in entries:
        entry.found, entry.anchor = {}, None
    # Items that are whole on one line choose first, so that a misread item can't take the line of a sound one.
    for whole in (True, False):
        cursor = 0
        for entry in entries:
            wanted = sum(part.copied for part in entry.parts) * whole
            if not entry.anchor and len(best := _best_line(entry, index, taken, cursor)) >= max(1, wanted):
                entry.found = {path: Found(index, location) for path, location in best.items()}
                entry.anchor = next(iter(entry.found.values()))
                taken.update(location.start for location in best.values())
            cursor = entry.anchor.location.start if entry.anchor else cursor
    lines = sorted({entry.anchor.location.line for entry in entries if entry.anchor})
    for entry in entries:
        if entry.anchor:
            _match_nearby(entry, entry.anchor, lines, taken)


def is_sum(line: str) -> bool:
    """Whether a line, in lower case, states a total and nothing else."""
    return bool(_SUM.search(line) and re.search(r"\d", line))


def _best_line(entry: Entry, index: TextIndex, taken: set[int], cursor: int) -> dict[Path, ValueLocation]:
    """The free locations of the item's parts on the line that has most of them. The anchor comes first."""
    parts = [part for part in entry.parts if part.copied] or entry.parts
    located = [(part, locations) for part in parts if (locations := locations_of(part, index))]
    # A name tells items apart better than a number does, and a rare name better than a common one.
    located.sort(key=lambda each: (not isinstance(each[0].value, str), len(each[1])))
    names = [part for part in parts if isinstance(part.value, str)]
    best: dict[Path, ValueLocation] = {}
    for part, locations in located[:2]:
        if best and names and not isinstance(part.value, str):
            break
        at = bisect_left(locations, cursor, key=lambda each: each.start)
        onward = (locations[position] for position in chain(range(at, len(locations)), range(at)))
        for anchor in islice((each for each in onward if each.start not in taken), _MAX_CANDIDATES):
            line = {part.path: anchor}
            for other, others in located:
                if other is not part and (beside := _free_on_line(others, anchor, taken, line)):
                    line[other.path] = beside
            if len(line) == len(located):
                return line
            best = line if len(line) > len(best) else best
    return best


def _free_on_line(
    locations: Sequence[ValueLocation], anchor: ValueLocation, taken: set[int], own: dict[Path, ValueLocation]
) -> ValueLocation | None:
    """A location on the anchor's line that no part has taken: the next after the anchor, or else the one before it."""
    at, starts = bisect_left(locations, anchor.start, key=lambda each: each.start), {e.start for e in own.values()}
    near = (*locations[at : at + len(own) + 1], *reversed(locations[max(0, at - len(own)) : at]))
    free = (each for each in near if each.start not in taken and each.start not in starts)
    return next((each for each in free if each.line == anchor.line), None)


def _match_nearby(entry: Entry, anchor: Found, item_lines: list[int], taken: set[int]) -> None:
    """Finds the parts that are not on an item's own line: on the lines up to the next item, or back to the last."""
    index, line = anchor.index, anchor.location.line
    at = bisect_left(item_lines, line)
    above = item_lines[at - 1] if at else -1
    below = item_lines[at + 1] if at + 1 < len(item_lines) else len(index.lines)
    for part in entry.parts:
        if part.path in entry.found:
            continue
        locations = locations_of(part, index)
        for each in _nearby(locations, line, above, below):
            if each.line == line or (each.start not in taken and not is_sum(index.plain[each.line])):
                entry.found[part.path] = Found(index, each)
                taken.update([] if isinstance(part.value, str) else [each.start])
                break
        else:
            # A heading, or a date that is written once for several rows, applies to the items under it.
            before = bisect_left(locations, line, key=lambda each: each.line)
            shared = isinstance(part.value, str) and len(entry.found) > 1
            if locations and (shared or not part.copied):
                entry.found[part.path] = Found(index, locations[max(0, before - 1)])


def _nearby(locations: Sequence[ValueLocation], line: int, above: int, below: int) -> Iterator[ValueLocation]:
    first, at, after = (bisect_left(locations, each, key=lambda each: each.line) for each in (above + 1, line, below))
    return (locations[position] for position in chain(range(at, after), range(at - 1, first - 1, -1)))
