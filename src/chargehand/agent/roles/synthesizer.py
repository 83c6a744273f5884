"""The supervisor's errands that end in text: merging some results, and writing the answer.

The verifier's errand: it judges whether a worker's evidence supports its output, and whether the task is done.
"""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from chargehand.agent.context import RunContext
from chargehand.agent.evidence import citations, conflicts
from chargehand.agent.evidence.quotes import check_quotes, join_evidence, load_evidence, quotes_in
from chargehand.agent.output import ExpectedOutput, extract_json, without_thinking
from chargehand.agent.roles import inputs
from chargehand.agent.roles.base import InitialPrompt, Role
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import as_text, compact_json, preview, prompt, section
from chargehand.agent.transcript import as_data
from chargehand.contracts.commands import Job
from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Outcome, ResultPart
from chargehand.contracts.policies import local_name

MOST_MISSING = 10
LONGEST_RESULT = 2000
_FAULTS = {"supported": "the evidence does not support the output", "done": "the task is not done"}


class SynthesizerRole(Role):
    def __init__(self, run_ctx: RunContext, job: Job, model: str) -> None:
        super().__init__(run_ctx, job, model)
        self._expected = ExpectedOutput(run_ctx, job)

    async def opening(self) -> InitialPrompt | Outcome:
        if outcome := self._passed_through():
            return outcome
        schema = self._expected.schema()
        form = prompt("form_json", schema=compact_json(schema)) if schema else ""
        if self.member.cite and self._expected.text and not self.small:
            form = prompt("labels")
        system = prompt(
            "merge" if self.job.role == "merge" else "answer_small" if self.small else "answer",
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
                self._show(part, each) for part, (_, each) in zip(self.job.parts, outputs, strict=True)
            ),
            missing=section("Not done", self._missing()),
            conflicts=self._conflicts(),
            terms=self.terms(),
            feedback=self.feedback(),
            goal=self.packet.objective,
        )
        return InitialPrompt(system, user)

    def schema(self, seen: Sequence[Passage]) -> Schema | None:
        return self._expected.schema()

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome:
        """The supervisor has read nothing itself, so all that it cites or quotes must be its workers' evidence."""
        run_ctx = self.run_ctx
        # Without citations there is no telling whether it used what was recalled, unless that was all that it had.
        parts = [part for part in self.job.parts if part.packet is None or not _recalled(part)] or self.job.parts
        value = self._expected.shaped(self._expected.parse(reply)[0])
        grounds, unchecked = join_evidence(part.evidence for part in parts), any(part.unchecked for part in parts)
        if self.member.cite and self._expected.text:
            value, cited, unchecked = self._cited(value)
            grounds = run_ctx.store(cited) if cited else None
        elif quotes := quotes_in(value):
            unchecked |= not self._all_real(quotes)
        if self._expected.text and (told := self._conflicts()):
            value = f"{value}\n\n{told}"
        if self.job.role == "merge":  # Its notes are shown without their evidence, which so takes no room.
            return replace(run_ctx.outcome(self.job, value, said=True), evidence=grounds, unchecked=unchecked)
        return run_ctx.outcome(self.job, value, grounds, said=True, unchecked=unchecked)

    def _cited(self, text: str) -> tuple[str, list[Passage], bool]:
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

    def _all_real(self, quotes: list[dict[str, Any]]) -> bool:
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
        """What is still false in a second reply is marked, since failing would lose the whole answer."""
        return self.job.attempt == 1 and not any(message.role == "assistant" for message in self.history)

    def _evidence(self, part: ResultPart) -> list[Passage]:
        """What code or a person gave is evidence in itself."""
        found = load_evidence(self.run_ctx.values, part.evidence)
        if not part.from_code or part.unchecked or _recalled(part):
            return found
        return [*found, Passage(f"task {part.task}", as_text(self.run_ctx.values.get(part.output))[:LONGEST_RESULT])]

    def _passed_through(self) -> Outcome | None:
        """The output of a run's only task is its answer, untouched, if it has the right shape and was not sent back."""
        tasks, feedback = [each for each in self.job.standings if not each.recalled], self.job.feedback
        if len(tasks) != 1 or tasks[0].fans_out or tasks[0].status != "succeeded" or not (only := tasks[0].outcome):
            return None
        if feedback is not None and feedback.kind == "sent_back":
            return None
        try:
            value = self._expected.shaped(self.run_ctx.values.exact.get(only.output))
        except InvalidValue:
            return None
        return self.run_ctx.outcome(self.job, value, only.evidence, said=only.said, unchecked=only.unchecked)

    def _show(self, part: ResultPart, output: Any) -> str:
        values = self.run_ctx.values
        lines = [as_text(inputs.mark_unquoted(output, part.unchecked))]
        heading = "Notes on some of the results"
        if part.packet is not None:
            objective = self.objective_of(part.packet)
            item = f" ({as_text(values.get(part.item))[:80]})" if part.item is not None else ""
            heading = f"{objective[:200]}{item}" if self.small else f"[{local_name(part.task)}] {objective[:200]}{item}"
            if self.member.cite and part.from_code and not (part.unchecked or self.small or _recalled(part)):
                heading += f" (cite it as [task {part.task}])"
            if self.member.cite or self._expected.quotes:
                lines += inputs.format_quotes(load_evidence(values, part.evidence), output, labels=not self.small)
        text = "\n".join(lines)
        if part.pieces > 1:
            text = text[len(text) * part.piece // part.pieces : len(text) * (part.piece + 1) // part.pieces]
            heading += f" (piece {part.piece + 1} of {part.pieces})"
        return "\n".join([heading, text, *inputs.evidence_warning(part.unchecked, part.evidence is not None)])

    def _conflicts(self) -> str:
        return section("Results disagree", self.run_ctx.disagreements(self.job.standings))

    def _missing(self) -> str:
        missing = [(each.packet, each.failure) for each in self.job.standings if each.failure and not each.replaced_by]
        lines = []
        for packet, failure in missing[:MOST_MISSING]:
            objective = self.objective_of(packet)
            lines.append(f"- {objective[:100]}: {preview(failure.message, 150)}")
        if len(missing) > MOST_MISSING:
            lines.append(f"- and {len(missing) - MOST_MISSING:,} more")
        return "\n".join(lines)


def _recalled(part: ResultPart) -> bool:
    return part.task.startswith("@")


class VerifierRole(Role):
    async def opening(self) -> InitialPrompt | Outcome:
        draft, values = self.job.draft, self.run_ctx.values
        assert draft is not None
        if not self._questions():
            return draft
        quotes = "\n".join(f"[{each.label}] {each.text}" for each in load_evidence(values, draft.evidence))
        system = prompt("verify", form=compact_json(dict.fromkeys(self._questions(), "yes or no") | {"reason": "..."}))
        user = prompt(
            "verify_task",
            objective=self.objective(),
            item=section("Item", as_text(values.get(self.job.item)) if self.job.has_item else ""),
            done=section("Done when", self.packet.done_criteria),
            evidence=section("Evidence", quotes and as_data(quotes)),
            output=as_data(as_text(values.get(draft.output))),
        )
        return InitialPrompt(system, user)

    def schema(self, seen: Sequence[Passage]) -> Schema:
        properties: Schema = {key: {"enum": ["yes", "no"]} for key in self._questions()}
        properties["reason"] = {"type": "string", "maxLength": 100 if self.small else 600}
        return {"type": "object", "properties": properties, "required": list(properties)}

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome:
        said = extract_json(without_thinking(reply))
        said = said if isinstance(said, dict) else {}
        words = {key: str(said.get(key)).lower() for key in self._questions()}
        if any(word not in ("yes", "no", "true", "false") for word in words.values()):
            raise InvalidValue(f"The verifier must answer yes or no for: {', '.join(words)}.")
        if faults := [_FAULTS[key] for key, word in words.items() if word in ("no", "false")]:
            raise InvalidValue(
                f"The verifier found that {' and '.join(faults)}. {said.get('reason', '')}".strip(), "unsupported"
            )
        assert self.job.draft is not None
        return self.job.draft

    def _questions(self) -> list[str]:
        asked = {"supported": self.job.draft and self.job.draft.evidence, "done": self.packet.done_criteria}
        return [key for key, applies in asked.items() if applies]
