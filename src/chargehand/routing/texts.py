"""The words by which a task, a goal or a worker is compared with others."""

import re
from collections.abc import Iterator
from itertools import islice

from chargehand.routing.cases import Candidate

LONGEST = 2000
MOST_VALUES = 50
MOST_PARTS = 16

_JOINT = re.compile(
    r"[.?!,;:]\s|[\n\u3002\uff1b\uff1f]|\s(?:and|then|also|plus|as well as|after that)\s", re.IGNORECASE
)


def text_of(objective: str, item: object) -> str:
    """The tasks of a fan-out differ only in their items, so an item's text comes first."""
    texts = (each[:LONGEST] for each in (*islice(_strings(item), MOST_VALUES), objective))
    return "\n".join(texts)[:LONGEST]


def parts_of(text: str) -> list[str]:
    """Its sentences and clauses, if it has several. Past `MOST_PARTS`, neighbours are taken together."""
    parts = [part.strip() for part in _JOINT.split(text[:LONGEST]) if len(part.split()) > 1 or len(part.strip()) > 11]
    size = -(-len(parts) // MOST_PARTS)
    return [" ".join(parts[at : at + size]) for at in range(0, len(parts), size)] if len(parts) > 1 else []


def about(worker: Candidate) -> list[str]:
    """What the team's author says that it does."""
    title = re.sub(r"[_.-]+", " ", worker.name)
    return [text[:LONGEST] for text in (f"{title}: {worker.description}", *worker.examples) if text.strip()]


def _strings(item: object) -> Iterator[str]:
    stack = [item]
    while stack:
        value = stack.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            stack += reversed(list(islice(value.values() if isinstance(value, dict) else value, MOST_VALUES)))
