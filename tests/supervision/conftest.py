"""A model behind a real server on loopback."""

from contextlib import ExitStack

import pytest

from chargehand import Price
from chargehand.models import resolve
from tests.servers import ChatServer


@pytest.fixture
def serve(monkeypatch):
    with ExitStack() as stack:

        def serve(respond, **limits):
            server = stack.enter_context(ChatServer(respond))
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            known = {"price": Price(1000, 2000), "context_tokens": 100_000, "max_output_tokens": 300}
            return server, resolve("openai:stand-in", **known | limits)

        yield serve
