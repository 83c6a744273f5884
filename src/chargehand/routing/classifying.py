"""Routes by what a text means, and abstains when unsure."""

import os
from dataclasses import dataclass
from pathlib import Path

from chargehand.contracts.errors import ConfigError
from chargehand.routing.cases import Case, Panel, kind_of
from chargehand.routing.likeness import Likeness
from chargehand.routing.model_files import source_of
from chargehand.routing.routers import Filter, Router, listed
from chargehand.routing.texts import LONGEST, about, parts_of, text_of

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
SIMILARITY = 0.45
MARGIN = 0.1
PART_SHARE = 0.5
"""A part of a goal has fewer words to match, and doubt is cheap, so it needs only this share of `similarity`."""
TASK_SHARE = 0.5
"""A task is in scope for all its candidates, and has no planner to fall back on."""
ALIKE = 0.6
"""A past failure says nothing of a text that is less like it than this."""
MOST_LEARNED, MOST_LEARNED_EACH = 200, 25

Label = tuple[str, bool]
"""A worker's name, and whether the texts speak for it or against. Those against "" are goals that were split."""
Scores = dict[Label, float]


@dataclass(frozen=True)
class Classifier(Filter):
    source: Path | str
    similarity: float
    margin: float

    async def keep(self, case: Case, names: list[str]) -> tuple[list[str] | None, str]:
        panel, task = case.panel, case.task
        if case.goal and len(task.objective) > LONGEST:
            return None, "the goal is too long for the classifier"
        if self not in panel.memo:
            panel.memo[self] = Likeness(self.source, _lessons(panel))
        text = text_of(task.objective, task.item)
        whole, *parts = await panel.memo[self].of([text, *(parts_of(task.objective) if case.goal else ())])
        return self.judge(case, names, whole, parts)

    def judge(self, case: Case, names: list[str], whole: Scores, parts: list[Scores]) -> tuple[list[str] | None, str]:
        workers = case.panel.workers
        best = max(names, key=lambda name: whole[name, True])
        score, kind = whole[best, True], kind_of(workers[best])
        if score < self.similarity * (1 if case.goal else TASK_SHARE):
            return None, f'the classifier finds no worker near it ("{best}" is at {score:.2f})'
        others = [name for name in names if kind_of(workers[name]) != kind]
        near = [name for name in names if name == best or score - whole[name, True] < self.margin]
        if rival := next((name for name in near if name in others), None):
            scores = f'"{best}" ({score:.2f}) from "{rival}" ({whole[rival, True]:.2f})'
            return None, f"the classifier can't tell {scores}"
        for part in parts if others else ():
            rival = max(others, key=lambda name: part[name, True])
            if part[rival, True] >= max(
                self.similarity * PART_SHARE, *(part[name, True] - self.margin for name in near)
            ):
                return None, f'the classifier finds that a part of it may be for "{rival}", and not "{best}"'
        if case.goal and whole.get(("", False), 0) >= max(ALIKE, score):
            return None, "the planner split a goal like it"
        kept = [name for name in near if whole.get((name, False), 0) < max(ALIKE, whole[name, True])]
        if not kept:
            return None, f'"{best}" has failed at work like it'
        return kept, f"the classifier finds it nearest to {listed(kept)} ({score:.2f})"


def classifier(
    model: str | os.PathLike[str] = DEFAULT_MODEL, *, similarity: float = SIMILARITY, margin: float = MARGIN
) -> Router:
    """Chooses the worker whose description, examples or past work is nearest in meaning. Needs the `routing` extra.

    Args:
        model: A Hugging Face repository or a folder, with an ONNX embedding model and its `tokenizer.json`.
        similarity: It abstains if no worker's cosine with a goal reaches this, or half of it for a task.
        margin: It abstains unless the best worker leads the next by this.
    """
    for name, value in (("similarity", similarity), ("margin", margin)):
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
            raise ConfigError(f"classifier: {name} must be a number from 0 to 1, not {value!r:.80}.")
    return Classifier(source_of(model), similarity, margin)


def _lessons(panel: Panel) -> dict[Label, list[str]]:
    """The newest examples, of which the newest on any one text holds."""
    names = {worker.key: name for name, worker in panel.workers.items()} | {panel.key: ""}
    learned: dict[Label, list[str]] = {}
    seen: dict[str, set[str]] = {}
    room = MOST_LEARNED
    for example in panel.experience.examples:
        if (name := names.get(example.worker)) is None:
            continue
        newer, texts = seen.setdefault(example.text, set()), learned.setdefault((name, example.succeeded), [])
        superseded = name in newer or "" in newer or (bool(newer) and not name)
        if room and not superseded and len(texts) < MOST_LEARNED_EACH:
            texts.append(example.text)
            room -= 1
        if not superseded:
            newer.add(name)
    return learned | {(name, True): about(each) + learned.get((name, True), []) for name, each in panel.workers.items()}
