"""The table of failure kinds has every kind, and a journal can hold any other."""

from typing import get_args

import msgspec

from chargehand.contracts.errors import FAILURES, NOT_WORKERS_FAULT, Failure, FailureKind, kinds_blamed_on, rule_for
from chargehand.contracts.messages import ModelErrorKind
from tests.core.bench import Bench, function, task, team


def test_every_kind_has_one_row():
    assert sorted(FAILURES) == sorted(get_args(FailureKind))
    assert set(get_args(ModelErrorKind)) <= set(FAILURES)


def test_a_kind_that_a_users_model_made_up_is_read_back_and_goes_to_the_fallbacks():
    failure = msgspec.json.decode(b'{"kind": "sunspots", "message": "Too many."}', type=Failure)
    assert rule_for(failure).recovery == "fallback"
    bench = Bench(team(task("a")), w=function(attempts=3, fallback=("x",)), x=function())
    bench.fail("a", "sunspots")
    assert bench.call("a").job.worker == "x"


def test_only_a_workers_own_failures_lower_its_score():
    assert NOT_WORKERS_FAULT.isdisjoint(kinds_blamed_on("worker", "code"))
    bench = Bench(team(task("a"), task("b")), w=function())
    bench.fail("a", "budget")
    assert bench.state.tallies["w"].attempts == 0
    bench.fail("b", "error")
    assert bench.state.tallies["w"].attempts == 1
