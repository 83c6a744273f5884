"""Compares texts by the telling words that they share."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from chargehand.tools.folder.words import fold, parse_query, stemmed

LONGEST = 4000


def terms_of(text: str) -> set[str]:
    """The stems of its words that carry meaning."""
    return {" ".join(term.stems.split()) for term in parse_query(text).terms}


@lru_cache(maxsize=1024)
def _stems_of(text: str) -> frozenset[str]:
    """Pairs too, since a term of an unspaced script is two characters."""
    stems = stemmed([fold(text)])[0].split()
    return frozenset((*stems, *map(" ".join, pairwise(stems))))


class Texts:
    def __init__(self, texts: Sequence[str]) -> None:
        self._count = len(texts)
        self._holders: dict[str, list[int]] = {}
        for index, text in enumerate(texts):
            for stem in _stems_of(text[:LONGEST]):
                self._holders.setdefault(stem, []).append(index)

    def __contains__(self, term: str) -> bool:
        return term in self._holders

    def best(self, terms: set[str], count: int) -> list[int]:
        """Their places, best first. A text that has none of the terms is never among them."""
        scores: Counter[int] = Counter()
        for term in sorted(terms):
            holders = self._holders.get(term, [])
            scores.update(
                dict.fromkeys(holders[:LONGEST], round(100 * math.log(1 + self._count / max(len(holders), 1))))
            )
        return [index for index, _ in scores.most_common(count)]
