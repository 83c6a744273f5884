"""The two kinds of router, and how a list of them comes to one shortlist."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from chargehand.routing.cases import Case

Ranks = list[list[str]]
"""Names, best first. Those in one rank are as good as each other."""

MOST_NAMED = 4


class Router:
    places_goals = False
    by_load = False


class Filter(Router, ABC):
    """Rules workers out. What it has removed never gets the task, even if the rest fail."""

    places_goals = True

    @abstractmethod
    async def keep(self, case: Case, names: list[str]) -> tuple[list[str] | None, str]:
        """Those of the names that remain, or None to abstain, and why."""


class Preference(Router, ABC):
    """Orders workers that were tied."""

    @abstractmethod
    def rank(self, case: Case, names: list[str]) -> tuple[Ranks, str]:
        """All the names, and why they are in that order."""


class _LeastLoaded(Router):
    """Only the core knows the load, so this just marks where in the list it counts."""

    by_load = True


def least_loaded() -> Router:
    """Ties always go to the least loaded worker. This makes load count for more than the preferences after it."""
    return _LeastLoaded()


class Shortlist(NamedTuple):
    names: list[str]
    tied: int
    reason: str


async def shortlist(routers: Sequence[Router], case: Case, names: list[str]) -> Shortlist:
    """It is empty for a goal that no filter placed, and for a task that a filter left with no worker."""
    ranks = by_load = [names]
    placed, load_counts = not case.goal, False
    reasons: list[str] = []
    abstentions: list[str] = []
    for router in routers:
        left = [name for rank in ranks for name in rank]
        if isinstance(router, Filter) and (len(left) > 1 or not placed):
            kept, reason = await router.keep(case, left)
            if kept is None:
                abstentions.append(reason)
                continue
            if not kept:
                return Shortlist([], 0, _joined([reason]))
            ranks, by_load, placed = _only(ranks, set(kept)), _only(by_load, set(kept)), True
            reasons.append(reason)
        elif isinstance(router, Preference):
            rulings = [router.rank(case, rank) if len(rank) > 1 else ([rank], "") for rank in ranks]
            ranks = [rank for split, _ in rulings for rank in split]
            by_load = by_load if load_counts else ranks
            (reasons if len(rulings[0][0]) > 1 else abstentions).append(rulings[0][1])
        load_counts |= router.by_load
    if not placed:
        return Shortlist([], 0, _joined(abstentions))
    return Shortlist([name for rank in ranks for name in rank], len(by_load[0]), _joined(reasons or abstentions))


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(f'"{name}"' for name in names[:MOST_NAMED]) + more


def _only(ranks: Ranks, kept: set[str]) -> Ranks:
    return [left for rank in ranks if (left := [name for name in rank if name in kept])]


def _joined(reasons: list[str]) -> str:
    text = "; ".join(dict.fromkeys(filter(None, reasons)))
    return text and f"{text[0].upper()}{text[1:]}."
