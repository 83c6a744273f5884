"""Carries out the runs of an evaluation within one cap for them all."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any, Unpack

from msgspec.structs import replace

from chargehand.contracts.limits import Budget, cap_reached
from chargehand.contracts.messages import Usage
from chargehand.contracts.results import Result
from chargehand.judging.entrants import Entrant
from chargehand.judging.sittings import Ran, Sitting
from chargehand.store import Store
from chargehand.team.definition import PlanLike
from chargehand.team.supervisor import Options
from chargehand.trace.spans import plus

_NO_CAP = {"tokens": 2**62, "usd": 1e12}
"""A run's cap can be raised, but not taken away."""


class Spent(Exception):
    """A run's share of the total is not enough for it to go on."""


class Purse:
    """Each run in flight holds a share of what is left as its own cap, so that their sum stays within the total."""

    def __init__(self, sitting: Sitting, total: Budget, deps: Any) -> None:
        self._sitting, self._deps = sitting, deps
        self._total = {name: cap for name in _NO_CAP if (cap := getattr(total, name)) is not None}
        self._left: dict[str, float] = dict(self._total)
        self._spent: dict[str, Usage] = {}
        self._in_flight = 0
        self.width = 1
        """How many runs may be in flight. With 0, none starts."""
        for id in sitting.statuses if self._total else ():
            self._charge(sitting.read(id).result)

    async def run(
        self, entrant: Entrant, id: str, goal: str, plan: PlanLike | None = None, **start: Unpack[Options]
    ) -> Ran:
        """Starts the run or goes on with it. One that has ended is only read."""
        sitting, team = self._sitting, entrant.team
        if sitting.statuses.get(id, "waiting") not in ("waiting", "running"):
            return sitting.read(id)
        budget, held = self._share(id, entrant.budget)
        options = Options(model=entrant.model, deps=self._deps, store=sitting.store, engine="local")
        self._in_flight += 1
        try:
            if id in sitting.statuses:
                await team.aresume(id, **options | Options(budget=self._lifted(id, budget)))
            else:
                await team.arun(goal, id=id, plan=plan, **options | start | Options(budget=budget))
        finally:
            self._in_flight -= 1
            self._left = {name: left + held[name] for name, left in self._left.items()}
        ran = sitting.read(id)
        sitting.statuses[id] = ran.result.status
        self._charge(ran.result)
        if _ran_out(ran.result, [name for name in held if getattr(budget, name) != getattr(entrant.budget, name)]):
            raise Spent
        return ran

    def _share(self, id: str, own: Budget) -> tuple[Budget, dict[str, float]]:
        """The run's caps, and how much of the total they hold."""
        if not self.width:
            raise Spent
        caps: dict[str, Any] = {}
        held = {}
        for name, left in self._left.items():
            used, most = getattr(self._spent.get(id, Usage()), name) or 0, getattr(own, name)
            cap = min(used + max(left, 0) / (self.width - self._in_flight), math.inf if most is None else most)
            caps[name] = int(cap) if name == "tokens" else cap
            held[name] = max(caps[name] - used, 0)
        if caps.get("tokens") == 0:
            raise Spent
        self._left = {name: left - held[name] for name, left in self._left.items()}
        return replace(own, **caps), held

    def _lifted(self, id: str, budget: Budget) -> Budget:
        """It may still have its share of an earlier total as its cap."""
        with Store(self._sitting.store) as store:
            before = store.open(id).load().root.budget or Budget()
        gone = [name for name in _NO_CAP if getattr(budget, name) is None and getattr(before, name) is not None]
        return replace(budget, **{name: _NO_CAP[name] for name in gone})

    def _charge(self, result: Result[Any]) -> None:
        before, self._spent[result.id] = self._spent.get(result.id, Usage()), result.usage
        for name in self._left:
            self._left[name] -= (getattr(result.usage, name) or 0) - (getattr(before, name) or 0)


def _ran_out(result: Result[Any], caps: list[str]) -> bool:
    """Whether the run waits for more of one of these."""
    return any(each.kind == "budget" and cap_reached(each.message) in caps for each in result.waiting)


def total_usage(usages: Iterable[Usage]) -> Usage:
    """The cost is unknown if that of any part which spent something is."""
    parts = [each for each in usages if each != Usage()]
    return reduce(plus, parts) if parts else Usage()
