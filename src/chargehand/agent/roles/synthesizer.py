"""The synthesizer's role: merges groups of results into notes, and writes the team's answer."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from chargehand.agent.context import RunContext
from chargehand.agent.evidence import citations, conflicts
from chargehand.agent.evidence.quotes import check_quotes, join_evidence, load_evidence, quotes_in
from chargehand.agent.output import ExpectedOutput
from chargehand.agent.roles import inputs
from chargehand.agent.roles.base import InitialPrompt, Role
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import as_text, compact_json, preview, prompt, section
from chargehand.contracts.commands import Job
from chargehand.contracts.ids import is_outside_plan
from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Outcome, ResultPart
from chargehand.contracts.policies import local_name

_MAX_MISSING = 10
_MAX_RESULT_CHARS = 2000


class SynthesizerRole(Role):
    def __init__(self, run_ctx: RunContext, job: Job, model: str) -> None:
        super().__init__(run_ctx, job, model)
        self._expected = ExpectedOutput(run_ctx, job)

    async def initial_prompt(self) -> InitialPrompt | Outcome:
        if outcome := self._passed_through():
            return outcome
        schema = self._expected.schema()
        form = prompt("form_json", schema=compact_json(schema)) if schema else ""
        if self.member.cite and self._expected.text and self.style.shows_labels:
            form = prompt("labels")
        system = prompt(
            "merge" if self.job.role == "merge" else self.style.answer_prompt,
            instructions=self.member.instructions,
            form=form,
        )
        outputs = [(local_name(part.task), self.run_ctx.values.get(part.output)) for part in self.job.parts]
        conflicts.merge_duplicates(
            [each for each, part in zip(outputs, self.job.parts, strict=True) if part.pieces == 1]
        )
        user = prompt(
            "findings",
            results="\n\n".join(
                self._format_part(part, each) for part, (_, each) in zip(self.job.parts, outputs, strict=True)
            ),
            missing=section("Not done", self._missing()),
            conflicts=self._conflicts(),
            terms=self.packet_details(),
            feedback=self.feedback(),
            goal=self.packet.objective,
        )
        return InitialPrompt(system, user)

    def schema(self, seen: Sequence[Passage]) -> Schema | None:
        return self._expected.schema()

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome:
        """The supervisor has read nothing itself, so all that it cites or quotes must be its workers' evidence."""
        run_ctx = self.run_ctx
        # Without citations, a recalled result is known to have been used only if there was no other result.
        parts = [part for part in self.job.parts if part.packet is None or not _recalled(part)] or self.job.parts
        value = self._expected.conform(self._expected.parse(reply)[0])
        evidence_ref, unchecked = join_evidence(part.evidence for part in parts), any(part.unchecked for part in parts)
        if self.member.cite and self._expected.text:
            value, cited, unchecked = self._with_citations(value)
            evidence_ref = run_ctx.store(cited) if cited else None
        elif quotes := quotes_in(value):
            unchecked |= not self._quotes_are_real(quotes)
        if self._expected.text and (conflicts_text := self._conflicts()):
            value = f"{value}\n\n{conflicts_text}"
        if self.job.role == "merge":  # Notes are shown without their evidence, so the size leaves it out.
            return replace(run_ctx.outcome(self.job, value, said=True), evidence=evidence_ref, unchecked=unchecked)
        return run_ctx.outcome(self.job, value, evidence_ref, said=True, unchecked=unchecked)

    def _with_citations(self, text: str) -> tuple[str, list[Passage], bool]:
        parts, values = self.job.parts, self.run_ctx.values
        found = list(dict.fromkeys(each for part in parts for each in self._evidence(part)))
        if self._first_reply and (wrong := citations.unknown_labels(text, {each.label for each in found})):
            listed = ", ".join(f"[{label}]" for label in wrong[:6])
            raise InvalidValue(f"These are not the label of any evidence: {listed}. Cite only those shown.", "evidence")
        said = {
            doubt: [as_text(values.get(part.output)) for part in parts if part.unchecked == doubt]
            for doubt in (False, True)
        }
        return citations.cite(text, found, citations.Attribution(found, self.packet.objective, said[False], said[True]))

    def _quotes_are_real(self, quotes: list[dict[str, Any]]) -> bool:
        parts = self.job.parts
        try:
            check_quotes(quotes, [each for part in parts for each in self._evidence(part)])
        except InvalidValue:
            if self._first_reply and any(part.evidence for part in parts):
                raise
            return False
        return True

    @property
    def _first_reply(self) -> bool:
        """Only a first reply is sent back. Later false citations are marked, since failing would lose the answer."""
        return self.job.attempt == 1 and not any(message.role == "assistant" for message in self.history)

    def _evidence(self, part: ResultPart) -> list[Passage]:
        """A result's passages. An output from code or a person is itself evidence."""
        found = load_evidence(self.run_ctx.values, part.evidence)
        if not part.from_code or part.unchecked or _recalled(part):
            return found
        return [*found, Passage(f"task {part.task}", as_text(self.run_ctx.values.get(part.output))[:_MAX_RESULT_CHARS])]

    def _passed_through(self) -> Outcome | None:
        """The output of a run's only task is its answer, untouched, if it has the right shape and was not sent back."""
        tasks, feedback = [each for each in self.job.standings if not each.recalled], self.job.feedback
        if len(tasks) != 1 or tasks[0].fans_out or tasks[0].status != "succeeded" or not (only := tasks[0].outcome):
            return None
        if feedback is not None and feedback.kind == "sent_back":
            return None
        try:
            value = self._expected.conform(self.run_ctx.values.exact.get(only.output))
        except InvalidValue:
            return None
        return self.run_ctx.outcome(self.job, value, only.evidence, said=only.said, unchecked=only.unchecked)

    def _format_part(self, part: ResultPart, output: Any) -> str:
        values, labels = self.run_ctx.values, self.style.shows_labels
        lines = [as_text(inputs.mark_unquoted(output, part.unchecked))]
        heading = "Notes on some of the results"
        if part.packet is not None:
            objective = self.objective_of(part.packet)
            item = f" ({as_text(values.get(part.item))[:80]})" if part.item is not None else ""
            heading = f"[{local_name(part.task)}] {objective[:200]}{item}" if labels else f"{objective[:200]}{item}"
            if labels and self.member.cite and part.from_code and not (part.unchecked or _recalled(part)):
                heading += f" (cite it as [task {part.task}])"
            if self.member.cite or self._expected.quotes:
                lines += inputs.format_quotes(load_evidence(values, part.evidence), output, labels=labels)
        text = "\n".join(lines)
        if part.pieces > 1:
            text = text[len(text) * part.piece // part.pieces : len(text) * (part.piece + 1) // part.pieces]
            heading += f" (piece {part.piece + 1} of {part.pieces})"
        return "\n".join([heading, text, *inputs.evidence_warning(part.unchecked, part.evidence is not None)])

    def _conflicts(self) -> str:
        return section(citations.CONFLICTS_HEADING, self.run_ctx.disagreements(self.job.standings))

    def _missing(self) -> str:
        missing = [(each.packet, each.failure) for each in self.job.standings if each.failure and not each.replaced_by]
        lines = []
        for packet, failure in missing[:_MAX_MISSING]:
            objective = self.objective_of(packet)
            lines.append(f"- {objective[:100]}: {preview(failure.message, 150)}")
        if len(missing) > _MAX_MISSING:
            lines.append(f"- and {len(missing) - _MAX_MISSING:,} more")
        return "\n".join(lines)


def _recalled(part: ResultPart) -> bool:
    return is_outside_plan(part.task)
