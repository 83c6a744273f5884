"""A `once` call that raised keeps the run from succeeding, whatever its model says, until a later call resolves it."""

import pytest

from chargehand import Runs, Supervisor, ToolError, tool
from chargehand.testing import ScriptedModel, call
from tests.agent import scripts
from tests.supervision.kit import agent, noting, statuses, task, team

ONE = [task("a", "agent")]


def refunding(down, error=ConnectionError):
    @tool(effect="once")
    async def refund(order: str) -> str:
        if order in down:
            down.remove(order)
            raise error("the bank is down")
        return "refunded"

    return refund


def test_the_result_names_the_call_and_nothing_builds_on_it_until_a_retry():
    model = ScriptedModel([call("refund", order="A7"), "Refunded."] * 2)
    supervisor = team(agent(model, refunding(["A7"])), noting([]))
    result = supervisor.run("Go", id="r", plan=[*ONE, task("tell", "note", after=["a"])])
    assert (result.status, statuses(result)) == ("failed", {"a": "failed", "tell": "skipped"})
    assert any("A7" in each and "the bank is down" in each for each in result.warnings)
    Runs().retry("r")
    result = supervisor.resume("r")
    assert (result.status, result.warnings) == ("succeeded", ())


def test_a_tool_error_is_only_an_answer():
    model = ScriptedModel([call("refund", order="A7"), "It can't be refunded."])
    assert team(agent(model, refunding(["A7"], ToolError))).run("Go", plan=ONE).status == "succeeded"


@pytest.mark.parametrize(
    ("orders", "down", "status"),
    [("aA", "a", "succeeded"), ("AA", "A", "succeeded"), ("AB", "B", "failed"), ("ABA", "AB", "failed")],
    ids=["corrected", "repeated", "earlier", "one of two"],
)
def test_what_resolves_a_call_that_raised(orders, down, status):
    model = ScriptedModel([*(call("refund", order=each) for each in orders), "Done."])
    supervisor = team(agent(model, refunding(list(down))))
    if (result := supervisor.run("Go", id="r", plan=ONE)).waiting:
        assert "the bank is down" in result.waiting[0].earlier[0].result
        Runs().approve("r")
        result = supervisor.resume("r")
    assert result.status == status


def test_a_model_cannot_plan_the_failure_away():
    model = ScriptedModel([call("refund", order="A7"), "Refunded."])
    boss = ScriptedModel(
        [scripts.plan(task("a", "agent"), task("n", "note")), scripts.plan(task("b", "note", replaces="a")), "Done."]
    )
    result = Supervisor("desk", workers=[agent(model, refunding(["A7"])), noting([])], model=boss).run("Go")
    assert (result.status, result.error.kind, statuses(result)["b"]) == ("partial", "once", "succeeded")


def test_a_person_can_give_the_output_of_the_task():
    supervisor = team(
        agent(ScriptedModel([call("refund", order="A7"), "Refunded."]), refunding(["A7"])), on_failure="ask"
    )
    supervisor.run("Go", id="r", plan=ONE)
    Runs().answer("r", value="Refunded by hand.")
    assert supervisor.resume("r").status == "succeeded"


@pytest.mark.parametrize("subscriber", [False, True])
def test_a_call_in_an_optional_or_a_subscribers_task_keeps_the_run_from_succeeding(subscriber):
    model, ran = ScriptedModel([call("refund", order="A7"), "Refunded."] * 2), []
    supervisor = team(agent(model, refunding(["A7"]), on=["run.succeeded"] * subscriber), noting(ran, trusted=True))
    plan = [task("n", "note"), *([] if subscriber else [task("a", "agent", optional=True)])]
    result = supervisor.run("Go", id="r", plan=plan)
    assert (result.status, result.error.kind) == ("partial", "once") and '"refund"' in result.error.message
    assert result.output["n"] == "n"
    Runs().retry("r")
    assert (supervisor.resume("r").status, ran, len(model.requests)) == ("succeeded", ["n"], 4)
