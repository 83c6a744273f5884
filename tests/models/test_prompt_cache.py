"""Which parts of a prompt each provider is asked to cache."""

import json
from itertools import pairwise

import pytest

from chargehand.contracts.messages import Message, ToolCall
from chargehand.models import resolve
from chargehand.models.providers import Endpoint
from tests.models.calls import LOOK_UP, ask, failure
from tests.models.test_pydantic_ai import BEDROCK, bedrock, claude, gemini, responses
from tests.servers import Reply

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated by its provider")

COMMON = "The rules of the house. " * 200
LOOP = (
    Message("assistant", tool_calls=(ToolCall("c1", "look_up", "{}"),)),
    Message("tool", "Found.", tool_call_id="c1", tool_name="look_up"),
)
REPLIES = {"anthropic": claude(), "bedrock": bedrock(), "openai-responses": responses(), "gemini": gemini()}
ANTHROPIC, OPENROUTER = "anthropic:claude-sonnet-4-5", "openrouter:anthropic/claude-sonnet-4.5"


def prompt(own="Item 1", common=COMMON, shared=None):
    return [Message("system", "Be brief."), Message("user", common + own, shared=shared or len(common))]


def paris(body):
    return responses() if "input" in body else "Paris"


def marked(body):
    """What each mark in a request ends: a text, a tool's name, or the whole prompt."""
    if isinstance(body, list):
        points = [label(block) for block, after in pairwise(body) if isinstance(after, dict) and "cachePoint" in after]
        return points + [found for part in body for found in marked(part)]
    if not isinstance(body, dict):
        return []
    own = [label(body)] if {"cache_control", "prompt_cache_breakpoint"} & body.keys() else []
    return own + [found for value in body.values() for found in marked(value)]


def label(block):
    if "messages" in block or "toolResult" in block or block.get("text") == "Found.":
        return "all"
    return block.get("text") or block.get("toolSpec", block)["name"]


@pytest.fixture
def sent(serve):
    async def send(spec, messages, **fields):
        provider = spec.partition(":")[0]
        server = serve(provider, REPLIES.get(provider, paris))
        await ask(spec, messages, **fields)
        return server.requests[0]

    return send


@pytest.fixture
def as_openai(monkeypatch):
    monkeypatch.setattr(Endpoint, "is_openai", property(lambda self: self.provider.price_list == "openai"))


@pytest.mark.parametrize("spec", [ANTHROPIC, BEDROCK, OPENROUTER, "openai:gpt-5.6", "openai-responses:gpt-5.6"])
async def test_a_fan_out_caches_what_it_shares_and_no_more(sent, as_openai, spec):
    body = await sent(spec, prompt())
    assert set(marked(body)) == {"Be brief.", COMMON}
    assert json.dumps(body).count("Item 1") == 1
    assert body.get("prompt_cache_options", {}).get("mode") == ("explicit" if "gpt" in spec else None)


@pytest.mark.parametrize("spec", [ANTHROPIC, BEDROCK, OPENROUTER, "openai:gpt-5.6", "openai-responses:gpt-5.6"])
async def test_a_system_prompt_that_is_all_that_is_shared_is_cached(sent, as_openai, spec):
    body = await sent(spec, [Message("system", COMMON, shared=len(COMMON)), Message("user", "Item 1")])
    assert marked(body) == [COMMON]


@pytest.mark.parametrize("spec", [ANTHROPIC, BEDROCK, OPENROUTER])
async def test_a_tool_loop_caches_its_transcript_too_within_four_marks(sent, spec):
    body = await sent(spec, [*prompt(), *LOOP], tools=(LOOK_UP,))
    tools = [] if spec == OPENROUTER else ["look_up"]
    assert sorted(marked(body)) == sorted([*tools, "Be brief.", COMMON, "all"])
    assert '"1h"' not in json.dumps(body)


@pytest.mark.parametrize("spec", [ANTHROPIC, BEDROCK, OPENROUTER])
async def test_what_is_short_or_sent_once_is_not_cached(sent, spec):
    assert marked(await sent(spec, prompt(COMMON, common=""))) == []
    assert marked(await sent(spec, prompt(COMMON, common="Short. "))) == []
    assert marked(await sent(spec, prompt(common="Short. "), tools=(LOOK_UP,))) == []


@pytest.mark.parametrize("spec", [ANTHROPIC, OPENROUTER])
async def test_no_block_is_blank(sent, spec):
    assert f"{COMMON}\n" in marked(await sent(spec, prompt("\n")))
    assert f"{COMMON}Item 1" in marked(await sent(spec, prompt(shared=10**6)))
    body = await sent(spec, [Message("system", COMMON), Message("user", "\nItem 1", shared=1)])
    assert marked(body) == [COMMON]


@pytest.mark.parametrize(
    "spec",
    [
        "openai:gpt-5.6",
        "vllm:m",
        "openrouter:meta-llama/llama-4",
        "gemini:gemini-3.8-flash",
        "bedrock:meta.llama3-70b-instruct-v1:0",
        "bedrock:anthropic.claude-3-haiku-20240307-v1:0",
    ],
)
async def test_a_server_that_takes_no_marks_gets_the_plain_prompt(sent, spec):
    body = json.dumps(await sent(spec, [*prompt(), *LOOP], tools=(LOOK_UP,)))
    assert "cache" not in body.lower()
    assert f"{COMMON}Item 1" in body


async def test_azure_takes_marks_only_on_its_v1_api(sent, monkeypatch):
    assert COMMON in marked(await sent("azure:gpt-5.6", prompt()))
    monkeypatch.setenv("OPENAI_API_VERSION", "2024-10-21")
    assert "cache" not in json.dumps(await sent("azure:gpt-5.6", prompt()))


@pytest.mark.parametrize("spec", ["openai:gpt-4o", "openai-responses:gpt-4o"])
async def test_openai_gets_one_key_for_each_prefix(sent, as_openai, spec):
    prompts = [prompt(), [*prompt("Item 2"), *LOOP], prompt(common=COMMON.upper())]
    bodies = [await sent(spec, messages, tools=(LOOK_UP,)) for messages in prompts]
    first, second, other = (body["prompt_cache_key"] for body in bodies)
    assert first == second != other
    assert marked(bodies) == []


async def test_openai_writes_a_whole_prompt_only_in_a_tool_loop(sent, as_openai):
    once = await sent("openai:gpt-5.6", prompt(COMMON, common=""))
    assert (once["prompt_cache_options"], marked(once)) == ({"mode": "explicit"}, [])
    assert "prompt_cache_options" not in await sent("openai:gpt-5.6", prompt(), tools=(LOOK_UP,))


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ("openai:gpt-4o", "prompt_cache_key"),
        ("openai:gpt-6-next", "prompt_cache_breakpoint"),
        (OPENROUTER, "cache_control"),
    ],
)
async def test_caching_that_is_refused_is_left_out_of_the_retry(serve, as_openai, spec, field):
    refusal = Reply(f"Unknown parameter: '{field}'.", status=400)
    serve(spec.partition(":")[0], lambda body: refusal if field in json.dumps(body) else paris(body))
    model = resolve(spec)
    assert (await failure(model, prompt())).kind == "adjusted"
    assert (await ask(model, prompt())).message.content == "Paris"


@pytest.mark.parametrize("spec", [ANTHROPIC, BEDROCK])
async def test_reads_and_writes_are_counted_and_priced(serve, spec):
    reply = claude(written=1000) if spec == ANTHROPIC else bedrock(written=1000)
    serve(spec.partition(":")[0], reply)
    usage = (await ask(spec, prompt())).usage
    regional = 1.1 if spec == BEDROCK else 1
    assert usage.input_tokens == 1100
    assert usage.usd == pytest.approx((10 * 3 + 90 * 0.3 + 1000 * 3.75 + 5 * 15) * regional / 1e6)
