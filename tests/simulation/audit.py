"""Checks of the state itself: that its counts are right, and that its status is true."""

from collections import Counter

from chargehand.core import State
from chargehand.core.jobs import item_of, results_of
from chargehand.core.state import ENDED, TaskState
from tests.simulation.violation import require

BACKGROUND = "@"


def check_table(state: State) -> None:
    tasks = state.tasks
    open_children: dict[str | None, int] = dict.fromkeys((None, BACKGROUND, *tasks), 0)
    running = open_children.copy()
    calls = requests = children = later = 0
    load: Counter[str] = Counter()
    batch_ids: set[int] = set()
    for task in tasks.values():
        children, later = children + len(task.children), later + task.fan.later
        require(not task.fan.later or task.status != "succeeded", "truth", "succeeded with items left:", task)
        if task.status in ENDED:
            require(not (task.calls or task.waits.requests or task.open), "table", "ended but busy:", task)
            continue
        behind = task.id in state.background.ids
        open_children[BACKGROUND if behind else task.parent] += 1
        calls, requests = calls + len(task.calls), requests + len(task.waits.requests)
        joins_batch = task.assignment.batch_id in batch_ids
        batch_ids.update([task.assignment.batch_id] if task.assignment.batch_id else [])
        in_hand = task.status == "running" or (task.kind == "person" and task.attempt is not None)
        load[task.worker] += in_hand and not joins_batch and task.role == "work" and task.kind != "fan"
        if task.status != "running":
            routing = all(state.in_flight[call].started.kind == "route" for call in task.calls)
            require(routing and not task.assignment.batch_id, "slots", "a call without a slot:", task)
        elif task.leaf and not joins_batch:
            team = task.team
            while team is not None:
                running[team or BACKGROUND * task.origin.background] += 1
                team = tasks[team].team
    for id, task in tasks.items():
        if task.open != open_children[id] or task.running != running[id]:
            require(False, "table", "miscounted:", task)
    background = state.background
    size = sum(task.origin.background for task in tasks.values())
    counted = (open_children[BACKGROUND], running[BACKGROUND], size)
    require((background.open, background.running, background.size) == counted, "table", background, "and not", counted)
    children += len(background.ids)
    require(
        (calls, requests, children) == (len(state.in_flight), len(state.requests), len(tasks) - 1), "table", "strays"
    )
    turns = [active_call.started for active_call in state.in_flight.values() if active_call.started.reserved]
    held = state.root.account.held_tokens if state.root.account else 0
    require(held == sum(turn.reserved.tokens for turn in turns), "table", "tokens held:", held)
    require(len(turns) == sum(state.in_flight_by_model.values()), "table", "model calls:", state.in_flight_by_model)
    providers = Counter(state.policy.models[turn.name].provider for turn in turns)
    require(
        providers == Counter(state.in_flight_by_provider), "table", "providers' calls:", state.in_flight_by_provider
    )
    require(load == Counter(state.load), "table", "load:", state.load, "and not", load)
    require(later == state.later, "table", "items to come:", state.later, "and not", later)


def check_ending(state: State, outputs: set[object], undone: set, seen: dict[str, tuple]) -> None:
    """`outputs` are those that the world gave, and `seen` what each task was given when it last began."""
    statuses = Counter(task.status for task in state.tasks.values())
    require(set(statuses) <= ENDED and not state.in_flight and not state.requests, "truth", "ended with", statuses)
    planned = (task for task in state.tasks.values() if "@" not in task.id)
    done = any(task.status == "succeeded" and task.leaf for task in planned)
    require(state.status != ("failed" if done else "partial"), "truth", state.status, "with", statuses)
    if state.status == "succeeded":
        _check_success(state, state.root, outputs, undone, seen)


def _check_success(state: State, task: TaskState, outputs: set[object], undone: set, seen: dict[str, tuple]) -> None:
    if task.end.replaced_by is not None:
        return
    if task.status != "succeeded":
        require(_dispensable(state, task), "truth", "succeeded without", task)
        return
    require(not task.end.rolled_back, "truth", "succeeded on what was undone:", task)
    if (task.leaf or not task.children) and task.kind != "fan":
        output = task.outcome.output
        require(
            output in outputs or task.late or (task.helping and task.kind == "team"),
            "truth",
            "nobody gave the output of",
            task,
        )
        require((task.id, output) not in undone, "truth", "succeeded on what was undone:", task)
    if task.id in seen and not any(each.end.replaced_by for each in state.tasks.values()):
        now = (item_of(state, task)[1], results_of(state, task))
        require(seen[task.id] == now, "truth", task.id, "worked from", seen[task.id], "and not", now)
    if task.kind == "fan" and task.children == [] and task.expanded and task.spec.spread.over == "items":
        source = state.current_task(task.after[task.spec.after.index(task.spec.spread.source)])
        require(task.id in seen or (source.expanded and not source.children), "truth", task.id, "left out its items")
    if (
        (source := state.source_of(task))
        and task.fan.expanded
        and not any(each.end.replaced_by for each in state.tasks.values())
    ):
        require(len(task.children) == len(source.children) + source.fan.later, "truth", task.id, "left out some items")
    helpers = (child for id in task.children if (child := state.tasks[id]).helping and child.status == "succeeded")
    for child in (*state.work(task), *helpers):
        _check_success(state, child, outputs, undone, seen)


def _dispensable(state: State, task: TaskState) -> bool:
    """Optional, or skipped for want of the items of a task that is."""
    if task.spec.optional:
        return True
    sources = (state.current_task(id) for id in task.after if id in state.tasks)
    return task.status == "skipped" and any(
        each.status != "succeeded" and _dispensable(state, each) for each in sources
    )
