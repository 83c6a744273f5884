"""A task's life: it waits for its dependencies, then for a slot, then runs an attempt."""

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.commands import CallFunction
from chargehand.contracts.errors import Failure
from chargehand.contracts.guardrails import Point
from chargehand.contracts.plans import Outcome, Proposal
from chargehand.contracts.policies import ROOT, local
from chargehand.contracts.values import digest
from chargehand.core import (
    checks,
    fans,
    gates,
    ladder,
    ledger,
    once,
    peers,
    reports,
    routing,
    subscriptions,
    teams,
    turns,
)
from chargehand.core.deadlines import attempt_limit
from chargehand.core.jobs import input_digest, job_of
from chargehand.core.state import ENDED, LEAVES, Attempt, TaskState
from chargehand.core.step import Step, denial

_POINTS: dict[str, Point] = {"work": "output", "plan": "plan", "review": "plan", "answer": "answer"}


def advance(step: Step, task: TaskState, *, has_slot: bool = False) -> None:
    """Takes the next decision for a task, whatever state it is in. Looking twice does no harm."""
    if task.status == "running":
        if task.kind == "team":
            teams.advance(step, task)
        elif task.kind == "fan":
            fans.advance(step, task)
        else:
            _run(step, task)
    elif task.status in ENDED:
        return
    elif task.attempt is not None:
        if not task.idle:
            _continue(step, task, has_slot)
    elif task.requests or (task.after and not _dependencies_met(step, task)):
        return
    elif (not task.spec.capability or _has_worker(step, task, has_slot)) and not _settled_by_record(step, task):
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


def _settled_by_record(step: Step, task: TaskState) -> bool:
    """Ends a task whose work has been done before, and holds back a `once` worker that may have run."""
    state = step.state
    if task.parts and (outcome := state.last_good.get(f"{task.team}:{task.spec.fingerprint}")):
        step.end(task, "succeeded", outcome, reused=True)
        return True
    if task.link is not None:
        if known := state.helped.get(task.id):
            step.end(task, "succeeded", known.outcome, reused=True)
            return True
    elif task.late or state.recalled:
        planned = task.index is None and task.role == "work" and task.spec.packet is not None and not task.resets
        if planned and ((task.late and _repeated(step, task)) or (state.recalled and _recalled(step, task))):
            return True
    if (state.acted or task.used_before) and _held_by_rival(step, task):
        return True
    if task.kind != "function" or state.policy.workers[task.worker].effect != "once":
        return False
    inputs = input_digest(state, task)
    ruling = once.rule(step, task, None, inputs, task.packet)
    if ruling == "approve":
        message = f'Worker "{task.worker}" runs only once, and has already run on other inputs. Run it on these?'
        answer = step.consult(task, f"approval:{inputs}", "approval", message, detail=task.packet)
        ruling = "wait" if answer is None else "go" if answer.approved else denial("to run it again", answer)
    if state.policy.workers[task.worker].checks and once.recorded(state, task, inputs):
        return False  # The recorded outcome may never have passed the guardrails. An attempt puts it to them.
    if isinstance(ruling, Outcome):
        step.end(task, "succeeded", ruling, reused=True)
    elif isinstance(ruling, Failure):
        step.end(task, "failed", failure=ruling)
    elif task.requests and task.status != "waiting":
        step.emit(e.TaskPaused(task.id))
    return ruling != "go"


def _held_by_rival(step: Step, task: TaskState) -> bool:
    if (rival := once.rival(step.state, task)) is None:
        return False
    message = f'Worker "{rival}" runs only once, and may have done this already. Give it to "{task.worker}" as well?'
    answer = step.consult(task, f"approval:{task.worker}", "approval", message, detail=task.packet)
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
    if task.hops > (most := state.rules(team).max_hops):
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
            step.end(task, "failed", failure=Failure("loop", f'The same as "{local(twin.id)}", which failed: {cause}'))
            return True
    return False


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


def _run(step: Step, task: TaskState) -> None:
    state, attempt = step.state, task.attempt
    assert attempt is not None
    decided = len(step.events)
    step.agenda.parked.clear()
    if attempt.paused is not None and (attempt.outcome or (task.trouble and task.trouble.kind == "unsupported")):
        step.emit(e.Judged(task.id, task.trouble))
    elif attempt.outcome is not None:
        _deliver(step, task, attempt, attempt.outcome)
    elif task.trouble is not None:
        ladder.handle_trouble(step, task, task.trouble)
    elif task.kind == "model":
        turns.advance(step, task, attempt)
    elif task.kind == "person":
        _ask_person(step, task, attempt)
    elif state.policy.workers[task.worker].checks and (
        recorded := once.recorded(state, task, input_digest(state, task))
    ):
        _deliver(step, task, attempt, recorded, reused=True)
    elif not task.calls and (not attempt.wanted or peers.answered(step, task, attempt.wanted)):
        _call_function(step, task)
    if (task.requests or task.open) and not task.calls and len(step.events) == decided and not step.agenda.parked:
        step.emit(e.TaskPaused(task.id))


def _call_function(step: Step, task: TaskState) -> None:
    state, worker, call = step.state, step.state.policy.workers[task.worker], step.next_call
    batch, size = step.agenda.batches.pop(task.id, (call, 1)) if worker.batch else (0, 0)
    limit = attempt_limit(state, task, worker.heartbeat)
    if limit.seconds <= 0:
        ladder.fail(step, task, limit.failure)
        return
    only_once = input_digest(state, task) if worker.effect == "once" else ""
    started = e.CallStarted(task.id, call, "function", once=only_once, batch=size)
    job = job_of(state, task, left=ledger.left(state, task))
    step.start_call(started, CallFunction(call, job, batch), limit, sets_up=worker.sets_up)


def _deliver(step: Step, task: TaskState, attempt: Attempt, outcome: Outcome, *, reused: bool = False) -> None:
    """An outcome counts once the guardrails, and then the verifier, have let it through."""
    worker, cleared = step.state.policy.workers[task.worker], outcome
    point = _POINTS.get(task.role) if worker.checks and not attempt.verified else None
    if point is not None and outcome.proposal != Proposal():
        name = f"{task.attempts}:{attempt.repairs}:{digest(outcome.output)}"
        ruling = checks.cleared(step, task, point, name, outcome)
        if not isinstance(ruling, Outcome):
            if ruling is not None and task.kind == "model":
                step.emit(e.Judged(task.id, ruling))
            elif ruling is not None:
                ladder.fail(step, task, ruling)
            return
        cleared = ruling
    if task.role == "work" and worker.verifier and not attempt.verified:
        step.emit(e.Verifying(task.id, cleared))
        return
    if worker.breaker and task.role == "work" and task.kind != "person" and not reused:
        gates.count_outcome(step, f"worker:{task.worker}", worker.breaker, None)
    step.end(task, "succeeded", cleared, reused=reused)


def _ask_person(step: Step, task: TaskState, attempt: Attempt) -> None:
    sent_back = f" {task.failure.message}" if task.failure and task.failure.kind == "sent_back" else ""
    message = f'A task for "{local(task.worker)}". Answer with its output.{sent_back}'
    answer = step.consult(task, f"task:{task.attempts}", "task", message, detail=task.packet)
    if answer is not None and answer.approved:
        _deliver(step, task, attempt, answer.given or Outcome())
    elif answer is not None and not ladder.reassign(step, task, failure := denial("the task", answer)):
        step.end(task, "failed", failure=failure)
