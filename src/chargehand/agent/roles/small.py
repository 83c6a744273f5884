"""Planning on a small model, which writes only a few objectives. Code makes the graph from them.

A small model that code searches for: it says what the passages state, or which sentence is the best lead.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from chargehand.agent.context import CompiledWorker
from chargehand.agent.evidence import quotes
from chargehand.agent.evidence.citations import KnownTerms
from chargehand.agent.output import NOT_STATED, extract_json
from chargehand.agent.roles.base import InitialPrompt, PrefetchCall
from chargehand.agent.roles.planner import PlannerRole, describe_workers, worker_choices
from chargehand.agent.roles.worker import FOLDER_TOOLS, SEARCH_TOOL, WorkerRole
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import compact_json, prompt, section
from chargehand.agent.transcript import as_data, insert_lookups
from chargehand.contracts.commands import TaskSummary
from chargehand.contracts.messages import Message, Passage, Schema
from chargehand.contracts.plans import Outcome, Packet
from chargehand.text.terms import terms_of
from chargehand.tools import Tool

MOST_TASKS = 4
WIDE, FEW = 10, 5
_REFERENCE = re.compile(r"#(\d+)")
# Small models often write "that city" where they were told to write "#1".
_POINTS_BACK = re.compile(r"\b(that|this|these|those|the same|he|she|it|they|his|her|its|their)\b")
_NAME = re.compile(r"(?<=[^\w.?!] )[A-Z\d]|(?<=\w )[A-Z\d\"']")


class SmallModelPlannerRole(PlannerRole):
    """Asked to reword a failed task, a small model drifts to an easier question. So its review splits the task."""

    listing_size = 400

    async def opening(self) -> InitialPrompt | Outcome:
        tried = (self.objective_of(each.packet) for each in self.job.standings if not each.recalled)
        if self._searches and self._failed and not self.job.notes and self.packet.objective not in tried:
            return self._whole_question(self._failed)
        team, workers = self.member, self.member.members.values()
        system = prompt(
            "plan_small",
            workers=await describe_workers(team, self.packet.objective, _describe, WIDE, FEW)
            if len(workers) > 1
            else "",
            most=min(team.max_packets, MOST_TASKS),
            form='{"worker":"...","objective":"..."}' if len(workers) > 1 else '"..."',
            instructions=team.planning or team.instructions,
        )
        steered = self.job.role == "review" and self._failed is None
        follows = any(each.recalled for each in self.job.standings)
        user = prompt(
            "results_small" if steered else "split_small" if self._failed else "goal",
            files="" if self._searches else section("Files", await self._listing()),
            terms=self.terms(),
            goal=self._goal,
            standings=self._task_summaries() if steered else "",
            recalled=self._recalled("recalled_small") if follows and not steered else "",
            conflicts=self._conflicts(),
            feedback=self.feedback(),
        )
        return InitialPrompt(system, user)

    def schema(self, seen: Sequence[Passage]) -> Schema:
        task: Schema = {"type": "string", "maxLength": 300}
        if len(self.member.members) > 1:
            fields = {"worker": {"type": "string", "enum": worker_choices(self.member)}, "objective": task}
            task = {"type": "object", "properties": fields, "required": list(fields)}
        most = min(self.member.max_packets, 2 if self._failed else MOST_TASKS)
        unsettled = self.job.role == "plan" and not self._may_be_settled
        least = int(unsettled or not self.job.standings or self._failed is not None)
        if self._searches and not self.job.standings:
            least = min(2, most)  # Left free, it stops after the first step. Code drops a second that adds nothing.
        tasks = {"type": "array", "items": task, "minItems": least, "maxItems": most}
        return {"type": "object", "properties": {"tasks": tasks}, "required": ["tasks"]}

    def _whole_question(self, failed: TaskSummary) -> Outcome:
        """A step that found nothing may have lost the goal's clues, so the goal is tried with what the others found."""
        goal, standings = self.packet.objective, [each for each in self.job.standings if not each.recalled]
        packet = self.run_ctx.values.typed(failed.packet, Packet)
        task = {
            "id": "goal",
            "worker": packet.worker or packet.capability,
            "objective": goal,
            "after": [each.id for each in standings if each.status == "succeeded"],
            "replaces": None if any(failed.id in each.after for each in standings) else failed.id,
        }
        return self.read(compact_json({"tasks": [task]}), ())

    def _lone_objective(self, objective: str, goal: str) -> str:
        """A follow-up may make no sense alone, as in "And where does she work?"."""
        return objective if self.job.standings else goal

    def _room(self) -> int:
        return 300

    def _about(self, task: TaskSummary, packet: Packet) -> str:
        return ""

    @property
    def _searches(self) -> bool:
        return all(each.search_first for each in self.member.members.values())

    @cached_property
    def _failed(self) -> TaskSummary | None:
        return next((each for each in self.job.standings if each.status == "failed" and not each.replaced_by), None)

    @cached_property
    def _goal(self) -> str:
        return self.objective_of(self._failed.packet) if self._failed else self.packet.objective

    def _spelled_out(self, tasks: list[Any]) -> list[Any]:
        """Ids are the next free numbers. The last task of a split takes the failed one's place."""
        if (
            self._searches
            and len(tasks) == 2
            and not self.job.standings
            and terms_of(self._goal) <= terms_of(str(tasks[0]))
        ):
            tasks = tasks[:1]
        taken = {each.id for each in self.job.standings}
        ids = [id for number in range(1, len(taken) + len(tasks) + 1) if (id := str(number)) not in taken]
        spelled = []
        for index, task in enumerate(tasks):
            fields = {"worker": next(iter(self.member.members)), "objective": task} if isinstance(task, str) else task
            if isinstance(fields, dict) and "id" not in fields and isinstance(fields.get("objective"), str):
                # In a split, the model counts from 1 again, and has not been shown the other tasks.
                names = {str(place): id for place, id in enumerate(ids[:index], 1)}
                names = names if self._failed else {id: id for id in (*taken, *ids[:index])}
                objective, after = _linked(self._without_invented(fields), names, ids[index - 1] if index else None)
                fields = {"id": ids[index], "after": after, **fields, "objective": objective}
                if self._failed is not None and index == 0:
                    fields["after"] = list(self._failed.after)
                if self._failed is not None and index == len(tasks) - 1:
                    fields["replaces"] = self._failed.id
            spelled.append(fields)
        return spelled

    def _without_invented(self, fields: dict[str, Any]) -> str:
        """A small model adds numbers from memory, as in "RFC 558", and a wrong one leads to the wrong file."""
        objective, name, team = str(fields["objective"]), str(fields.get("worker")), self.member
        if not any(
            each.search_first for each in ([team.members[name]] if name in team.members else team.capable_workers(name))
        ):
            return objective
        known = re.findall(r"\d+", " ".join((self._goal, self.terms(), *self.job.notes)))
        return re.sub(r" (\d+)(?![\w-]|[.,]\d)", lambda number: number[0] if number[1] in known else "", objective)


def _describe(member: CompiledWorker) -> str:
    return f"- {member.name}: {member.description}"


def _linked(objective: str, names: dict[str, str], previous: str | None) -> tuple[str, list[str]]:
    """The objective with its references turned into ids, and the tasks that it must therefore wait for."""
    after = [names[number] for number in _REFERENCE.findall(objective) if number in names]
    if not after and previous is not None and _POINTS_BACK.search(objective):
        after = [previous]
    return _REFERENCE.sub(lambda match: f"#{names.get(match[1], match[1])}", objective), after


class SmallModelSearchRole(WorkerRole):
    """A question often turns on something that it doesn't name, such as a book's author. The lead names it."""

    def tools(self) -> dict[str, Tool]:
        return {name: tool for name, tool in super().tools().items() if name not in FOLDER_TOOLS}

    async def opening(self) -> InitialPrompt | Outcome:
        opening = await super().opening()
        goal, objective = self.run_ctx.packets(self.job)[-2:][0].objective, self.objective()
        if isinstance(opening, Outcome) or self.job.written or _NAME.search(objective) or not _NAME.search(goal):
            return opening
        # A planner's "Who is the singer?" finds nothing without the goal that it was cut from.
        return opening._replace(lookups=(PrefetchCall(SEARCH_TOOL, {"query": f"{goal}? {objective.rstrip('?')}"}),))

    def shown(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        """After a second search it starts afresh from the lead, since it would otherwise repeat its own no."""
        if (lead := self._lead()) is None:
            return (messages[0], _without_labels(messages[1]), *messages[2:])
        reminder = as_data(f"[{lead.label}]\n({self.sentences.index(lead) + 1}) {lead.text}")
        found = _without_labels(messages[3])
        afresh = insert_lookups(self.task, [replace(found, content=f"{reminder}\n{found.content}")])
        return (messages[0], afresh, *messages[4:])

    def schema(self, seen: Sequence[Passage]) -> Schema | None:
        schema = super().schema(seen)
        if schema is None or not self._may_follow():
            return schema
        properties = {**NOT_STATED["properties"], "closest": quotes.number_schema(len(self.sentences))}
        declining = {"type": "object", "properties": properties, "required": list(properties)}
        return schema | {"anyOf": [schema["anyOf"][0], declining]}

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome | PrefetchCall:
        if self._may_follow() and (lead := self._closest(reply)) and (query := self._next_query(lead)):
            return PrefetchCall(SEARCH_TOOL, {"query": query})
        outcome = super().read(reply, seen)
        if isinstance(outcome, PrefetchCall) or (lead := self._lead()) is None:
            return outcome
        run_ctx, found = self.run_ctx, [lead, *quotes.load_evidence(self.run_ctx.values, outcome.evidence)]
        output, grounds = run_ctx.values.exact.get(outcome.output), run_ctx.store(list(dict.fromkeys(found)))
        return run_ctx.outcome(self.job, output, grounds, said=True, unchecked=outcome.unchecked)

    def _declining(self) -> str:
        return prompt("closest_small") if self.numbers else super()._declining()

    def _may_follow(self) -> bool:
        return self._expected.cites and bool(self.sentences) and len(self.history) == 2 and not self.last

    def _lead(self) -> Passage | None:
        followed = len(self.history) > 3 and self.history[3].role == "user" and self.history[3].passages
        return self._closest(self.history[2].content) if followed else None

    def _closest(self, reply: str) -> Passage | None:
        with suppress(InvalidValue):
            said = extract_json(reply)
            if isinstance(said, dict) and said.get("stated") == "no":
                return quotes.cited_sentence(said.get("closest"), self.sentences)
        return None

    def _next_query(self, lead: Passage) -> str:
        """What the lead leaves of the question, narrowed by the names that it adds."""
        objective = self.objective()
        covered = set(re.findall(r"\w+", f"{lead.source} {lead.text}".casefold()))
        left = [word for word in re.findall(r"\w+", objective) if word.casefold() not in covered]
        names = [name for name in KnownTerms(f"{objective} {lead.source}").lacks(f"so {lead.text}") if name.isalpha()]
        return f"{' '.join(left)}? {' '.join(names)}" if names else " ".join(left)


def _without_labels(message: Message) -> Message:
    """It cites by number, so a label is worth its tokens only where nothing else says what a passage is about."""
    common, content = message.content[: message.shared], message.content[message.shared :]
    for before, passage in zip((None, *message.passages), message.passages, strict=False):
        if (before and before.source == passage.source) or (passage.line == 1 and passage.text.startswith("# ")):
            content = content.replace(f"[{passage.label}]\n", "", 1)
    return replace(message, content=common + content)
