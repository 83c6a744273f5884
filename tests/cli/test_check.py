import json
import re
import shlex
import shutil
import sys

import pytest

from tests.servers import ChatServer


def test_the_starter_runs_with_no_model_and_is_never_overwritten(cli):
    _, _, *command = shlex.split(cli("init", "new team").stderr)
    assert json.loads(cli(*command).stdout) == {"sum": {"words": 9}}
    (cli.folder / "new team" / "team.yaml").unlink()
    assert "Nothing was written" in cli("init", "new team", code=2).stderr
    assert not (cli.folder / "new team" / "team.yaml").exists()


def test_the_starters_model_worker_is_valid_once_uncommented(cli):
    cli("init", "new")
    for path in (cli.folder / "new").glob("*.yaml"):
        text = re.sub(r"(?m)^  # (?=writer|  |- )", "  ", path.read_text())
        path.write_text(text.replace("  model: local", "  model: ollama:some"))
    out = cli("check", "new/team.yaml", "--plan", "new/plan.yaml").stdout
    assert "writer (model on ollama:some)" in out and "plan: 4 tasks" in out


def test_check_passes_a_team_with_no_model_but_still_checks_the_rest(cli):
    done = cli("check", "shop.yaml")
    assert done.stdout == "shop\n  clerk (model): Handles refunds.\n    tool refund (once, needs approval)\n"
    assert "note: No model is named" in done.stderr
    assert "no folder" in cli("check", "research", "--files", "absent", code=2).stderr
    assert "OPENAI_API_KEY" in cli("check", "shop.yaml", "--model", "openai:some", code=2).stderr


def test_a_drafted_plan_runs(cli, monkeypatch):
    tasks = [{"id": "one", "worker": "echo", "objective": "Echo"}, {"id": "two", "worker": "book", "objective": "Book"}]
    with ChatServer(lambda body: {"tasks": tasks}) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        plan = "plan", "team.yaml", "Go", "--model", "openai:stand-in"
        drafted = cli(*plan).stdout
        assert "No plan was made" in cli(*plan, "--max-tokens", "5", code=1).stderr
    assert cli.log == []
    (cli.folder / "drafted.yaml").write_text(drafted)
    cli("run", "team.yaml", "Go", "--plan", "drafted.yaml")
    assert sorted(cli.log) == ["one", "two"]


def test_check_warns_of_each_worker_that_needs_a_missing_sandbox(cli):
    cli("init", "skills")
    inner = {"workers": {"smith": {"tools": ["toolsmith"]}}}
    workers = {"coder": {"tools": [{"workspace": "."}]}, "clerk": {"skills": "skills/skills"}, "inner": inner}
    (cli.folder / "mixed.json").write_text(json.dumps({"workers": workers | {"writer": {}}, "model": "ollama:some"}))
    (programs := cli.folder / "programs").mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    said = cli("check", "mixed.json", env={"PATH": str(programs)}).stderr
    assert sorted(re.findall(r'warning: worker "(\w+)" .*, because ', said)) == ["clerk", "coder", "smith"]
    assert "No problems found" not in said


def test_check_lists_only_the_internal_tools_that_act(cli):
    pytest.importorskip("playwright")
    browser = {"hosts": ["example.com"], "executable": sys.executable}
    (cli.folder / "web.json").write_text(json.dumps({"workers": {"clerk": {"tools": [{"browser": browser}]}}}))
    listed = cli("check", "web.json").stdout
    assert "tool browser_submit (once)" in listed and "browser_finish" not in listed
