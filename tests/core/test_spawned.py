"""Subscribers and peers against the clock."""

import pytest

from chargehand.contracts import events as e
from chargehand.contracts.limits import Budget, ModelProfile, Rate
from chargehand.contracts.plans import Outcome
from tests.core.bench import Bench, function, model, subscribing, task, team


def test_an_askers_deadline_pauses_while_its_peer_works():
    bench = Bench(team(task("a")), w=function(timeout=10, peers=("x",)), x=function())
    bench.send(after=4)
    bench.want("a", "x")
    [helper] = bench.busy
    bench.send(after=100)
    bench.succeed(helper)
    bench.send(e.Heartbeat("a", bench.call("a").call))
    assert bench.core.wake_at == bench.now + 6


def test_the_runs_seconds_end_a_subscriber_and_not_the_runs_success():
    bench = Bench(team(task("a")), Budget(seconds=5), settings=subscribing("s"), w=function(), s=function())
    bench.succeed("a")
    bench.send(after=5)
    assert (bench.state.status, bench.state.tasks["@s:1"].failure.kind) == ("succeeded", "budget")


def test_a_subscriber_leaves_a_limited_model_to_the_plan_and_holds_no_slot_meanwhile():
    profiles = {"m": ModelProfile(provider="p", concurrency=1)}
    bench = Bench(team(task("a"), task("b")), profiles=profiles, settings=subscribing("s"), w=function(), s=model())
    bench.succeed("a")
    bench.brief("@s:1")
    assert (bench.busy, bench.state.running) == (["b"], 1)
    bench.succeed("b")
    bench.reply("@s:1", outcome=Outcome("done"))
    assert bench.state.tasks["@s:1"].status == "succeeded"


def test_the_plan_does_not_queue_for_a_rate_behind_a_subscribers_task():
    plan = team(task("a"), task("b", "x"), task("c", after=("b",)), concurrency=2)
    bench = Bench(plan, settings=subscribing("w"), w=function(rate=Rate(1)), x=function())
    bench.succeed("a")
    bench.succeed("b")
    bench.send(after=1)
    assert bench.busy == ["c"]


@pytest.mark.parametrize("named", [("@s:1",), ()])
def test_a_subscriber_is_not_retried_beside_a_rollback_that_would_miss_its_work(named):
    bench = Bench(team(task("a")), settings=subscribing("s"), w=function(undo=True), s=function(undo=True))
    bench.succeed("a")
    bench.succeed("@s:1")
    bench.send(e.RollbackRequested())
    bench.undo("@s:1")
    bench.fail("a")
    bench.send(e.RetryRequested(named))
    assert (bench.busy, bench.asking) == ([], ["undo_failed"])
    assert ["a rollback was under way" in warning for warning in bench.state.warnings] == [True]
    bench.answer()
    bench.undo("a")
    bench.send(e.RetryRequested(("@s:1",)))
    assert bench.busy == ["@s:1"]
