"""What happens once, and what is undone."""

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.limits import Breaker
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import ToolPolicy
from tests.core.bench import FILES, Bench, function, model, task, team


def test_a_tool_does_not_repeat_what_its_fallback_did():
    tools = {"pay": ToolPolicy(fallback="pay>spare", breaker=Breaker(1, 5)), "pay>spare": ToolPolicy()}
    bench = Bench(team(task("a")), w=model(tools=tools))
    bench.use("a", "pay", "other", "raised")
    bench.use("a", "pay")
    assert bench.call("a").transcript[-1].text == "[From spare, as pay is failing.]\n"
    bench.send(after=10)
    bench.use("a", "pay")
    assert [call.tool for call in bench.made(c.CallTool) if call.arguments == "x"] == ["pay>spare"]


def test_a_once_worker_in_doubt_is_not_handed_to_its_fallback():
    bench = Bench(team(task("a")), w=function(effect="once", fallback=("other",)), other=function())
    bench.fail("a", "error", unknown=True)
    assert (bench.busy, bench.asking) == ([], ["unknown_outcome"])


def test_an_idempotent_call_that_was_made_twice_is_undone_once():
    bench = Bench(team(task("a")), w=model(tools={"book": ToolPolicy(effect="idempotent", undo=True)}))
    bench.use("a", "book")
    bench.use("a", "book")
    bench.send(e.RollbackRequested())
    bench.undo("a")
    assert (bench.state.status, len(bench.made(c.Compensate))) == ("cancelled", 1)


def test_a_retry_of_one_task_also_redoes_what_was_rolled_back():
    bench = Bench(team(task("a"), task("b"), on_failure="rollback"), w=function(undo=True))
    bench.succeed("a")
    bench.fail("b")
    bench.undo("a")
    bench.send(e.RetryRequested(("b",)))
    assert bench.busy == ["a", "b"]


def test_what_was_undone_is_not_served_as_a_last_good_result():
    worker = function(undo=True, breaker=Breaker(1, 60, last_good=True))
    bench = Bench(team(task("a"), task("b"), on_failure="rollback"), w=worker)
    bench.succeed("a")
    bench.fail("b")
    bench.undo("a")
    bench.send(e.RetryRequested())
    assert bench.state.tasks["a"].status == "pending"


def test_a_rollback_is_not_lost_while_a_nested_team_compensates():
    inner = team(task("a"), task("b"), on_failure="rollback")
    bench = Bench(team(task("t", "inner"), task("c")), inner=inner, w=function(undo=True))
    bench.succeed("c")
    bench.succeed("t/a")
    bench.fail("t/b")
    bench.send(e.RollbackRequested())
    bench.answer()
    bench.undo("t/a")
    bench.undo("c")
    assert bench.state.status == "cancelled"


def test_neither_a_second_rollback_nor_a_retry_cuts_off_a_compensation():
    bench = Bench(team(task("a"), task("b")), w=function(undo=True))
    bench.succeed("a")
    bench.send(e.RollbackRequested())
    bench.send(e.RollbackRequested(), e.RetryRequested())
    assert list(bench.live.values()) == bench.made(c.Compensate)
    assert ["retry was not made" in warning for warning in bench.state.warnings] == [True]


def test_a_once_call_that_returns_as_the_rollback_arrives_is_undone():
    bench = Bench(team(task("a")), w=function(effect="once", undo=True))
    bench.send(e.FunctionReturned("a", bench.call("a").call, Outcome("paid")), e.RollbackRequested())
    assert [undo.result for undo in bench.made(c.Compensate)] == ["paid"]


def test_the_items_of_a_reviews_fan_need_no_approval_for_each_others_calls():
    bench = Bench(team(task("a"), models=("m",)), w=function(), payer=function(effect="once"))
    bench.fail("a")
    bench.propose("@review1", task("b", "payer", spread=FILES, replaces="a"))
    bench.expand("b", 2)
    assert (bench.busy, bench.asking) == (["b[0]", "b[1]"], [])


def test_a_reviews_task_needs_approval_for_a_once_worker_that_has_run():
    bench = Bench(team(task("a"), models=("m",)), w=function(effect="once"))
    bench.fail("a")
    bench.propose("@review1", task("b", replaces="a"))
    assert (bench.busy, bench.asking) == ([], ["approval"])
