"""Compares two runs task by task, and finds where they first diverge."""

import math
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from chargehand.contracts.changes import Changes
from chargehand.contracts.commands import TaskRole, TaskStatus
from chargehand.contracts.errors import Failure
from chargehand.contracts.events import RunStatus
from chargehand.contracts.messages import Usage
from chargehand.contracts.policies import ROOT, local_name
from chargehand.contracts.results import Metrics
from chargehand.core import State
from chargehand.core.jobs import output_of
from chargehand.core.limits.budget import spent
from chargehand.core.state import TaskState
from chargehand.store.journal import gc_paused
from chargehand.trace.build import Trace
from chargehand.trace.call_differences import CallDifference, CallIndex, call_differences
from chargehand.trace.differences import ABSENT, Difference, difference
from chargehand.trace.matching import MatchKey, TaskIndex, match
from chargehand.trace.metrics import metrics_of
from chargehand.trace.result import recorded_result

MAX_CALLS = 10
"""The most differing tool calls that are listed for one task."""
_PACKET_FIELDS = (
    "objective",
    "inputs",
    "scope",
    "constraints",
    "allowed_tools",
    "expected_output",
    "done_criteria",
    "for_each",
)
_INCIDENTAL = ("attempts", "worker")
"""Tasks that differ only in these reached the same result, so they are not where the runs diverge."""
_RESULT_FIELDS = ("status", "error", "output")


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
    role: TaskRole
    worker: str
    objective: str
    """The first 200 characters of the objective."""
    status: TaskStatus
    attempts: int
    usage: Usage
    seconds: float


class TaskPair(Struct, frozen=True):
    a: TaskSide | None
    b: TaskSide | None
    matched_by: MatchKey | None
    """None for a task that only one run has."""
    differences: tuple[Difference, ...] = ()


class Divergence(Struct, frozen=True):
    """The earliest difference that later ones can have followed from. With no task, it is in the goal or the output."""

    a: str | None
    b: str | None
    message: str
    steps: tuple[int | None, int | None] = (None, None)
    """If they part at a tool call, the number of the event that began it in each run."""


class Comparison(Struct, frozen=True):
    a: RunSide
    b: RunSide
    goal: tuple[Difference, ...]
    team: tuple[Difference, ...]
    output: tuple[Difference, ...]
    tasks: tuple[TaskPair, ...]
    """In the order of the first run, followed by the tasks that only the second run has."""
    parting: Divergence | None
    patch: tuple[Difference, ...] = ()
    """The files that the runs changed differently."""


class _Candidate(NamedTuple):
    """A place where the runs differ."""

    minor: bool
    """Only what the task read differs, so that any other difference says more."""
    at: float
    pair: TaskPair
    call: CallDifference | None = None


@gc_paused()
def compare(trace_a: Trace, trace_b: Trace) -> Comparison:
    """Compares two traces, as far as each has been advanced."""
    a, b = _Side(trace_a), _Side(trace_b)
    pairs = match(a, b)
    matched_ids = {other.id: id for id, (other, _) in pairs.items()}
    tasks, candidates = [], []
    for task in a.tasks:
        if task.id not in pairs:
            tasks.append(TaskPair(a.task(task), None, None))
            candidates.append(_Candidate(False, a.created_after(task, None), tasks[-1]))
            continue
        other, by = pairs[task.id]
        own = _differences(a, task, b, other, matched_ids)
        calls = list(call_differences(a.calls, task.id, b.calls, other.id))
        listed = sorted(calls, key=lambda each: not each.acts)[:MAX_CALLS]
        tasks.append(TaskPair(a.task(task), b.task(other), by, (*own, *(d for c in listed for d in c.differences))))
        if own or calls:
            candidates += _candidates(tasks[-1], own, listed, a.ends.get(task.id, math.inf))
    for task in b.tasks:
        if task.id not in matched_ids:
            tasks.append(TaskPair(None, b.task(task), None))
            candidates.append(_Candidate(False, b.created_after(task, (a, matched_ids)), tasks[-1]))
    one, two = a.run(), b.run()
    goal, output = _packet_differences(a, a.state.root, b, b.state.root), difference("output", one.output, two.output)
    patch = difference("patch", a.patches(), b.patches())
    parting = None
    if goal:
        parting = Divergence(None, None, f"They were given different goals: {_fields(goal)}.")
    elif candidates:
        parting = _divergence(min(candidates, key=lambda each: (each.minor, each.at)), one.id, two.id)
    elif output or patch:
        parting = Divergence(None, None, f"Their tasks agree, and their {'outputs' if output else 'patches'} do not.")
    elif one.status != two.status:
        parting = Divergence(None, None, f"Their tasks agree, and their statuses are {one.status} and {two.status}.")
    team = tuple(team_differences(a.state, b.state))
    return Comparison(one, two, tuple(goal), team, tuple(output), tuple(tasks), parting, tuple(patch))


class _Side(TaskIndex):
    """One of the two runs."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.calls = CallIndex(trace)
        self.ends: dict[str, float] = {}
        """The number of the event that ended each task, by task id."""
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

    def patches(self) -> dict[str, str]:
        """The hunks of each changed file. The lines above them have only names and hashes."""
        merged = self.state.merged
        files = self.trace.values.typed(merged.changes, Changes).files if merged else ()
        return {each.path: each.patch[max(0, each.patch.find("\n@@") + 1) :] for each in files}

    def task(self, task: TaskState) -> TaskSide:
        worker = task.shown_worker if task.role == "work" else "supervisor"
        objective, seconds = self.packet(task)["objective"][:200], round(self._seconds.get(task.id, 0.0), 3)
        return TaskSide(task.id, task.role, worker, objective, task.status, task.attempts, spent(task), seconds)

    def created_after(self, task: TaskState, first: "tuple[_Side, dict[str, str]] | None") -> float:
        """An event number just after everything that led to this task's creation.

        With `first`, the number is in terms of the events of the first run, so that the two runs' tasks can be ordered.
        """
        ancestry = list(self.state.self_and_ancestors(task))
        teams = {each.team for each in ancestry}
        causes = [each.id for each in self._plans if each.team in teams and each.order < task.order]
        causes += [id for each in ancestry for id in each.after]
        if task.role != "work":  # The supervisor is called once the work before it has ended.
            causes += [each.id for each in self.state.work(self.state.team_of(task)) if each.order < task.order]
        ends, ids = (first[0].ends, [first[1].get(id, "") for id in causes]) if first else (self.ends, causes)
        return max((ends.get(id, 0) for id in ids), default=0) + 0.5

    def plan(self, task: TaskState) -> list[str]:
        specs = task.outcome.proposal.specs if task.outcome and task.outcome.proposal else ()
        packets = (self.trace.values.get(each.packet) or self.packet(task) for each in specs)
        return [f"{local_name(spec.worker)}: {each['objective']}" for spec, each in zip(specs, packets, strict=True)]


def _differences(
    a: _Side, one: TaskState, b: _Side, two: TaskState, matched_ids: dict[str, str]
) -> tuple[Difference, ...]:
    found = []
    if one.role == "work":
        found += difference("worker", one.shown_worker, two.shown_worker) + _packet_differences(a, one, b, two)
        if one.index is None and set(one.after) != {matched_ids.get(id) for id in two.after}:
            found.append(Difference("after", ", ".join(one.after) or None, ", ".join(two.after) or None))
        if one.index is not None and two.index is not None:
            found += difference("item", a.item(one), b.item(two))
    else:
        found += difference("plan", a.plan(one), b.plan(two))
    found += difference("status", one.status, two.status)
    found += difference(
        "error", *(each.failure.message if each.failure and each.ended else None for each in (one, two))
    )
    # Values go by their hashes, so equal ones need not be read. A fan's output only repeats those of its items.
    if one.outcome and two.outcome and one.kind != "fan" and output_of(one) != output_of(two):
        found += difference("output", a.trace.values.get(output_of(one)), b.trace.values.get(output_of(two)))
    return (*found, *difference("attempts", one.attempts, two.attempts))


def _packet_differences(a: _Side, one: TaskState, b: _Side, two: TaskState) -> list[Difference]:
    if one.packet == two.packet:
        return []
    return [each for key in _PACKET_FIELDS for each in difference(key, a.packet(one).get(key), b.packet(two).get(key))]


def _candidates(
    pair: TaskPair, own: tuple[Difference, ...], calls: list[CallDifference], end: float
) -> list[_Candidate]:
    """Where a pair of tasks parts: at what each was asked, or else at a call, or else at what came of them."""
    fields = {each.what.partition(".")[0] for each in own}.difference(_INCIDENTAL)
    if fields.difference(_RESULT_FIELDS) or not calls:
        return [_Candidate(False, end, pair)] if fields else []
    call = calls[0]
    return [_Candidate(not (call.acts or fields), call.a.first_seq if call.a and call.acts else end, pair, call)]


def _fields(differences: list[Difference] | tuple[Difference, ...]) -> str:
    return ", ".join(dict.fromkeys(each.what.partition(".")[0] for each in differences))


def _divergence(place: _Candidate, first: str, second: str) -> Divergence:
    pair, call = place.pair, place.call
    a, b = (each.id if each else None for each in (pair.a, pair.b))
    if a is None or b is None:
        return Divergence(a, b, f'They first part at task "{a or b}", which only {first if a else second} has.')
    named = f'"{a}"' if a == b else f'"{a}" ("{b}" in {second})'
    if call is not None:
        message = f'They first part at a call to "{call.tool}" in task {named}{call.describe(first, second)}.'
        return Divergence(a, b, message, (call.a.first_seq if call.a else None, call.b.first_seq if call.b else None))
    return Divergence(a, b, f"They first part at task {named}, which differs in: {_fields(pair.differences)}.")


def team_differences(a: State, b: State) -> list[Difference]:
    """Where the teams of two runs differ.

    A journal has only digests of prompts and code, so for those it can say only that they differ.
    """
    found = [
        *difference("name", a.origin.name, b.origin.name),
        *difference("files", a.origin.folder, b.origin.folder),
        *difference("budget", *(msgspec.to_builtins(each.root.budget) for each in (a, b))),
    ]
    for key in a.policy.workers | b.policy.workers:
        who = "supervisor" if key == ROOT else key
        one, other = (_settings(each, key) for each in (a, b))
        if one.get("kind") != other.get("kind"):
            found.append(Difference(who, one.get("kind"), other.get("kind")))
            continue
        for name in one | other:
            found += difference(f"{who}: {name}", one.get(name, ABSENT), other.get(name, ABSENT))
    return found


def _settings(state: State, key: str) -> dict[str, Any]:
    if (policy := state.policy.workers.get(key)) is None:
        return {}
    settings = asdict(policy) | (asdict(policy.team) if policy.team else {}) | {"team": None, "plan": None}
    settings["models"] = ", ".join(policy.models) or None
    digests = {name: f"version {each[:6]}" for name, each in state.origin.outline.get(key, {}).items()}
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(settings))
    return plain | digests
