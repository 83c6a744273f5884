import pytest

from chargehand import Packet, Worker, worker
from chargehand.tools import files
from tests.agent.scripts import ANSWER, PLAN, REVIEW, plan, said, statuses, task, team


def test_a_simple_goal_is_one_task_whose_answer_is_passed_through():
    supervisor, model = team({PLAN: plan(task("only")), "Task:": "  All of it,\n\nword for word."})
    result = supervisor.run("Say it all")
    assert (result.status, result.output) == ("succeeded", "All of it,\n\nword for word.")
    assert len(model.requests) == 2
    assert "Say it all" in said(model, "Task:")[0]


def test_the_supervisor_is_offered_no_tools(tmp_path):
    reader = Worker("a", "Reads.", tools=[files(tmp_path)])
    supervisor, model = team({PLAN: plan(task("x"), task("y")), "Task:": "found", ANSWER: "done"}, reader)
    assert supervisor.run("goal").output == "done"
    assert [bool(request.tools) for request in model.requests] == [False, True, True, False]


def test_the_planner_sees_a_listing_of_the_files(tmp_path):
    (tmp_path / "ledger.csv").write_text("a,b\n")
    supervisor, model = team({PLAN: plan(task("x")), "Task:": "ok"}, Worker("a", "Reads.", tools=[files(tmp_path)]))
    supervisor.run("goal")
    assert "ledger.csv" in said(model, PLAN)[0]


def test_an_unambiguous_near_match_for_a_worker_is_taken():
    script = {PLAN: plan(task("x", "Senior Researcher")), "Task:": "ok"}
    supervisor, model = team(script, Worker("senior_researcher", "Digs."))
    assert supervisor.run("goal").tasks[0].worker == "senior_researcher"
    assert len(said(model, PLAN)) == 1


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (plan(task("x", "nobody")), 'unknown worker "nobody". Valid names: a, b.'),
        (plan(task("x", after=["y"]), task("y", after=["x"])), "cycle"),
        (plan(task("x"), task("x", "b")), "repeated"),
        (plan(task("x", after=["ghost"])), 'unknown task "ghost"'),
        (plan(task("x", allowed_tools=["shell"])), 'has no tool "shell"'),
        (plan(task("x", attempts=99)), 'unknown key "attempts"'),
        (plan(task("x", optional=True)), 'unknown key "optional"'),
        (plan(task("x", scope=["../*"])), "inside the folder"),
        (plan(task("x", scope=[".env"])), "hidden"),
        (plan(task("x", expected_output={"$ref": "file:///schema.json"})), "$ref"),
        (plan(*(task(f"t{n}") for n in range(51))), "the limit is 50"),
        (plan(), "at least one task"),
        ("I would rather chat.", "not valid JSON"),
    ],
)
def test_a_bad_plan_goes_back_with_the_exact_error(bad, error):
    supervisor, model = team({PLAN: [bad, plan(task("good"))], "Task:": "ok"})
    assert statuses(supervisor.run("goal")) == {"good": "succeeded"}
    assert error in model.requests[1].messages[-1].content


def test_a_planner_that_never_corrects_its_plan_ends_the_run():
    supervisor, model = team({PLAN: plan(task("x", "nobody"))})
    result = supervisor.run("goal")
    assert (result.status, result.tasks, result.output) == ("failed", (), None)
    assert "could not plan" in result.error.message
    assert len(model.requests) == 9


def test_blank_fields_from_a_model_narrow_nothing(tmp_path):
    blank = task(1, after=[], scope=[], allowed_tools=[], for_each="", replaces=None, objective="look")
    supervisor, model = team({PLAN: plan(blank), "Task:": "ok"}, Worker("a", "Reads.", tools=[files(tmp_path)]))
    assert statuses(supervisor.run("goal")) == {"1": "succeeded"}
    assert len(model.requests[1].tools) == 3


def test_duplicates_are_merged_and_their_dependents_rewired():
    tasks = plan(task("x", objective="Find it."), task("y", objective="find  IT"), task("z", "b", after=["y"]))
    supervisor, model = team({PLAN: tasks, "Task: Find": "the thing", "Task:": "used", ANSWER: "done"})
    assert statuses(supervisor.run("goal")) == {"x": "succeeded", "z": "succeeded"}
    assert "the thing" in said(model, "Task: do z")[0]


def test_a_plain_chain_on_one_worker_becomes_one_task():
    chain = plan(task("x"), task("y", after=["x"]), task("z", after=["y"]))
    supervisor, model = team({PLAN: chain, "Task:": "end"})
    result = supervisor.run("goal")
    assert (len(result.tasks), result.output) == (1, "end")
    text = said(model, "Task:")[0]
    assert text.index("do x") < text.index("do y") < text.index("do z")


@pytest.mark.parametrize("second", [task("y", "b", after=["x"]), task("y", after=["x"], scope=["docs"]), task("y")])
def test_parts_with_a_reason_to_be_apart_stay_apart(second):
    supervisor, _ = team({PLAN: plan(task("x"), second), "Task:": "ok", ANSWER: "done"})
    assert len(supervisor.run("goal").tasks) == 2


def test_a_source_is_asked_for_the_list_that_a_task_fans_out_over():
    tasks = plan(task("find"), task("each", "b", for_each="find.names"))
    script = {PLAN: tasks, "Task: do find": ["Ann and Bo", {"names": ["Ann", "Bo"]}], "Task:": "seen", ANSWER: "done"}
    supervisor, _ = team(script)
    assert list(statuses(supervisor.run("goal"))) == ["find", "each", "each[0]", "each[1]"]


def test_no_review_is_made_when_nothing_failed():
    supervisor, model = team({PLAN: plan(task("x"), task("y")), "Task:": "ok", ANSWER: "done"})
    assert supervisor.run("goal").status == "succeeded"
    assert not said(model, REVIEW)


def test_a_review_replaces_a_failed_task_and_its_dependent_then_runs():
    script = {
        REVIEW: plan(task("x2", "b", replaces="x")),
        PLAN: plan(task("x"), task("y", "b", after=["x"])),
        "Task: do x2": "the second way",
        "Task: do x": {"cannot": "the door is locked"},
        "Task: do y": "used",
        ANSWER: "done",
    }
    supervisor, model = team(script)
    result = supervisor.run("goal")
    assert (result.status, statuses(result)) == ("succeeded", {"x": "failed", "y": "succeeded", "x2": "succeeded"})
    assert (result.tasks[0].replaced_by, result.dead) == ("x2", ())
    assert "the door is locked" in said(model, REVIEW)[0]
    assert "the second way" in said(model, "Task: do y")[0]


def test_a_planner_can_ask_to_see_results_before_it_plans_the_rest():
    script = {REVIEW: plan(task("next", after=["x"])), PLAN: plan(task("x"), review=True), "Task:": "ok", ANSWER: "all"}
    supervisor, _ = team(script)
    result = supervisor.run("goal")
    assert (result.output, statuses(result)) == ("all", {"x": "succeeded", "next": "succeeded"})


def test_replans_are_capped_and_the_result_says_so():
    more = [plan(task(f"n{n}"), review=True) for n in range(9)]
    supervisor, model = team({REVIEW: more, PLAN: plan(task("x"), review=True), "Task:": "ok", ANSWER: "so far"})
    result = supervisor.run("goal")
    assert (result.status, result.output, result.error.kind) == ("partial", "so far", "max_replans")
    assert len(said(model, REVIEW)) == 2


def test_a_small_model_writes_only_questions_and_code_makes_the_graph(tmp_path):
    script = {"Split the goal": plan("Who made it?", "Where does #1 live?"), "Who made": "Ann.", "Where": "Oslo"}
    reader = Worker("a", "Reads.", search_first=True, tools=[files(tmp_path)])
    supervisor, model = team({ANSWER: "In Oslo.", **script}, reader, profile={"small": True})
    result = supervisor.run("goal")
    assert statuses(result) == {"1": "succeeded", "2": "succeeded"}
    assert model.requests[2].messages[1].content.endswith("Task: Where does Ann live?")
    assert not any(request.tools for request in model.requests)


def test_a_draft_runs_no_task_and_can_be_run_as_a_written_plan():
    ran = []

    @worker
    async def b(task):
        """Counts."""
        ran.append(task.inputs)
        return 1

    script = {PLAN: plan(task("x"), task("y", "b", inputs={"n": 3}, after=["x"])), "Task:": "ok", ANSWER: "done"}
    supervisor, model = team(script, Worker("a", "Does a."), b)
    draft = supervisor.draft("goal")
    assert (ran, len(model.requests)) == ([], 1)
    assert draft.tasks[1] == Packet(id="y", worker="b", objective="do y", inputs={"n": 3}, after=["x"])
    assert supervisor.run("goal", plan=draft).output == "done"
    assert (ran, len(said(model, PLAN))) == ([{"n": 3}], 1)


def test_a_small_model_s_task_that_points_back_in_words_gets_the_result_before_it(tmp_path):
    script = {"Split the goal": plan("Which city?", "How old is that city?"), "Which city": "Oslo", "How old": "Old"}
    reader = Worker("a", "Reads.", search_first=True, tools=[files(tmp_path)])
    supervisor, model = team({ANSWER: "Very.", **script}, reader, profile={"small": True})
    supervisor.run("goal")
    assert "Oslo" in said(model, "Task: How old")[0]


def test_a_small_model_s_review_splits_the_failed_task_and_the_last_part_replaces_it(tmp_path):
    plans = [plan("Where does its maker live?"), plan("Who made it?", "Where does #1 live?")]
    script = {"Split the goal": plans, "Task: Where does Ann": "Oslo", "Task: Who": "Ann", "Task:": {"cannot": "no"}}
    reader = Worker("a", "Reads.", search_first=True, tools=[files(tmp_path)])
    supervisor, model = team({ANSWER: "In Oslo.", **script}, reader, profile={"small": True})
    result = supervisor.run("Where does its maker live?")
    assert (result.status, result.output) == ("succeeded", "In Oslo.")
    assert [(each.id, each.replaced_by) for each in result.tasks] == [("1", "3"), ("2", None), ("3", None)]
    assert "Where does Ann live?\nOslo" in said(model, ANSWER)[0]
