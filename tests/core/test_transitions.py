"""The core makes no change of status that its tables don't have, and still reads any that a journal has."""

from collections import defaultdict
from copy import deepcopy

import pytest

from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.core import apply_event, transitions
from chargehand.core import step as steps
from chargehand.core.invariants import InvariantError
from chargehand.core.schedule.queues import Scheduler
from tests.core.bench import Bench, function, task, team
from tests.simulation.run import simulate

FAILURE = Failure("error", "It broke.")


@pytest.fixture
def state():
    bench = Bench(team(task("ended"), task("running"), task("pending", after=("running",))), w=function())
    bench.succeed("ended")
    return bench.state


@pytest.mark.parametrize("decide", ["emit", "record"])
@pytest.mark.parametrize(
    "event",
    [
        e.AttemptStarted("running"),
        e.AttemptStarted("ended"),
        e.AttemptFailed("ended", FAILURE, "retry"),
        e.TaskPaused("ended"),
        e.TaskContinued("pending"),
        e.TaskEnded("ended", "failed"),
        e.TaskEnded("running", "waiting"),
        e.TasksReset(("running",), ()),
        e.AnswerWithdrawn(FAILURE),
        e.RunEnded("waiting"),
    ],
    ids=repr,
)
def test_an_illegal_change_is_refused_before_it_is_made(state, event, decide):
    before, step = deepcopy(state), steps.Step(state, Scheduler(), 0.0)
    with pytest.raises(InvariantError, match=r"transitions: .* is illegal while"):
        getattr(step, decide)(event)
    assert (state, step.events) == (before, [])


@pytest.mark.parametrize("event", [e.RunPaused(), e.RunEnded("failed")], ids=repr)
def test_only_a_running_run_can_pause_or_end(state, event):
    (step := steps.Step(state, Scheduler(), 0.0)).emit(e.RunPaused())
    with pytest.raises(InvariantError, match="while the run is waiting"):
        step.emit(event)


def test_a_journal_is_read_whatever_the_tables_say(state):
    apply_event(state, e.TaskEnded("ended", "failed"), 0.0)
    assert state.tasks["ended"].status == "failed"


def test_the_tables_have_every_change_that_simulated_runs_make(monkeypatch):
    task_changes, run_changes = defaultdict(set), defaultdict(set)

    def watching(state, event, at):
        run, tasks = state.status, {id: each.status for id, each in state.tasks.items()}
        apply_event(state, event, at)
        if state.status != run:
            run_changes[type(event)].add((run, state.status))
        for id, each in state.tasks.items():
            if tasks.get(id, each.status) != each.status:
                task_changes[type(event)].add((tasks[id], each.status))

    monkeypatch.setattr(steps, "apply_event", watching)
    for seed in range(60):
        simulate(seed)
    resets = task_changes.pop(e.TasksReset)
    assert all(allows(transitions.RESTART, *each) or allows(transitions.REOPEN, *each) for each in resets)
    for table, changes in ((transitions.TASK_TRANSITIONS, task_changes), (transitions.RUN_TRANSITIONS, run_changes)):
        assert len(changes) >= 3
        assert [(kind, each) for kind in changes for each in changes[kind] if not allows(table[kind], *each)] == []


def allows(rule, before, after):
    return before in rule.sources and after in rule.targets
