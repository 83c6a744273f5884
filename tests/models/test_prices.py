"""The price of a call, held against genai-prices' own sums."""

import genai_prices
import pytest

from chargehand.contracts.limits import Price
from chargehand.models import resolve
from chargehand.models.prices import Tokens, look_up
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
    "tokens", [Tokens(1000, 100), Tokens(1000, 100, 600, 300), Tokens(300_000, 100, 0, 300_000)], ids=str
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
