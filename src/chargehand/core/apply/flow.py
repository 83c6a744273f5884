"""Keeps the state of branches and loops: which tasks a loop has, its rounds, and what each round is given."""

from collections.abc import Callable, Collection
from typing import Any

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.ids import is_at_or_below
from chargehand.contracts.plans import TaskSpec
from chargehand.contracts.policies import ROOT, qualify
from chargehand.core.state import EndState, FlowState, GuardState, State, TaskState


def with_inherited_flow(state: State, team: TaskState, spec: TaskSpec) -> TaskSpec:
    """A review's task keeps the conditions of the task that it replaces, so that no review gets round one."""
    if spec.replaces is None:
        return spec
    old = state.tasks[qualify(team.id, spec.replaces)].spec
    return replace(
        spec,
        after=tuple(dict.fromkeys((*spec.after, old.when.source))) if old.when else spec.after,
        when=old.when or spec.when,
        loop=old.loop or spec.loop,
        after_loops=tuple(dict.fromkeys((*spec.after_loops, *old.after_loops))),
    )


def link(state: State, team: TaskState, added: Collection[TaskState]) -> None:
    """Gives new tasks their places in loops, and notes each condition with the task that it reads."""
    for task in added:
        if task.spec.replaces is not None and (old := state.tasks[qualify(team.id, task.spec.replaces)].flow):
            task.flow = replace(old, admitted=False, earlier=list(old.earlier), resets=0)
    for task in added:
        when, loop = task.spec.when, task.spec.loop
        if when is not None:
            _flow(task)
        for condition in filter(None, (when, loop.until if loop else None)):
            flow = _flow(state.current_task(qualify(team.id, condition.source)))
            if condition not in flow.conditions:
                flow.conditions += (condition,)
        for member in loop_tasks(state, task) if loop else ():
            _flow(member).loops += (task.id,)


def loop_tasks(state: State, last: TaskState) -> list[TaskState]:
    """The tasks of the loop that `last` ends, with any replacements in their places."""
    assert last.spec.loop is not None
    return [state.current_task(qualify(last.team or ROOT, id)) for id in last.spec.loop.tasks]


def task_ended(state: State, task: TaskState) -> None:
    if task.round_ending and (supervisor := state.team_of(task).supervisor):
        supervisor.rounds_ending[task.id] = None


def before_forgiven_reset(state: State, event: e.TasksReset) -> None:
    """A person's retry or fork gives a loop its rounds again. One that reaches the loop's start begins it anew."""
    fresh, tasks = set(event.fresh), [state.tasks[id] for id in (*event.fresh, *event.reopened)]
    for last in map(state.current_task, dict.fromkeys(id for task in tasks if task.flow for id in task.flow.loops)):
        first, *_ = members = loop_tasks(state, last)
        _flow(last).repeats = 0
        new_inputs = any(state.current_task(id).id in fresh for id in first.after)
        if first.id in fresh and (first.status == "succeeded" or new_inputs):
            inner = {task.id for task in members}
            for flow in map(_flow, members):
                flow.feedback = {id: each for id, each in flow.feedback.items() if each.id not in inner}
                flow.earlier = flow.earlier if flow.feedback else []


def _flow(task: TaskState) -> FlowState:
    task.flow = task.flow or FlowState()
    return task.flow


def _condition_met(state: State, event: e.ConditionMet) -> None:
    _flow(state.tasks[event.task]).admitted = True


def _round_ended(state: State, event: e.RoundEnded) -> None:
    last = state.tasks[event.task]
    supervisor, loop = state.team_of(last).supervisor, last.spec.loop
    assert supervisor is not None
    assert loop is not None
    supervisor.rounds_ending.pop(last.id, None)
    if not event.again:
        _flow(last).finished = True
        return
    given = TaskState(last.id, last.spec, last.worker, last.kind, last.packet, status=last.status, outcome=last.outcome)
    given.guard = GuardState(taint=last.guard.taint)
    given.end = EndState(summary=last.end.summary, snapshots=last.end.snapshots)
    members, inner = loop_tasks(state, last), set(loop.tasks)
    for task in members:
        flow = _flow(task)
        flow.earlier.append((task.status, task.outcome))
        flow.feedback = {id: each for id, each in flow.feedback.items() if id not in inner}
        if task is not last or len(members) == 1:
            flow.feedback[loop.tasks[-1]] = given
        flow.repeats = flow.repeats + 1 if task is last else 0
        flow.resets += 1
        state.round_starts[task.id] = state.calls
        task.waits.answers.clear()  # What a person said was about the last round's work.
        for each in (task, *state.inside(task)):
            each.retry.failures, each.retry.checkpoint = 0, None
            state.repeated += 1
    for id in [id for id in state.completed_help if any(is_at_or_below(id, task.id) for task in members)]:
        del state.completed_help[id]


HANDLERS: dict[type[e.Event], Callable[[State, Any], None]] = {
    e.ConditionMet: _condition_met,
    e.RoundEnded: _round_ended,
}
