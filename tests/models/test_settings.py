"""A model's settings: what each route sends, what is refused before a run, and what a run remembers."""

import hashlib
import json
import subprocess

import pytest

from chargehand import Budget, Price, Supervisor, Worker, tool
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.messages import Message, ModelRequest
from chargehand.models import resolve
from chargehand.testing import ScriptedModel
from tests import warm
from tests.models.calls import KEY, QUESTION, ask, failure
from tests.models.test_pydantic_ai import claude, gemini, named
from tests.servers import ChatServer, Reply

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated by its provider")

OWN_KEY = "plain-words-of-a-team"
TWO_TASKS = [
    {"id": "a", "worker": "w", "objective": "First."},
    {"id": "b", "worker": "w", "objective": "Second.", "after": ["a"]},
]
ONE_TASK = TWO_TASKS[:1]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def team_of(model=None, **keywords):
    return Supervisor("t", workers=[Worker("w", model=model, **keywords)], max_replans=0)


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("name", "keywords", "complaint"),
    [
        ("openai:gpt-4o", {"reasoning": "low"}, "does not reason"),
        ("openai:gpt-6.1-terra", {"temperature": 0.2}, 'or set reasoning to "none"'),
        ("azure:gpt-5", {"reasoning": "none"}, "It takes minimal, low"),
        ("anthropic:claude-sonnet-5-5", {"temperature": 0.2}, "takes no temperature"),
        ("anthropic:claude-haiku-4-5", {"temperature": 1.5}, "from 0 to 1"),
        ("anthropic:claude-haiku-4-5", {"reasoning": "low", "max_output_tokens": 500}, "Raise max_output_tokens"),
        ("bedrock:us.anthropic.claude-haiku-4-5-v1:0", {"temperature": 0, "reasoning": "low"}, "while it reasons"),
        ("gemini:gemini-2.0-flash", {"reasoning": "low"}, "does not reason"),
        ("vertex:gemini-2.5-pro", {"reasoning": "none"}, "can't take reasoning"),
        ("local", {"temperature": 0.5}, "takes no temperature"),
        (ScriptedModel([]), {"options": {"seed": 1}}, "takes no options"),
        ("vllm:m", {"reasoning": "hihg"}, 'Did you mean "high"'),
        ("vllm:m", {"temperature": -1}, "temperature must be"),
        ("vllm:m", {"options": {"max_tokens": 9}}, "own max_output_tokens"),
        ("vllm:m", {"options": {"generationConfig": {"candidateCount": 9}}}, "chargehand decides"),
        ("vllm:m", {"options": {"seed": object()}}, "JSON data"),
        ("vllm:m", {"api_key": f"{OWN_KEY}\nmore"}, "one line of text"),
    ],
)
def test_a_setting_that_the_model_cannot_take_is_refused(name, keywords, complaint):
    with pytest.raises(ConfigError, match=complaint) as caught:
        resolve(name, **keywords)
    assert OWN_KEY not in str(caught.value)


@pytest.mark.parametrize("name", ["openai:gpt-6.1-terra", "openai:qwen3", "groq:any", "anthropic:claude-haiku-4-5"])
def test_a_temperature_with_reasoning_off_is_taken(name):
    assert resolve(name, temperature=0.2, reasoning="none").name == name


async def test_claude_gets_its_settings_at_its_own_address_with_its_own_key(serve):
    usual = serve("anthropic", claude())
    with ChatServer(lambda body: claude()) as own:
        model = resolve("anthropic:claude-haiku-4-5", temperature=0.2, options={"top_k": 7}, base_url=own.origin)
        await ask(model)
        await ask(resolve(model, api_key=OWN_KEY))
    assert [(each["temperature"], each["top_k"]) for each in own.requests] == [(0.2, 7)] * 2
    assert KEY not in str(own.headers)
    assert OWN_KEY in str(own.headers[1])
    assert not usual.requests


@pytest.mark.parametrize("name", ["claude-sonnet-5-5", "claude-sonnet-4-6"])
async def test_claude_with_adaptive_thinking_gets_an_effort(serve, name):
    server = serve("anthropic", claude())
    await ask(resolve(f"anthropic:{name}", reasoning="low"))
    assert server.requests[0]["thinking"]["type"] == "adaptive"
    assert server.requests[0]["output_config"] == {"effort": "low"}


async def test_a_thinking_budget_stays_below_the_output_limit(serve):
    server = serve("anthropic", claude())
    model = resolve("anthropic:claude-haiku-4-5", reasoning="high")
    await model.open()
    for limit in (16_384, 1100, 500):
        await model.complete(ModelRequest(QUESTION, limit), lambda read, wrote: None)
    await model.close()
    assert [each.get("thinking", {}).get("budget_tokens") for each in server.requests] == [12_288, 1024, None]


async def test_gemini_gets_its_settings(serve):
    server = serve("gemini", gemini())
    options = {"seed": 7, "top_k": 3, "cachedContent": "c"}
    await ask(resolve("gemini:gemini-3-flash-preview", temperature=0.2, reasoning="low", options=options))
    [sent] = server.requests
    config = sent["generationConfig"]
    assert (config["temperature"], config["seed"], config["topK"], config["maxOutputTokens"]) == (0.2, 7, 3, 321)
    assert "LOW" in config["thinkingConfig"].values()
    assert sent["cachedContent"] == "c"


async def test_bedrock_gets_its_settings(serve):
    server = serve("bedrock", Reply(status=400))
    await failure(resolve("bedrock:us.anthropic.claude-haiku-4-5-v1:0", temperature=0.2, options={"top_k": 7}))
    assert server.requests[0]["inferenceConfig"]["temperature"] == 0.2
    assert server.requests[0]["additionalModelRequestFields"] == {"top_k": 7}


def test_a_team_file_and_the_flags_give_settings_that_a_resume_keeps(tmp_path, monkeypatch):
    def command(*words):
        return subprocess.run([*warm.command(), *words], capture_output=True, text=True)

    monkeypatch.setenv("TEAM_WORDS", OWN_KEY)
    with ChatServer(lambda body: f"I was sent {OWN_KEY}.") as server:
        model = {"name": "vllm:m", "temperature": 0.2, "reasoning": "high", "options": {"seed": 7}}
        model |= {"base_url": server.url, "api_key": "${TEAM_WORDS}"}
        (tmp_path / "team.yaml").write_text(json.dumps({"workers": {"w": {"model": model}}, "plan": TWO_TASKS}))
        flags = ("--reasoning", "low", "--max-output-tokens", "77", "--max-calls", "1", "--store", "runs")
        command("run", "team.yaml", "Go", "--id", "r", *flags)
        assert len(server.requests) == 1
        resumed = command("resume", "r", "--max-calls", "9", "--store", "runs")
    assert resumed.returncode == 0, resumed.stderr
    sent = [
        (each["temperature"], each["reasoning_effort"], each["seed"], each["max_tokens"]) for each in server.requests
    ]
    assert sent == [(0.2, "low", 7, 77)] * 2
    assert {each["authorization"] for each in server.headers} == {f"Bearer {OWN_KEY}"}
    assert b"I was sent" in stored(tmp_path / "runs")
    assert OWN_KEY.encode() not in stored(tmp_path / "runs")


def paused_run(model):
    """A run that has made one of its two calls to the `model` option."""
    team = team_of()
    team.run("Go", id="r", plan=TWO_TASKS, model=model, budget=Budget(calls=1), store="runs")
    return team


def test_a_resume_keeps_the_settings_of_the_model_that_the_run_was_given():
    with ChatServer(lambda body: "Hi") as server:
        team = paused_run(resolve("vllm:m", temperature=0.3, base_url=server.url, price=Price(1, 2)))
        before = len(server.requests)
        team.resume("r", budget=Budget(calls=3, usd=1), store="runs")
    assert len(server.requests) > before
    assert {each["temperature"] for each in server.requests} == {0.3}


@pytest.mark.parametrize("place", ["api_key", "base_url", "options"])
def test_a_resume_asks_for_a_model_that_held_a_secret(tmp_path, place):
    with ChatServer(lambda body: "Hi") as server:
        secrets = {"api_key": OWN_KEY, "base_url": f"{server.url}?k={OWN_KEY}", "options": {"token": OWN_KEY}}
        model = resolve("vllm:m", **{"base_url": server.url, place: secrets[place]})
        team = paused_run(model)
        with pytest.raises(ConfigError, match="Give the model again"):
            team.resume("r", budget=Budget(calls=3), store="runs")
        team.resume("r", model=model, budget=Budget(calls=3), store="runs")
    assert len(server.requests) > 1
    assert OWN_KEY.encode() not in stored(tmp_path / "runs")


def test_the_reply_cache_keeps_settings_apart():
    variants = [{}, {"temperature": 0}, {"reasoning": "low"}, {"options": {"seed": 1}}]
    with ChatServer(lambda body: "Hi") as server:
        for keywords in variants * 2:
            team_of(resolve("vllm:m", base_url=server.url, **keywords)).run("Go", plan=ONE_TASK, cache=True)
    assert len(server.requests) == len(variants)


def binding_claude(calls):
    """Calls a tool `calls` times, and refuses a thinking block if anything before it has changed."""

    def bare(value):
        if isinstance(value, dict):
            return {key: bare(each) for key, each in value.items() if key != "cache_control"}
        return list(map(bare, value)) if isinstance(value, list) else value

    def respond(body):
        messages = body["messages"]

        def signature(count):
            return hashlib.sha256(json.dumps(bare([body["tools"], messages[:count]])).encode()).hexdigest()

        binding = body.get("thinking", {}).get("block_binding")
        if binding and body["thinking"]["type"] != "adaptive":
            return Reply("thinking.block_binding: Extra inputs are not permitted", status=400)
        for place, message in enumerate(messages):
            stale = any(each.get("signature", signature(place)) != signature(place) for each in message["content"])
            if stale and binding != {"prefix_mismatch_behavior": "drop_block"}:
                return Reply("Invalid `signature`. The block is bound to a different conversation.", status=400)
        turn = len(messages) // 2
        use = {"type": "tool_use", "id": f"t{turn}", "name": "report", "input": {"number": turn}}
        blocks = [
            {"type": "thinking", "thinking": "Hm.", "signature": signature(len(messages))},
            use if turn < calls else {"type": "text", "text": "Done."},
        ]
        usage = {"input_tokens": len(json.dumps(messages)) // 4, "output_tokens": 9}
        start = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
        events = [{"type": "message_start", "message": start}]
        for index, block in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events.append({"type": "content_block_stop", "index": index})
        end = {"stop_reason": "tool_use" if turn < calls else "end_turn"}
        events += [{"type": "message_delta", "delta": end, "usage": {"output_tokens": 9}}, {"type": "message_stop"}]
        return Reply(body=named(*events))

    return respond


@pytest.mark.parametrize("reasoning", [None, "none"])
@pytest.mark.parametrize(("lines", "calls"), [(6000, 1), (900, 7)], ids=["abridged", "compacted"])
def test_claude_goes_on_after_its_transcript_changes(serve, reasoning, lines, calls):
    @tool(effect="read")
    async def report(number: int) -> str:
        """Gets a report."""
        return f"Line of report {number}.\n" * lines

    server = serve("anthropic", binding_claude(calls))
    model = resolve("anthropic:claude-sonnet-5-5", context_tokens=30_000, reasoning=reasoning)
    result = team_of(model, tools=[report]).run("Go", plan=ONE_TASK)
    assert (result.status, result.tasks[0].attempts) == ("succeeded", 1)
    assert json.dumps(server.requests[-1]).count("Line of report") < lines * calls
    if reasoning is None:
        assert len(server.requests) == calls + 1
        assert "thinking-binding" in server.headers[0]["anthropic-beta"]


def groq(answer):
    """Counts the output limit against 8,000 tokens a minute."""

    def respond(body):
        prompt = len(json.dumps([body["messages"], body.get("tools")])) // 4
        if (requested := prompt + (body.get("max_tokens") or body["max_completion_tokens"])) > 8000:
            return Reply(f"Request too large on tokens per minute (TPM): Limit 8000, Requested {requested}", status=413)
        reply = answer(body)
        reply.usage = (prompt, 9)
        return reply

    return respond


def test_a_small_quota_costs_one_refusal_however_the_transcript_grows(serve):
    @tool(effect="read")
    async def report(number: int) -> str:
        """Gets a report."""
        return "Some words. " * 200

    def answer(body):
        turn = len(body["messages"]) // 2
        return Reply(tool_calls=[("report", {"number": turn})]) if turn < 9 else Reply("Done.")

    server = serve("groq", groq(answer))
    result = team_of("groq:openai/gpt-oss-120b", tools=[report]).run("Go", plan=ONE_TASK)
    assert (result.status, result.tasks[0].attempts, len(server.requests)) == ("succeeded", 1, 10)


async def test_a_prompt_above_the_quota_is_a_context_failure(serve):
    serve("groq", groq(lambda body: Reply("Hi")))
    assert (await failure("groq:m", [Message("user", "word " * 7000)])).kind == "context"


def test_a_resume_lists_the_settings_that_have_changed(tmp_path):
    with ChatServer(lambda body: "Hi") as server:
        first = resolve("vllm:m", temperature=0.3, options={"seed": 1}, base_url=server.url, api_key="first-key-words")
        team_of(first).run("Go", plan=TWO_TASKS, id="r", budget=Budget(calls=1), store="runs")
        edited = resolve("vllm:m", reasoning="low", options={"token": OWN_KEY}, base_url=server.url, api_key="other")
        warnings = team_of(edited).resume("r", budget=Budget(calls=9), store="runs").warnings
    assert [each.removeprefix('The team changed: model "vllm:m": ').split(" version")[0] for each in warnings] == [
        "temperature was 0.3, and is not set.",
        "options was",
        'reasoning was not set, and is "low".',
    ]
    assert OWN_KEY.encode() not in stored(tmp_path / "runs")


def test_eval_and_compare_take_the_flags_and_the_judge_goes_without(tmp_path):
    def command(*words):
        return subprocess.run([*warm.command(), *words], capture_output=True, text=True)

    def sent():
        found = [(each.get("reasoning_effort"), each["max_tokens"]) for each in server.requests]
        server.requests.clear()
        return found

    flags = ("--reasoning", "low", "--max-output-tokens", "777")
    with ChatServer(lambda body: "Hi") as server:
        model = {"name": "vllm:m", "base_url": server.url}
        (tmp_path / "team.yaml").write_text(json.dumps({"workers": {"w": {"model": model}}, "plan": ONE_TASK}))
        (tmp_path / "cases.jsonl").write_text('{"goal": "Go", "judge": "It greets."}')
        command("eval", "team.yaml", "cases.jsonl", "--parallel", "1", *flags)
        during_eval = sent()
        assert (during_eval.count(("low", 777)), set(during_eval)) == (2, {("low", 777), (None, 4096)})
        command("run", "team.yaml", "Go", "--id", "r")
        command("compare", "r", "--task", "a", *flags)
        assert sent() == [(None, 4096), ("low", 777)]
