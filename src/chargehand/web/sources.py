"""A citation in its source, as tools showed that to the worker. It reads the journal, and never a file."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.messages import Message, Passage
from chargehand.contracts.values import Value, digest
from chargehand.steps.evidence import plain, stored
from chargehand.web.texts import shown
from chargehand.web.watched import Watched

AROUND = 12_000
"""Characters of a source that are shown on each side of the quote."""
MOST_CITATIONS = 2000


def citations(passages: Sequence[Passage]) -> list[dict[str, str]]:
    return [{"id": _id(each), "label": each.label, "text": shown(each.text, 600)} for each in passages[:MOST_CITATIONS]]


class Sources:
    """Of a run as it stands now."""

    def __init__(self, run: Watched) -> None:
        self._run = run
        self._cited: dict[str, tuple[Passage, list[str]]] = {}
        read: dict[Value, list[Passage]] = {}
        leaves = [task for task in run.state.tasks.values() if task.leaf]
        for task in (*leaves, run.state.root):
            if task.outcome is not None and (evidence := task.outcome.evidence):
                if evidence not in read:
                    read[evidence] = stored(run.journal.values, evidence)
                for passage in read[evidence]:
                    self._cited.setdefault(_id(passage), (passage, []))[1].append(task.id)

    def __contains__(self, id: str) -> bool:
        return id in self._cited

    def of(self, id: str) -> dict[str, Any]:
        if id not in self:
            raise ConfigError(f'Run "{self._run.journal.id}" has no such citation.')
        quote, tasks = self._cited[id]
        heading = {"label": quote.label, "source": quote.source, "quote": shown(quote.text)}
        for task in tasks:
            seen = [each for each in dict.fromkeys(self._shown_to(task)) if each.source == quote.source]
            for passage in sorted(seen, key=lambda each: -len(each.text)):
                if place := _place(quote, passage):
                    return heading | {"task": task, "blocks": _blocks(passage, place, seen)}
        return heading | {"task": tasks[0], "blocks": []}

    def _shown_to(self, task: str) -> Iterator[Passage]:
        for _, _, event in self._run.records.get(task, ()):
            refs = [event.result] if isinstance(event, e.ToolReturned | e.ToolAnswered) else []
            refs += [entry.message for entry in event.entries] if isinstance(event, e.Briefed) else []
            for ref in filter(None, refs):
                yield from self._run.journal.values.typed(ref, Message).passages


def _id(passage: Passage) -> str:
    return digest(passage.source, passage.text, passage.line, passage.page)[:12]


def _place(quote: Passage, passage: Passage) -> tuple[int, int] | None:
    """Forgives what the check of quotes does. Where the same words stand twice, the line tells which is meant."""
    wanted = "".join(map(_bare, quote.text)).strip("'")
    if quote.page != passage.page or not wanted:
        return None
    letters = list(map(_bare, passage.text))
    text = "".join(letters)
    origins = [index for index, each in enumerate(letters) for _ in each] if wanted in text else []
    lead = quote.text[: len(quote.text) - len(quote.text.lstrip())].count("\n")
    for match in re.finditer(re.escape(wanted), text):
        start, end = origins[match.start()], origins[match.end() - 1] + 1
        if quote.line is None or passage.line is None:
            return start, end
        if passage.line + passage.text.count("\n", 0, start) in (quote.line, quote.line + lead):
            return start, end
    return None


@lru_cache(4096)
def _bare(letter: str) -> str:
    return unicodedata.normalize("NFKD", plain(letter)).replace(" ", "")


def _blocks(home: Passage, place: tuple[int, int], seen: list[Passage]) -> list[dict[str, Any]]:
    """The passage with the quote, between the nearest others of the same source that don't overlap it."""
    start, end = place
    cut = max(0, start - AROUND)
    line = None if home.line is None else home.line + home.text.count("\n", 0, cut)
    parts = [home.text[cut:start], shown(home.text[start:end]), home.text[end : end + AROUND]]
    placed = sorted((each for each in seen if each.line or each.page), key=_extent)
    before = _beside(home, [each for each in reversed(placed) if _extent(each) < _extent(home)], AROUND - start)
    after = _beside(home, [each for each in placed if _extent(each) > _extent(home)], AROUND + end - len(home.text))
    return [*reversed(before), {"line": line, "page": home.page, "parts": parts}, *after]


def _beside(last: Passage, others: list[Passage], room: int) -> list[dict[str, Any]]:
    blocks = []
    for each in others:
        earlier, later = sorted((_extent(each), _extent(last)))
        if earlier[1] < later[0]:
            if (room := room - len(each.text)) < 0:
                break
            blocks.append({"line": each.line, "page": each.page, "parts": [each.text]})
            last = each
    return blocks


def _extent(passage: Passage) -> tuple[int, int]:
    """Its first and last page, or else line."""
    if passage.page is not None:
        return passage.page, passage.page
    return passage.line or 0, (passage.line or 0) + passage.text.rstrip("\n").count("\n")
