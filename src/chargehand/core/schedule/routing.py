"""Gives a task that names a capability to one of the workers that have it, and a goal to a worker with no plan.

Routers that read the packet narrow the choice beforehand. The rest is left until a slot is free, so it goes by the
workers' load at that moment.
"""

from chargehand.contracts import events as e
from chargehand.contracts.commands import Route
from chargehand.contracts.errors import Failure
from chargehand.contracts.ids import resource_key
from chargehand.contracts.policies import ANY, local_name
from chargehand.core.jobs import job_of
from chargehand.core.limits import breakers
from chargehand.core.limits.deadlines import CallTimeout
from chargehand.core.recovery import at_most_once, rollback
from chargehand.core.state import State, TaskState
from chargehand.core.step import Step

MOST_ASKED = 256
"""Calls to the routers that may be in flight, beyond the calls of running tasks."""
ROUTING_SECONDS = 600.0
"""A classifier may have to download its model."""


def allowed_workers(state: State, task: TaskState) -> tuple[str, ...]:
    """The workers that have the task's capability and, once the routers have answered, are on their shortlist."""
    able, shortlist = state.capable_workers(task), task.assignment.shortlist
    return able if shortlist is None else tuple(key for key in shortlist.workers if key in able)


def advance(step: Step, task: TaskState, has_slot: bool) -> bool:
    """Takes the next step in routing a task. Returns whether the task now has its worker."""
    state = step.state
    if task.calls:
        return False
    workers = allowed_workers(state, task)
    if task.retry.pending_failure is not None or not workers:
        cause = task.retry.pending_failure or Failure(
            "routing", "The workers that its routers chose are no longer in the team."
        )
        _fail(step, task, cause)
    elif task.assignment.shortlist is None and len(workers) > 1 and state.rules(state.team_of(task)).routes_tasks:
        if len(state.in_flight) < state.rules(state.root).concurrency + MOST_ASKED:
            _call_routers(step, task, state.team_of(task), workers)
        else:
            step.scheduler.park(task, "routers")
    else:
        return _choose(step, task, workers, has_slot)
    return False


def route_goal(step: Step, team: TaskState) -> None:
    _call_routers(step, team, team, step.state.rules(team).capabilities[ANY])


def _fail(step: Step, task: TaskState, cause: Failure) -> None:
    """Fails the task. A team that was at work before a restart first starts again, if it must roll that work back."""
    if task.kind == "team" and rollback.pending_compensations(step.state, task):
        step.emit(e.AttemptStarted(task.id))
        step.emit(e.TeamStopped(task.id, cause))
    else:
        step.end(task, "failed", failure=cause)


def _call_routers(step: Step, task: TaskState, team: TaskState, workers: tuple[str, ...]) -> None:
    command = Route(step.next_call, job_of(step.state, task), team.worker, workers, goal=task is team)
    limit = CallTimeout(ROUTING_SECONDS, Failure("timeout", f"The routers gave no answer in {ROUTING_SECONDS:g} s."))
    step.start_call(e.CallStarted(task.id, command.call, "route"), command, limit)


def _pinned_worker(state: State, task: TaskState, workers: tuple[str, ...]) -> tuple[str, ...]:
    """The worker, if any, whose record alone can keep the task's effect from happening a second time."""
    with_record = [
        *reversed(at_most_once.workers_with_effects(state, task)),
        *(key for key in workers if at_most_once.used_before(task, key)),
    ]
    return tuple(key for key in with_record if key in workers)[:1]


def _best_workers(step: Step, workers: tuple[str, ...], tied: tuple[str, ...]) -> tuple[str, ...]:
    """The best workers whose breakers are not open. Only their load sets them apart."""
    healthy = [
        key for key in workers if breakers.breaker_state(step, resource_key("worker", key)) in ("closed", "probe")
    ] or workers
    return tuple(key for key in healthy if key in tied) or (healthy[0],)


def _choose(step: Step, task: TaskState, workers: tuple[str, ...], has_slot: bool) -> bool:
    """Routes the task to the least loaded of its best workers, if it has a slot. If not, queues the task."""
    state, scheduler = step.state, step.scheduler
    tied = task.assignment.shortlist.workers[: task.assignment.shortlist.tied] if task.assignment.shortlist else workers
    if (state.once_workers or task.origin.used_before) and (bound := _pinned_worker(state, task, workers)):
        tied = workers = bound
    best, queue = _best_workers(step, workers, tied), f"workers:{workers}:{len(tied)}"
    opens = {
        key: breakers.next_start(state, resource_key("worker", key), state.policy.workers[key].rate) for key in workers
    }
    ready = tuple(key for key in best if opens[key] <= step.now)
    if set(ready) != set(tied):
        # The task is advanced again when a rate or a breaker frees a worker, even if it also waits for the others.
        cooled = (breaker.until for key in workers if (breaker := state.breakers.get(resource_key("worker", key))))
        scheduler.park(task, queue, min((at for at in (*opens.values(), *cooled) if at > step.now), default=None))
    if not ready:
        return False
    if not has_slot:
        scheduler.offer(state, task, ready)
        scheduler.keep_place(task, queue)
        return False
    if step.filling_batch:
        free = [key for key in ready if key == step.filling_batch[0].worker]
    elif not (free := [key for key in ready if state.has_room(key)]):
        scheduler.slots_for(task).crowd(task, ready)
    if not free:
        return False
    most = state.rules(state.team_of(task)).concurrency
    worker = min(free, key=lambda key: state.load.get(key, 0) / (state.policy.workers[key].concurrency or most))
    step.emit(e.TaskRouted(task.id, worker, _reason(step, task, worker, best)))
    return True


def _reason(step: Step, task: TaskState, worker: str, best: tuple[str, ...]) -> str:
    """The sentence that tells users why the task went to this worker."""
    state, shortlist = step.state, task.assignment.shortlist
    reasons = [shortlist.reason.removesuffix(".")] if shortlist and shortlist.reason else []
    if step.filling_batch:
        reasons.append("It had room in a batch")
    elif len(best) > 1:
        loads = ", ".join(f"{local_name(key)} {state.load.get(key, 0)}" for key in best[:8])
        reasons.append(f"Least loaded of those free (tasks in hand: {loads})")
    elif worker != (workers := allowed_workers(state, task))[0] or (len(workers) > 1 and not reasons):
        used = _pinned_worker(state, task, workers)
        reasons.append("It runs only once, and may have run for this" if used else "The others' breakers are open")
    return ". ".join(reasons or [f'The only worker with "{task.spec.capability}"']) + "."
