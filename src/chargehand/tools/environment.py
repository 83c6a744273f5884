"""`Environment`: a stateful thing, such as a browser or a database, of which each task has its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic

from typing_extensions import TypeVar

from chargehand.contracts.commands import Unfinished
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.tools import Scope
from chargehand.tools.definition import Tool, tool

Session = TypeVar("Session", default=Any)
"""What an environment's `open` returns."""


@dataclass(frozen=True, kw_only=True)
class EnvironmentContext:
    """What `Environment.open` is told."""

    id: str
    """The same whenever this task's environment is opened, so that `open` can find what a crash left behind."""
    task_id: str
    directory: Path
    """An empty folder of the session's own. It is deleted when the session closes, or after a crash."""
    checkpoint: Any = None
    """What `save` returned after the attempt's last recorded call. None if there was no call."""
    scope: Scope = ()
    writes: Scope = ()
    """The patterns of the files that the task may change."""
    deps: Any = field(default=None, repr=False)


class Environment(ABC, Generic[Session]):
    """Put one in a worker's `tools`. A task opens a session at its first call to one of them, and closes it at its end.

    The tools get the session as `context.session`. They run in this process, one at a time and in the model's order.
    """

    name: str
    """Tells a worker's environments apart in the journal."""
    tools: Sequence[Tool | Callable[..., Any]]
    sealed: bool = False
    """Whether checkpoints are encrypted in the journal, as they must be if they hold cookies or other credentials."""

    @abstractmethod
    async def open(self, context: EnvironmentContext) -> Session:
        """Starts a session, in the state that `context.checkpoint` describes."""

    async def save(self, session: Session) -> Any:
        """JSON data from which `open` can restore the session. It is recorded together with each call's result."""
        return None

    def _unfinished(self, session: Session) -> Unfinished | None:
        """For a built-in environment whose session can act between calls, what it has left undone."""
        return None

    async def close(self, session: Session) -> None:
        """Releases the session."""


def environment_tools(environment: Environment) -> list[Tool]:
    """The environment's tools, each tied to it. Raises ConfigError."""
    name, tools = getattr(environment, "name", None), getattr(environment, "tools", None)
    if not isinstance(name, str) or not name or not isinstance(tools, list | tuple):
        raise ConfigError(f"The environment {type(environment).__name__} needs a `name` and a list of `tools`.")
    # A session can't leave this process.
    return [replace(tool(each), environment=environment, thread=True) for each in tools]
