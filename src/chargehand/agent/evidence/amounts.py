"""Checks the numbers in an answer by value, so that one may be reworded, rounded or worked out from others."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import date
from decimal import Decimal
from itertools import chain, combinations, product
from typing import NamedTuple

from chargehand.agent.evidence.notation import dates_in, numbers_in

_MAX_OPERANDS = 8
"""Among more numbers than this, some sum or ratio would match a wrong figure by chance."""
_MAX_OPERANDS_BELOW_100 = 4
_MAX_DIGITS = 28
_SCALES = {
    3: r"tausend|mille|mil\b|tys\b|тыс",
    4: "[万萬만]",
    5: "lakh",
    6: r"mn\b|mio\b|mln\b|mil+i?[oó]n|milh[ãõ]|miljo|млн|миллион",
    7: "crore",
    8: "[亿億억]",
    9: r"b\b|mrd\b|md\b|mld\b|mil+[ij]ard|bilh[ãõ]|mil millones|млрд|миллиард",
    12: r"tn\b|trillion|兆",
}
"""The words for each power of ten that `numbers_in` doesn't read."""
_PER_YEAR = {"hour": 8760, "day": 365, "week": 52, "month": 12, "quarter": 4, "year": 1}
_PERIOD = re.compile(rf"\b({'|'.join(_PER_YEAR)}|annu|daily)")
_UNIT = re.compile(r"[ -]?([%$£¥€\u00d7](?!\d)|[^\W\d_]+)")
_CURRENCIES = frozenset("$£¥€")
_DIMENSIONS = frozenset(("%", *_CURRENCIES, *_PER_YEAR))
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

    @property
    def dimension(self) -> str:
        """The unit, if it is one that can't be another word for a different unit."""
        return self.unit if self.unit in _DIMENSIONS else ""

    def rounds(self, value: Decimal) -> bool:
        return any(abs(value - reading) <= slack for reading, slack in self.readings.items())


class KnownAmounts:
    """The numbers in the text that a model was shown."""

    def __init__(self, text: str) -> None:
        text, amounts = text.lower(), _amounts(text, spelled=True)
        measured = {each.start for each in amounts if each.dimension}
        # A number may also be a part of a list, a version or a date.
        parts = [each[0] for each in re.finditer(r"\d+", text) if each.start() not in measured]
        parts += [*re.findall(r"\d+\.\d+(?=\.\d)", text), *(str(each.value)[5:7] for each in dates_in(text))]
        values = {"": set(map(Decimal, parts))}
        for each in amounts:
            values.setdefault(each.dimension, set()).update(each.readings)
        self._values = {dimension: sorted(each) for dimension, each in values.items()}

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
            converted = _conversions(statement, quotes, quoted) if unknown and len(quoted) <= _MAX_OPERANDS else []
            unknown = [each for each in unknown if not any(map(each.rounds, converted))]
        # "450 000" is read as one number and as two, and either will do.
        covered = {at for each in amounts if each not in unknown for at in range(each.start, each.end)}
        lower, lacking = statement.lower(), []
        for each in unknown:
            if any(lower[at].isdigit() and at not in covered for at in range(each.start, each.end)):
                lacking.append(lower[each.start : each.end])
                covered.update(range(each.start, each.end))
        return list(dict.fromkeys(lacking))

    def _has(self, amount: Amount) -> bool:
        for dimension in (amount.dimension, "") if amount.dimension else self._values:
            values = self._values.get(dimension, [])
            places = (bisect_left(values, value - slack) for value, slack in amount.readings.items())
            if any(at < len(values) and amount.rounds(values[at]) for at in places):
                return True
        return False


def contradicts(statement: str, quotes: Sequence[str], operands: Sequence[str], goal: str) -> bool:
    """Whether a statement has another figure in the place of one that it cites: "30 days" for "10 days".

    A figure that is worked out from those in the texts `operands` is none.
    """
    if len(quotes) == 1 and _days(quotes) and (days := _days([statement])) and days.isdisjoint(_days([goal, *quotes])):
        return True
    quotes = [goal, *quotes]
    said, quoted = _operands(statement), [each for quote in quotes for each in _operands(quote)]
    if not (strange := KnownAmounts("\n".join(quotes)).lacks(statement, operands, statement) if said else []):
        return False
    units = {each.unit for each in said if statement.lower()[each.start : each.end] in strange}
    for unit in (each for each in units if len(each) > 2 or not each.isalpha()):  # Not "in" or "of".
        rivals = [each for each in quoted if unit and each.unit == unit]
        if rivals and not any(own.rounds(rival.value) for own, rival in product(said, rivals)):
            return True
    return False


def is_from_another_row(statement: str, subject: str, quote: str) -> bool:
    """Whether `subject` names a row of a quoted table, and the statement has numbers only from other rows."""
    rows = [[each.strip() for each in line.split("|")[1:-1]] for line in quote.split("\n") if line.count("|") > 2]
    rows = [row for row in rows if row[0] and any(each.isdecimal() for each in row[1:])]
    named = [row for row in rows if re.search(rf"(?<!\w){re.escape(row[0])}(?!\w)", subject)]
    if len({row[0] for row in named}) != 1:
        return False
    said = {statement[each.start : each.end] for each in _operands(statement) if not each.dimension}
    return all(said.isdisjoint(row[1:]) for row in named) and any(said.intersection(row[1:]) for row in rows)


def is_share(cell: str, part: str, column: Sequence[str]) -> bool:
    """Whether a table's cell has `part` as a percentage of its column, whose last row may be the total."""
    own, parts = _operands(cell), _operands(part)
    values = [amounts[0].value for each in column if (amounts := _operands(each))]
    wholes = (sum(values), sum(values[:-1])) if len(own) == 1 and own[0].unit == "%" and parts else ()
    return any(whole and own[0].rounds(100 * parts[0].value / whole) for whole in wholes)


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
        following = text[end : end + 16].removeprefix(" ")
        powers = [power for power, words in _SCALES.items() if re.match(words, following)]
        readings += [each.scaleb(power) for each in readings for power in powers]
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
    whole = sum(each.value for each in quoted)
    has_shares = amount.unit == "%" and whole and 2 < count == len(quoted) <= most
    shares = [100 * each.value / whole for each in quoted] if has_shares else []
    totals = chain.from_iterable(_totals(each, most) for each in (operands, alike, written))
    counts = [Decimal(count)] if count > 1 else []
    return any(map(amount.rounds, chain(counts, shares, _of_pairs(pairs, ratios=ratios), totals)))


def _conversions(statement: str, quotes: Sequence[str], quoted: list[Amount]) -> list[Decimal]:
    """The quoted amounts for another period that the statement names, and the time between the quoted dates."""
    said, given = _periods(statement), _periods(" ".join(quotes))
    factors = [
        Decimal(one) / other for new, old in product(said - given, given) for one, other in ((new, old), (old, new))
    ]
    factors += [each.value for each in _amounts(statement, spelled=True) if each.unit in _PER_YEAR and each.value > 1]
    days = [Decimal(abs((one - other).days)) for one, other in combinations(sorted(_days(quotes))[:_MAX_OPERANDS], 2)]
    return [
        *(value * factor for each in quoted for value in each.readings for factor in factors),
        *(each * period / _PER_YEAR["day"] for each in days for period in said),
    ]


def _periods(text: str) -> set[int]:
    """How often in a year each period comes that the text names."""
    return {_PER_YEAR[{"annu": "year", "daily": "day"}.get(each, each)] for each in _PERIOD.findall(text.lower())}


def _days(texts: Sequence[str]) -> set[date]:
    return {date.fromisoformat(str(each.value)) for text in texts for each in dates_in(text.lower())}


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
