"""Works out a run's budget from the default, the team and the call."""

from typing import Any

from msgspec.structs import asdict

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Budget
from chargehand.contracts.policies import Policy

HOSTED_TOKENS = 2_000_000


def run_budget(policy: Policy, *layers: Budget | None) -> Budget:
    """Each layer's caps replace those before it. A money cap that could not be kept is refused."""
    caps: dict[str, Any] = {"tokens": HOSTED_TOKENS} if any(each.hosted for each in policy.models.values()) else {}
    for layer in layers:
        caps |= {name: cap for name, cap in asdict(layer or Budget()).items() if cap is not None}
    budget = Budget(**caps)
    for key, worker in policy.workers.items():
        above = [each for name, each in policy.workers.items() if name == key or key.startswith(f"{name}/")]
        capped = budget.usd is not None or any(each.budget and each.budget.usd is not None for each in above)
        for name in (*worker.models, *worker.tiers) if capped else ():
            if policy.models[name].price is None:
                raise ConfigError(
                    f"The price of \"{name}\" is unknown, so a cap in dollars can't be kept. Set the model's `price`, "
                    "or cap tokens instead."
                )
    return budget
