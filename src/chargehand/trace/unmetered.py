"""Names the workers whose spending is missing from a run's usage, and so from what its caps can hold."""

from collections.abc import Iterable, Sequence

from chargehand.contracts.ids import is_within
from chargehand.contracts.limits import Budget
from chargehand.contracts.policies import Policy
from chargehand.core import State
from chargehand.core.limits.budget import spent

_NEVER_REPORT = ("command", "a2a")
_MOST_NAMED = 10


def unmetered_workers(state: State) -> tuple[str, ...]:
    """The command and A2A workers that were called, and the agents that finished a task and reported no usage."""
    called = state.adapters_called
    found = {key for key, adapter in called.items() if adapter in _NEVER_REPORT}
    if agents := called.keys() - found:
        for task in state.tasks.values():
            if task.worker in agents and task.kind == "function" and task.status == "succeeded" and task.attempts:
                usage = spent(task)
                found |= set() if usage.tokens or usage.usd else {task.worker}
    return tuple(sorted(found))


def cap_notices(policy: Policy, budget: Budget | None) -> list[str]:
    """Warns, before a run, of the workers that a cap of the run, of a team or of a worker can't limit."""
    workers = policy.workers
    unseen = [key for key, each in workers.items() if each.adapter in _NEVER_REPORT]
    return _notices(_under_caps(unseen, policy, budget))


def cap_warnings(state: State) -> list[str]:
    """Warns, in a result, of the unmetered workers that ran under a cap, including the cap of a task."""
    if not (unmetered := unmetered_workers(state)):
        return []
    capped = set(_under_caps(unmetered, state.policy, state.root.budget))
    for task in state.tasks.values():
        if task.worker in unmetered and task.worker not in capped and task.attempts:
            capped |= (
                {task.worker} if any(_caps_usage(each.budget) for each in state.self_and_ancestors(task)) else set()
            )
    return _notices(sorted(capped))


def not_metered(workers: Sequence[str]) -> list[str]:
    """The line that goes with any figure of usage which leaves these workers out, if there are any."""
    return [f"Usage is incomplete: {_named(workers)} went unmetered."] if workers else []


def _under_caps(keys: Iterable[str], policy: Policy, budget: Budget | None) -> list[str]:
    own = [name for name, each in policy.workers.items() if _caps_usage(each.budget)]
    whole = _caps_usage(budget) or policy.allowances
    return [key for key in keys if whole or any(is_within(key, name) for name in own)]


def _caps_usage(budget: Budget | None) -> bool:
    return budget is not None and (budget.tokens, budget.usd, budget.calls) != (None, None, None)


def _notices(workers: Sequence[str]) -> list[str]:
    if not workers:
        return []
    they, report = ("it", "reports") if len(workers) == 1 else ("they", "report")
    return [
        f"No cap on tokens, money or calls holds for {_named(workers)}, since {they} {report} no usage. "
        f"If {they} can spend, limit that where it is spent, or cap the time."
    ]


def _named(workers: Sequence[str]) -> str:
    names = ", ".join(f'"{name}"' for name in workers[:_MOST_NAMED])
    more = f" and {len(workers) - _MOST_NAMED:,} more" if len(workers) > _MOST_NAMED else ""
    return f"worker{'s' if len(workers) > 1 else ''} {names}{more}"
