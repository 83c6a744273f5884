"""Routers that order workers: by affinity for a key, and by track record in the team's earlier runs."""

import json
import math
import re
from dataclasses import dataclass
from hashlib import blake2b
from typing import Literal, get_args

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.limits import amount, count
from chargehand.contracts.policies import WorkerStats
from chargehand.routing.base import Preference, Ranks, Router, RoutingRequest, field_of, format_names

_KEY = re.compile(r"item|(inputs|item)\.[^.].{0,200}")
Measure = Literal["success", "cost", "latency"]


def affinity(key: str) -> Router:
    """Prefers the same worker for the same value of `key`, such as `inputs.customer` or `item.id`, in every run."""
    if not isinstance(key, str) or not _KEY.fullmatch(key):
        raise ConfigError(f"affinity: the key must be inputs.NAME, item.FIELD or item, not {key!r:.80}.")
    return _Affinity(key)


def track_record(by: Measure = "success", *, min_attempts: int = 5, tolerance: float = 0.1) -> Router:
    """Prefers the workers that took the fewest attempts, or the least money or time, for each past success.

    Args:
        min_attempts: A worker with fewer is tied with the best, so that it gets tried.
        tolerance: Workers within this share of the best are tied with it.
    """
    if by not in get_args(Measure):
        raise ConfigError(f"track_record can't go by {by!r:.80}. {suggest(str(by), get_args(Measure))}")
    return _TrackRecord(
        by, count("track_record: min_attempts", min_attempts), amount("track_record: tolerance", tolerance)
    )


@dataclass(frozen=True)
class _Affinity(Preference):
    key: str

    def rank(self, request: RoutingRequest, names: list[str]) -> tuple[Ranks, str]:
        """Rendezvous hashing: adding or removing a worker moves only the keys that it gains or had."""
        source, _, path = self.key.partition(".")
        value = field_of(request.task.item if source == "item" else request.task.inputs, path)
        if value is None:
            return [names], f"it has no {self.key}"
        text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
        seed = blake2b(text.encode(errors="replace")).digest()
        ordered = sorted(names, key=lambda name: blake2b(seed + name.encode()).digest())
        return [[name] for name in ordered], f'its {self.key} has an affinity for "{ordered[0]}"'


@dataclass(frozen=True)
class _TrackRecord(Preference):
    by: Measure
    min_attempts: int
    tolerance: float

    def rank(self, request: RoutingRequest, names: list[str]) -> tuple[Ranks, str]:
        routing_ctx = request.routing_ctx
        tallies = {
            name: routing_ctx.experience.tallies.get(routing_ctx.workers[name].key, WorkerStats()) for name in names
        }
        known = {name: tally for name, tally in tallies.items() if tally.attempts >= self.min_attempts}
        if len(known) < 2:
            return [names], "too few workers have a track record"
        unit = self._unit(list(known.values()))
        spent = {
            name: getattr(each, unit) / each.successes if each.successes else math.inf for name, each in known.items()
        }
        ranks: Ranks = []
        for name in sorted(known, key=spent.__getitem__):
            if not ranks or spent[name] > spent[ranks[-1][0]] * (1 + self.tolerance):
                ranks.append([])
            ranks[-1].append(name)
        best = ranks[0][0]
        figure = f"{spent[best]:,.3g}" if spent[best] < 100 else f"{spent[best]:,.0f}"
        reason = f'"{best}" has the best record for {self.by} ({figure} {unit} for each success)'
        if not known[best].successes:
            reason = "no worker has succeeded yet"
        if untried := [name for name in names if name not in known]:
            reason += f", and {format_names(untried)} had too few attempts to judge"
        ranks[0] += untried
        return ranks, reason

    def _unit(self, tallies: list[WorkerStats]) -> str:
        """A model with no price is not free, so money is compared only where every model has one."""
        if self.by == "cost":
            return "usd" if all(each.usd or not each.tokens for each in tallies) else "tokens"
        return "attempts" if self.by == "success" else "seconds"
