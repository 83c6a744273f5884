"""What a function worker is given."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from chargehand.tools.pool import tell


class Unanswered(BaseException):
    """Ends a function whose question has no answer yet. Like a cancellation, it passes `except Exception`."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """One attempt at one task."""

    id: str = ""
    objective: str = ""
    inputs: dict[str, Any] = field(default_factory=dict)
    attempt: int = 1
    item: Any = None
    """Its element under `for_each`."""
    scope: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    folder: Path | None = None
    """What `scope`, and the items of `for_each: files`, are relative to."""
    key: str = ""
    """The same in every attempt: an idempotency key."""
    checkpoint: Any = None
    """What an earlier attempt last saved."""
    notes: tuple[str, ...] = ()
    """What people have said to the run with `steer`."""
    feedback: str = ""
    """Why a guardrail sent the last attempt's output back."""
    deps: Any = field(default=None, repr=False)
    prepared: Any = field(default=None, repr=False)
    """What its worker's `setup` made."""

    @cached_property
    def results(self) -> dict[str, Any]:
        """The outputs of the tasks in `after`, by id. They are fetched when first read, since they may be large."""
        return self._tell("results", None) or {}

    def heartbeat(self) -> None:
        """Says that the work goes on. It does not move the attempt's deadline."""
        self._tell("heartbeat", None)

    def save(self, checkpoint: Any) -> None:
        """Records JSON data that the next attempt gets as `checkpoint`. It counts as a heartbeat too."""
        self._tell("save", checkpoint)

    def ask(self, question: str) -> Any:
        """A person's answer. Until there is one the task waits, and its function then runs again from the top."""
        answered, answer = self._tell("answer", question) or (False, None)
        if not answered:
            raise Unanswered(question)
        return answer

    def _tell(self, kind: str, payload: Any) -> Any:
        return tell(kind, payload)


class BatchedTask(Task):
    """It shares its call with others, so what it says bears its id."""

    def _tell(self, kind: str, payload: Any) -> Any:
        return tell("batched", (self.id, kind, payload))
