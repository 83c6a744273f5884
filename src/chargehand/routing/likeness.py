"""Measures how like some texts are to each of several labelled sets of texts."""

import asyncio
import threading
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from chargehand.contracts.errors import ChargehandError
from chargehand.routing.model_files import fetch
from chargehand.tools.pool.inline import call_in_thread

if TYPE_CHECKING:
    from chargehand.routing.embedding import Embedder, Vectors

Label = TypeVar("Label", bound=Hashable)

_embedders: dict[Path | str, "Embedder"] = {}
_loading = threading.Lock()


class Likeness(Generic[Label]):
    """For use on one event loop. The model is loaded once a process, when it is first needed."""

    def __init__(self, source: Path | str, sets: Mapping[Label, Sequence[str]]) -> None:
        self._source, self._sets = source, {label: texts for label, texts in sets.items() if texts}
        self._starts = [0, *accumulate(map(len, self._sets.values()))][:-1]
        self._lock = asyncio.Lock()
        self._ready: tuple[Embedder, Vectors] | None = None
        self._fault = ""

    async def of(self, texts: Sequence[str]) -> list[dict[Label, float]]:
        """For each text, its cosine with the nearest in each set. Raises ChargehandError if the model can't be had."""
        embedder, known = self._ready or await self._prepared()
        import numpy as np

        cosines = await asyncio.wrap_future(embedder.submit(texts)) @ known.T
        # The last digits depend on what else was in a batch.
        nearest = np.maximum.reduceat(cosines, self._starts, axis=1).astype(float).round(3)
        return [dict(zip(self._sets, row, strict=True)) for row in nearest.tolist()]

    async def _prepared(self) -> tuple["Embedder", "Vectors"]:
        """A failure is kept, or each task of a fan-out would try the download again."""
        async with self._lock:
            if self._ready is None and not self._fault:
                try:
                    embedder = await call_in_thread(partial(_embedder, self._source), lambda: None, None)
                    every = [text for texts in self._sets.values() for text in texts]
                    self._ready = embedder, await asyncio.wrap_future(embedder.submit(every))
                except ChargehandError as error:
                    self._fault = str(error)
        if self._ready is None:
            raise ChargehandError(self._fault)
        return self._ready


def _embedder(source: Path | str) -> "Embedder":
    from chargehand.routing.embedding import Embedder

    if source not in _embedders:
        with _loading:
            if source not in _embedders:
                _embedders[source] = Embedder(source if isinstance(source, Path) else fetch(source))
    return _embedders[source]
