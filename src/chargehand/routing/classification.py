"""The router that compares the meaning of a task with workers' descriptions and past work, and abstains when unsure."""

import asyncio
import os
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.process.inline import call_in_thread
from chargehand.routing.base import (
    MAX_TEXT_CHARS,
    Filter,
    Router,
    RoutingContext,
    RoutingRequest,
    format_names,
    kind_of,
    parts_of,
    text_of,
    worker_description,
)
from chargehand.routing.model_files import fetch, source_of

if TYPE_CHECKING:
    from chargehand.routing.embedding import Embedder, Vectors

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
SIMILARITY = 0.45
MARGIN = 0.1
PART_SHARE = 0.5
"""The share of `similarity` that a part of a goal needs. A part has fewer words to match, and abstaining is cheap."""
TASK_SHARE = 0.5
"""The share of `similarity` that a task needs. Any candidate may take it, and there is no planner to fall back on."""
_MIN_FAILURE_SIMILARITY = 0.6
"""A past failure counts only against a text that is at least this similar to it."""
_MAX_LEARNED, _MAX_LEARNED_PER_LABEL = 200, 25
WorkerLabel = tuple[str, bool]
"""A worker's name, and whether the texts count for or against it. ("", False) labels goals that a planner split."""
Scores = dict[WorkerLabel, float]
Label = TypeVar("Label", bound=Hashable)
_embedders: dict[Path | str, "Embedder"] = {}
_loading = threading.Lock()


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


@dataclass(frozen=True)
class Classifier(Filter):
    """The router that `classifier` makes."""

    source: Path | str
    similarity: float
    margin: float

    async def keep(self, request: RoutingRequest, names: list[str]) -> tuple[list[str] | None, str]:
        routing_ctx, task = request.routing_ctx, request.task
        if request.goal and len(task.objective) > MAX_TEXT_CHARS:
            return None, "the goal is too long for the classifier"
        if self not in routing_ctx.memo:
            routing_ctx.memo[self] = SimilarityScorer(self.source, _labelled_texts(routing_ctx))
        text = text_of(task.objective, task.item)
        whole, *parts = await routing_ctx.memo[self].of([text, *(parts_of(task.objective) if request.goal else ())])
        return self.judge(request, names, whole, parts)

    def judge(
        self, request: RoutingRequest, names: list[str], whole: Scores, parts: list[Scores]
    ) -> tuple[list[str] | None, str]:
        """Decides from the scores of the whole text and of its parts."""
        workers = request.routing_ctx.workers
        best = max(names, key=lambda name: whole[name, True])
        score, kind = whole[best, True], kind_of(workers[best])
        if score < self.similarity * (1 if request.goal else TASK_SHARE):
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
        if request.goal and whole.get(("", False), 0) >= max(_MIN_FAILURE_SIMILARITY, score):
            return None, "the planner split a goal like it"
        kept = [name for name in near if whole.get((name, False), 0) < max(_MIN_FAILURE_SIMILARITY, whole[name, True])]
        if not kept:
            return None, f'"{best}" has failed at work like it'
        return kept, f"the classifier finds it nearest to {format_names(kept)} ({score:.2f})"


class SimilarityScorer(Generic[Label]):
    """Measures how similar texts are to each of several labelled sets of texts.

    An instance belongs to one event loop. The embedding model is loaded once a process, when it is first needed.
    """

    def __init__(self, source: Path | str, sets: Mapping[Label, Sequence[str]]) -> None:
        self._source, self._sets = source, {label: texts for label, texts in sets.items() if texts}
        self._starts = [0, *accumulate(map(len, self._sets.values()))][:-1]
        self._lock = asyncio.Lock()
        self._ready: tuple[Embedder, Vectors] | None = None
        self._error = ""

    async def of(self, texts: Sequence[str]) -> list[dict[Label, float]]:
        """Each text's cosine with the nearest text in each set. Raises ChargehandError if the model can't be loaded."""
        embedder, known = self._ready or await self._prepared()
        import numpy as np

        cosines = await asyncio.wrap_future(embedder.submit(texts)) @ known.T
        # The last digits depend on what else was in a batch.
        nearest = np.maximum.reduceat(cosines, self._starts, axis=1).astype(float).round(3)
        return [dict(zip(self._sets, row, strict=True)) for row in nearest.tolist()]

    async def _prepared(self) -> tuple["Embedder", "Vectors"]:
        """Loads the model and embeds the sets. A failure is kept, or each task would retry the download."""
        async with self._lock:
            if self._ready is None and not self._error:
                try:
                    embedder = await call_in_thread(partial(_embedder, self._source), lambda: None, None)
                    every = [text for texts in self._sets.values() for text in texts]
                    self._ready = embedder, await asyncio.wrap_future(embedder.submit(every))
                except ChargehandError as error:
                    self._error = str(error)
        if self._ready is None:
            raise ChargehandError(self._error)
        return self._ready


def _labelled_texts(routing_ctx: RoutingContext) -> dict[WorkerLabel, list[str]]:
    """Each worker's description and newest past examples. Where examples have the same text, the newest wins."""
    names = {worker.key: name for name, worker in routing_ctx.workers.items()} | {routing_ctx.key: ""}
    learned: dict[WorkerLabel, list[str]] = {}
    seen: dict[str, set[str]] = {}
    room = _MAX_LEARNED
    for example in routing_ctx.experience.examples:
        if (name := names.get(example.worker)) is None:
            continue
        newer, texts = seen.setdefault(example.text, set()), learned.setdefault((name, example.succeeded), [])
        superseded = name in newer or "" in newer or (bool(newer) and not name)
        if room and not superseded and len(texts) < _MAX_LEARNED_PER_LABEL:
            texts.append(example.text)
            room -= 1
        if not superseded:
            newer.add(name)
    return learned | {
        (name, True): worker_description(each) + learned.get((name, True), [])
        for name, each in routing_ctx.workers.items()
    }


def _embedder(source: Path | str) -> "Embedder":
    from chargehand.routing.embedding import Embedder

    if source not in _embedders:
        with _loading:
            if source not in _embedders:
                _embedders[source] = Embedder(source if isinstance(source, Path) else fetch(source))
    return _embedders[source]
