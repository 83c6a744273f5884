"""The synthesizer's role: merges groups of results into notes, and writes the team's answer."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from chargehand.agent.context import RunContext
from chargehand.agent.draft import AnswerForm
from chargehand.agent.evidence import citations, conflicts
from chargehand.agent.evidence.attribution import Attribution
from chargehand.agent.evidence.conclusions import Step, conclusion
from chargehand.agent.evidence.declining import NOT_ANSWERED, decline_text, says_no_answer
from chargehand.agent.evidence.labels import DistinctLabels, without_ordinal
from chargehand.agent.evidence.marks import CitedText, cite, needs_writer
from chargehand.agent.evidence.questions import Question
from chargehand.agent.evidence.quotes import check_quotes, join_evidence, load_evidence, quotes_in
from chargehand.agent.evidence.relevance import unmentioned
from chargehand.agent.output import ExpectedOutput
from chargehand.agent.roles import inputs
from chargehand.agent.roles.base import InitialPrompt, Role
from chargehand.agent.roles.verdicts import (
    VERDICT,
    Verdict,
    marked_statements,
    misses_question,
    opens_unsupported,
    read_verdict,
)
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import StyledText, as_text, compact_json, preview, prompt, section
from chargehand.contracts.commands import Job
from chargehand.contracts.errors import NOT_FOUND
from chargehand.contracts.ids import fan_id, is_outside_plan
from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Outcome, Packet, ResultPart
from chargehand.contracts.policies import local_name

_MAX_MISSING = 10
_MIN_CAUSE_CHARS, _MAX_CAUSE_CHARS = 150, 600
_MAX_LABELS = 4
_MAX_RESULT_CHARS = 2000


class SynthesizerRole(Role):
    def __init__(self, run_ctx: RunContext, job: Job, model: str) -> None:
        super().__init__(run_ctx, job, model)
        self._expected = ExpectedOutput(run_ctx, job)

    async def initial_prompt(self) -> InitialPrompt | Outcome:
        if outcome := self._passed_through() or self._declined_by_code():
            return outcome
        schema = self._expected.schema()
        form = prompt("form_json", schema=compact_json(schema)) if schema else ""
        if self.member.cite and self._expected.text and self.style.shows_labels:
            form = "\n\n".join(map(prompt, ("labels", "verdict") if self._gives_verdict else ("labels",)))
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
        return VERDICT if self._gives_verdict else self._expected.schema()

    def answer_form(self) -> AnswerForm | None:
        form = super().answer_form()
        return AnswerForm("answer", or_text=True) if form and self._gives_verdict else form

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome:
        """The supervisor has read nothing itself, so all that it cites or quotes must be its workers' evidence."""
        run_ctx = self.run_ctx
        # Without citations, a recalled result is known to have been used only if there was no other result.
        parts = [part for part in self.job.parts if part.packet is None or not _recalled(part)] or self.job.parts
        value = self._expected.parse(reply)[0]
        verdict = read_verdict(value) if self._gives_verdict else Verdict(value)
        value = self._expected.conform(verdict.answer)
        evidence_ref, unchecked = join_evidence(part.evidence for part in parts), any(part.unchecked for part in parts)
        declined = False
        if self.member.cite and self._expected.text:
            said, goal = value, self.packet.objective
            value, cited, unchecked, supported = self._with_citations(said, verdict.missing)
            refuses = self.job.role == "answer" and self._refuses(verdict, cited)
            if verdict.answered and not refuses:
                self._send_back_marks(value, cited, supported=supported)
                refuses = supported and opens_unsupported(value.removesuffix(verdict.missing), goal, cited)
            if self.job.role == "answer" and not (self.style.shows_labels if refuses else supported):
                return self._decline([f"Evidence for an answer to: {goal}"], draft=said)
            if declined := refuses:
                value = _opened_as_decline(value)
            evidence_ref = run_ctx.store(cited) if cited else None
        elif quotes := quotes_in(value):
            unchecked |= not self._quotes_are_real(quotes)
        if self._expected.text and (conflicts_text := self._conflicts()):
            value = f"{value}\n\n{conflicts_text}"
        if self.job.role == "merge":  # Notes are shown without their evidence, so the size leaves it out.
            return replace(run_ctx.outcome(self.job, value, said=True), evidence=evidence_ref, unchecked=unchecked)
        outcome = run_ctx.outcome(self.job, value, evidence_ref, said=True, unchecked=unchecked)
        return replace(outcome, declined=declined)

    @property
    def _gives_verdict(self) -> bool:
        return self.job.role == "answer" and self.member.cite and self._expected.text and self.style.shows_labels

    def _refuses(self, verdict: Verdict, cited: list[Passage]) -> bool:
        """Whether a reply declines. A doubtful one that has no verdict is asked for it once."""
        if verdict.answered is False or says_no_answer(verdict.answer):
            return True
        if verdict.answered or not (self._gives_verdict and cited):
            return False
        doubtful = misses_question(verdict.answer, self.packet.objective, cited, self._attribution)
        if doubtful and self._first_reply:
            raise InvalidValue('Reply with the JSON object, and say in "answered" whether the results settle the goal.')
        return doubtful

    def _send_back_marks(self, text: str, cited: list[Passage], *, supported: bool) -> None:
        """Code compares only words and numbers, so the writer gets one chance to cite or drop what it marked."""
        marked = marked_statements(text, cited)
        if self._first_reply and (marked or not supported):
            listed = "\n".join(f"- {preview(each, _MAX_CAUSE_CHARS)}" for each in marked[:_MAX_MISSING] or [text])
            raise InvalidValue(prompt("unsupported", statements=listed), "evidence")

    def _declined_by_code(self) -> Outcome | None:
        """Declines with no call if there is no result, or if a small model would fill a gap from memory."""
        if not self.member.cite or self.job.role != "answer":
            return None
        failed = [each for each in self.job.standings if each.status == "failed" and not each.replaced_by]
        gaps = [
            f"{self.objective_of(each.packet)[:200]} {preview(each.failure.message, _MAX_CAUSE_CHARS)}"
            for each in failed
            if each.failure and (each.failure.kind in (*NOT_FOUND, "items") or not self.job.parts)
        ]
        if not self.job.parts:
            return self._decline(gaps)
        readers = [each for each in self.member.members.values() if each.kind != "function"]
        if not (self.style.code_searches and readers and all(each.search_first for each in readers)):
            return None
        if len(gaps) < len(failed) or any(each.fans_out for each in self.job.standings):
            return None
        found = [each for part in self.job.parts for each in self._evidence(part)]
        # A planner may drop part of the goal, and every task then succeeds at an easier question.
        question = Question(self.packet.objective)
        steps = "\n".join(self.objective_of(part.packet) for part in self.job.parts if part.packet is not None)
        if not gaps and (names := unmentioned(question, [steps, *(f"{e.source} {e.text}" for e in found)])):
            gaps = [f"Evidence about {', '.join(names)}."]
        elif not gaps and question.is_left_out_of(steps, "\n".join(each.text for each in found)):
            gaps = [f"Evidence for an answer to: {question.text}"]
        return self._decline(gaps) if gaps else self._answered_by_code(question, found)

    def _answered_by_code(self, question: Question, found: list[Passage]) -> Outcome | None:
        """The answer that the steps leave no doubt of. Asked to restate it, a small model adds claims of its own."""
        parts, values = self.job.parts, self.run_ctx.values
        if not (self._expected.text and found) or self.job.feedback or self.job.notes or self._conflicts():
            return None
        if self.packet_details() or (self.member.instructions and not isinstance(self.member.instructions, StyledText)):
            return None  # The user may want the answer in some form.
        if any(part.unchecked or part.from_code or _recalled(part) or part.packet is None for part in parts):
            return None
        after = {each.id: each.after for each in self.job.standings}
        steps = {
            local_name(part.task): Step(
                self.objective_of(part.packet), as_text(values.get(part.output)), after[local_name(part.task)]
            )
            for part in parts
            if part.packet is not None
        }
        if not (answer := conclusion(question, steps)):
            return None
        if question.misfit(answer):
            return self._decline([f"Evidence for an answer to: {question.text}"])
        return self.run_ctx.outcome(self.job, answer, self.run_ctx.store(self._labels.of(found)), said=True)

    def _decline(self, gaps: list[str], draft: str = "") -> Outcome:
        """An answer that code writes: each result that has evidence, and then the gaps."""
        run_ctx, lines, cited = self.run_ctx, [], []
        backed = [(part, found) for part in self.job.parts if (found := self._labels.of(self._evidence(part)))]
        for part, found in backed[:_MAX_MISSING]:
            asked = self.objective_of(part.packet)[:200] if part.packet is not None else ""
            said = self._labels.rewrite(as_text(run_ctx.values.get(part.output)), self._evidence(part))
            said = preview(" ".join(said.split()), _MAX_CAUSE_CHARS)
            labels = "".join(dict.fromkeys(f"[{each.label}]" for each in found[:_MAX_LABELS]))
            lines.append(f"{asked} {said} {labels}".strip())
            cited += found[:_MAX_LABELS]
        if len(backed) > _MAX_MISSING:
            lines.append(f"and {len(backed) - _MAX_MISSING:,} more")
        if len(gaps) > _MAX_MISSING:
            gaps = [*gaps[:_MAX_MISSING], f"and {len(gaps) - _MAX_MISSING:,} more"]
        text = decline_text(lines, gaps)
        if draft and not says_no_answer(draft):  # It was paid for, and may help a person to look further.
            text += f"\n\n{section('Written without evidence', self._with_citations(draft).text).strip()}"
        evidence = run_ctx.store(list(dict.fromkeys(cited))) if cited else None
        output = text if self._expected.text else None
        return replace(run_ctx.outcome(self.job, output, evidence, said=True, unchecked=bool(draft)), declined=True)

    def _with_citations(self, text: str, missing: str = "") -> CitedText:
        found = self._found
        if self.style.shows_labels:
            ids = {local_name(part.task) for part in self.job.parts} - {each.label for each in found}
            text = citations.with_plain_citations(citations.with_task_labels(text, ids), found)
        if self._first_reply and (wrong := citations.unknown_labels(text, {each.label for each in found})):
            listed = ", ".join(f"[{label}]" for label in wrong[:6])
            raise InvalidValue(f"These are not the label of any evidence: {listed}. Cite only those shown.", "evidence")
        return cite(text, found, self._attribution, missing)

    @cached_property
    def _found(self) -> list[Passage]:
        return self._labels.of(each for part in self.job.parts for each in self._evidence(part))

    @cached_property
    def _attribution(self) -> Attribution:
        said: dict[bool, list[str]] = {False: [], True: []}
        for part in self.job.parts:
            said[part.unchecked].append(as_text(self.run_ctx.values.get(part.output)))
        return Attribution(self._found, self.packet.objective, said[False], said[True])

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

    @cached_property
    def _labels(self) -> DistinctLabels:
        return DistinctLabels(each for part in self.job.parts for each in self._evidence(part))

    @cached_property
    def _quoted_by_models(self) -> set[Passage]:
        return {without_ordinal(each) for part in self.job.parts if not part.from_code for each in self._evidence(part)}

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
        if self.member.cite and only.said and isinstance(value, str) and (says_no_answer(value) or not only.evidence):
            return self._decline([f"Evidence for an answer to: {self.packet.objective}"], draft=value)
        cites = self.member.cite and self._expected.text and self.style.shows_labels and only.said
        found = load_evidence(self.run_ctx.values, only.evidence) if cites else []
        found = DistinctLabels(found).of(found)
        worker = self.member.members.get(self.run_ctx.values.typed(tasks[0].packet, Packet).worker)
        is_checked = worker is not None and worker.kind == "team" and worker.cite
        if found and not is_checked and needs_writer(value, found, self.packet.objective):
            return None
        if found and citations.is_bare_sentence(value, found):  # A short answer stays bare, for programs to read.
            text = f"{value.rstrip()[:-1]} {''.join(f'[{each.label}]' for each in found)}."
            return self.run_ctx.outcome(self.job, text, self.run_ctx.store(found), said=True, unchecked=only.unchecked)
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
        found = load_evidence(values, part.evidence)
        if self.member.cite:
            lines, found = [self._labels.rewrite(lines[0], found)], self._labels.of(found)
        if part.from_code:  # Code inherits the quotes of the results that it read, which are shown with those.
            found = [each for each in found if without_ordinal(each) not in self._quoted_by_models]
        heading = "Notes on some of the results"
        if part.packet is not None:
            label = f"[{local_name(part.task)}] " if labels else ""
            if part.item is None:
                heading = f"{label}{preview(self.objective_of(part.packet), 200)}"
            else:
                heading = f"For each item: {preview(self.objective_of(part.packet), 200)}\n\n" if first else ""
                heading += f"{label}{inputs.item_label(values, part.item)}"
            if labels and self.member.cite and part.from_code and not (part.unchecked or _recalled(part)):
                heading += f" (cite it as [task {part.task}])"
            if self.member.cite or self._expected.quotes:
                lines += inputs.format_quotes(found, output, labels=labels)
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
                count = sum(each.failure is not None for each in items)
                cause = "\n  - ".join([f"{count:,} of {len(items):,} items did not succeed.", *failed])
            share = min(room // len(missing[:_MAX_MISSING]), _MAX_RESULT_CHARS)
            lines.append(f"- {self.objective_of(task.packet)[:100]}: {preview(cause, share)}")
        if len(missing) > _MAX_MISSING:
            lines.append(f"- and {len(missing) - _MAX_MISSING:,} more")
        needless = [each for each in self.job.standings if each.reason][:_MAX_MISSING]
        lines += [f"- {self.objective_of(each.packet)[:100]}: not needed. {each.reason}" for each in needless]
        return "\n".join(lines)


def _opened_as_decline(text: str) -> str:
    """The text, opening with `NOT_ANSWERED`. A statement that something is missing needs no mark."""
    body = re.sub(r"\A[\s#*_]*not answered\b(?:[.:*_ ]|\[no evidence\])*", "", text, flags=re.IGNORECASE).strip()
    marked = re.compile(rf"([^.!?\n]*) {re.escape(citations.NO_EVIDENCE)}")
    return f"{NOT_ANSWERED} {marked.sub(lambda each: each[1] if says_no_answer(each[1]) else each[0], body)}".strip()


def _recalled(part: ResultPart) -> bool:
    return is_outside_plan(part.task)
