"""Who reviews what, and what becomes of their findings."""

import re

import pytest

from chargehand import Budget, Runs, load_team
from chargehand.testing import ScriptedModel, call
from tests.review.kit import APP, FLAW, FLAWED, NOTHING, found, gaps, lines, replying, reviewers, shown


@pytest.fixture
def large(repo):
    repo.write("app.py", FLAWED)
    repo.write("more.py", lines(60))
    return repo


def workers(result):
    return sorted(task.worker for task in result.tasks if task.id.endswith("]"))


def test_a_small_diff_costs_one_call_and_code_writes_the_report(repo):
    repo.write("app.py", FLAWED)
    model = replying(found())
    result = repo.review(model, fail_on=None, audience="bankers")
    assert (result.status, workers(result), len(model.requests)) == ("succeeded", ["general"], 1)
    [finding] = result.output["report"]["findings"]
    assert (finding["file"], finding["line"], finding["severity"]) == ("app.py", 6, "high")
    [prompt] = shown(model)
    assert prompt.count("SELECT * FROM") == 1
    assert "bankers" in prompt
    assert "fail_on" not in prompt


def test_a_larger_diff_goes_to_the_three_specialists(large):
    model = replying()
    assert workers(large.review(model)) == ["deployment", "security", "tests"]
    assert [prompt.count("SELECT * FROM") for prompt in shown(model)] == [1, 1, 1]


def test_the_tests_reviewer_is_told_which_tests_changed_in_every_piece(large):
    large.write("tests/test_app.py", "def test_find_escapes_names():\n    assert find('a')\n")
    model = replying()
    large.review(model, piece_size=600)
    seen = [each.messages[1].content for each in model.requests if 'You are "tests"' in each.messages[0].content]
    assert len(seen) > 2
    assert all("tests/test_app.py (added): test_find_escapes_names" in each for each in seen)


def test_a_small_model_gets_short_pieces_and_no_tools(large):
    large.write("more.py", lines(200))
    small, big = replying(small=True), replying()
    assert large.review(small).status == large.review(big).status == "succeeded"
    assert not any(request.tools for request in small.requests)
    assert max(map(len, shown(small))) < 2200
    assert len(small.requests) > len(big.requests) == 3
    assert {"read_file", "search_files"} <= {tool.name for tool in big.requests[0].tools}


def test_duplicates_are_merged_and_a_disagreement_stays_visible(large):
    low = found("db.query(f", severity="low", message="The query is built from input.")
    near = found("check_access(name)", 5, severity="medium", category="tests", message="Name allows SQL injection.")
    model = reviewers(
        security={"findings": [found(), found()]}, deployment={"findings": [low]}, tests={"findings": [near]}
    )
    report = large.report(model)
    [finding] = report["findings"]
    assert (finding["line"], finding["severity"]) == (6, "high")
    opinions = [(each["reviewer"], each["severity"]) for each in finding["found_by"]]
    assert opinions == [("security", "high"), ("tests", "medium"), ("deployment", "low")]
    assert "disagree on its severity" in report["text"]
    assert "- **deployment** (low): The query is built from input." in report["text"]


def test_two_problems_on_one_line_and_one_problem_on_two_lines_stay_apart(large):
    untested = found(severity="low", category="tests", message="No test covers the new query.")
    repeated = [found(f"value_{n} = compute({n})", n, "more.py", "medium", message="Unchecked.") for n in (7, 8)]
    report = large.report(reviewers(security={"findings": [found(), *repeated]}, tests={"findings": [untested]}))
    places = [(each["file"], each["line"], each["category"]) for each in report["findings"]]
    assert places == [
        ("app.py", 6, "security"),
        ("more.py", 7, "security"),
        ("more.py", 8, "security"),
        ("app.py", 6, "tests"),
    ]


@pytest.mark.parametrize(
    ("removed", "line"), [("    check_access(name)\n", 5), ("    return db.query(SQL, name)\n", 5)]
)
def test_a_finding_about_removed_code_points_to_where_it_was(repo, removed, line):
    repo.write("app.py", APP.replace(removed, ""))
    report = repo.report(replying(found(removed.strip(), line)))
    [finding] = report["findings"]
    assert (finding["line"], finding["end_line"], finding["removed"]) == (line, line, True)
    assert "This code was removed here" in report["text"]


def test_a_line_that_was_removed_twice_is_placed_by_its_old_number(repo):
    repo.write("app.py", "check()\n" + lines(20) + "check()\nend()\n")
    repo.commit()
    repo.write("app.py", lines(40, "new") + lines(20) + "end()\n")
    [finding] = repo.report(replying(found("check()", 22, "(removed)/app.py")))["findings"]
    assert (finding["file"], finding["line"], finding["removed"]) == ("app.py", 61, True)


def test_a_miscounted_line_is_set_right_with_no_second_call(repo):
    repo.write("app.py", FLAWED)
    model = replying(found(line=4))
    assert ([each["line"] for each in repo.report(model)["findings"]], len(model.requests)) == ([6], 1)


@pytest.mark.parametrize(("code", "removed"), [(FLAW, False), ("check_access(name)", True)])
def test_a_small_model_points_to_a_line_by_its_number(repo, code, removed):
    def pick(request):
        number = int(re.search(rf"\((\d+)\) +{re.escape(code)}", request.messages[1].content)[1])
        claim = {"quote": number, "file": "?", "line": 0, "message": "Bad.", "category": "security", "severity": "high"}
        return {"findings": [claim]}

    repo.write("app.py", FLAWED.replace("    check_access(name)\n", ""))
    [finding] = repo.report(ScriptedModel(pick, small=True))["findings"]
    assert (finding["file"], finding["line"], finding["removed"]) == ("app.py", 5, removed)
    assert finding["quote"].strip() == code


def test_a_repeated_line_is_placed_where_the_reviewer_said(repo):
    repo.write("twice.py", "run(command)\n\nrun(command)\nlog(\n  token)\n")
    model = replying(found("run(command)", 3, "twice.py"), found("log( token)", 4, "./twice.py", message="A leak."))
    assert [(each["line"], each["end_line"]) for each in repo.report(model)["findings"]] == [(3, 3), (4, 5)]


def test_a_quote_from_outside_the_change_is_set_aside_and_fails_nothing(repo):
    repo.write("old.py", "PASSWORD = 'hunter2'\n")
    repo.commit()
    repo.write("app.py", FLAWED)
    reply = {"findings": [found("PASSWORD = 'hunter2'", 1, "old.py", message="A password in code.")]}
    result = repo.review(reviewers(general=[call("read_file", path="old.py"), reply]), fail_on="low")
    report = result.output["report"]
    assert (result.status, report["findings"], len(report["set_aside"])) == ("succeeded", [], 1)
    assert "1 claim set aside" in report["text"]
    assert "- general (high), `old.py:1`: A password in code." in report["text"]


def test_an_invented_quote_is_sent_back(repo):
    repo.write("app.py", FLAWED)
    model = reviewers(general=[{"findings": [found("eval(name)")]}, {"findings": [found()]}])
    assert [each["quote"].strip() for each in repo.report(model)["findings"]] == [FLAW]
    assert "eval(name)" in model.requests[1].messages[-1].content


def test_a_failed_reviewer_is_named_the_rest_is_kept_and_retry_completes_it(large):
    model = reviewers(security={"findings": [found()]}, deployment=[{"cannot": "Too hard."}, NOTHING])
    result = large.review(model)
    report = result.output["report"]
    assert (result.status, report["complete"], len(report["findings"])) == ("partial", False, 1)
    assert gaps(report) == {
        "app.py": "the deployment reviewer failed on lines 1-6",
        "more.py": "the deployment reviewer failed on lines 1-60",
    }
    assert "This review is incomplete" in report["text"]
    assert len(model.requests) == 3

    Runs().retry(result.id)
    again = load_team("review").resume(result.id, model=model)
    assert (again.status, again.output["report"]["complete"], len(model.requests)) == ("succeeded", True, 4)


@pytest.mark.parametrize(("fail_on", "status"), [("low", "partial"), ("medium", "partial"), ("high", "succeeded")])
def test_fail_on_fails_at_or_above_its_severity(repo, fail_on, status):
    repo.write("app.py", FLAWED)
    assert repo.review(replying(found(severity="medium")), fail_on=fail_on).status == status


def test_a_resumed_run_reviews_the_diff_that_it_started_with(large):
    model, team = reviewers(security={"findings": [found()]}), load_team("review")
    first = team.run("Review it", model=model, files=large.root, budget=Budget(calls=1))
    assert first.status == "waiting"
    large.write("app.py", APP)
    large.write("later.py", "a = 1\n")
    result = team.resume(first.id, model=model, budget=Budget(calls=10))
    report = result.output["report"]
    assert (report["files"], len(report["findings"]), len(model.requests)) == (["app.py", "more.py"], 1, 3)
    assert result.warnings == ()
