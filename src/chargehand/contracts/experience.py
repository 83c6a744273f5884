"""What a team's runs teach its routers and its scheduler."""

from msgspec import Struct


class Tally(Struct, omit_defaults=True):
    """One worker's attempts that came to a success or to a failure of its own, and what they took in all."""

    attempts: int = 0
    successes: int = 0
    seconds: float = 0.0
    tokens: int = 0
    usd: float = 0.0

    def add(self, other: "Tally") -> None:
        self.attempts += other.attempts
        self.successes += other.successes
        self.seconds += other.seconds
        self.tokens += other.tokens
        self.usd += other.usd


class Example(Struct, frozen=True, array_like=True):
    """Work that went to a worker, and whether the worker did it."""

    worker: str
    text: str
    succeeded: bool


class Experience(Struct, omit_defaults=True):
    """Workers go by their keys."""

    tallies: dict[str, Tally] = {}
    seconds: dict[str, float] = {}
    """How long tasks took, by their fingerprints."""
    examples: list[Example] = []
