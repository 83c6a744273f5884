"""Budgets, providers and breakers hold calls back, and let them go again."""

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.contracts.limits import Breaker, Budget, ModelProfile
from chargehand.contracts.policies import ToolPolicy
from chargehand.core.recovery.retry import MAX_ADJUSTMENTS
from tests.core.bench import FILES, Bench, function, model, task, team


def test_no_call_starts_once_a_time_budget_is_used_up():
    bench = Bench(team(task("a", spread=FILES, budget=Budget(seconds=5)), concurrency=1), w=function(effect="once"))
    bench.expand("a", 2)
    bench.send(e.Heartbeat("a[0]", bench.call("a[0]").call))
    bench.send(after=5)
    assert (len(bench.made(c.CallFunction)), bench.state.tasks["a[1]"].failure.kind) == (1, "budget")


def test_the_runs_time_budget_holds_after_a_retry_during_a_rollback():
    rules = team(task("a"), task("b"), on_failure="rollback")
    bench = Bench(rules, Budget(seconds=5), w=function(undo=True))
    bench.succeed("a")
    bench.fail("b")
    bench.send(after=10)
    bench.send(e.CompensationReturned("a", bench.call("a").call), e.RetryRequested())
    assert (bench.busy, [reason.kind for reason in bench.state.reasons]) == ([], ["budget"])


def test_a_reply_that_the_budget_cut_short_is_not_sent_back():
    bench = Bench(team(task("a")), Budget(tokens=1000), w=model())
    bench.reply("a", failure=Failure("truncated", "Cut."))
    bench.send(e.RunResumed(budget=Budget(tokens=10_000)))
    first, second = bench.made(c.CallModel)
    assert second.transcript == first.transcript
    assert second.max_output_tokens > first.max_output_tokens


def test_a_429_uses_no_attempt_after_many_adjustments():
    bench = Bench(team(task("a")), w=model(attempts=1))
    bench.brief("a")
    for _ in range(MAX_ADJUSTMENTS):
        bench.fail("a", "adjusted")
    bench.fail("a", "rate_limit", retry_after=0)
    assert bench.busy == ["a"]


def test_a_task_falls_back_when_the_wait_that_it_shares_turns_into_a_lack_of_quota():
    profiles = {"m": ModelProfile(provider="p"), "spare": ModelProfile(provider="q")}
    rules = team(task("a"), task("b", "flexible"), task("c"))
    bench = Bench(rules, profiles=profiles, w=model(), flexible=model(models=("m", "spare")))
    for id in "abc":
        bench.brief(id)
    bench.fail("a", "rate_limit", retry_after=60)
    bench.fail("b", "rate_limit", retry_after=60)
    bench.fail("c", "quota")
    assert bench.call("b").model == "spare"


def test_a_probe_that_gives_no_verdict_makes_way_for_another():
    tools = {"look": ToolPolicy(effect="read", breaker=Breaker(1, 5))}
    bench = Bench(team(task("a"), task("b")), w=model(tools=tools))
    bench.use("a", "look", "1", "raised")
    bench.send(after=10)
    bench.use("a", "look", "2", "refused")
    bench.use("b", "look", "3")
    assert bench.state.breakers["tool:look"].state == "closed"
