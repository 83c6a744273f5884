"""Puts two runs side by side, and finds where they first part."""

import math
from typing import Any

from msgspec import Struct

from chargehand.contracts.commands import Role, TaskStatus
from chargehand.contracts.errors import Failure
from chargehand.contracts.events import RunStatus
from chargehand.contracts.messages import Usage
from chargehand.contracts.metrics import Metrics
from chargehand.contracts.policies import local
from chargehand.core.jobs import output_of
from chargehand.core.ledger import spent
from chargehand.core.state import TaskState
from chargehand.store.bulk import in_bulk
from chargehand.trace.differences import Difference, between, between_teams
from chargehand.trace.matching import By, Table, match
from chargehand.trace.metrics import metrics_of
from chargehand.trace.results import recorded_result
from chargehand.trace.tracing import Trace

_ASKED = (
    "objective",
    "inputs",
    "scope",
    "constraints",
    "allowed_tools",
    "expected_output",
    "done_criteria",
    "for_each",
)
_MEANS = ("attempts", "worker")
"""Runs that differ in only these have got to the same place by other means."""


class RunSide(Struct, frozen=True):
    id: str
    team: str
    goal: str
    status: RunStatus
    output: Any
    error: Failure | None
    usage: Usage
    seconds: float
    metrics: Metrics


class TaskSide(Struct, frozen=True, gc=False):
    id: str
    role: Role
    worker: str
    objective: str
    """Its first 200 characters."""
    status: TaskStatus
    attempts: int
    usage: Usage
    seconds: float


class TaskPair(Struct, frozen=True):
    a: TaskSide | None
    b: TaskSide | None
    matched_by: By | None
    """None for a task that only one run has."""
    differences: tuple[Difference, ...] = ()


class Parting(Struct, frozen=True):
    """The earliest difference that later ones can have followed from. With no task, it is in the goal or the output."""

    a: str | None
    b: str | None
    message: str


class Comparison(Struct, frozen=True):
    a: RunSide
    b: RunSide
    goal: tuple[Difference, ...]
    team: tuple[Difference, ...]
    output: tuple[Difference, ...]
    tasks: tuple[TaskPair, ...]
    """In the order of the first run, and then those that only the second has."""
    parting: Parting | None


@in_bulk()
def compare(trace_a: Trace, trace_b: Trace) -> Comparison:
    """Of the two traces as far as they have been advanced."""
    a, b = _Side(trace_a), _Side(trace_b)
    pairs = match(a, b)
    twins = {other.id: id for id, (other, _) in pairs.items()}
    tasks, when = [], []
    for task in a.tasks:
        other, by = pairs.get(task.id, (None, None))
        differences = _differences(a, task, b, other, twins) if other else ()
        tasks.append(TaskPair(a.task(task), b.task(other) if other else None, by, differences))
        when.append(a.ends.get(task.id, math.inf) if other else a.given(task, None))
    for task in b.tasks:
        if task.id not in twins:
            tasks.append(TaskPair(None, b.task(task), None))
            when.append(b.given(task, (a, twins)))
    one, two = a.run(), b.run()
    goal, output = _asked(a, a.state.root, b, b.state.root), between("output", one.output, two.output)
    parted = [(at, pair) for at, pair in zip(when, tasks, strict=True) if _parts(pair)]
    parting: Parting | None
    if goal:
        parting = Parting(None, None, f"They were given different goals: {_fields(goal)}.")
    elif parted:
        parting = _parting(min(parted, key=lambda each: each[0])[1], one.id, two.id)
    else:
        parting = Parting(None, None, "Their tasks agree, and their outputs do not.") if output else None
    return Comparison(
        one, two, tuple(goal), tuple(between_teams(a.state, b.state)), tuple(output), tuple(tasks), parting
    )


class _Side(Table):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.ends: dict[str, float] = {}
        """By task, the number of the event that ended it."""
        self._seconds: dict[str, float] = {}
        for span in trace.ended:
            if span.kind in ("attempt", "team", "fan", "settled"):
                self.ends[span.task] = span.last_seq
                self._seconds[span.task] = self._seconds.get(span.task, 0.0) + span.seconds
        self._plans = [task for task in self.tasks if task.role in ("plan", "review")]

    def run(self) -> RunSide:
        state, journal, root = self.state, self.trace.journal, self.state.root
        result = recorded_result(journal, state)
        heading = (journal.id, state.origin.name, self.packet(root)["objective"])
        ending = (result.status, result.output, result.error)
        return RunSide(*heading, *ending, result.usage, round(state.seconds, 3), metrics_of(self.trace))

    def task(self, task: TaskState) -> TaskSide:
        worker = task.shown_worker if task.role == "work" else "supervisor"
        objective, seconds = self.packet(task)["objective"][:200], round(self._seconds.get(task.id, 0.0), 3)
        return TaskSide(task.id, task.role, worker, objective, task.status, task.attempts, spent(task), seconds)

    def given(self, task: TaskState, first: "tuple[_Side, dict[str, str]] | None") -> float:
        """Just after all that led to there being such a task. With `first`, by the events of that other run."""
        line = list(self.state.lineage(task))
        teams = {each.team for each in line}
        causes = [each.id for each in self._plans if each.team in teams and each.order < task.order]
        causes += [id for each in line for id in each.after]
        if task.role != "work":  # The supervisor is called once the work before it has ended.
            causes += [each.id for each in self.state.work(self.state.team_of(task)) if each.order < task.order]
        ends, ids = (first[0].ends, [first[1].get(id, "") for id in causes]) if first else (self.ends, causes)
        return max((ends.get(id, 0) for id in ids), default=0) + 0.5

    def plan(self, task: TaskState) -> list[str]:
        specs = task.outcome.proposal.specs if task.outcome and task.outcome.proposal else ()
        packets = (self.trace.values.get(each.packet) or self.packet(task) for each in specs)
        return [f"{local(spec.worker)}: {each['objective']}" for spec, each in zip(specs, packets, strict=True)]


def _differences(a: _Side, one: TaskState, b: _Side, two: TaskState, twins: dict[str, str]) -> tuple[Difference, ...]:
    found = []
    if one.role == "work":
        found += between("worker", one.shown_worker, two.shown_worker) + _asked(a, one, b, two)
        if one.index is None and set(one.after) != {twins.get(id) for id in two.after}:
            found.append(Difference("after", ", ".join(one.after) or None, ", ".join(two.after) or None))
        if one.index is not None and two.index is not None:
            found += between("item", a.item(one), b.item(two))
    else:
        found += between("plan", a.plan(one), b.plan(two))
    found += between("status", one.status, two.status)
    found += between("error", *(each.failure.message if each.failure and each.ended else None for each in (one, two)))
    # Values go by their hashes, so equal ones need not be read. A fan's output only repeats those of its items.
    if one.outcome and two.outcome and one.kind != "fan" and output_of(one) != output_of(two):
        found += between("output", a.trace.values.get(output_of(one)), b.trace.values.get(output_of(two)))
    return (*found, *between("attempts", one.attempts, two.attempts))


def _asked(a: _Side, one: TaskState, b: _Side, two: TaskState) -> list[Difference]:
    if one.packet == two.packet:
        return []
    return [each for key in _ASKED for each in between(key, a.packet(one).get(key), b.packet(two).get(key))]


def _parts(pair: TaskPair) -> bool:
    return pair.matched_by is None or any(each.what not in _MEANS for each in pair.differences)


def _fields(differences: list[Difference] | tuple[Difference, ...]) -> str:
    return ", ".join(dict.fromkeys(each.what.partition(".")[0] for each in differences))


def _parting(pair: TaskPair, first: str, second: str) -> Parting:
    a, b = (each.id if each else None for each in (pair.a, pair.b))
    if a is None or b is None:
        return Parting(a, b, f'They first part at task "{a or b}", which only {first if a else second} has.')
    named = f'"{a}"' if a == b else f'"{a}" ("{b}" in {second})'
    return Parting(a, b, f"They first part at task {named}, which differs in: {_fields(pair.differences)}.")
