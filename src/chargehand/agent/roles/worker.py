"""A model worker's errand: its packet goes in, and a checked output comes out.

What a worker is told beyond its packet: results from earlier runs, and as much of this one as its mode allows.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, starmap

from msgspec.structs import replace

from chargehand.agent.context import RunContext
from chargehand.agent.evidence import quotes
from chargehand.agent.output import ExpectedOutput, with_cannot_option
from chargehand.agent.roles.base import InitialPrompt, PrefetchCall, Role
from chargehand.agent.roles.inputs import PromptInputs, evidence_warning, has_excerpts
from chargehand.agent.schema import is_prose
from chargehand.agent.templates import (
    MAX_INLINE_CHARS,
    as_text,
    compact_json,
    preview,
    prompt,
    section,
    substitute_results,
)
from chargehand.agent.transcript import transcript
from chargehand.contracts.commands import Job, TaskSummary
from chargehand.contracts.limits import ModelProfile
from chargehand.contracts.messages import Message, Passage, Schema
from chargehand.contracts.plans import Outcome, Packet
from chargehand.contracts.policies import local_name
from chargehand.models.protocol import SAME_RESULT
from chargehand.text.terms import RelevanceIndex, terms_of
from chargehand.tools import Tool

SEARCH_TOOL = "search_files"
FOLDER_TOOLS = ("list_files", "read_file", SEARCH_TOOL)
LARGEST_SOURCE = 2000
"""The result that a fan-out came from is repeated to each of its tasks only up to this size, and with no excerpts."""
_standing_prompt = lru_cache(maxsize=256)(prompt)
"""For those that are the same in every task of a worker."""
MOST_PICKED = 3
LINE = 200


class WorkerRole(Role):
    def __init__(self, run_ctx: RunContext, job: Job, model: str) -> None:
        super().__init__(run_ctx, job, model)
        self._expected = ExpectedOutput(run_ctx, job, small=self.small)
        self.numbers = self._expected.numbers

    def tools(self) -> dict[str, Tool]:
        return self.run_ctx.allowed_tools(self.job)

    async def opening(self) -> InitialPrompt | Outcome:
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
        if self.member.search_first and SEARCH_TOOL in self.run_ctx.allowed_tools(job):
            hints = [
                text
                for each in (values.get(job.item), *left.values())
                if each and len(text := as_text(each)) <= MAX_INLINE_CHARS
            ]
            lookups = (PrefetchCall(SEARCH_TOOL, {"query": " ".join([objective, *hints])}),)
        return InitialPrompt(self._system(), user, tuple(prompt_inputs.passages), lookups, "\n\n".join(common))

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
        return schema and with_cannot_option(schema)

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome | PrefetchCall:
        return self._expected.read(reply, seen, self.sentences)

    def _sections(
        self, prompt_inputs: PromptInputs, objective: str, results: dict[str, Outcome]
    ) -> tuple[list[str], list[str]]:
        """What like tasks share, and what is this one's own.

        The tasks of a fan-out share all but their items. Any others are known to share only what their teams hand down.
        """
        run_ctx, job, packet = self.run_ctx, self.job, self.packet
        inputs = run_ctx.inputs(job)
        planned = not job.written and run_ctx.packets(job)[0].inputs != inputs
        # These are written in the order in which they are shown, which is that of their sentences' numbers.
        parts = [
            (
                section("Inputs", prompt_inputs.text(inputs, said_by="the supervisor" * planned) if inputs else ""),
                not packet.inputs,
            ),
            (self._context(prompt_inputs, objective), False),
            (section("Results of earlier tasks", "\n".join(starmap(prompt_inputs.result, results.items()))), False),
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
            own.append(section("Item", prompt_inputs.item(run_ctx.values.get(job.item), job.item_origin)).strip())
        return common, own

    @property
    def _fanned_out(self) -> bool:
        """`has_item` won't do: it is also true inside a team that is fanned out, where results differ by item."""
        return self.job.task.endswith("]")

    def _context(self, prompt_inputs: PromptInputs, objective: str) -> str:
        if self.member.context == "packet" and not self.job.standings:
            return ""
        return TaskContextBuilder(self.run_ctx, self.job, self.profile, prompt_inputs).text(objective)

    def _outcomes(self) -> dict[str, Outcome]:
        job, values = self.job, self.run_ctx.values
        source = job.results.get(job.source)
        short = isinstance(source, str) and source != job.item and len(values.raw(source)) <= LARGEST_SOURCE
        repeated = short and not has_excerpts(values.get(source))
        # Shown the other items, a task would miss the cache whenever one of them changed.
        if repeated and self.member.cache and _only_lists(values.get(source), values.get(job.item)):
            repeated = False
        return {id: job.outcomes.get(id, Outcome()) for id in job.results if id != job.source or repeated}

    def _declining(self) -> str:
        return compact_json({"stated": "no"})

    def _system(self) -> str:
        expected, member = self._expected, self.member
        schema = expected.schema(None)
        if expected.cites and self.small and schema is not None:
            answer = schema["properties"]["answer"]
            form = prompt(
                "form_cited_small",
                answer='"..."' if answer == {"type": "string"} else compact_json(answer),
                evidence="number of the sentence" if self.numbers else '[{"quote":"..."}]',
                declining=self._declining(),
            )
        else:
            form = prompt("form_json", schema=compact_json(schema)) if schema else _standing_prompt("form_text")
            if self.numbers:
                form += f"\n{prompt('numbers_cited' if expected.cites else 'numbers')}"
            form += f"\n{prompt('cannot_small')}" if self.small else ""
        copies = schema and quotes.has_quotes(schema) and not self.numbers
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


class TaskContextBuilder:
    def __init__(self, run_ctx: RunContext, job: Job, profile: ModelProfile, prompt_inputs: PromptInputs) -> None:
        self._run_ctx, self._job, self._prompt_inputs = run_ctx, job, prompt_inputs
        self._room = profile.context_tokens * (1 if profile.small else 2)
        """In characters: a third of a small model's context, and two thirds of any other's."""

    def text(self, objective: str) -> str:
        job, mode = self._job, self._run_ctx.member(self._job).context
        if local_name(job.task).startswith("@"):
            mode = "packet"  # A task that is in no plan has no place among the others.
        known = {*job.results, local_name(job.task).partition("[")[0]}
        others = [each for each in job.standings if each.id not in known]
        earlier = self._picked(objective, [each for each in others if each.recalled])
        team = [each for each in others if not each.recalled]
        parts = [section("Found in earlier runs", self._fitted([self._whole(each) for each in earlier]))]
        if mode != "packet":
            if mode == "curated":
                told = [self._whole(each) for each in self._picked(objective, team)]
            elif mode == "summary":
                told = [self._line(each) for each in team]
            else:
                told = [self._whole(each) for each in team] + [self._steps(each) for each in job.standings]
            goal = self._run_ctx.packets(job)[-2:][0].objective
            parts += [section("The team's goal", goal), section("The team's other work", self._fitted(told))]
        return "\n\n".join(filter(None, parts))

    def _picked(self, objective: str, standings: list[TaskSummary]) -> list[TaskSummary]:
        done = [each for each in standings if each.status == "succeeded"]
        texts = [f"{self._objective(each)} {as_text(self._run_ctx.values.get(each.output))}" for each in done]
        return [done[index] for index in RelevanceIndex(texts).best(terms_of(objective), MOST_PICKED)] if done else []

    def _objective(self, task: TaskSummary) -> str:
        return self._run_ctx.values.typed(task.packet, Packet).objective

    def _line(self, task: TaskSummary) -> str:
        said = (
            task.failure.message
            if task.failure
            else as_text(self._run_ctx.values.get(task.output))
            if task.output
            else ""
        )
        outcome = task.outcome
        note = evidence_warning(outcome.unchecked, bool(outcome.evidence)) if outcome else []
        return " ".join(
            [f"[{task.id}] {preview(self._objective(task), LINE)} ({task.status})", preview(said, LINE), *note]
        )

    def _whole(self, task: TaskSummary) -> str:
        if task.outcome is None:
            return self._line(task)
        return f"{self._objective(task)}\n{self._prompt_inputs.result(task.id, task.outcome)}"

    def _steps(self, task: TaskSummary) -> str:
        lines = []
        entries = tuple(each for each in task.transcript if each.call_id or not each.tool)
        for message in transcript(self._run_ctx.values, entries).messages:
            calls = [f"{call.name}({call.arguments})" for call in message.tool_calls]
            lines.append(" ".join([f"{message.role}:", message.content, *calls]))
            self._prompt_inputs.passages += message.passages
        return section(f"Transcript of [{task.id}]", "\n".join(lines))

    def _fitted(self, texts: list[str]) -> str:
        """Each text gets an equal share of the room, and leaves what it doesn't need to the longer ones."""
        texts, share = [text for text in texts if text], self._room
        left = self._room
        for done, length in enumerate(sorted(map(len, texts))):
            if length > (share := left // (len(texts) - done)):
                break
            left -= length
        cut = [preview(text, max(share, LINE)) for text in texts]
        shown = cut[: max(1, bisect_right(list(accumulate(map(len, cut))), self._room + LINE * MOST_PICKED))]
        self._room = max(self._room - sum(map(len, shown)), LINE)
        more = [f"({len(texts) - len(shown):,} more are not shown.)"] if len(shown) < len(texts) else []
        return "\n\n".join([*shown, *more])
