"""The data of the page of spending: what each team's users have spent, against the team's allowances."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from chargehand.contracts import events as e
from chargehand.contracts.allowances import DAY_SECONDS, Allowance, Balance, Spend, day_of
from chargehand.store import Store
from chargehand.store.ledger import balances, spend_by_day

DAYS = 30
MOST_USERS = 50
"""The most users in one table. The page's filter reaches the others."""
_RECENT_RUNS = 5
"""How many of a team's most recently active runs are searched for its allowances, besides its newest."""
_LAST_POLICY = """SELECT max(seq) FROM events WHERE run = ? AND seq > ? AND seq <= ?
    AND (seq = 1 OR body LIKE '{"type":"run.resumed","policy":%')"""


class _Recorded(NamedTuple):
    """The allowances that a run was last started or resumed with, and when."""

    at: float
    run: str
    allowances: tuple[Allowance, ...]


class SpendReport:
    """Reads the ledger. The viewer has no team, so a team's allowances are those that its runs recorded last."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, float], tuple[int, _Recorded]] = {}
        """By a run's number and time of creation, how far its journal has been searched, and what was found."""

    def read(self, store: Store, wanted: str) -> dict[str, Any]:
        """Every team that has spent anything, with the users whose names contain `wanted`."""
        if not store.exists:
            return {"days": DAYS, "teams": []}
        now, by_team = time.time(), defaultdict(list)
        for each in spend_by_day(store.database, None, now - (DAYS - 1) * DAY_SECONDS):
            by_team[each.team].append(each)
        names = [name for (name,) in store.database.rows("SELECT DISTINCT team FROM team_spend ORDER BY team")]
        known, self._known = self._known, {}

        def matches(user: str | None) -> bool:
            return wanted.casefold() in (user or "").casefold()

        teams = []
        for name in names:
            recorded = max(self._recorded(store, name, known), key=lambda each: each.at, default=None)
            allowances = recorded.allowances if recorded else ()
            spend = [each for each in by_team[name] if matches(each.user)]
            users = sorted(_totals(spend, lambda each: each.user), key=lambda each: (-each["usd"], -each["tokens"]))
            teams.append(
                {
                    "team": name,
                    "recorded_by": recorded and recorded.run,
                    "allowances": [
                        _allowance(each, balances(store.database, name, [each], now), matches, now)
                        for each in allowances
                    ],
                    "users": users[:MOST_USERS],
                    "more_users": max(0, len(users) - MOST_USERS),
                    "by_day": _totals(spend, lambda each: each.day),
                }
            )
        teams.sort(key=lambda each: not each["allowances"])
        return {"days": DAYS, "teams": [each for each in teams if each["users"] or each["allowances"]]}

    def _recorded(
        self, store: Store, team: str, known: dict[tuple[int, float], tuple[int, _Recorded]]
    ) -> Iterable[_Recorded]:
        query = "SELECT run, created, id, seq FROM runs WHERE team = ? ORDER BY {} DESC LIMIT ?"
        active = store.database.rows(query.format("updated"), team, _RECENT_RUNS)
        for run, created, id, seq in {*active, *store.database.rows(query.format("run"), team, 1)}:
            searched, recorded = known.get((run, created), (0, None))
            if seq > searched and (found := store.database.rows(_LAST_POLICY, run, searched, seq)[0][0]):
                _, at, event = next(store.open(id, kept=False).records(found - 1))
                if isinstance(event, e.RunStarted | e.RunResumed) and event.policy is not None:
                    recorded = _Recorded(at, id, event.policy.allowances)
            if recorded is not None:
                self._known[run, created] = seq, recorded
                yield recorded


def _allowance(
    allowance: Allowance, found: Sequence[Balance], matches: Callable[[str | None], bool], now: float
) -> dict[str, Any]:
    """An allowance with its use by the team, or by each user, the nearest to a cap first."""
    caps = {unit: getattr(allowance, unit) for unit in allowance.caps}
    shown = sorted(
        (each for each in found if not allowance.each or matches(each.user)),
        key=lambda each: -max(getattr(each, unit) / cap if cap else 1 for unit, cap in caps.items()),
    )
    return {
        "caps": caps,
        "per": allowance.per,
        "each": allowance.each,
        "renews": allowance.renews(day_of(now)),
        "used": [{"user": each.user} | {unit: getattr(each, unit) for unit in caps} for each in shown[:MOST_USERS]],
        "more": max(0, len(shown) - MOST_USERS),
    }


def _totals(spend: Iterable[Spend], key_of: Callable[[Spend], object]) -> list[dict[str, Any]]:
    totals: dict[object, dict[str, Any]] = {}
    for each in spend:
        total = totals.setdefault(key := key_of(each), {"key": key, "tokens": 0, "usd": 0, "calls": 0, "unpriced": 0})
        for name in ("tokens", "usd", "calls", "unpriced"):
            total[name] += getattr(each, name)
    return list(totals.values())
