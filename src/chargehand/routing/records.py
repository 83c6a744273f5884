"""Prefers the workers that did best in the team's earlier runs."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.experience import Tally
from chargehand.contracts.limits import amount, count
from chargehand.routing.cases import Case
from chargehand.routing.routers import Preference, Ranks, Router, listed

Measure = Literal["success", "cost", "latency"]


@dataclass(frozen=True)
class _TrackRecord(Preference):
    by: Measure
    min_attempts: int
    tolerance: float

    def rank(self, case: Case, names: list[str]) -> tuple[Ranks, str]:
        panel = case.panel
        tallies = {name: panel.experience.tallies.get(panel.workers[name].key, Tally()) for name in names}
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
            reason += f", and {listed(untried)} had too few attempts to judge"
        ranks[0] += untried
        return ranks, reason

    def _unit(self, tallies: list[Tally]) -> str:
        """A model with no price is not free, so money is compared only where every model has one."""
        if self.by == "cost":
            return "usd" if all(each.usd or not each.tokens for each in tallies) else "tokens"
        return "attempts" if self.by == "success" else "seconds"


def track_record(by: Measure = "success", *, min_attempts: int = 5, tolerance: float = 0.1) -> Router:
    """Prefers the workers that took the fewest attempts, or the least money or time, for each past success.

    Args:
        min_attempts: A worker with fewer is tied with the best, so that it gets tried.
        tolerance: Those within this share of the best are tied with it.
    """
    if by not in get_args(Measure):
        raise ConfigError(f"track_record can't go by {by!r:.80}. {suggest(str(by), get_args(Measure))}")
    return _TrackRecord(
        by, count("track_record: min_attempts", min_attempts), amount("track_record: tolerance", tolerance)
    )
