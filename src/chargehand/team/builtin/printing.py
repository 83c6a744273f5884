"""How a built-in team tells the command what to print for a result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from chargehand.contracts.results import Result


@dataclass(frozen=True)
class Printout:
    text: str = ""
    """Written to stdout as UTF-8, unless --json is given."""
    json: Mapping[str, Any] = field(default_factory=dict)
    """Keys that --json adds to those of the result."""
    before_summary: Sequence[str] | None = None
    """Lines for stderr, above the run's one-line summary. None prints the usual report of the run."""
    after_summary: Sequence[str] = ()
    incomplete: bool = False
    """Something is missing from the output, so the command exits 1 even if the run succeeded."""
    before_report: Sequence[str] = ()
    """Lines for stderr, above the usual report."""


Printer = Callable[[Result[Any]], Printout]
