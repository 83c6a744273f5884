"""The supervisor's errands that end in text: merging some results, and writing the answer."""

from collections.abc import Sequence

from chargehand.contracts.commands import Job
from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Outcome, Part
from chargehand.contracts.policies import local
from chargehand.steps.desk import Desk
from chargehand.steps.errand import Errand, Opening
from chargehand.steps.outputs import Expected
from chargehand.steps.shapes import Invalid
from chargehand.steps.wording import as_text, compact, preview, prompt, section

MOST_MISSING = 10


class Answering(Errand):
    def __init__(self, desk: Desk, job: Job, model: str) -> None:
        super().__init__(desk, job, model)
        self._expected = Expected(desk, job)

    async def opening(self) -> Opening | Outcome:
        if outcome := self._passed_through():
            return outcome
        schema = self._expected.schema()
        system = prompt(
            "merge" if self.job.role == "merge" else "answer_small" if self.small else "answer",
            instructions=self.member.instructions,
            form=prompt("form_json", schema=compact(schema)) if schema else "",
        )
        user = prompt(
            "findings",
            results="\n\n".join(self._show(part) for part in self.job.parts),
            missing=section("Not done", self._missing()),
            terms=self.terms(),
            feedback=self.feedback(),
            goal=self.packet.objective,
        )
        return Opening(system, user)

    def schema(self, seen: Sequence[Passage]) -> Schema | None:
        return self._expected.schema()

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome:
        return self._expected.read(reply, ())

    def _passed_through(self) -> Outcome | None:
        """The output of a run's only task is its answer, untouched, if it has the right shape."""
        standings = self.job.standings
        if len(standings) != 1 or standings[0].fans_out or standings[0].status != "succeeded":
            return None
        try:
            return self._expected.accept(self.desk.values.get(standings[0].output))
        except Invalid:
            return None

    def _show(self, part: Part) -> str:
        values = self.desk.values
        text = as_text(values.get(part.output))
        heading = "Notes on some of the results"
        if part.packet is not None:
            objective = self.objective_of(part.packet)
            item = f" ({as_text(values.get(part.item))[:80]})" if part.item is not None else ""
            heading = f"{objective[:200]}{item}" if self.small else f"[{local(part.task)}] {objective[:200]}{item}"
        if part.pieces > 1:
            text = text[len(text) * part.piece // part.pieces : len(text) * (part.piece + 1) // part.pieces]
            heading += f" (piece {part.piece + 1} of {part.pieces})"
        return f"{heading}\n{text}"

    def _missing(self) -> str:
        missing = [(each.packet, each.failure) for each in self.job.standings if each.failure and not each.replaced_by]
        lines = []
        for packet, failure in missing[:MOST_MISSING]:
            objective = self.objective_of(packet)
            lines.append(f"- {objective[:100]}: {preview(failure.message, 150)}")
        if len(missing) > MOST_MISSING:
            lines.append(f"- and {len(missing) - MOST_MISSING:,} more")
        return "\n".join(lines)
