"""Each invariant check passes on a sound state, and fails on a state that is damaged in the way that it looks for."""

import pytest

from chargehand.contracts.plans import FanOutSpec
from chargehand.core import invariants
from chargehand.core.invariants import InvariantError
from tests.core.bench import Bench, follows, function, model, task, team


def under_way():
    """`done` has ended, `think` has a model call in flight, and `later` waits for it."""
    plan = team(task("done"), task("think", "thinker"), task("later", after=("think",)))
    bench = Bench(plan, w=function(), thinker=model())
    bench.succeed("done")
    bench.brief("think")
    return bench.state


def succeeded():
    bench = Bench(team(task("each", spread=FanOutSpec("files")), follows("then", "each")), w=function())
    bench.expand("each", 2)
    for id in ("each[0]", "each[1]", "then[0]", "then[1]"):
        bench.succeed(id)
    assert bench.state.status == "succeeded"
    return bench.state


def failed():
    bench = Bench(team(task("a")), w=function())
    bench.fail("a")
    assert bench.state.status == "failed"
    return bench.state


def drop_an_item(state):
    del state.tasks[state.tasks["then"].children.pop()]


DAMAGE = [
    ("ended but busy", under_way, lambda state: setattr(state.tasks["done"], "calls", (1,))),
    ("succeeded with items left", succeeded, lambda state: setattr(state.tasks["each"].fan, "later", 1)),
    ("without a slot", under_way, lambda state: setattr(state.tasks["think"], "status", "waiting")),
    ("without a slot", under_way, lambda state: setattr(state.tasks["later"].assignment, "batch_id", 1)),
    ("open children", under_way, lambda state: setattr(state.root, "open", 1)),
    ("open subscribers", under_way, lambda state: setattr(state.background, "open", 1)),
    ("table: slots are miscounted", under_way, lambda state: setattr(state.root, "running", 0)),
    ("subscribers' slots", under_way, lambda state: setattr(state.background, "running", 1)),
    ("workers' load", under_way, lambda state: state.load.update(w=1)),
    ("calls belong to no task", under_way, lambda state: setattr(state.tasks["think"], "calls", ())),
    ("requests belong to no task", under_way, lambda state: state.requests.update(r1=None)),
    ("tasks have no parent", under_way, lambda state: state.root.children.remove("done")),
    ("background tasks", under_way, lambda state: setattr(state.background, "size", 1)),
    ("items to come", under_way, lambda state: setattr(state, "later", 1)),
    ("tokens reserved", under_way, lambda state: setattr(state.root.account, "held_tokens", 0)),
    ("calls by model", under_way, lambda state: state.in_flight_by_model.clear()),
    ("calls by provider", under_way, lambda state: state.in_flight_by_provider.clear()),
    ("work left open", under_way, lambda state: setattr(state, "status", "partial")),
    ("status is failed", succeeded, lambda state: setattr(state, "status", "failed")),
    ("status is partial", failed, lambda state: setattr(state, "status", "partial")),
    ("succeeded without", succeeded, lambda state: setattr(state.tasks["then[1]"], "status", "failed")),
    ("what was undone", succeeded, lambda state: setattr(state.tasks["each[0]"].end, "rolled_back", True)),
    ("left out some items", succeeded, drop_an_item),
]


@pytest.mark.parametrize(("message", "make", "damage"), DAMAGE, ids=[message for message, _, _ in DAMAGE])
def test_damage_is_noticed(message, make, damage):
    invariants.check(state := make())
    damage(state)
    with pytest.raises(InvariantError, match=message):
        invariants.check(state)
