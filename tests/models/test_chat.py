"""What is sent to a Chat Completions server, and how its replies are read."""

import json

import pytest

from chargehand.contracts.messages import Message, ModelRequest, ToolCall, Usage
from chargehand.models import resolve
from chargehand.models.openai_chat.request import Dialect
from chargehand.models.providers import PROVIDERS, Endpoint
from tests.models.calls import LOOK_UP, QUESTION, ask, failure
from tests.servers import Reply, sse

CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
UNION = {"anyOf": [CITY, {"type": "object"}]}


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def call(arguments, name=None, **rest):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **rest}])


async def test_a_request_holds_the_limit_and_nothing_that_models_reject(serve):
    server = serve("ollama", Reply("Paris", usage=(12, 3)))
    reply = await ask("ollama:qwen3:8b")
    assert (reply.message, reply.finish, reply.usage) == (Message("assistant", "Paris"), "stop", Usage(12, 3))
    assert server.paths == ["/v1/chat/completions"]
    assert server.headers[0]["content-type"] == "application/json"
    assert server.requests[0] == {
        "model": "qwen3:8b",
        "messages": [{"role": message.role, "content": message.content} for message in QUESTION],
        "max_tokens": 321,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def test_openai_itself_gets_its_own_limit_and_only_an_object_schema():
    dialect = Dialect(Endpoint(PROVIDERS["openai"]), "gpt-4o", set())
    body = dialect.call(ModelRequest(QUESTION, 321, output_schema=CITY)).body
    assert (body["max_output_tokens"], body["text"]["format"]["schema"]) == (321, CITY)
    assert "text" not in dialect.call(ModelRequest(QUESTION, 321, output_schema=UNION)).body


async def test_a_schema_is_sent_loosely_and_only_without_tools(serve):
    server = serve("vllm", "{}")
    await ask("vllm:m", output_schema=UNION)
    await ask("vllm:m", output_schema=CITY, tools=(LOOK_UP,))
    assert server.requests[0]["response_format"]["json_schema"] == {"name": "output", "schema": UNION, "strict": False}
    assert server.requests[1]["tools"][0]["function"]["parameters"] == LOOK_UP.parameters
    assert not {"response_format", "tool_choice"} & server.requests[1].keys()


@pytest.mark.parametrize(
    ("field", "complaint"),
    [
        ("response_format", "This response_format type is unavailable now"),
        ("stream_options", "Unrecognized request argument supplied: stream_options"),
        ("stream", "Your organization must be verified to stream this model."),
        ("max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
    ],
)
async def test_a_part_that_the_server_refuses_is_left_out_of_the_retry(serve, field, complaint):
    server = serve("vllm", lambda body: Reply(complaint, status=400) if field in body else "Paris")
    model = resolve("vllm:m")
    error = await failure(model, output_schema=CITY)
    assert (error.kind, error.retry_after, error.billed) == ("adjusted", None, False)
    assert (await ask(model, output_schema=CITY)).message.content == "Paris"
    first, second = server.requests
    assert first.keys() - second.keys() - {"stream_options"} == {field} - {"stream_options"}
    assert second["max_completion_tokens" if field == "max_tokens" else "max_tokens"] == 321


async def test_a_refused_system_role_becomes_part_of_the_user_s_turn(serve):
    server = serve("vllm", Reply("System role not supported", status=400), "Paris")
    model = resolve("vllm:m")
    assert (await failure(model)).kind == "adjusted"
    await ask(model)
    assert server.requests[1]["messages"] == [{"role": "user", "content": f"Be brief.\n\n{QUESTION[1].content}"}]


async def test_a_refused_union_leaves_plain_schemas_in_use(serve):
    server = serve("vllm", Reply("Invalid schema for response_format: must be an object", status=400), "{}")
    model = resolve("vllm:m")
    await failure(model, output_schema=UNION)
    await ask(model, output_schema=UNION)
    await ask(model, output_schema=CITY)
    assert ["response_format" in body for body in server.requests] == [True, False, True]


async def test_a_refused_schema_leaves_other_schemas_in_use(serve):
    coded = {"type": "object", "properties": {"code": {"type": "string", "pattern": "[0-9]"}}}
    server = serve("vllm", Reply("JSON schema conversion failed: Pattern must start with '^'", status=500), "{}")
    model = resolve("vllm:m")
    assert (await failure(model, output_schema=coded)).kind == "adjusted"
    await ask(model, output_schema=coded)
    await ask(model, output_schema=CITY)
    assert ["response_format" in body for body in server.requests] == [True, False, True]


async def test_the_output_limit_is_never_dropped(serve):
    serve("vllm", Reply("max_tokens and max_completion_tokens are not supported", status=400))
    model = resolve("vllm:m")
    assert [(await failure(model)).kind for _ in range(2)] == ["adjusted", "bad_request"]
    serve("vllm", Reply("max_tokens is too large: 321. This model supports at most 100.", status=400))
    assert (await failure(model)).kind == "bad_request"


@pytest.mark.parametrize(
    "events",
    [
        [call("", "f", id="a", index=0), call('{"y"', "g", id="b", index=1), call("{}", index=0), call(":2}", index=1)],
        [call("{}", "f", id="a", index=0), call('{"y":2}', "g", id="b", index=0)],
        [call("{", "f", id="a", index=0), call("}", "f", id="a", index=0), call('{"y":2}', "g", id="a", index=1)],
        [call("", "f"), call({"y": 2}, "g")],
    ],
    ids=["interleaved", "one index", "repeated names and ids", "no index or id"],
)
async def test_streamed_tool_calls_are_put_together(serve, events):
    serve("vllm", Reply(body=sse(*events, chunk("tool_calls"), "[DONE]")))
    calls = (await ask("vllm:m")).message.tool_calls
    assert [(each.name, json.loads(each.arguments)) for each in calls] == [("f", {}), ("g", {"y": 2})]
    assert len({each.id for each in calls} - {""}) == 2


async def test_malformed_arguments_reach_the_caller_but_do_not_spoil_the_transcript(serve):
    server = serve("vllm", Reply(tool_calls=[("look_up", '{"topic": ')]))
    message = (await ask("vllm:m")).message
    assert message.tool_calls == (ToolCall("call_1_0", "look_up", '{"topic":'),)
    await ask("vllm:m", [*QUESTION, message, Message("tool", "Bad JSON.", tool_call_id="call_1_0")])
    *_, said, result = server.requests[1]["messages"]
    assert json.loads(said["tool_calls"][0]["function"]["arguments"]) == {"malformed": '{"topic":'}
    assert result == {"role": "tool", "content": "Bad JSON.", "tool_call_id": "call_1_0"}


async def test_thinking_is_taken_out_of_the_text_and_sent_back_verbatim(serve):
    said = "<think>\nNot {this}.</think>\n\nParis <think>"
    server = serve("vllm", said)
    message = (await ask("vllm:m")).message
    assert message.content == "Paris <think>"
    await ask("vllm:m", [*QUESTION, message])
    await ask("vllm:another", [*QUESTION, message])
    assert [body["messages"][-1]["content"] for body in server.requests[1:]] == [said, "Paris <think>"]


async def test_streamed_signatures_go_back_whole(serve):
    detail = {"type": "reasoning.text", "index": 0}
    signed = {"google": {"thought_signature": "abc"}}
    pieces = [chunk(reasoning_details=[detail | more]) for more in ({"text": "Hm"}, {"text": "m."}, {"signature": "s"})]
    server = serve("vllm", Reply(body=sse(*pieces, call("{}", "f", id="a", extra_content=signed), chunk("stop"))))
    await ask("vllm:m", [*QUESTION, (await ask("vllm:m")).message])
    said = server.requests[1]["messages"][-1]
    assert said["reasoning_details"] == [detail | {"text": "Hmm.", "signature": "s"}]
    assert said["tool_calls"][0]["extra_content"] == signed


@pytest.mark.parametrize(
    ("reply", "finish", "text"),
    [
        (Reply("Par", finish="length"), "length", "Par"),
        (Reply("<think>So far", finish="length"), "length", ""),
        (Reply(finish="content_filter"), "refusal", ""),
        (Reply(body=sse(chunk(refusal="I can't."), chunk("stop"))), "refusal", "I can't."),
        (Reply(body=sse(chunk("stop", content="Paris")).strip()), "stop", "Paris"),
        (Reply(body=[sse(chunk("stop", content="Paris")), 0.05], drop=True), "stop", "Paris"),
        (Reply(body=[sse(chunk("stop", content="Paris"), "[DONE]"), 60]), "stop", "Paris"),
        (Reply(body=sse(chunk(content="\ud83d"), chunk("stop", content="\ude00"))), "stop", "\U0001f600"),
        (Reply(body=["\n ", 0.01, '{"choices": [{"message": {"content": "Paris"}}]}']), "stop", "Paris"),
    ],
)
async def test_how_a_reply_ends(serve, reply, finish, text):
    serve("vllm", reply)
    answer = await ask("vllm:m")
    assert (answer.finish, answer.message.content) == (finish, text)


async def test_a_stream_may_be_split_at_any_byte(serve):
    data = ': hello\r\n\r\ndata:{"choices":[{"delta":{"content":"é😀\u2028"},"finish_reason":"stop"}]}\r\n\r\n'.encode()
    serve("vllm", Reply(body=[piece for byte in data for piece in (bytes([byte]), 0.001)]))
    assert (await ask("vllm:m")).message.content == "é😀\u2028"


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Reply(body=sse(chunk(content="Par"))), "unavailable"),
        (Reply(body=sse(chunk(content="Par")), drop=True), "unavailable"),
        (Reply(body=sse(chunk(content="Par"), "{not json", "[DONE]")), "unavailable"),
        (Reply(body=sse(chunk(content="Par"), {"error": {"message": "Gone."}}, "[DONE]")), "unavailable"),
        (Reply(body=sse(chunk("error", content="Par"), "[DONE]")), "unavailable"),
        (Reply(body=sse({"choices": "none"})), "unavailable"),
        (Reply(body=sse("[DONE]")), "unavailable"),
        (Reply(body='{"choices": [{"mess'), "unavailable"),
        (Reply(body={"choices": []}), "unavailable"),
        (Reply(body=""), "unavailable"),
        (Reply(drop=True), "unavailable"),
        (Reply(body="<!doctype html>"), "bad_request"),
    ],
)
async def test_a_broken_reply_is_an_error_that_may_have_been_paid_for(serve, reply, kind):
    server = serve("vllm", reply)
    error = await failure("vllm:m")
    assert (error.kind, error.billed, len(server.requests)) == (kind, True, 1)


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (None, None),
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
        ({"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 50}, Usage(10, 40)),
    ],
)
async def test_usage_is_normalised_or_unknown(serve, usage, expected):
    serve("vllm", Reply(body=sse(chunk("stop", content="Paris") | {"usage": usage})))
    assert (await ask("vllm:m")).usage == expected


async def test_text_that_is_not_unicode_is_still_sent(serve):
    server = serve("vllm", "Paris")
    await ask("vllm:m", [Message("user", "caf\udce9.txt")])
    assert server.requests[0]["messages"][0]["content"] == "caf?.txt"
