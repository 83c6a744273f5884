"""Where guardrails stand, and what one may say."""

from dataclasses import dataclass
from typing import Any, Literal

Point = Literal["goal", "plan", "arguments", "result", "output", "answer"]
Ruling = Literal["pass", "send_back", "block", "ask"]


@dataclass(frozen=True)
class Verdict:
    """What a guardrail returns to do anything but pass. Make one with a method below."""

    action: Literal["rewrite", "send_back", "block", "ask"]
    value: Any

    @classmethod
    def rewrite(cls, value: Any) -> "Verdict":
        """Go on with this in its place."""
        return cls("rewrite", value)

    @classmethod
    def send_back(cls, reason: str) -> "Verdict":
        """Tell whoever made it what is wrong, and let them try again."""
        return cls("send_back", reason)

    @classmethod
    def block(cls, reason: str) -> "Verdict":
        """Fail the task, with no retry."""
        return cls("block", reason)

    @classmethod
    def ask(cls, reason: str) -> "Verdict":
        """Wait for a person to approve or deny it."""
        return cls("ask", reason)
