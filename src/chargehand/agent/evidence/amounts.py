"""Checks the numbers in an answer by value, so that one may be reworded, rounded or worked out from others."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import combinations, product
from typing import NamedTuple

from chargehand.agent.evidence.notation import dates_in, numbers_in

_MAX_OPERANDS = 8
"""Among more numbers than this, some sum or ratio would match a wrong figure by chance."""
_MAX_OPERANDS_BELOW_100 = 4
_MAX_DIGITS = 28
_SCALES = {"mn": 6, "mio": 6, "mrd": 9, "b": 9, "tn": 12, "trillion": 12, "万": 4, "亿": 8, "億": 8}
"""Those that `numbers_in` doesn't read."""
_SCALE = re.compile(rf" ?({'|'.join(_SCALES)})(?![a-z])")
_UNIT = re.compile(r"[ -]?([%$£¥€\u00d7]|[^\W\d_]+)")
_CURRENCIES = frozenset("$£¥€")
_TIMES = frozenset(("time", "x", "\u00d7", "fold"))
_HEDGE = re.compile(r"(?:about|around|roughly|approx\w*\.?|nearly|almost|over|under|than|[~≈]) ?\W?$")


class Amount(NamedTuple):
    """A number as it is written."""

    start: int
    end: int
    readings: dict[Decimal, Decimal]
    """Each value that it can mean, with how far from that a value may be and still round to it."""
    unit: str
    """The currency sign before it, or else the word after it."""

    @property
    def value(self) -> Decimal:
        return max(self.readings)

    def rounds(self, value: Decimal) -> bool:
        return any(abs(value - reading) <= slack for reading, slack in self.readings.items())


class KnownAmounts:
    """The numbers in the text that a model was shown."""

    def __init__(self, text: str) -> None:
        values = {value for each in _amounts(text, spelled=True) for value in each.readings}
        # A number may also be a part of a list, a version or a date.
        parts = [*re.findall(r"\d+", text), *re.findall(r"\d+\.\d+(?=\.\d)", text)]
        parts += [str(each.value)[5:7] for each in dates_in(text.lower())]
        self._values = sorted(values.union(map(Decimal, parts)))

    def lacks(self, statement: str, quotes: Sequence[str] = (), context: str = "") -> list[str]:
        """The statement's numbers that are not known, and that one step of arithmetic does not give.

        The operands are the numbers in `quotes`, and the known ones in the statement's `context`.
        """
        amounts = _amounts(statement)
        unknown = [each for each in amounts if not self._has(each)]
        if unknown and (quotes or context):
            quoted = [each for quote in quotes for each in _operands(quote)]
            written = [each for each in _operands(context) if self._has(each)]
            unknown = [each for each in unknown if not _is_worked_out(each, quoted, written, len(quotes))]
        # "450 000" is read as one number and as two, and either will do.
        covered = {at for each in amounts if each not in unknown for at in range(each.start, each.end)}
        lower, lacking = statement.lower(), []
        for each in unknown:
            if any(lower[at].isdigit() and at not in covered for at in range(each.start, each.end)):
                lacking.append(lower[each.start : each.end])
                covered.update(range(each.start, each.end))
        return list(dict.fromkeys(lacking))

    def _has(self, amount: Amount) -> bool:
        places = (bisect_left(self._values, value - slack) for value, slack in amount.readings.items())
        return any(at < len(self._values) and amount.rounds(self._values[at]) for at in places)


def contradicts(statement: str, quotes: Sequence[str], operands: Sequence[str]) -> bool:
    """Whether a statement has another figure in the place of one that it cites: "30 days" for "10 days".

    A figure that is worked out from those in the texts `operands` is none.
    """
    said, quoted = _operands(statement), [each for quote in quotes for each in _operands(quote)]
    if not (strange := KnownAmounts("\n".join(quotes)).lacks(statement, operands, statement) if said else []):
        return False
    units = {each.unit for each in said if statement.lower()[each.start : each.end] in strange}
    for unit in (each for each in units if len(each) > 2 or not each.isalpha()):  # Not "in" or "of".
        rivals = [each for each in quoted if unit and each.unit == unit]
        if rivals and not any(own.rounds(rival.value) for own, rival in product(said, rivals)):
            return True
    return False


def is_from_another_row(cell: str, row_name: str, quote: str) -> bool:
    """Whether a quoted table has a row of this name, and has the cell's number only in other rows."""
    rows = [[each.strip() for each in line.split("|")] for line in quote.split("\n") if line.count("|") > 2]
    named = [row for row in rows if row_name in row]
    return (
        cell.isdecimal() and bool(named) and any(cell in row for row in rows) and not any(cell in row for row in named)
    )


def is_total(cell: str, column: Sequence[str]) -> bool:
    """Whether a table's cell has the sum or the mean of the cells above it."""
    values = [amounts[0].value for each in column if (amounts := _operands(each))]
    own = _operands(cell)
    total = sum(values, Decimal(0))
    return len(values) > 1 and len(own) == 1 and (own[0].rounds(total) or own[0].rounds(total / len(values)))


def _amounts(text: str, *, spelled: bool = False) -> list[Amount]:
    """The numbers in order, and of two that start together the longer first."""
    text = text.lower()
    values: dict[tuple[int, int], list[Decimal]] = {}
    for each in numbers_in(text):
        if isinstance(each.value, Decimal) and each.end - each.start <= _MAX_DIGITS:
            values.setdefault((each.start, each.end), []).append(each.value)
    found = []
    for (start, end), readings in sorted(values.items(), key=lambda each: (each[0][0], -each[0][1])):
        if not spelled and text[start].isalpha():
            continue
        if scale := _SCALE.match(text, end):
            readings += [each.scaleb(_SCALES[scale[1]]) for each in readings]
        before, after = text[max(0, start - 20) : start], _UNIT.match(text, end)
        unit = before[-1] if before[-1:] in _CURRENCIES else after[1].removesuffix("s") if after else ""
        hedged = _HEDGE.search(before) is not None
        found.append(Amount(start, end, {each: _slack(each, hedged=hedged) for each in readings}, unit))
    return found


def _slack(value: Decimal, *, hedged: bool) -> Decimal:
    """Half of the last digit. After a word such as "about", zeros at the end don't count as digits."""
    exponent = (value.normalize() if hedged else value).as_tuple().exponent
    return Decimal(5).scaleb(int(exponent) - 1)


def _operands(text: str) -> list[Amount]:
    """The numbers that can be calculated with: each once, and of a date only its year."""
    dates = {at for each in dates_in(text.lower()) for at in range(each.start, each.end)}
    kept: list[Amount] = []
    for each in _amounts(text):
        if (not kept or each.start >= kept[-1].end) and (each.start not in dates or each.end - each.start == 4):
            kept.append(each)
    return kept


def _is_worked_out(amount: Amount, quoted: list[Amount], written: list[Amount], count: int) -> bool:
    """Whether an amount is the count of the quotes, or the result of a calculation with the other amounts."""
    taken = {each.value for each in quoted}
    operands = [*quoted, *{each.value: each for each in written if each.value not in taken}.values()]
    most = _MAX_OPERANDS if amount.value >= 100 or amount.value % 1 else _MAX_OPERANDS_BELOW_100
    alike = [each for each in operands if amount.unit and each.unit == amount.unit]
    if len(operands) <= most:
        pairs = list(combinations(operands, 2))
    else:
        pairs = [*product(written, operands)] if len(written) <= _MAX_OPERANDS else []
        pairs += combinations(alike, 2) if len(alike) <= most else ()
    ratios = amount.unit in _TIMES or any(each % 1 for each in amount.readings if each < 10**_MAX_OPERANDS)
    return (count > 1 and amount.rounds(Decimal(count))) or any(
        amount.rounds(each)
        for results in (_of_pairs(pairs, ratios=ratios), *(_totals(each, most) for each in (operands, alike, written)))
        for each in results
    )


def _of_pairs(pairs: list[tuple[Amount, Amount]], *, ratios: bool) -> Iterator[Decimal]:
    for first, second in pairs:
        for one, other in product(first.readings, second.readings):
            yield from (one + other, abs(one - other), one * other)
            if "%" in (first.unit, second.unit):  # With a tax added, or a discount taken off.
                yield from (max(one, other) * (1 + min(one, other)), max(one, other) * (1 - min(one, other)))
            for part, whole in ((one, other), (other, one)) if one and other else ():
                if ratios:
                    yield from (part / whole, abs(part - whole) / whole, part / (part + whole))
                elif part > whole and (share := part / whole) == share.to_integral_value():
                    yield share


def _totals(amounts: list[Amount], most: int) -> Iterator[Decimal]:
    values = [each.value for each in amounts]
    if len(values) > 1:
        yield from (sum(values, Decimal(0)), sum(values, Decimal(0)) / len(values))
    for size in range(3, len(values)) if len(values) <= most else ():
        yield from (sum(each, Decimal(0)) for each in combinations(values, size))
