"""The role of a model worker: turns its packet into a prompt, and its reply into a checked output."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from chargehand.agent.context import RunContext
from chargehand.agent.draft import AnswerForm
from chargehand.agent.evidence import quotes
from chargehand.agent.output import ExpectedOutput, with_cannot_option
from chargehand.agent.roles.base import InitialPrompt, PrefetchCall, Role
from chargehand.agent.roles.conversation import earlier_messages
from chargehand.agent.roles.inputs import PromptInputs, has_excerpts
from chargehand.agent.roles.task_context import TaskContextBuilder
from chargehand.agent.schema import InvalidValue, is_prose
from chargehand.agent.templates import (
    MAX_INLINE_CHARS,
    as_text,
    compact_json,
    prompt,
    section,
    substitute_results,
)
from chargehand.agent.tool_selection import hidden_tools_notice, made_tools_notice, shown_tools, skills_notice
from chargehand.contracts.commands import Job
from chargehand.contracts.ids import is_item
from chargehand.contracts.messages import Message, Passage, Schema
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import FIND_TOOL, LOAD_SKILL_TOOL, USE_TOOL
from chargehand.models.protocol import SAME_RESULT
from chargehand.tools import Tool
from chargehand.tools.toolsmith import ToolsmithTool

SEARCH_TOOL = "search_files"
FOLDER_TOOLS = ("list_files", "read_file", SEARCH_TOOL)
_MAX_SOURCE_BYTES = 2000
"""The result that a fan-out came from is repeated to each of its tasks only up to this size, and with no excerpts."""
_cached_prompt = lru_cache(maxsize=256)(prompt)
"""For prompts that are the same in every task of a worker."""


class WorkerRole(Role):
    def __init__(self, run_ctx: RunContext, job: Job, model: str) -> None:
        super().__init__(run_ctx, job, model)
        self._expected = ExpectedOutput(run_ctx, job, self.style)
        self.numbers = self._expected.numbers
        self.cites = self._expected.cites or self._expected.quotes

    def tools(self) -> dict[str, Tool]:
        allowed = self.run_ctx.allowed_tools(self.job)
        allowed = {name: tool for name, tool in allowed.items() if self.sees or not tool.needs_vision}
        return shown_tools(self.member, allowed, self.packet.objective, self.style)

    async def initial_prompt(self) -> InitialPrompt | Outcome:
        job, values, prompt_inputs = self.job, self.run_ctx.values, PromptInputs(self.run_ctx.values)
        outcomes = self._outcomes()
        objective, left = substitute_results(
            self.packet.objective, {id: values.get(each.output) for id, each in outcomes.items()}
        )
        results = {id: each for id, each in outcomes.items() if id in left or each.unchecked}
        common, own = self._sections(prompt_inputs, objective, results)
        user = "\n\n".join(filter(None, [*own, self.feedback(), f"Task: {objective}".strip()]))
        if (goal := self.run_ctx.packets(job)[0].objective) != objective and goal in objective:
            prompt_inputs.text(goal)
        own_words = objective == goal or (objective == self.packet.objective and job.written)
        prompt_inputs.text(objective, said_by="" if own_words else "the supervisor")
        lookups: tuple[PrefetchCall, ...] = ()
        if self._starts_at_first_page:
            lookups = (PrefetchCall("read_file", {"path": values.exact.get(job.item)}),)
        elif self.member.search_first and SEARCH_TOOL in self.run_ctx.allowed_tools(job):
            hints = [
                text
                for each in (values.get(job.item), *left.values())
                if each and len(text := as_text(each)) <= MAX_INLINE_CHARS
            ]
            lookups = (PrefetchCall(SEARCH_TOOL, {"query": " ".join([objective, *hints])}),)
        if isinstance(self.tools().get(FIND_TOOL), ToolsmithTool) and USE_TOOL in self.tools():
            lookups += (PrefetchCall(FIND_TOOL, {"query": objective}),)
        return InitialPrompt(self._system_prompt(), user, tuple(prompt_inputs.passages), lookups, "\n\n".join(common))

    def visible_messages(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        """Replaces a repeated tool result with a short notice, if the style says so."""
        if self.style.repeats_results:
            return messages
        calls = {call.id: (call.name, call.arguments) for message in messages for call in message.tool_calls}
        first: dict[object, Message] = {}
        shown = []
        for message in messages:
            key = (calls.get(message.tool_call_id), message.passages)
            again = message.role == "tool" and message.passages and first.setdefault(key, message) is not message
            whole = again and len(first[key].content) >= len(message.content) // 2 > len(SAME_RESULT)
            shown.append(replace(message, content=SAME_RESULT, attachments=()) if whole else message)
        return tuple(shown)

    def schema(self, seen: Sequence[Passage]) -> Schema | None:
        schema = self._expected.schema(len(self.sentences))
        return schema and with_cannot_option(schema)

    def answer_form(self) -> AnswerForm | None:
        return None if self.member.read_first else self._expected.answer_form()

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome | PrefetchCall:
        outcome = self._expected.read(reply, seen, self.sentences)
        if objection := self._browser_objection(reply):
            raise InvalidValue(objection)
        return outcome

    def _browser_objection(self, reply: str) -> str:
        tool = self.run_ctx.allowed_tools(self.job).get("browser_open")
        if tool is None or self.job.draft is not None:
            return ""
        from chargehand.agent.roles.browsing import objection
        from chargehand.tools.browser.toolset import Browser

        if not isinstance(tool.environment, Browser):
            return ""
        item = as_text(self.run_ctx.values.get(self.job.item)) if self.job.has_item else ""
        site = tool.environment.access.site_in(f"{self.packet.objective} {item}", self.run_ctx.scope(self.job))
        # These are whole, whereas `history` has only a stub of a result that has been set aside.
        results = [
            replace(self.run_ctx.values.typed(each.message, Message), tool_name=each.tool)
            if each.message
            else Message("tool", each.text, tool_name=each.tool)
            for each in self.transcript
            if each.tool
        ]
        earlier = earlier_messages(self.run_ctx.history(self.job)) if self.job.has_history else ()
        given = [*earlier, *(each for each in self.history if each.role in ("system", "user"))]
        calls = [call for each in self.history for call in each.tool_calls]
        first_try = self.job.attempt == self.job.round == 1 and not earlier
        return objection(reply, given, calls, results, task=self.packet.objective, site=site, first_try=first_try)

    def _sections(
        self, prompt_inputs: PromptInputs, objective: str, results: dict[str, Outcome]
    ) -> tuple[list[str], list[str]]:
        """The sections that similar tasks share, and the sections that are this task's own.

        The tasks of a fan-out share all but their items. Other tasks are known to share only what they inherit from
        teams.
        """
        run_ctx, job, packet = self.run_ctx, self.job, self.packet
        inputs = run_ctx.inputs(job)
        planned = not job.written and run_ctx.packets(job)[0].inputs != inputs
        said_by = "the supervisor" if planned else ""
        # Sentences are numbered in the order in which the sections are built, so build them in the order shown.
        parts = [
            (section("Inputs", prompt_inputs.text(inputs, said_by=said_by) if inputs else ""), not packet.inputs),
            (self._context(prompt_inputs, objective), False),
            (section("Your output in the last round", self._previous(prompt_inputs)), False),
            (section("Results of earlier tasks", prompt_inputs.results(results, job.items)), False),
            (section("In scope", "" if run_ctx.searches_one_file(job) else ", ".join(packet.scope)), False),
            (section("Constraints", "; ".join(self.constraints())), not packet.constraints),
            (section("Expected", packet.expected_output if is_prose(packet.expected_output) else ""), False),
            (prompt("round", round=job.round) if job.round > 1 else "", False),
            (section("Done when", packet.done_criteria), False),
        ]
        common: list[str] = []
        own: list[str] = []
        for text, inherited in parts:
            if text:
                (common if not own and (inherited or self._is_fan_out_item) else own).append(text.strip())
        if job.has_item:
            own.append(section("Item", prompt_inputs.item(run_ctx.values.get(job.item), job.item_origin)).strip())
        return common, own

    @property
    def _starts_at_first_page(self) -> bool:
        """A file's title, date and status are at its start, where a search for the task's words often misses them."""
        one_file = self.run_ctx.searches_one_file(self.job)
        return one_file and not self._expected.text and "read_file" in self.tools()

    @property
    def _is_fan_out_item(self) -> bool:
        """Unlike `has_item`, this is false inside a fanned-out team, whose tasks' results differ by item."""
        return is_item(self.job.task)

    def _previous(self, prompt_inputs: PromptInputs) -> str:
        previous = self.job.previous
        return prompt_inputs.result(f"round {self.job.round - 1}", previous) if previous else ""

    def _context(self, prompt_inputs: PromptInputs, objective: str) -> str:
        if self.member.context == "packet" and not self.job.standings:
            return ""
        return TaskContextBuilder(self.run_ctx, self.job, self.profile, prompt_inputs).text(objective)

    def _outcomes(self) -> dict[str, Outcome]:
        job, values = self.job, self.run_ctx.values
        source = job.results.get(job.source)
        short = isinstance(source, str) and source != job.item and len(values.raw(source)) <= _MAX_SOURCE_BYTES
        repeated = short and not has_excerpts(values.get(source))
        # The other items are no use to a task, and it would miss the cache whenever one of them changed.
        if repeated and _only_lists(values.get(source), values.get(job.item)):
            repeated = False
        return {id: job.outcomes.get(id, Outcome()) for id in job.results if id != job.source or repeated}

    def _cited_form(self, name: str, answer: Schema) -> str:
        return prompt(
            name,
            answer='"..."' if answer == {"type": "string"} else compact_json(answer),
            evidence="number of the sentence" if self.numbers else '[{"quote":"..."}]',
        )

    def _notices(self) -> tuple[str, ...]:
        """What the model is told of its skills, of the tools that it is not shown, and of those that code can call."""
        if not (self.member.skills or FIND_TOOL in self.member.tools):
            return ()
        shown, goal = self.tools(), self.run_ctx.packets(self.job)[0].objective
        skills = [each for each in self.member.skills if LOAD_SKILL_TOOL in shown and each.is_available(goal)]
        many = len(tools := self.run_ctx.allowed_tools(self.job)) > self.member.max_tools
        hidden = hidden_tools_notice(tools, shown) if many else ""
        return skills_notice(skills, self.packet.objective, self.style), hidden, made_tools_notice(shown)

    def _system_prompt(self) -> str:
        expected, member, style = self._expected, self.member, self.style
        schema = expected.schema(None)
        if expected.cites and style.cited_form_prompt and schema is not None:
            form = self._cited_form(style.cited_form_prompt, schema["properties"]["answer"])
        else:
            form = prompt("form_json", schema=compact_json(schema)) if schema else _cached_prompt("form_text")
            if self.numbers:
                form += f"\n{prompt('numbers_cited' if expected.cites else 'numbers')}"
            form += f"\n{prompt(style.cannot_prompt)}" if style.cannot_prompt else ""
        copies = schema and quotes.has_quotes(schema) and not self.numbers
        return _cached_prompt(
            style.worker_prompt,
            name=member.name,
            description=member.description if style.repeats_description or not member.instructions else "",
            instructions="\n\n".join(filter(None, (self.instructions(), *self._notices()))),
            data=prompt("data_small") if any(tool.taints for tool in member.tools.values()) else "",
            form=form,
            quotes=prompt("quotes") if copies else "",
        )


def _only_lists(result: object, item: object) -> bool:
    """Whether the result is nothing but the list that the item is from."""
    while isinstance(result, dict) and len(result) == 1:
        [result] = result.values()
    return isinstance(result, list) and item in result
