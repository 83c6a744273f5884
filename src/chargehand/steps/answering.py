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
LONGEST_RESULT = 2000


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
        desk = self.desk
        # Without citations there is no telling whether it used what was recalled, unless that was all that it had.
        parts = [part for part in self.job.parts if part.packet is None or not _recalled(part)] or self.job.parts
        value = self._expected.shaped(self._expected.parse(reply)[0])
        grounds, unchecked = evidence.joined(part.evidence for part in parts), any(part.unchecked for part in parts)
        if self.member.cite and self._expected.text:
            value, cited, unchecked = self._cited(value)
            grounds = desk.store(cited) if cited else None
        elif quotes := evidence.quotes_in(value):
            unchecked |= not self._all_real(quotes)
        if self._expected.text and (told := self._conflicts()):
            value = f"{value}\n\n{told}"
        if self.job.role == "merge":  # Its notes are shown without their evidence, which so takes no room.
            return replace(desk.outcome(self.job, value, said=True), evidence=grounds, unchecked=unchecked)
        return desk.outcome(self.job, value, grounds, said=True, unchecked=unchecked)

    def _cited(self, text: str) -> tuple[str, list[Passage], bool]:
        parts, values = self.job.parts, self.desk.values
        found = list(dict.fromkeys(each for part in parts for each in self._evidence(part)))
        if self._first_reply and (wrong := citing.false_labels(text, {each.label for each in found})):
            listed = ", ".join(f"[{label}]" for label in wrong[:6])
            raise Invalid(f"These are not the label of any evidence: {listed}. Cite only those shown.", "evidence")
        said = {
            doubt: [as_text(values.get(part.output)) for part in parts if part.unchecked == doubt]
            for doubt in (False, True)
        }
        return citing.cite(text, found, citing.Attribution(found, self.packet.objective, said[False], said[True]))

    def _all_real(self, quotes: list[dict[str, Any]]) -> bool:
        parts = self.job.parts
        try:
            evidence.check(quotes, [each for part in parts for each in self._evidence(part)])
        except Invalid:
            if self._first_reply and any(part.evidence for part in parts):
                raise
            return False
        return True

    @property
    def _first_reply(self) -> bool:
        """What is still false in a second reply is marked, since failing would lose the whole answer."""
        return self.job.attempt == 1 and not any(message.role == "assistant" for message in self.history)

    def _evidence(self, part: Part) -> list[Passage]:
        """What code or a person gave is evidence in itself."""
        found = evidence.stored(self.desk.values, part.evidence)
        if not part.from_code or part.unchecked or _recalled(part):
            return found
        return [*found, Passage(f"task {part.task}", as_text(self.desk.values.get(part.output))[:LONGEST_RESULT])]

    def _passed_through(self) -> Outcome | None:
        """The output of a run's only task is its answer, untouched, if it has the right shape and was not sent back."""
        tasks, feedback = [each for each in self.job.standings if not each.recalled], self.job.feedback
        if len(tasks) != 1 or tasks[0].fans_out or tasks[0].status != "succeeded" or not (only := tasks[0].outcome):
            return None
        if feedback is not None and feedback.kind == "sent_back":
            return None
        try:
            value = self._expected.shaped(self.desk.values.exact.get(only.output))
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
            if self.member.cite and part.from_code and not (part.unchecked or self.small or _recalled(part)):
                heading += f" (cite it as [task {part.task}])"
            if self.member.cite or self._expected.quotes:
                lines += handing.quoted(evidence.stored(values, part.evidence), output, labels=not self.small)
        text = "\n".join(lines)
        if part.pieces > 1:
            text = text[len(text) * part.piece // part.pieces : len(text) * (part.piece + 1) // part.pieces]
            heading += f" (piece {part.piece + 1} of {part.pieces})"
        return "\n".join([heading, text, *handing.caution(part.unchecked, part.evidence is not None)])

    def _conflicts(self) -> str:
        return section("Results disagree", self.desk.disagreements(self.job.standings))

    def _missing(self) -> str:
        missing = [(each.packet, each.failure) for each in self.job.standings if each.failure and not each.replaced_by]
        lines = []
        for packet, failure in missing[:MOST_MISSING]:
            objective = self.objective_of(packet)
            lines.append(f"- {objective[:100]}: {preview(failure.message, 150)}")
        if len(missing) > MOST_MISSING:
            lines.append(f"- and {len(missing) - MOST_MISSING:,} more")
        return "\n".join(lines)


def _recalled(part: Part) -> bool:
    return part.task.startswith("@")
