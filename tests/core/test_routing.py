"""A task that names a capability goes to the worker that can best take it, and a `once` effect is never repeated."""

import pytest
from msgspec.structs import replace

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.limits import Breaker, Rate
from chargehand.contracts.plans import Proposal
from chargehand.contracts.policies import ANY, TeamPolicy, WorkerPolicy
from tests.core.bench import FILES, Bench, function, model, pool, task, team

FAN = task("a", spread=FILES)


def test_a_worker_whose_rate_allows_it_again_takes_tasks_that_wait_for_a_full_one():
    bench = Bench(pool(FAN), w=function(concurrency=1), x=function(rate=Rate(1, 5)))
    bench.expand("a", 4)
    assert bench.assigned == {"a[0]": "w", "a[1]": "x"}
    bench.send(after=bench.core.wake_at - bench.now)
    assert (bench.now, bench.assigned) == (5, {"a[0]": "w", "a[1]": "x", "a[2]": "x"})


def test_a_worker_whose_breaker_closes_gets_its_share_again():
    bench = Bench(pool(FAN, max_hops=0), w=function(concurrency=1), x=function(concurrency=2, breaker=Breaker(1, 5)))
    bench.expand("a", 9)
    bench.fail("a[1]")
    bench.fail("a[2]")
    assert bench.assigned == {"a[0]": "w"}
    bench.send(after=5)
    bench.succeed("a[3]")
    assert bench.assigned == {"a[0]": "w", "a[4]": "x", "a[5]": "x"}


def test_a_task_waits_for_the_worker_that_its_routers_prefer():
    bench = Bench(pool(task("a"), task("b"), routes_tasks=True), w=function(), x=function(concurrency=1))
    for id in "ab":
        bench.shortlist(id, "x", "w", tied=1)
    assert bench.assigned == {"a": "x"}


@pytest.mark.parametrize(("hops", "tried"), [(0, ["w"]), (1, ["w", "x"]), (3, ["w", "x", "y"])])
def test_a_failed_task_tries_each_of_the_others_once(hops, tried):
    bench = Bench(pool(task("a"), able=("w", "x", "y"), max_hops=hops), w=function(), x=function(), y=function())
    while bench.live:
        bench.fail("a")
    assert [call.job.worker for call in bench.calls] == tried


def test_a_peer_does_not_follow_the_fallback_of_a_once_worker():
    bench = Bench(pool(task("a")), w=function(effect="once", fallback=("spare",)), x=function(), spare=function())
    bench.fail("a")
    bench.fail("a")
    assert ([call.job.worker for call in bench.calls], bench.state.status) == (["w", "spare"], "failed")


@pytest.mark.parametrize("peer", [function(), model(), WorkerPolicy(kind="person"), team(task("t", "w"))])
def test_routers_that_change_their_mind_need_a_persons_approval(peer):
    bench = Bench(pool(task("a"), routes_tasks=True), w=function(effect="once"), x=peer)
    bench.shortlist("a", "w")
    bench.succeed("a")
    bench.send(e.RunForked("earlier", "a"))
    bench.shortlist("a", "x")
    assert (bench.busy, bench.asking) == ([], ["approval"])
    bench.answer()
    assert bench.busy or bench.asking == ["task"]


def test_a_task_stays_with_the_team_in_which_it_had_an_effect():
    inner = team(task("pay", "once"))
    bench = Bench(pool(task("a"), routes_tasks=True), w=function(), x=inner, once=function(effect="once"))
    bench.shortlist("a", "x")
    bench.succeed("a/pay")
    bench.send(e.RunForked("earlier", "a"))
    bench.shortlist("a", "w", "x")
    assert (len(bench.made(c.CallFunction)), bench.state.status) == (1, "succeeded")


def test_a_review_needs_a_persons_approval_to_name_a_peer():
    bench = Bench(pool(task("a"), models=("m",)), w=function(effect="once"), x=function())
    bench.fail("a")
    bench.propose("@review1", replace(task("again", "x"), replaces="a"))
    assert (bench.busy, bench.asking) == ([], ["approval"])
    bench.answer(approved=False)
    assert bench.state.tasks["again"].failure.kind == "denied"


def test_a_reviews_goal_needs_a_persons_approval_to_be_routed_past_a_once_worker():
    rules = TeamPolicy(capabilities={ANY: ("w", "x")}, routes_goal=True)
    inner = WorkerPolicy(kind="team", team=rules)
    bench = Bench(team(task("a", "inner"), models=("m",)), inner=inner, w=function(effect="once"), x=function())

    def route(id, worker):
        plan = Proposal((task("goal", worker, capability=ANY),))
        bench.send(e.WorkersShortlisted(id, bench.call(id).call, (worker,), 1, proposal=plan))

    route("a", "w")
    bench.fail("a/goal")
    bench.propose("@review1", task("again", "inner", replaces="a"))
    route("again", "x")
    assert (bench.busy, bench.asking) == ([], ["approval"])
