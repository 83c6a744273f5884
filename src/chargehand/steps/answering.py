"""The supervisor's errands that end in text: merging some results, and writing the answer."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from chargehand.contracts.commands import Job
from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Outcome, Part
from chargehand.contracts.policies import local
from chargehand.steps import citing, conflicts, evidence, handing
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
        form = prompt("form_json", schema=compact(schema)) if schema else ""
        if self.member.cite and self._expected.text and not self.small:
            form = prompt("labels")
        system = prompt(
            "merge" if self.job.role == "merge" else "answer_small" if self.small else "answer",
            instructions=self.member.instructions,
            form=form,
        )
        outputs = [(local(part.task), self.desk.values.get(part.output)) for part in self.job.parts]
        conflicts.merge_duplicates(
            [each for each, part in zip(outputs, self.job.parts, strict=True) if part.pieces == 1]
        )
        user = prompt(
            "findings",
            results="\n\n".join(
                self._show(part, each) for part, (_, each) in zip(self.job.parts, outputs, strict=True)
            ),
            missing=section("Not done", self._missing()),
            conflicts=self._conflicts(),
            terms=self.terms(),
            feedback=self.feedback(),
            goal=self.packet.objective,
        )
        return Opening(system, user)

    def schema(self, seen: Sequence[Passage]) -> Schema | None:
        return self._expected.schema()

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome:
        """The supervisor has read nothing itself, so all that it cites or quotes must be its workers' evidence."""
        desk, parts = self.desk, self.job.parts
        value = self._expected.shaped(self._expected.parse(reply)[0])
        grounds, unchecked = evidence.joined(part.evidence for part in parts), any(part.unchecked for part in parts)
        if self.member.cite and self._expected.text:
            found = evidence.stored(desk.values, grounds)
            known = "\n".join([self.history[1].content, *(each.text for each in found)])
            value, cited = citing.cite(value, found, known)
            grounds, unchecked = desk.store(cited) if cited else None, citing.NO_EVIDENCE in value
        elif grounds is not None and (quotes := evidence.quotes_in(value)):
            said = evidence.strings([desk.values.get(part.output) for part in parts])
            shown = [*evidence.stored(desk.values, grounds), Passage(evidence.hearsay("a worker"), "\n".join(said))]
            unchecked |= any(map(evidence.is_hearsay, evidence.check(quotes, shown)))
        if self._expected.text and (told := self._conflicts()):
            value = f"{value}\n\n{told}"
        outcome = desk.outcome(self.job, value, grounds, said=True, unchecked=unchecked)
        return replace(outcome, size=desk.outcome(self.job, value).size) if self.job.role == "merge" else outcome

    def _passed_through(self) -> Outcome | None:
        """The output of a run's only task is its answer, untouched, if it has the right shape and was not sent back."""
        tasks, feedback = [each for each in self.job.standings if not each.recalled], self.job.feedback
        if len(tasks) != 1 or tasks[0].fans_out or tasks[0].status != "succeeded" or not (only := tasks[0].outcome):
            return None
        if feedback is not None and feedback.kind == "sent_back":
            return None
        try:
            value = self._expected.shaped(self.desk.values.get(only.output))
        except Invalid:
            return None
        return self.desk.outcome(self.job, value, only.evidence, said=only.said, unchecked=only.unchecked)

    def _show(self, part: Part, output: Any) -> str:
        values = self.desk.values
        lines = [as_text(handing.marked(output, part.unchecked))]
        heading = "Notes on some of the results"
        if part.packet is not None:
            objective = self.objective_of(part.packet)
            item = f" ({as_text(values.get(part.item))[:80]})" if part.item is not None else ""
            heading = f"{objective[:200]}{item}" if self.small else f"[{local(part.task)}] {objective[:200]}{item}"
            if self.member.cite or self._expected.quotes:
                lines += handing.quoted(evidence.stored(values, part.evidence), output, labels=not self.small)
        text = "\n".join(lines)
        if part.pieces > 1:
            text = text[len(text) * part.piece // part.pieces : len(text) * (part.piece + 1) // part.pieces]
            heading += f" (piece {part.piece + 1} of {part.pieces})"
        return "\n".join([heading, text, *handing.caution(part.unchecked, part.evidence is not None)])

    def _conflicts(self) -> str:
        return section("Results disagree", conflicts.told(conflicts.among(self.desk.values, self.job.standings)))

    def _missing(self) -> str:
        missing = [(each.packet, each.failure) for each in self.job.standings if each.failure and not each.replaced_by]
        lines = []
        for packet, failure in missing[:MOST_MISSING]:
            objective = self.objective_of(packet)
            lines.append(f"- {objective[:100]}: {preview(failure.message, 150)}")
        if len(missing) > MOST_MISSING:
            lines.append(f"- and {len(missing) - MOST_MISSING:,} more")
        return "\n".join(lines)
