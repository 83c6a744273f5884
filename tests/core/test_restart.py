"""Retries, forks and restarts rerun what they must, and no more."""

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.limits import Budget
from chargehand.contracts.plans import Outcome
from tests.core.bench import FILES, Bench, follows, function, model, task, team


def test_a_retry_withdraws_the_question_about_the_failure():
    bench = Bench(team(task("a"), on_failure="ask"), w=function())
    bench.fail("a")
    bench.send(e.RetryRequested())
    bench.succeed("a")
    assert (bench.state.status, bench.asking) == ("succeeded", [])


def test_a_restarted_team_asks_again_about_a_new_failure():
    rules = team(task("t", "inner"), task("b", attempts=2), strategy="one_for_all")
    bench = Bench(rules, inner=team(task("a"), on_failure="ask"), w=function())
    bench.fail("t/a")
    bench.answer(given=Outcome("by hand"))
    bench.fail("b")
    bench.fail("t/a")
    assert bench.asking == ["failure"]


def test_a_fan_follows_the_list_that_a_person_gave_for_a_failed_fan():
    bench = Bench(team(task("a", spread=FILES), follows("b", "a"), on_failure="ask"), w=function())
    bench.fail("a", "for_each")
    bench.answer(given=Outcome("[1,2]"))
    assert bench.call("b").job.results == {"a": "[1,2]"}
    bench.expand("b", 2)
    assert bench.busy == ["b[0]", "b[1]"]


def test_a_retry_of_one_item_reruns_only_the_items_that_follow_it():
    bench = Bench(team(task("a", spread=FILES), follows("b", "a")), w=function())
    bench.expand("a", 2)
    bench.succeed("a[0]")
    bench.succeed("b[0]")
    bench.fail("a[1]")
    before = len(bench.calls)
    bench.send(e.RetryRequested())
    bench.succeed("a[1]")
    bench.succeed("b[1]")
    assert (bench.state.status, len(bench.calls) - before) == ("succeeded", 2)


def replaced_fan():
    bench = Bench(team(task("a", spread=FILES), models=("m",)), w=function())
    bench.expand("a", 2)
    bench.succeed("a[0]")
    bench.fail("a[1]")
    bench.propose("@review1", task("b", replaces="a"))
    bench.succeed("b")
    return bench


def test_the_answer_leaves_out_the_items_of_a_replaced_fan():
    assert [part.task for part in replaced_fan().call("@answer2").job.parts] == ["b"]


def test_a_retry_leaves_the_items_of_a_replaced_fan_alone():
    bench = replaced_fan()
    bench.send(e.RetryRequested(("a[1]",)))
    assert bench.busy == ["@answer2"]


def test_a_fork_from_a_replaced_task_starts_at_its_replacement():
    bench = replaced_fan()
    bench.send(e.RunForked("earlier", "a"))
    assert bench.busy == ["b"]


def test_a_retry_during_a_review_puts_the_review_off():
    bench = Bench(team(task("a"), models=("m",), max_replans=1), w=function())
    bench.fail("a")
    bench.send(e.RetryRequested())
    assert bench.busy == ["a"]
    bench.fail("a")
    assert bench.busy == ["@review2"]


def test_a_transcript_is_not_kept_once_what_it_rests_on_is_rerun():
    bench = Bench(team(task("a"), task("b", "writer", after=("a",))), w=function(), writer=model())
    bench.succeed("a", "old")
    bench.brief("b")
    bench.fail("b", "unavailable", retry_after=5)
    bench.send(e.RunForked("earlier", "a"))
    bench.succeed("a", "new")
    bench.send(after=10)
    assert [brief.job.results for brief in bench.made(c.BuildPrompt)] == [{"a": "old"}, {"a": "new"}]


def test_restarts_end_although_items_are_reassigned():
    rules = team(task("a", spread=FILES), task("b", spread=FILES), strategy="one_for_all")
    bench = Bench(rules, w=function(fallback=("other",)), other=function())
    while bench.live:
        assert len(bench.calls) < 100
        call = min(bench.live.values(), key=lambda call: call.job.worker != "w")
        if isinstance(call, c.Expand):
            bench.expand(call.job.task, 1)
        else:
            bench.fail(call.job.task)
    assert bench.state.status == "failed"


def test_a_restart_does_not_renew_an_items_budget():
    rules = team(task("a", "writer", spread=FILES), task("b", attempts=2), strategy="one_for_all")
    bench = Bench(rules, w=function(), writer=model(budget=Budget(calls=1)))
    bench.expand("a", 1)
    bench.brief("a[0]")
    bench.fail("b")
    bench.expand("a", 1)
    bench.brief("a[0]")
    assert (len(bench.made(c.CallModel)), bench.state.tasks["a[0]"].failure.kind) == (1, "budget")


def test_a_retry_renews_the_tasks_budget_and_not_the_runs():
    bench = Bench(team(task("a", budget=Budget(calls=1))), w=model())
    bench.use("a", "unknown")
    assert bench.state.status == "failed"
    bench.send(e.RetryRequested())
    bench.reply("a", outcome=Outcome("done"))
    assert (bench.state.status, bench.state.root.account.calls) == ("succeeded", 2)
