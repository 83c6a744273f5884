"""The smallest real chat model, for tests that need one: `from tests.tiny_model import tiny_model`."""

import asyncio
import functools
from pathlib import Path

import pytest

from chargehand.models.local import LocalModel

TINY_REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory) -> Path:
    """The converted file, to be named as `local:PATH`."""
    return _convert(tmp_path_factory.getbasetemp() / "tiny-model")


@functools.cache  # pytest runs a fixture once for each module that imports it
def _convert(cache: Path) -> Path:
    async def prepare():
        model = LocalModel(TINY_REPO)
        await model.open()
        await model.close()

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CHARGEHAND_CACHE", str(cache))
        asyncio.run(prepare())
    return next(cache.glob("models/*.gguf"))
