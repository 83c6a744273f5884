import json
import os

import pytest

from chargehand import load_team
from chargehand.testing import ScriptedModel, call
from tests.review.kit import APP, FLAWED, NOTHING, found
from tests.servers import ChatServer, Reply


@pytest.fixture
def coded(tmp_path):
    (repo := tmp_path / "repo").mkdir()
    (repo / "a.py").write_text("x = 1\n")
    model = ScriptedModel([call("edit_file", path="a.py", old="1", new="2"), "Done."])
    plan = [{"id": "a", "worker": "coder", "objective": "Make it 2"}]
    load_team("code").run("Make it 2", id="r", plan=plan, model=model, files=repo, store=os.environ["CHARGEHAND_STORE"])
    return repo / "a.py"


def test_apply_and_rollback_change_the_users_file(cli, coded):
    store = ("--store", os.environ["CHARGEHAND_STORE"])
    assert json.loads(cli("show", "r", "--json", *store).stdout)["patch"].endswith("-x = 1\n+x = 2\n")
    assert (cli("apply", "r", *store).stdout, coded.read_text()) == ("a.py\n", "x = 2\n")
    cli("rollback", "r", *store)
    assert coded.read_text() == "x = 1\n"


@pytest.mark.parametrize("stopped_in", ["r", "r-review"])
def test_resume_reviews_the_patch_of_code_with_review(cli, tmp_path, monkeypatch, stopped_in):
    def respond(body):
        reviewing = "findings" in str(body)
        if not stopped and reviewing == (stopped_in == "r-review"):
            stopped.append(True)
            cli.until(lambda: first.poll() is not None)
        if reviewing:
            return {"findings": [found()]} if "security flaws" in str(body) else NOTHING
        write = Reply(tool_calls=[("write_file", {"path": "app.py", "content": FLAWED})])
        return write if body.get("tools") and body["messages"][-1]["role"] != "tool" else "Done."

    (repo := tmp_path / "repo").mkdir()
    (repo / "app.py").write_text(APP)
    (plan := tmp_path / "plan.json").write_text('[{"id": "a", "worker": "coder", "objective": "Query by name"}]')
    stopped = []
    with ChatServer(respond) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        flags = ("--repo", repo, "--plan", plan, "--model", "openai:stand-in", "--id", "r", "--review")
        first = cli.start("code", "Query by name", *flags)
        cli.until(lambda: stopped or first.poll() is not None)
        first.kill()
        first.wait()
        result = cli.json("resume", stopped_in)
        assert "1 finding (1 high) in 1 file changed since the start of run r." in result["review"]["report"]
        asked = len(server.requests)
        again = cli("resume", "r")
        assert (again.stdout, "SQL injection" in again.stderr, len(server.requests)) == (result["patch"], True, asked)
