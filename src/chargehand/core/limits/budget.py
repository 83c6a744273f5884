"""Reserve, then settle: the accounts of a run and its tasks, and whether a call fits them."""

import math
from typing import NamedTuple

from chargehand.contracts.errors import Failure
from chargehand.contracts.limits import Budget, BudgetCap, ModelProfile, describe_cap
from chargehand.contracts.messages import Usage
from chargehand.contracts.policies import ROOT
from chargehand.core.state import Account, State, TaskState
from chargehand.text.format import dollars

LEAST_OUTPUT = 256
"""A call is not worth making with less room than this for its reply."""

KEPT_FOR_ANSWER = 0.1
"""The share of the run's budget that workers leave for the supervisor's answer."""
BEFORE_ANSWER = 0.1
"""The share of the run's budget that subscribers' calls may fill before the run has its answer."""

BYTES_PER_TOKEN = 3
"""For estimates of what fits a context. A reservation allows a token for every byte."""
STUB_BYTES = 200
"""The size of the text that stands in for a result that has been set aside."""
READ_BACK_BYTES = 1200
"""The size of the tool that gets such a result back, with what a provider adds to explain tools."""

FIRST_WAVE = 0.5
"""The share of a budget that calls may fill side by side before a reply has shown how their server counts."""

_NO_CAPS = Budget()


class Shortfall(NamedTuple):
    """The budget of `owner` has no room for a call. Unless `final`, calls in flight may yet leave some room."""

    owner: TaskState
    final: bool
    failure: Failure


def hold_reservation(state: State, task: TaskState, reserved: Usage) -> None:
    for each in state.self_and_ancestors(task):
        account = each.account = each.account or Account()
        account.held_tokens += reserved.tokens
        account.held_usd += reserved.usd or 0.0
        account.calls += 1


def settle_reservation(state: State, task: TaskState, reserved: Usage, used: Usage) -> None:
    for each in state.self_and_ancestors(task):
        account = each.account
        assert account is not None
        account.held_tokens -= reserved.tokens
        account.held_usd = account.held_usd - (reserved.usd or 0.0) if account.held_tokens else 0.0
        _add(account, used)


def charge(state: State, task: TaskState, used: Usage, calls: int) -> None:
    """Adds spending that was never reserved to the task's account and to all the accounts above it."""
    for each in state.self_and_ancestors(task):
        account = each.account = each.account or Account()
        account.calls += calls
        _add(account, used)


def refund_call(state: State, task: TaskState) -> None:
    """Takes back the count of a call whose reply came from the cache."""
    for each in state.self_and_ancestors(task):
        assert each.account is not None
        each.account.calls -= 1


def reset_account(task: TaskState) -> None:
    """Clears what counts against a task's own budget. The run's account is never cleared."""
    if task.id != ROOT and task.account is not None:
        task.account = Account(held_tokens=task.account.held_tokens, held_usd=task.account.held_usd)


def charge_time(state: State, task: TaskState, seconds: float) -> None:
    for each, _ in _timed(state, task):
        each.account = each.account or Account()
        each.account.seconds += seconds


def time_left(state: State, task: TaskState) -> tuple[float, TaskState]:
    """The fewest seconds that the budget of the task or an ancestor has left, and whose budget that is."""
    least, owner = math.inf, task
    for each, seconds in _timed(state, task):
        if (rest := seconds - (each.account.seconds if each.account else 0.0)) < least:
            least, owner = rest, each
    return least, owner


def out_of_time(owner: TaskState) -> Failure:
    assert owner.budget is not None
    return Failure("budget", f'Task "{owner.id}" used up its {describe_cap(owner.budget, "seconds")}.')


def spent(task: TaskState) -> Usage:
    account = task.account
    if account is None or not (account.calls or account.input_tokens or account.output_tokens or account.usd):
        return Usage()
    return Usage(account.input_tokens, account.output_tokens, None if account.unpriced else round(account.usd, 9))


def overrun(task: TaskState) -> bool:
    """Whether the task has spent more tokens or dollars than its budget allows."""
    budget, used = task.budget or Budget(), spent(task)
    return used.tokens > (budget.tokens or math.inf) or (budget.usd is not None and (used.usd or 0.0) > budget.usd)


def output_limit(task: TaskState, profile: ModelProfile) -> int:
    """The output tokens of one call. A merge gets few, or a tree of merges would never narrow."""
    usual = min(profile.max_output_tokens, profile.context_tokens // (8 if task.role == "merge" else 2))
    return max(usual, task.attempt.output_limit) if task.attempt else usual


def reserve(state: State, task: TaskState, profile: ModelProfile) -> Usage | Shortfall:
    """The most that the task's next call can cost. The output limit is lowered if only that makes the call fit."""
    assert task.attempt is not None
    surplus = state.extra_input_tokens.get(state.model(task)[0])
    size = task.attempt.input_bound + (surplus or 0)
    output = output_limit(task, profile)
    least = output if task.attempt.whole_output else min(output, LEAST_OUTPUT)
    for owner in state.self_and_ancestors(task):
        if owner.budget is None:
            continue
        busy = owner.account is not None and owner.account.held_tokens > 0
        share = _share(state, owner, task)
        room, cap = _output_allowance(
            owner, size, profile, min(share, FIRST_WAVE) if busy and surplus is None else share
        )
        if room >= output:
            continue
        if busy or room < least or share == BEFORE_ANSWER:
            cost = Usage(size, least, profile.price.of(size, least) if profile.price else None)
            return Shortfall(owner, not busy, _lacking(owner, cap, _no_room("the next call", cost, cap)))
        output = int(room)
    return Usage(size, output, profile.price.of(size, output) if profile.price else None)


def shortfall_for(state: State, task: TaskState, cost: Usage, what: str) -> Shortfall | None:
    """The nearest budget with no room for a call that reserves `cost`, which can't be lowered."""
    for owner in state.self_and_ancestors(task):
        if owner.budget is None:
            continue
        account, rests = owner.account or Account(), _unspent(state, owner, _share(state, owner, task))
        needs: dict[BudgetCap, float] = {
            "usd": math.inf if cost.usd is None else cost.usd + account.held_usd,
            "tokens": cost.tokens + account.held_tokens,
            "calls": 1,
        }
        for cap, need in needs.items():
            if need > rests.get(cap, math.inf):
                return Shortfall(owner, not account.held_tokens, _lacking(owner, cap, _no_room(what, cost, cap)))
    return None


def larger(usage: Usage, other: Usage | None) -> Usage:
    """The larger of each figure. A price that `usage` doesn't know stays unknown."""
    if other is None:
        return usage
    usd = None if usage.usd is None else max(usage.usd, other.usd or 0.0)
    return Usage(max(usage.input_tokens, other.input_tokens), max(usage.output_tokens, other.output_tokens), usd)


def remaining_budget(state: State, task: TaskState) -> dict[str, float] | None:
    """The least that the budgets from the task up have left of each kind, or None if they cap nothing."""
    least: dict[str, float] | None = None
    owner: TaskState | None = task
    # Every call of a function comes through here, and `self_and_ancestors` takes twice as long as this loop.
    while owner is not None:
        if owner.budget is not None and owner.budget != _NO_CAPS:
            least = least or {}
            # A task that was allowed to start may finish, even in the background.
            share = max(_share(state, owner, task), 1 - KEPT_FOR_ANSWER)
            for name, rest in _unspent(state, owner, share).items():
                least[name] = max(0, min(rest, least.get(name, rest)))
        owner = None if owner.parent is None else state.tasks[owner.parent]
    return least


def own_remaining_budget(state: State, task: TaskState) -> dict[BudgetCap, float]:
    """What the task's own budget has left of each kind."""
    return {name: max(0, rest) for name, rest in _unspent(state, task, 1.0).items()} if task.budget else {}


def exhausted_budget(state: State, task: TaskState) -> Shortfall | None:
    """The nearest budget that has nothing left for a function. A cap of no dollars still allows what is free."""
    for owner in state.self_and_ancestors(task):
        if owner.budget is not None and owner.account is not None:
            for name, rest in _unspent(state, owner, _share(state, owner, task)).items():
                if rest <= 0 and name != "seconds" and (name != "usd" or owner.account.usd):
                    lack = f'has nothing left for worker "{task.worker}"'
                    return Shortfall(owner, True, _lacking(owner, name, lack))
    return None


def _add(account: Account, used: Usage) -> None:
    account.input_tokens += used.input_tokens
    account.output_tokens += used.output_tokens
    account.usd += used.usd or 0.0
    account.unpriced |= used.usd is None


def _timed(state: State, task: TaskState) -> list[tuple[TaskState, float]]:
    """The task and its ancestors that have a budget of seconds. The run's own budget has a timer instead."""
    found = []
    while task.parent is not None:
        if task.budget is not None and task.budget.seconds is not None:
            found.append((task, task.budget.seconds))
        task = state.tasks[task.parent]
    return found


def _unspent(state: State, owner: TaskState, share: float) -> dict[BudgetCap, float]:
    budget, account = owner.budget, owner.account or Account()
    assert budget is not None
    rests: dict[BudgetCap, float] = {}
    if budget.tokens is not None:
        rests["tokens"] = math.ceil(budget.tokens * share) - account.input_tokens - account.output_tokens
    if budget.usd is not None:
        rests["usd"] = round(budget.usd * share - account.usd, 9)
    if budget.calls is not None:
        rests["calls"] = _most_calls(budget.calls, share) - account.calls
    if budget.seconds is not None:
        rests["seconds"] = budget.seconds - (state.seconds if owner.id == ROOT else account.seconds)
    return rests


def _share(state: State, owner: TaskState, task: TaskState) -> float:
    """How full the owner's budget may get by the task's calls."""
    if task.origin.background and owner.id == ROOT:
        return 1.0 if owner.ended else BEFORE_ANSWER
    return 1 - KEPT_FOR_ANSWER if owner.id == ROOT and task.role == "work" and state.worker(owner).models else 1.0


def _most_calls(cap: int, share: float) -> int:
    return int(cap * share) if share == BEFORE_ANSWER else cap - (share < 1 and cap > 2)


def _no_room(what: str, cost: Usage, cap: BudgetCap) -> str:
    """Gives the call's size only where the cap depends on it."""
    if cap == "calls":
        return f"has no room for {what}"
    price = f", {dollars(cost.usd)}" if cap == "usd" and cost.usd is not None else ""
    return f"has no room for {what} (up to {cost.tokens:,} tokens{price})"


def _lacking(owner: TaskState, cap: BudgetCap, lack: str) -> Failure:
    assert owner.budget is not None
    whose = "The run's" if owner.id == ROOT else f'Task "{owner.id}": its'
    return Failure("budget", f"{whose} {describe_cap(owner.budget, cap)} {lack}.")


def _output_allowance(owner: TaskState, size: int, profile: ModelProfile, share: float) -> tuple[float, BudgetCap]:
    """Output tokens that still fit after an input of `size`, and the cap that allows fewest."""
    budget, account = owner.budget, owner.account or Account()
    assert budget is not None
    rooms: list[tuple[float, BudgetCap]] = [(math.inf, "tokens")]
    if budget.tokens is not None:
        used = account.input_tokens + account.output_tokens + account.held_tokens
        rooms.append((budget.tokens * share - used - size, "tokens"))
    if budget.usd is not None:
        price = profile.price
        rest = budget.usd * share - account.usd - account.held_usd - price.of(size, 0) if price else -1.0
        if rest < 0 or (price and price.output):
            rooms.append((rest / price.of(0, 1) if rest >= 0 and price else -1.0, "usd"))
    if budget.calls is not None and account.calls >= _most_calls(budget.calls, share):
        rooms.append((-1.0, "calls"))
    return min(rooms, key=lambda each: (each[0], each[1] != "usd"))
