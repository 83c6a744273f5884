"""Supervisor-worker LLM agents whose runs end, stay in budget and never pay twice."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

if not TYPE_CHECKING and sys.platform == "win32":
    _REFUSAL = (
        "chargehand does not run on Windows, since it needs POSIX processes and file locks. "
        "Run it in WSL (wsl --install) or in a Linux container."
    )
    # The command imports this package before any code of its own can catch an error.
    _program = sys.orig_argv[-len(sys.argv)] if sys.argv[0] == "-m" else sys.argv[0]
    if _program.replace("\\", "/").rpartition("/")[2].lower() in ("chargehand", "chargehand.exe"):
        print(_REFUSAL, file=sys.stderr)
        sys.exit(2)
    raise ImportError(_REFUSAL)

if TYPE_CHECKING:
    from chargehand.contracts.allowances import Allowance
    from chargehand.contracts.attachments import Image
    from chargehand.contracts.errors import Cannot, ChargehandError, ConfigError, StoreError
    from chargehand.contracts.limits import Breaker, Budget, Price, Rate
    from chargehand.contracts.plans import Packet, Plan
    from chargehand.contracts.policies import Verdict
    from chargehand.contracts.results import Result, Update
    from chargehand.contracts.tools import ToolContext, ToolError
    from chargehand.spec.worker import Worker, worker
    from chargehand.team.conversations import Conversations
    from chargehand.team.loader import load_team
    from chargehand.team.memory import Memory
    from chargehand.team.runs import Runs
    from chargehand.team.supervisor import Supervisor
    from chargehand.team.tool_library import ToolLibrary
    from chargehand.tools.definition import tool
    from chargehand.tools.task import Task

__all__ = [
    "Allowance",
    "Breaker",
    "Budget",
    "Cannot",
    "ChargehandError",
    "ConfigError",
    "Conversations",
    "Image",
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
    "ToolLibrary",
    "Update",
    "Verdict",
    "Worker",
    "load_team",
    "tool",
    "worker",
]

# Names load on first use, so that `--help` and each pool process import only what they need.
_MODULES = {
    "contracts.allowances": ("Allowance",),
    "contracts.attachments": ("Image",),
    "contracts.errors": ("Cannot", "ChargehandError", "ConfigError", "StoreError"),
    "contracts.limits": ("Breaker", "Budget", "Price", "Rate"),
    "contracts.plans": ("Packet", "Plan"),
    "contracts.policies": ("Verdict",),
    "contracts.results": ("Result", "Update"),
    "contracts.tools": ("ToolContext", "ToolError"),
    "spec.worker": ("Worker", "worker"),
    "team.conversations": ("Conversations",),
    "team.loader": ("load_team",),
    "team.memory": ("Memory",),
    "team.tool_library": ("ToolLibrary",),
    "team.runs": ("Runs",),
    "team.supervisor": ("Supervisor",),
    "tools.definition": ("tool",),
    "tools.task": ("Task",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
