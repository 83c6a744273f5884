import pytest

from chargehand import load_team
from chargehand.models.local.template import reply_grammar
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from tests.agent.scripts import alone, said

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


def stated(answer, sentence=1):
    return {"stated": "yes", "answer": answer, "evidence": sentence}


def test_a_lone_readers_answer_is_passed_through_with_its_file(folder):
    result, model = research("How long do refunds take?", [stated("10 days")], folder)
    assert result.output == "10 days\n\nSources: terms.txt"
    assert [each.text for each in result.citations] == ["Refunds take 10 days."]
    assert (result.status, len(model.requests)) == ("succeeded", 1)


def test_a_small_model_may_still_cite_a_passage_by_its_label(folder):
    result, _ = research("How long do refunds take?", [stated("10", "terms.txt:1")], folder)
    assert result.sources == ("terms.txt",)


def test_a_reader_follows_the_name_in_its_best_lead_and_cites_both_sentences(folder):
    script = [{"stated": "no", "closest": 2}, stated("Ghent", 3)]
    result, model = research("In which city are refunds signed?", script, folder)
    first, second = (request.messages for request in model.requests)
    assert "Ghent" not in first[1].content
    assert [message.role for message in second] == ["system", "user"]
    assert "Ghent" in second[1].content and second[1].content.endswith("Task: In which city are refunds signed?")
    assert [each.source for each in result.citations] == ["terms.txt", "staff.txt"]


def test_research_declines_rather_than_guess_what_the_documents_do_not_state(folder):
    result, _ = research("Who audits refunds?", {PLAN: {"tasks": ["Who?"]}, "Task:": {"stated": "no"}}, folder)
    assert (result.status, result.declined, result.sources) == ("failed", True, ())
    assert result.tasks[0].error.kind == "cannot"


def test_when_a_step_finds_nothing_the_goal_is_tried_whole_with_no_call_to_plan_that(folder):
    (folder / "staff.txt").write_text("Ida Voss signs the refunds that our own firm makes, at a desk in Ghent.\n")
    steps = {"tasks": ["Who signs refunds?", "Who audits #1?"]}
    script = {PLAN: [steps], "Task: Who signs": stated("Ida Voss"), "Task: Who audits": {"stated": "no"}}
    script |= {"Task: Where": stated("Ghent"), ANSWER: "Ghent."}
    result, model = research(
        "Where is the desk of the signer of refunds that the firm which we own makes?", script, folder
    )
    assert (result.status, result.tasks[1].replaced_by, len(said(model, PLAN))) == ("succeeded", "goal", 1)


def test_a_second_step_is_dropped_where_the_first_asks_the_whole_goal(folder):
    script = {PLAN: {"tasks": ["How long does a refund take?", "Why is it #1?"]}, "Task:": {"stated": "no"}}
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
    script = {PLAN: {"tasks": ["Which place is it?", "How long?"]}, "Task:": {"stated": "no"}}
    _, model = research("At what place does Ida Voss work all day?", script, folder)
    assert "Ghent" in said(model, "Task: Which place")[0]


def test_a_number_that_a_small_planner_adds_from_memory_is_not_searched_for(folder):
    questions = {"tasks": ["What does rule 1 on refunds say?", "What does rule 12 say?"]}
    model = ScriptedModel({PLAN: questions}, small=True)
    draft = load_team("research").draft(
        "Does the author of the refund rule rank above Ida or Otto in rule 12?", files=folder, model=model
    )
    assert [each.objective for each in draft.tasks] == ["What does rule on refunds say?", "What does rule 12 say?"]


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
    script = {PLAN: {"tasks": ["Refunds take?", "Refund days?"]}, "Task: Refunds under": {"stated": "no"}}
    result, _ = research("Refunds under rule 7?", script | {"Task:": stated("10"), ANSWER: answer}, folder)
    assert result.output.endswith(f"{output}\n\nSources: terms.txt")
    assert result.declined == ("[no evidence]" in output)
    assert [each.rpartition(": ")[2] for each in result.warnings] == warned
