"""A task's life: it waits for its dependencies, then for a slot, then runs an attempt."""

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.core import (
    attempts,
    fans,
    gates,
    ladder,
    reports,
    reuse,
    routing,
    subscriptions,
    teams,
)
from chargehand.core.jobs import input_digest
from chargehand.core.state import ENDED, LEAVES, TaskState
from chargehand.core.step import Step


def advance(step: Step, task: TaskState, *, has_slot: bool = False) -> None:
    """Takes the next decision for a task, whatever state it is in. Looking twice does no harm."""
    if task.status == "running":
        if task.kind == "team":
            teams.advance(step, task)
        elif task.kind == "fan":
            fans.advance(step, task)
        else:
            attempts.advance(step, task)
    elif task.status in ENDED:
        return
    elif task.attempt is not None:
        if not task.idle:
            _continue(step, task, has_slot)
    elif task.requests or (task.after and not _dependencies_met(step, task)):
        return
    elif (not task.spec.capability or _has_worker(step, task, has_slot)) and not reuse.settled(step, task):
        _start(step, task, has_slot)


def _has_worker(step: Step, task: TaskState, has_slot: bool) -> bool:
    return not task.unrouted or task.kind == "fan" or routing.advance(step, task, has_slot)


def _continue(step: Step, task: TaskState, has_slot: bool) -> None:
    if task.background and task.attempt and task.attempt.deferred and not step.state.root.ended:
        subscriptions.wait_for_answer(step, task)
    elif _seated(step, task, has_slot):
        step.emit(e.TaskContinued(task.id))


def _seated(step: Step, task: TaskState, has_slot: bool) -> bool:
    """Whether the task may run now. If not, it has joined the queue for a slot."""
    if not has_slot:
        step.agenda.offer(step.state, task, (task.worker,))
    elif step.boarding or task.role != "work" or step.state.has_room(task.worker):
        return True
    elif task.kind == "person" and task.status == "waiting":
        return True  # It is among those that the person has in hand.
    else:
        step.agenda.slots_for(task).crowd(task, (task.worker,))
    return False


def _fill_batch(step: Step, first: TaskState, most: int) -> None:
    """Ready tasks of the same worker join one that has a slot. Nothing waits for a batch to fill."""
    state, agenda = step.state, step.agenda
    step.boarding = members = [first]
    lane = agenda.lanes.get((first.team, first.background, first.worker, first.batch_cap))
    while lane and len(members) < min(most, first.batch_cap or most) and (id := lane.pop()):
        task = state.tasks.get(id)
        fits = task is not None and task.status == "pending" and task.batch_cap == first.batch_cap
        if task is not None and fits and (task.unrouted or task.worker == first.worker):
            advance(step, task, has_slot=True)
    step.boarding = []
    agenda.batches.update((task.id, (step.next_call, len(members))) for task in members)


def _dependencies_met(step: Step, task: TaskState) -> bool:
    spread, met = task.spec.spread, step.agenda.met
    for index in range(met.get(task.id, 0), len(task.after)):
        other = step.state.standing_for(task.after[index])
        source = spread is not None and (task.index is not None or task.spec.after[index] == spread.source)
        if source and spread is not None and spread.over == "items" and task.index is None and other.expanded:
            continue
        if not other.ended:
            met[task.id] = index
            return False
        if other.status != "succeeded" and (source or not other.excused):
            failure = Failure("dependency", f'It needs "{other.id}", which did not succeed.')
            step.end(task, "skipped", failure=failure, excused=other.excused)
            return False
    met[task.id] = len(task.after)
    return True


def _start(step: Step, task: TaskState, has_slot: bool) -> None:
    if task.kind not in LEAVES:
        step.emit(e.AttemptStarted(task.id))
    elif task.not_before > step.now:
        step.agenda.timers.set(("task", task.id), task.not_before)
    elif task.kept is not None and task.kept.paused is not None:
        # Only the verifier has anything left to do, so the worker's breaker and rate have no say.
        if _seated(step, task, has_slot):
            step.emit(e.AttemptStarted(task.id))
    elif task.kind == "function" and task.worker in step.state.spenders and not reports.affordable(step, task):
        return
    elif task.role != "work" or _worker_free(step, task):
        if _seated(step, task, has_slot):
            _begin(step, task)
        elif step.agenda.queues:
            step.agenda.keep_place(task, f"rate:worker:{task.worker}", f"breaker:worker:{task.worker}")


def _begin(step: Step, task: TaskState) -> None:
    step.emit(e.AttemptStarted(task.id, riding=bool(step.boarding)))
    if task.role != "work":
        return
    if step.state.breakers and gates.breaker_state(step, key := f"worker:{task.worker}") == "probe":
        gates.begin_probe(step, task, key)
    if step.boarding:
        step.boarding.append(task)
    elif (most := step.state.policy.workers[task.worker].batch) > 1:
        _fill_batch(step, task, most)


def _worker_free(step: Step, task: TaskState) -> bool:
    worker = step.state.policy.workers[task.worker]
    if worker.breaker is None and worker.rate is None:
        return True
    key = f"worker:{task.worker}"
    breaker = gates.breaker_state(step, key)
    if breaker in ("closed", "probe"):
        return gates.within_rate(step, task, key, worker.rate)
    failure = gates.circuit_open(step, key)
    if ladder.reassign(step, task, failure):
        return False
    if last := step.state.last_good.get(input_digest(step.state, task)):
        step.end(task, "succeeded", replace(last, stale=True), reused=True)
    elif breaker == "broken":
        ladder.fail(step, task, failure, not_before=step.state.breakers[key].until)
    else:
        gates.wait_for_breaker(step, task, key)
    return False
