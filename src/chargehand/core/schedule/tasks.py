"""A task's life: it waits for its dependencies, then for a slot, then runs an attempt.

Looks in the record before a task starts, so that work which has been done is not done again.
"""

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import ROOT, local_name
from chargehand.core import supervisor
from chargehand.core.apply import effects, taint
from chargehand.core.attempt import loop
from chargehand.core.jobs import input_digest
from chargehand.core.limits import breakers, reports
from chargehand.core.recovery import at_most_once, retry
from chargehand.core.schedule import fanout, routing, spawned
from chargehand.core.state import ENDED, LEAF_KINDS, TaskState
from chargehand.core.step import Step, denial


def advance(step: Step, task: TaskState, *, has_slot: bool = False) -> None:
    """Takes the next decision for a task, whatever state it is in. Looking twice does no harm."""
    if task.status == "running":
        if task.kind == "team":
            supervisor.advance(step, task)
        elif task.kind == "fan":
            fanout.advance(step, task)
        else:
            loop.advance(step, task)
    elif task.status in ENDED:
        return
    elif task.attempt is not None:
        if not task.waits.idle:
            _continue(step, task, has_slot)
    elif task.waits.requests or (task.after and not _dependencies_met(step, task)):
        return
    elif (not task.spec.capability or _has_worker(step, task, has_slot)) and not reuse_or_block(step, task):
        _start(step, task, has_slot)


def _has_worker(step: Step, task: TaskState, has_slot: bool) -> bool:
    return not task.unrouted or task.kind == "fan" or routing.advance(step, task, has_slot)


def _continue(step: Step, task: TaskState, has_slot: bool) -> None:
    if task.origin.background and task.attempt and task.attempt.deferred and not step.state.root.ended:
        spawned.wait_for_answer(step, task)
    elif _has_place(step, task, has_slot):
        step.emit(e.TaskContinued(task.id))


def _has_place(step: Step, task: TaskState, has_slot: bool) -> bool:
    """Whether the task may run now. If not, it has joined the queue for a slot."""
    if not has_slot:
        step.scheduler.offer(step.state, task, (task.worker,))
    elif step.filling_batch or task.role != "work" or step.state.has_room(task.worker):
        return True
    elif task.kind == "person" and task.status == "waiting":
        return True  # It is among those that the person has in hand.
    else:
        step.scheduler.slots_for(task).crowd(task, (task.worker,))
    return False


def _fill_batch(step: Step, first: TaskState, most: int) -> None:
    """Ready tasks of the same worker join one that has a slot. Nothing waits for a batch to fill."""
    state, scheduler = step.state, step.scheduler
    step.filling_batch = members = [first]
    lane = scheduler.lanes.get((first.team, first.origin.background, first.worker, first.assignment.batch_cap))
    while lane and len(members) < min(most, first.assignment.batch_cap or most) and (id := lane.pop()):
        task = state.tasks.get(id)
        fits = task is not None and task.status == "pending" and task.assignment.batch_cap == first.assignment.batch_cap
        if task is not None and fits and (task.unrouted or task.worker == first.worker):
            advance(step, task, has_slot=True)
    step.filling_batch = []
    scheduler.batches.update((task.id, (step.next_call, len(members))) for task in members)


def _dependencies_met(step: Step, task: TaskState) -> bool:
    spread, met = task.spec.spread, step.scheduler.met
    for index in range(met.get(task.id, 0), len(task.after)):
        other = step.state.current_task(task.after[index])
        source = spread is not None and (task.index is not None or task.spec.after[index] == spread.source)
        if source and spread is not None and spread.over == "items" and task.index is None and other.fan.expanded:
            continue
        if not other.ended:
            met[task.id] = index
            return False
        if other.status != "succeeded" and (source or not other.end.excused):
            failure = Failure("dependency", f'It needs "{other.id}", which did not succeed.')
            step.end(task, "skipped", failure=failure, excused=other.end.excused)
            return False
    met[task.id] = len(task.after)
    return True


def _start(step: Step, task: TaskState, has_slot: bool) -> None:
    if task.kind not in LEAF_KINDS:
        step.emit(e.AttemptStarted(task.id))
    elif task.retry.not_before > step.now:
        step.scheduler.timers.set(("task", task.id), task.retry.not_before)
    elif task.retry.kept is not None and task.retry.kept.paused is not None:
        # Only the verifier has anything left to do, so the worker's breaker and rate have no say.
        if _has_place(step, task, has_slot):
            step.emit(e.AttemptStarted(task.id))
    elif task.kind == "function" and task.worker in step.state.spenders and not reports.check_affordable(step, task):
        return
    elif task.role != "work" or _worker_free(step, task):
        if _has_place(step, task, has_slot):
            _begin(step, task)
        elif step.scheduler.queues:
            step.scheduler.keep_place(task, f"rate:worker:{task.worker}", f"breaker:worker:{task.worker}")


def _begin(step: Step, task: TaskState) -> None:
    step.emit(e.AttemptStarted(task.id, riding=bool(step.filling_batch)))
    if task.role != "work":
        return
    if step.state.breakers and breakers.breaker_state(step, key := f"worker:{task.worker}") == "probe":
        breakers.begin_probe(step, task, key)
    if step.filling_batch:
        step.filling_batch.append(task)
    elif (most := step.state.policy.workers[task.worker].batch) > 1:
        _fill_batch(step, task, most)


def _worker_free(step: Step, task: TaskState) -> bool:
    worker = step.state.policy.workers[task.worker]
    if worker.breaker is None and worker.rate is None:
        return True
    key = f"worker:{task.worker}"
    breaker = breakers.breaker_state(step, key)
    if breaker in ("closed", "probe"):
        return breakers.within_rate(step, task, key, worker.rate)
    failure = breakers.circuit_open(step, key)
    if retry.reassign(step, task, failure):
        return False
    if last := step.state.last_good.get(input_digest(step.state, task)):
        step.end(task, "succeeded", replace(last, stale=True), reused=True)
    elif breaker == "broken":
        retry.fail_attempt(step, task, failure, not_before=step.state.breakers[key].until)
    else:
        breakers.wait_for_breaker(step, task, key)
    return False


def reuse_or_block(step: Step, task: TaskState) -> bool:
    """Ends a task whose work has been done before, and holds back a `once` worker that may have run."""
    state = step.state
    if task.origin.parts and (outcome := state.last_good.get(f"{task.team}:{task.spec.fingerprint}")):
        step.end(task, "succeeded", outcome, reused=True)
        return True
    if task.origin.link is not None:
        if known := state.helped.get(task.id):
            step.end(task, "succeeded", known.outcome, reused=True)
            return True
    elif task.origin.late or state.recalled:
        planned = task.index is None and task.role == "work" and task.spec.packet is not None and not task.retry.resets
        if planned and ((task.origin.late and _repeated(step, task)) or (state.recalled and _recalled(step, task))):
            return True
    if (state.acted or task.origin.used_before) and _held_by_rival(step, task):
        return True
    if task.kind != "function" or state.policy.workers[task.worker].effect != "once":
        return False
    inputs = input_digest(state, task)
    ruling = at_most_once.decide(step, task, inputs, task.packet)
    guarded = bool(task.origin.prompted_by) and state.policy.workers[task.worker].guarded
    untrusted = f" {taint.doubt(task, local_name(task.worker))}" if guarded else ""
    if guarded and ruling == "go":
        ruling = _despite_taint(step, task, inputs, untrusted)
    elif ruling in ("approve", "repeat"):
        slot, doubt = f"approval:{inputs}", "It has already run on other inputs."
        if ruling == "repeat":
            slot, doubt = f"{slot}:repeat", at_most_once.repeat_doubt(state, task, effects.once_key(task, None), inputs)
        message = f'Worker "{task.worker}" runs only once. {doubt}{untrusted} Run it on these inputs?'
        earlier = at_most_once.earlier_calls(state, task, effects.once_key(task, None), inputs)
        answer = step.consult(task, slot, "approval", message, detail=task.packet, earlier=earlier)
        ruling = "wait" if answer is None else "go" if answer.approved else denial("to run it again", answer)
    if state.policy.workers[task.worker].checks and at_most_once.recorded_outcome(state, task, inputs):
        return False  # The recorded outcome may never have passed the guardrails. An attempt puts it to them.
    if isinstance(ruling, Outcome):
        step.end(task, "succeeded", ruling, reused=True)
    elif isinstance(ruling, Failure):
        step.end(task, "failed", failure=ruling)
    elif task.waits.requests and task.status != "waiting":
        step.emit(e.TaskPaused(task.id))
    return ruling != "go"


def _despite_taint(step: Step, task: TaskState, inputs: str, doubt: str) -> at_most_once.OnceDecision:
    """For a `once` function's task that a model planned, or asked for, after it had read untrusted content."""
    key = effects.once_key(task, None)
    slot = f"approval:{inputs}:{task.worker}"
    if slot not in task.waits.answers:
        others = (task.waits.answers.get(each) for each in (f"approval:{inputs}", f"approval:{inputs}:repeat"))
        if key in step.state.allowed or any(each and each.approved for each in others):
            return "go"
    message, earlier = (
        f'Run worker "{task.worker}" on this task?{doubt}',
        at_most_once.earlier_calls(step.state, task, key, inputs),
    )
    answer = step.consult(task, slot, "approval", message, detail=task.packet, allowable=True, earlier=earlier)
    return "wait" if answer is None else "go" if answer.approved else denial("this task", answer)


def _held_by_rival(step: Step, task: TaskState) -> bool:
    if (rival := at_most_once.conflicting_worker(step.state, task)) is None:
        return False
    message = f'Worker "{rival}" runs only once, and may have done this already. Give it to "{task.worker}" as well?'
    earlier = at_most_once.earlier_calls(step.state, task, f"worker:{rival}")
    answer = step.consult(task, f"approval:{task.worker}", "approval", message, detail=task.packet, earlier=earlier)
    if answer is not None and not answer.approved:
        step.end(task, "failed", failure=denial("to have it done again", answer))
    elif answer is None and task.kind != "person":  # A task that waits counts as in a person's hands.
        step.emit(e.TaskPaused(task.id))
    return answer is None or not answer.approved


def _recalled(step: Step, task: TaskState) -> bool:
    """A task that only reads takes the result of the same task in the run that this one continues."""
    worker = step.state.policy.workers[task.worker]
    if task.kind != "model" or task.after or worker.checks or worker.verifier:
        return False
    if any(tool.effect != "read" for tool in worker.tools.values()) or task.team != ROOT:
        return False
    twins = (step.state.tasks[id] for id in step.state.recalled)
    twin = next((each for each in twins if each.spec.fingerprint == task.spec.fingerprint), None)
    if twin is not None:
        step.end(task, "succeeded", twin.outcome, reused=True)
    return twin is not None


def _repeated(step: Step, task: TaskState) -> bool:
    """A review's task that is passed on too often, or is the same as an earlier one, does not run."""
    state = step.state
    team = state.team_of(task)
    if task.assignment.hops > (most := state.rules(team).max_hops):
        message = f"This work has been passed on more than {most} times. `max_hops` sets the limit."
        step.end(task, "failed", failure=Failure("loop", message))
        return True
    for twin in state.work(team):
        same = twin.spec.fingerprint == task.spec.fingerprint and twin.after == task.after
        if same and twin.order < task.order and twin.status == "succeeded" and task.kind != "fan":
            step.end(task, "succeeded", twin.outcome, reused=True)
            return True
        if same and twin.order < task.order and twin.status == "failed":
            cause = twin.failure.message if twin.failure else ""
            step.end(
                task, "failed", failure=Failure("loop", f'The same as "{local_name(twin.id)}", which failed: {cause}')
            )
            return True
    return False
