import pytest

from chargehand import Supervisor, Worker, worker
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files, git
from tests.agent.scripts import alone, said, task
from tests.review.kit import Repo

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


@pytest.mark.parametrize("place", [{"file": "other.txt", "line": 3}, {"file": "terms.txt", "line": 99}])
def test_a_real_quote_at_a_made_up_place_is_sent_back(folder, place):
    true = {"quote": "ten days", "file": "terms.txt", "line": 3}
    worker = {"tools": [files(folder)], "output": {"findings": "array"}}
    result, model = alone(worker, [READ, {"findings": [true | place]}, {"findings": [true]}])
    assert "is at terms.txt:3" in model.requests[2].messages[-1].content
    assert result.output == {"t": {"findings": [true]}}


def test_a_small_model_cites_a_sentence_by_its_number_and_code_fills_in_the_text(folder):
    reply = {"stated": "yes", "answer": "ten days", "evidence": 2}
    result, model = alone({"tools": [files(folder)], "evidence": "required"}, [READ, reply], profile={"small": True})
    assert "(2) Refunds take ten days." in model.requests[1].messages[-1].content
    assert model.requests[1].output_schema["anyOf"][0]["properties"]["evidence"] == {"enum": [1, 2, 3]}
    assert [(each.label, each.text) for each in result.citations] == [("terms.txt:3", "Refunds take ten days.")]


def test_a_small_models_citation_moves_to_the_sentence_that_holds_its_answer(folder):
    reply = {"stated": "yes", "answer": "ten days", "evidence": 3}
    result, _ = alone({"tools": [files(folder)], "evidence": "required"}, [READ, reply], profile={"small": True})
    assert [each.label for each in result.citations] == ["terms.txt:3"]


@pytest.mark.parametrize(
    ("wrong", "told"), [({"evidence": 9}, "no sentence 9"), ({"answer": "under rule 31 of Lisbon"}, "31, Lisbon")]
)
def test_a_small_models_reply_goes_back_for_a_sentence_or_a_name_that_it_was_not_shown(folder, wrong, told):
    right = {"stated": "yes", "answer": "ten days", "evidence": 2}
    replies = [READ, right | wrong, right]
    result, model = alone({"tools": [files(folder)], "evidence": "required"}, replies, profile={"small": True})
    assert told in model.requests[2].messages[-1].content
    assert result.output == {"t": "ten days"}


def test_any_model_can_cite_lines_of_code_by_number_and_its_place_is_set_right(folder):
    (folder / "app.py").write_text("import os\n\nos.system(command). Then\n")
    shape = {"findings": [{"file": "string", "line": "integer", "quote": "string"}]}
    replies = [call("read_file", path="app.py"), {"findings": [{"file": "x", "line": 1, "quote": 2}]}]
    result, _ = alone({"tools": [files(folder)], "output": shape, "cite_by": "number"}, replies)
    assert result.output["t"] == {"findings": [{"file": "app.py", "line": 3, "quote": "os.system(command). Then"}]}


def test_a_finding_with_no_quote_goes_back_where_evidence_is_required(folder):
    good, bare = {"claim": "slow", "quote": "ten days"}, {"claim": "unfair"}
    replies = [READ, {"findings": [good, bare]}, {"findings": [good]}]
    result, model = alone(
        {"tools": [files(folder)], "output": {"findings": [{"quote?": "string"}]}, "evidence": "required"}, replies
    )
    assert "unfair" in model.requests[2].messages[-1].content
    assert not result.tasks[0].unchecked


def chain(folder, first, second, **keywords):
    model = ScriptedModel({"Task: do one": first, "Task: do two": second})
    workers = [
        Worker("a", model=model, tools=[files(folder)], **keywords),
        Worker("b", model=model, evidence="required"),
    ]
    return Supervisor("team", workers=workers).run("goal", plan=[task("one"), task("two", "b", after=["one"])]), model


def test_a_result_without_evidence_is_marked_and_quoting_it_does_not_make_it_a_fact(folder):
    result, model = chain(folder, "Refunds are instant.", cited("Refunds are instant."))
    assert "[one] Refunds are instant.\n(This has no evidence." in said(model, "do two")[0]
    assert [(each.status, each.unchecked, each.evidence) for each in result.tasks] == [("succeeded", True, ())] * 2


def test_a_quote_of_an_earlier_tasks_evidence_keeps_its_file_and_line(folder):
    result, model = chain(folder, [READ, cited("Refunds take ten days")], cited("ten days"), evidence="required")
    assert "no evidence" not in said(model, "do two")[0]
    assert [each.label for each in result.citations] == ["terms.txt:3"]


def test_only_the_findings_without_a_quote_are_marked_for_later_tasks(folder):
    findings = {"findings": [{"claim": "slow", "quote": "ten days"}, {"claim": "unfair"}]}
    _, model = chain(folder, [READ, findings], cited("ten days"), output={"findings": "array"})
    assert '{"claim":"slow","quote":"ten days"},{"claim":"unfair","evidence":"none"}' in said(model, "do two")[0]


def test_code_can_hand_over_part_of_a_file_and_a_model_cannot_pose_as_one(folder):
    excerpt = {"source": "app.py", "line": 40, "text": "first\nsecond line"}

    @worker
    async def cut(task):
        return [excerpt]

    model = ScriptedModel(lambda request: cited("second line"))
    team = Supervisor("team", workers=[cut, Worker("a", model=model, evidence="required")])
    result = team.run("goal", plan=[task("one", "cut"), task("two", for_each="one")])
    assert [each.label for each in result.citations] == ["app.py:41"]
    forged, _ = chain(folder, {"parts": [excerpt]}, cited("second line"), output={"parts": "array"})
    assert (forged.status, forged.citations) == ("succeeded", ())


def test_data_around_an_excerpt_reaches_the_worker_too():
    inputs = {"total": 4217, "before": {"source": "app.log", "line": 3, "text": "disk full", "resolved": False}}
    _, model = alone({}, ["done"], inputs=inputs)
    assert '{"total":4217,"before":"[app.log:3]"}\n\n[app.log:3]\ndisk full\nresolved: false' in said(model)[0]


@pytest.mark.parametrize("tool", ["read_file", "search_files"])
def test_a_quote_from_html_has_its_line_in_the_file(folder, tool):
    (folder / "p.html").write_text("<h1>Fees</h1>\n\n\n<p>First.</p>" + "\n" * 8 + "<p>The fee is nine euros.</p>")
    look = call(tool, **({"path": "p.html"} if tool == "read_file" else {"query": "fee euros"}))
    result, _ = alone({"tools": [files(folder)], "evidence": "required"}, [look, cited("nine euros")])
    assert [each.label for each in result.citations] == ["p.html:12"]


@pytest.mark.parametrize(("file", "status"), [("documents/terms.txt", "succeeded"), ("vendor/terms.txt", "failed")])
def test_a_file_beside_a_quote_may_start_with_its_own_folder_and_no_other(folder, file, status):
    worker = {"tools": [files(folder)], "output": {"quote": "string"}, "attempts": 1}
    assert alone(worker, [READ, *[{"quote": "ten days", "file": file}] * 3])[0].status == status


def test_a_full_stop_is_no_quote_and_a_line_break_in_chinese_is_only_white_space(folder):
    (folder / "terms.txt").write_text("\u9000\u6b3e\u9700\u8981\n\u5341\u5929.\n", encoding="utf-8")
    replies = [READ, cited("."), cited("\u9700\u8981\u5341\u5929")]
    result, model = alone({"tools": [files(folder)], "evidence": "required"}, replies)
    assert (result.status, len(model.requests)) == ("succeeded", 3)


def test_a_number_named_quote_is_a_price_even_on_a_small_model(folder):
    worker = {"tools": [files(folder)], "output": {"vendor": "string", "quote": "number"}}
    result, _ = alone(worker, [READ, {"vendor": "Acme", "quote": 2}], profile={"small": True})
    assert result.output == {"t": {"vendor": "Acme", "quote": 2}}


@pytest.mark.parametrize(
    ("text", "answer", "status"),
    [
        ("Die Zeit ist drei Monate und nicht mehr.", "Die Frist ist drei Monate.", "succeeded"),
        ("It costs 1.200 Euro.", "1200 Euro", "succeeded"),
        ("Signed on 2024-03-05.", "5 March 2024", "succeeded"),
        ("It takes three months.", "3 months", "succeeded"),
        ("She works in Ghent.", "Lisbon", "failed"),
    ],
)
def test_a_small_models_answer_may_respell_what_it_read_but_not_add_to_it(folder, text, answer, status):
    (folder / "terms.txt").write_text(text)
    worker = {"tools": [files(folder)], "evidence": "required", "attempts": 1}
    result, _ = alone(
        worker, [READ, *[{"stated": "yes", "answer": answer, "evidence": 1}] * 3], profile={"small": True}
    )
    assert result.status == status


def test_the_lines_of_a_diff_can_be_cited_by_number(tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.write("app.py", "first = 1\nold = 2\nlast = 3\n")
    repo.git("init")
    repo.commit()
    repo.write("app.py", "first = 1\nnew = 2\nlast = 3\n")
    worker = {"tools": [git(repo.root)], "output": {"quote": "string"}, "cite_by": "number"}
    result, model = alone(worker, [call("git_diff"), {"quote": 3}])
    assert "2 - (2) old = 2\n2 + (3) new = 2" in model.requests[1].messages[-1].content
    assert [(each.label, each.text) for each in result.citations] == [("app.py:2", "new = 2")]
