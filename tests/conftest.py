"""Keeps every test away from real providers, the user's store and settings, and what earlier tests left."""

import gc
import os
import signal
from pathlib import Path

import pytest

from chargehand.models import hosted
from chargehand.process import forkserver, loop
from chargehand.runtime import shared_limits
from chargehand.store import redaction
from tests.backends import postgres, postgres_url, temporal, temporal_server  # noqa: F401
from tests.engines.both import engine, pytest_addoption, pytest_generate_tests  # noqa: F401

PROVIDER_PREFIXES = (
    "OPENAI_",
    "ANTHROPIC_",
    "GEMINI_",
    "GOOGLE_",
    "AZURE_",
    "AWS_",
    "OPENROUTER_",
    "OLLAMA_",
    "CHARGEHAND_",
    "TEMPORAL_",
)
DATA = Path(__file__).parents[2] / "shared" / "data"

# A shell's background job ignores SIGINT, and so would every process that a test sends Ctrl-C to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The tests and what they import last to the end, so the garbage collector need never scan them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(PROVIDER_PREFIXES) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("CHARGEHAND_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("CHARGEHAND_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch):
    """An agent's event loop, the pool, the secrets that were met, rates and breakers last as long as the process."""
    monkeypatch.setattr(redaction, "_named", dict(redaction._named))
    shared_limits._by_object.clear()
    shared_limits._of_account.cache_clear()
    keys = set(hosted.given_keys)
    yield
    hosted.given_keys.intersection_update(keys)
    loop.close_kept_loops()
    forkserver.stop_unused()


@pytest.fixture
def data():
    if not DATA.is_dir():
        pytest.skip("the public test data is not in ../shared/data")
    return DATA
