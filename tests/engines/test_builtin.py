"""The built-in teams, served from a folder that is not the client's."""

import json

import pytest

from tests.review.conftest import repo  # noqa: F401
from tests.review.kit import FLAWED, NOTHING, found
from tests.servers import ChatServer

MODEL = ("--model", "openai:stand-in")


@pytest.fixture
def served(site, monkeypatch):
    """Starts a process for a built-in team, and gives the server that stands in for its model."""
    with ChatServer(None) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        (site.folder / "in").mkdir()
        (site.folder / "in" / "acme.txt").write_text("Acme refunds take 10 days.\n")

        def served(team, respond):
            server.respond = respond
            (empty := site.folder.parent / "empty").mkdir()
            site.work(team=team, cwd=empty)
            return server

        yield served


def test_research_reads_the_folder_that_the_client_was_in(site, served):
    answer = {"answer": "10 days", "evidence": [{"quote": "Acme refunds take 10 days.", "source": "acme.txt"}]}
    server = served("research", lambda body: answer)
    done = site("run", "research", "How long do refunds take?", *MODEL, cwd=site.folder / "in")
    assert done.stdout.strip() == "10 days\n\nSources: acme.txt"
    assert "Acme refunds take 10 days." in json.dumps(server.requests[0])


def test_extract_gives_its_rows_and_the_same_command_follows_it(site, served):
    def respond(body):
        site.until((site.folder / "open").exists)
        return {"vendor": "Acme", "days": 10}

    server = served("extract", respond)
    command = ("extract", "vendor: string, days: integer", "in", "--id", "a", *MODEL)
    first = site.spawn(*command)
    site.until(lambda: server.requests)
    second = site.spawn(*command)
    site.hear(second, "resumed")
    site.touch("open")
    assert site.result(first) == site.result(second) == {"file": "acme.txt", "vendor": "Acme", "days": 10}
    assert len(server.requests) == 1


def test_extract_refuses_a_class_whose_validators_no_worker_process_would_run(site):
    (site.folder / "rows.py").write_text("import dataclasses\n\n@dataclasses.dataclass\nclass Row:\n    vendor: str\n")
    assert "JSON Schema" in site("extract", "rows:Row", ".", *MODEL, code=2).stderr


def test_review_prints_its_report(site, served, repo):  # noqa: F811
    served("review", lambda body: {"findings": [found()]} if "security flaws" in str(body) else NOTHING)
    repo.write("app.py", FLAWED)
    done = site("review", *MODEL, "--fail-on", "high", code=1, cwd=repo.root)
    assert done.stdout.startswith("# Code review\n\n1 finding (1 high) in 1 file changed since `HEAD`")
