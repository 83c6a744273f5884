"""Gets a team's results into one answer, through a tree of merges when they don't fit one prompt."""

import math

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.contracts.plans import Outcome, Part
from chargehand.contracts.values import Ref, Value
from chargehand.core.jobs import item_of, recalled
from chargehand.core.ledger import BYTES_A_TOKEN, output_limit
from chargehand.core.state import State, TaskState, Team
from chargehand.core.step import Step

PROMPT_TOKENS = 600
"""Room for the goal and the instructions. Where that or the bytes are a wrong guess, the capacity is halved."""
LEAST_CAPACITY = 512
MOST_ROUNDS = 16


def advance(step: Step, team: TaskState, lead: Team) -> Outcome | Failure | None:
    """The answer once there is one. Until then, starts the next round and returns None."""
    state = step.state
    last_round = [state.tasks[id] for id in lead.merging]
    parts = [] if last_round else _results(state, team)
    capacity = lead.capacity if last_round else _capacity(state, team)
    for duty in last_round:
        if duty.outcome is not None and duty.role == "answer":
            return duty.outcome
        if duty.outcome is not None:
            parts.append(_part(duty.id, duty.outcome))
        elif duty.failure is not None and duty.failure.kind == "context":
            parts.extend(duty.parts)
            capacity = min(capacity, sum(part.size for part in duty.parts) // 2)
        elif duty.failure is not None and duty.failure.kind in ("blocked", "denied"):
            return duty.failure
        elif duty.failure is not None:
            return Failure(duty.failure.kind, f"The supervisor could not write the answer: {duty.failure.message}")
    if not parts:
        return Failure("nothing", "No task gave a result.")
    if capacity < LEAST_CAPACITY or lead.merge_rounds >= MOST_ROUNDS:
        return Failure("context", "The results could not be merged into the model's context. They are all in `tasks`.")

    whole = len(parts) == 1 and not last_round
    groups = (tuple(parts),) if whole else _group(parts, capacity)
    step.emit(e.DutyAdded(team.id, "answer" if len(groups) == 1 else "merge", groups, capacity))
    for id in lead.merging:
        step.agenda.mark(id)
    return None


def _capacity(state: State, team: TaskState) -> int:
    profile = state.model(team)[1]
    tokens = profile.context_tokens - output_limit(team, profile)
    return max(tokens - PROMPT_TOKENS, tokens // 2) * BYTES_A_TOKEN


def _results(state: State, team: TaskState) -> list[Part]:
    """What was recalled is no excuse for an answer where all the new work failed."""
    parts, work = [], state.work(team)
    for task in work:
        for each in state.work(task) if task.kind == "fan" and task.children else [task]:
            if each.outcome is not None and task.replaced_by is None and each.outcome.size:
                item = item_of(state, each)[1] if each.index is not None and not each.after else None
                parts.append(_part(each.id, each.outcome, each.packet, item))
    earlier = [_part(each.id, each.outcome, each.packet) for each in recalled(state, team) if each.outcome]
    return [*earlier, *parts] if parts or not work else []


def _part(id: str, outcome: Outcome, packet: Ref | None = None, item: Value = None) -> Part:
    part = Part(id, outcome.output, outcome.size, packet, item, evidence=outcome.evidence)
    return replace(part, unchecked=outcome.unchecked, from_code=not outcome.said)


def _group(parts: list[Part], capacity: int) -> tuple[tuple[Part, ...], ...]:
    groups: list[list[Part]] = [[]]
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
