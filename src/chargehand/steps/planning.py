"""The supervisor's errands that end in tasks: the plan, which is also the gate, and a review."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from chargehand.contracts.commands import Standing
from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Outcome, Packet, PlanError, Proposal
from chargehand.steps import gate, handing
from chargehand.steps.crew import Member
from chargehand.steps.errand import Errand, Opening
from chargehand.steps.loose_json import unwrap
from chargehand.steps.packets import REQUIRED
from chargehand.steps.plans import check_plan, propose
from chargehand.steps.roster import choices, roster
from chargehand.steps.shapes import Invalid
from chargehand.steps.wording import as_text, compact, preview, prompt, section
from chargehand.tools.folder import overview
from chargehand.tools.folder.patterns import names_hidden

MOST_SHOWN = 80
WIDE, FEW = 20, 8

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
}
"""What a model may set. Deadlines, attempts, budgets and `optional` are the user's alone."""


class Planning(Errand):
    listing_size = 4000

    async def opening(self) -> Opening | Outcome:
        member = self.member
        system = prompt(
            "plan",
            workers=await roster(member, self.packet.objective, _describe, WIDE, FEW),
            most=member.max_packets,
            instructions=member.instructions,
            planning=member.planning,
        )
        reviewing = self.job.role == "review"
        user = prompt(
            "results" if reviewing else "goal",
            files=section("Files", await self._listing()),
            terms=self.terms(),
            goal=self.packet.objective,
            standings=self._standings() if reviewing else "",
            recalled=self._recalled("recalled") if self.job.standings and not reviewing else "",
            conflicts=self._conflicts(),
            stalled=prompt("stalled") if self.job.stalled else "",
            feedback=self.feedback(),
        )
        return Opening(system, user)

    def schema(self, seen: Sequence[Passage]) -> Schema:
        worker = {"type": "string", "enum": choices(self.member)}
        task = {"type": "object", "properties": _FIELDS | {"worker": worker}, "required": list(REQUIRED)}
        least, most = int(self.job.role == "plan" and not self._may_be_settled), self.member.max_packets
        tasks = {"type": "array", "items": task, "minItems": least, "maxItems": most}
        return {"type": "object", "properties": {"tasks": tasks, "review": {"type": "boolean"}}, "required": ["tasks"]}

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome:
        value = unwrap(reply)
        tasks = value.get("tasks") if isinstance(value, dict) else value
        if not isinstance(tasks, list):
            raise Invalid('The reply must be an object with "tasks", a list.')
        if len(tasks) > self.member.max_packets:
            most = self.member.max_packets
            raise Invalid(f"The plan has {len(tasks)} tasks, and the limit is {most}. Use for_each, or fewer tasks.")
        if not tasks and (self.job.role == "review" or self._may_be_settled):
            return Outcome(proposal=Proposal())
        if not tasks and self.job.standings:
            raise Invalid("The earlier results may be out of date, so they can't settle the goal. Plan a task for it.")
        review = isinstance(value, dict) and value.get("review") is True
        standings = self.job.standings
        try:
            raw = [_tidy(task) for task in self._spelled_out(tasks)]
            packets = gate.fold(check_plan(raw, self.desk.crew, self.member, standings, lenient=True), self.member)
        except PlanError as error:
            raise Invalid(str(error)) from None
        self._refuse_hidden(packets)
        if len(packets) == 1 and self.job.role == "plan" and not review and not packets[0].for_each:
            packets = [self._whole_goal(packets[0])]
        proposal = propose(packets, self.member, self.desk.values, standings, experience=self.desk.crew.experience)
        return Outcome(proposal=replace(proposal, review=review))

    @property
    def _may_be_settled(self) -> bool:
        """Whether the results from before the run could be its answer."""
        standings = self.job.standings
        return bool(standings) and not any(each.recalled and each.outcome and each.outcome.stale for each in standings)

    def _refuse_hidden(self, packets: list[Packet]) -> None:
        """The outermost scope opens up the hidden files that it names, and only a person may do that."""
        if self.desk.scope(self.job):
            return
        for packet in packets:
            folders = {self.desk.crew.folder_of(each) or Path() for each in self.member.takers(packet)}
            if hidden := [pattern for pattern in packet.scope if any(names_hidden(each, pattern) for each in folders)]:
                raise Invalid(f'task "{packet.id}": scope "{hidden[0]}" names hidden files, which are out of bounds.')

    def _spelled_out(self, tasks: list[Any]) -> list[Any]:
        return tasks

    def _whole_goal(self, packet: Packet) -> Packet:
        """A lone task's output is the answer, so its worker gets the user's own words and the team's output type."""
        worker, goal = self.member.takers(packet)[0], self.packet.objective
        if worker.kind != "model":
            return packet
        objective = self._lone_objective(packet.objective, goal)
        return replace(packet, objective=objective, expected_output=lone_output(self.member, self.packet, worker))

    def _lone_objective(self, objective: str, goal: str) -> str:
        return goal if objective in goal else f"{objective}\n\nThe request: {goal}"

    def _recalled(self, name: str) -> str:
        return prompt(name if self._may_be_settled else "recalled_stale", standings=self._standings())

    def _conflicts(self) -> str:
        told = self.desk.disagreements(self.job.standings)
        return told and prompt("second_pass", conflicts=told)

    async def _listing(self) -> str:
        crew, members = self.desk.crew, self.member.members.values()
        folders = list(dict.fromkeys(folder for member in members if (folder := crew.folder_of(member))))
        limit = self.listing_size // max(1, len(folders))
        listings = []
        for folder in folders:
            users = ", ".join(member.name for member in members if crew.folder_of(member) == folder)
            listing = await asyncio.to_thread(overview, folder, self.desk.scope(self.job), limit)
            listings.append(f"For {users}:\n{listing}" if len(folders) > 1 else listing)
        return "\n".join(listings)

    def _standings(self) -> str:
        """Failures first. Results are cut to fit here, since a review only decides and the answer reads them whole."""
        standings = sorted(self.job.standings, key=lambda each: each.status == "succeeded")
        lines = []
        for each in standings[:MOST_SHOWN]:
            packet = self.desk.values.typed(each.packet, Packet)
            said = each.failure.message if each.failure else as_text(self.desk.values.get(each.output))
            heading = f"#{each.id}{self._about(each, packet)} {preview(packet.objective, 300)}"
            note = handing.caution(each.outcome.unchecked, bool(each.outcome.evidence)) if each.outcome else []
            lines.append(" ".join([f"{heading}\n  {each.status}: {preview(said, self._room())}", *note]))
        if len(standings) > MOST_SHOWN:
            lines.append(f"({len(standings) - MOST_SHOWN:,} more tasks are not shown.)")
        return "\n".join(lines)

    def _room(self) -> int:
        return max(200, self.profile.context_tokens // min(len(self.job.standings), MOST_SHOWN))

    def _about(self, task: Standing, packet: Packet) -> str:
        facts = [
            packet.worker or packet.capability,
            f"after {', '.join(task.after)}" if task.after else "",
            f"for_each {packet.for_each}" if packet.for_each else "",
            f"replaced by {task.replaced_by}" if task.replaced_by else "",
        ]
        return f" ({'; '.join(fact for fact in facts if fact)})"


def lone_output(team: Member, goal: Packet, worker: Member) -> Any:
    """What a model worker that has the whole goal must return, if it has no output type of its own."""
    if worker.kind != "model" or worker.output:
        return None
    return team.output.schema if team.output else goal.expected_output


def _describe(member: Member) -> str:
    kind = {"function": "code, which reads only inputs, item and results", "team": "a team", "person": "a person"}
    facts = [
        kind.get(member.kind, ""),
        f"tools: {', '.join(sorted(member.tool_names()))}" if member.tool_names() else "",
        f"returns: {compact(member.output.schema)}" if member.output else "",
    ]
    return " ".join([f"- {member.name}: {member.description}", *(f"({fact})" for fact in facts if fact)])


def _tidy(task: Any) -> Any:
    """Models fill in every field that they are shown, with blanks where they have nothing to say."""
    if not isinstance(task, dict):
        return task
    task = {key: value for key, value in task.items() if value not in (None, "", [], {}, False)}
    if unknown := [key for key in task if key not in _FIELDS and key not in ("estimate", "capability")]:
        raise Invalid(f'task "{task.get("id")}": unknown key "{unknown[0]}". Valid keys: {", ".join(_FIELDS)}.')
    for key in ("id", "replaces"):
        if type(task.get(key)) is int:
            task[key] = str(task[key])
    if isinstance(task.get("after"), list):
        task["after"] = [str(each) if type(each) is int else each for each in task["after"]]
    return task
