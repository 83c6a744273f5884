"""A model's listed rates and context size, from the offline data of genai-prices."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from chargehand.contracts.limits import Price
from chargehand.models.providers import Endpoint

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


class Tokens(Struct, frozen=True):
    """What a call used. `input` includes both kinds of cached token, and `output` includes thinking."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    charged: float | None = None
    """US dollars, where the server says what it charged."""


class Listing:
    """One model's entry. The sums are done here, in floats, as the library's own cost 0.6 ms a call."""

    def __init__(self, info: "ModelInfo") -> None:
        self._info = info
        self.context_tokens = info.context_window

    def dearest(self) -> Price | None:
        """The highest rates of any tier and any hour of the coming day, cache writes included."""
        now = datetime.now(UTC)
        day = [vars(self._info.get_prices(now + timedelta(minutes=30 * step))) for step in range(49)]
        # A fee for each request has no upper bound in tokens.
        if any(rates.get("input_mtok") is None or rates.get("requests_kcount") for rates in day):
            return None

        def highest(*keys: str) -> float:
            return max(_highest(rates.get(key) or 0) for rates in day for key in keys)

        return Price(highest("input_mtok", "cache_write_mtok"), highest("output_mtok"))

    def cost(self, tokens: Tokens) -> float:
        rates = vars(self._info.get_prices(datetime.now(UTC)))

        def rate(key: str, otherwise: float = 0.0) -> float:
            return otherwise if rates.get(key) is None else _at(rates[key], tokens.input)

        plain = rate("input_mtok")
        return (
            max(0, tokens.input - tokens.cache_read - tokens.cache_write) * plain
            + tokens.cache_read * rate("cache_read_mtok", plain)
            + tokens.cache_write * rate("cache_write_mtok", plain)
            + tokens.output * rate("output_mtok")
        ) / 1e6


def look_up(endpoint: Endpoint, model: str) -> Listing | None:
    if endpoint.provider.price_list is None:
        return None
    from genai_prices.data_snapshot import get_snapshot

    # Another company's server has its own list. An unknown one is taken for a proxy to the model's maker.
    places = [(None, endpoint.label), (None, None)] if endpoint.is_stand_in else [(endpoint.provider.price_list, None)]
    for provider_id, url in places:
        with suppress(LookupError):
            return Listing(get_snapshot().find_provider_model(model, None, provider_id, url)[1])
    return None


def _highest(rate: Any) -> float:
    if hasattr(rate, "tiers"):
        return float(max([rate.base, *(tier.price for tier in rate.tiers)]))
    return float(rate)


def _at(rate: Any, input_tokens: int) -> float:
    """The size of the prompt picks one tier for all of a call's tokens."""
    if hasattr(rate, "tiers"):
        return float(next((tier.price for tier in reversed(rate.tiers) if input_tokens > tier.start), rate.base))
    return float(rate)
