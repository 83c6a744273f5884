import re
from pathlib import Path

import pytest

from chargehand import load_team
from chargehand.agent.evidence.declining import says_no_answer
from chargehand.agent.evidence.questions import Question
from chargehand.cli.report import report, summary
from chargehand.contracts.messages import ModelError
from chargehand.team.runs import StoredRun
from chargehand.testing import ScriptedModel
from tests.agent.scripts import said, task

DOCUMENTS = {
    "heron.md": "# Project Heron\n\nAnn Lee leads the project. It began in 2021.\n",
    "kestrel.md": "# Project Kestrel\n\nBob Ray leads the project. Bob Ray reports to Ann Lee.\n",
    "ann.md": "# Ann Lee\n\nAnn Lee lives in Ghent.\n",
    "zoe.md": "# Zoe Lee\n\nZoe Lee was born in Oslo. She is the sister of Ann Lee.\n",
}
NO = {"facts": "", "answer": "unknown"}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "documents"
    folder.mkdir()
    for name, text in DOCUMENTS.items():
        (folder / name).write_text(text)
    return folder


def citing(answer, words):
    """A small reader that gives this answer from the sentence with these words, if it is shown."""

    def reply(request):
        fact = re.search(rf"[^.\n]*{words}[^.\n]*", request.messages[1].content.partition("</data>")[0])
        return {"facts": fact[0].strip(), "answer": answer} if fact else NO

    return reply


def small(goal, script, folder, **options):
    model = ScriptedModel(script, small=True)
    return load_team("research").run(goal, files=folder, model=model, **options), model


def capable(answer, folder, second=None):
    script = {
        "Task: Who leads Heron": {"evidence": [{"quote": "Ann Lee leads the project."}], "answer": "Ann Lee"},
        "Task: Where does Ann Lee live": second or {"evidence": [{"quote": "lives in Ghent"}], "answer": "Ghent"},
        "Answer the goal": answer,
        "": {"tasks": []},
    }
    plan = [task("a", "reader", "Who leads Heron?"), task("b", "reader", "Where does Ann Lee live?")]
    return load_team("research").run(
        "Where does its leader live?", files=folder, model=ScriptedModel(script), plan=plan
    )


@pytest.mark.parametrize(
    ("goal", "answer", "words"),
    [
        ("Who leads Project Heron?", "Ann Lee", "Ann Lee leads"),
        ("who is in charge of heron", "Ann Lee", "Ann Lee leads"),
        ("Who Is In Charge Of Heron?", "Ann Lee", "Ann Lee leads"),
        ("When did Heron start?", "2021", "It began"),
        ("Where does the leader of Project Heron live?", "Ghent", "lives in"),
        ("Do Project Heron and Project Kestrel have the same leader?", "no", "Bob Ray leads"),
    ],
)
def test_a_question_that_one_search_settles_costs_one_call(folder, goal, answer, words):
    (folder / "zoe.md").unlink()
    result, model = small(goal, citing(answer, words), folder)
    assert (result.status, result.output.partition("\n")[0], len(model.requests)) == ("succeeded", answer, 1)
    assert any(words in each.text for each in result.citations)


@pytest.mark.parametrize(
    ("goal", "answer", "words", "status"),
    [
        ("In which office does the leader of Project Heron work?", "Lisbon", "Marta Okafor,", "succeeded"),
        ("In which office does the leader of Project Heron work?", "Malmö", "Tomas Lindqvist,", "failed"),
        ("Who leads Heron?", "Marta Okafor", "led by Marta", "succeeded"),
        ("Who leads Heron?", "Tomas Lindqvist", "led by Tomas", "failed"),
        ("Where does Marta Okafor work?", "Leeds", "Priya Raman,", "failed"),
    ],
)
def test_a_neighbouring_row_or_paragraph_is_not_evidence(goal, answer, words, status):
    script = {"Split the goal": {"tasks": [goal, "Why?"]}, "Task:": citing(answer, words)}
    result, model = small(goal, script, Path(__file__).parents[2] / "examples" / "handbook")
    assert result.status == status and words in model.requests[0].messages[1].content


def test_a_comparison_cites_both_sides(folder):
    result, _ = small("Do Project Heron and Project Kestrel have the same leader?", citing("no", "Bob Ray"), folder)
    assert {"heron.md", "kestrel.md"} <= {each.source for each in result.citations}


def test_a_name_that_no_passage_has_is_declined_with_no_call(folder):
    result, model = small("Who leads Project Osprey?", citing("Ann Lee", "Ann Lee leads"), folder)
    assert (result.status, result.error.kind, result.declined, model.requests) == ("failed", "declined", True, [])
    assert result.output.startswith("Not answered.") and "don't mention Project Osprey" in result.output
    assert "(declined)" in summary(result)


@pytest.mark.parametrize(
    ("goal", "answer", "words"),
    [
        ("Where was Ann Lee born?", "Oslo", "born in Oslo"),
        ("Who leads Project Heron?", "Bob Ray", "Bob Ray leads"),
        ("Who led Project Kestrel in 1999?", "Bob Ray", "Bob Ray leads"),
        ("How many staff has Project Heron?", "Ann Lee", "Ann Lee leads"),
        ("Who funds Project Heron?", "not mentioned", "Ann Lee leads"),
        ("Who funds Project Heron?", "Otto Berg", "Ann Lee leads"),
    ],
)
def test_an_answer_whose_evidence_is_about_something_else_is_declined(folder, goal, answer, words):
    result, _ = small(goal, {"Split the goal": {"tasks": [goal, "Why?"]}, "Task:": citing(answer, words)}, folder)
    assert (result.declined, result.citations) == (True, ())


def test_a_chain_that_breaks_says_what_was_found_and_what_is_missing(folder):
    script = {
        "Split the goal": {"tasks": ["Who leads Project Heron?", "Where was #1 born?"]},
        "Task: Who leads": citing("Ann Lee", "Ann Lee leads"),
        "Task:": citing("Oslo", "born in Oslo"),
    }
    result, model = small("Where was the leader of Project Heron born?", script, folder)
    found, _, missing = result.output.partition("Missing:")
    assert (result.status, result.declined, said(model, "Answer the goal")) == ("partial", True, [])
    assert "Ann Lee [heron.md:3]" in found and "Where was Ann Lee born?" in missing and "Oslo" not in result.output


def test_a_review_that_repeats_the_failed_search_still_ends_in_a_decline(folder):
    goal = "Who leads Project Osprey and Project Tern?"
    steps = ["Who leads Project Tern?", goal, "Where was #2 born?"]
    result, _ = small(goal, {"Split the goal": {"tasks": steps}}, folder)
    assert "loop" in [each.error.kind for each in result.tasks]
    assert result.declined and "don't mention Project Osprey" in result.output


def test_an_outage_is_not_a_decline(folder):
    def refuse(request):
        raise ModelError("auth", "No key.")

    result, _ = small("Who leads Project Heron?", refuse, folder)
    assert (result.status, result.declined) == ("failed", False)


@pytest.mark.parametrize(
    "answer",
    [
        "Not answered. Ann Lee leitet es [heron.md:3].",
        "The documents don't say where she lives. Ann Lee leads it [heron.md:3].",
        "She lives in Paris.",
    ],
)
def test_a_capable_models_answer_that_declines_or_cites_nothing_does_not_succeed(folder, answer):
    result = capable(answer, folder)
    assert (result.status, result.declined, result.output.count("Not answered.")) == ("partial", True, 1)
    assert "[heron.md:3]" in result.output


def test_a_capable_model_declines_after_a_reader_found_nothing(folder):
    assert capable("Not answered. Ann Lee leads it [heron.md:3].", folder, {"cannot": "No address."}).declined


def test_a_capable_reader_can_say_in_any_language_that_it_has_no_answer(folder):
    reply = {"evidence": [{"quote": "Ann Lee leads the project."}], "answer": "Siitä ei kerrota.", "answered": False}
    model = ScriptedModel({"Task:": reply, "": {"tasks": []}})
    result = load_team("research").run("Kuka rahoittaa Heron-hanketta?", files=folder, model=model)
    assert result.declined and "Siitä ei kerrota." in result.output
    assert '"answered"' in model.requests[0].messages[0].content


def test_a_capable_readers_one_sentence_has_its_label(folder):
    model = ScriptedModel([{"evidence": [{"quote": "Ann Lee leads the project."}], "answer": "Ann Lee does."}])
    result = load_team("research").run("Who leads Project Heron?", files=folder, model=model)
    assert result.output == "Ann Lee does [heron.md:3].\n\nSources: heron.md"


def test_a_tasks_heading_is_not_a_citation(folder):
    result = capable("She lives in Ghent [ann.md:3], as `x[a]` and [a](notes) show. She leads it [a].", folder)
    assert "as `x[a]` and [a](notes) show" in result.output and "She leads it [unchecked: task a]." in result.output


def test_the_report_of_a_decline_does_not_repeat_its_reason(folder, tmp_path):
    result, _ = small("Who leads Project Osprey?", NO, folder, store=tmp_path / "store")
    printed = "\n".join([result.output, *report(result, StoredRun(str(tmp_path / "store")))])
    assert (printed.count("don't mention Project Osprey"), printed.count("settle the question")) == (1, 1)


def test_the_report_keeps_the_rows_of_a_cited_table(folder, tmp_path):
    table = "| lead | budget |\n|---|---|\n| Ann Lee | 40 |"
    (folder / "budget.md").write_text(f"{table}\n")
    model = ScriptedModel([{"evidence": [{"quote": table}], "answer": "40"}])
    result = load_team("research").run("What budget has Ann Lee?", files=folder, model=model, store=tmp_path / "store")
    printed = "\n".join(report(result, StoredRun(str(tmp_path / "store"))))
    assert "  [budget.md:1]\n    | lead | budget |\n    |---|---|\n    | Ann Lee | 40 |" in printed


def test_a_follow_up_is_shown_the_earlier_answer_once(folder):
    first, _ = small("Who leads Project Heron?", citing("Ann Lee", "Ann Lee leads"), folder)
    script = {"Split the goal": {"tasks": ["Where does Ann Lee live?"]}, "Task:": citing("Ghent", "lives in")}
    result, model = small("And where does she live?", script, folder, continues=first.id)
    known = model.requests[0].messages[-1].content
    assert (result.status, known.count("Who leads Project Heron?"), known.count("Ann Lee")) == ("succeeded", 1, 1)


@pytest.mark.parametrize(("team", "shown"), [("research", True), ("research-files-web", False)])
def test_a_capable_planner_sees_titles_unless_they_could_reach_the_web(folder, team, shown, monkeypatch):
    monkeypatch.setenv("CHARGEHAND_SEARXNG_URL", "http://127.0.0.1:9")  # No task is planned, so it is never called.
    model = ScriptedModel(lambda request: {"cannot": "No."})
    load_team(team).run("Compare the projects.", files=folder, model=model)
    assert ("kestrel.md: Project Kestrel" in model.requests[0].messages[1].content) == shown


def test_the_passage_that_states_the_answer_is_cited(folder):
    result = capable("She lives in Ghent [heron.md:3].", folder)
    assert result.output.startswith("She lives in Ghent [heron.md:3][ann.md:3].")
    assert (result.status, {each.source for each in result.citations}) == ("succeeded", {"heron.md", "ann.md"})


@pytest.mark.parametrize(
    ("text", "declines"),
    [
        ("Unknown", True),
        ("**Not answered.** Nothing.", True),
        ("There is no information about her age in the results.", True),
        ("Unfortunately, the provided documents do not contain any information about it.", True),
        ("Her birthplace is not mentioned in the passages [a.md:1].", True),
        ("Ann leads it [a.md:1], but the documents do not say where she lives.", False),
        ("I couldn't find her address.", True),
        ("The answer cannot be determined from the results.", True),
        ("The documents leave this open.", True),
        ("The question remains unanswered [a.md:1].", True),
        ("Nicht beantwortet. Ann leitet es [a.md:1].", True),
        ("Die Dokumente enthalten dazu keine Angaben [a.md:1].", True),
        ("Les documents ne précisent pas son adresse [a.md:1].", True),
        ("Los documentos no indican dónde vive [a.md:1].", True),
        ("文档中没有提到她的住址。", True),
        ("Die Unterlagen müssen nicht unterschrieben werden [a.md:1].", False),
        ("Unanswered calls go to voicemail [a.md:1].", False),
        ("No.", False),
        ("No, the contract does not mention refunds [a.md:1].", False),
        ("It began in 2021 [a.md:1]. The documents don't say why.", False),
        ('The song is "I Don\'t Know".', False),
        ("The tomb of the Unknown Soldier", False),
        ("Passwords must not be in the files that you commit.", False),
    ],
)
def test_a_text_that_opens_by_saying_that_there_is_no_answer_is_recognized(text, declines):
    assert says_no_answer(text) == declines


@pytest.mark.parametrize(
    ("goal", "answer", "fits"),
    [
        ("When was the leader of Project Heron hired?", "Ann Lee", False),
        ("How much does the leader of Project Heron earn?", "Ann Lee", False),
        ("When was the leader of Project Heron hired?", "3 March 2021", True),
        ("When does Project Heron end?", "Christmas Eve", True),
        ("When does Project Heron end?", "After the audit", True),
        ("Who leads Project Heron?", "Ann Lee", True),
    ],
)
def test_a_name_does_not_answer_a_question_about_a_time_or_an_amount(goal, answer, fits):
    assert (Question(goal).misfit(answer) == "") == fits
