"""The `code` team: how a small model rewrites a function, and the review of a patch."""

import json
import subprocess
import sys

import pytest

from chargehand import Runs
from chargehand.store import Store
from chargehand.team.builtin.code import code
from chargehand.testing import ScriptedModel
from chargehand.workspace import sandbox
from tests.review.kit import NOTHING
from tests.servers import ChatServer, Reply

pytestmark = pytest.mark.skipif(bool(sandbox.unavailable()), reason="needs bubblewrap")
ADD = 'def add(a, b):\n    """Adds.\n\n    An example.\n    """\n    c = 0\n    return a - b\n'


@pytest.fixture
def calc(tmp_path):
    (folder := tmp_path / "repo").mkdir()
    (folder / "calc.py").write_text(ADD)
    return folder / "calc.py"


def block(text):
    return f"```python\n{text}\n```\n"


@pytest.mark.parametrize(
    ("reply", "body"),
    [
        ("```python\ndef add(self, a, b):\n    return a + b", "return a + b"),
        (
            block("def add(self, a, b):\n    return a - b") + "Better:\n" + block("def add(self, a, b):\n    return b"),
            "return b",
        ),
        (
            block("import os\nfrom operator import add as plus\n\ndef add(self, a, b):\n    return plus(a, b)"),
            "from operator import add as plus\n        return plus(a, b)",
        ),
    ],
    ids=["stopped at the fence", "the last version", "with the import that it needs"],
)
def test_a_small_model_only_rewrites_the_function_that_the_goal_names(calc, reply, body):
    source = 'class Sum:\n    def add(self, a, b):\n        """Adds."""\n        return a - b\n\n\nX = 1\n'
    calc.write_text(source)
    model = ScriptedModel([reply], small=True)
    assert code().run("Fix `Sum.add`.", id="r", model=model, files=calc.parent).status == "succeeded"
    Runs().apply("r")
    assert calc.read_text() == source.replace("return a - b", body)
    [request] = model.requests
    assert (request.tools, request.output_schema, request.stop) == ((), None, ("\n```\n",))


def test_a_rewritten_function_keeps_its_comments(calc):
    source = 'def add(a, b):\n    # A.\n    c = "#"  # B.\n    if c:\n        # C.\n        return a - b  # D.\n'
    calc.write_text(source)
    model = ScriptedModel([block('def add(a, b):\n    c = "#"\n    if c:\n        return a + b')], small=True)
    code().run("Fix `add`.", id="r", model=model, files=calc.parent)
    Runs().apply("r")
    assert calc.read_text() == source.replace("a - b", "a + b")


@pytest.mark.parametrize(
    "traceback", ["    return a - b", "    c = 0\n>   return a - b"], ids=["one line a frame", "listed function"]
)
def test_a_small_model_is_shown_why_the_check_fails_and_never_asked_the_same_twice(calc, traceback):
    (calc.parent / "AGENTS.md").write_text("Use tabs.")
    (calc.parent / "output").write_text(f"noise\n{traceback}\nE   got -1\n")
    unchanged, right = (block(f"def add(a, b):\n    c = 0\n    return a {sign} b") for sign in "-+")
    model = ScriptedModel([unchanged, unchanged, unchanged, right, "Fixed."], small=True)
    team = code("grep -q + calc.py || { cat output; false; }")
    result = team.run("Fix `add`.", id="r", model=model, files=calc.parent)
    assert (result.status, [each.id for each in result.tasks]) == ("succeeded", ["change", "fix1", "fix2", "fix3"])
    assert "Use tabs." in model.requests[0].messages[0].content
    asked = {each.messages[1].content for each in model.requests[:4]}
    assert len(asked) == 4
    for each in asked:
        assert ("a - b\nE got -1" in each, each.count("c = 0")) == (True, 1)
        assert ("noise" in each, "An example" in each) == (False, False)
    Runs().apply("r")
    assert calc.read_text() == ADD.replace("a - b", "a + b")


def test_a_patch_that_a_retry_changes_is_reviewed_again_with_what_is_left_of_the_budget(calc, tmp_path, monkeypatch):
    def respond(body):
        if "findings" in str(body):
            return NOTHING
        name = "a" if "Task: Write a" in str(body) else "b"
        if not body.get("tools") or body["messages"][-1]["role"] == "tool":
            return "Done."
        if name == "b" and not results:
            return Reply("Not now.", status=400)
        return Reply(tool_calls=[("write_file", {"path": f"{name}.py", "content": "x = 1\n"})])

    def chargehand(*arguments):
        command = [sys.executable, "-m", "chargehand", *arguments, "--json", "--store", tmp_path / "store"]
        results.append(json.loads(subprocess.run(command, capture_output=True, check=True).stdout))

    tasks = [{"id": id, "worker": "coder", "objective": f"Write {id}", "optional": id == "b"} for id in "ab"]
    (plan := tmp_path / "plan.json").write_text(json.dumps(tasks))
    results = []
    with ChatServer(respond) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        flags = ("--repo", calc.parent, "--plan", plan, "--model", "openai:stand-in", "--max-tokens", "900000")
        chargehand("code", "Add files", *flags, "--id", "r", "--review")
        chargehand("retry", "r")
        asked = len(server.requests)
        chargehand("resume", "r-review2")
        assert len(server.requests) == asked
    assert [each["review"]["id"] for each in results] == ["r-review", "r-review2", "r-review2"]
    assert "2 files changed" in results[1]["review"]["report"]
    with Store(tmp_path / "store") as store:
        spent = sum(each.tokens for each in store.list() if each.id != "r-review2")
        assert store.open("r-review2").load().root.budget.tokens == 900000 - spent
