"""The `research` teams on a capable model."""

import json
import re

import pytest

from chargehand import Supervisor, Worker, load_team
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from tests.agent.scripts import ANSWER, PLAN, REVIEW, plan, said, statuses, task, team

BILLS = {"a.txt": ("Acme", 0.1), "b.txt": ("acme", 0.2), "c.txt": ("Zephyrine", 7), "d.txt": ("Bolt", None)}
FIELDS = {"vendor": "string", "total": "number|null"}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "bills"
    folder.mkdir()
    for name, (vendor, total) in BILLS.items():
        (folder / name).write_text(f"Vendor: {vendor}. Total: {total}.\n")
    return folder


def read_bill(request):
    vendor, total = BILLS[re.search(r"Item:\n(.*)", request.messages[1].content)[1]]
    return {"evidence": [{"quote": f"Vendor: {vendor}"}], "answer": {"vendor": vendor, "total": total}}


def found(quote, *more):
    return {"evidence": [{"quote": each} for each in (quote, *more)], "answer": quote}


def research(script, folder, goal="Report on the bills", name="research"):
    model = ScriptedModel({REVIEW: plan(), **script})
    return load_team(name).run(goal, files=folder, model=model), model


def counted(sql, folder):
    rows = task("bills", "reader", "Read the bill", for_each="files", expected_output=FIELDS)
    sums = task("sums", "analyst", after=["bills"], inputs={"sql": sql})
    return research({PLAN: plan(rows, sums), ANSWER: "Acme has 2 bills [task sums].", "Item:": read_bill}, folder)


def test_code_counts_and_adds_exactly_and_its_result_is_cited(folder):
    result, _ = counted("SELECT vendor, count(*) n, sum(total) = 0.3 exact FROM bills GROUP BY 1 LIMIT 1", folder)
    assert (result.status, result.warnings) == ("succeeded", ())
    assert result.output.startswith("Acme has 2 bills [task sums].")
    [citation] = result.citations
    assert re.search(r"\| [Aa]cme \| 2 \| 1 \|", citation.text)
    assert "Computed from 4 rows of bills. total is null in 1: d.txt." in citation.text


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ('SELECT "seller", count(*) FROM bills GROUP BY 1', '"bills"(vendor, total, item)'),
        ("SELECT sum(vendor) FROM bills", "not a number"),
        ("SELECT 42", "reads no result"),
        ("DELETE FROM bills", "not authorized"),
        ("", "needs a query"),
    ],
)
def test_a_query_that_would_mislead_fails_and_the_review_is_told_why(folder, sql, cause):
    result, model = counted(sql, folder)
    assert statuses(result)["sums"] == "failed"
    assert cause in said(model, REVIEW)[0]


def test_the_plan_in_the_prompt_is_accepted_as_it_is_shown(folder):
    def copy_example(request):
        return json.loads(re.search(r'^\{"tasks".*', request.messages[0].content, re.MULTILINE)[0])

    result, _ = research({PLAN: copy_example, ANSWER: "It is 7 [task sums].", "Item:": read_bill}, folder)
    assert (result.status, statuses(result)["sums"]) == ("succeeded", "succeeded")


def test_a_reader_in_a_fan_out_sees_and_can_open_only_its_own_file(folder):
    rows = task("bills", "reader", "Vendor total", for_each="files", scope=["a.txt", "c.txt"])
    script = {"Item:\na.txt": [call("read_file", path="c.txt"), found("Acme")], "Item:\nc.txt": found("Zephyrine")}
    _, model = research({PLAN: plan(rows), ANSWER: "Acme [a.txt:1].", **script}, folder)
    assert "Vendor: Acme" in said(model, "Item:\na.txt")[-1]
    assert "Zephyrine" not in said(model, "Item:\na.txt")[-1]
    assert "c.txt" not in said(model, "Item:\na.txt")[0]


def test_a_question_that_one_search_settles_costs_one_call(folder):
    result, model = research({"Task:": found("Total: 7")}, folder, "What did Zephyrine charge?")
    assert (result.status, len(model.requests)) == ("succeeded", 1)


def test_a_question_that_the_reader_hands_back_is_planned(folder):
    script = {REVIEW: plan(task("x", "reader", "Zephyrine total")), "Task: What": {"cannot": "It is too wide."}}
    script |= {"Task: Zephyrine": found("Total: 7"), ANSWER: "It is 7 [c.txt:1]."}
    assert research(script, folder, "What did Zephyrine charge?")[0].status == "succeeded"


@pytest.mark.parametrize(
    ("written", "shown", "quotes"),
    [
        (
            "Due [c.txt:1 #2]. Who [c.txt:1 #1].",
            "Due [c.txt:1 #1]. Who [c.txt:1 #2].",
            ["Total: 7", "Vendor: Zephyrine"],
        ),
        ("The total is 7 [c.txt:1].", "The total is 7 [c.txt:1].", ["Total: 7"]),
    ],
)
def test_quotes_that_share_a_line_are_cited_apart(folder, written, shown, quotes):
    tasks = plan(task("x", "reader", "Zephyrine"), task("y", "reader", "Zephyrine bill"))
    result, model = research({PLAN: tasks, ANSWER: written, "Task:": found("Vendor: Zephyrine", "Total: 7")}, folder)
    assert "Evidence [c.txt:1 #2]: Total: 7" in said(model, ANSWER)[0]
    assert result.output.startswith(shown)
    assert [(each.label, each.text) for each in result.citations] == list(
        zip(re.findall(r"\[(.*?)\]", shown), quotes, strict=True)
    )


def test_labels_in_nested_teams_answers_are_renumbered_for_the_team_above(folder):
    def inner(name, quote):
        reader = Worker("a", tools=[files(folder)], search_first=True, evidence="required")
        model = ScriptedModel({ANSWER: f"{quote} [c.txt:1].", "Task:": found(quote)})
        tasks = [task("x", objective="Zephyrine"), task("y", objective="Zephyrine bill")]
        return Supervisor(name, workers=[reader], model=model, plan=tasks, cite=True)

    workers = inner("p", "Vendor: Zephyrine"), inner("q", "Total: 7")
    outer, model = team({ANSWER: "It is 7 [c.txt:1 #2]."}, *workers, cite=True)
    result = outer.run("goal", plan=[task("p", "p"), task("q", "q")])
    assert "Total: 7 [c.txt:1 #2]." in said(model, ANSWER)[0]
    assert [each.text for each in result.citations] == ["Total: 7"]


def test_a_planned_review_leaves_the_review_for_a_failed_task():
    reviews = [plan(task("two", after=["#one"])), plan(task("three", replaces="#two"))]
    script = {REVIEW: reviews, PLAN: plan(task("one"), review=True), ANSWER: "Done."}
    supervisor, model = team({**script, "Task: do two": {"cannot": "No."}, "Task:": "ok"}, max_replans=1)
    assert supervisor.run("goal").status == "succeeded"
    assert ['"review": true' in each for each in said(model, PLAN)] == [True, False, False]


@pytest.fixture
def searxng(monkeypatch):
    monkeypatch.setenv("CHARGEHAND_SEARXNG_URL", "http://127.0.0.1:9")  # No test here gets as far as a search.


def test_research_offers_no_web_tool_unless_the_web_is_chosen(searxng):
    def tools(name):
        return {worker.name for worker in load_team(name).workers}

    assert (tools("research"), tools("research-web")) == ({"reader", "analyst"}, {"web_reader"})


@pytest.mark.parametrize(
    ("web", "reason"),
    [
        ({"objective": "Is zephyrine solvent?"}, "words from the files to the web: zephyrine."),
        ({"objective": "Look it up", "after": ["x"]}, "results to the web"),
        ({"objective": "What is the usual size of bills?"}, None),
    ],
)
def test_a_web_task_that_has_anything_from_the_files_waits_for_a_person(folder, searxng, web, reason):
    script = {REVIEW: [plan(task("w", "web_reader", **web)), plan()], '"web_reader", one': {"cannot": "Offline."}}
    script |= {PLAN: plan(task("x", "reader", "Vendor 7"), review=True), ANSWER: "It is [c.txt:1]."}
    result, model = research({**script, "Task:": found("Vendor: Zephyrine")}, folder, name="research-files-web")
    if reason:
        assert reason in result.waiting[0].message
    assert bool(said(model, '"web_reader", one')) == (reason is None)


def test_a_web_run_that_continues_one_over_files_waits_for_a_person(folder, searxng):
    first, _ = research({"Task:": found("Total: 7")}, folder, "What did Zephyrine charge?")
    model = ScriptedModel({PLAN: plan(task("w", "web_reader", "Is that usual?"))})
    result = load_team("research-web").run("Is that usual?", model=model, continues=first.id)
    assert "an earlier run" in result.waiting[0].message


def test_a_count_after_a_failed_reader_is_of_all_the_files(folder):
    rows = task("bills", "reader", "Read the bill", for_each="files", expected_output=FIELDS)
    sums = task("sums", "analyst", after=["bills"], inputs={"sql": "SELECT count(*) n FROM bills"})
    again = {**rows, "id": "again", "replaces": "bills"}
    script = {REVIEW: [plan({**again, "scope": ["d.txt"]}), plan(again)], PLAN: plan(rows, sums)}
    script |= {ANSWER: "It is 4 [task sums].", "Item:\nd.txt": [{"cannot": "No."}, read_bill], "Item:": read_bill}
    result, model = research(script, folder)
    assert (result.status, "| 4 |" in result.citations[0].text) == ("succeeded", True)
    assert len(said(model, "Item:\na.txt")) == 1
