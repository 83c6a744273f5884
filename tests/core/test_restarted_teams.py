"""What a nested team did before a restart still counts after it."""

from msgspec.structs import replace

from chargehand.contracts import commands as c
from chargehand.contracts.policies import TeamPolicy, ToolPolicy, WorkerPolicy
from tests.core.bench import Bench, function, model, task, team

PAYING = task("pay")


def restarted(doer, *, act=lambda bench: bench.succeed("a/pay", "receipt"), first=PAYING):
    """Team "a" has planned and paid, and "b" has made it start again."""
    inner = WorkerPolicy(kind="team", models=("m",), team=TeamPolicy(capabilities={"skill": ("w", "x")}))
    root = team(task("a", "inner"), task("b", "flaky"), strategy="one_for_all")
    bench = Bench(root, inner=inner, w=doer, x=function(), y=function(), flaky=function(attempts=2))
    bench.propose("a/@plan1", first)
    act(bench)
    bench.fail("b")
    bench.succeed("b")
    return bench


def test_the_same_work_under_a_new_id_gets_the_recorded_outcome():
    bench = restarted(function(effect="once"))
    bench.propose("a/@plan1", replace(PAYING, id="again"))
    assert bench.state.tasks["a/again"].outcome.output == "receipt"
    assert [call.job.task for call in bench.made(c.CallFunction) if call.job.worker == "w"] == ["a/pay"]


def test_other_work_for_the_once_worker_needs_approval():
    bench = restarted(function(effect="once"))
    bench.propose("a/@plan1", task("reworded"))
    assert (bench.busy, bench.asking) == ([], ["approval"])
    bench.answer()
    assert bench.busy == ["a/reworded"]


def test_a_peer_of_the_once_worker_needs_approval_and_another_worker_does_not():
    bench = restarted(function(effect="once"))
    bench.propose("a/@plan1", task("pay", "x"), task("tell", "y"))
    assert (bench.busy, bench.asking) == (["a/tell"], ["approval"])


def test_a_once_tool_is_not_called_again_by_a_task_of_the_new_plan():
    bench = restarted(model(tools={"charge": ToolPolicy()}), act=lambda bench: bench.use("a/pay", "charge"))
    bench.propose("a/@plan1", task("reworded"))
    bench.use("a/reworded", "charge")
    assert bench.asking == []
    bench.use("a/reworded", "charge", "other")
    assert (len(bench.made(c.CallTool)), bench.asking) == (1, ["approval"])


def test_a_team_that_had_no_effect_plans_anew_with_no_question():
    bench = restarted(function(effect="once"), first=task("pay", "y"))
    bench.propose("a/@plan1", task("one"), task("two"))
    assert (bench.busy, bench.asking) == (["a/one", "a/two"], [])


def test_a_written_plan_goes_on_to_its_next_once_task_with_no_question():
    inner = team(task("one"), task("wait", "x"), task("two", after=("wait",)))
    root = team(task("a", "inner"), task("b", "flaky"), strategy="one_for_all")
    bench = Bench(root, inner=inner, w=function(effect="once"), x=function(), flaky=function(attempts=2))
    bench.succeed("a/one")
    bench.fail("b")
    bench.succeed("a/wait")
    assert (bench.busy, bench.asking) == (["a/two", "b"], [])


def cut_short(*specs, **rules):
    """Team "a" has booked and not finished when "b" fails."""
    inner = team(task("book"), task("rest", "x"), on_failure="rollback")
    root = team(*specs, task("b", "flaky"), strategy="one_for_all", **rules)
    return Bench(root, inner=inner, other=inner, w=function(undo=True), x=function(), flaky=function(attempts=2))


def test_a_team_that_cannot_be_routed_again_undoes_what_it_did():
    bench = cut_short(
        task("a", "inner", capability="skill"), capabilities={"skill": ("inner", "other")}, routes_tasks=True
    )
    bench.shortlist("a", "inner")
    bench.succeed("a/book")
    bench.fail("b")
    bench.succeed("b")
    bench.fail("a", "routing")
    bench.undo("a/book")
    assert (bench.state.tasks["a"].status, bench.state.tasks["a"].failure.kind) == ("failed", "routing")
    assert bench.state.ended and [compensation.status for compensation in bench.state.compensations] == ["undone"]


def test_a_team_that_is_skipped_after_a_restart_has_what_it_did_undone():
    bench = cut_short(task("first", "x"), task("a", "inner", after=("first",)))
    bench.succeed("first")
    bench.succeed("a/book")
    bench.fail("b")
    bench.succeed("b")
    bench.fail("first")
    bench.undo("a/book")
    assert bench.state.tasks["a"].status == "skipped"
    assert bench.state.ended and [compensation.status for compensation in bench.state.compensations] == ["undone"]
