"""Prices the usage that a function worker reports, and tells the worker how much of its budget is left."""

import re
import time
from functools import lru_cache

from chargehand.agent.context import RunContext
from chargehand.contracts import events as e
from chargehand.contracts.commands import Call
from chargehand.contracts.messages import Usage
from chargehand.models.pricing import PriceEntry, TokenCounts, look_up
from chargehand.models.providers import PROVIDERS, Endpoint

_MAKERS = ("openai", "anthropic", "gemini")


class UsageReporter:
    """Prices and reports the usage of one call, which `began` at that time of the monotonic clock."""

    def __init__(self, run_ctx: RunContext, command: Call, began: float) -> None:
        self._run_ctx, self._command, self._began = run_ctx, command, began
        self._reports = 0
        self._used: dict[str, float] = dict.fromkeys(("tokens", "usd", "calls"), 0)

    def spend(self, input_tokens: int, output_tokens: int, usd: float | None, model: str, calls: int) -> None:
        job, tokens = self._command.job, TokenCounts(input_tokens, output_tokens)
        if usd is None:
            usd = self._cost(model, tokens) if input_tokens or output_tokens or calls else 0.0
        usage = Usage(input_tokens, output_tokens, usd)
        for name, more in (("tokens", usage.tokens), ("usd", usd or 0.0), ("calls", calls)):
            self._used[name] += more
        self._reports += 1
        model = self._run_ctx.values.redact(model)
        self._run_ctx.report(
            e.UsageReported(job.task, self._command.call, job.worker, self._reports, usage, calls, model)
        )

    def left(self) -> dict[str, float]:
        used = self._used | {"seconds": time.monotonic() - self._began}
        return {name: max(0, cap - used[name]) for name, cap in (self._command.job.left or {}).items()}

    def _cost(self, model: str, tokens: TokenCounts) -> float | None:
        """The cost in dollars, if known.

        A price that the user set on one of the team's models wins over the listed price.
        """
        own = self._run_ctx.compiled.models.get(model)
        price = (
            None if not model or (own and "price" in getattr(own, "overrides", ("price",))) else _listed_price(model)
        )
        if price is not None:
            return price.cost(tokens)
        return own.profile.price.of(tokens.input, tokens.output) if own and own.profile.price else None


@lru_cache(maxsize=256)
def _listed_price(model: str) -> PriceEntry | None:
    """The listed price for a name from another library, which may have no provider or an unknown prefix."""
    prefix, colon, name = model.partition(":")
    places = [prefix] if colon and prefix in PROVIDERS else _MAKERS
    name = name if colon and prefix in PROVIDERS else re.split("[:/]", model, maxsplit=1)[-1]
    return next(filter(None, (look_up(Endpoint(PROVIDERS[each]), name) for each in places)), None)
