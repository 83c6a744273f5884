"""A model worker's errand: its packet goes in, and a checked output comes out."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import starmap

from msgspec.structs import replace

from chargehand.contracts.commands import Job
from chargehand.contracts.messages import Message, Passage, Schema
from chargehand.contracts.plans import Outcome
from chargehand.models.protocol import SAME_RESULT
from chargehand.steps import evidence
from chargehand.steps.desk import Desk
from chargehand.steps.errand import Errand, Lookup, Opening
from chargehand.steps.handing import Handing, has_excerpts
from chargehand.steps.outputs import Expected, or_cannot
from chargehand.steps.shapes import is_prose
from chargehand.steps.wording import SHORT, as_text, compact, fill_in, prompt, section
from chargehand.tools import Tool

SEARCH_TOOL = "search_files"
FOLDER_TOOLS = ("list_files", "read_file", SEARCH_TOOL)
LARGEST_SOURCE = 2000
"""The result that a fan-out came from is repeated to each of its tasks only up to this size, and with no excerpts."""

_standing_prompt = lru_cache(maxsize=256)(prompt)
"""For those that are the same in every task of a worker."""


class Working(Errand):
    def __init__(self, desk: Desk, job: Job, model: str) -> None:
        super().__init__(desk, job, model)
        self._expected = Expected(desk, job, small=self.small)
        self.numbers = self._expected.numbers

    def tools(self) -> dict[str, Tool]:
        return self.desk.allowed_tools(self.job)

    async def opening(self) -> Opening | Outcome:
        job, values, handing = self.job, self.desk.values, Handing(self.desk.values)
        outcomes = self._outcomes()
        objective, left = fill_in(self.packet.objective, {id: values.get(each.output) for id, each in outcomes.items()})
        results = {id: each for id, each in outcomes.items() if id in left or each.unchecked}
        common, own = self._sections(handing, objective, results)
        user = "\n\n".join(filter(None, [*own, self.feedback(), f"Task: {objective}".strip()]))
        if (goal := self.desk.packets(job)[0].objective) != objective and goal in objective:
            handing.text(goal)
        own_words = objective == goal or (objective == self.packet.objective and job.written)
        handing.text(objective, said_by="" if own_words else "the supervisor")
        lookups: tuple[Lookup, ...] = ()
        if self.member.search_first and SEARCH_TOOL in self.desk.allowed_tools(job):
            hints = [
                text for each in (values.get(job.item), *left.values()) if each and len(text := as_text(each)) <= SHORT
            ]
            lookups = (Lookup(SEARCH_TOOL, {"query": " ".join([objective, *hints])}),)
        return Opening(self._system(), user, tuple(handing.passages), lookups, "\n\n".join(common))

    def shown(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        """Reading a result a second time would take a small model as long as it did the first."""
        if not self.small:
            return messages
        calls = {call.id: (call.name, call.arguments) for message in messages for call in message.tool_calls}
        first: dict[object, Message] = {}
        shown = []
        for message in messages:
            key = (calls.get(message.tool_call_id), message.passages)
            again = message.role == "tool" and message.passages and first.setdefault(key, message) is not message
            whole = again and len(first[key].content) >= len(message.content) // 2 > len(SAME_RESULT)
            shown.append(replace(message, content=SAME_RESULT) if whole else message)
        return tuple(shown)

    def schema(self, seen: Sequence[Passage]) -> Schema | None:
        schema = self._expected.schema(len(self.sentences))
        return schema and or_cannot(schema)

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome | Lookup:
        return self._expected.read(reply, seen, self.sentences)

    def _sections(self, handing: Handing, objective: str, results: dict[str, Outcome]) -> tuple[list[str], list[str]]:
        """What like tasks share, and what is this one's own.

        The tasks of a fan-out share all but their items. Any others are known to share only what their teams hand down.
        """
        desk, job, packet = self.desk, self.job, self.packet
        inputs = desk.inputs(job)
        planned = not job.written and desk.packets(job)[0].inputs != inputs
        # These are written in the order in which they are shown, which is that of their sentences' numbers.
        parts = [
            (
                section("Inputs", handing.text(inputs, said_by="the supervisor" * planned) if inputs else ""),
                not packet.inputs,
            ),
            (self._context(handing, objective), False),
            (section("Results of earlier tasks", "\n".join(starmap(handing.result, results.items()))), False),
            (section("Files in scope", ", ".join(packet.scope)), False),
            (section("Constraints", "; ".join(self.constraints())), not packet.constraints),
            (section("Expected", packet.expected_output if is_prose(packet.expected_output) else ""), False),
            (section("Done when", packet.done_criteria), False),
        ]
        common: list[str] = []
        own: list[str] = []
        for text, handed_down in parts:
            if text:
                (common if not own and (handed_down or self._fanned_out) else own).append(text.strip())
        if job.has_item:
            own.append(section("Item", handing.item(desk.values.get(job.item), job.item_origin)).strip())
        return common, own

    @property
    def _fanned_out(self) -> bool:
        """`has_item` won't do: it is also true inside a team that is fanned out, where results differ by item."""
        return self.job.task.endswith("]")

    def _context(self, handing: Handing, objective: str) -> str:
        if self.member.context == "packet" and not self.job.standings:
            return ""
        from chargehand.steps.context import Surroundings

        return Surroundings(self.desk, self.job, self.profile, handing).text(objective)

    def _outcomes(self) -> dict[str, Outcome]:
        job, values = self.job, self.desk.values
        source = job.results.get(job.source)
        short = isinstance(source, str) and source != job.item and len(values.raw(source)) <= LARGEST_SOURCE
        repeated = short and not has_excerpts(values.get(source))
        # Shown the other items, a task would miss the cache whenever one of them changed.
        if repeated and self.member.cache and _only_lists(values.get(source), values.get(job.item)):
            repeated = False
        return {id: job.outcomes.get(id, Outcome()) for id in job.results if id != job.source or repeated}

    def _declining(self) -> str:
        return compact({"stated": "no"})

    def _system(self) -> str:
        expected, member = self._expected, self.member
        schema = expected.schema(None)
        if expected.cites and self.small and schema is not None:
            answer = schema["properties"]["answer"]
            form = prompt(
                "form_cited_small",
                answer='"..."' if answer == {"type": "string"} else compact(answer),
                evidence="number of the sentence" if self.numbers else '[{"quote":"..."}]',
                declining=self._declining(),
            )
        else:
            form = prompt("form_json", schema=compact(schema)) if schema else _standing_prompt("form_text")
            if self.numbers:
                form += f"\n{prompt('numbers_cited' if expected.cites else 'numbers')}"
            form += f"\n{prompt('cannot_small')}" if self.small else ""
        copies = schema and evidence.has_quotes(schema) and not self.numbers
        # A small model's every token costs time, and instructions say all that a description does.
        return _standing_prompt(
            "worker_small" if self.small else "worker",
            name=member.name,
            description="" if self.small and member.instructions else member.description,
            instructions=member.instructions,
            data=prompt("data_small") if any(tool.taints for tool in member.tools.values()) else "",
            form=form,
            quotes=prompt("quotes") if copies else "",
        )


def _only_lists(result: object, item: object) -> bool:
    """Whether the result is nothing but the list that the item is from."""
    while isinstance(result, dict) and len(result) == 1:
        [result] = result.values()
    return isinstance(result, list) and item in result
