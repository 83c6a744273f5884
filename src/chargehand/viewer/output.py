"""An output as the page draws it: text as Markdown, in which each citation leads to its own quote or task."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from chargehand.agent.evidence.labels import place_of
from chargehand.contracts.messages import Passage
from chargehand.text.terms import RelevanceIndex, terms_of
from chargehand.viewer.cache import CachedRun
from chargehand.viewer.markdown import Node, parse_markdown
from chargehand.viewer.sources import TASK_SOURCE, Sources, citation_id
from chargehand.viewer.transcript import MAX_TEXT_CHARS, display_text

MOST_CITATIONS = 2000


def rendered(
    value: object, cited: Sequence[Passage] = (), run: CachedRun | None = None, longest: int = MAX_TEXT_CHARS
) -> dict[str, Any]:
    """The data for `output` in parts/citations.js. Without `run`, no citation leads to a task."""
    text, prose, citations = display_text(value, longest), isinstance(value, str), _Citations(cited, run)
    return {
        "text": text,
        "prose": prose,
        "markdown": parse_markdown(text, citations.resolve) if prose else None,
        "citations": citations.listed,
        "cited": len(cited),
    }


class _Citations:
    """Tells which passage each bracket of one text cites."""

    def __init__(self, cited: Sequence[Passage], run: CachedRun | None) -> None:
        self._run, self._passages = run, cited[:MOST_CITATIONS]
        self.listed = list(map(self._entry, self._passages))
        self._places: dict[str, list[int]] = {}
        self._indexes: dict[str, RelevanceIndex] = {}
        self._uses = Counter[str]()
        for place, each in enumerate(self._passages):
            self._places.setdefault(each.label, []).append(place)

    def resolve(self, label: str, before: str) -> Node | None:
        if label in self._places:
            return ["cite", {"index": self._meant(label, before)}, [label]]
        if label == "no evidence" or label.startswith("unchecked: "):
            return ["doubt", {}, [label]]
        if self._run and label.startswith(TASK_SOURCE):
            task = self._run.state.tasks.get(place_of(label).removeprefix(TASK_SOURCE))
            if task is not None and task.role != "recalled":
                return ["task", {"task": task.id}, [label]]
        return None

    def _meant(self, label: str, before: str) -> int:
        """A worker's quotes may share a label. The one most like the statement is meant, or else the next in turn."""
        places, turn = self._places[label], self._uses[label]
        if len(places) == 1:
            return places[0]
        if label not in self._indexes:
            self._indexes[label] = RelevanceIndex([self._passages[place].text for place in places])
        self._uses[label] += 1
        best = self._indexes[label].best(terms_of(before.rpartition("]")[2]), 1)
        return places[best[0] if best else turn % len(places)]

    def _entry(self, passage: Passage) -> dict[str, str]:
        entry = {"id": citation_id(passage), "label": passage.label, "text": display_text(passage.text, 600)}
        task = self._run and passage.source.startswith(TASK_SOURCE) and self._run.once(Sources).cited_task(passage)
        return entry | {"task": task} if task else entry
