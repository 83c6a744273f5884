"""Gathers what a step may know of its task."""

from bisect import bisect_left

from chargehand.contracts.commands import Job, Standing
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import ROOT, local, within
from chargehand.contracts.values import Value, digest
from chargehand.core.state import State, TaskState

QUESTION = "question:"
NEIGHBOURS = 100


def job_of(state: State, task: TaskState, *, briefing: bool = False, left: dict[str, float] | None = None) -> Job:
    has_item, item = item_of(state, task)
    team = task if task.kind == "team" else state.tasks[task.team or ROOT]
    supervising = task.role in ("plan", "review", "answer") or task.kind == "team"
    results: dict[str, Value] = {}
    outcomes: dict[str, Outcome] = {}
    sources = sources_of(state, task)
    for id, source in sources.items():
        results[id] = None
        if source.outcome:
            results[id], outcomes[id] = source.outcome.output, source.outcome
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
        results,
        task.checkpoint,
        _answers(task) if task.answers else {},
        task.failure,
        tuple(state.notes),
        task.parts,
        others,
        task.role == "review" and team.lead is not None and team.lead.stalled,
        outcomes,
        _item_origin(state, task, sources) if has_item else None,
        task.attempt.draft if task.attempt else None,
        briefing and _written(state, task),
        left,
    )


def _answers(task: TaskState) -> dict[str, Value]:
    return {
        slot.removeprefix(QUESTION): answer.given.output if answer.given else None
        for slot, answer in task.answers.items()
        if slot.startswith(QUESTION)
    }


def key_of(state: State, id: str) -> str:
    return f"{state.nonce}:{id}:{state.undone.get(id, 0)}"


def output_of(task: TaskState) -> Value:
    return task.outcome.output if task.outcome else None


def item_of(state: State, task: TaskState) -> tuple[bool, Value]:
    """The element of the nearest `for_each`, which the tasks of a fanned-out team share."""
    while task.index is None:
        if not task.parent:
            return False, None
        task = state.tasks[task.parent]
    return True, output_of(state.tasks[task.after[0]]) if task.after else task.item


def _written(state: State, task: TaskState) -> bool:
    return not task.late and all(state.rules(each).plan for each in state.lineage(task) if each.kind == "team")


def _item_origin(state: State, task: TaskState, sources: dict[str, TaskState]) -> Outcome | None:
    if task.index is None:
        task = next(each for each in state.lineage(task) if each.index is not None)
        sources = sources_of(state, task)
    source = task.spec.spread and sources.get(task.spec.spread.source)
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
