"""Works out a question's answer from the answers of its steps, where that takes no judgment."""

import calendar
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from chargehand.agent.evidence.names import YEAR, mentions
from chargehand.agent.evidence.questions import Question
from chargehand.agent.evidence.relations import lacking

_ORDER = re.compile(
    r"\b(?:(first|earlier|earliest|older|oldest)|later|latest|last|younger|youngest|newer|recent(?:ly)?)\b"
)
_YEAR = re.compile(rf"\b(?:{YEAR.pattern})\b")
_NAME = r"[A-Z][\w.'-]*(?: [A-Z][\w.'-]*)*"
_MONTHS = calendar.month_name[1:]


class Step(NamedTuple):
    question: str
    answer: str
    after: Sequence[str]
    """The ids of the steps whose answers it used."""


def conclusion(question: Question, steps: Mapping[str, Step]) -> str:
    """The end of a single chain of steps, or the earlier or later of two dated things. Otherwise nothing."""
    used = {id for step in steps.values() for id in step.after}
    ends = [step for id, step in steps.items() if id not in used]
    if len(ends) == 1:
        return ends[0].answer if question.asks_the_same(Question(ends[0].question)) else ""
    dated, alternatives, events = {}, _alternatives(question), _events(question)
    for step in ends:
        asked = [step.question, *(steps[id].question for id in step.after if id in steps)]
        about = [each for each in alternatives if mentions("\n".join(asked), _bare(each), whole=True)]
        # The steps must date the event that the question compares. An age is a date of birth or of founding.
        if len(about) == 1 and len(asked) > question.depth and not lacking(events, "\n".join(asked)):
            dated[about[0]] = step.answer
    return _by_date(question, dated) if len(ends) == 2 else ""


def dated_choice(question: Question, facts: str) -> str:
    """The earlier or later of two things, if the facts give each of them one year after its name."""
    places = sorted((_span(facts, _bare(each)), each) for each in _alternatives(question))
    if not places or places[0][0][0] < 0 or question.depth or lacking(question.relations, facts):
        return ""
    (first_at, first), (second_at, second) = places
    said = {first: facts[first_at[1] : second_at[0]], second: facts[second_at[1] :]}
    return _by_date(question, said)


def _span(text: str, name: str) -> tuple[int, int]:
    """Where a text has a name, perhaps with a middle name or two. It starts at -1 if nowhere."""
    words = (f"(?i:{re.escape(word)})" for word in name.split())
    found = re.search(r"(?: [A-Z]\w*\.?){0,2}? ".join(words), text)
    return found.span() if found else (-1, -1)


def _by_date(question: Question, dated: Mapping[str, str]) -> str:
    dates = {name: _date_in(text) for name, text in dated.items()}
    known = min(map(len, dates.values()), default=0)
    if len({date[:known] for date in dates.values()}) != 2 or not (order := _order(question)):
        return ""
    return (min if order[1] else max)(dates, key=lambda name: dates[name][:known])


def _order(question: Question) -> re.Match[str] | None:
    """The question's only word for an order in time."""
    found = list(_ORDER.finditer(question.text))
    return found[0] if len(found) == 1 and not re.search(r"\bthe first [a-z]", question.text) else None


def _alternatives(question: Question) -> list[str]:
    """The two things of a question that ends in "A or B?" or in its word for the order, as it writes them."""
    order = _order(question)
    pair = order and re.fullmatch(
        r"[,:]? ([A-Z\d\"].*?),? or ([A-Z\d\"].*?) ?\?", question.text[order.end() :].rstrip()
    )
    if order and not question.text[order.end() :].strip(" ?"):
        pair = re.search(rf"(?<= )({_NAME}),? or ({_NAME}) ", question.text)
    return list(pair.groups()) if pair and question.text.count(" or ") == 1 and pair[1] != pair[2] else []


def _events(question: Question) -> set[str]:
    """The stem of the verb that the order applies to, as in "died first"."""
    order = _order(question)
    before = question.text[: order.start()].removesuffix("more ").removesuffix("most ") if order else ""
    verb = re.search(r"\b(?:[a-z]+ed|born|built) $", before)
    return Question(verb[0]).terms if verb else set()


def _bare(name: str) -> str:
    return re.sub(r" \(.*\)$", "", name).strip('"')


def _date_in(text: str) -> tuple[int, ...]:
    """The year, month and day, as far as the text gives them. Empty unless it has exactly one year."""
    if len(years := _YEAR.findall(text)) != 1:
        return ()
    months = [at for at, month in enumerate(_MONTHS, 1) if re.search(rf"\b{month}\b", text)]
    days = re.findall(r"\b(\d\d?)(?:st|nd|rd|th)?\b", text)
    if len(months) != 1:
        return (int(years[0]),)
    return (int(years[0]), months[0], *map(int, days if len(days) == 1 else ()))
