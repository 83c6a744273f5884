"""What the steps of one run have at hand, and how they read a job's packets."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chargehand.contracts.commands import Job, Standing
from chargehand.contracts.events import CallEvent
from chargehand.contracts.plans import Outcome, Packet
from chargehand.contracts.tooling import Scope
from chargehand.contracts.values import Ref, Value, digest
from chargehand.steps import conflicts
from chargehand.steps.crew import Crew, Member
from chargehand.steps.evidence import LONGEST_QUOTE, stored
from chargehand.steps.shapes import Invalid
from chargehand.steps.wording import fitted
from chargehand.store import Values
from chargehand.tools import Tool
from chargehand.tools.pool import Runner

if TYPE_CHECKING:
    from chargehand.steps.caching import Cache

LABEL_BYTES = 40
LONGEST_ERROR = 2000


@dataclass(frozen=True)
class Desk:
    crew: Crew
    values: Values
    runner: Runner
    deps: Any = None
    cache: str | None = None
    report: Callable[[CallEvent], None] = field(default=lambda event: None)
    """Takes pulses and checkpoints to the core while a call is still running."""
    progress: Callable[[str, int, int], None] = field(default=lambda task, read, written: None)
    listings: dict[tuple[Path, Scope], Ref] = field(default_factory=dict)
    batches: dict[int, Any] = field(default_factory=dict)
    """Those that are still taking commands, by number."""
    replies: "Cache | None" = None

    @cached_property
    def exact(self) -> "Desk":
        """For what goes to code or to the disk: it reads values with their secrets in place."""
        return self if self.values is self.values.exact else replace(self, values=self.values.exact)

    def member(self, job: Job) -> Member:
        return self.crew.members[job.worker]

    def packet(self, job: Job) -> Packet:
        return self._decoded(job.packets[-1])

    def packets(self, job: Job) -> list[Packet]:
        """They are shared between calls, so nothing in them may be changed."""
        return list(map(self._decoded, job.packets))

    @cached_property
    def _decoded(self) -> Callable[[Ref], Packet]:
        values = self.values
        return lru_cache(maxsize=256)(lambda ref: values.typed(ref, Packet))

    @cached_property
    def disagreements(self) -> Callable[[tuple[Standing, ...]], str]:
        """Comparing reads every output, and a check, a review and the answer all ask about the same ones."""
        values = self.values
        return lru_cache(maxsize=8)(lambda standings: conflicts.told(conflicts.among(values, standings)))

    def inputs(self, job: Job) -> dict[str, Any]:
        """A fresh copy of a task's own inputs, over those of the nested teams above it."""
        inputs: dict[str, Any] = {}
        for ref in job.packets:
            if self._decoded(ref).inputs:
                inputs |= self.values.typed(ref, Packet).inputs
        return inputs

    def scope(self, job: Job) -> Scope:
        """A task that is handed one document to read has only that in its scope."""
        item = self.values.get(job.item) if job.has_item and self._reads_first(job) else None
        scope = self.packets_scope(job)
        # A model may have written the item, and the outermost scope can reveal hidden files.
        return (*(scope or ((".",),)), (item,)) if isinstance(item, str) else scope

    def _reads_first(self, job: Job) -> bool:
        """Its worker does, or one whose task set it off. A packet that no plan has is named after such a worker."""
        sources = (self.crew.members.get(each.id[1:]) for each in self.packets(job) if _linked(each))
        return (job.role == "work" and self.member(job).read_first) or any(each and each.read_first for each in sources)

    def packets_scope(self, job: Job) -> Scope:
        return tuple(tuple(packet.scope) for packet in self.packets(job) if packet.scope)

    def allowed_tools(self, job: Job) -> dict[str, Tool]:
        """Each packet above a task can only narrow what its worker has."""
        if not self.member(job).tools:
            return {}
        packets = self.packets(job)
        # That of a task which set another off could name only the tools of its own worker.
        binding = [*(each for each, below in pairwise(packets) if not _linked(below)), packets[-1]]
        limits = [packet.allowed_tools for packet in binding if packet.allowed_tools is not None]
        return {name: tool for name, tool in self.member(job).tools.items() if all(name in each for each in limits)}

    def tellable(self, text: str, most: int = LONGEST_ERROR) -> str:
        """Fit for the journal: short, with no secret and no lone surrogate."""
        return fitted(self.values.redact(text), most)

    def store(self, value: object) -> Ref:
        try:
            return self.values.put(value)
        except ValueError as error:
            raise Invalid(f"The output can't be stored as JSON: {error}.") from None

    def outcome(
        self, job: Job, output: object, evidence: Value = None, *, said: bool = False, unchecked: bool = False
    ) -> Outcome:
        """Its size includes the heading and the evidence that go with it in the supervisor's prompts."""
        ref = self.store(output)
        heading = len(self.packet(job).objective[:200].encode()) + LABEL_BYTES * (3 if job.has_item else 1)
        size = len(self.values.raw(ref)) + heading + LABEL_BYTES * 2 * unchecked
        for each in stored(self.values, evidence) if evidence else ():
            size += len(each.label) + min(len(each.text), LONGEST_QUOTE) + 16
        return Outcome(ref, size, evidence, said=said, unchecked=unchecked, gist=self._vote(job, ref))

    def _vote(self, job: Job, output: Ref) -> str:
        if not (field := self.member(job).voter):
            return ""
        value = self.values.get(output)
        return digest(conflicts.gist(value.get(field) if isinstance(field, str) and isinstance(value, dict) else value))


def _linked(packet: Packet) -> bool:
    return packet.id.startswith("@")
