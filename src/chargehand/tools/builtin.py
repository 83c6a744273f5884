"""What the built-in tools share as definitions."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.tooling import ToolContext
from chargehand.tools.callables import Function
from chargehand.tools.definition import Tool


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Builtin(Tool):
    declares_effect: bool = True
    vet: Function | None = None
    """Takes the call's arguments and may raise ToolError, so that nobody is asked to approve what would be refused."""

    def bind(self, arguments: str, context: ToolContext) -> dict[str, Any]:
        # They have no use for the run's clients, which may be unable to leave this process.
        bound = super().bind(arguments, replace(context, deps=None))
        if self.vet is not None:
            self.vet(**bound)
        return bound


def root_of(tool: str, root: str | PathLike[str]) -> Path:
    if not isinstance(root, str | PathLike) or "\0" in str(root):
        raise ConfigError(f"{tool} takes the path of a folder, not {root!r}.")
    return Path(root).expanduser().absolute()
