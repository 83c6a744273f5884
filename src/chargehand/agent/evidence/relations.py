"""Tells whether a text has the words of a question, or states its relation in other words. It knows only English."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache

from chargehand.text.terms import normalize_text, stemmed

_BIRTH = "born birth birthplace birthday birthdate"
_DEATH = "die died dies death"
_KIN = "father mother parent son daughter child children"
_REQUIRED = {
    _BIRTH: f"{_BIRTH} b née native hail from hometown come came",
    _DEATH: f"{_DEATH} d dead kill murder assassinate execute drown pass perish succumb suicide fatal lost",
    "buried burial": "buried burial grave tomb interred cemetery rest",
    "spouse husband wife married marry": "spouse husband wife married marriage wed wedding widow consort partner",
    "father mother": f"{_KIN} born dad mum mom heir",
    "brother sister sibling": "brother sister sibling twin son daughter",
}
"""Words that ask for a relation, and the words that can state it.

A small model takes any place or date near a person's name for these, and they have few enough wordings to list.
"""
_EQUIVALENTS = (
    *_REQUIRED,
    _KIN,
    "lead led leader head headed",
    "write wrote written writer author",
    "sing sang sung singer perform record",
    "founder founded establish formed",
    "win won winner receive award",
    "begin began begun start",
    "build built",
    "make made maker",
    "hold held",
    "run ran",
    "sell sold",
    "buy bought",
    "teach taught",
    "actor actress play star portray",
    "nationality citizenship citizen",
    "study studied attend graduate educated",
)
_LIFESPAN = re.compile(r"\(([^()]*\d{3,4}[^()]*?)(?:[\u2013\u2014]| -+ |(?<=\d{4})-)([^()]*\d{3,4}[^()]*)\)")
_EVENT = re.compile(r"\b(?:(born)|died)\b", re.IGNORECASE)
_ENGLISH = re.compile(r"\b(?:the|is|was|were|of|and|has|had|at|he|she|to|with|for|[a-z]{3,}(?:s|ed) in)\b")


def lacking(terms: Iterable[str], text: str) -> set[str]:
    """The stems for which the text has no word, in any form."""
    stems = _stems(text) | (_stems(f"{_BIRTH} {_DEATH}") if _LIFESPAN.search(text) else frozenset())
    return {term for term in terms if " " not in term and stems.isdisjoint(_forms(term))}


def relations_in(terms: Iterable[str]) -> set[str]:
    """The stems that ask for a birth, a death or a relative."""
    return set(terms) & _stems(" ".join(_REQUIRED))


def states_relations(terms: set[str], evidence: str, answer: str = "") -> bool:
    """Whether the evidence has each birth, death or relative that the stems ask for. Other languages pass."""
    if not terms:
        return True
    asked = [words for words in _REQUIRED if terms & _stems(words)]
    event = _event_of(answer, evidence)
    if event and asked in ([_BIRTH], [_DEATH]):
        return [event] == asked
    if not _ENGLISH.search(evidence):
        return True
    dated = (_BIRTH, _DEATH) if _LIFESPAN.search(evidence) and (event or not answer or len(asked) > 1) else ()
    return all(words in dated or _stems(evidence) & _stems(_REQUIRED[words]) for words in asked)


def _event_of(answer: str, evidence: str) -> str:
    """The words for a birth or a death, if the evidence gives the answer for one of them and not for the other."""
    events = set()
    for line in evidence.splitlines() if answer else ():
        for place in re.finditer(re.escape(answer.strip(". ")), line):
            span = next((each for each in _LIFESPAN.finditer(line) if each.start() < place.start() < each.end()), None)
            before = list(_EVENT.finditer(line, 0, place.start()))
            if span:
                events.add(_BIRTH if place.start() < span.end(1) else _DEATH)
            elif len({each[1] is None for each in _EVENT.finditer(line)}) > 1 and before:
                events.add(_BIRTH if before[-1][1] else _DEATH)
    return events.pop() if len(events) == 1 else ""


@lru_cache(maxsize=1024)
def _stems(text: str) -> frozenset[str]:
    """The stemmer leaves "director" apart from "directed", so such a word also counts without its ending."""
    stems = stemmed([normalize_text(text)])[0].split()
    return frozenset((*stems, *map(_without_agent, stems)))


def _without_agent(stem: str) -> str:
    return re.sub(r"(?<=\w{3})(?<!th)(?<!ist)[eo]r$", "", stem)


def _forms(term: str) -> set[str]:
    return {term, _without_agent(term)}.union(*(group for group in _groups() if term in group))


@cache
def _groups() -> list[frozenset[str]]:
    return [_stems(each) for each in _EQUIVALENTS]
