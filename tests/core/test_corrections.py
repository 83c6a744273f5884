"""A function with a model inside is sent back an output of the wrong shape."""

from chargehand.contracts import events as e
from tests.core.bench import Bench, function, task, team


def test_only_a_function_that_corrects_is_tried_again():
    workers = {"w": function(attempts=2), "x": function(attempts=2, corrects=True)}
    bench = Bench(team(task("plain"), task("agent", "x")), **workers)
    bench.fail("plain", "invalid_output")
    bench.fail("agent", "invalid_output")
    assert bench.busy == ["agent"]
    bench.fail("agent", "invalid_output")
    assert bench.state.status == "failed"


def test_what_was_wrong_is_still_told_after_a_crash():
    bench = Bench(team(task("a")), w=function(attempts=2, corrects=True))
    bench.fail("a", "invalid_output")
    bench.send(e.RunResumed())
    assert (bench.call("a").job.attempt, bench.call("a").job.feedback.kind) == (3, "invalid_output")
