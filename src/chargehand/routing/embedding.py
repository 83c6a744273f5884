"""Turns texts into unit vectors with an ONNX model, on a thread of its own. It needs the `routing` extra."""

import json
import os
from collections import OrderedDict, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from chargehand.contracts.errors import ConfigError
from chargehand.routing.model_files import POOLING, TOKENIZER, graph_in

Vectors = NDArray[np.float32]

_MAX_TOKENS = 256
_BATCH_SIZE = 16
_MAX_GATHERED = 256
_MAX_CACHED = 8192


class Embedder:
    """Embeds and caches texts. Requests that arrive while the model is busy are batched into its next run."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._thread = ThreadPoolExecutor(1, "chargehand-classifier")
        self._pending: deque[tuple[Sequence[str], Future[Vectors]]] = deque()
        self._cache: OrderedDict[str, Vectors] = OrderedDict()
        self._model: _Model | None = None

    def submit(self, texts: Sequence[str]) -> Future[Vectors]:
        future: Future[Vectors] = Future()
        self._pending.append((texts, future))
        self._thread.submit(self._serve)
        return future

    def _serve(self) -> None:
        taken: list[tuple[Sequence[str], Future[Vectors]]] = []
        texts: dict[str, None] = {}
        while self._pending and len(texts) < _MAX_GATHERED:
            asked, future = self._pending.popleft()
            if future.set_running_or_notify_cancel():
                taken.append((asked, future))
                texts |= dict.fromkeys(asked)
        try:
            self._fill(list(texts))
        except Exception as error:  # The two libraries' errors have no narrower class in common.
            cause = f"The classifier's model in {self._folder} does not run: {error!s:.300}"
            for _, future in taken:
                future.set_exception(ConfigError(cause))
            return
        for asked, future in taken:
            future.set_result(np.stack([self._cache[text] for text in asked]))
        while len(self._cache) > _MAX_CACHED:
            self._cache.popitem(last=False)

    def _fill(self, texts: list[str]) -> None:
        # Texts of like length waste the least on padding.
        missing = sorted((text for text in texts if text not in self._cache), key=len)
        for at in range(0, len(missing), _BATCH_SIZE):
            self._model = self._model or _Model(self._folder)
            batch = missing[at : at + _BATCH_SIZE]
            self._cache.update(zip(batch, self._model.embed(batch), strict=True))
        for text in texts:
            self._cache.move_to_end(text)


class _Model:
    def __init__(self, folder: Path) -> None:
        # ONNX Runtime reports to its maker unless this is set before it loads.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from tokenizers import Padding, Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        tokenizer = Tokenizer.from_file(folder / TOKENIZER)
        tokenizer.truncation = Truncation(_MAX_TOKENS)
        tokenizer.padding = Padding(pad_id=tokenizer.padding.pad_id if tokenizer.padding else 0)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(graph_in(folder), options, ["CPUExecutionProvider"])
        self._inputs = {each.name for each in self._session.get_inputs()}
        pooling = json.loads((folder / POOLING).read_bytes()) if (folder / POOLING).is_file() else {}
        self._by_first_token = bool(pooling.get("pooling_mode_cls_token"))

    def embed(self, texts: list[str]) -> Vectors:
        encoded = self._tokenizer.encode_batch([text.encode(errors="replace").decode() for text in texts])
        ids = np.array([each.ids for each in encoded], np.int64)
        mask = np.array([each.attention_mask for each in encoded], np.int64)
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        vectors = self._session.run(None, {name: given[name] for name in self._inputs & given.keys()})[0]
        if vectors.ndim == 3:
            vectors = vectors[:, 0] if self._by_first_token else (vectors * mask[..., None].astype(np.float32)).sum(1)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9), np.float32)
