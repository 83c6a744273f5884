"""Picks the texts that share the most telling words with a question."""

import math
from collections.abc import Sequence

from chargehand.tools.folder.words import fold, parse_query, stemmed


def most_relevant(question: str, texts: Sequence[str], count: int) -> list[int]:
    """Their places, best first. A text that shares no word with the question is never picked."""
    stems = stemmed([fold(text) for text in texts]) if texts else []
    scores = [0.0] * len(texts)
    for term in parse_query(question).terms if texts else ():
        holders = [index for index, each in enumerate(stems) if term.stems in each]
        for index in holders:
            scores[index] += math.log(1 + len(texts) / len(holders))
    return sorted((index for index, score in enumerate(scores) if score), key=lambda index: -scores[index])[:count]
