"""The synthesizer's role: merges groups of results into notes, and writes the team's answer."""

from collections import Counter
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
from chargehand.contracts.ids import fan_id, is_outside_plan
from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Outcome, ResultPart
from chargehand.contracts.policies import local_name

_MAX_MISSING = 10
_MIN_CAUSE_CHARS = 150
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
        merging, instructions = self.job.role == "merge", self.instructions()
        if merging and instructions:
            instructions = prompt("merge_instructions", instructions=instructions)
        system = prompt("merge" if merging else self.style.answer_prompt, instructions=instructions, form=form)
        outputs = [(local_name(part.task), self.run_ctx.values.get(part.output)) for part in self.job.parts]
        conflicts.merge_duplicates(
            [each for each, part in zip(outputs, self.job.parts, strict=True) if part.pieces == 1]
        )
        user = prompt(
            "findings",
            results=self._results([each for _, each in outputs]),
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

    def _results(self, outputs: list[Any]) -> str:
        """The parts in order. The items of a fan-out have their objective once, and share their warning if they can."""
        parts = self.job.parts
        warnings = [
            inputs.evidence_warning(
                unchecked=part.unchecked,
                said=part.packet is None or not part.from_code,
                some_evidence=part.evidence is not None,
            )
            for part in parts
        ]
        kinds = Counter(
            fan for fan, _ in {(fan_id(part.task), each) for part, each in zip(parts, warnings, strict=True)}
        )
        shown, previous = [], ""
        for part, output, warning in zip(parts, outputs, warnings, strict=True):
            fan = fan_id(part.task)
            text = self._format_part(part, output, first=fan != previous)
            shown.append(inputs.ShownResult(local_name(fan if kinds[fan] == 1 else part.task), text, warning))
            previous = fan
        named = self.style.shows_labels and all(part.packet is not None for part in parts)
        return "\n\n".join(inputs.with_warnings(shown, named=named))

    def _format_part(self, part: ResultPart, output: Any, *, first: bool) -> str:
        values, labels = self.run_ctx.values, self.style.shows_labels
        lines = [as_text(inputs.mark_unquoted(output, part.unchecked and not part.from_code))]
        heading = "Notes on some of the results"
        if part.packet is not None:
            label = f"[{local_name(part.task)}] " if labels else ""
            if part.item is None:
                heading = f"{label}{self.objective_of(part.packet)[:200]}"
            else:
                heading = f"For each item: {self.objective_of(part.packet)[:200]}\n\n" if first else ""
                heading += f"{label}{inputs.item_label(values, part.item)}"
            if labels and self.member.cite and part.from_code and not (part.unchecked or _recalled(part)):
                heading += f" (cite it as [task {part.task}])"
            if self.member.cite or self._expected.quotes:
                lines += inputs.format_quotes(load_evidence(values, part.evidence), output, labels=labels)
        text = "\n".join(lines)
        if part.pieces > 1:
            text = text[len(text) * part.piece // part.pieces : len(text) * (part.piece + 1) // part.pieces]
            heading += f" (piece {part.piece + 1} of {part.pieces})"
        return f"{heading}\n{text}"

    def _conflicts(self) -> str:
        return section(citations.CONFLICTS_HEADING, self.run_ctx.disagreements(self.job.standings))

    def _missing(self) -> str:
        missing = [(each, each.failure) for each in self.job.standings if each.failure and not each.replaced_by]
        lines, room = [], max(self.profile.context_tokens // 8, _MIN_CAUSE_CHARS * len(missing[:_MAX_MISSING]))
        for task, failure in missing[:_MAX_MISSING]:
            items = (self.job.items or {}).get(task.id, ())
            cause = failure.message
            if failed := inputs.failed_items(self.run_ctx.values, items):
                count = sum(each.status != "succeeded" for each in items)
                cause = "\n  - ".join([f"{count:,} of {len(items):,} items did not succeed.", *failed])
            share = min(room // len(missing[:_MAX_MISSING]), _MAX_RESULT_CHARS)
            lines.append(f"- {self.objective_of(task.packet)[:100]}: {preview(cause, share)}")
        if len(missing) > _MAX_MISSING:
            lines.append(f"- and {len(missing) - _MAX_MISSING:,} more")
        return "\n".join(lines)


def _recalled(part: ResultPart) -> bool:
    return is_outside_plan(part.task)
