"""The planner's role on a small model, which writes only a few objectives. Code makes the graph from them."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from chargehand.agent.context import CompiledWorker
from chargehand.agent.evidence.questions import Question
from chargehand.agent.roles.base import InitialPrompt
from chargehand.agent.roles.planner import PlannerRole, describe_workers, worker_choices
from chargehand.agent.templates import compact_json, prompt, section
from chargehand.contracts.commands import TaskSummary
from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Outcome, Packet, Proposal
from chargehand.text.terms import terms_of

_MAX_TASKS = 4
_WIDE_TEAM, _DESCRIBED = 10, 5
_REFERENCE = re.compile(r"#(\d+)")
_BIRTH_DATE = re.compile(r"When was (#\d+)(?: [a-z]+)? born\?")
_DEATH = re.compile(r"\bdied?\b")
# Small models often write "that city" where they were told to write "#1".
_POINTS_BACK = re.compile(r"\b(that|this|these|those|the same|he|she|it|they|his|her|its|their)\b")


class ObjectivePlannerRole(PlannerRole):
    """A review splits a failed task. Asked to reword one, a small model drifts to an easier question."""

    listing_size = 400

    async def initial_prompt(self) -> InitialPrompt | Outcome:
        if self._searches and not self.job.notes and (outcome := self._planned_by_code()):
            return outcome
        team, workers = self.member, self.member.members.values()
        system = prompt(
            "plan_small",
            workers=await describe_workers(team, self.packet.objective, _describe, _WIDE_TEAM, _DESCRIBED)
            if len(workers) > 1
            else "",
            most=min(team.max_packets, _MAX_TASKS),
            form='{"worker":"...","objective":"..."}' if len(workers) > 1 else '"..."',
            instructions=team.planning or team.instructions,
        )
        steered = self.job.role == "review" and self._failed is None
        follows = any(each.recalled for each in self.job.standings)
        user = prompt(
            "results_small" if steered else "split_small" if self._splits_step else "goal",
            files="" if self._searches else section("Files", await self._listing()),
            terms=self.packet_details(),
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
        most = min(self.member.max_packets, 2 if self._splits_step else _MAX_TASKS)
        unsettled = self.job.role == "plan" and not self._may_be_settled
        least = int(unsettled or not self.job.standings or self._failed is not None)
        if self._searches and self._is_first_split and not self.follows_up:
            least = min(2, most)  # Otherwise the model stops after one step. Code drops a needless second.
            if (question := Question(self._goal)).is_indirect and " or " in question.text:
                least = most  # Otherwise it finds out who the two are, and compares them from memory.
        tasks = {"type": "array", "items": task, "minItems": least, "maxItems": most}
        return {"type": "object", "properties": {"tasks": tasks}, "required": ["tasks"]}

    def _planned_by_code(self) -> Outcome | None:
        """Asks the goal whole before it is split, so that a question which one search settles costs one call."""
        goal, question = self.packet.objective, Question(self.packet.objective)
        if not self.job.standings:
            # Only a reader whose evidence code checks can be trusted to say that one search was not enough.
            checked = [each.evidence for each in self.member.members.values()] == ["required"]
            whole = checked and not (self.job.feedback or self.member.output or self.follows_up)
            return self.read(compact_json({"tasks": [goal]}), ()) if whole else None
        if self._failed is None:
            return None
        tried = [self.objective_of(each.packet) for each in self.job.standings if not each.recalled]
        if goal not in tried:
            return self._retry_whole_goal(self._failed)
        # A step that is split again drifts from the goal.
        return Outcome(proposal=Proposal()) if question.is_simple or len(tried) > 1 else None

    def _retry_whole_goal(self, failed: TaskSummary) -> Outcome:
        """Tries the whole goal with what other steps found, since a failed step may have lost its clues."""
        goal, summaries = self.packet.objective, [each for each in self.job.standings if not each.recalled]
        packet = self.run_ctx.values.typed(failed.packet, Packet)
        task = {
            "id": "goal",
            "worker": packet.worker or packet.capability,
            "objective": goal,
            "after": [each.id for each in summaries if each.status == "succeeded"],
            "replaces": None if any(failed.id in each.after for each in summaries) else failed.id,
        }
        return self.read(compact_json({"tasks": [task]}), ())

    def _proposal(self, tasks: list[Any], *, review: bool) -> Outcome:
        """No task is left of a split that only repeats the failed goal. Sent back, the model would repeat it again."""
        return super()._proposal(tasks, review=review) if tasks or not self._failed else Outcome(proposal=Proposal())

    def _single_task_objective(self, objective: str, goal: str) -> str:
        """The goal itself, unless it is a follow-up such as "And where does she work?"."""
        return objective if self.job.standings or (self.follows_up and self._searches) else goal

    def _max_chars(self) -> int:
        return 300

    def _task_facts(self, task: TaskSummary, packet: Packet) -> str:
        return ""

    @property
    def _searches(self) -> bool:
        return all(each.search_first for each in self.member.members.values())

    @cached_property
    def _failed(self) -> TaskSummary | None:
        return next((each for each in self.job.standings if each.status == "failed" and not each.replaced_by), None)

    @property
    def _splits_step(self) -> bool:
        return self._failed is not None and not (self._searches and self._is_first_split)

    @property
    def _is_first_split(self) -> bool:
        return not self.job.standings or (self.job.standings == (self._failed,) and self._goal == self.packet.objective)

    @cached_property
    def _goal(self) -> str:
        return self.objective_of(self._failed.packet) if self._failed else self.packet.objective

    def _expand_tasks(self, tasks: list[Any]) -> list[Any]:
        """Makes packets of objectives, with the next free ids. The last task of a split replaces the failed task."""
        if (
            self._searches
            and len(tasks) == 2
            and self._is_first_split
            and terms_of(self._goal) <= terms_of(str(tasks[0]))
        ):
            tasks = [] if self._failed else tasks[:1]
        taken = {each.id for each in self.job.standings}
        ids = [id for number in range(1, len(taken) + len(tasks) + 1) if (id := str(number)) not in taken]
        expanded = []
        for index, task in enumerate(tasks):
            fields = {"worker": next(iter(self.member.members)), "objective": task} if isinstance(task, str) else task
            if isinstance(fields, dict) and "id" not in fields and isinstance(fields.get("objective"), str):
                # In a split, the model counts from 1 again, and has not been shown the other tasks.
                names = {str(place): id for place, id in enumerate(ids[:index], 1)}
                if index and f"#{index + 1}" not in self._goal:  # A step that refers to itself means the last one.
                    names[str(index + 1)] = ids[index - 1]
                names = names if self._failed else {id: id for id in (*taken, *ids[:index])}
                objective, after = _resolve_references(
                    self._without_invented(fields), names, ids[index - 1] if index else None
                )
                fields = {"id": ids[index], "after": after, **fields, "objective": objective}
                if self._failed is not None and index == 0:
                    fields["after"] = list(self._failed.after)
                if self._failed is not None and index == len(tasks) - 1:
                    fields["replaces"] = self._failed.id
            expanded.append(fields)
        return expanded

    def _without_invented(self, fields: dict[str, Any]) -> str:
        """Drops what the goal doesn't have, such as the number in "RFC 558", which can lead to the wrong file."""
        objective, name, team = str(fields["objective"]), str(fields.get("worker")), self.member
        if not any(
            each.search_first for each in ([team.members[name]] if name in team.members else team.capable_workers(name))
        ):
            return objective
        if _DEATH.search(self._goal) and "born" not in self._goal:  # It copies "born" from the prompt's example.
            objective = _BIRTH_DATE.sub(r"When did \1 die?", objective)
        known = re.findall(r"\d+", " ".join((self._goal, self.packet_details(), *self.job.notes)))
        return re.sub(r" (\d+)(?![\w-]|[.,]\d)", lambda number: number[0] if number[1] in known else "", objective)


def _describe(member: CompiledWorker) -> str:
    return f"- {member.name}: {member.description}"


def _resolve_references(objective: str, names: dict[str, str], previous: str | None) -> tuple[str, list[str]]:
    """The objective with its references turned into ids, and the tasks that it must therefore wait for."""
    after = [names[number] for number in _REFERENCE.findall(objective) if number in names]
    if not after and previous is not None and _POINTS_BACK.search(objective):
        after = [previous]
    return _REFERENCE.sub(lambda match: f"#{names.get(match[1], match[1])}", objective), after
