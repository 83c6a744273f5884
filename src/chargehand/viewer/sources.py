"""Shows a citation inside its source, as tools showed that to the worker. It reads the journal, and never a file."""

from collections.abc import Iterator
from typing import Any

from chargehand.agent.evidence.matching import find_quote
from chargehand.agent.evidence.quotes import load_evidence
from chargehand.contracts import events as e
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.messages import Message, Passage
from chargehand.contracts.plans import Value, digest
from chargehand.contracts.policies import qualify
from chargehand.viewer.cache import CachedRun
from chargehand.viewer.images import image_list
from chargehand.viewer.transcript import display_text

CONTEXT_CHARS = 12_000
"""Characters of a source that are shown on each side of the quote."""
TASK_SOURCE = "task "
"""Opens the source of a passage that is a task's output."""


def citation_id(passage: Passage) -> str:
    place = passage.line, passage.page, passage.part, passage.sheet, passage.column, passage.image
    return digest(passage.source, passage.text, *place)[:12]


class Sources:
    """Finds the source of each citation of a run, as the run was when this object was made."""

    def __init__(self, run: CachedRun) -> None:
        self._run = run
        self._cited: dict[str, tuple[Passage, list[str]]] = {}
        read: dict[Value, list[Passage]] = {}
        leaves = [task for task in run.state.tasks.values() if task.leaf]
        for task in (*leaves, run.state.root):
            if task.outcome is not None and (evidence := task.outcome.evidence):
                if evidence not in read:
                    read[evidence] = load_evidence(run.journal.values, evidence)
                for passage in read[evidence]:
                    self._cited.setdefault(citation_id(passage), (passage, []))[1].append(task.id)

    def __contains__(self, id: str) -> bool:
        return id in self._cited

    def cited_task(self, passage: Passage) -> str | None:
        """The task whose output the passage is. A worker knows the tasks before it by their ids within its team."""
        tasks, name = self._run.state.tasks, passage.source.removeprefix(TASK_SOURCE)
        _, holders = self._cited.get(citation_id(passage), (passage, []))
        teams = [tasks[id].team or "" for id in holders[:1] if tasks[id].role == "work"]
        ids = (*(qualify(team, name) for team in teams), name)
        return next((id for id in ids if id in tasks and tasks[id].role != "recalled"), None)

    def of(self, id: str) -> dict[str, Any]:
        if id not in self:
            raise ConfigError(f'Run "{self._run.journal.id}" has no such citation.')
        quote, tasks = self._cited[id]
        heading = {"label": quote.place, "source": quote.source, "quote": display_text(quote.text)}
        for task in tasks:
            messages = list(self._shown_to(task))
            if images := [each for message in messages for each in message.attachments if each.ref == quote.image]:
                return heading | {"task": task, "blocks": [], "images": image_list(images[:1])}
            shown = dict.fromkeys(each for message in messages for each in message.passages)
            seen = [each for each in shown if _document(each) == _document(quote)]
            for passage in sorted(seen, key=lambda each: -len(each.text)):
                if place := _find_quote(quote, passage):
                    return heading | {"task": task, "blocks": _blocks(passage, place, seen)}
        return heading | {"task": tasks[0], "blocks": []}

    def _shown_to(self, task: str) -> Iterator[Message]:
        for _, _, event in self._run.records.get(task, ()):
            refs = [event.result] if isinstance(event, e.ToolReturned | e.ToolAnswered) else []
            refs += [entry.message for entry in event.entries] if isinstance(event, e.PromptBuilt) else []
            for ref in filter(None, refs):
                yield self._run.journal.values.typed(ref, Message)


def _document(passage: Passage) -> tuple[str, str, str]:
    """What the passage's line or page is counted in."""
    return passage.source, passage.part, passage.sheet


def _find_quote(quote: Passage, passage: Passage) -> tuple[int, int] | None:
    """The quote's start and end in the passage, with the same tolerance as the check of quotes.

    If the text occurs twice, the quote's line decides.
    """
    if quote.page != passage.page:
        return None
    leading_newlines = quote.text[: len(quote.text) - len(quote.text.lstrip())].count("\n")
    for start, end in find_quote(quote.text, passage):
        if quote.line is None or passage.line is None:
            return start, end
        if passage.line + passage.text.count("\n", 0, start) in (quote.line, quote.line + leading_newlines):
            return start, end
    return None


def _blocks(quoted: Passage, place: tuple[int, int], seen: list[Passage]) -> list[dict[str, Any]]:
    """The passage with the quote, between the nearest others of the same source that don't overlap it."""
    start, end = place
    cut = max(0, start - CONTEXT_CHARS)
    line = None if quoted.line is None else quoted.line + quoted.text.count("\n", 0, cut)
    parts = [quoted.text[cut:start], display_text(quoted.text[start:end]), quoted.text[end : end + CONTEXT_CHARS]]
    placed = sorted((each for each in seen if each.line or each.page), key=_extent)
    before = _neighbours(
        quoted, [each for each in reversed(placed) if _extent(each) < _extent(quoted)], CONTEXT_CHARS - start
    )
    after = _neighbours(
        quoted, [each for each in placed if _extent(each) > _extent(quoted)], CONTEXT_CHARS + end - len(quoted.text)
    )
    return [*reversed(before), {"line": line, "page": quoted.page, "parts": parts}, *after]


def _neighbours(last: Passage, others: list[Passage], room: int) -> list[dict[str, Any]]:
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
    """The passage's first and last page or, if it has no page, its first and last line."""
    if passage.page is not None:
        return passage.page, passage.page
    return passage.line or 0, (passage.line or 0) + passage.text.rstrip("\n").count("\n")
