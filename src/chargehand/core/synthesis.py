"""Gets a team's results into one answer, through a tree of merges when they don't fit one prompt."""

import math

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.errors import CORRECTABLE, NOT_FOUND, Failure
from chargehand.contracts.plans import Outcome, Ref, ResultPart, Value
from chargehand.core.jobs import first_item, recalled_summaries
from chargehand.core.limits.budget import BYTES_PER_TOKEN, output_limit
from chargehand.core.state import State, SupervisorState, TaskState
from chargehand.core.step import Step

PROMPT_TOKENS = 600
"""Room for the goal and the instructions. If a merge overflows the context anyway, the capacity is halved."""
LEAST_CAPACITY = 512
MOST_ROUNDS = 16
DECLINED = Failure("declined", "The sources that were read don't settle the question.")


def advance(step: Step, team: TaskState, supervisor: SupervisorState) -> Outcome | Failure | None:
    """The answer, or why there can't be one. Until then, starts the next round and returns None."""
    state = step.state
    last_round = [state.tasks[id] for id in supervisor.merging]
    parts = [] if last_round else _results(state, team)
    capacity = supervisor.capacity if last_round else _capacity(state, team)
    for task in last_round:
        if task.outcome is not None and task.role == "answer":
            return task.outcome
        if task.outcome is not None:
            parts.append(_part(task.id, task.outcome))
        elif task.failure is not None and task.failure.kind == "context":
            parts.extend(task.origin.parts)
            capacity = min(capacity, sum(part.size for part in task.origin.parts) // 2)
        elif task.failure is not None and task.failure.kind in ("blocked", "denied"):
            return task.failure
        elif task.failure is not None:
            return Failure(task.failure.kind, f"The supervisor could not write the answer: {task.failure.message}")
    # A team that cites can still say what it looked for.
    if not parts and not (state.rules(team).cite and failed_only_to_find(state, team)):
        return Failure("nothing", "No task gave a result.")
    if capacity < LEAST_CAPACITY or supervisor.merge_rounds >= MOST_ROUNDS:
        return Failure("context", "The results could not be merged into the model's context. They are all in `tasks`.")

    whole = len(parts) == 1 and not last_round
    groups = (tuple(parts),) if whole else _group(parts, capacity)
    step.emit(e.SupervisorCalled(team.id, "answer" if len(groups) == 1 else "merge", groups, capacity))
    for id in supervisor.merging:
        step.scheduler.mark(id)
    return None


def failed_only_to_find(state: State, team: TaskState) -> bool:
    """Whether tasks of the team failed, and only because their workers found no answer.

    An outage, a cap or a refusal is no decline, since the sources may well have the answer.
    """
    every = [each for each in state.inside(team) if each.status == "failed"]
    failed = [each for each in every if not each.end.replaced_by]
    # A review may repeat a task that found nothing. The copy fails as a loop, and is not run.
    in_vain = {each.spec.fingerprint for each in every if each.failure and each.failure.kind in NOT_FOUND}
    work = {
        "cannot" if each.failure.kind == "loop" and each.spec.fingerprint in in_vain else each.failure.kind
        for each in failed
        if each.failure and each.role == "work"
    }
    # A review whose reply was not a valid plan had nothing more to ask.
    reviews = {each.failure.kind for each in failed if each.failure and each.role == "review"} - CORRECTABLE
    return bool(work) and work <= NOT_FOUND | {"items"} and not reviews


def _capacity(state: State, team: TaskState) -> int:
    """The bytes of results that fit in one prompt."""
    profile = state.model(team)[1]
    tokens = profile.context_tokens - output_limit(team, profile)
    return max(tokens - PROMPT_TOKENS, tokens // 2) * BYTES_PER_TOKEN


def _results(state: State, team: TaskState) -> list[ResultPart]:
    """The results that go into the answer. If all the new work failed there are none, whatever was recalled."""
    parts, work = [], state.work(team)
    for task in work:
        for each in state.work(task) if task.kind == "fan" and task.children else [task]:
            if each.outcome is not None and task.end.replaced_by is None and each.outcome.size:
                item = first_item(state, each) if each.index is not None else None
                parts.append(_part(each.id, each.outcome, each.packet, item))
    earlier = [_part(each.id, each.outcome, each.packet) for each in recalled_summaries(state, team) if each.outcome]
    return [*earlier, *parts] if parts or not work else []


def _part(id: str, outcome: Outcome, packet: Ref | None = None, item: Value = None) -> ResultPart:
    part = ResultPart(id, outcome.output, outcome.size, packet, item, evidence=outcome.evidence)
    return replace(part, unchecked=outcome.unchecked, from_code=not outcome.said)


def _group(parts: list[ResultPart], capacity: int) -> tuple[tuple[ResultPart, ...], ...]:
    """Packs the parts, in order, into groups that each fit the capacity. A part that is too large is cut in pieces."""
    groups: list[list[ResultPart]] = [[]]
    used = 0
    for part in parts:
        count = math.ceil(part.size / capacity)
        for index in range(count):
            piece = replace(part, size=part.size // count, piece=part.piece * count + index, pieces=part.pieces * count)
            if groups[-1] and used + piece.size > capacity:
                groups.append([])
                used = 0
            groups[-1].append(piece)
            used += piece.size
    return tuple(tuple(group) for group in groups)
