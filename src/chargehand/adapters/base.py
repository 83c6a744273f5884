"""One attempt at a task as an outside agent meets it: its packet, its place after a pause, its questions and costs."""

import asyncio
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from chargehand.contracts.errors import Cannot, ChargehandError
from chargehand.contracts.plans import digest
from chargehand.tools.task import Task

_YES = ("yes", "y", "true", "ok", "approve", "approved")

current_driver: ContextVar[asyncio.Task[Any] | None] = ContextVar("chargehand_driver", default=None)
"""What drives the run in this process."""


@dataclass(frozen=True)
class AgentRequirements:
    """What the worker's own keywords ask of its agent."""

    max_turns: int
    data: bool = False
    """Its `output` is something other than text."""
    fields: tuple[str, ...] = ()
    """The fields of that output."""
    required: tuple[str, ...] = ()


class UsageTotals(NamedTuple):
    """What a library has counted so far."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0


class AgentTask:
    """A round is one go at the task from the top. Its checkpoint lets a round outlast attempts and processes."""

    def __init__(self, task: Task, objective: str, prompt: str, wanted: AgentRequirements, place: str) -> None:
        """What was kept for another `place`, or for other inputs, is of no use and is left out."""
        self.task, self._objective, self.prompt, self.wanted = task, objective, prompt, wanted
        saved = task.checkpoint if isinstance(task.checkpoint, dict) else {}
        self._subject = digest(place, task.objective, task.inputs, task.item, task.results)
        self._round: int = saved.get("round", 0)
        self._asked: int = saved.get("asked", 0)
        self.kept: dict[str, Any] = saved.get("kept", {}) if saved.get("subject") == self._subject else {}
        self.counted = UsageTotals()
        self._had_dollars = bool(task.budget.usd)

    @property
    def key(self) -> str:
        """Names this round."""
        return digest(self.task.key, self._subject, self._round)

    @property
    def packet(self) -> dict[str, Any]:
        task = self.task
        return {
            "id": task.id,
            "objective": self._objective,
            "inputs": task.inputs,
            "item": task.item,
            "results": task.results,
            "scope": list(task.scope),
            "constraints": list(task.constraints),
            "notes": list(task.notes),
            "feedback": task.feedback,
        }

    @property
    def interrupted(self) -> bool:
        """The run is being left to be resumed, as after Ctrl-C. Its task has not been given up."""
        driving = current_driver.get()
        return driving is not None and driving.cancelling() > 0

    def keep(self, **state: Any) -> None:
        self.kept = state
        self.task.save({"subject": self._subject, "round": self._round, "asked": self._asked, "kept": state})

    def end_round(self) -> None:
        """Whatever comes next, such as a guardrail's feedback, starts from the top."""
        self._round += 1
        self.keep()

    def ask(self, question: str) -> Any:
        """Answers are known by their question's words, so the number keeps one from serving twice."""
        answer = self.task.ask(f"{question} (question {self._asked + 1})" if self._asked else question)
        self._asked += 1
        return answer

    def refusal(self, action: str) -> str | None:
        """None if a person allows the action, and otherwise what they said."""
        answer = str(self.ask(f"Allow {action}? Answer yes, or say why not."))
        return None if answer.strip().rstrip(".!").lower() in _YES else f"The user did not allow this: {answer}"

    def count(self, totals: UsageTotals, model: str | None) -> None:
        """Reports what has been added since the last time."""
        calls, read, written, usd = (max(0, now - was) for now, was in zip(totals, self.counted, strict=True))
        self.counted = totals
        if calls or read or written:
            self.task.spend(int(read), int(written), usd or None, model, int(calls))

    def afford(self) -> None:
        """Comes before a model call, so a reply that was paid for is never thrown away for its cost."""
        left = self.task.budget
        # A cap of no dollars still allows what is free.
        if left.tokens == 0 or left.calls == 0 or (left.usd == 0 and self._had_dollars):
            raise ChargehandError("The agent was stopped, since the budget has nothing left for another model call.")

    @property
    def most_calls(self) -> int:
        left = self.task.budget.calls
        return self.wanted.max_turns if left is None else max(1, min(self.wanted.max_turns, left))

    def out_of_turns(self) -> Cannot:
        self.afford()
        return Cannot(f"The agent had no answer after {self.wanted.max_turns} model calls. Raise its `max_turns`.")


class Adapter(Protocol):
    description: str
    place: str
    """Where its work is kept between attempts, if not in the checkpoint."""
    counts_turns: bool
    """It keeps to `max_turns`."""

    def replies_in_text(self, wanted: AgentRequirements) -> bool:
        """Whether its prompt must say what form the output takes."""

    def identity(self) -> Iterable[object]:
        """What makes it this agent and no other, in any process: text, classes, functions and lists of them."""

    async def run(self, assignment: AgentTask) -> Any: ...
