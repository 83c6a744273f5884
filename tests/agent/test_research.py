import pytest

from chargehand import load_team
from chargehand.models.local.template import reply_grammar
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from tests.agent.scripts import alone, said, task
from tests.agent.test_declining import NO

PLAN, ANSWER = "Split the goal", "Answer the goal"


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "documents"
    folder.mkdir()
    (folder / "terms.txt").write_text("Refunds take 10 days. Refunds are signed by Ida Voss.\n")
    (folder / "staff.txt").write_text("Ida Voss works in Ghent.\n")
    return folder


def research(goal, script, folder):
    model = ScriptedModel(script, small=True)
    return load_team("research").run(goal, files=folder, model=model), model


def stated(answer, facts=""):
    return {"facts": facts, "answer": answer}


def test_a_lone_readers_answer_is_passed_through_with_its_file(folder):
    result, model = research("How long do refunds take?", [stated("10 days")], folder)
    assert result.output == "10 days\n\nSources: terms.txt"
    assert [each.text for each in result.citations] == ["Refunds take 10 days."]
    assert (result.status, len(model.requests)) == ("succeeded", 1)


def test_the_search_follows_a_name_in_its_best_hit_and_both_sentences_are_cited(folder):
    reply = stated("Ghent", "Ida Voss signs refunds. She works in Ghent.")
    result, model = research("In which city are refunds signed?", [reply], folder)
    assert "Ghent" in model.requests[0].messages[1].content
    assert [each.text for each in result.citations] == ["Refunds are signed by Ida Voss.", "Ida Voss works in Ghent."]
    assert (result.coverage.read, len(model.requests)) == (("staff.txt", "terms.txt"), 1)


def test_research_declines_rather_than_guess_what_the_documents_do_not_state(folder):
    result, _ = research("Who audits refunds?", {PLAN: {"tasks": ["Who?"]}, "Task:": NO}, folder)
    assert (result.status, result.declined, result.sources) == ("failed", True, ())
    assert result.tasks[0].error.kind == "cannot"


def test_when_a_step_finds_nothing_the_goal_is_tried_whole_with_no_call_to_plan_that(folder):
    (folder / "staff.txt").write_text("Ida Voss signs the refunds that our own firm makes, at a desk in Ghent.\n")
    steps = [task("a", "reader", "Who signs refunds?"), task("b", "reader", "Who audits #a?", after=["a"])]
    script = {"Task: Who signs": stated("Ida Voss"), "Task: Who audits": NO}
    model = ScriptedModel(script | {"Task: Where": stated("Ghent"), ANSWER: "Ghent."}, small=True)
    result = load_team("research").run("Where are refunds signed?", files=folder, model=model, plan=steps)
    assert (result.status, result.tasks[1].replaced_by, said(model, PLAN)) == ("succeeded", "goal", [])


def test_a_second_step_is_dropped_where_the_first_asks_the_whole_goal(folder):
    script = {PLAN: {"tasks": ["How long does a refund take?", "Why is it #1?"]}, "Task:": NO}
    result, _ = research("How long do refunds take?", script, folder)
    assert (result.declined, len(result.tasks)) == (True, 1)


def test_a_small_model_that_repeats_a_call_does_not_read_its_result_twice(folder):
    (folder / "long.txt").write_text("A long line. " * 20)
    again = call("read_file", path="long.txt")
    _, model = alone({"tools": [files(folder)]}, [again, again, "done"], profile={"small": True})
    first, second = (each.content for each in model.requests[2].messages if each.role == "tool")
    assert ("A long line." in first, second) == (True, "The same result as before.")
    assert "read_file" in reply_grammar(model.requests[1])
    assert "read_file" not in reply_grammar(model.requests[2])


def test_a_question_that_names_nothing_is_searched_for_with_the_goal(folder):
    script = {PLAN: {"tasks": ["Which place is it?", "How long?"]}, "Task:": NO}
    _, model = research("At what place does Ida Voss work all day?", script, folder)
    assert "Ghent" in said(model, "Task: Which place")[0]


def test_a_number_that_a_small_planner_adds_from_memory_is_not_searched_for(folder):
    questions = {"tasks": ["What does rule 1 on refunds say?", "What does rule 12 say?"]}
    _, model = research("Which is stricter, the refund rule or rule 12?", {PLAN: questions, "Task:": NO}, folder)
    assert said(model, "Task: What does rule on refunds say?") and not said(model, "Task: What does rule 1 ")


@pytest.mark.parametrize(
    ("answer", "output", "warned"),
    [
        ("It is 10 by rule 7.", "It is 10 by rule 7 [terms.txt:1].", []),
        ("It is 10, since 1952.", "It is 10, since 1952 [no evidence].", ["1952."]),
        ("It is 10, says Otto.", "It is 10, says Otto [no evidence].", []),
    ],
)
def test_a_small_supervisors_sentence_is_cited_unless_it_has_a_name_or_number_from_nowhere(
    folder, answer, output, warned
):
    script = {PLAN: {"tasks": ["Refunds take?", "Refund days?"]}, "Task: Refunds under": NO}
    result, _ = research("Refunds under rule 7?", script | {"Task:": stated("10"), ANSWER: answer}, folder)
    assert result.output.endswith(f"{output}\n\nSources: terms.txt")
    assert result.declined == ("[no evidence]" in output)
    assert [each.rpartition(": ")[2] for each in result.warnings] == warned
