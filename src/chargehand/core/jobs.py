"""Builds the `Job` of a command: all that a handler may know about its task."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import islice

from chargehand.contracts.changes import WORKSPACE, WorkspaceJob
from chargehand.contracts.commands import HelpReply, ItemSummary, Job, TaskSummary
from chargehand.contracts.errors import Failure
from chargehand.contracts.ids import enclosing_ids, slot_detail, slot_kind
from chargehand.contracts.plans import Outcome, Ref, Value, digest
from chargehand.contracts.policies import ANSWER, ROOT, local_name, qualify
from chargehand.core.state import State, TaskState

NEIGHBOURS = 100
"""The most tasks of a team that a worker's context shows."""


def job_of(state: State, task: TaskState, *, briefing: bool = False, left: dict[str, float] | None = None) -> Job:
    """With `briefing`, the job also has what the opening prompt needs. `left` is a function's remaining budget."""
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
    others = task_summaries(state, team) if supervising else ()
    if briefing and task.role == "work":
        others = tuple(map(_task_summary, (*recalled_summaries(state, state.root), *neighbour_summaries(state, task))))
    return Job(
        task.id,
        task.worker,
        state.packets(task),
        task.role,
        task.attempts,
        idempotency_key(state, task.id),
        has_item,
        item,
        task.spec.spread.source if task.spec.spread else "",
        results,
        task.retry.checkpoint,
        _answers(task) if task.waits.answers else {},
        task.failure,
        tuple(state.notes),
        task.origin.parts,
        others,
        task.role == "review" and team.supervisor is not None and team.supervisor.stalled,
        outcomes,
        item_origin(state, task, sources) if has_item else None,
        task.attempt.draft if task.attempt else None,
        briefing and is_user_written(state, task),
        left,
        _replies(state, task.waits.help_requests) if task.waits.help_requests else None,
        _answers_for(state, task) if briefing else (),
        _items(state, task, sources) if briefing or _reads_items(task) else None,
        *(_round_of(state, task) if state.round_starts else (1, None)),
        may_review=task.role not in ("plan", "review") or _may_review(state, team),
        has_history=state.has_history and _has_history(state, task),
        workspace=_workspace_job(state, task) if state.workspace else None,
        skills=task.attempt.skills if task.attempt else (),
    )


def _workspace_job(state: State, task: TaskState) -> WorkspaceJob | None:
    """A task without a workspace of its own has one only to read the changes from before it."""
    if state.workspace is None or task.role != "work":
        return None
    snapshots, has_own = inherited_snapshots(state, task), state.worker(task).has_workspace
    if task.helping and task.parent and not has_own and (asked := own_snapshot(state.tasks[task.parent])):
        snapshots = (asked,)
    if not snapshots and not has_own:
        return None
    if task.kind == "model" and not has_own and (written := own_snapshot(task)):
        snapshots = (written,)
    return WorkspaceJob(state.workspace, snapshots, task.spec.fixes, task.origin.background)


def own_snapshot(task: TaskState) -> Ref | None:
    """The task's files after the last call of its present attempt."""
    own = (task.attempt.environments or {}).get(WORKSPACE) if task.attempt else None
    return own.checkpoint if own else None


def inherited_snapshots(state: State, task: TaskState) -> tuple[Ref, ...]:
    """The workspace's snapshots that a task starts from. Help starts from where its asker did."""
    if task.helping and task.parent:
        return inherited_snapshots(state, state.tasks[task.parent])
    # A source that was not needed gives no output, but still hands on the changes from before it.
    skipped = (state.current_task(qualify(task.team or ROOT, id)) for id in task.spec.after if not task.origin.link)
    own = snapshots_of([*sources_of(state, task).values(), *(each for each in skipped if each.unneeded)])
    if task.team and not task.spec.after and not task.origin.link:
        return tuple(dict.fromkeys((*own, *inherited_snapshots(state, state.tasks[task.team]))))
    return own


def snapshots_of(tasks: Iterable[TaskState]) -> tuple[Ref, ...]:
    return tuple(dict.fromkeys(ref for task in tasks for ref in task.end.snapshots))


def _has_history(state: State, task: TaskState) -> bool:
    """The top supervisor is given the history, and so is whoever works out the run's answer in its place."""
    if task.id == ROOT or (task.role != "work" and task.team == ROOT):
        return task.role != "merge"
    return task.role != "merge" and _answers_for(state, task)[:1] == (ROOT,)


def _reads_items(task: TaskState) -> bool:
    return task.role == "review" or (task.kind == "function" and task.index is None)


def _may_review(state: State, team: TaskState) -> bool:
    supervisor = team.supervisor
    return supervisor is None or supervisor.planned_reviews + supervisor.wants_review < state.rules(team).max_replans


def idempotency_key(state: State, id: str) -> str:
    """The same for every attempt at a task, until its effect is undone or its loop begins another round."""
    key = f"{state.nonce}:{id}:{state.undone.get(id, 0)}"
    return f"{key}:{start}" if state.round_starts and (start := round_start(state, id)) else key


def round_start(state: State, id: str) -> int:
    """The number of the last call before the task's current round of a loop. 0 in a first round."""
    return max(state.round_starts.get(each, 0) for each in (id, *enclosing_ids(id))) if state.round_starts else 0


def output_of(task: TaskState) -> Value:
    return task.outcome.output if task.outcome else None


def item_of(state: State, task: TaskState) -> tuple[bool, Value]:
    """Whether the task has an item, and the item. The tasks of a fanned-out team share that of the team."""
    while task.index is None:
        if not task.parent:
            return (task.origin.link.has_item, task.origin.link.item) if task.origin.link else (False, None)
        task = state.tasks[task.parent]
    return True, output_of(state.tasks[task.after[0]]) if task.after else task.item


def first_item(state: State, task: TaskState) -> Value:
    """The item of a fan-out's task or, where fan-outs follow each other, the item that the first of them was given."""
    # A restart of the earlier fan-out removes its items, and leaves this one's until it is restarted too.
    while task.index is not None and task.after and task.after[0] in state.tasks:
        task = state.tasks[task.after[0]]
    return task.item


def is_user_written(state: State, task: TaskState) -> bool:
    """Whether a person wrote the task's packet, and the packets of all the teams above it."""
    return not (task.origin.late or task.origin.links) and all(
        state.rules(each).plan for each in state.self_and_ancestors(task) if each.kind == "team"
    )


def item_origin(state: State, task: TaskState, sources: dict[str, TaskState] | None = None) -> Outcome | None:
    """The outcome that the task's item came from. Only for a task that has an item."""
    if task.index is None or sources is None:
        task = next(each for each in state.self_and_ancestors(task) if each.index is not None or not each.parent)
        if task.origin.link is not None:
            return task.origin.link.origin
        sources = sources_of(state, task)
    source = task.spec.spread and sources.get(task.spec.spread.source)
    return source.outcome if source else None


def results_of(state: State, task: TaskState) -> dict[str, Value]:
    return {id: output_of(source) for id, source in sources_of(state, task).items()}


def sources_of(state: State, task: TaskState) -> dict[str, TaskState]:
    """The tasks whose outputs this task is given. The first tasks of a nested team get the team's sources."""
    if task.origin.link is not None:
        return {task.origin.link.source or ANSWER: task.origin.link.given} if task.origin.link.given else {}
    if not task.spec.after:
        sources = sources_of(state, state.tasks[task.team]) if task.team else {}
    else:
        earlier = ((id, state.current_task(qualify(task.team or "", id))) for id in task.spec.after)
        sources = {id: each for id, each in earlier if not each.unneeded}
    if task.index is not None and task.after and task.spec.spread is not None:
        sources[task.spec.spread.source] = state.tasks[task.after[0]]
    flow = state.tasks[task.parent].flow if task.index is not None and task.parent else task.flow
    return sources | flow.feedback if flow else sources


def input_digest(state: State, task: TaskState) -> str:
    """Equal for tasks that ask the same of the same worker."""
    results = {id: source.end.summary or output_of(source) for id, source in sources_of(state, task).items()}
    if task.index is not None and task.spec.spread is not None:
        results.pop(task.spec.spread.source, None)
    fingerprint = task.spec.fingerprint or state.team_of(task).spec.fingerprint
    return digest(task.worker, fingerprint, item_of(state, task), results)


def task_summaries(state: State, team: TaskState) -> tuple[TaskSummary, ...]:
    return tuple(map(_task_summary, (*recalled_summaries(state, team), *state.work(team))))


def neighbour_summaries(state: State, task: TaskState) -> list[TaskState]:
    """The tasks of the same team that the worker's context mode shows. In a long plan, only the nearest."""
    if state.worker(task).context == "packet" or task.origin.link is not None:
        return []
    ids = state.team_of(task).children
    order = state.tasks[task.parent].order if task.index is not None and task.parent else task.order
    place = bisect_left(ids, order, key=lambda id: state.tasks[id].order)
    start = max(0, min(place - NEIGHBOURS * 4 // 5, len(ids) - NEIGHBOURS))
    near = (state.tasks[id] for id in ids[start : start + NEIGHBOURS])
    return [each for each in near if each.role == "work" and each.origin.link is None]


def recalled_summaries(state: State, team: TaskState) -> list[TaskState]:
    """The results from before the run. Only the top team is shown them."""
    return [state.tasks[id] for id in state.recalled] if team.id == ROOT else []


def _round_of(state: State, task: TaskState) -> tuple[int, Outcome | None]:
    """The task's round, and its outcome in the round before. A nested team's first tasks get that of the team."""
    first = task.origin.link is None
    for each in state.self_and_ancestors(task):
        if each.flow and each.flow.earlier:
            return len(each.flow.earlier) + 1, each.flow.earlier[-1][1] if first else None
        first = first and not each.after and each.index is None
    return 1, None


def _answers_for(state: State, task: TaskState) -> tuple[str, ...]:
    teams: list[str] = []
    task = task if task.role == "work" else state.team_of(task)
    while task.id != ROOT and task.origin.link is None:
        team = state.team_of(task)
        if state.worker(team).models:
            work = (each for id in team.children if (each := state.tasks[id]).role == "work" and not each.origin.link)
            final = task.index is None and len(list(islice(work, 2))) == 1
        else:
            final = not (state.tasks[task.parent] if task.index is not None and task.parent else task).dependents
        if not final:
            break
        teams.insert(0, team.worker)
        task = team
    return tuple(teams)


def _items(state: State, task: TaskState, sources: dict[str, TaskState]) -> dict[str, tuple[ItemSummary, ...]] | None:
    if task.role in ("review", "answer"):
        sources = {local_name(each.id): each for each in state.work(state.team_of(task))}
    return {
        id: tuple(
            ItemSummary(first_item(state, each), each.status, output_of(each), each.failure if each.ended else None)
            for each in state.work(fan)
        )
        for id, fan in sources.items()
        if fan.kind == "fan" and fan.children
    } or None


def _answers(task: TaskState) -> dict[str, Value]:
    return {
        slot_detail(slot): answer.given.output if answer.given else None
        for slot, answer in task.waits.answers.items()
        if slot_kind(slot) == "question"
    }


def _replies(state: State, helps: dict[str, str | Failure]) -> dict[str, HelpReply]:
    replies = {}
    for key, id in helps.items():
        if isinstance(id, Failure):
            replies[key] = HelpReply(failure=id)
        elif (helper := state.tasks[id]).ended:
            outcome = helper.outcome if helper.status == "succeeded" else None
            replies[key] = HelpReply(outcome, helper.failure, bool(helper.guard.taint))
    return replies


def _task_summary(task: TaskState) -> TaskSummary:
    return TaskSummary(
        local_name(task.id),
        task.status,
        task.packet,
        output_of(task),
        task.failure if task.ended else None,
        task.kind == "fan",
        task.spec.after,
        local_name(task.end.replaced_by) if task.end.replaced_by else None,
        task.outcome,
        task.role == "recalled",
        task.end.transcript,
        task.end.reason,
        task.flow.conditions if task.flow else (),
        (*task.spec.after_loops, *([task.spec.when.source] if task.spec.when else ())),
    )
