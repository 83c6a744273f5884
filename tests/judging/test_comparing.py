from chargehand import Cannot, Supervisor, Worker
from chargehand.store import Store
from chargehand.testing import ScriptedModel
from chargehand.trace.build import trace_of
from chargehand.trace.compare import compare
from chargehand.trace.differences import Difference
from tests.judging.kit import code, task


def compared(a="a", b="b"):
    with Store() as store:
        return compare(trace_of(store.open(a)), trace_of(store.open(b)))


def pairs(comparison):
    return {(each.a and each.a.id, each.b and each.b.id): each for each in comparison.tasks}


def team(value, **keywords):
    workers = [code("get", lambda task: value, **keywords), code("pass", lambda task: task.results or task.item)]
    return Supervisor("t", workers=workers)


def test_a_run_does_not_differ_from_its_repeat():
    for id in "ab":
        team({"x": 1}).run("Go", id=id, plan=[task("one", "get"), task("two", "pass", after=["one"])])
    found = compared()
    assert (found.goal, found.team, found.output, found.parting) == ((), (), (), None)
    assert [(each.matched_by, each.differences) for each in found.tasks] == [("id", ())] * 2
    assert (found.a.status, found.b.output, found.a.metrics.tasks) == ("succeeded", {"two": {"one": {"x": 1}}}, 2)


def test_runs_part_at_the_cause_and_not_at_what_is_listed_first():
    plan = [task("two", "pass", after=["one"]), task("one", "get")]
    team({"rows": [1, {"n": True}]}).run("Go", id="a", plan=plan)
    team({"rows": [1, {"n": 1}, 3]}, attempts=1).run("Go", id="b", plan=plan)
    found = compared()
    assert (found.parting.a, found.parting.b) == ("one", "one")
    assert pairs(found)["one", "one"].differences == (
        Difference("output.rows.1.n", "true", "1"),
        Difference("output.rows.2", None, "3"),
    )
    assert pairs(found)["two", "two"].differences
    assert found.team == (Difference("get: attempts", "3", "1"),)


def test_long_texts_are_shown_where_they_differ():
    for id in "ab":
        team("same " * 500 + f"then {id}").run("Go", id=id, plan=[task("one", "get")])
    [difference] = compared().output
    assert difference.a.startswith("...") and difference.a.endswith("same then a")
    assert difference.b.endswith("same then b")


def test_items_that_moved_are_followed_and_a_new_one_stands_alone():
    plan = [task("list", "get"), task("each", "pass", for_each="list")]
    echo = code("pass", lambda task: task.item.upper())
    for id, items in (("a", ["x", "y"]), ("b", ["new", "x", "y"])):
        Supervisor("t", workers=[code("get", lambda task, items=items: items), echo]).run("Go", id=id, plan=plan)
    found = compared()
    assert pairs(found)["each[0]", "each[1]"].matched_by == "packet"
    assert pairs(found)["each[1]", "each[2]"].differences == ()
    assert pairs(found)[None, "each[0]"].matched_by is None
    assert found.parting.a == "list"


def test_tasks_under_other_ids_are_matched_by_likeness_and_the_planner_is_blamed():
    def run(id, *tasks, model):
        script = {"Task: ": "Found it.", "": [{"tasks": list(tasks)}, "The answer."]}
        readers = [Worker(name, f"Reads {name}.") for name in ("reader", "other")]
        result = Supervisor("t", workers=readers, model=ScriptedModel(script, name=model)).run("Go", id=id)
        assert result.status == "succeeded", result.error

    run("a", task("p", "reader", "Find the budget of Project Heron"), task("q", "other", "Count cats"), model="one")
    run("b", task("r", "other", "List holidays"), task("s", "reader", "Find Project Heron's total budget"), model="two")
    found = compared()
    assert pairs(found)["p", "s"].matched_by == "likeness"
    assert [each.what for each in pairs(found)["p", "s"].differences] == ["objective"]
    assert {("q", None), (None, "r")} <= pairs(found).keys()
    assert (found.parting.a, found.parting.b) == ("@plan1", "@plan1")
    assert Difference("supervisor: models", "one", "two") in found.team
    assert found.a.usage.tokens == sum(each.a.usage.tokens for each in found.tasks if each.a) > 0


def test_a_failure_and_a_changed_function_are_named():
    def refuse(task):
        raise Cannot("The disk is full.")

    team(1).run("Go", id="a", plan=[task("one", "get")])
    Supervisor("t", workers=[code("get", refuse)]).run("Go", id="b", plan=[task("one", "get")])
    found = compared()
    assert (found.a.status, found.b.status) == ("succeeded", "failed")
    assert Difference("status", "succeeded", "failed") in found.tasks[0].differences
    assert [each.what for each in found.team] == ["get: function"]


def test_other_goals_come_before_all_else():
    team(1).run("Go", id="a", plan=[task("one", "get")], inputs={"year": 2025})
    team(2).run("Go", id="b", plan=[task("one", "get")], inputs={"year": 2026})
    found = compared()
    assert found.goal == (Difference("inputs.year", "2025", "2026"),)
    assert found.parting.a is None and "inputs" in found.parting.message


def test_a_task_that_only_the_second_plan_has_is_where_they_part():
    team(1).run("Go", id="a", plan=[task("one", "get"), task("sum", "pass", "Add", after=["one"])])
    plan = [task("one", "get"), task("more", "get", "Fetch extras"), task("sum", "pass", "Add", after=["one", "more"])]
    team(1).run("Go", id="b", plan=plan)
    assert (compared().parting.a, compared().parting.b) == (None, "more")
    assert (compared("b", "a").parting.a, compared("b", "a").parting.b) == ("more", None)


def test_runs_part_at_a_failure_and_not_at_the_review_that_it_caused():
    def flaky(fails):
        def work(task):
            if fails:
                raise Cannot("It is down.")

        return code("get", work)

    plan = [task("one", "get"), task("two", "get", "Fetch more")]
    for id, replies in (("a", [{"tasks": []}, "Nothing came."]), ("b", ["All came."])):
        Supervisor("t", workers=[flaky(id == "a")], model=ScriptedModel(replies)).run("Go", id=id, plan=plan)
    assert compared().parting.a == compared("b", "a").parting.b == "one"
