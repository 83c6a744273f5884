"""What holds for every hosted model: timing, sharing, and keeping keys where they belong."""

import asyncio
import base64
import socket
import threading
import traceback

import pytest

from chargehand.contracts.messages import ModelError, ModelRequest
from chargehand.models import connection, resolve
from chargehand.models.providers import PROVIDERS
from tests.models.calls import KEY, QUESTION, ask, failure
from tests.servers import Reply, sse

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated by its provider")

ROUTES = ["openai", "openai-responses", "anthropic", "gemini", "azure", "bedrock", "vertex"]
WORD = sse({"choices": [{"delta": {"content": "word "}}]})


@pytest.mark.parametrize("provider", ROUTES)
@pytest.mark.parametrize(("status", "kind"), [(429, "rate_limit"), (503, "unavailable"), (401, "auth")])
async def test_no_sdk_retries_or_shows_a_key(serve, provider, status, kind):
    said = f"Not now, {KEY}."
    body = {"message": said} if provider == "bedrock" else {"error": {"message": said}}
    server = serve(provider, Reply(status=status, body=body, headers={"retry-after": "3"}))
    error = await failure(f"{provider}:m")
    assert (error.kind, error.retry_after, error.billed, len(server.requests)) == (kind, 3, False, 1)
    assert "Not now, [redacted]." in str(error)
    assert KEY not in "".join(traceback.format_exception(error))


@pytest.mark.parametrize("provider", ROUTES)
async def test_a_server_that_is_down_costs_nothing(serve, monkeypatch, provider):
    serve(provider, "Paris")
    model = resolve(f"{provider}:m")
    variable = PROVIDERS[provider].url_variable
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv(variable, f"http://127.0.0.1:{unheard.getsockname()[1]}")
        error = await failure(model)
    assert (error.kind, error.billed) == ("unavailable", False)
    assert variable in str(error)


@pytest.mark.parametrize("provider", ROUTES)
async def test_a_silent_server_times_out(serve, provider):
    serve(provider, Reply(delay=60))
    error = await failure(resolve(f"{provider}:m", timeout=0.2))
    assert (error.kind, error.billed) == ("timeout", True)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_a_redirect_is_not_followed(serve, provider):
    elsewhere = serve(provider, "Paris")
    serve(provider, Reply(status=307, headers={"location": elsewhere.url}))
    assert (await failure(f"{provider}:m")).kind == "bad_request"
    assert elsewhere.requests == []


async def test_a_model_may_think_for_long_but_not_stall_in_mid_reply(serve, monkeypatch):
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0.5)
    serve(
        "vllm",
        Reply(body=[0.6, *[WORD, 0.15] * 4, sse({"choices": [{"finish_reason": "stop"}]}, "[DONE]")]),
        Reply(body=[WORD, *[": ping\n\n", 0.1] * 600]),
    )
    seen = []
    reply = await ask("vllm:m", progress=lambda read, wrote: seen.append(wrote))
    assert reply.message.content == "word " * 4
    assert seen == sorted(seen)
    assert seen[0] < seen[-1]
    assert (await failure("vllm:m")).kind == "timeout"


async def test_a_cancelled_call_stops_and_leaves_the_model_usable(serve):
    serve("vllm", Reply(body=[WORD, 60]), "Paris")
    model, begun = resolve("vllm:m"), asyncio.Event()
    await model.open()
    call = asyncio.create_task(ask(model, progress=lambda *_: begun.set()))
    await begun.wait()
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert (await model.complete(ModelRequest(QUESTION, 9), lambda *_: None)).message.content == "Paris"
    await model.close()
    with pytest.raises(ModelError, match="not open"):
        await model.complete(ModelRequest(QUESTION, 9), lambda *_: None)


async def test_no_connection_pool_holds_calls_back(serve):
    together = threading.Barrier(150, timeout=20)
    serve("vllm", lambda body: str(together.wait()))
    model = resolve("vllm:m")
    replies = await asyncio.gather(*(ask(model) for _ in range(150)))
    assert len({reply.message.content for reply in replies}) == 150


async def test_runs_on_different_loops_share_a_model(serve):
    together = threading.Barrier(2, timeout=20)
    serve("vllm", lambda body: str(together.wait()))
    model = resolve("vllm:m")
    replies = await asyncio.gather(ask(model), asyncio.to_thread(asyncio.run, ask(model)))
    assert {reply.message.content for reply in replies} == {"0", "1"}


@pytest.mark.parametrize("provider", ["ollama", "openrouter", "azure"])
async def test_openai_s_credentials_go_to_no_other_provider(serve, monkeypatch, provider):
    server = serve(provider, "Paris")
    monkeypatch.delenv("OLLAMA_API_KEY", raising=False)
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "for-openai-only")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: Bearer for-openai-only\nX-Gate: for-openai-only")
    await ask(f"{provider}:m")
    assert "for-openai-only" not in str(server.headers)
    assert server.headers[0].get("authorization") == (None if provider == "ollama" else f"Bearer {KEY}")


async def test_a_base_url_needs_no_key_and_its_password_is_never_shown(serve, monkeypatch):
    server = serve("openai", "Paris", Reply("hunter2 is wrong", status=401), Reply(drop=True))
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url.replace("//", "//me:hunter2@"))
    assert (await ask("openai:m")).message.content == "Paris"
    assert server.headers[0]["authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    assert "hunter2" not in f"{await failure('openai:m')} {await failure('openai:m')}"
