"""The price of a call, held against genai-prices' own sums."""

import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import genai_prices
import pytest
from genai_prices import data_snapshot, types

from chargehand.contracts.limits import Price
from chargehand.models import resolve
from chargehand.models.pricing import TokenCounts, look_up
from chargehand.models.providers import PROVIDERS, Endpoint
from tests.models.calls import ask
from tests.servers import Reply


@pytest.mark.parametrize(
    "spec",
    [
        "openai:gpt-4o",
        "openai:gpt-5.5",
        "anthropic:claude-sonnet-4-5",
        "gemini:gemini-2.5-pro",
        "deepseek:deepseek-chat",
        "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    ],
)
@pytest.mark.parametrize(
    "tokens", [TokenCounts(1000, 100), TokenCounts(1000, 100, 600, 300), TokenCounts(300_000, 100, 0, 300_000)], ids=str
)
def test_a_call_costs_what_the_list_says_and_never_more_than_was_reserved(spec, tokens):
    name, _, model = spec.partition(":")
    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    listed = genai_prices.calc_price(usage, model, provider_id=PROVIDERS[name].price_list).total_price
    cost = look_up(Endpoint(PROVIDERS[name]), model).cost(tokens)
    assert cost == pytest.approx(float(listed))
    assert cost <= resolve(spec).profile.price.of(tokens.input, tokens.output) + 1e-12


async def test_cached_tokens_are_charged_at_their_own_price(serve):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 800}}
    serve("openai", Reply(body={"choices": [{"message": {"content": "Paris"}}], "usage": usage}))
    assert (await ask("openai:gpt-4o")).usage.usd == pytest.approx((200 * 2.5 + 800 * 1.25 + 100 * 10) / 1e6)


@pytest.mark.parametrize("spec", ["openai:my-own-model", "ollama:gpt-4o"])
async def test_an_unknown_price_is_none_until_the_user_sets_one(serve, spec):
    serve(spec.partition(":")[0], Reply("Paris", usage=(1000, 100)))
    assert resolve(spec).profile.price is None
    assert (await ask(spec)).usage.usd is None
    assert (await ask(resolve(spec, price=Price(1, 10)))).usage.usd == pytest.approx(0.002)


def test_a_reservation_covers_a_cache_write_that_the_list_leaves_out():
    assert resolve("openrouter:anthropic/claude-3.7-sonnet").profile.price.input == 3.75


def test_a_later_process_has_the_price_without_loading_the_list(tmp_path):
    def look():
        code = """
import sys
from chargehand.models import resolve
print([resolve(spec).profile for spec in ("openai:gpt-4o", "anthropic:claude-sonnet-4-5", "openai:my-own")])
print("genai_prices" in sys.modules)
"""
        return subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()

    profiles, loaded = look()
    assert (loaded, "Price(input=2.5" in profiles) == ("True", True)
    assert look() == [profiles, "False"]
    for fact in (tmp_path / "cache" / "facts").iterdir():
        fact.write_bytes(fact.read_bytes()[:9] + b"\xff")
    assert look() == [profiles, "True"]


def test_a_cache_folder_that_cannot_be_written_does_no_harm(tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert resolve("openai:gpt-4o").profile.price == Price(2.5, 10)


@pytest.mark.parametrize("own_list", [True, False], ids=["a program's own list", "a change to come"])
def test_a_price_that_may_change_is_not_remembered(monkeypatch, tmp_path, own_list):
    snapshot = data_snapshot.get_snapshot()
    provider, info = snapshot.find_provider_model("gpt-4o", None, "openai", None)
    dearer = types.ModelPrice(input_mtok=Decimal(7), output_mtok=Decimal(70))
    if own_list:
        own = data_snapshot.DataSnapshot([replace(provider, models=[replace(info, prices=dearer)])], False)
        monkeypatch.setattr(data_snapshot, "_custom_snapshot", own)
    else:
        tomorrow = types.StartDateConstraint(datetime.now(UTC).date() + timedelta(days=1))
        steps = [types.ConditionalPrice(prices=info.prices), types.ConditionalPrice(tomorrow, prices=dearer)]
        monkeypatch.setattr(info, "prices", steps)
    assert resolve("openai:gpt-4o").profile.price == Price(7, 70)
    assert not (tmp_path / "cache").exists()
