import pytest

from chargehand import load_team
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from tests.steps.scripts import alone

READ = call("read_file", path="terms.txt")


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "documents"
    folder.mkdir()
    (folder / "terms.txt").write_text(
        "Terms\n\nRefunds take ten days.\nThe caf\u00e9 says \u201cno\n  returns\u201d here.\n"
    )
    (folder / "other.txt").write_text("Nobody opened this.\n")
    return folder


def cited(quote):
    return {"evidence": [{"quote": quote}], "answer": "an answer"}


@pytest.mark.parametrize(("quote", "line"), [("take ten days", 3), ('cafe\u0301 says "no returns" here', 4)])
def test_a_real_quote_resolves_to_its_file_and_line(folder, quote, line):
    result, _ = alone({"tools": [files(folder)], "evidence": "required"}, [READ, cited(quote)])
    assert [(each.source, each.line) for each in result.tasks[0].evidence] == [("terms.txt", line)]
    assert (result.output, result.sources) == ({"t": "an answer"}, ("terms.txt",))


@pytest.mark.parametrize("quote", ["take two days", "Take Ten Days", "Nobody opened this.", ""])
def test_a_quote_that_no_tool_returned_is_sent_back(folder, quote):
    result, model = alone({"tools": [files(folder)], "evidence": "required"}, [READ, cited(quote), cited("ten days")])
    assert repr(quote) in model.requests[2].messages[-1].content
    assert [each.text for each in result.tasks[0].evidence] == ["ten days"]


def test_an_invented_quote_does_not_become_real_by_being_sent_back(folder):
    worker = {"tools": [files(folder)], "evidence": "required", "attempts": 1}
    result, _ = alone(worker, [READ, *[cited("take two days")] * 3])
    assert (result.status, result.tasks[0].error.kind, result.sources) == ("failed", "evidence", ())


@pytest.mark.parametrize(("evidence", "status"), [("optional", "failed"), ("off", "succeeded")])
def test_quotes_in_an_output_are_checked_where_given_unless_that_is_off(evidence, status):
    worker = {"output": {"findings": "array"}, "evidence": evidence}
    result, _ = alone(worker, lambda request: {"findings": [{"quote": "made up"}]})
    assert result.status == status


def test_what_a_task_was_handed_may_be_quoted_but_is_no_source():
    result, _ = alone({"evidence": "required"}, [cited("two\nlines")], inputs={"text": "in two\nlines"})
    assert (result.status, result.sources) == ("succeeded", ())


def test_research_on_a_small_model_cites_by_label_and_names_the_file(folder):
    def read(request):
        [label] = request.output_schema["anyOf"][0]["properties"]["evidence"]["enum"]
        return {"stated": "yes", "evidence": label, "answer": "Ten days."}

    model = ScriptedModel([{"tasks": ["How long?"]}, read], small=True)
    result = load_team("research").run("How long do refunds take?", files=folder, model=model)
    assert result.output == "Ten days.\n\nSources: terms.txt"
    assert "Refunds take ten days." in result.tasks[0].evidence[0].text


def test_research_fails_rather_than_guess_what_the_documents_do_not_state(folder):
    script = {"Split the goal": [{"tasks": ["Who?"]}, {"tasks": ["What?", "Who has #1?"]}], "Task:": {"stated": "no"}}
    result = load_team("research").run("Who signs refunds?", files=folder, model=ScriptedModel(script, small=True))
    assert (result.status, result.output, result.sources) == ("failed", None, ())
    assert [each.error.kind for each in result.tasks] == ["cannot", "cannot", "dependency"]


def test_a_number_that_a_small_planner_adds_from_memory_is_not_searched_for(folder):
    questions = {"tasks": ["What does rule 1 on refunds say?", "What does rule 12 say?"]}
    model = ScriptedModel({"Split the goal": questions, "": {"stated": "no"}}, small=True)
    draft = load_team("research").draft("Compare the rule on refunds with rule 12", files=folder, model=model)
    assert [each.objective for each in draft.tasks] == ["What does rule on refunds say?", "What does rule 12 say?"]


@pytest.mark.parametrize("place", [{"file": "other.txt", "line": 3}, {"file": "terms.txt", "line": 99}])
def test_a_real_quote_at_a_made_up_place_is_sent_back(folder, place):
    true = {"quote": "ten days", "file": "terms.txt", "line": 3}
    worker = {"tools": [files(folder)], "output": {"findings": "array"}}
    result, model = alone(worker, [READ, {"findings": [true | place]}, {"findings": [true]}])
    assert "is at terms.txt:3" in model.requests[2].messages[-1].content
    assert result.output == {"t": {"findings": [true]}}


@pytest.mark.parametrize(("answer", "warned"), [("1,200 by rule 7.", None), ("1200, since 1952.", "1952.")])
def test_a_number_in_a_cited_answer_that_no_worker_found_gets_a_warning(folder, answer, warned):
    found = {"evidence": "terms.txt:1", "answer": "1200"}
    script = {"Split the goal": {"tasks": ["Refunds?", "Refund days?"]}, "Task:": found, "Answer the goal": answer}
    result = load_team("research").run("Refunds under rule 7?", files=folder, model=ScriptedModel(script, small=True))
    assert result.sources == ("terms.txt",)
    assert [each.rpartition(": ")[2] for each in result.warnings] == ([warned] if warned else [])
