import re

import pytest

from chargehand import Supervisor, Worker, worker
from chargehand.agent.evidence.citations import count_marks, without_marks
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from tests.agent.scripts import ANSWER, MERGE, said, task

FACTS = {"a.txt": "Alder ships on Mondays.", "b.txt": "Birch ships on Fridays."}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "documents"
    folder.mkdir()
    for name, fact in FACTS.items():
        (folder / name).write_text(f"Notes\n\n{fact}\n")
    return folder


def read_and_quote(request):
    if len(request.messages) == 2:
        return call("read_file", path=re.search(r"Item:\n(.*)", request.messages[1].content)[1])
    fact = request.messages[-1].content.split("Notes\n\n")[1].split("\n")[0]
    return {"evidence": [{"quote": fact}], "answer": fact.lower() * 3}


def team_of(folder, script, name="team", **keywords):
    model = ScriptedModel(script, **keywords.pop("profile", {}))
    reader = Worker("a", model=ScriptedModel(read_and_quote), tools=[files(folder)], evidence="required")
    return Supervisor(name, workers=[reader], model=model, plan=[task("t", for_each="files")], **keywords), model


def answer(text, folder):
    team, model = team_of(folder, text, cite=True)
    result = team.run("Who ships when?")
    return result.output.rpartition("\n\nSources")[0], result, model


def test_the_answers_citations_are_those_that_it_names_and_resolve_to_file_and_line(folder):
    text, result, model = answer(["Birch ships late [b.txt:3]."], folder)
    assert "Evidence [b.txt:3]: Birch ships on Fridays." in said(model)[0]
    assert text == "Birch ships late [b.txt:3]."
    assert [(each.source, each.line, each.text) for each in result.citations] == [("b.txt", 3, FACTS["b.txt"])]


@pytest.mark.parametrize(
    "label",
    [
        "b.txt:9",
        "c.txt:3",
        "a.pdf p.4",
        "a.pdf, p. 4",
        "Makefile:9",
        "d.pptx slide 3",
        "b.xlsx Q1!C5",
        "a.pdf p.3 (OCR)",
        "b.txt:40-44",
        "https://example.com/ships",
    ],
)
def test_a_page_or_line_that_no_tool_returned_is_sent_back_and_never_reaches_the_answer(folder, label):
    text, _, model = answer([f"Birch ships[a.txt:3][{label}].", "Birch ships [b.txt:3]."], folder)
    assert f"[{label}]" in model.requests[1].messages[-1].content
    assert text == "Birch ships [b.txt:3]."


@pytest.mark.parametrize(
    ("written", "marked"),
    [
        ("Alder is early [a.txt:3]. It is cheap.", "Alder is early [a.txt:3]. It is cheap [no evidence]."),
        ("Alder is early. [a.txt:3] It is cheap.", "Alder is early. [a.txt:3] It is cheap [no evidence]."),
        ("# Days\n\nSo:\n- Alder [a.txt:3]\n- Cedar", "# Days\n\nSo:\n- Alder [a.txt:3]\n- Cedar [no evidence]"),
        ("1. Alder [a.txt:3]\n2. Cedar", "1. Alder [a.txt:3]\n2. Cedar [no evidence]"),
        ("See [a.txt:3].\n```\nx = y[c.py:3]. Go\n```", "See [a.txt:3].\n```\nx = y[c.py:3]. Go\n```"),
        ("Alder sank. So:\n\n- Alder [a.txt:3]", "Alder sank [no evidence]. So:\n\n- Alder [a.txt:3]"),
        ("As Otto said in 1952:\n- Alder [a.txt:3]", "As Otto said in 1952 [no evidence]:\n- Alder [a.txt:3]"),
        ("Alder sank.\n---\nAlder [a.txt:3]", "Alder sank [no evidence].\n---\nAlder [a.txt:3]"),
        ("1. It has a day. It is early. [a.txt:3]", "1. It has a day. It is early. [a.txt:3]"),
        ("- It has 70 ships. It is early [a.txt:3].", "- It has 70 ships [no evidence]. It is early [a.txt:3]."),
        ("- It is early [a.txt:3]. It sank.", "- It is early [a.txt:3]. It sank [no evidence]."),
        (
            "Firm | Fate | Day | Port\n--|--|--|--\nAlder | went bust | Mondays [a.txt:3] | not stated",
            "Firm | Fate | Day | Port\n--|--|--|--\nAlder | went bust [no evidence] | Mondays [a.txt:3] | not stated",
        ),
        ("| Alder | Fridays | [a.txt:3] |", "| Alder | Fridays [no evidence] | [a.txt:3] |"),
        ("| Alder | 40 | Mondays | [a.txt:3] |", "| Alder | 40 [no evidence] | Mondays | [a.txt:3] |"),
        ("- **Main Point:**\n  - Early [a.txt]", "- **Main Point:**\n  - Early [a.txt:3]"),
        ("Alder ships gold bars abroad. See [a.txt:3].", "Alder ships gold bars abroad [no evidence]. See [a.txt:3]."),
        ("Both [a.txt:3, b.txt:3-4].", "Both [a.txt:3][b.txt:3]."),
        ("Use `x = [db.internal:5432]` [a.txt:3].", "Use `x = [db.internal:5432]` [a.txt:3]."),
        ("Am 3. Mai, z. B. montags [a.txt:3].", "Am 3. Mai, z. B. montags [a.txt:3]."),
        ("See [a.txt:3].\n\n**Days**\n\n1. Run:\n   ~~~\n   go. Now\n   ~~~",) * 2,
        (
            "| Firm | Day |\n|---|---|\n| Alder | Mondays |\n| Cedar | never |",
            "| Firm | Day |\n|---|---|\n| Alder | Mondays [a.txt:3] |\n| Cedar | never [no evidence] |",
        ),
        ("Alder is on Mondays. Prices vary.", "Alder is on Mondays [a.txt:3]. Prices vary [no evidence]."),
    ],
)
def test_each_statement_without_evidence_is_marked(folder, written, marked):
    assert answer([written], folder)[0] == marked


def test_citations_resolve_through_merges_and_nested_teams(folder):
    for index in range(30):
        (folder / f"more{index}.txt").write_text(f"Notes\n\nFirm {index} ships on some other day of the week.\n")
    script = {
        MERGE: lambda request: "Birch is late [b.txt:3]." if "b.txt:3" in str(request) else "Nothing.",
        ANSWER: "Birch is late [b.txt:3].",
    }
    inner, model = team_of(folder, script, "inner", cite=True, profile={"context_tokens": 2400})

    @worker
    async def relay(task):
        return task.results["in"].upper()

    middle = Supervisor(
        "middle", workers=[inner, relay], plan=[task("in", "inner"), task("out", "relay", after=["in"])]
    )
    top = Supervisor("top", workers=[middle], model=ScriptedModel(["Late [b.txt:3]."]), cite=True)
    result = top.run("Who is late?", plan=[task("x", "middle")])
    assert said(model, MERGE)
    assert [(each.label, each.text) for each in result.citations] == [("b.txt:3", FACTS["b.txt"])]


def test_a_quote_in_a_typed_answer_must_be_one_of_the_workers(folder):
    replies = [{"quote": "Cedar ships daily."}, {"quote": "ships on Fridays"}]
    team, model = team_of(folder, replies, output={"quote": "string"})
    assert team.run("Who?").output == replies[1]
    assert "Cedar ships daily." in model.requests[1].messages[-1].content


def test_a_false_label_that_is_repeated_is_flagged_and_the_answer_is_kept(folder):
    text, result, _ = answer(["Birch ships [c.txt:3]."] * 2, folder)
    assert text.endswith("Birch ships [unchecked: c.txt:3].") and result.declined


def test_a_false_label_in_an_answer_that_is_passed_through_is_warned_of(folder):
    replies = [call("read_file", path="a.txt"), {"evidence": [{"quote": "Mondays"}], "answer": "Fined [law.md:9]."}]
    reader = Worker("a", model=ScriptedModel(replies), tools=[files(folder)], evidence="required")
    result = Supervisor("team", workers=[reader], model=ScriptedModel([], small=True), cite=True).run(
        "Who?", plan=[task("t")]
    )
    assert result.warnings == ("The answer cites what is in no worker's evidence: law.md:9.",)


def test_a_claim_without_evidence_gets_no_citation_by_being_repeated(folder):
    script = {
        "do one": [call("read_file", path="a.txt"), {"quote": "Alder ships on Mondays."}],
        "do two": "Alder ships passports on Mondays.",
        ANSWER: "Alder ships passports on Mondays.",
    }
    workers = [Worker("a", tools=[files(folder)], output={"quote": "string"}), Worker("b")]
    team = Supervisor("team", workers=workers, model=ScriptedModel(script), cite=True)
    assert "Mondays [no evidence]." in team.run("Who?", plan=[task("one"), task("two", "b")]).output


def test_a_result_from_code_can_be_cited():
    @worker
    async def count(task):
        return {"rows": 42}

    model = ScriptedModel(["There are 42 rows [task x]."])
    team = Supervisor("team", workers=[count], model=model, cite=True)
    result = team.run("How many?", plan=[task("x", "count"), task("y", "count")])
    assert "cite it as [task x]" in said(model)[0]
    assert (result.output, [each.text for each in result.citations]) == ("There are 42 rows [task x].", ['{"rows":42}'])


def test_a_quote_in_a_typed_answer_that_stays_false_is_warned_of(folder):
    team, _ = team_of(folder, lambda request: {"quote": "Cedar ships daily."}, output={"quote": "string"})
    assert team.run("Who?").warnings == ("The answer has a `quote` that is in no worker's evidence.",)


def test_the_marks_that_code_adds_to_an_answer_can_be_counted_and_removed():
    answer = "Six [no evidence]. Seven[unchecked: a.txt:9].\n\nResults disagree:\n- task 1 says 8"
    assert count_marks(answer) == 2
    assert without_marks(answer) == "Six [no evidence]. Seven."
