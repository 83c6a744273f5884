"""The errand of a `read_first` worker: one document goes in, and one checked row comes out."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from chargehand.contracts.commands import Job
from chargehand.contracts.errors import ChargehandError
from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Outcome
from chargehand.contracts.tooling import ToolContext
from chargehand.steps.desk import Desk
from chargehand.steps.errand import Lookup, Opening
from chargehand.steps.fields import as_written, fields_of, file_column, reply_schema
from chargehand.steps.filling import READ_TOOL, Filling
from chargehand.steps.shapes import Invalid, Shape, is_prose, shape_of
from chargehand.steps.wording import prompt, section
from chargehand.steps.working import FOLDER_TOOLS, SEARCH_TOOL, Working
from chargehand.tools import Tool

_PAGES = re.compile(r"^Page 1 of (\d+)\.", re.MULTILINE)


class Extracting(Working):
    def __init__(self, desk: Desk, job: Job, model: str) -> None:
        super().__init__(desk, job, model)
        self.numbers = False  # Code finds the evidence, so the model cites nothing.

    def tools(self) -> dict[str, Tool]:
        """Code does all of a small model's looking. A larger one may also look for itself."""
        hidden = FOLDER_TOOLS if self.small else ("list_files",)
        return {name: tool for name, tool in self.desk.allowed_tools(self.job).items() if name not in hidden}

    async def opening(self) -> Opening:
        lines = "\n".join(field.line() for field in fields_of(self._shown))
        await self._require_text()
        system = prompt(
            "extract_small" if self.small else "extract", fields=lines, instructions=self.member.instructions
        )
        user = "\n\n".join(filter(None, (self.feedback(), self.packet.objective)))
        common = section("Constraints", "; ".join(self.constraints()))
        return Opening(system, user, lookups=(Lookup(READ_TOOL, {"path": self._path}),), common=common)

    def schema(self, seen: Sequence[Passage]) -> Schema:
        return reply_schema([field.name for field in self._so_far().asked], self._shown)

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome | Lookup:
        filling = self._so_far()
        row = filling.take(reply, self._own(seen), last=self.last)
        if isinstance(row, Lookup):
            return row
        if "schema" in self.desk.inputs(self.job):
            row = {file_column(self._shape.schema): self._path, **row}
        evidence = self.desk.store(filling.evidence) if filling.evidence else None
        return self.desk.outcome(self.job, row, evidence, said=True, unchecked=filling.unchecked)

    @cached_property
    def _path(self) -> str:
        path = self.desk.values.exact.get(self.job.item)
        if not isinstance(path, str):
            raise Invalid("A `read_first` worker needs a file. Give its task `for_each: files`.", "cannot")
        return path

    @cached_property
    def _shape(self) -> Shape:
        given = self.packet.expected_output
        given = self.desk.inputs(self.job).get("schema") if given is None or is_prose(given) else given
        if (shape := self.member.output or shape_of(given)) is None:
            raise Invalid("No fields are named. Give the worker an `output`, or the task a `schema` input.", "cannot")
        return shape

    @cached_property
    def _shown(self) -> Schema:
        return as_written(self._shape.schema) if self.small else self._shape.schema

    async def _require_text(self) -> None:
        """Reads ahead of the recorded lookup, since a model turn follows that whatever it returns."""
        desk, tool = self.desk, self.desk.allowed_tools(self.job).get(READ_TOOL)
        if tool is None:
            raise Invalid(f"A `read_first` worker needs `{READ_TOOL}` among its task's `allowed_tools`.", "cannot")
        context = ToolContext(
            scope=desk.exact.scope(self.job),
            folder=str(desk.crew.folder) if desk.crew.folder else None,
            cache=desk.cache,
            redact=desk.values.redact,
            small=self.small,
        )
        arguments = {"context": context, "path": self._path}
        try:
            page = await desk.runner.call(tool.function, (), arguments, thread=tool.thread, began=lambda: None)
        except ChargehandError as error:
            raise Invalid(f"{self._path}: It can't be read: {error}", "cannot") from None
        if not page.passages:
            cause = f"can't be read: {page.unreadable[0].reason}" if page.unreadable else "is empty"
            raise Invalid(f"{self._path}: It {cause}.", "cannot")

    def _so_far(self) -> Filling:
        """An errand lasts one turn, so it goes over the earlier replies again."""
        # The notice follows the page, which may have such a line of its own.
        counts = _PAGES.findall(self.history[1].content) if self.history else []
        searches = SEARCH_TOOL in self.desk.allowed_tools(self.job)
        filling = Filling(
            self._shape, self._path, int(counts[-1]) if counts else 1, small=self.small, searches=searches
        )
        seen: list[Passage] = []
        for message in self.history:
            seen += message.passages
            if message.role == "assistant" and not message.tool_calls:
                with suppress(Invalid):
                    filling.take(message.content, self._own(seen), last=False)
        return filling

    def _own(self, seen: Sequence[Passage]) -> list[Passage]:
        """A row holds what its document says, whatever other tools returned."""
        return [passage for passage in seen if passage.source == self._path]
