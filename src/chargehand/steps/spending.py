"""Prices what a function worker says that it has spent, and tells it what it has left."""

import re
import time
from functools import lru_cache

from chargehand.contracts import events as e
from chargehand.contracts.commands import Call
from chargehand.contracts.messages import Usage
from chargehand.models.prices import Listing, Tokens, look_up
from chargehand.models.providers import PROVIDERS, Endpoint
from chargehand.steps.desk import Desk

_MAKERS = ("openai", "anthropic", "gemini")


class Purse:
    """For one call, which `began` at this time of the monotonic clock."""

    def __init__(self, desk: Desk, command: Call, began: float) -> None:
        self._desk, self._command, self._began = desk, command, began
        self._reports = 0
        self._used: dict[str, float] = dict.fromkeys(("tokens", "usd", "calls"), 0)

    def spend(self, input_tokens: int, output_tokens: int, usd: float | None, model: str, calls: int) -> None:
        job, tokens = self._command.job, Tokens(input_tokens, output_tokens)
        if usd is None:
            usd = self._cost(model, tokens) if input_tokens or output_tokens or calls else 0.0
        usage = Usage(input_tokens, output_tokens, usd)
        for name, more in (("tokens", usage.tokens), ("usd", usd or 0.0), ("calls", calls)):
            self._used[name] += more
        self._reports += 1
        model = self._desk.values.redact(model)
        self._desk.report(e.Spent(job.task, self._command.call, job.worker, self._reports, usage, calls, model))

    def left(self) -> dict[str, float]:
        used = self._used | {"seconds": time.monotonic() - self._began}
        return {name: max(0, cap - used[name]) for name, cap in (self._command.job.left or {}).items()}

    def _cost(self, model: str, tokens: Tokens) -> float | None:
        """A model of the team's may have a price of the user's own."""
        own = self._desk.crew.models.get(model)
        listing = None if not model or (own and "price" in getattr(own, "overrides", ("price",))) else _listing(model)
        if listing is not None:
            return listing.cost(tokens)
        return own.profile.price.of(tokens.input, tokens.output) if own and own.profile.price else None


@lru_cache(maxsize=256)
def _listing(model: str) -> Listing | None:
    """Other libraries name a model with no provider, or with their own word for one."""
    prefix, colon, name = model.partition(":")
    places = [prefix] if colon and prefix in PROVIDERS else _MAKERS
    name = name if colon and prefix in PROVIDERS else re.split("[:/]", model, maxsplit=1)[-1]
    return next(filter(None, (look_up(Endpoint(PROVIDERS[each]), name) for each in places)), None)
