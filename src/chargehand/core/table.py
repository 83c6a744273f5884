"""Changes to the table of tasks, which keep its counts and edges right."""

from collections.abc import Sequence
from graphlib import TopologicalSorter

from chargehand.contracts.commands import TaskStatus
from chargehand.contracts.events import DutyAdded
from chargehand.contracts.plans import Found, TaskSpec
from chargehand.contracts.policies import ANY, ROOT, within
from chargehand.contracts.values import digest
from chargehand.core.state import ENDED, LEAVES, Past, State, TaskState, Team


def set_status(state: State, task: TaskState, status: TaskStatus) -> None:
    if task.parent is not None:
        holder = state.background if task.background and not task.parent else state.tasks[task.parent]
        holder.open += (task.status in ENDED) - (status in ENDED)
    change = (status == "running") - (task.status == "running")
    if task.seat and change:
        change = _board(state, task, change)
    if change and task.kind in LEAVES:
        team = task.team
        while team is not None:
            above = state.tasks[team]
            (state.background if task.background and not team else above).running += change
            team = above.team
    if task.kind == "person":  # It holds no slot while it waits, but that is when the person has it in hand.
        change += (status == "waiting") - (task.status == "waiting")
    if change and task.role == "work" and task.kind != "fan":
        state.load[task.worker] = state.load.get(task.worker, 0) + change
    task.status = status


def _board(state: State, task: TaskState, change: int) -> int:
    """A batch takes its slot with the first task to join it, and gives it back with the last to leave."""
    before = state.aboard.pop(task.seat, 0)
    if before + change:
        state.aboard[task.seat] = before + change
    task.seat = task.seat if change > 0 else 0
    return 0 if before and before + change else change


def assign(state: State, task: TaskState, worker: str) -> None:
    task.goal_cleared &= worker == task.worker
    task.worker = worker
    policy = state.policy.workers[worker]
    if task.kind != "fan":
        task.kind = policy.kind
        task.budget = task.budget or policy.budget
    task.lead = Team() if task.kind == "team" else None


def add_recalled(state: State, found: Found) -> None:
    """It hangs below no team, so that no restart removes it."""
    spec = TaskSpec(f"@{found.id}", ROOT, found.packet, found.fingerprint)
    task = TaskState(spec.id, spec, ROOT, "model", found.packet, team=ROOT, role="recalled", status="succeeded")
    task.outcome = found.outcome
    state.tasks[task.id] = task
    state.recalled.append(task.id)
    if found.untrusted:
        state.root.taint, state.tainted = "a result from an earlier run", True


def add_planned(state: State, team: TaskState, specs: tuple[TaskSpec, ...], *, late: bool) -> None:
    assert team.lead is not None
    taint = state.tasks[team.lead.deciding].taint if team.lead.deciding else ""
    added = {}
    used = tuple(key for key, by_task in state.once.items() if any(by_task.values())) if late else team.used_before
    if not late and (earlier := _used_by_earlier_plans(state, team)):
        late, used = True, used + earlier
    used += tuple(state.once_for.get(team.id, ()))  # The task may have had another worker, who had help.
    for spec in specs:
        task = TaskState(
            within(team.id, spec.id),
            spec,
            spec.worker,
            "fan" if spec.spread else "model",
            spec.packet or team.packet,
            after=tuple(within(team.id, id) for id in spec.after) if team.id else spec.after,
            budget=spec.budget,
            model_planned=team.model_planned or team.lead.deciding is not None,
            late=late or team.late,
            used_before=used,
            taint=taint,
            prompted_by=taint,
            priority=team.priority + spec.priority,
            shortlist=team.lead.shortlist if spec.capability == ANY else None,
        )
        assign(state, task, spec.worker)
        _insert(state, team, task)
        added[task.id] = task
    for task in added.values():
        if task.spec.replaces is not None:
            old = state.tasks[within(team.id, task.spec.replaces)]
            old.replaced_by = task.id
            task.hops = old.hops + 1
            task.dependents = list(old.dependents) or ()
    for task in added.values():
        for id in task.after:
            _follow(state.standing_for(id), task)
    _rank(added, tail=team.rank - team.spec.estimate)


def _used_by_earlier_plans(state: State, team: TaskState) -> tuple[str, ...]:
    """A written plan gives each task the id that it had, and so its own record. Any other may name the work anew."""
    callers = {} if state.rules(team).plan else state.once_below.get(team.id, {})
    return tuple(key for key, ids in callers.items() if any(state.once[key].get(id) for id in ids))


def add_items(state: State, fan: TaskState, count: int) -> None:
    source = state.source_of(fan)
    fan.later -= count
    state.later -= count
    for index in range(len(fan.children), len(fan.children) + count):
        task = TaskState(f"{fan.id}[{index}]", fan.spec, fan.worker, "model", fan.packet, index=index, late=fan.late)
        task.rank, task.priority, task.used_before = fan.rank, fan.priority, fan.used_before
        task.model_planned = fan.model_planned
        if source is not None:
            task.after = (source.children[index],)
            _follow(state.tasks[task.after[0]], task)
        elif fan.items is not None:
            task.item = fan.items[index]
        assign(state, task, fan.worker)
        _insert(state, fan, task)
    if not fan.later:
        fan.items = None


def add_duties(state: State, team: TaskState, event: DutyAdded) -> list[str]:
    assert team.lead is not None
    ids = []
    for parts in event.groups:
        team.lead.duties += 1
        name = f"@{event.role}{team.lead.duties}"
        fingerprint = digest(event.role, parts, len(state.notes)) if parts else ""
        spec = TaskSpec(name, team.worker, fingerprint=fingerprint, timeout=team.spec.timeout)
        task = TaskState(within(team.id, name), spec, team.worker, "model", team.packet, role=event.role, parts=parts)
        task.rank, task.priority = team.rank, team.priority
        _insert(state, team, task)
        ids.append(task.id)
    return ids


def add_background(state: State, task: TaskState, links: int) -> None:
    task.parent = task.team = ROOT
    task.background, task.links = True, links
    assign(state, task, task.worker)
    state.made += 1
    task.order, state.tasks[task.id] = state.made, task
    state.background.ids.append(task.id)
    state.background.open += 1
    state.background.size += 1


def add_help(state: State, asker: TaskState, task: TaskState) -> None:
    """It lies on the asker's path, ahead of what the asker has left to do."""
    task.rank, task.priority = asker.rank + task.spec.estimate, asker.priority
    assign(state, task, task.worker)
    _insert(state, asker, task)
    task.links += 1


def start_afresh(state: State, task: TaskState) -> None:
    for child in list(state.inside(task)):
        state.past[child.id] = Past(
            child.spec.worker,
            child.worker,
            child.attempts,
            child.failures,
            child.model_index,
            child.hops,
            child.account,
            child.tier,
        )
        state.later -= child.later
        state.background.size -= child.background
        del state.tasks[child.id]
    task.children = ()
    state.later -= task.later
    task.open = task.later = 0
    task.route, task.shortlist = None, task.shortlist if task.spec.capability == ANY else None
    task.expanded = False
    task.items = task.attempt = task.kept = task.helps = None
    if task.lead is not None:
        task.lead = Team()
        task.answers.clear()  # They were about children that are gone, whose ids will be used again.
    reopen(state, task, "pending")


def reopen(state: State, task: TaskState, status: TaskStatus) -> None:
    set_status(state, task, status)
    if task.team is not None and (request := state.tasks[task.team].requests.pop(failure_slot(task), None)):
        del state.requests[request]
    task.resets += 1
    task.summary = ""
    task.outcome = task.failure = task.trouble = None
    task.partial = task.transcript = ()
    task.verdicts.clear()
    if task.taint_from_below:
        task.taint, task.taint_from_below = "", False
    task.excused = task.rolled_back = False
    state.tasks_undone_by.pop(task.id, None)
    close_requests(state, task)
    if (lead := task.lead) is None:
        return
    lead.merging, lead.merge_rounds = [], 0
    lead.stopped, lead.rolled_back, lead.undoing = None, False, []
    if lead.reviewing:
        # It judged results that are about to change, so it is held again once they have.
        lead.deciding, lead.stalled = None, False
        lead.reviews -= 1
        lead.reviewed_failures = lead.notes = 0


def failure_slot(task: TaskState) -> str:
    """Names the question that a team puts to a person about this failure of its task."""
    return f"failure:{task.resets}:{task.id}"


def close_requests(state: State, task: TaskState) -> None:
    for request in task.requests.values():
        del state.requests[request]
    task.requests.clear()
    task.idle = False


def _insert(state: State, parent: TaskState, task: TaskState) -> None:
    task.parent, task.prompted_by = parent.id, task.prompted_by or parent.prompted_by
    task.team = parent.id if parent.kind == "team" else parent.team
    state.made += 1
    task.order = state.made
    if parent.links:
        task.links, task.background = parent.links, parent.background
        state.background.size += task.background
    if state.past and (past := state.past.pop(task.id, None)):
        task.attempts, task.failures, task.model_index = past.attempts, past.failures, past.model_index
        task.hops, task.account, task.tier = past.hops, past.account, past.tier
        if task.leaf and task.role == "work" and past.planned_for == task.spec.worker:
            assign(state, task, past.worker)
    state.tasks[task.id] = task
    parent.children = _grown(parent.children, task.id)
    parent.open += 1


def _follow(earlier: TaskState, task: TaskState) -> None:
    earlier.dependents = _grown(earlier.dependents, task.id)


def _grown(ids: Sequence[str], id: str) -> list[str]:
    grown = ids if isinstance(ids, list) else list(ids)
    grown.append(id)
    return grown


def _rank(tasks: dict[str, TaskState], tail: float) -> None:
    """Sets each task's longest remaining path, its own estimate included. It is as urgent as any task that needs it."""
    later = {}
    for id, task in tasks.items():
        task.rank = task.spec.estimate + tail
        if task.dependents:
            later[id] = [other for other in task.dependents if other in tasks]
    for id in TopologicalSorter(later).static_order():
        if others := later.get(id):
            task = tasks[id]
            task.rank = task.spec.estimate + max(tasks[other].rank for other in others)
            task.priority = max(task.priority, *(tasks[other].priority for other in others))
