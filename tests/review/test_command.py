"""The real command, against a stand-in server."""

import json
import subprocess
from pathlib import Path

import pytest

from tests import warm
from tests.review.kit import APP, FLAWED, NOTHING, found, lines
from tests.servers import ChatServer, Reply

MODEL = ("--model", "openai:stand-in")


@pytest.fixture
def server(monkeypatch):
    def respond(body):
        return {"findings": [found()]} if "security flaws" in body["messages"][0]["content"] else NOTHING

    with ChatServer(respond) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def chargehand(folder, *args, code=0):
    command = [*warm.command(), *args]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8")
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def test_it_prints_markdown_and_fails_only_when_asked_to(repo, server):
    repo.write("app.py", FLAWED)
    passed = chargehand(repo.root, "review", *MODEL)
    assert passed.stdout.startswith("# Code review\n\n1 finding (1 high) in 1 file changed since `HEAD`")
    failed = chargehand(repo.root, "review", *MODEL, "--fail-on", "high", code=1)
    assert failed.stdout == passed.stdout
    assert failed.stderr.endswith("1 finding is at or above high severity.\n")
    assert len(server.requests) == 2


def test_an_empty_diff_is_valid_sarif_and_costs_no_call(repo, server):
    done = chargehand(repo.root, "review", *MODEL, "--format", "sarif", "--fail-on", "low")
    assert (json.loads(done.stdout)["runs"][0]["results"], server.requests) == ([], [])


@pytest.mark.parametrize("command", [("review",), ("run", "review", "Review it")])
def test_a_bad_repository_exits_2_before_a_model_is_looked_for(tmp_path, command):
    assert "is not in a git repository" in chargehand(tmp_path, *command, code=2).stderr


def test_a_failed_reviewer_exits_1_with_a_report_that_says_so(repo, server):
    repo.write("app.py", FLAWED)
    server.respond = lambda body: Reply("No such model.", status=404)
    done = chargehand(repo.root, "review", *MODEL, code=1)
    assert "This review is incomplete" in done.stdout
    assert "No such model" in done.stderr


def test_run_takes_the_team_by_name_and_passes_on_the_goal(repo, server, tmp_path):
    repo.write("app.py", FLAWED)
    done = chargehand(tmp_path, "run", "review", "Mind the queries", "--files", "repo", *MODEL, "--json")
    assert len(json.loads(done.stdout)["output"]["report"]["findings"]) == 1
    [request] = server.requests
    assert "Mind the queries" in request["messages"][1]["content"]


def test_resume_keeps_the_model_the_format_and_the_threshold(repo, server, tmp_path):
    repo.write("app.py", FLAWED)
    repo.write("more.py", lines(60))
    flags = ("--id", "a", "--format", "sarif", "--fail-on", "high", "--max-calls", "1")
    assert chargehand(repo.root, "review", *MODEL, *flags, code=3).stdout == ""
    repo.write("app.py", APP)
    done = chargehand(tmp_path, "resume", "a", "--max-calls", "9", code=1)
    [result] = json.loads(done.stdout)["runs"][0]["results"]
    assert (result["level"], len(server.requests)) == ("error", 3)


def test_the_team_file_in_the_docs_reviews_a_change(repo, server, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "guides" / "built-in-teams.md").read_text()
    [block] = [each for each in page.split("```") if "review.jobs:diff" in each]
    (tmp_path / "team.yaml").write_text(block.partition("\n")[2])
    repo.write("app.py", FLAWED)
    server.respond = lambda body: {"findings": [found()]}
    monkeypatch.setenv("CHARGEHAND_MODEL", MODEL[1])
    done = chargehand(tmp_path, "run", "team.yaml", "Review it", "--files", "repo", code=1)
    assert [each["line"] for each in json.loads(done.stdout)["report"]["findings"]] == [6]
