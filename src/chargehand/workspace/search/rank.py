"""Scores the index's candidates in full, and picks a few that answer different parts of the query.

Cuts search hits down to their best sentences, leaving every passage an exact stretch of its file.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from chargehand.contracts.messages import Passage
from chargehand.text.sentences import Span, part_of, sentences, split_spans
from chargehand.text.terms import Query, Term, normalize_text, stemmed
from chargehand.workspace.documents.load import rows
from chargehand.workspace.search.index import Chunk, SearchHit, SearchIndex, name_of

_CANDIDATES = 100
_SATURATION = 0.9
_LENGTH_EFFECT = 0.5
_NAME_WEIGHT = 2.0
_HEADING_WEIGHT = 1.5
_PHRASE_WEIGHT = 0.4
_NAMED_WEIGHT = 0.5
_FOCUS_WEIGHT = 1.5
_OPENING_BONUS = 1.15
_COVERED_DISCOUNT = 0.7
_SAME_FILE_DISCOUNT = 0.85
_LINK_WEIGHT = 0.4
_WEAKEST = 0.15
Weights = dict[Term, float]
_LONGEST_SENTENCE = 300
_LONGEST_ROW = 500
_MAX_PARTS = 2
_REPEAT_DISCOUNT = 0.25


@dataclass(frozen=True)
class _Scored:
    chunk: Chunk
    body: str
    names: tuple[str, ...]
    gains: Weights
    """What each term of the query adds to the score."""


def rank(index: SearchIndex, query: Query, count: int) -> tuple[list[Chunk], Weights]:
    """The best chunks, and how rare each term is among the files in scope."""
    chunks, length = index.size()
    # FTS5's own weights count files out of scope, and are zero for any term in half of a small folder.
    found = {term: frequency for term in query.terms if (frequency := index.frequency(term))}
    weights = {term: math.log(1 + (chunks - n + 0.5) / (n + 0.5)) for term, n in found.items()}
    weights = {term: weight * (_FOCUS_WEIGHT if term.stems in query.focus else 1) for term, weight in weights.items()}
    if not weights:
        return [], {}
    candidates = index.candidates(list(weights), _CANDIDATES)
    candidates.sort(key=lambda candidate: (candidate.chunk.passage.source, candidate.position))
    stems = stemmed([normalize_text(text) for candidate in candidates for text in _fields(candidate)])
    scored = [
        _score(candidate, stems[5 * at : 5 * at + 5], query, weights, length / chunks)
        for at, candidate in enumerate(candidates)
    ]
    return _pick([item for item in scored if item.gains], count), weights


def _fields(candidate: SearchHit) -> tuple[str, str, str, str, str]:
    passage = candidate.chunk.passage
    # People leave out what a name has in brackets: "Budget (final)" is "the budget".
    stem, title = (
        re.sub(r"\(.*\)$", "", name) for name in (name_of(passage.source).rpartition("/")[2], candidate.title)
    )
    return passage.text, candidate.chunk.heading, f"{passage.source} {candidate.title}", stem, title


def _score(candidate: SearchHit, fields: list[str], query: Query, weights: Weights, usual_length: float) -> _Scored:
    """BM25 over the three fields, with more for phrases and for a file that the query names."""
    body, heading, name, *names = fields
    norm = 1 - _LENGTH_EFFECT + _LENGTH_EFFECT * len(candidate.chunk.passage.text) / usual_length
    gains: Weights = {}
    for term, weight in weights.items():
        times = body.count(term.stems) / norm
        times += _NAME_WEIGHT * (term.stems in name) + _HEADING_WEIGHT * (term.stems in heading)
        if times:
            gains[term] = weight * times * (_SATURATION + 1) / (times + _SATURATION)
    for phrase, first, second in query.pairs:
        if first in gains and second in gains and (phrase in body or phrase in heading or phrase in name):
            for term in (first, second):
                gains[term] += _PHRASE_WEIGHT * min(weights[first], weights[second])
    named = "".join(name for name in names if name in query.stems)
    for term in gains:
        gains[term] += _NAMED_WEIGHT * weights[term] * (term.stems in named)
        gains[term] *= _OPENING_BONUS if candidate.position == 0 else 1
    return _Scored(candidate.chunk, body, tuple(filter(None, names)), gains)


def _pick(scored: list[_Scored], count: int) -> list[Chunk]:
    """Takes the best in turn. Terms and files already shown count for less, and files that a hit names for more."""
    picked: list[_Scored] = []
    covered: Counter[Term] = Counter()
    shown: Counter[str] = Counter()
    top = max((sum(item.gains.values()) for item in scored), default=0)
    scored = [item for item in scored if sum(item.gains.values()) >= top * _WEAKEST]

    def worth(item: _Scored) -> float:
        source = item.chunk.passage.source
        value = sum(gain * _COVERED_DISCOUNT ** min(covered[term], 2) for term, gain in item.gains.items())
        if not shown[source]:
            linking = (hit for hit in picked[:2] if any(name in hit.body for name in item.names))
            value += _LINK_WEIGHT * max((sum(hit.gains.values()) for hit in linking), default=0)
        return value * _SAME_FILE_DISCOUNT ** shown[source]

    while scored and len(picked) < count:
        best = max(scored, key=worth)
        scored.remove(best)
        picked.append(best)
        covered.update(best.gains.keys())
        shown[best.chunk.passage.source] += 1
    return [item.chunk for item in picked]


def excerpts(hits: Sequence[Chunk], weights: Weights, budget: int) -> list[Passage]:
    """About `budget` characters of the hits, labels included. A hit that is cut in the middle gives two passages."""
    shown: list[Passage] = []
    for at, hit in enumerate(hits):
        # Earlier hits get a larger share, and also whatever the later ones are too short to use.
        later = [len(other.passage.text) + _overhead(other.passage) for other in hits[at + 1 :]]
        even = budget / (len(later) + 1)
        share = budget - sum(min(length, even * 0.9) for length in later)
        for passage in _excerpt(hit, weights, int(share), shown):
            shown.append(passage)
            budget -= len(passage.text) + _overhead(passage)
    return shown


def _excerpt(hit: Chunk, weights: Weights, room: int, shown: list[Passage]) -> list[Passage]:
    passage, lead = hit.passage, hit.lead
    before = []
    opening = 0
    if lead and lead.label == passage.label and passage.text.startswith(lead.text):
        opening = len(lead.text)
    elif lead and hit.table and lead.text in passage.text:
        opening = passage.text.index(lead.text) + len(lead.text)
    elif lead and not any(other.source == lead.source and lead.text in other.text for other in shown):
        before = [lead]
        room -= len(lead.text) + _overhead(lead)
    room -= _overhead(passage)
    spans = [(0, len(passage.text))] if len(passage.text) <= room else _best_spans(hit, weights, room, opening)
    parts = [part_of(passage, *span) for span in spans]
    return before + [part for part in parts if part not in shown]


def _best_spans(hit: Chunk, weights: Weights, room: int, opening: int) -> list[Span]:
    text = hit.passage.text
    units = [span for row in rows(text) for span in split_spans(text, *row, _LONGEST_ROW)] if hit.table else []
    units = units or sentences(text, _LONGEST_SENTENCE)
    name, *stems = stemmed(
        [normalize_text(hit.passage.source), *(normalize_text(text[start:end]) for start, end in units)]
    )
    terms = [[term for term in weights if term.stems in unit] for unit in stems]
    chosen = {at for at, (start, _) in enumerate(units) if start < opening}
    # The file's name is in the label, so a sentence gains little by repeating it.
    seen: set[Term] = {term for term in weights if term.stems in name}.union(*(terms[at] for at in chosen))

    def worth(at: int) -> tuple[float, bool, int]:
        value = sum(weights[term] * (_REPEAT_DISCOUNT if term in seen else 1) for term in terms[at])
        return value, at - 1 in chosen, -at

    def welcome(at: int) -> bool:
        parts = _joined(units, chosen | {at})
        if sum(end - start for start, end in parts) + (len(parts) - 1) * _overhead(hit.passage) > room:
            return False
        # Scattered scraps of prose are hard to read, and each costs a label. Rows stand on their own.
        return bool({at - 1, at + 1} & chosen) or (bool(terms[at]) and (hit.table or len(parts) <= _MAX_PARTS))

    rest = set(range(len(units))) - chosen
    best = max(rest, key=worth, default=None)
    # The reason for the hit is shown even if it runs over.
    if best is not None and chosen and seen.issuperset(terms[best]):
        best = max(filter(welcome, rest), key=worth, default=None)
    while best is not None:
        rest.remove(best)
        chosen.add(best)
        seen.update(terms[best])
        best = next(filter(welcome, sorted(rest, key=worth, reverse=True)), None)
    return _joined(units, chosen)


def _overhead(passage: Passage) -> int:
    """The characters of its label, with the brackets and line breaks."""
    return len(passage.label) + 5


def _joined(units: list[Span], chosen: set[int]) -> list[Span]:
    spans: list[Span] = []
    for at in sorted(chosen):
        start = spans.pop()[0] if at - 1 in chosen else units[at][0]
        spans.append((start, units[at][1]))
    return spans
