"""OpenAI's current models, at OpenAI, on Azure and behind a gateway."""

import json

import pytest
from pydantic import BaseModel

from chargehand import Supervisor, Worker, tool
from chargehand.contracts.messages import Message, ModelRequest
from chargehand.models.openai_chat.request import Dialect, headers_for
from chargehand.models.providers import PROVIDERS, Endpoint, ModelSettings
from tests.models.calls import LOOK_UP, QUESTION, ask, failure
from tests.models.openai_server import REASONING, called, said, streamed, strict
from tests.servers import Reply


class City(BaseModel):
    name: str


@tool
def look_up(topic: str) -> str:
    """Finds a fact."""
    return "It is on the Seine."


def geographer(body):
    first = body.get("tools") and "Seine" not in json.dumps(body)
    if "messages" in body:
        return Reply(tool_calls=[("look_up", {"topic": "France"})]) if first else '{"name": "Paris"}'
    if first:
        return streamed(REASONING, called("look_up", topic="France"))
    return streamed(REASONING, said("Let me see.", "commentary"), said('{"name": "Paris"}'))


def run(model, tools=(look_up,)):
    worker = Worker("w", tools=list(tools), output=City, model=model, attempts=1, evidence="off")
    plan = [{"id": "a", "worker": "w", "objective": "Name the capital of France. " * 100}]
    return Supervisor("t", workers=[worker], max_replans=0).run("Go", plan=plan)


@pytest.fixture
def as_openai(monkeypatch):
    monkeypatch.setattr(Endpoint, "is_openai", property(lambda self: self.provider.price_list == "openai"))


@pytest.mark.parametrize("spec", ["openai:gpt-6.1-terra", "openai:gpt-4o", "azure:gpt-6.1-terra"])
@pytest.mark.parametrize("tools", [(), (look_up,)])
def test_no_request_is_refused(serve, as_openai, spec, tools):
    server = serve(spec.partition(":")[0], strict(geographer))
    assert run(spec, tools).output == {"a": {"name": "Paris"}}
    assert server.paths == [f"{'/openai' if 'azure' in spec else ''}/v1/responses"] * (1 + len(tools))
    assert all(body["store"] is False for body in server.requests)
    assert (REASONING in server.requests[-1]["input"]) == bool(tools)


@pytest.mark.parametrize("spec", ["openai:gpt-6.1-terra", "openai:an-alias", "azure:a-deployment"])
def test_a_gateway_or_deployment_is_moved_to_responses_when_it_says_so(serve, spec):
    server = serve(spec.partition(":")[0], strict(geographer))
    result = run(spec)
    assert (result.output, result.warnings) == ({"a": {"name": "Paris"}}, ())
    assert [path.rpartition("/")[2] for path in server.paths[-3:]] == ["completions", "responses", "responses"]


def test_a_server_with_only_chat_completions_is_asked_for_nothing_else(serve):
    server = serve("openai", geographer)
    assert run("openai:gpt-6.1-terra").output == {"a": {"name": "Paris"}}
    assert server.paths == ["/v1/chat/completions"] * 2


@pytest.mark.parametrize("provider", ["openai", "azure"])
def test_a_gateway_with_no_responses_gets_tools_with_reasoning_off(serve, provider):
    serve(provider, lambda body: Reply("Not Found", status=404) if "input" in body else strict(geographer)(body))
    result = run(f"{provider}:gpt-6.1-terra")
    assert result.output == {"a": {"name": "Paris"}}
    assert "reasoning off" in result.warnings[0]


async def test_a_missing_model_is_not_taken_for_a_missing_api(serve, as_openai):
    serve("openai", Reply("The model `gpt-9` does not exist or you do not have access to it.", status=404))
    assert (await failure("openai:gpt-9")).kind == "bad_request"


@pytest.mark.parametrize(
    "items", [(said("Paris"), REASONING), (REASONING | {"encrypted_content": None}, said("Paris"))]
)
async def test_reasoning_that_would_be_refused_is_not_sent_back(serve, items):
    server = serve("openai-responses", strict(lambda body: streamed(*items)))
    first = await ask("openai-responses:m")
    await ask("openai-responses:m", [*QUESTION, first.message, Message("user", "Sure?")], tools=(LOOK_UP,))
    assert "Paris" in json.dumps(server.requests[1])


@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        ("openai", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("openrouter", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("groq", {"reasoning_effort": "low", "reasoning": {"summary": "auto"}}),
    ],
)
def test_settings_are_sent_as_each_api_names_them(provider, expected):
    endpoint = Endpoint(PROVIDERS[provider], ModelSettings(0.0, "low", {"reasoning": {"summary": "auto"}}))
    body = Dialect(endpoint, "m", set()).call(ModelRequest(QUESTION, 321)).body
    assert body.items() >= (expected | {"temperature": 0.0}).items()


def test_the_environment_s_secrets_go_to_no_other_address(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gate: secret")
    assert "secret" not in str(headers_for(Endpoint(PROVIDERS["openai"], base_url="http://127.0.0.1:1/v1")))
    assert "secret" in str(headers_for(Endpoint(PROVIDERS["openai"], base_url="https://api.openai.com/v1/")))
