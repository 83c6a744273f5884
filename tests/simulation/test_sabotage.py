"""Each promise is broken on purpose, and the simulator must notice."""

import pytest
from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.core import invariants, jobs, machine, merge
from chargehand.core.apply import calls, effects, snapshots, spawned, table, taint
from chargehand.core.apply.run import _HANDLERS
from chargehand.core.attempt import loop, tool_calls
from chargehand.core.invariants import InvariantError
from chargehand.core.limits import adaptive, budget, reports
from chargehand.core.machine import Core
from chargehand.core.recovery import at_most_once, retry, rollback
from chargehand.core.schedule import fanout, queues, reuse, routing, subscribers, tasks
from chargehand.core.state import State
from chargehand.core.step import Step
from tests.simulation import audit, run, scenario
from tests.simulation.effects import Effects
from tests.simulation.people import People
from tests.simulation.scenario import Scenario


def reserve_nothing(patch):
    room = budget._output_allowance

    def blind(owner, *rest):
        return room(replace(owner, account=owner.account and replace(owner.account, held_tokens=0, held_usd=0)), *rest)

    patch.setattr(budget, "_output_allowance", blind)


def forget_a_functions_result(patch):
    patch.setitem(_HANDLERS, e.FunctionReturned, calls.finish_call)


def repeat_a_call_in_doubt(patch):
    from_record = at_most_once._from_record

    def hasty(step, task, same, detail):
        return "go" if same.status == "unknown" else from_record(step, task, same, detail)

    patch.setattr(at_most_once, "_from_record", hasty)


def answer_a_new_call_from_the_record(patch):
    same = effects.same_occurrence

    def stale(state, task, key, inputs, use=None):
        own = effects.own_call(state, task, key, inputs)
        return own if own and own.status == "returned" else same(state, task, key, inputs, use)

    patch.setattr(effects, "same_occurrence", stale)


def answer_from_the_record_of_any_task(patch):
    patch.setattr(effects, "replaces", lambda state, task, id: True)
    _make_effects_common(patch)


def repeat_a_call_unasked(patch):
    repeated = at_most_once.repeated

    def others_only(state, task, key, inputs):
        return None if effects.own_call(state, task, key, inputs) else repeated(state, task, key, inputs)

    patch.setattr(at_most_once, "repeated", others_only)


def let_each_planned_task_make_the_call(patch):
    patch.setattr(at_most_once, "repeated", effects.own_call)


def give_a_repeat_the_same_key(patch):
    patch.setattr(effects, "occurrence", lambda *args, **more: 0)


def succeed_although_a_call_raised(patch):
    patch.setattr(at_most_once, "failure_of", lambda calls: None)
    _make_effects_common(patch)


def _make_effects_common(patch):
    tools = Scenario._tools

    def rife(scenario):
        scenario.undoing = 0.9
        return tools(scenario)

    patch.setattr(Scenario, "_tools", rife)
    patch.setattr(scenario, "EFFECTS", ("once",))


def _make_forks_common(patch):
    intervene = People.intervene

    def fork_first(people, state):
        event = intervene(people, state)
        work = [task.id for task in state.tasks.values() if task.id and task.role == "work"]
        if work and not hasattr(people, "forked"):
            people.forked, people.interventions_left = True, 2
            return e.RunForked("earlier", work[-1])
        return e.RollbackRequested() if people.dice.chance(0.5) else event

    patch.setattr(People, "intervene", fork_first)
    _make_effects_common(patch)


def undo_again_in_a_fork(patch):
    patch.setitem(_HANDLERS, e.UndoneElsewhere, None)
    patch.setattr(invariants, "check_ending", lambda *_: None)
    patch.setattr(audit, "check_success", lambda *_: None)
    patch.setattr(Effects, "_check_replay", lambda *_: None)
    _make_forks_common(patch)


def succeed_on_what_another_run_undid(patch):
    patch.setattr(rollback, "undermined", lambda state: None)
    _make_forks_common(patch)


def leave_a_confirmed_effect(patch):
    def without_compensation(state, event):
        state.once_calls[event.call].compensation = None
        effects.confirmed(state, event)

    patch.setitem(_HANDLERS, e.Confirmed, without_compensation)
    _make_effects_common(patch)


def always_say_rolled_back(patch):
    patch.setattr(rollback, "remaining", lambda state: ())


def allow_a_tool_without_approval(patch):
    answered = _HANDLERS[e.RequestAnswered]
    patch.setitem(_HANDLERS, e.RequestAnswered, lambda state, event: answered(state, replace(event, for_run=True)))
    _make_help_common(patch)


def lose_a_wake_up(patch):
    patch.setattr(fanout, "_finish", lambda step, fan: None)


def retry_for_ever(patch):
    def again(step, task, failure):
        step.emit(e.AttemptFailed(task.id, failure, "retry", step.now + 1))
        return True

    patch.setattr(retry, "reassign", again)
    patch.setattr(retry, "FINAL", frozenset())


def spin_in_one_step(patch):
    patch.setattr(fanout, "advance", lambda step, fan: step.scheduler.mark(fan.id))


def decide_without_recording(patch):
    emit = Step.emit

    def quiet(step, event):
        emit(step, event)
        if isinstance(event, e.BreakerChanged):
            step.events.pop()

    patch.setattr(Step, "emit", quiet)


def end_a_task_twice(patch):
    finish = fanout._finish
    patch.setattr(fanout, "_finish", lambda step, fan: (finish(step, fan), finish(step, fan)))


def ignore_slots(patch):
    patch.setattr(queues, "_full", lambda state, team: False)


def undo_the_earliest_first(patch):
    compensations = rollback.pending_compensations
    patch.setattr(rollback, "pending_compensations", lambda *args, **more: compensations(*args, **more)[::-1])


def excuse_every_failure(patch):
    end = Step.end
    patch.setattr(Step, "end", lambda *args, **more: end(*args, **more | {"excused": True}))


def start_before_dependencies(patch):
    met = tasks._dependencies_met
    patch.setattr(tasks, "_dependencies_met", lambda step, task: task.spec.spread is None or met(step, task))


def deliver_unchecked(patch):
    patch.setattr(loop, "_POINTS", {})


def call_a_tool_unchecked(patch):
    patch.setattr(tool_calls._ToolCallDecision, "_passed_guardrails", lambda self: True)


def deliver_unjudged(patch):
    patch.setitem(
        _HANDLERS,
        e.VerificationStarted,
        lambda state, event: setattr(state.tasks[event.task].attempt, "verified", True),
    )


def drop_the_draft_when_the_verifier_fails(patch):
    emit = Step.emit

    def wasteful(step, event):
        judging = isinstance(event, e.AttemptFailed) and step.state.tasks[event.task].judging
        emit(step, replace(event, keep=False) if judging else event)

    patch.setattr(Step, "emit", wasteful)


def forget_what_was_read(patch):
    patch.setattr(taint, "mark_tainted", lambda state, task, what: None)


def run_a_prompted_function_unasked(patch):
    patch.setattr(reuse, "_approval_for_taint", lambda *_: "go")


def keep_taint_to_its_task(patch):
    patch.setattr(taint, "inherit", lambda state, task: None)


def ignore_a_workers_limit(patch):
    patch.setattr(State, "has_room", lambda state, worker: True)


def ignore_a_providers_limit(patch):
    patch.setattr(adaptive, "has_capacity", lambda step, task, provider: True)


def give_each_task_of_a_batch_a_slot(patch):
    patch.setattr(table, "_count_in_batch", lambda state, task, change: change)


def forget_those_who_wait_for_room(patch):
    patch.setattr(queues.SlotQueue, "crowd", lambda self, task, workers: None)


def start_in_the_order_of_the_plan(patch):
    patch.setattr(queues, "_ticket", lambda task: (0, 0.0, task.order, task.id))


def ignore_the_routers(patch):
    patch.setattr(routing, "allowed_workers", lambda state, task: state.capable_workers(task))
    patch.setattr(routing, "_best_workers", lambda step, workers, tied: workers)


def let_a_peer_do_it_again(patch):
    patch.setattr(at_most_once, "workers_with_effects", lambda state, task: [])


def move_up_a_tier_for_an_outage(patch):
    patch.setattr(retry, "REPAIRABLE", retry.REPAIRABLE | {"unavailable"})


def queue_too_many_items(patch):
    patch.setattr(fanout, "_window", lambda state, fan: 8)


def run_ahead_of_the_reader(patch):
    settle = Core._settle

    def heedless(core, step):
        held, core.held = core.held, False
        settle(core, step)
        core.held = held

    patch.setattr(Core, "_settle", heedless)


def start_whatever_was_reported(patch):
    patch.setattr(reports, "check_affordable", lambda step, task: True)


def forget_a_failure(patch):
    patch.delitem(spawned._TASK_TOPICS, "failed")


def let_subscribers_go_round(patch):
    patch.setattr(subscribers, "_delivery_obstacle", lambda state, notice: "Enough." * (notice.links > 4))


def spend_the_plans_budget_in_the_background(patch):
    patch.setattr(budget, "BEFORE_ANSWER", 0.99)


def _make_help_common(patch):
    tools = Scenario._tools

    def rife(scenario):
        scenario.helping = scenario.tainting = 0.9
        return tools(scenario)

    patch.setattr(Scenario, "_tools", rife)


def keep_taint_from_peers_and_subscribers(patch):
    patch.setattr(taint, "carried_taint", lambda state, source: None)
    patch.setattr(taint, "_above", lambda state, task: [] if task.origin.link else list(state.self_and_ancestors(task)))
    _make_help_common(patch)


def grant_every_request(patch):
    rules_of = State.rules_of
    patch.setattr(State, "rules_of", lambda *args: replace(rules_of(*args), max_requests=100))
    _make_help_common(patch)


def drop_the_calls_at_a_takeover(patch):
    wake = Core._start_or_resume

    def forgetful(core, step, event):
        wake(core, step, event)
        step.stop_calls(core.state.in_flight, machine.INTERRUPTED)

    patch.setattr(Core, "_start_or_resume", forgetful)


def excuse_every_loss(patch):
    patch.setattr(machine, "MAX_LOST_CALLS", 10**9)


def count_a_rate_before_the_queue(patch):
    patch.setattr(calls, "_keep_place", lambda *_: None)


REMOTE = {drop_the_calls_at_a_takeover: "takeover", excuse_every_loss: "ends", count_a_rate_before_the_queue: "rates"}


@pytest.mark.parametrize(
    ("sabotage", "invariant"),
    [
        (reserve_nothing, "budget"),
        (forget_a_functions_result, "repeat"),
        (repeat_a_call_in_doubt, "once"),
        (answer_a_new_call_from_the_record, "stale"),
        (answer_from_the_record_of_any_task, "stale"),
        (repeat_a_call_unasked, "once"),
        (let_each_planned_task_make_the_call, "once"),
        (give_a_repeat_the_same_key, "keys"),
        (succeed_although_a_call_raised, "raised"),
        (undo_again_in_a_fork, "undo"),
        (succeed_on_what_another_run_undid, "truth"),
        (leave_a_confirmed_effect, "undo"),
        (always_say_rolled_back, "undo"),
        (allow_a_tool_without_approval, "taint"),
        (lose_a_wake_up, "ends"),
        (retry_for_ever, "ends"),
        (spin_in_one_step, "ends"),
        (decide_without_recording, "replay"),
        (end_a_task_twice, "transitions"),
        (ignore_slots, "slots"),
        (undo_the_earliest_first, "undo"),
        (excuse_every_failure, "truth"),
        (start_before_dependencies, "truth"),
        (deliver_unchecked, "guards"),
        (call_a_tool_unchecked, "guards"),
        (deliver_unjudged, "guards"),
        (drop_the_draft_when_the_verifier_fails, "repeat"),
        (forget_what_was_read, "taint"),
        (keep_taint_to_its_task, "taint"),
        (run_a_prompted_function_unasked, "taint"),
        (ignore_a_workers_limit, "slots"),
        (ignore_a_providers_limit, "slots"),
        (give_each_task_of_a_batch_a_slot, "slots"),
        (forget_those_who_wait_for_room, "stall"),
        (start_in_the_order_of_the_plan, "order"),
        (ignore_the_routers, "routing"),
        (let_a_peer_do_it_again, "once"),
        (move_up_a_tier_for_an_outage, "tiers"),
        (queue_too_many_items, "queues"),
        (run_ahead_of_the_reader, "held"),
        (start_whatever_was_reported, "reports"),
        (forget_a_failure, "subscriptions"),
        (let_subscribers_go_round, "hops"),
        (spend_the_plans_budget_in_the_background, "background"),
        (keep_taint_from_peers_and_subscribers, "taint"),
        (grant_every_request, "help"),
        *REMOTE.items(),
    ],
)
def test_the_simulator_notices(sabotage, invariant, monkeypatch):
    monkeypatch.setattr(run, "MOST_STEPS", 3000)
    monkeypatch.setattr(run, "STEP_CPU_SECONDS", 0.5)
    sabotage(monkeypatch)
    assert any(_broken(seed, remote=sabotage in REMOTE) == invariant for seed in range(1500))


def succeed_whatever_the_check_says(patch):
    advance = merge.advance
    patch.setattr(
        merge, "advance", lambda *args, **more: None if isinstance(to := advance(*args, **more), Failure) else to
    )


def check_before_the_fix(patch):
    patch.setattr(merge, "snapshots_of", lambda done: jobs.snapshots_of(each for each in done if not each.spec.fixes))


def hand_on_no_changes(patch):
    patch.setattr(snapshots, "own_snapshot", lambda task: None)


@pytest.mark.parametrize("sabotage", [succeed_whatever_the_check_says, check_before_the_fix, hand_on_no_changes])
def test_the_simulator_notices_a_tree_that_was_not_checked(sabotage, monkeypatch):
    sabotage(monkeypatch)
    assert any(_broken(seed, workspace=True) == "changes" for seed in range(1500))


def _broken(seed, **kinds):
    """One sabotage can break several promises, and a seed stops at the first."""
    try:
        run.simulate(seed, **kinds)
    except InvariantError as violation:
        return violation.invariant
    return None
