"""Gathers what a step may know of its task."""

from bisect import bisect_left

from chargehand.contracts.commands import Job, Standing
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import ROOT, local, within
from chargehand.contracts.values import Value, digest
from chargehand.core.state import State, TaskState

QUESTION = "question:"
NEIGHBOURS = 100


def job_of(state: State, task: TaskState, *, briefing: bool = False) -> Job:
    has_item, item = item_of(state, task)
    team = task if task.kind == "team" else state.team_of(task)
    supervising = task.role in ("plan", "review", "answer") or task.kind == "team"
    sources = sources_of(state, task)
    others = standings(state, team) if supervising else ()
    if briefing and task.role == "work":
        others = tuple(map(_standing, (*recalled(state, state.root), *neighbours(state, task))))
    return Job(
        task.id,
        task.worker,
        state.packets(task),
        task.role,
        task.attempts,
        key_of(state, task.id),
        has_item,
        item,
        task.spec.spread.source if task.spec.spread else "",
        {id: output_of(source) for id, source in sources.items()},
        task.checkpoint,
        {
            slot.removeprefix(QUESTION): answer.given.output if answer.given else None
            for slot, answer in task.answers.items()
            if slot.startswith(QUESTION)
        },
        task.failure,
        tuple(state.notes),
        task.parts,
        others,
        task.role == "review" and team.lead is not None and team.lead.stalled,
        {id: source.outcome for id, source in sources.items() if source.outcome},
        _item_origin(state, task) if has_item else None,
        task.attempt.draft if task.attempt else None,
        briefing and _written(state, task),
    )


def key_of(state: State, id: str) -> str:
    return f"{state.nonce}:{id}:{state.undone.get(id, 0)}"


def output_of(task: TaskState) -> Value:
    return task.outcome.output if task.outcome else None


def item_of(state: State, task: TaskState) -> tuple[bool, Value]:
    """The element of the nearest `for_each`, which the tasks of a fanned-out team share."""
    for each in state.lineage(task):
        if each.index is not None:
            return True, output_of(state.tasks[each.after[0]]) if each.after else each.item
    return False, None


def _written(state: State, task: TaskState) -> bool:
    return not task.late and all(state.rules(each).plan for each in state.lineage(task) if each.kind == "team")


def _item_origin(state: State, task: TaskState) -> Outcome | None:
    each = next(each for each in state.lineage(task) if each.index is not None)
    source = each.spec.spread and sources_of(state, each).get(each.spec.spread.source)
    return source.outcome if source else None


def results_of(state: State, task: TaskState) -> dict[str, Value]:
    return {id: output_of(source) for id, source in sources_of(state, task).items()}


def sources_of(state: State, task: TaskState) -> dict[str, TaskState]:
    """The tasks whose outputs it is given. The first tasks of a nested team get those of the team."""
    if not task.spec.after:
        return sources_of(state, state.tasks[task.team]) if task.team else {}
    sources = {id: state.standing_for(within(task.team or "", id)) for id in task.spec.after}
    if task.index is not None and task.after and task.spec.spread is not None:
        sources[task.spec.spread.source] = state.tasks[task.after[0]]
    return sources


def input_digest(state: State, task: TaskState) -> str:
    """Equal for tasks that ask the same of the same worker."""
    results = {id: source.summary or output_of(source) for id, source in sources_of(state, task).items()}
    if task.index is not None and task.spec.spread is not None:
        results.pop(task.spec.spread.source, None)
    fingerprint = task.spec.fingerprint or state.team_of(task).spec.fingerprint
    return digest(task.worker, fingerprint, item_of(state, task), results)


def standings(state: State, team: TaskState) -> tuple[Standing, ...]:
    return tuple(map(_standing, (*recalled(state, team), *state.work(team))))


def neighbours(state: State, task: TaskState) -> list[TaskState]:
    """The tasks of its team that its context mode shows it: in a long plan, only those around it."""
    if state.worker(task).context == "packet":
        return []
    ids = state.team_of(task).children
    order = state.tasks[task.parent].order if task.index is not None and task.parent else task.order
    place = bisect_left(ids, order, key=lambda id: state.tasks[id].order)
    start = max(0, min(place - NEIGHBOURS * 4 // 5, len(ids) - NEIGHBOURS))
    return [each for id in ids[start : start + NEIGHBOURS] if (each := state.tasks[id]).role == "work"]


def recalled(state: State, team: TaskState) -> list[TaskState]:
    return [state.tasks[id] for id in state.recalled] if team.id == ROOT else []


def _standing(task: TaskState) -> Standing:
    return Standing(
        local(task.id),
        task.status,
        task.packet,
        output_of(task),
        task.failure if task.ended else None,
        task.kind == "fan",
        task.spec.after,
        local(task.replaced_by) if task.replaced_by else None,
        task.outcome,
        task.role == "recalled",
        task.transcript,
    )
