"""The interface behind which working, planning, reviewing and answering all take their turns alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from chargehand.contracts.commands import Job
from chargehand.contracts.messages import Message, Passage, Schema
from chargehand.contracts.plans import Outcome, Packet
from chargehand.contracts.values import Ref
from chargehand.steps.desk import Desk
from chargehand.steps.handing import Handing
from chargehand.steps.wording import as_text, compact, fill_in, section
from chargehand.tools import Tool

_NO_TASK = Message("user")


class Lookup(NamedTuple):
    """A tool call that code makes on the model's behalf."""

    tool: str
    arguments: dict[str, Any]


class Opening(NamedTuple):
    system: str
    user: str
    handed: tuple[Passage, ...] = ()
    """What in `common` and `user` a worker may quote."""
    lookups: tuple[Lookup, ...] = ()
    """Their results go between `common` and `user`."""
    common: str = ""
    """What like tasks are told too. It goes ahead of `user`, where a provider can cache it."""


class Errand(ABC):
    def __init__(self, desk: Desk, job: Job, model: str) -> None:
        self.desk, self.job = desk, job
        self.profile = desk.crew.models[model].profile
        self.small = self.profile.small
        self.member = desk.member(job)
        self.packet = desk.packet(job)
        self.history: Sequence[Message] = ()
        self.task = _NO_TASK
        """The first user message of `history`, without what code looked up for it."""
        self.numbers = False
        """Its passages are shown with their sentences numbered."""
        self.sentences: Sequence[Passage] = ()
        self.last = False
        """No turn can follow this one."""

    @abstractmethod
    async def opening(self) -> Opening | Outcome:
        """The first messages, or the outcome itself if no model is needed for it."""

    @abstractmethod
    def schema(self, seen: Sequence[Passage]) -> Schema | None:
        """The shape of the final reply, given the passages shown so far."""

    @abstractmethod
    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome | Lookup:
        """Raises Invalid. After a lookup, the model takes another turn."""

    def tools(self) -> dict[str, Tool]:
        return {}

    def shown(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        """What the model is sent of its transcript, which must be no more than all of it."""
        return messages

    def terms(self) -> str:
        """What a team's own packet adds to its goal."""
        job, packet, values = self.job, self.packet, self.desk.values
        given = {id: job.outcomes.get(id, Outcome()) for id in job.results if id != job.source}
        results = (Handing(values).result(id, outcome) for id, outcome in given.items())
        parts = (
            section("Item", as_text(values.get(self.job.item)) if self.job.has_item else ""),
            section("Inputs", compact(packet.inputs) if packet.inputs else ""),
            section("Given", "\n".join(results)),
            section("Constraints", "; ".join(self.constraints())),
            section("Done when", packet.done_criteria),
        )
        return "\n\n".join(part for part in parts if part)

    def constraints(self) -> list[str]:
        """The standing rules, then those of each packet from the run's own down."""
        packets = self.desk.packets(self.job)
        return list(dict.fromkeys([*self.member.rules, *(each for packet in packets for each in packet.constraints)]))

    def objective(self) -> str:
        results = {id: self.desk.values.get(value) for id, value in self.job.results.items() if id != self.job.source}
        return fill_in(self.packet.objective, results)[0]

    def objective_of(self, ref: Ref) -> str:
        """The objective of one of the team's tasks, as its worker read it."""
        packet = self.desk.values.typed(ref, Packet)
        if "#" not in packet.objective:
            return packet.objective
        standings = {each.id: each for each in self.job.standings}
        results = {}
        for id in packet.after:
            each = standings.get(id)
            while each is not None and each.replaced_by:
                each = standings[each.replaced_by]
            if each is not None and not each.fans_out:
                results[id] = self.desk.values.get(each.output)
        return fill_in(packet.objective, results)[0]

    def feedback(self) -> str:
        failure = self.job.feedback
        told = failure is not None and failure.kind in _ADVICE
        return f"An earlier attempt failed: {failure.message} {_ADVICE[failure.kind]}" if failure and told else ""


_ADVICE = {
    "truncated": "Be much briefer.",
    "timeout": "Take fewer steps.",
    "max_turns": "Take fewer steps.",
    **dict.fromkeys(("invalid_output", "evidence", "bad_reply", "sent_back", "unsupported"), "Avoid that."),
}
