"""Work grows in step with the number of tasks. It is counted in lines run and bytes hashed, which never vary."""

import sys

import pytest

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts import plans
from chargehand.contracts.limits import Breaker, ModelProfile, Rate
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import ProviderLimits, WorkerPolicy
from tests.core.bench import FILES, Bench, follows, function, model, pool, subscribing, task, team

FAN = task("a", spread=FILES)
BAD = task("bad", spread=FILES)
LAZY = {"max_queued": 1}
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
    "routing by load": lambda: Bench(pool(FAN), w=function(concurrency=1), x=function(concurrency=2)),
    "routers": lambda: Bench(pool(FAN, routes_tasks=True), w=function(effect="once"), x=function(effect="once")),
    "routing by rate": lambda: Bench(pool(FAN), w=function(concurrency=1), x=function(rate=Rate(1))),
    "routing round breakers": lambda: Bench(pool(BAD), w=function(breaker=Breaker(1, 1)), x=function(concurrency=1)),
    "a worker with a limit": lambda: Bench(
        team(FAN, task("b", "x", spread=FILES)), w=function(concurrency=1), x=function()
    ),
    "people with a limit": lambda: Bench(team(FAN), w=WorkerPolicy(kind="person", concurrency=2)),
    "batches": lambda: Bench(team(FAN, follows("b", "a"), concurrency=2), w=function(batch=4)),
    "routed batches": lambda: Bench(pool(FAN, concurrency=2), w=function(batch=4), x=function(batch=3)),
    "batches that split": lambda: Bench(team(BAD, concurrency=2), w=function(batch=4)),
    "a warm-up and a provider's limit": lambda: Bench(
        team(FAN, concurrency=1000), settings={"providers": {"p": ProviderLimits(concurrency=4)}}, w=model()
    ),
    "a subscriber": lambda: Bench(team(FAN), settings=subscribing("s"), w=function(), s=function(batch=3)),
    "a subscriber that waits for the answer": lambda: Bench(
        team(FAN, follows("b", "a")),
        profiles={"m": ModelProfile(provider="p", concurrency=1)},
        settings=subscribing("s"),
        w=function(),
        s=model(),
    ),
    "a peer": lambda: Bench(team(FAN), w=function(peers=("x",)), x=function(concurrency=1, effect="once")),
    "a lazy chain": lambda: Bench(
        team(FAN, follows("b", "a"), follows("c", "b"), concurrency=2), settings=LAZY, w=function()
    ),
    "a lazy fan of people": lambda: Bench(team(FAN, concurrency=2), settings=LAZY, w=WorkerPolicy(kind="person")),
    "lazy fans in a lazy fan": lambda: Bench(
        team(task("t", "inner", spread=FILES), concurrency=1),
        settings=LAZY,
        inner=team(task("few", spread=FILES)),
        w=function(),
    ),
}


def finish(bench, items):
    while not bench.state.ended:
        call = next(iter(bench.live.values()), None)
        if call is None and bench.state.requests:
            bench.send(e.RequestAnswered(next(reversed(bench.state.requests)), True))
        elif call is None:
            bench.send(after=bench.core.wake_at - bench.now)
        elif isinstance(call, c.Expand):
            bench.expand(call.job.task, 3 if "few" in call.job.task else items)
        elif isinstance(call, c.Route):
            bench.shortlist(call.job.task, *call.workers)
        elif isinstance(call, c.BuildPrompt):
            bench.brief(call.job.task, "shared")
        elif isinstance(call, c.CallModel):
            bench.reply(call.job.task, outcome=Outcome("done"))
        elif bench.state.policy.workers[call.job.worker].peers and not call.job.replies:
            bench.want(call.job.task, "x")
        elif isinstance(call, c.Compensate):
            bench.undo(call.job.task)
        else:
            (bench.fail if "bad" in call.job.task else bench.succeed)(call.job.task)


def work(shape, items, patch):
    done, sha256, tracer = 0, plans.sha256, sys.gettrace()

    def line(*_):
        nonlocal done
        done += 1
        return line

    def hashing(data):
        nonlocal done
        done += len(data)
        return sha256(data)

    with patch.context() as inside:
        inside.setattr(plans, "sha256", hashing)
        inside.setattr(Bench, "CHECKS_INVARIANTS", False)  # They recount every task after every step.
        sys.settrace(line)
        try:
            finish(SHAPES[shape](), items)
        finally:
            sys.settrace(tracer)
    return done


@pytest.mark.parametrize("shape", SHAPES)
def test_an_item_costs_the_same_however_many_there_are(shape, monkeypatch):
    assert work(shape, 240, monkeypatch) < 4.3 * work(shape, 60, monkeypatch)
