"""The planner's role: writes a team's plan, and reviews the results to add tasks to it.

The planner is told of each worker in full or, in a wide team, of the few that suit the goal.
"""

import asyncio
import dataclasses
import re
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from chargehand.agent.context import CompiledWorker, RunContext
from chargehand.agent.draft import AnswerForm
from chargehand.agent.output import ExpectedOutput, extract_json, without_thinking
from chargehand.agent.plans.build import build_proposal, check_plan
from chargehand.agent.plans.parse import REQUIRED
from chargehand.agent.plans.simplify import simplify_plan
from chargehand.agent.roles import inputs
from chargehand.agent.roles.base import InitialPrompt, Role
from chargehand.agent.roles.disclosure import disclosure_of, reaches_web
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import StyledText, as_data, as_text, compact_json, in_style, preview, prompt, section
from chargehand.agent.tool_selection import skills_summary, tools_summary
from chargehand.contracts.commands import Job, TaskSummary
from chargehand.contracts.conversations import earlier_answers
from chargehand.contracts.errors import ChargehandError
from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Outcome, Packet, PlanError, Proposal
from chargehand.contracts.tools import ToolContext
from chargehand.routing.base import kind_of, parts_of, worker_description
from chargehand.routing.classification import Classifier, SimilarityScorer
from chargehand.text.terms import RelevanceIndex, terms_of
from chargehand.tools.json_text import decode_json_text
from chargehand.tools.workspace import workspace_of
from chargehand.workspace.documents.load import cache_of
from chargehand.workspace.listing import overview, titles
from chargehand.workspace.paging import some_of
from chargehand.workspace.scope import ScopeMatcher, names_hidden

_MAX_SUMMARIES = 80
_MIN_ITEM_CHARS, _MIN_FAILURE_CHARS = 100, 1000
_WIDE_TEAM, DESCRIBED_WORKERS = 20, 8
"""A team with more workers than the first number has only the second number of them described."""
_FIRST_LOOK = "first-look"
_MAX_SIMPLE_WORDS = 30
_BROAD = re.compile(
    r"\b(all|each|every|how many|count|total|average|most|least|\w+est|compar\w+|differ\w*|versus|vs|"
    r"list|table|report|summar\w+|overview|which \w+s)\b",
    re.IGNORECASE,
)
"""Words of a goal that one search seldom settles. A reader that gets such a goal anyway is told to hand it back."""
_GREETING = re.compile(
    r"(hi|hello|hey|good (morning|afternoon|evening|night)|(many )?thanks|thank you|(good)?bye)"
    r"( there| again| a lot| (so|very) much)?\W{0,5}",
    re.IGNORECASE,
)
_TEXT, _TEXTS = {"type": "string"}, {"type": "array", "items": {"type": "string"}}
_FIELDS: dict[str, Schema] = {
    "id": _TEXT,
    "worker": _TEXT,
    "objective": _TEXT,
    "after": _TEXTS,
    "for_each": _TEXT,
    "inputs": {"type": "object"},
    "scope": _TEXTS,
    "constraints": _TEXTS,
    "allowed_tools": _TEXTS,
    "expected_output": {"type": "object"},
    "done_criteria": _TEXT,
    "replaces": _TEXT,
    "when": _TEXT,
    "repeat": {
        "type": "object",
        "properties": {"from": _TEXT, "until": _TEXT, "max": {"type": "integer"}},
        "required": ["from", "until", "max"],
    },
}
"""The keys that a model may set. Only the user sets deadlines, attempts, budgets and `optional`."""


class PlannerRole(Role):
    """Plans and reviews on a capable model. `ObjectivePlannerRole` overrides the private hooks for a small one."""

    listing_size = 4000

    def __init__(self, run_ctx: RunContext, job: Job, model: str) -> None:
        super().__init__(run_ctx, job, model)
        if self._built_in and self.style.planner == "objectives":  # Objectives alone can't give code its inputs.
            models = {name: each for name, each in self.member.members.items() if each.kind != "function"}
            self.member = dataclasses.replace(self.member, members=models)

    def shortcut(self) -> Outcome | None:
        """In a conversation, a greeting needs no plan, and neither does a team whose only worker just talks."""
        if not self._is_turn or self.job.notes or self.job.feedback:
            return None
        worker, *others = self.member.members.values()
        if not others and worker.kind == "model" and not (worker.tools or worker.search_first or worker.read_first):
            task = {"id": worker.name, "worker": worker.name, "objective": self.packet.objective}
            return self._proposal([task], review=False)
        if self._may_reply and _GREETING.fullmatch(self.packet.objective.strip()):
            return Outcome(proposal=Proposal(), said=True)
        return None

    async def initial_prompt(self) -> InitialPrompt | Outcome:
        member = self.member
        if self._is_simple_question:
            task = {"id": _FIRST_LOOK, "worker": next(iter(member.members)), "objective": self.packet.objective}
            return self.read(compact_json([{**task, "constraints": [prompt("first_look")]}]), ())
        system = prompt(
            "plan",
            workers=await describe_workers(member, self.packet.objective, _describe, _WIDE_TEAM, DESCRIBED_WORKERS),
            most=member.max_packets,
            instructions="" if self._built_in else member.instructions,  # A built-in team's are for its answer.
            review=prompt("may_review" if self.job.may_review else "last_review"),
            planning=in_style(member.planning, self.style),
            writes=f"\n{prompt('plan_writes')}" if "edit_file" in member.tool_names() else "",
        )
        system = "\n\n".join(filter(None, (system, self._check(), *self._conversation_rules())))
        reviewing = self.job.role == "review"
        user = prompt(
            "results" if reviewing else "goal",
            files=section("Files", await self._listing()),
            terms=self.packet_details(),
            goal=self.packet.objective,
            standings=self._task_summaries() if reviewing else "",
            recalled=self._recalled("recalled") if self.job.standings and not reviewing else "",
            conflicts=self._conflicts(),
            stalled=prompt("stalled") if self.job.stalled else "",
            feedback=self.feedback(),
        )
        return InitialPrompt(system, user)

    def schema(self, seen: Sequence[Passage]) -> Schema:
        worker = {"type": "string", "enum": worker_choices(self.member)}
        edits = {"writes": _TEXTS} if "edit_file" in self.member.tool_names() else {}
        keys = {key: each for key, each in _FIELDS.items() if key != "replaces" or self.job.standings}
        task = {"type": "object", "properties": keys | edits | {"worker": worker}, "required": list(REQUIRED)}
        least, most = (
            int(self.job.role == "plan" and not (self._may_be_settled or self._replies)),
            self.member.max_packets,
        )
        tasks = {"type": "array", "items": task, "minItems": least, "maxItems": most}
        answer = dict(self._answer_schema) if self._replies else {}
        shared = {"$defs": answer.pop("$defs")} if "$defs" in answer else {}
        fields = ({"answer": answer} if self._replies else {}) | {"tasks": tasks, "review": {"type": "boolean"}}
        return {"type": "object", "properties": fields, "required": ["tasks"], **shared}

    def answer_form(self) -> AnswerForm | None:
        return AnswerForm("answer", data=self._answer_schema != _TEXT) if self._replies else None

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome:
        if self._replies and self._answer_schema == _TEXT and (text := without_thinking(reply)) and "{" not in text:
            return self._reply(text)
        value = decode_json_text(extract_json(reply), self.schema(seen))
        tasks = value.get("tasks") if isinstance(value, dict) else value
        if self._replies and isinstance(value, dict) and not tasks and value.get("answer") not in (None, ""):
            return self._reply(value["answer"])
        if not isinstance(tasks, list):
            raise InvalidValue('The reply must be an object with "tasks", a list.')
        if len(tasks) > self.member.max_packets:
            most = self.member.max_packets
            raise InvalidValue(
                f"The plan has {len(tasks)} tasks, and the limit is {most}. Use for_each, or fewer tasks."
            )
        if not tasks and (self.job.role == "review" or self._may_be_settled):
            return Outcome(proposal=Proposal())
        if not tasks and self._replies:
            return Outcome(proposal=Proposal(), said=True)
        if not tasks and self.job.standings:
            raise InvalidValue(
                "The earlier results may be out of date, so they can't settle the goal. Plan a task for it."
            )
        return self._proposal(self._expand_tasks(tasks), review=isinstance(value, dict) and value.get("review") is True)

    def _proposal(self, tasks: list[Any], *, review: bool) -> Outcome:
        summaries = self.job.standings
        try:
            raw = _without_hashes([_without_blanks(task) for task in tasks])
            packets = simplify_plan(
                check_plan(raw, self.run_ctx.compiled, self.member, summaries, lenient=True), self.member
            )
        except PlanError as error:
            raise InvalidValue(str(error)) from None
        self._refuse_hidden(packets)
        self._refuse_lost_items(packets)
        if len(packets) == 1 and self.job.role == "plan" and not (review or packets[0].for_each or packets[0].repeat):
            packets = [self._with_whole_goal(packets[0])]
        if self._handed_back and not any(each.replaces for each in packets):
            packets[0] = replace(packets[0], replaces=_FIRST_LOOK)
        proposal = build_proposal(
            packets, self.member, self.run_ctx.values, summaries, experience=self.run_ctx.compiled.experience
        )
        approval = disclosure_of(packets, self.run_ctx, self.job) if self._built_in else ""
        return Outcome(proposal=replace(proposal, review=review, approval=approval))

    def _reply(self, answer: Any) -> Outcome:
        value = ExpectedOutput(self.run_ctx, self.job).conform(answer)
        return replace(self.run_ctx.outcome(self.job, value, said=True), proposal=Proposal())

    def _check(self) -> str:
        found = workspace_of(tool for each in self.member.members.values() for tool in each.tools.values())
        return prompt("plan_check", command=self.run_ctx.values.redact(found.check)) if found and found.check else ""

    def _conversation_rules(self) -> list[str]:
        form = '"..."' if self._answer_schema == _TEXT else f"VALUE OF THE SCHEMA {compact_json(self._answer_schema)}"
        return [prompt("plan_history") * self.follows_up, prompt("plan_reply", form=form) * self._replies]

    @cached_property
    def follows_up(self) -> bool:
        """Whether the goal may refer to earlier messages."""
        history = self.run_ctx.history(self.job)
        return history is not None and bool(history.messages or history.summary)

    @cached_property
    def _is_turn(self) -> bool:
        """Whether this is the top team's first plan for a turn of a conversation."""
        history = self.run_ctx.history(self.job)
        return self.job.role == "plan" and not self.member.key and history is not None and history.source != "continues"

    @property
    def _may_reply(self) -> bool:
        """A reply by the supervisor must not get round the workers' checks, or a file that it has seen only in part."""
        members = self.run_ctx.compiled.members.values()
        return (
            self._is_turn
            and not any("output" in each.guardrails for each in members)
            and all(each.earlier for each in self.run_ctx.attached(self.job))
        )

    @cached_property
    def _replies(self) -> bool:
        """Whether the model is offered the choice of answering. A small one would take it to answer from memory."""
        return self._may_reply and self.style.planner == "graph"

    @property
    def _answer_schema(self) -> Schema:
        return self.member.output.schema if self.member.output else _TEXT

    @property
    def _built_in(self) -> bool:
        return isinstance(self.member.planning, StyledText)

    @property
    def _is_simple_question(self) -> bool:
        """Whether the goal goes straight to a built-in team's reader, which costs one call if its search settles it."""
        goal, workers = self.packet.objective.strip(), list(self.member.members.values())
        return (
            self._built_in
            and self.job.role == "plan"
            and not (self.job.standings or self.job.notes or self.job.feedback or self.follows_up)
            and workers[0].search_first
            and not any(map(reaches_web, workers))
            and re.fullmatch(r"[^?\uff1f\n]+[?\uff1f]", goal) is not None
            and 2 < len(goal.split()) <= _MAX_SIMPLE_WORDS
            and not _BROAD.search(goal)
        )

    @property
    def _handed_back(self) -> bool:
        return any(each.id == _FIRST_LOOK and each.failure and not each.replaced_by for each in self.job.standings)

    @property
    def _may_be_settled(self) -> bool:
        """Whether the results recalled from before the run could already answer the goal."""
        summaries = self.job.standings
        return bool(summaries) and not any(each.recalled and each.outcome and each.outcome.stale for each in summaries)

    def _refuse_hidden(self, packets: list[Packet]) -> None:
        """Refuses a scope that names hidden files. The outermost scope reveals them, which only a person may do."""
        if self.run_ctx.scope(self.job):
            return
        for packet in packets:
            folders = {self.run_ctx.compiled.folder_of(each) or Path() for each in self.member.takers(packet)}
            if hidden := [pattern for pattern in packet.scope if any(names_hidden(each, pattern) for each in folders)]:
                raise InvalidValue(
                    f'task "{packet.id}": scope "{hidden[0]}" names hidden files, which are out of bounds.'
                )

    def _refuse_lost_items(self, packets: list[Packet]) -> None:
        """Refuses to replace a fan-out over files by one over fewer, where code would then count only those."""
        values, earlier = self.run_ctx.values, {each.id: each for each in self.job.standings}
        for packet in packets if self._built_in else ():
            old = packet.replaces or ""
            if not any(old in each.after for each in earlier.values()):
                continue
            if values.typed(earlier[old].packet, Packet).for_each != "files":
                continue
            folder = self.run_ctx.compiled.folder_of(self.member.takers(packet)[0]) or Path()
            scope = ScopeMatcher(folder, (tuple(packet.scope),) if packet.scope else ())
            done = (values.get(each.item) for each in (self.job.items or {}).get(old, ()) if each.status == "succeeded")
            if lost := [path for path in done if packet.for_each != "files" or not scope.covers(path)]:
                raise InvalidValue(
                    f'task "{packet.id}" would take the place of all of "{old}", and leaves out {some_of(lost)}. '
                    'Keep its "for_each", and a scope that has those files.'
                )

    def _expand_tasks(self, tasks: list[Any]) -> list[Any]:
        return tasks

    def _with_whole_goal(self, packet: Packet) -> Packet:
        """The only task's output is the answer, so its worker gets the user's own words and the team's output type."""
        worker, goal = self.member.takers(packet)[0], self.packet.objective
        if worker.kind != "model":
            return packet
        objective = self._single_task_objective(packet.objective, goal)
        return replace(
            packet, objective=objective, expected_output=single_worker_output(self.member, self.packet, worker)
        )

    def _single_task_objective(self, objective: str, goal: str) -> str:
        return goal if objective in goal else f"{objective}\n\nThe request: {goal}"

    def _recalled(self, name: str) -> str:
        return prompt(name if self._may_be_settled else "recalled_stale", standings=self._task_summaries())

    def _conflicts(self) -> str:
        told = self.run_ctx.disagreements(self.job.standings)
        return told and prompt("second_pass", conflicts=told)

    async def _listing(self) -> str:
        compiled, members = self.run_ctx.compiled, self.member.members.values()
        folders = list(dict.fromkeys(folder for member in members if (folder := compiled.folder_of(member))))
        limit = self.listing_size // max(1, len(folders))
        listings = []
        for folder in folders:
            users = ", ".join(member.name for member in members if compiled.folder_of(member) == folder)
            listing = await asyncio.to_thread(overview, folder, self.run_ctx.scope(self.job), limit)
            listing += await self._titles(folder)
            listings.append(f"For {users}:\n{listing}" if len(folders) > 1 else listing)
        return "\n".join(listings)

    async def _titles(self, folder: Path) -> str:
        """For a built-in team that only searches files. A title is their text, which must not reach other tools."""
        workers, run_ctx = list(self.member.members.values()), self.run_ctx
        shut = any(reaches_web(each) or each.guardrails.get("result") for each in workers)
        if shut or not (self._built_in and self.style.planner == "graph" and workers[0].search_first):
            return ""
        cache = cache_of(ToolContext(cache=run_ctx.cache, redact=run_ctx.values.redact))
        found = await asyncio.to_thread(titles, folder, run_ctx.scope(self.job), cache, 2 * self.listing_size)
        return found and f"\n\n{section('Their titles', as_data(found))}"

    def _task_summaries(self) -> str:
        """Failures first. Results are cut to fit here, since a review only decides and the answer reads them whole."""
        summaries = sorted(self.job.standings, key=lambda each: each.status == "succeeded" or bool(each.reason))
        shown = []
        for each in summaries[:_MAX_SUMMARIES]:
            packet = self.run_ctx.values.typed(each.packet, Packet)
            heading = f"#{each.id}{self._task_facts(each, packet)} {preview(' '.join(packet.objective.split()), 300)}"
            text = f"{heading}\n  {each.status}: {self._task_result(each)}"
            shown.append(inputs.ShownResult(f"#{each.id}", text, inputs.warning_for(each.outcome)))
        lines = list(inputs.with_warnings(shown))
        if len(summaries) > _MAX_SUMMARIES:
            lines.append(f"({len(summaries) - _MAX_SUMMARIES:,} more tasks are not shown.)")
        return "\n".join(lines)

    def _task_result(self, task: TaskSummary) -> str:
        """A task's output or failure. A fan-out has a line for each item, and its items share the room."""
        values, room = self.run_ctx.values, self._max_chars()
        items = (self.job.items or {}).get(task.id)
        if task.reason:
            return preview(task.reason, room)
        if task.recalled and as_text(values.get(task.output)) in earlier_answers(self.run_ctx.history(self.job)):
            return "(As answered in the conversation above.)"
        if not items:
            return preview(task.failure.message if task.failure else as_text(values.get(task.output)), room)
        done, failed = [each for each in items if each.status == "succeeded"], inputs.failed_items(values, items)
        share = max(room // (len(failed) + len(done)), _MIN_ITEM_CHARS)
        lines = chain(
            (preview(each, max(share, _MIN_FAILURE_CHARS)) for each in failed),
            (
                f"{inputs.item_label(values, each.item)}: {preview(as_text(values.get(each.output)), share)}"
                for each in done
            ),
        )
        shown = [f"Of {len(items):,} items, {len(done):,} succeeded."]
        if task.failure and not failed:
            shown[0] += f" {preview(task.failure.message, room)}"
        for count, line in enumerate(lines):
            if room <= 0:
                shown.append(f"({len(failed) + len(done) - count:,} more are not shown.)")
                break
            shown.append(f"- {line}")
            room -= len(line)
        return "\n  ".join(shown)

    def _max_chars(self) -> int:
        return max(200, self.profile.context_tokens // min(len(self.job.standings), _MAX_SUMMARIES))

    def _task_facts(self, task: TaskSummary, packet: Packet) -> str:
        facts = [
            packet.worker or packet.capability,
            f"after {', '.join(task.after)}" if task.after else "",
            f"for_each {packet.for_each}" if packet.for_each else "",
            f"when {packet.when}" if packet.when else "",
            f"replaced by {task.replaced_by}" if task.replaced_by else "",
        ]
        return f" ({'; '.join(fact for fact in facts if fact)})"


def single_worker_output(team: CompiledWorker, goal: Packet, worker: CompiledWorker) -> Any:
    """What a model worker that has the whole goal must return, if it has no output type of its own."""
    if worker.kind != "model" or worker.output:
        return None
    return team.output.schema if team.output else goal.expected_output


def worker_choices(team: CompiledWorker) -> list[str]:
    """Every worker and capability that a plan may name, whether or not the prompt describes it."""
    return [*team.members, *dict.fromkeys(name for each in team.members.values() for name in each.capabilities)]


async def describe_workers(
    team: CompiledWorker, goal: str, describe: Callable[[CompiledWorker], str], wide: int, few: int
) -> str:
    """The prompt's list of workers. In a team of more than `wide`, only `few` are described.

    The choice depends only on the team and its goal, so a review, a retry and a resumed run see the same workers.
    """
    workers = list(team.members.values())
    shown = workers if len(workers) <= wide else _one_of_each_kind(await by_relevance(team, goal))[:few]
    names = {each.name for each in shown}
    by_capability = {
        name: ", ".join(each.name for each in team.capable_workers(name))
        for name in worker_choices(team)[len(workers) :]
    }
    undescribed = ", ".join(each.name for each in workers if each.name not in names and not each.capabilities)
    parts = (
        section("Workers", "\n".join(describe(each) for each in workers if each.name in names)),
        prompt("other_workers", names=undescribed) if undescribed else "",
        prompt("capabilities", groups="\n".join(f"- {name}: {who}" for name, who in by_capability.items()))
        if by_capability
        else "",
    )
    return "\n\n".join(filter(None, parts))


async def by_relevance(team: CompiledWorker, goal: str) -> list[CompiledWorker]:
    """The workers, best first. Rankings for the goal and for each of its parts alternate, so no part is left out."""
    workers, texts = list(team.members.values()), [goal, *parts_of(goal)]
    rankings = await _by_meaning(team, texts) or _by_terms(workers, texts)
    turns = (name for turn in zip_longest(*rankings) for name in turn if name)
    return [team.members[name] for name in dict.fromkeys((*turns, *team.members))]


def _describe(member: CompiledWorker) -> str:
    kind = {"function": "code, which reads only inputs, item and results", "team": "a team", "person": "a person"}
    facts = [
        kind.get(member.kind, ""),
        f"tools: {tools}" if (tools := tools_summary(member)) else "",
        f"skills: {skills}" if (skills := skills_summary(member)) else "",
        f"returns: {compact_json(member.output.schema)}" if member.output else "",
    ]
    return " ".join([f"- {member.name}: {member.description}", *(f"({fact})" for fact in facts if fact)])


def _without_blanks(task: Any) -> Any:
    """Drops the blanks with which models fill the fields that they don't need, and refuses unknown keys."""
    if not isinstance(task, dict):
        return task
    task = {key: value for key, value in task.items() if value not in (None, "", [], {}, False)}
    if isinstance(task.get("repeat"), dict) and not any(task["repeat"].values()):
        del task["repeat"]
    if unknown := [key for key in task if key not in _FIELDS and key not in ("estimate", "capability", "writes")]:
        raise InvalidValue(f'task "{task.get("id")}": unknown key "{unknown[0]}". Valid keys: {", ".join(_FIELDS)}.')
    for key in ("id", "replaces"):
        if type(task.get(key)) is int:
            task[key] = str(task[key])
    if isinstance(task.get("after"), list):
        task["after"] = [str(each) if type(each) is int else each for each in task["after"]]
    return task


def _without_hashes(tasks: list[Any]) -> list[Any]:
    """Reads `#ID` as `ID` wherever a task is named, since a review is shown the earlier tasks in that form."""

    def bare(name: Any) -> Any:
        return list(map(bare, name)) if isinstance(name, list) else name.lstrip("#") if isinstance(name, str) else name

    keys = ("id", "after", "for_each", "replaces", "when")
    return [
        {key: bare(value) if key in keys else value for key, value in task.items()} if isinstance(task, dict) else task
        for task in tasks
    ]


async def _by_meaning(team: CompiledWorker, texts: list[str]) -> list[list[str]] | None:
    classifier = next((each for each in team.routers if isinstance(each, Classifier)), None)
    if classifier is not None:
        scorer = SimilarityScorer(
            classifier.source, {name: worker_description(each) for name, each in team.members.items()}
        )
        # If the embedding model can't be loaded, routing reports that. The planner carries on without it.
        with suppress(ChargehandError):
            return [sorted(scores, key=lambda name: -scores[name]) for scores in await scorer.of(texts)]
    return None


def _by_terms(workers: Sequence[CompiledWorker], texts: list[str]) -> list[list[str]]:
    index = RelevanceIndex([" ".join((*each.capabilities, *worker_description(each))) for each in workers])
    return [[workers[at].name for at in index.best(terms_of(text), len(workers))] for text in texts]


def _one_of_each_kind(workers: list[CompiledWorker]) -> list[CompiledWorker]:
    firsts: dict[Hashable, CompiledWorker] = {}
    for worker in workers:
        firsts.setdefault(kind_of(worker), worker)
    return list(firsts.values())
