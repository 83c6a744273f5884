"""Supervisor-worker LLM agents whose runs end, stay in budget and never pay twice."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chargehand.contracts.errors import Cannot, ChargehandError, ConfigError, StoreError
    from chargehand.contracts.guardrails import Verdict
    from chargehand.contracts.limits import Breaker, Budget, Price, Rate
    from chargehand.contracts.plans import Packet, Plan
    from chargehand.contracts.results import Result, Update
    from chargehand.contracts.tooling import ToolContext, ToolError
    from chargehand.team.finding import load_team
    from chargehand.team.memory import Memory
    from chargehand.team.runs import Runs
    from chargehand.team.supervisor import Supervisor
    from chargehand.team.workers import Worker, worker
    from chargehand.tools.definition import tool
    from chargehand.tools.task import Task

__all__ = [
    "Breaker",
    "Budget",
    "Cannot",
    "ChargehandError",
    "ConfigError",
    "Memory",
    "Packet",
    "Plan",
    "Price",
    "Rate",
    "Result",
    "Runs",
    "StoreError",
    "Supervisor",
    "Task",
    "ToolContext",
    "ToolError",
    "Update",
    "Verdict",
    "Worker",
    "load_team",
    "tool",
    "worker",
]

# Names load on first use, so that `--help` and each pool process import only what they need.
_HOMES = {
    "contracts.errors": ("Cannot", "ChargehandError", "ConfigError", "StoreError"),
    "contracts.guardrails": ("Verdict",),
    "contracts.limits": ("Breaker", "Budget", "Price", "Rate"),
    "contracts.plans": ("Packet", "Plan"),
    "contracts.results": ("Result", "Update"),
    "contracts.tooling": ("ToolContext", "ToolError"),
    "team.finding": ("load_team",),
    "team.memory": ("Memory",),
    "team.runs": ("Runs",),
    "team.supervisor": ("Supervisor",),
    "team.workers": ("Worker", "worker"),
    "tools.definition": ("tool",),
    "tools.task": ("Task",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
