"""The routes through pydantic-ai: what each one sends, and how its streams can end."""

import json
import ssl
import struct
from zlib import crc32

import pytest

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.messages import Message, ToolCall
from chargehand.models import resolve
from tests.models.calls import KEY, LOOK_UP, QUESTION, ask, failure
from tests.servers import ChatServer, Reply, sse

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated by its provider")

BEDROCK = "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0"


def named(*events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def claude(stop="end_turn", *after, written=0):
    usage = {
        "input_tokens": 10,
        "cache_read_input_tokens": 90,
        "cache_creation_input_tokens": written,
        "output_tokens": 1,
    }
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    events = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Paris"}},
    ]
    if stop:
        events += [
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 5}},
            {"type": "message_stop"},
        ]
    return Reply(body=named(*events, *after))


def gemini(finish="STOP", *after):
    candidate = {"content": {"role": "model", "parts": [{"text": "Paris"}]}, "finishReason": finish}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 2, "thoughtsTokenCount": 3}
    return Reply(body=sse({"candidates": [candidate], "usageMetadata": usage}, *after))


def responses(status="completed", **more):
    response = {"id": "r", "created_at": 1, "model": "m", "object": "response", "output": [], "status": "in_progress"}
    usage = {"input_tokens": 100, "output_tokens": 5, "total_tokens": 105}
    events = [
        {"type": "response.created", "response": response},
        {"type": "response.output_text.delta", "item_id": "i", "output_index": 0, "content_index": 0, "delta": "Paris"},
    ]
    if status:
        events.append({"type": f"response.{status}", "response": response | {"status": status, "usage": usage} | more})
    return Reply(body=named(*events))


def frame(name, payload, kind="event"):
    """One message of AWS's binary event stream."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", crc32(prelude)) + headers + body
    return message + struct.pack(">I", crc32(message))


def bedrock(stop="end_turn", *after, written=0):
    deltas = [(0, {"reasoningContent": {"text": "Hm."}}), (0, {"reasoningContent": {"signature": "signed"}})]
    frames = [frame("messageStart", {"role": "assistant"})]
    for index, delta in [*deltas, (1, {"text": "Paris"})]:
        frames.append(frame("contentBlockDelta", {"contentBlockIndex": index, "delta": delta}))
    if stop:
        usage = {"inputTokens": 10, "cacheReadInputTokens": 90, "outputTokens": 5, "totalTokens": 105 + written}
        usage["cacheWriteInputTokens"] = written
        frames += [frame("messageStop", {"stopReason": stop}), frame("metadata", {"usage": usage})]
    return Reply(body=b"".join([*frames, *after]), headers={"content-type": "application/vnd.amazon.eventstream"})


@pytest.mark.parametrize(
    ("spec", "reply", "path", "header", "limit"),
    [
        ("openai-responses:gpt-4o", responses(), "/v1/responses", "authorization", '"max_output_tokens": 321'),
        ("anthropic:claude-sonnet-5-5", claude(), "/v1/messages", "authorization", '"max_tokens": 321'),
        (
            "gemini:gemini-3.8-flash",
            gemini(),
            "/v1beta/models/gemini-3.8-flash:streamGenerateContent",
            "x-goog-api-key",
            '"maxOutputTokens": 321',
        ),
        (
            "vertex:gemini-3.8-flash",
            gemini(),
            "/v1beta1/publishers/google/models/gemini-3.8-flash:streamGenerateContent",
            "x-goog-api-key",
            '"maxOutputTokens": 321',
        ),
        (
            "azure:gpt-4o",
            Reply("Paris", usage=(100, 5)),
            "/openai/v1/chat/completions",
            "api-key",
            '"max_completion_tokens": 321',
        ),
        (
            BEDROCK,
            bedrock(),
            "/model/us.anthropic.claude-sonnet-4-5-20250929-v1%3A0/converse-stream",
            "authorization",
            '"maxTokens": 321',
        ),
    ],
    ids=["openai-responses", "anthropic", "gemini", "vertex", "azure", "bedrock"],
)
async def test_each_route_makes_one_correct_request(serve, spec, reply, path, header, limit):
    server = serve(spec.partition(":")[0], reply)
    earlier = [
        Message("assistant", tool_calls=(ToolCall("c1", "look_up", '{"topic": "France"}'),)),
        Message("tool", "It is on the Seine.", tool_call_id="c1", tool_name="look_up"),
    ]
    seen = []
    answer = await ask(spec, [*QUESTION, *earlier], lambda *counts: seen.append(counts), tools=(LOOK_UP,))

    assert (answer.message.content, answer.usage.input_tokens, answer.usage.output_tokens) == ("Paris", 100, 5)
    assert answer.usage.usd > 0
    assert len(seen) > 1
    assert [each.partition("?")[0] for each in server.paths] == [path]
    assert ("Credential=MADEUPKEYID/" if spec == BEDROCK else KEY) in server.headers[0][header]
    sent = json.dumps(server.requests[0])
    for expected in (limit, "Be brief.", "capital of France", "Finds a fact.", "on the Seine"):
        assert expected in sent
    for forced in ("temperature", '"any"', '"ANY"', '"required"', '"strict": true'):
        assert forced not in sent


async def test_azure_with_an_api_version_names_the_deployment(serve, monkeypatch):
    server = serve("azure", "Paris")
    monkeypatch.setenv("OPENAI_API_VERSION", "2024-10-21")
    await ask("azure:mine")
    assert server.paths == ["/openai/deployments/mine/chat/completions?api-version=2024-10-21"]
    assert server.headers[0]["api-key"] == KEY


async def test_bedrock_takes_a_bearer_token(serve, monkeypatch, certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*certificate)
    server = serve("bedrock", bedrock(), tls=tls)
    monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate[0]))
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "made-up-token")
    await ask(BEDROCK)
    assert server.headers[0]["authorization"] == "Bearer made-up-token"


async def test_bedrock_gets_its_signature_back(serve):
    server = serve("bedrock", bedrock())
    await ask(BEDROCK, [*QUESTION, (await ask(BEDROCK)).message, Message("user", "Go on.")])
    thought = server.requests[1]["messages"][1]["content"][0]
    assert thought == {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "signed"}}}


@pytest.mark.parametrize(
    ("model", "reply", "ending"),
    [
        ("gemini-3.8-flash", gemini(), "google/models/gemini-3.8-flash:streamGenerateContent?alt=sse"),
        ("claude-sonnet-5-5", claude(), "anthropic/models/claude-sonnet-5-5:streamRawPredict"),
    ],
    ids=["gemini", "claude"],
)
async def test_vertex_signs_in_with_a_service_account(serve, monkeypatch, tmp_path, certificate, model, reply, ending):
    server = serve("vertex", reply)
    with ChatServer(lambda body: Reply(body={"access_token": "made-up-token", "expires_in": 3600})) as issuer:
        account = {"client_email": "me@example.com", "private_key": certificate[1].read_text(), "project_id": "shop"}
        (tmp_path / "account.json").write_text(
            json.dumps(account | {"type": "service_account", "token_uri": issuer.url})
        )
        monkeypatch.delenv("VERTEX_API_KEY")
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "shop")
        monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "us-east5")
        monkeypatch.setenv("GOOGLE_API_KEY", "for-gemini-only")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "for-anthropic-only")
        assert (await ask(f"vertex:{model}")).message.content == "Paris"
    assert f"/projects/shop/locations/us-east5/publishers/{ending}" in server.paths[0]
    assert server.headers[0]["authorization"] == "Bearer made-up-token"
    assert "-only" not in str(server.headers)


async def test_credentials_that_are_named_but_absent_stop_the_opening(monkeypatch, tmp_path):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "shop")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
    with pytest.raises(ConfigError, match="absent"):
        await resolve("vertex:gemini-3.8-flash").open()


@pytest.mark.parametrize(
    ("provider", "reply", "finish"),
    [
        ("anthropic", claude("max_tokens"), "length"),
        ("anthropic", claude("model_context_window_exceeded"), "length"),
        ("anthropic", claude("refusal"), "refusal"),
        ("gemini", gemini("MAX_TOKENS"), "length"),
        ("gemini", gemini("RECITATION"), "refusal"),
        ("openai-responses", responses("incomplete", incomplete_details={"reason": "max_output_tokens"}), "length"),
        ("bedrock", bedrock("max_tokens"), "length"),
        ("bedrock", bedrock("guardrail_intervened"), "refusal"),
        ("azure", Reply("Paris", finish="length", usage=(100, 5)), "length"),
    ],
)
async def test_a_cut_or_a_refusal_is_a_finish_with_its_usage(serve, provider, reply, finish):
    serve(provider, reply)
    answer = await ask(f"{provider}:m")
    assert (answer.finish, answer.usage.tokens) == (finish, 105)


@pytest.mark.parametrize(
    ("provider", "reply", "kind"),
    [
        ("anthropic", claude(None), "unavailable"),
        ("anthropic", claude(None, {"type": "error", "error": {"type": "overloaded_error"}}), "unavailable"),
        ("anthropic", claude(None, {"type": "error", "error": {"type": "rate_limit_error"}}), "rate_limit"),
        ("anthropic", Reply(body=claude(None).body, drop=True), "unavailable"),
        ("anthropic", Reply(body={"error": {"message": "prompt is too long"}}), "context"),
        ("gemini", gemini(None), "unavailable"),
        ("gemini", gemini("MALFORMED_FUNCTION_CALL"), "bad_reply"),
        ("gemini", gemini(None, {"error": {"code": 429, "message": "Slow down."}}), "rate_limit"),
        ("openai-responses", responses(None), "unavailable"),
        ("openai-responses", responses("failed", error={"code": "insufficient_quota", "message": "No."}), "quota"),
        ("bedrock", bedrock(None), "unavailable"),
        ("bedrock", bedrock(None, frame("throttlingException", {"message": "Wait."}, "exception")), "rate_limit"),
        ("azure", Reply(body=sse({"id": "c", "choices": [{"index": 0, "delta": {"content": "Par"}}]})), "unavailable"),
    ],
)
async def test_a_stream_that_fails_or_ends_early_is_an_error(serve, provider, reply, kind):
    server = serve(provider, reply)
    error = await failure(f"{provider}:m")
    assert (error.kind, error.billed, len(server.requests)) == (kind, True, 1)
