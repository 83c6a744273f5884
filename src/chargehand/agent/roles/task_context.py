"""Writes what a worker is told beyond its packet: earlier runs' results, and this run's as its `context` allows."""

from bisect import bisect_right
from itertools import accumulate

from chargehand.agent.context import RunContext
from chargehand.agent.messages import build_messages
from chargehand.agent.roles.inputs import PromptInputs, evidence_warning
from chargehand.agent.templates import (
    as_text,
    preview,
    section,
)
from chargehand.contracts.commands import Job, TaskSummary
from chargehand.contracts.ids import fan_id, is_generated
from chargehand.contracts.limits import ModelProfile
from chargehand.contracts.plans import Packet
from chargehand.contracts.policies import local_name
from chargehand.text.terms import RelevanceIndex, terms_of

MOST_PICKED = 3
LINE = 200


class TaskContextBuilder:
    def __init__(self, run_ctx: RunContext, job: Job, profile: ModelProfile, prompt_inputs: PromptInputs) -> None:
        self._run_ctx, self._job, self._prompt_inputs = run_ctx, job, prompt_inputs
        self._room = profile.context_tokens * profile.style.context_chars_per_token
        """In characters: a third of a small model's context, and two thirds of any other's."""

    def text(self, objective: str) -> str:
        job, mode = self._job, self._run_ctx.member(self._job).context
        if is_generated(job.task):
            mode = "packet"  # A task that is in no plan has no place among the others.
        known = {*job.results, local_name(fan_id(job.task))}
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
        for message in build_messages(self._run_ctx.values, entries).messages:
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
