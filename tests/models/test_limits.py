"""Replies that are too large, unfinished or absurd, on every route."""

import gzip
import tracemalloc

import pytest

from chargehand import Supervisor, Worker
from chargehand.contracts import http_limits
from chargehand.models import Message, ModelProfile, ModelReply, Usage
from tests.models.calls import ask, failure
from tests.models.test_hosted import ROUTES
from tests.models.test_pydantic_ai import BEDROCK, bedrock, claude, gemini, responses
from tests.servers import Reply, sse

PAGE = b"The upstream server is down. " * 4000
WORDS = {"choices": [{"index": 0, "delta": {"role": "assistant", "content": "The answer is"}}], "id": "c", "model": "m"}
END = {"choices": [{"delta": {}, "finish_reason": "stop"}]}


@pytest.mark.parametrize("provider", ROUTES)
async def test_only_the_start_of_an_error_body_is_read(serve, provider):
    # The body never ends, so a client that read it all would fail in another way.
    serve(provider, Reply(status=503, body=[PAGE, PAGE, 600]))
    error = await failure(f"{provider}:m")
    assert error.kind == "unavailable" and "HTTP 503" in str(error) and "upstream server is down" in str(error)
    assert len(str(error)) < 1100


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_a_compressed_error_body_is_not_unpacked_whole(serve, provider):
    packed = Reply(status=503, body=gzip.compress(PAGE * 500, 1), headers={"content-encoding": "gzip"})
    serve(provider, Reply(status=503), packed)
    await failure(f"{provider}:m")
    tracemalloc.start()
    try:
        assert "upstream server is down" in str(await failure(f"{provider}:m"))
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
@pytest.mark.parametrize("start", ['{"error": "', "data: "])
async def test_a_reply_has_a_size_limit(serve, monkeypatch, provider, start):
    monkeypatch.setattr(http_limits, "MOST_REPLY_BYTES", 2**20)
    serve(provider, Reply(body=[start, *[PAGE] * 10, 600]))
    assert "The reply is over 1 MB" in str(await failure(f"{provider}:m"))


@pytest.mark.parametrize(
    ("spec", "reply"),
    [
        ("vllm:m", Reply(body=sse(WORDS))),
        ("vllm:m", Reply(body=sse(WORDS, "[DONE]"))),
        ("azure:m", Reply(body=sse(WORDS, "[DONE]"))),
        ("anthropic:m", claude(None)),
        ("gemini:m", gemini(None)),
        ("openai-responses:m", responses(None)),
        (BEDROCK, bedrock(None)),
    ],
)
async def test_a_stream_with_no_finish_reason_is_an_error_that_says_so(serve, spec, reply):
    serve(spec.partition(":")[0], reply)
    error = await failure(spec)
    assert (error.kind, error.billed) == ("unavailable", True) and "finish reason" in str(error).replace("_", " ")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("prompt_tokens", 10**30),
        ("prompt_tokens", float("inf")),
        ("completion_tokens", float("nan")),
        ("completion_tokens", -5),
        ("completion_tokens", "many"),
        ("total_tokens", 10**12),
        ("cost", 1e300),
        ("cost", -1),
    ],
)
async def test_absurd_usage_is_an_error_that_names_the_figure(serve, name, value):
    serve("vllm", Reply(body=sse(WORDS, END | {"usage": {"prompt_tokens": 9, "completion_tokens": 3, name: value}})))
    error = await failure("vllm:m")
    assert error.billed and f"usage is impossible: its {name} is {value!r}" in str(error)


async def test_absurd_usage_from_an_sdk_is_an_error_too(serve):
    serve("anthropic", claude(written=10**20))
    assert "usage is impossible" in str(await failure("anthropic:m"))


async def test_counts_that_are_written_as_text_still_count(serve):
    serve("vllm", Reply(body=sse(WORDS, END | {"usage": {"prompt_tokens": "9", "completion_tokens": "3"}})))
    assert (await ask("vllm:m")).usage == Usage(9, 3)


def test_absurd_usage_from_a_model_of_your_own_fails_its_task_and_not_the_store():
    class Miscounts:
        name, profile = "miscounts", ModelProfile(provider="own", context_tokens=32_000, max_output_tokens=100)

        async def open(self):
            """It needs nothing."""

        close = open

        async def complete(self, request, progress):
            return ModelReply(Message("assistant", "Paris"), usage=Usage(10**30, 1))

    team = Supervisor("t", workers=[Worker("w", model=Miscounts(), attempts=1)])
    result = team.run("Go", plan=[{"id": "a", "worker": "w", "objective": "Name the capital"}])
    assert result.status == "failed" and "usage is impossible" in result.tasks[0].error.message
    assert result.usage.tokens < 32_000
