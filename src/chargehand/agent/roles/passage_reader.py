"""The role of a `search_first` worker on a small model: code searches, and the model only reads the passages.

The model either answers from the passages or names the sentence that comes closest, which is called the lead. Code then
searches once more from the lead.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from chargehand.agent.evidence import numbering, quotes
from chargehand.agent.evidence.citations import KnownTerms
from chargehand.agent.messages import insert_lookups
from chargehand.agent.output import NOT_STATED, extract_json
from chargehand.agent.roles.base import InitialPrompt, PrefetchCall
from chargehand.agent.roles.worker import FOLDER_TOOLS, SEARCH_TOOL, WorkerRole
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import as_data, prompt
from chargehand.contracts.messages import Message, Passage, Schema
from chargehand.contracts.plans import Outcome
from chargehand.tools import Tool

_NAME = re.compile(r"(?<=[^\w.?!] )[A-Z\d]|(?<=\w )[A-Z\d\"']")


class PassageReaderRole(WorkerRole):
    """A question often depends on something that it doesn't name, such as a book's author. The lead names it."""

    def tools(self) -> dict[str, Tool]:
        return {name: tool for name, tool in super().tools().items() if name not in FOLDER_TOOLS}

    async def initial_prompt(self) -> InitialPrompt | Outcome:
        first = await super().initial_prompt()
        goal, objective = self.run_ctx.packets(self.job)[-2:][0].objective, self.objective()
        if isinstance(first, Outcome) or self.job.written or _NAME.search(objective) or not _NAME.search(goal):
            return first
        # A planner's "Who is the singer?" finds nothing without the goal that it was cut from.
        return first._replace(lookups=(PrefetchCall(SEARCH_TOOL, {"query": f"{goal}? {objective.rstrip('?')}"}),))

    def visible_messages(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        """After a second search, restarts from the lead. A model shown its own "no" would repeat it."""
        if (lead := self._lead()) is None:
            return (messages[0], _without_labels(messages[1]), *messages[2:])
        reminder = as_data(f"[{lead.label}]\n({self.sentences.index(lead) + 1}) {lead.text}")
        found = _without_labels(messages[3])
        restarted = insert_lookups(self.task, [replace(found, content=f"{reminder}\n{found.content}")])
        return (messages[0], restarted, *messages[4:])

    def schema(self, seen: Sequence[Passage]) -> Schema | None:
        schema = super().schema(seen)
        if schema is None or not self._may_follow():
            return schema
        properties = {**NOT_STATED["properties"], "closest": numbering.number_schema(len(self.sentences))}
        declining = {"type": "object", "properties": properties, "required": list(properties)}
        return schema | {"anyOf": [schema["anyOf"][0], declining]}

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome | PrefetchCall:
        if self._may_follow() and (lead := self._closest(reply)) and (query := self._next_query(lead)):
            return PrefetchCall(SEARCH_TOOL, {"query": query})
        outcome = super().read(reply, seen)
        if isinstance(outcome, PrefetchCall) or (lead := self._lead()) is None:
            return outcome
        run_ctx, found = self.run_ctx, [lead, *quotes.load_evidence(self.run_ctx.values, outcome.evidence)]
        output, evidence_ref = run_ctx.values.exact.get(outcome.output), run_ctx.store(list(dict.fromkeys(found)))
        return run_ctx.outcome(self.job, output, evidence_ref, said=True, unchecked=outcome.unchecked)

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
        names = [name for name in KnownTerms(f"{objective} {lead.source}").lacks(f"so {lead.text}") if name.isalpha()]
        return f"{' '.join(left)}? {' '.join(names)}" if names else " ".join(left)


def _without_labels(message: Message) -> Message:
    """Drops the labels that add nothing. The model cites by number, so a label only says what a passage is about."""
    common, content = message.content[: message.shared], message.content[message.shared :]
    for before, passage in zip((None, *message.passages), message.passages, strict=False):
        if (before and before.source == passage.source) or (passage.line == 1 and passage.text.startswith("# ")):
            content = content.replace(f"[{passage.label}]\n", "", 1)
    return replace(message, content=common + content)
