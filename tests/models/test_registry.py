"""Naming a model, setting its limits, and checking its setup."""

import pickle
import subprocess
import sys

import pytest

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Breaker, ModelProfile, Price, Rate
from chargehand.contracts.messages import Message, ModelReply, Usage
from chargehand.models import Model, resolve
from chargehand.models.providers import PROVIDERS, Endpoint
from chargehand.models.registry import check
from tests.models.calls import KEY, ask


class Own:
    name = "own"
    profile = ModelProfile(provider="own", context_tokens=9000)
    holders = 0

    async def open(self):
        self.holders += 1

    async def complete(self, request, progress):
        return ModelReply(Message("assistant", "Paris"), usage=Usage(1000, 100))

    async def close(self):
        self.holders -= 1


@pytest.mark.parametrize(
    ("spec", "hint"),
    [
        ("opnai:gpt-4o", 'Did you mean "openai"?'),
        ("OpenAI:gpt-4o", 'Did you mean "openai"?'),
        ("google:gemini-3.8-flash", 'Did you mean "gemini"?'),
        ("gpt-4o", 'Did you mean "openai:gpt-4o"?'),
        ("ollama/qwen3", 'Did you mean "ollama:qwen3"?'),
        ("locl", 'Did you mean "local"?'),
        ("openai", "openai:MODEL"),
        ("openai:", "openai:MODEL"),
        ("openai: gpt-4o\n", 'Did you mean "openai:gpt-4o"?'),
        ("local:", 'Write "local"'),
        ("", "Choose from: anthropic"),
        ("http://127.0.0.1:8000/v1", "OPENAI_BASE_URL"),
        (42, "must be a name"),
        (None, "must be a name"),
        (Own, "must be a name"),
    ],
)
def test_a_bad_name_says_what_to_write(spec, hint):
    with pytest.raises(ConfigError) as caught:
        resolve(spec)
    assert hint in str(caught.value)


@pytest.mark.parametrize(
    "limits",
    [
        {"price": (1, 2)},
        {"context_tokens": 0},
        {"concurrency": True},
        {"timeout": -1},
        {"rate": 5},
        {"breaker": {}},
        {"context_tokens": 100, "max_output_tokens": 100},
    ],
)
def test_a_bad_limit_is_named(limits):
    with pytest.raises(ConfigError, match=list(limits)[-1]):
        resolve("openai:gpt-4o", **limits)


def test_limits_replace_the_listed_ones_and_add_up():
    limits = {"price": Price(1, 2), "context_tokens": 9000, "max_output_tokens": 500, "concurrency": 3}
    more = {"timeout": 30, "rate": Rate(5), "breaker": Breaker(2)}
    model = resolve(resolve("ollama:qwen3:8b", **limits), **more)
    assert isinstance(model, Model)
    assert model.name == "ollama:qwen3:8b"
    assert {name: getattr(model.profile, name) for name in limits | more} == limits | more
    assert pickle.loads(pickle.dumps(model)).profile == model.profile


def test_local_gets_its_limits():
    model = resolve("local:some/repo", context_tokens=2048)
    assert (model.name, model.profile.context_tokens, model.profile.hosted) == ("local:some/repo", 2048, False)


async def test_an_own_model_passes_through_or_takes_a_price():
    own = Own()
    assert resolve(own) is own
    priced = resolve(own, price=Price(1, 10))
    check(priced)
    assert priced.profile == ModelProfile(provider="own", context_tokens=9000, price=Price(1, 10))
    assert (await ask(priced)).usage == Usage(1000, 100, 0.002)
    assert own.holders == 0


@pytest.mark.parametrize(
    ("provider", "environment", "fix"),
    [
        ("openai", {}, "Set OPENAI_API_KEY"),
        ("openai", {"OPENAI_API_KEY": " "}, "Set OPENAI_API_KEY"),
        ("openai", {"OPENAI_BASE_URL": "https://api.openai.com/v1/"}, "Set OPENAI_API_KEY"),
        ("openai", {"OPENAI_BASE_URL": "localhost:8000"}, "Set OPENAI_BASE_URL"),
        ("openai", {"OPENAI_BASE_URL": "http://localhost:port"}, "Set OPENAI_BASE_URL"),
        ("openai", {"OPENAI_API_KEY": f"{KEY}\n{KEY}"}, "Copy it into OPENAI_API_KEY"),
        ("openrouter", {"OPENAI_API_KEY": KEY}, "Set OPENROUTER_API_KEY"),
        ("anthropic", {}, "Set ANTHROPIC_API_KEY"),
        ("gemini", {}, "Set GEMINI_API_KEY"),
        ("azure", {}, "Set AZURE_OPENAI_ENDPOINT"),
        ("azure", {"AZURE_OPENAI_ENDPOINT": "http://127.0.0.1"}, "Set AZURE_OPENAI_API_KEY"),
        ("bedrock", {}, "AWS_ACCESS_KEY_ID"),
        ("bedrock", {"AWS_BEARER_TOKEN_BEDROCK": KEY}, "Set AWS_REGION"),
        ("vertex", {"GEMINI_API_KEY": KEY}, "Set GOOGLE_CLOUD_PROJECT"),
    ],
)
async def test_what_is_missing_is_named_by_check_and_by_open(monkeypatch, tmp_path, provider, environment, fix):
    for name, value in (environment | {"HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    model = resolve(f"{provider}:some-model")
    with pytest.raises(ConfigError, match=fix) as caught:
        check(model)
    assert KEY not in str(caught.value)
    with pytest.raises(ConfigError, match=fix):
        await model.open()


def test_a_missing_extra_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai", None)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with pytest.raises(ConfigError, match="uv sync --extra providers"):
        check(resolve("anthropic:claude-sonnet-5-5"))


def test_resolving_and_checking_import_no_sdk(monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.setenv(name, KEY)
    code = """
import sys
from chargehand.models.registry import check, resolve
for provider in ("openai", "anthropic", "gemini", "ollama"):
    check(resolve(f"{provider}:some-model"))
heavy = {"openai", "anthropic", "google.genai", "pydantic_ai", "genai_prices", "httpx2", "aiohttp"}
print(sorted(heavy & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":9000", "http://127.0.0.1:9000/v1"),
        ("box:9000", "http://box:9000/v1"),
        ("https://box/", "https://box/v1"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert Endpoint(PROVIDERS["ollama"]).url == url
