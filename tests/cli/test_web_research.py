import json

from tests.models.search_server import MODELS, SearchServer

REPLIES = [
    {"tasks": [{"id": "tide", "worker": "web_reader", "objective": "When is high tide?"}]},
    ["high tide"],
    {"answer": "At 06:12.", "evidence": [{"quote": "High tide is at 06:12."}]},
]


def test_the_web_flag_searches_the_web_and_shows_no_file_of_the_current_folder(cli, monkeypatch):
    (cli.folder / "salaries.txt").write_text("High tide pay is secret.")
    replies = (each if isinstance(each, list) else json.dumps(each) for each in REPLIES)
    with SearchServer("openai", lambda results: next(replies)) as server:
        server.use(monkeypatch)
        done = cli("run", "research", "When is high tide?", "--web", "--model", MODELS["openai"])
    assert done.stdout.strip() == "At 06:12.\n\nSources: https://docs.example.com/tide"
    assert "salaries" not in json.dumps(server.requests)
    assert "is for the `research` team" in cli("run", "review", "g", "--web", code=2).stderr
