"""Changes to the table of tasks, which keep its counts and edges right."""

from graphlib import TopologicalSorter

from chargehand.contracts.commands import TaskStatus
from chargehand.contracts.events import DutyAdded
from chargehand.contracts.plans import TaskSpec
from chargehand.contracts.policies import within
from chargehand.contracts.values import digest
from chargehand.core.state import ENDED, State, TaskState, Team


def set_status(state: State, task: TaskState, status: TaskStatus) -> None:
    if task.parent is not None:
        state.tasks[task.parent].open += task.ended - (status in ENDED)
    if task.leaf and (change := (status == "running") - (task.status == "running")):
        team = task.team
        while team is not None:
            above = state.tasks[team]
            above.running += change
            team = above.team
    task.status = status


def assign(state: State, task: TaskState, worker: str) -> None:
    task.worker = worker
    policy = state.policy.workers[worker]
    if task.kind != "fan":
        task.kind = policy.kind
        task.budget = task.budget or policy.budget
    task.lead = Team() if task.kind == "team" else None


def add_planned(state: State, team: TaskState, specs: tuple[TaskSpec, ...], *, late: bool) -> None:
    added = {}
    for spec in specs:
        task = TaskState(
            within(team.id, spec.id),
            spec,
            spec.worker,
            "fan" if spec.spread else "model",
            spec.packet or team.packet,
            after=tuple(within(team.id, id) for id in spec.after),
            budget=spec.budget,
            late=late or team.late,
        )
        assign(state, task, spec.worker)
        _insert(state, team, task)
        added[task.id] = task
    for task in added.values():
        if task.spec.replaces is not None:
            old = state.tasks[within(team.id, task.spec.replaces)]
            old.replaced_by = task.id
            task.hops = old.hops + 1
            task.dependents.extend(old.dependents)
    for task in added.values():
        for id in task.after:
            state.standing_for(id).dependents.append(task.id)
    _rank(added, tail=team.rank - team.spec.estimate)


def add_items(state: State, fan: TaskState, count: int) -> None:
    spread = fan.spec.spread
    assert spread is not None
    source = state.standing_for(within(fan.team or "", spread.source)) if spread.over == "items" else None
    for index in range(count):
        task = TaskState(f"{fan.id}[{index}]", fan.spec, fan.worker, "model", fan.packet, index=index, late=fan.late)
        task.rank = fan.rank
        if source is not None:
            task.after = (source.children[index],)
            state.tasks[task.after[0]].dependents.append(task.id)
        elif fan.items is not None:
            task.item = fan.items[index]
        assign(state, task, fan.worker)
        _insert(state, fan, task)
    fan.items = None
    fan.expanded = True


def add_duties(state: State, team: TaskState, event: DutyAdded) -> list[str]:
    assert team.lead is not None
    ids = []
    for parts in event.groups:
        team.lead.duties += 1
        name = f"@{event.role}{team.lead.duties}"
        fingerprint = digest(event.role, parts, len(state.notes)) if parts else ""
        spec = TaskSpec(name, team.worker, fingerprint=fingerprint, timeout=team.spec.timeout)
        task = TaskState(within(team.id, name), spec, team.worker, "model", team.packet, role=event.role, parts=parts)
        task.rank = team.rank
        _insert(state, team, task)
        ids.append(task.id)
    return ids


def start_afresh(state: State, task: TaskState) -> None:
    for child in list(state.below(task)):
        # A child's failures outlive it, or restarts could go round for ever.
        state.past[child.id] = (child.attempts, child.failures, child.model_index)
        del state.tasks[child.id]
    task.children = []
    task.open = 0
    task.expanded = False
    task.items = task.attempt = task.kept = None
    task.lead = Team() if task.kind == "team" else None
    reopen(state, task, "pending")


def reopen(state: State, task: TaskState, status: TaskStatus) -> None:
    set_status(state, task, status)
    task.resets += 1
    task.outcome = task.failure = task.trouble = None
    task.partial = ()
    task.excused = task.rolled_back = False
    close_requests(state, task)
    if task.lead is not None:
        task.lead.merging = []
        task.lead.merge_rounds = 0
        task.lead.stopped = None
        task.lead.rolled_back = False
        task.lead.undoing = []


def close_requests(state: State, task: TaskState) -> None:
    for request in task.requests.values():
        del state.requests[request]
    task.requests.clear()
    task.idle = False


def _insert(state: State, parent: TaskState, task: TaskState) -> None:
    task.parent = parent.id
    task.team = parent.id if parent.kind == "team" else parent.team
    state.made += 1
    task.order = state.made
    if task.id in state.past:
        task.attempts, task.failures, task.model_index = state.past.pop(task.id)
    state.tasks[task.id] = task
    parent.children.append(task.id)
    parent.open += 1


def _rank(tasks: dict[str, TaskState], tail: float) -> None:
    """Sets each task's longest remaining path, its own estimate included."""
    later = {id: [other for other in task.dependents if other in tasks] for id, task in tasks.items()}
    for id in TopologicalSorter(later).static_order():
        task = tasks[id]
        task.rank = task.spec.estimate + max((tasks[other].rank for other in later[id]), default=tail)
