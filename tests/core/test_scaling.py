"""Work grows in step with the number of tasks. It is counted in lines run and bytes hashed, which never vary."""

import sys

import pytest

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts import values
from chargehand.contracts.limits import Breaker, Rate
from chargehand.contracts.policies import WorkerPolicy
from tests.core.bench import FILES, Bench, follows, function, task, team

FAN = task("a", spread=FILES)
SHAPES = {
    "a chain of fans": lambda: Bench(team(FAN, follows("b", "a"), follows("c", "b")), w=function()),
    "a fan that fails": lambda: Bench(team(task("bad", spread=FILES), follows("b", "bad")), w=function(attempts=2)),
    "a worker with a rate": lambda: Bench(team(FAN), w=function(rate=Rate(2))),
    "a worker with a breaker": lambda: Bench(
        team(task("bad", spread=FILES)), w=function(attempts=2, breaker=Breaker(1, 0))
    ),
    "people": lambda: Bench(team(FAN), w=WorkerPolicy(kind="person")),
    "a once fan after a fan": lambda: Bench(
        team(FAN, task("b", spread=FILES, after=("a",))), w=function(effect="once")
    ),
    "teams that roll back": lambda: Bench(
        team(task("t", "inner", spread=FILES)),
        inner=team(task("a"), task("bad", after=("a",)), on_failure="rollback", concurrency=1),
        w=function(undo=True),
    ),
}


def finish(bench, items):
    while not bench.state.ended:
        call = next(iter(bench.live.values()), None)
        if call is None and bench.state.requests:
            bench.send(e.Answered(next(reversed(bench.state.requests)), True))
        elif call is None:
            bench.send(after=bench.core.wake_at - bench.now)
        elif isinstance(call, c.Expand):
            bench.expand(call.job.task, items)
        elif isinstance(call, c.Undo):
            bench.undo(call.job.task)
        else:
            (bench.fail if "bad" in call.job.task else bench.succeed)(call.job.task)


def work(shape, items, patch):
    done, sha256, tracer = 0, values.sha256, sys.gettrace()

    def line(*_):
        nonlocal done
        done += 1
        return line

    def hashing(data):
        nonlocal done
        done += len(data)
        return sha256(data)

    with patch.context() as inside:
        inside.setattr(values, "sha256", hashing)
        sys.settrace(line)
        try:
            finish(SHAPES[shape](), items)
        finally:
            sys.settrace(tracer)
    return done


@pytest.mark.parametrize("shape", SHAPES)
def test_an_item_costs_the_same_however_many_there_are(shape, monkeypatch):
    assert work(shape, 240, monkeypatch) < 4.3 * work(shape, 60, monkeypatch)
