"""A model worker's errand: its packet goes in, and a checked output comes out."""

from collections.abc import Sequence
from typing import Any

from chargehand.contracts.commands import Job
from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Outcome
from chargehand.steps import evidence
from chargehand.steps.desk import Desk
from chargehand.steps.errand import Errand, Lookup, Opening
from chargehand.steps.outputs import Expected, or_cannot
from chargehand.steps.shapes import is_prose
from chargehand.steps.wording import SHORT, as_text, compact, fill_in, prompt, section
from chargehand.tools import Tool

SEARCH_TOOL = "search_files"
FOLDER_TOOLS = ("list_files", "read_file", SEARCH_TOOL)
LARGEST_SOURCE = 2000
"""The result that a fan-out came from is repeated to each of its tasks only up to this size."""


class Working(Errand):
    def __init__(self, desk: Desk, job: Job, model: str) -> None:
        super().__init__(desk, job, model)
        self._expected = Expected(desk, job)

    def tools(self) -> dict[str, Tool]:
        """A small model that code searches for is asked one thing: what the passages say."""
        allowed = self.desk.allowed_tools(self.job)
        if self.small and self.member.search_first and SEARCH_TOOL in allowed:
            return {name: tool for name, tool in allowed.items() if name not in FOLDER_TOOLS}
        return allowed

    async def opening(self) -> Opening | Outcome:
        job, packets = self.job, self.desk.packets(self.job)
        objective, results = fill_in(self.packet.objective, self._results())
        item = self.desk.values.get(job.item)
        inputs = self.desk.inputs(job)
        user = prompt(
            "task",
            results=section(
                "Results of earlier tasks", "\n".join(f"[{id}] {as_text(each)}" for id, each in results.items())
            ),
            item=section("Item", as_text(item) if job.has_item else ""),
            inputs=section("Inputs", compact(inputs) if inputs else ""),
            scope=section("Files in scope", ", ".join(self.packet.scope)),
            constraints=section("Constraints", "; ".join(each for packet in packets for each in packet.constraints)),
            expected=section("Expected", self.packet.expected_output if is_prose(self.packet.expected_output) else ""),
            done=section("Done when", self.packet.done_criteria),
            feedback=self.feedback(),
            objective=objective,
        )
        given = [results, item, inputs]
        handed = "\n".join([objective, *evidence.strings(given), *(compact(each) for each in given if each)])
        lookups: tuple[Lookup, ...] = ()
        if self.member.search_first and SEARCH_TOOL in self.desk.allowed_tools(job):
            hints = [text for each in (item, *results.values()) if each and len(text := as_text(each)) <= SHORT]
            lookups = (Lookup(SEARCH_TOOL, {"query": " ".join([objective, *hints])}),)
        return Opening(self._system(), user, (Passage(evidence.HANDED, handed),), lookups)

    def schema(self, seen: Sequence[Passage]) -> Schema | None:
        schema = self._expected.schema(seen, small=self.small)
        return schema and or_cannot(schema)

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome | Lookup:
        return self._expected.read(reply, seen)

    def _results(self) -> dict[str, Any]:
        values, job = self.desk.values, self.job
        results = {id: values.get(value) for id, value in job.results.items() if id != job.source}
        source = job.results.get(job.source)
        if isinstance(source, str) and source != job.item and len(values.raw(source)) <= LARGEST_SOURCE:
            results[job.source] = values.get(source)
        return results

    def _system(self) -> str:
        schema = self._expected.schema()
        if self._expected.cites and self.small and schema is not None:
            answer = schema["properties"]["answer"]
            form = prompt("form_cited_small", answer='"..."' if answer == {"type": "string"} else compact(answer))
        else:
            form = prompt("form_json", schema=compact(schema)) if schema else prompt("form_text")
            form += f"\n{prompt('cannot_small')}" if self.small else ""
        quotes = prompt("quotes") if schema and evidence.has_quotes(schema) and not self.small else ""
        member = self.member
        name = "worker_small" if self.small else "worker"
        # A small model's every token costs time, and instructions say all that a description does.
        role = "" if self.small and member.instructions else member.description
        return prompt(
            name, name=member.name, description=role, instructions=member.instructions, form=form, quotes=quotes
        )
