"""Works out a question's answer from facts or from the answers of its steps, where that takes no judgment."""

import re
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from chargehand.agent.evidence.citations import KnownTerms
from chargehand.agent.evidence.notation import dates_in
from chargehand.agent.evidence.questions import Question, lacking
from chargehand.text.names import YEAR, mentions

_ORDER = re.compile(
    r"\b(?<!the )(?:(first|earlier|earliest|older|oldest)|later|latest|last|younger|youngest|newer|recent(?:ly)?)\b"
    r"|(?<=the )(?:(older|oldest|earlier)|younger|youngest|newer|later)\b"
)
_SIZE = re.compile(
    r"\b(?:(?:more (?=[a-z]+[^su]s\b|people\b)|larger|bigger|taller|heavier)|(fewer|smaller|shorter|lighter))"
)
"""Words whose direction is plain. "Higher" may be said of a rank, and "longer" of a founding year."""
_AMOUNT = re.compile(
    r"(?<![\w.,#-])(?<!\bin )(?<!\bsince )([1-9]\d{0,2}(?:,\d{3})+|\d+(?:\.\d\d?)?)"
    r"(?![.,]?\d|(?:st|nd|rd|th)\b) ?([^\s,.;]*)"
)
"""A number that is no year or rank, and the word after it."""
_PAIR = re.compile(r"[,:]? ([A-Z\d\"].*?),? or ([A-Z\d\"].*?) ?\?\s*")
_NAME = r"[A-Z][\w'\u2019-]*(?: (?:at |of |in )?[A-Z][\w'\u2019-]*)*"
_LEADING_PAIR = re.compile(rf"(?:Is|Was|Does|Did|Has) (?:the )?({_NAME}) or (?:the )?({_NAME}) [a-z]")
_EVENT = re.compile(r"\b(?:born|die(?=d?\b))")
_ASKS_FOR_GAP = re.compile(r"\b[Hh]ow (?:many|much) .*\b(?:than|after|before|between|apart)\b|\bdifference\b")
_INTEGER = re.compile(r"\d+(?:,\d{3})*")
_ASKS_FOR_DATE = re.compile(r"^when |\b(?:what|which)(?: is the| was the)? (?:date|birthday)\b", re.IGNORECASE)


class Step(NamedTuple):
    question: str
    answer: str
    after: Sequence[str]
    """The ids of the steps whose answers it used."""


def conclusion(question: Question, steps: Mapping[str, Step]) -> str:
    """The end of a single chain of steps, or the one of two things that dates or amounts pick. Otherwise nothing."""
    used = {id for step in steps.values() for id in step.after}
    ends = [step for id, step in steps.items() if id not in used]
    if len(ends) == 1:
        earlier = "\n".join(step.question for step in steps.values() if step is not ends[0])
        return ends[0].answer if _asks_the_rest(question, ends[0].question, earlier) else ""
    dated = {}
    for step in ends:
        asked = "\n".join([step.question, *(steps[id].question for id in step.after if id in steps)])
        about = [each for each in _alternatives(question) if mentions(asked, _bare(each), whole=True)]
        if len(about) == 1 and _has_event(question, asked) and (step.after or not question.is_indirect):
            dated[about[0]] = step.answer
    return _choice(question, dated) if len(ends) == 2 else ""


def corrected(question: Question, answer: str, facts: str) -> str:
    """The answer as the model's own facts have it. A small model notes figures better than it orders them."""
    if _ASKS_FOR_DATE.search(question.text) and YEAR.fullmatch(answer):
        dates = {facts[each.start : each.end] for each in dates_in(facts.lower()) if str(each.value)[:4] == answer}
        return dates.pop() if len(dates) == 1 else answer
    places = sorted((_span(facts, _bare(each)), each) for each in _alternatives(question))
    chosen = [each for _, each in places if mentions(answer, _bare(each))]
    if len(chosen) != 1 or places[0][0][0] < 0 or not _has_event(question, facts):
        return answer
    (first_at, first), (second_at, second) = places
    right = _choice(question, {first: facts[first_at[1] : second_at[0]], second: facts[second_at[1] :]})
    return right if right and right != chosen[0] else answer


def is_difference(question: Question, answer: str, facts: str, known: KnownTerms) -> bool:
    """Whether a gap is asked for, and the answer's one number is that between two known numbers of the facts."""
    given = [int(each.replace(",", "")) for each in _INTEGER.findall(answer)]
    noted = {int(each.replace(",", "")) for each in _INTEGER.findall(facts) if not known.lacks(each)}
    gaps = ([abs(first - second)] for first, second in combinations(noted, 2))
    return bool(_ASKS_FOR_GAP.search(question.text)) and given in gaps


def _asks_the_rest(question: Question, last: str, earlier: str) -> bool:
    """Whether the last step asks for what the question does, and takes up a word that the earlier steps left."""
    if question.is_yes_or_no or question.asks_of_several:
        return False
    if question.kinds:
        return not lacking(question.kinds, last)
    left = lacking(question.terms, earlier)
    return lacking(left, last) != left


def _has_event(question: Question, text: str) -> bool:
    return all(event in text for event in _EVENT.findall(question.text))


def _span(text: str, name: str) -> tuple[int, int]:
    """Where a text has a name, perhaps with a middle name or two. It starts at -1 if nowhere."""
    words = (f"(?i:{re.escape(word)})" for word in name.split())
    found = re.search(r"(?: [A-Z]\w*\.?){0,2}? ".join(words), text)
    return found.span() if found else (-1, -1)


def _choice(question: Question, noted: Mapping[str, str]) -> str:
    return _by_date(question, noted) if _order(question) else _by_amount(question, noted)


def _by_amount(question: Question, noted: Mapping[str, str]) -> str:
    """The larger or smaller of two things, if each has one amount and both have the same unit."""
    found = {name: _AMOUNT.findall(text) for name, text in noted.items()}
    if len(found) != 2 or not (size := _size(question)) or any(len(each) != 1 for each in found.values()):
        return ""
    (low, unit, smaller), (high, other_unit, larger) = sorted(
        (float(number.replace(",", "")), unit, name) for name, [(number, unit)] in found.items()
    )
    is_year = not unit and any(YEAR.fullmatch(number) for [(number, _)] in found.values())
    if unit != other_unit or low == high or is_year:
        return ""
    return smaller if size[1] else larger


def _size(question: Question) -> re.Match[str] | None:
    """The question's only word for an order in size."""
    found = list(_SIZE.finditer(question.text))
    return found[0] if len(found) == 1 and question.text.count(" or ") == 1 else None


def _by_date(question: Question, dated: Mapping[str, str]) -> str:
    """The one of two things that the question's order picks, if all of its dates lie to one side of the other's."""
    if len(dated) != 2 or not (order := _order(question)):
        return ""
    years = {name: YEAR.findall(text) for name, text in dated.items()}
    days = {name: [str(each.value) for each in dates_in(text.lower())] for name, text in dated.items()}
    dates = days if all(len(days[name]) == len(years[name]) for name in dated) else years
    earlier, later = sorted(dates, key=lambda name: sorted(dates[name]))
    if not dates[earlier] or max(dates[earlier]) >= min(dates[later]):
        return ""
    return earlier if any(order.groups()) else later


def _order(question: Question) -> re.Match[str] | None:
    """The question's only word for an order in time."""
    found = list(_ORDER.finditer(question.text))
    return found[0] if len(found) == 1 else None


def _alternatives(question: Question) -> list[str]:
    """The two things that a question puts in order: those that it ends with, as in "A or B?", or its only two names."""
    if question.is_yes_or_no or not (order := _order(question) or _size(question)):
        return []
    pair = question.text.count(" or ") == 1 and _PAIR.fullmatch(question.text, order.end())
    pair = pair or _LEADING_PAIR.match(question.text)
    names = list(pair.groups()) if pair else question.names
    return names if len(set(names)) == 2 and re.search(r" (?:or|and) ", question.text) else []


def _bare(name: str) -> str:
    return re.sub(r" \(.*\)$", "", name).strip('"')
