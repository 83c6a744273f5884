"""What the tools of skills are told about their task, and what they hand back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from chargehand.contracts.commands import Write
from chargehand.contracts.tools import LoadedSkill, Scope, ToolOutput
from chargehand.tools.definition import Builtin, Tool
from chargehand.workspace.edits import EditContext

ATTACHED = "attached"
"""The folder in which a script is given the run's attached files."""


@dataclass(frozen=True, kw_only=True)
class SkillContext(EditContext):
    goal: str = ""
    skills: tuple[LoadedSkill, ...] = ()
    tools: Mapping[str, Tool] = field(default_factory=dict)
    """The tools that the task may call. A script reads and writes no more than they do."""
    writes: Scope = ()
    attached: Mapping[str, Callable[[], bytes]] = field(default_factory=dict)
    """For the name of each file that is attached to the run, a blocking function that reads it."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SkillTool(Builtin):
    """A tool whose calls get a `SkillContext`."""


class SkillOutput(ToolOutput, frozen=True):
    loaded: LoadedSkill | None = None
    writes: tuple[Write, ...] = ()
    receipts: tuple[dict[str, Any], ...] = ()
    """For each file that was written, what its undo needs."""
