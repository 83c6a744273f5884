"""Cuts search hits down to their best sentences, leaving every passage an exact stretch of its file."""

from collections.abc import Sequence

from chargehand.contracts.messages import Passage
from chargehand.text.sentences import Span, part_of, sentences, split_spans
from chargehand.text.terms import Term, normalize_text, stemmed
from chargehand.workspace.documents.tables import rows
from chargehand.workspace.search.chunks import Chunk
from chargehand.workspace.search.rank import Weights

_LONGEST_SENTENCE = 300
_LONGEST_ROW = 500
_MAX_PARTS = 2
_REPEAT_DISCOUNT = 0.25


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

    def fits(at: int) -> bool:
        parts = _joined(units, chosen | {at})
        if sum(end - start for start, end in parts) + (len(parts) - 1) * _overhead(hit.passage) > room:
            return False
        # Scattered scraps of prose are hard to read, and each costs a label. Rows stand on their own.
        return bool({at - 1, at + 1} & chosen) or (bool(terms[at]) and (hit.table or len(parts) <= _MAX_PARTS))

    rest = set(range(len(units))) - chosen
    best = max(rest, key=worth, default=None)
    # The reason for the hit is shown even if it runs over.
    if best is not None and chosen and seen.issuperset(terms[best]):
        best = max(filter(fits, rest), key=worth, default=None)
    while best is not None:
        rest.remove(best)
        chosen.add(best)
        seen.update(terms[best])
        best = next(filter(fits, sorted(rest, key=worth, reverse=True)), None)
    return _joined(units, chosen)


def _overhead(passage: Passage) -> int:
    """The characters of a passage's label, with the brackets and line breaks."""
    return len(passage.label) + 5


def _joined(units: list[Span], chosen: set[int]) -> list[Span]:
    spans: list[Span] = []
    for at in sorted(chosen):
        start = spans.pop()[0] if at - 1 in chosen else units[at][0]
        spans.append((start, units[at][1]))
    return spans
