"""The role of a `search_first` worker on a small model: code searches, and the model only reads the passages.

The model either answers from the passages or names the sentence that comes closest, which is called the lead. Code then
searches once more from the lead. An answer counts only if its sentence is about what the question names.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from chargehand.agent.evidence import numbering, quotes
from chargehand.agent.evidence.citations import KnownTerms
from chargehand.agent.evidence.conclusions import dated_choice
from chargehand.agent.evidence.declining import says_no_answer
from chargehand.agent.evidence.questions import Question
from chargehand.agent.evidence.relevance import SearchResults, unmentioned
from chargehand.agent.messages import insert_lookups
from chargehand.agent.output import NOT_STATED, extract_json
from chargehand.agent.roles.base import InitialPrompt, PrefetchCall
from chargehand.agent.roles.worker import FOLDER_TOOLS, SEARCH_TOOL, WorkerRole
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import as_data, prompt
from chargehand.contracts.errors import ChargehandError
from chargehand.contracts.messages import Message, Passage, Schema
from chargehand.contracts.plans import Outcome
from chargehand.tools import Tool
from chargehand.tools.definition import Builtin

_NAME = re.compile(r"(?<=[^\w.?!] )[A-Z\d]|(?<=\w )[A-Z\d\"']")
_MAX_FACTS_CHARS = 200


class PassageReaderRole(WorkerRole):
    """A question often depends on something that it doesn't name, such as a book's author. The lead names it."""

    takes_history = False

    def tools(self) -> dict[str, Tool]:
        return {name: tool for name, tool in super().tools().items() if name not in FOLDER_TOOLS}

    async def initial_prompt(self) -> InitialPrompt | Outcome:
        first = await super().initial_prompt()
        goal, objective = self.run_ctx.packets(self.job)[-2:][0].objective, self.objective()
        if isinstance(first, Outcome):
            return first
        if self._is_checked and self._question.depth and (query := await self._query_through_leads(first.lookups[0])):
            return first._replace(lookups=(PrefetchCall(SEARCH_TOOL, {"query": query}),))
        if self.job.written or _NAME.search(objective) or not _NAME.search(goal):
            return first
        # A planner's "Who is the singer?" finds nothing without the goal that it was cut from.
        return first._replace(lookups=(PrefetchCall(SEARCH_TOOL, {"query": f"{goal}? {objective.rstrip('?')}"}),))

    def check_turn(self, seen: Sequence[Passage]) -> None:
        if self._is_checked and not (results := self._results(seen)).may_answer():
            raise InvalidValue(self._why_not(results), "cannot")

    def visible_messages(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        """After a second search, restarts from the lead. A model shown its own "no" would repeat it."""
        if (lead := self._lead()) is None:
            return (messages[0], _without_labels(messages[1]), *messages[2:])
        reminder = as_data(f"[{lead.label}]\n({self.sentences.index(lead) + 1}) {lead.text}")
        found = _without_labels(messages[3])
        restarted = insert_lookups(self.task, [replace(found, content=f"{reminder}\n{found.content}")])
        return (messages[0], restarted, *messages[4:])

    def schema(self, seen: Sequence[Passage]) -> Schema | None:
        if self._compares:
            answer = {"enum": ["yes", "no", "unknown"]} if self._question.is_yes_or_no else {"type": "string"}
            facts = {"type": "string", "maxLength": _MAX_FACTS_CHARS}
            fields = {
                "facts": facts,
                "answer": answer,
                "evidence": numbering.number_schema(len(self.sentences) or None),
            }
            return {"type": "object", "properties": fields, "required": list(fields)}
        schema = super().schema(seen)
        if schema is None or not self._may_follow():
            return schema
        properties = {**NOT_STATED["properties"], "closest": numbering.number_schema(len(self.sentences))}
        declining = {"type": "object", "properties": properties, "required": list(properties)}
        return schema | {"anyOf": [schema["anyOf"][0], declining]}

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome | PrefetchCall:
        # What a search for other names finds can't be about the only thing that a simple question names.
        follows = self._may_follow() and not (self._is_checked and (self._question.is_simple or self._will_be_split))
        if follows and (lead := self._closest(reply)) and (query := self._next_query(lead)):
            return PrefetchCall(SEARCH_TOOL, {"query": query})
        try:
            outcome = super().read(reply, seen)
        except InvalidValue as error:
            if self._is_checked and error.kind == "evidence":  # Sent back, a small model makes up another answer.
                raise InvalidValue(str(error), "cannot") from None
            raise
        if isinstance(outcome, PrefetchCall) or not outcome.evidence:
            return outcome
        run_ctx = self.run_ctx
        output, found = run_ctx.values.exact.get(outcome.output), quotes.load_evidence(run_ctx.values, outcome.evidence)
        if self._is_checked:
            results = self._results(seen)
            if says_no_answer(output):
                raise InvalidValue("The passages that were found don't state it.", "cannot")
            facts = _facts(reply) if self._compares else ""
            if invented := _invented_numbers(facts, seen):
                raise InvalidValue(f"The passages don't mention {', '.join(invented[:5])}.", "cannot")
            output = dated_choice(self._question, facts) or output  # The model notes dates better than it orders them.
            if misfit := self._question.misfit(output):
                raise InvalidValue(misfit, "cannot")
            cited = self._sentence_of(found[-1])
            if self._is_question(cited) or not (chain := results.evidence_for(cited, output, facts)):
                raise InvalidValue(self._why_not(results), "cannot")
            output = self._question.completed(output, cited.text)
            found = chain if self._question.names else [*found[:-1], *chain]
        found = list(dict.fromkeys(filter(None, [self._lead(), *found])))
        return run_ctx.outcome(self.job, output, run_ctx.store(found), said=True, unchecked=outcome.unchecked)

    @property
    def _is_checked(self) -> bool:
        """Whether the reply can only be a short answer with the number of a sentence that the search found."""
        return self.numbers and self._expected.cites and self._expected.text and not self.tools()

    @property
    def _compares(self) -> bool:
        """Asked if a comparison is stated, the model says "no" whenever that is the answer. So it has its own form."""
        return self._is_checked and self._question.compares

    @property
    def _will_be_split(self) -> bool:
        """Whether this is a team's whole goal, of several lookups. Code has followed its leads, so a "no" is final."""
        packets = self.run_ctx.packets(self.job)[-2:]
        return bool(self._question.depth) and not self.job.written and packets[0].objective == self.objective()

    @property
    def _found(self) -> list[Passage]:
        """The numbered sentences, apart from those of a long question, which can't be evidence for their own answer."""
        return [each for each in self.sentences if not self._is_question(each)]

    def _is_question(self, sentence: Passage) -> bool:
        return sentence.source == quotes.TASK_SOURCE and sentence.text.endswith("?")

    def _cited_form(self, name: str, answer: Schema) -> str:
        if not self._compares:
            return super()._cited_form(name, answer)
        return prompt("form_compare_small", answer='"yes" or "no"' if self._question.is_yes_or_no else '"..."')

    @cached_property
    def _question(self) -> Question:
        return Question(self.objective())

    def _results(self, seen: Sequence[Passage]) -> SearchResults:
        return SearchResults(self._question, [each for each in seen if each.line or each.page], self._found)

    def _sentence_of(self, cited: Passage) -> Passage:
        """A server that doesn't enforce the schema may give a quote of any length instead of a sentence's number."""
        near = [each for each in self.sentences if each.source == cited.source]
        overlapping = (each for each in near if cited.text in each.text or each.text in cited.text)
        return cited if cited in near else next(overlapping, cited)

    def _why_not(self, results: SearchResults) -> str:
        if names := unmentioned(self._question, self._found):
            return f"The passages that were found don't mention {', '.join(names)}."
        closest = f" The closest is [{lead.label}]." if (lead := results.lead()) else ""
        return f"The passages that were found don't state it.{closest}"

    async def _query_through_leads(self, lookup: PrefetchCall) -> str:
        """A query that adds the names from a lead, if it finds passages that may answer and the first does not.

        These trial searches cost no tokens. Only the one that is chosen is recorded and shown to the model.
        """
        query = first = lookup.arguments["query"]
        for _ in range(self._question.depth + 1):
            if (results := await self._trial_search(query)) is None:
                break
            if results.may_answer():
                return "" if query == first else query
            if (lead := results.lead()) is None or not (names := self._new_names(lead, query)):
                break
            query = f"{query}{'?' * ('?' not in query)} {' '.join(names)}"
        return ""

    async def _trial_search(self, query: str) -> SearchResults | None:
        tool = self.run_ctx.allowed_tools(self.job)[SEARCH_TOOL]
        if not isinstance(tool, Builtin) or self.member.guardrails.get("result"):
            return None  # Another tool may cost something, and a guardrail must see every result.
        try:
            found = await self.call_unrecorded(tool, {"query": query})
        except ChargehandError:
            return None  # The recorded search reports it.
        sentences = numbering.sentences_in(Message("user", found.text, passages=found.passages))
        return SearchResults(self._question, found.passages, list(sentences.values()))

    def _new_names(self, lead: Passage, known: str) -> list[str]:
        return [name for name in KnownTerms(f"{known} {lead.source}").lacks(f"so {lead.text}") if name.isalpha()]

    def _decline_form(self) -> str:
        return prompt("closest_small") if self.numbers else super()._decline_form()

    def _may_follow(self) -> bool:
        return self._expected.cites and bool(self.sentences) and len(self.history) == 2 and not self.last

    def _lead(self) -> Passage | None:
        followed = len(self.history) > 3 and self.history[3].role == "user" and self.history[3].passages
        return self._closest(self.history[2].content) if followed else None

    def _closest(self, reply: str) -> Passage | None:
        with suppress(InvalidValue):
            said = extract_json(reply)
            if isinstance(said, dict) and said.get("stated") == "no":
                return numbering.cited_sentence(said.get("closest"), self.sentences)
        return None

    def _next_query(self, lead: Passage) -> str:
        """The words of the question that the lead doesn't cover, narrowed by the names that the lead adds."""
        objective = self.objective()
        covered = set(re.findall(r"\w+", f"{lead.source} {lead.text}".casefold()))
        left = [word for word in re.findall(r"\w+", objective) if word.casefold() not in covered]
        names = self._new_names(lead, objective)
        return f"{' '.join(left)}? {' '.join(names)}" if names else " ".join(left)


def _facts(reply: str) -> str:
    return str(said.get("facts") or "") if isinstance(said := extract_json(reply), dict) else ""


def _invented_numbers(facts: str, seen: Sequence[Passage]) -> list[str]:
    """The years and larger numbers that the model has from memory."""
    known = KnownTerms("\n".join(f"{each.source} {each.text}" for each in seen))
    return [each for each in known.lacks(facts) if each[0].isdigit() and len(each) > 2]


def _without_labels(message: Message) -> Message:
    """Drops the labels that add nothing. The model cites by number, so a label only says what a passage is about."""
    common, content = message.content[: message.shared], message.content[message.shared :]
    for before, passage in zip((None, *message.passages), message.passages, strict=False):
        if (before and before.source == passage.source) or (passage.line == 1 and passage.text.startswith("# ")):
            content = content.replace(f"[{passage.label}]\n", "", 1)
    return replace(message, content=common + content)
