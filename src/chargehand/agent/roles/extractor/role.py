"""The role of a `read_first` worker: reads one document and returns one checked row."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from chargehand.agent.context import RunContext
from chargehand.agent.roles.base import InitialPrompt, PrefetchCall
from chargehand.agent.roles.extractor.fields import (
    fields_of,
    file_column,
    reply_schema,
    with_dates_as_text,
)
from chargehand.agent.roles.extractor.row import READ_TOOL, RowBuilder
from chargehand.agent.roles.worker import FOLDER_TOOLS, SEARCH_TOOL, WorkerRole
from chargehand.agent.schema import InvalidValue, OutputSchema, is_prose, output_schema_of
from chargehand.agent.templates import prompt, section
from chargehand.contracts.commands import Job
from chargehand.contracts.errors import ChargehandError
from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Outcome
from chargehand.contracts.tools import ToolContext
from chargehand.tools import Tool

_PAGES = re.compile(r"^Page 1 of (\d+)\.", re.MULTILINE)


class ExtractorRole(WorkerRole):
    def __init__(self, run_ctx: RunContext, job: Job, model: str) -> None:
        super().__init__(run_ctx, job, model)
        self.numbers = False  # Code finds the evidence, so the model cites nothing.

    def tools(self) -> dict[str, Tool]:
        """A capable model may read and search for itself. Code does all of that for a small model."""
        hidden = FOLDER_TOOLS if self.style.code_searches else ("list_files",)
        return {name: tool for name, tool in self.run_ctx.allowed_tools(self.job).items() if name not in hidden}

    async def initial_prompt(self) -> InitialPrompt:
        lines = "\n".join(field.line() for field in fields_of(self._prompt_schema))
        await self._require_text()
        system = prompt(self.style.extract_prompt, fields=lines, instructions=self.instructions())
        user = "\n\n".join(filter(None, (self.feedback(), self.packet.objective)))
        common = section("Constraints", "; ".join(self.constraints()))
        return InitialPrompt(system, user, lookups=(PrefetchCall(READ_TOOL, {"path": self._path}),), common=common)

    def schema(self, seen: Sequence[Passage]) -> Schema:
        return reply_schema([field.name for field in self._replayed_builder().asked], self._prompt_schema)

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome | PrefetchCall:
        builder = self._replayed_builder()
        row = builder.take(reply, self._from_document(seen), last=self.last)
        if isinstance(row, PrefetchCall):
            return row
        if "schema" in self.run_ctx.inputs(self.job):
            row = {file_column(self._output.schema): self._path, **row}
        evidence = self.run_ctx.store(builder.evidence) if builder.evidence else None
        return self.run_ctx.outcome(self.job, row, evidence, said=True, unchecked=builder.unchecked)

    @cached_property
    def _path(self) -> str:
        path = self.run_ctx.values.exact.get(self.job.item)
        if not isinstance(path, str):
            raise InvalidValue("A `read_first` worker needs a file. Give its task `for_each: files`.", "cannot")
        return path

    @cached_property
    def _output(self) -> OutputSchema:
        given = self.packet.expected_output
        given = self.run_ctx.inputs(self.job).get("schema") if given is None or is_prose(given) else given
        if (output := self.member.output or output_schema_of(given)) is None:
            raise InvalidValue(
                "No fields are named. Give the worker an `output`, or the task a `schema` input.", "cannot"
            )
        return output

    @cached_property
    def _prompt_schema(self) -> Schema:
        return self._output.schema if self.style.converts_dates else with_dates_as_text(self._output.schema)

    async def _require_text(self) -> None:
        """Fails early on a document with no text. After the recorded lookup, a model turn would follow regardless."""
        run_ctx, tool = self.run_ctx, self.run_ctx.allowed_tools(self.job).get(READ_TOOL)
        if tool is None:
            raise InvalidValue(f"A `read_first` worker needs `{READ_TOOL}` among its task's `allowed_tools`.", "cannot")
        context = ToolContext(
            scope=run_ctx.exact.scope(self.job),
            folder=str(run_ctx.compiled.folder) if run_ctx.compiled.folder else None,
            cache=run_ctx.cache,
            redact=run_ctx.values.redact,
            small=self.style.small,
        )
        arguments = {"context": context, "path": self._path}
        try:
            page = await run_ctx.runner.call(tool.function, (), arguments, thread=tool.thread, began=lambda: None)
        except ChargehandError as error:
            raise InvalidValue(f"{self._path}: It can't be read: {error}", "cannot") from None
        if not page.passages:
            cause = f"can't be read: {page.unreadable[0].reason}" if page.unreadable else "is empty"
            raise InvalidValue(f"{self._path}: It {cause}.", "cannot")

    def _replayed_builder(self) -> RowBuilder:
        """A role lasts one turn, so the row is rebuilt from the earlier replies."""
        # The notice follows the page, which may have such a line of its own.
        counts = _PAGES.findall(self.history[1].content) if self.history else []
        searches = SEARCH_TOOL in self.run_ctx.allowed_tools(self.job)
        builder = RowBuilder(self._output, self._path, int(counts[-1]) if counts else 1, self.style, searches=searches)
        seen: list[Passage] = []
        for message in self.history:
            seen += message.passages
            if message.role == "assistant" and not message.tool_calls:
                with suppress(InvalidValue):
                    builder.take(message.content, self._from_document(seen), last=False)
        return builder

    def _from_document(self, seen: Sequence[Passage]) -> list[Passage]:
        """The passages from the task's document. A row never takes values from other tools' results."""
        return [passage for passage in seen if passage.source == self._path]
