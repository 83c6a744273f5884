import pytest

from chargehand import Supervisor, Worker, tool, worker
from chargehand.testing import ScriptedModel, call
from tests.agent.scripts import PLAN, plan, said, task, team

LONG = "Shipping takes a week. " * 20 + "END"


@tool(effect="read")
async def look() -> str:
    return "a page that was looked at"


def told(mode, **profile):
    script = {
        "Task: Find shipping": [call("look"), LONG],
        "Task: Count": "Four staff.",
        "Task: do gate": "open",
        "": "ok",
    }
    model = ScriptedModel(script, **profile)
    workers = [Worker("a", model=model, tools=[look]), Worker("b", model=model, context=mode)]
    tasks = [
        task("ship", "a", "Find shipping times"),
        task("staff", "a", "Count the staff"),
        task("gate", after=["ship", "staff"]),
        task("last", "b", "Write about shipping", after=["gate"]),
    ]
    assert Supervisor("team", workers=workers).run("Make a brochure", plan=tasks).status == "succeeded"
    return said(model, "Task: Write about")[0]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("packet", []),
        ("curated", ["Make a brochure", "Shipping takes", "END"]),
        ("summary", ["Make a brochure", "Shipping takes", "Four staff."]),
        ("full", ["Make a brochure", "Shipping takes", "END", "Four staff.", "a page that was looked at"]),
    ],
)
def test_a_worker_sees_only_as_much_of_the_run_as_its_mode_says(mode, expected):
    prompt = told(mode)
    parts = ["Make a brochure", "Shipping takes", "END", "Four staff.", "a page that was looked at"]
    assert [part for part in parts if part in prompt] == expected
    assert "[gate] open" in prompt


def test_what_does_not_fit_the_context_is_cut_and_says_so():
    prompt = told("full", context_tokens=400)
    assert "more characters]" in prompt and "END" not in prompt


def test_rules_reach_the_planner_and_the_workers_of_every_team_inside():
    inner = Supervisor("inner", workers=[Worker("a", rules="Use metres.")], rules=["Name no person."])
    script = {"Goal: goal": plan(task("t", "inner")), PLAN: plan(task("u")), "": "done"}
    supervisor, model = team(script, inner, rules=["Write in French."])
    supervisor.run("goal")
    outer_plan, inner_plan, work = said(model)
    assert "Constraints:\nWrite in French.\n" in outer_plan
    assert "Write in French.; Name no person.\n" in inner_plan
    assert "Write in French.; Name no person.; Use metres." in work


def test_a_summary_shows_false_and_in_a_long_plan_only_the_tasks_around_its_own():
    @worker
    async def no(task):
        return False

    model = ScriptedModel(["ok"])
    tasks = [*(task(f"n{index}", "no") for index in range(300)), task("last", "b", after=["n299"])]
    Supervisor("team", workers=[no, Worker("b", model=model, context="summary")], concurrency=1).run("goal", plan=tasks)
    assert said(model)[0].count("(succeeded) false") == 98
