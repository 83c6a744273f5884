"""What a run or one of its tasks came to: the output with its citations, and what that leaves out.

A citation in its source, as tools showed that to the worker. It reads the journal, and never a file.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from chargehand.agent.evidence.quotes import load_evidence, normalize_quote
from chargehand.contracts import events as e
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.messages import Message, Passage
from chargehand.contracts.plans import Value, digest
from chargehand.contracts.results import Result
from chargehand.core.jobs import item_of
from chargehand.core.state import TaskState
from chargehand.store.blobs import encode
from chargehand.trace.result import result_of
from chargehand.viewer.cache import CachedRun
from chargehand.viewer.transcript import MAX_TEXT_CHARS, attempts_in, display_text, format_failure, one_line

LONGEST_ANSWER = 200_000
MOST_NOTES = 20
"""Warnings, disagreements and the sides of one."""
AROUND = 12_000
"""Characters of a source that are shown on each side of the quote."""
MOST_CITATIONS = 2000


def result(run: CachedRun) -> Result[Any]:
    return result_of(run.journal.id, run.state, run.journal.values)


def answer(run: CachedRun) -> dict[str, Any]:
    found = run.once(result)
    warnings = [display_text(each, 2000) for each in found.warnings[:MOST_NOTES]]
    if (more := len(found.warnings) - MOST_NOTES) > 0:
        warnings.append(f"And {more:,} more, which `chargehand show` prints.")
    return {
        "output": None if found.output in (None, {}) else _output(found.output, found.citations, LONGEST_ANSWER),
        "failure": found.error and display_text(found.error.message, 2000),
        "warnings": warnings,
        "conflicts": [
            {
                "about": one_line(each.about, 400),
                "answers": [(id, display_text(said, 1000)) for id, said in list(each.answers.items())[:MOST_NOTES]],
            }
            for each in found.conflicts[:MOST_NOTES]
        ],
    }


def coverage(run: CachedRun) -> dict[str, Any]:
    """Each item is a name and a note."""
    found = run.once(result)
    covered, errors = found.coverage, {task.id: task.error.message for task in found.tasks if task.error}
    items = {
        "failed": [(id, one_line(errors.get(id, ""))) for id in covered.failed],
        "no evidence": [(task.id, "A model said it with no quote.") for task in found.tasks if task.unchecked],
        "unused worker": [(name, "It added nothing to the answer.") for name in covered.unused_workers],
        "unreadable": [(each.path, one_line(each.reason)) for each in found.unreadable],
    }
    unreadable = {each.path for each in found.unreadable}
    hidden = "It is hidden, ignored by git or a credential file. A scope can name it."
    items["left out"] = [(path, hidden) for path in covered.left_out if path not in unreadable]
    for kind, paths in ("never opened", covered.unopened), ("partly read", covered.partly_read), ("read", covered.read):
        items[kind] = [(path, "") for path in paths if path not in unreadable]
    return {"items": items, "counts": {kind: len(each) for kind, each in items.items()}}


def task(run: CachedRun, id: str) -> dict[str, Any]:
    if (found := run.state.tasks.get(id)) is None:
        raise ConfigError(f'Run "{run.journal.id}" has no task "{id}".')
    values, outcome = run.journal.values, found.outcome
    packet = {name: each for name, each in values.get(found.packet).items() if name != "id" and each not in ([], "")}
    has_item, item = item_of(run.state, found)
    packet |= {"item": values.get(item)} if has_item else {}
    output = None
    if outcome is not None and outcome.proposal is not None:
        output = _output([values.get(spec.packet or found.packet) for spec in outcome.proposal.specs], ())
    elif outcome is not None:
        output = _output(values.get(outcome.output), load_evidence(values, outcome.evidence))
    return {
        "packet": {
            name: display_text(each if isinstance(each, str) else encode(each)) for name, each in packet.items()
        },
        "output": output,
        "failure": format_failure(found.failure) if found.ended and found.failure else None,
        "marks": list(_marks(found)),
        "attempts": attempts_in(run.records.get(id, ()), values, whole=found.leaf),
    }


def _output(value: object, cited: Sequence[Passage], longest: int = MAX_TEXT_CHARS) -> dict[str, Any]:
    text, prose = display_text(value, longest), isinstance(value, str)
    return {"text": text, "prose": prose, "citations": citations(cited), "cited": len(cited)}


def _marks(task: TaskState) -> Iterator[str]:
    if task.outcome is not None and task.outcome.unchecked:
        yield "A model said some or all of this with no evidence."
    if task.outcome is not None and task.outcome.stale:
        yield "The output is an earlier one, served while a breaker was open."
    if task.end.rolled_back:
        yield "What it did has been rolled back."


def citations(passages: Sequence[Passage]) -> list[dict[str, str]]:
    return [
        {"id": _id(each), "label": each.label, "text": display_text(each.text, 600)}
        for each in passages[:MOST_CITATIONS]
    ]


class Sources:
    """Of a run as it stands now."""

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
                    self._cited.setdefault(_id(passage), (passage, []))[1].append(task.id)

    def __contains__(self, id: str) -> bool:
        return id in self._cited

    def of(self, id: str) -> dict[str, Any]:
        if id not in self:
            raise ConfigError(f'Run "{self._run.journal.id}" has no such citation.')
        quote, tasks = self._cited[id]
        heading = {"label": quote.label, "source": quote.source, "quote": display_text(quote.text)}
        for task in tasks:
            seen = [each for each in dict.fromkeys(self._shown_to(task)) if each.source == quote.source]
            for passage in sorted(seen, key=lambda each: -len(each.text)):
                if place := _place(quote, passage):
                    return heading | {"task": task, "blocks": _blocks(passage, place, seen)}
        return heading | {"task": tasks[0], "blocks": []}

    def _shown_to(self, task: str) -> Iterator[Passage]:
        for _, _, event in self._run.records.get(task, ()):
            refs = [event.result] if isinstance(event, e.ToolReturned | e.ToolAnswered) else []
            refs += [entry.message for entry in event.entries] if isinstance(event, e.PromptBuilt) else []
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
    return unicodedata.normalize("NFKD", normalize_quote(letter)).replace(" ", "")


def _blocks(home: Passage, place: tuple[int, int], seen: list[Passage]) -> list[dict[str, Any]]:
    """The passage with the quote, between the nearest others of the same source that don't overlap it."""
    start, end = place
    cut = max(0, start - AROUND)
    line = None if home.line is None else home.line + home.text.count("\n", 0, cut)
    parts = [home.text[cut:start], display_text(home.text[start:end]), home.text[end : end + AROUND]]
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
