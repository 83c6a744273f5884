"""The role of a `search_first` worker on a small model: code searches, and the model only reads the passages.

For a text answer with evidence, the model notes the facts and then answers. Code finds the sentences that bear the
answer out, and the task fails if there are none.
"""

import re
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from chargehand.agent.context import RunContext
from chargehand.agent.evidence import numbering, quotes
from chargehand.agent.evidence.citations import KnownTerms
from chargehand.agent.evidence.conclusions import corrected, is_difference
from chargehand.agent.evidence.declining import says_no_answer
from chargehand.agent.evidence.images import as_evidence
from chargehand.agent.evidence.questions import Question
from chargehand.agent.evidence.relevance import SearchResults
from chargehand.agent.output import extract_json
from chargehand.agent.roles.base import InitialPrompt, PrefetchCall
from chargehand.agent.roles.worker import FOLDER_TOOLS, SEARCH_TOOL, WorkerRole
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import prompt
from chargehand.contracts.commands import Job
from chargehand.contracts.messages import Message, Passage, Schema
from chargehand.contracts.plans import Outcome
from chargehand.tools import Tool

_NAME = re.compile(r"(?<=[^\w.?!] )[A-Z\d]|(?<=\w )[A-Z\d\"']")
_MAX_FACTS_CHARS = 300
_NOT_STATED = "The passages that were found don't state it."


class PassageReaderRole(WorkerRole):
    takes_history = False

    def __init__(self, run_ctx: RunContext, job: Job, model: str) -> None:
        super().__init__(run_ctx, job, model)
        shown_images = self.sees and any(each.images for each in run_ctx.attached(job))
        self._is_checked = self.numbers and self._expected.cites and self._expected.text
        """Whether the reply is a short answer whose evidence code finds."""
        self._is_checked &= not (self.tools() or shown_images)
        self.numbers &= not self._is_checked

    def tools(self) -> dict[str, Tool]:
        return {name: tool for name, tool in super().tools().items() if name not in FOLDER_TOOLS}

    async def initial_prompt(self) -> InitialPrompt | Outcome:
        first = await super().initial_prompt()
        if isinstance(first, Outcome) or first.lookups[0].tool != SEARCH_TOOL:
            return first
        goal, objective = self.run_ctx.packets(self.job)[-2:][0].objective, self.objective()
        query = first.lookups[0].arguments["query"]
        if not (self.job.written or _NAME.search(objective)) and _NAME.search(goal):
            # A planner's "Who is the singer?" finds nothing without the goal that it was cut from.
            query = f"{goal}? {objective.rstrip('?')}"
        elif self._is_checked and "?" not in query:  # The search follows names only for a question.
            query += "?"
        return first._replace(lookups=(PrefetchCall(SEARCH_TOOL, {"query": query}), *first.lookups[1:]))

    def check_turn(self, seen: Sequence[Passage]) -> None:
        if self._is_checked and (names := self._results.unmentioned()):
            raise InvalidValue(f"The passages that were found don't mention {', '.join(names)}.", "cannot")
        if self._is_checked and not self._found:
            raise InvalidValue("The search found nothing.", "cannot")

    def visible_messages(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        task = _without_labels(messages[1])
        return (messages[0], _without_double_quotes(task) if self._is_checked else task, *messages[2:])

    def schema(self, seen: Sequence[Passage]) -> Schema | None:
        if not self._is_checked:
            return super().schema(seen)
        answer = {"enum": ["yes", "no", "unknown"]} if self._question.is_yes_or_no else {"type": "string"}
        fields = {"facts": {"type": "string", "maxLength": _MAX_FACTS_CHARS}, "answer": answer}
        return {"type": "object", "properties": fields, "required": list(fields)}

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome | PrefetchCall:
        """No answer is sent back, since a small model would then make up another."""
        if not self._is_checked:
            return super().read(reply, seen)
        answer = self._expected.conform(self._expected.parse(reply)[0])
        facts = str(extract_json(reply).get("facts") or "")
        if says_no_answer(answer):
            raise InvalidValue(_NOT_STATED, "cannot")
        known = KnownTerms("\n".join(f"{each.source} {each.text}" for each in seen))
        from_memory = [each for each in known.lacks(facts) if each[0].isdigit() and len(each) > 2]
        calculated = is_difference(self._question, answer, facts, known)
        if invented := from_memory if calculated else [*known.lacks(answer), *from_memory]:
            raise InvalidValue(f"The passages don't mention {', '.join(list(dict.fromkeys(invented))[:5])}.", "cannot")
        answer = corrected(self._question, answer, facts)
        if misfit := self._question.misfit(answer):
            raise InvalidValue(misfit, "cannot")
        found = self._results.evidence_for_facts(facts) if calculated else self._results.evidence_for(answer, facts)
        if not found:
            raise InvalidValue(_NOT_STATED, "cannot")
        return self.run_ctx.outcome(self.job, answer, self.run_ctx.store(list(map(as_evidence, found))), said=True)

    def _cited_form(self, name: str, answer: Schema) -> str:
        if not self._is_checked:
            return super()._cited_form(name, answer)
        return prompt("form_facts_small", answer='"yes" or "no"' if self._question.is_yes_or_no else '"..."')

    @cached_property
    def _question(self) -> Question:
        return Question(self.objective())

    @cached_property
    def _found(self) -> list[Passage]:
        """The sentences shown, apart from those of a long question, which can't be evidence for their own answer."""
        shown = numbering.sentences_in(self.history[1]).values()
        return [each for each in shown if not (each.source == quotes.TASK_SOURCE and each.text.endswith("?"))]

    @cached_property
    def _results(self) -> SearchResults:
        return SearchResults(self._question, self.history[1].passages, self._found)


def _without_double_quotes(message: Message) -> Message:
    """A small model copies a quotation mark with no escape, which ends the string that it is writing."""
    return replace(message, content=message.content.replace('"', "'"))


def _without_labels(message: Message) -> Message:
    """Drops the labels that add nothing. The model cites no label, so one only says what a passage is about."""
    common, content = message.content[: message.shared], message.content[message.shared :]
    for before, passage in zip((None, *message.passages), message.passages, strict=False):
        if (before and before.source == passage.source) or (passage.line == 1 and passage.text.startswith("# ")):
            content = content.replace(f"[{passage.label}]\n", "", 1)
    return replace(message, content=common + content)
