"""What each team has spent, by user and day, and the reservations that keep its runs within its allowances.

`spend` and `team_spend` outlive the runs, and include the reservations of calls in flight. `reservations` has what a
run may yet give back: its calls in flight (`started`), and a grant for calls that its next commit starts. Once a run's
process is gone, those rows are deleted, which leaves its calls charged in full and frees its grant.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from chargehand.contracts.allowances import (
    NANODOLLARS,
    NOTHING,
    Allowance,
    Amount,
    Balance,
    Grant,
    Refusal,
    ReservationRequest,
    Spend,
    Unit,
    date_of,
    day_of,
    needs_budget,
)
from chargehand.contracts.errors import Failure, StoreError
from chargehand.core import State
from chargehand.store.database import Connection, Database, Writer

_FIGURES = ("tokens", "usd", "calls", "unpriced")
_SUMS = ", ".join(f"coalesce(sum({name}), 0)" for name in _FIGURES)
_RESERVE = "INSERT INTO reservations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
_DROP_GRANT = "DELETE FROM reservations WHERE run = ? AND started = 0"
_PERIODS = {"day": "a day", "month": "a month", "total": "in total"}


class Payer(NamedTuple):
    """Whose allowances a run spends. `owner` is the user, or empty for a run with none."""

    team: str
    owner: str
    allowances: tuple[Allowance, ...]

    @classmethod
    def of(cls, state: State) -> "Payer":
        return cls(state.origin.payer or state.origin.name, state.origin.user or "", state.policy.allowances)


class LedgerEntry(NamedTuple):
    """What one commit changes in the ledger."""

    payer: Payer
    charges: dict[int, Amount]
    """By day, what to add."""
    held: dict[int, Amount]
    """By day, all that the run's calls in flight have reserved."""
    function_costs: dict[str, Amount]
    granted: int | None
    """The day of the grant that the commit uses up."""


@dataclass
class _Tally:
    """The use of one allowance in its current period. `pending` is the part of `used` that may be given back."""

    allowance: Allowance
    used: Amount
    pending: Amount


class RunLedger:
    """One run's side of the ledger. It belongs to the run's journal, whose commits carry its entries."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._charges: dict[int, Amount] = {}
        self._held: dict[int, Amount] = {}
        self._function_costs: dict[str, Amount] = {}
        self.granted: int | None = None
        """The day of the grant that the run holds. The next commit ends it, even one with no events."""

    def mark_written(self, state: State) -> None:
        """Takes all that `state` has spent to be in the ledger already."""
        self._charges, self._held = dict(state.charges), dict(state.held_charges)
        self._function_costs = dict(state.function_costs)

    def entry(self, state: State) -> LedgerEntry | None:
        """What has changed since the last entry, if anything."""
        granted, self.granted = self.granted, None
        if granted is None and state.charges == self._charges and state.held_charges == self._held:
            return None
        days = sorted({*state.charges, *self._charges})
        changes = [(day, state.charges.get(day, NOTHING) - self._charges.get(day, NOTHING)) for day in days]
        costs = {key: cost for key, cost in state.function_costs.items() if cost != self._function_costs.get(key)}
        self.mark_written(state)
        charges = {day: change for day, change in changes if change != NOTHING}
        return LedgerEntry(Payer.of(state), charges, self._held, costs, granted)

    def write(self, connection: Connection, run: int, entry: LedgerEntry) -> None:
        team, owner, _ = entry.payer
        lapsed = entry.granted is not None and not connection.execute(_DROP_GRANT, (run,)).rowcount
        connection.execute("DELETE FROM reservations WHERE run = ?", (run,))
        for day, held in entry.held.items():
            connection.execute(_RESERVE, (run, day, 1, team, owner, *held.figures))
        for day, change in entry.charges.items():
            _add(connection, "spend", {"team": team, "owner": owner, "day": day}, change)
        for day, change in entry.charges.items():
            _add(connection, "team_spend", {"team": team, "day": day}, change)
        for worker, cost in sorted(entry.function_costs.items()):
            connection.execute(
                """INSERT INTO function_costs VALUES (?, ?, ?, ?, ?) ON CONFLICT (team, worker)
                DO UPDATE SET tokens = excluded.tokens, usd = excluded.usd, calls = excluded.calls""",
                (team, worker, cost.tokens, cost.usd, cost.calls),
            )
        if lapsed and entry.charges and entry.granted is not None:
            self._require_room(connection, entry.payer, entry.granted)

    def reserve(
        self, writer: Writer, run: int, payer: Payer, requests: Mapping[str, ReservationRequest], now: float
    ) -> dict[str, Grant | Refusal]:
        """Answers the requests. One gets no answer while calls in flight may yet leave room for it."""

        def attempt() -> dict[str, Grant | Refusal]:
            with writer.transaction() as connection:
                return self._answer(connection, run, payer, requests, day_of(now))

        answers = writer.patiently(attempt)
        if len(answers) < len(requests) and writer.patiently(lambda: self._settle_dead_runs(writer, run, payer.team)):
            answers = writer.patiently(attempt)
        self.granted = day_of(now) if any(isinstance(each, Grant) for each in answers.values()) else None
        return answers

    def _answer(
        self, connection: Connection, run: int, payer: Payer, requests: Mapping[str, ReservationRequest], today: int
    ) -> dict[str, Grant | Refusal]:
        self._database.take_turn(connection, f"allowances:{payer.team}")
        connection.execute(_DROP_GRANT, (run,))
        tallies = _tallies(connection, payer, today)
        costs: dict[str | None, Amount] = {}
        if any(each.worker for each in requests.values()):
            query = "SELECT worker, tokens, usd, calls FROM function_costs WHERE team = ?"
            costs = {worker: Amount(*cost) for worker, *cost in connection.execute(query, (payer.team,)).fetchall()}
        answers: dict[str, Grant | Refusal] = {}
        total = None
        for key, request in requests.items():
            cost = costs.get(request.worker, NOTHING)
            refusal = _unbounded(request, cost, payer) or _refusal(tallies, request, payer, today)
            if answer := refusal or _grant(tallies, request, request.most.at_least(cost), today):
                answers[key] = answer
            if isinstance(answer, Grant):
                total = (total or NOTHING) + answer.amount
                for tally in tallies:
                    tally.used, tally.pending = tally.used + answer.amount, tally.pending + answer.amount
        if total is not None:
            connection.execute(_RESERVE, (run, today, 0, payer.team, payer.owner, *total.figures))
        return answers

    def _settle_dead_runs(self, writer: Writer, run: int, team: str) -> bool:
        """Deletes the reservations of the team's runs that no process drives. Returns whether there were any."""
        query = "SELECT DISTINCT runs.run, id, fence FROM reservations JOIN runs USING (run) WHERE"
        holders = self._database.rows(f"{query} reservations.team = ? AND runs.run <> ?", team, run)
        live = self._database.leased([id for _, id, _ in holders])
        dead = sorted((number, fence) for number, id, fence in holders if id not in live)
        if dead:
            with writer.transaction() as connection:
                # A run that has been resumed meanwhile has a higher fence.
                same = "SELECT run FROM runs WHERE run = ? AND fence = ?"
                connection.executemany(f"DELETE FROM reservations WHERE run IN ({same})", dead)
        return bool(dead)

    def _require_room(self, connection: Connection, payer: Payer, today: int) -> None:
        """For a run that lost its lease for a while, so that another run took it for dead and freed its grant."""
        self._database.take_turn(connection, f"allowances:{payer.team}")
        for tally in _tallies(connection, payer, today):
            if any(getattr(tally.used, unit) > cap for unit, cap in tally.allowance.caps.items()):
                raise StoreError("The run's reservation lapsed while the store was out of reach. Resume the run.")


def spend_by_day(database: Database, team: str | None = None, since: float = 0.0) -> list[Spend]:
    """What teams have spent for each user, the latest day first. It leaves out the calls that are in flight."""
    where = "day >= ?" if team is None else "day >= ? AND {0}.team = ?"
    given = [day_of(since)] if team is None else [day_of(since), team]
    names = "{0}.team, owner, day, {0}.tokens, usd, calls, unpriced"
    rows = database.rows(
        f"SELECT '', {names} FROM spend WHERE {where}".format("spend")
        + f" UNION ALL SELECT id, {names} FROM reservations JOIN runs USING (run) WHERE started = 1 AND {where}".format(
            "reservations"
        ),
        *given,
        *given,
    )
    live = database.leased([id for id, *_ in rows if id])
    totals: dict[tuple[int, str, str], Amount] = {}
    for id, name, owner, day, *figures in rows:
        if not id or id in live:
            total = totals.get(key := (-day, name, owner), NOTHING)
            totals[key] = total - Amount(*figures) if id else total + Amount(*figures)
    return [
        Spend(
            team=name,
            user=owner or None,
            day=date_of(-day),
            tokens=total.tokens,
            usd=total.usd / NANODOLLARS,
            calls=total.calls,
            unpriced=total.unpriced > 0,
        )
        for (day, name, owner), total in sorted(totals.items())
        if total != NOTHING
    ]


def balances(database: Database, team: str, allowances: Sequence[Allowance], now: float) -> list[Balance]:
    """The use of each allowance in its current period: the team's, or that of each user who has spent in it."""
    found, today = [], day_of(now)
    for allowance in allowances:
        days = allowance.days(today)
        query = f"SELECT '', {_SUMS} FROM team_spend WHERE team = ? AND day >= ? AND day < ?"
        if allowance.each:
            query = f"SELECT owner, {_SUMS} FROM spend WHERE team = ? AND day >= ? AND day < ? GROUP BY owner"
        for owner, tokens, usd, calls, _ in sorted(database.rows(query, team, days.start, days.stop)):
            figures = {"tokens": tokens, "usd": usd / NANODOLLARS, "calls": calls}
            found.append(Balance(allowance=allowance, user=owner or None, renews=allowance.renews(today), **figures))
    return found


def _add(connection: Connection, table: str, key: dict[str, object], change: Amount) -> None:
    sums = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in _FIGURES)
    values = (*key.values(), *change.figures)
    insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})"
    connection.execute(f"{insert} ON CONFLICT ({', '.join(key)}) DO UPDATE SET {sums}", values)


def _tallies(connection: Connection, payer: Payer, today: int) -> list[_Tally]:
    tallies = []
    for allowance in payer.allowances:
        days, where = allowance.days(today), "team = ? AND day >= ? AND day < ?"
        given: list[object] = [payer.team, days.start, days.stop]
        if allowance.each:
            where, given = f"{where} AND owner = ?", [*given, payer.owner]
        # One statement, so that it sees a commit that turns a grant into a charge either wholly or not at all.
        rows = connection.execute(
            f"""SELECT 2, {_SUMS} FROM {"spend" if allowance.each else "team_spend"} WHERE {where}
            UNION ALL SELECT started, {_SUMS} FROM reservations WHERE {where} GROUP BY started""",
            given * 2,
        ).fetchall()
        sums = {kind: Amount(*figures) for kind, *figures in rows}
        granted, in_flight, charged = (sums.get(kind, NOTHING) for kind in range(3))
        tallies.append(_Tally(allowance, charged + granted, in_flight + granted))
    return tallies


def _need(request: ReservationRequest, unit: Unit, used: int) -> int:
    """A function may spend anything, so it needs some room, unless the cap is zero and nothing has been spent."""
    return max(int(getattr(request.least, unit)), int(request.worker is not None and used > 0))


def _grant(tallies: list[_Tally], request: ReservationRequest, most: Amount, today: int) -> Grant | None:
    """The grant for a request that has not been refused, or None if it should wait for calls in flight."""
    left: dict[Unit, int] = {}
    for tally in tallies:
        for unit, cap in tally.allowance.caps.items():
            used = getattr(tally.used, unit)
            if getattr(tally.pending, unit) and cap - used < max(getattr(most, unit), _need(request, unit, used)):
                return None
            left[unit] = min(left.get(unit, cap), cap - used)
    lowered: dict[str, int] = {unit: min(rest, getattr(most, unit)) for unit, rest in left.items()}
    return Grant(today, replace(most, **lowered), left)


def _unbounded(request: ReservationRequest, cost: Amount, payer: Payer) -> Refusal | None:
    """The refusal of a function that has had a `cost` in a unit which an allowance caps and its budget doesn't."""
    for unit in request.unbounded:
        if getattr(cost, unit) and any(unit in each.caps for each in payer.allowances):
            return Refusal(request, Failure("allowance", needs_budget(request.worker or "", unit)), None)
    return None


def _refusal(tallies: list[_Tally], request: ReservationRequest, payer: Payer, today: int) -> Refusal | None:
    """The longest refusal by an allowance that would have no room even if the calls in flight cost nothing."""
    refusals = []
    for tally in tallies:
        for unit, cap in tally.allowance.caps.items():
            spent = getattr(tally.used - tally.pending, unit)
            need = _need(request, unit, spent)
            unpriced = unit == "usd" and request.least.unpriced > 0
            if need <= cap - spent and not unpriced:
                continue
            until = None if unpriced or _need(request, unit, 0) > cap else tally.allowance.renews(today)
            call = "the next call" if request.worker is None else f'worker "{request.worker}"'
            needs = f", which needs up to {_figure(unit, need)}" if getattr(request.least, unit) else ""
            if unpriced:
                lack = f"can never cover {call}, whose price is unknown"
            elif _need(request, unit, 0) > cap:
                lack = f"can never fit {call}{needs}"
            else:
                lack = f"has {_figure(unit, max(0, cap - spent))} left, and no room for {call}{needs}"
            message = f"{_describe(tally.allowance, unit, payer)} {lack}. {_outlook(until)}"
            refusals.append(Refusal(request, Failure("allowance", message), until))
    return max(refusals, key=lambda each: each.until or math.inf, default=None)


def _describe(allowance: Allowance, unit: Unit, payer: Payer) -> str:
    whose = f'team "{payer.team}"'
    if allowance.each:
        whose = f'user "{payer.owner}"' if payer.owner else "runs with no user"
    return f"The allowance of {_figure(unit, allowance.caps[unit])} {_PERIODS[allowance.per]} for {whose}"


def _outlook(until: float | None) -> str:
    if until is None:
        return "Waiting will not help: raise the allowance, then resume the run."
    return f"The run waits until {datetime.fromtimestamp(until, UTC):%Y-%m-%d %H:%M} UTC."


def _figure(unit: Unit, figure: int) -> str:
    if unit == "usd":
        return f"${figure / NANODOLLARS:,.6f}".rstrip("0").rstrip(".")
    return f"{figure:,} {unit.removesuffix('s') if figure == 1 else unit}"
