"""The `code` team: how a small model rewrites a function, which patches it accepts, and their review."""

import json
import subprocess
import sys

import pytest

from chargehand import Runs
from chargehand.store import Store
from chargehand.team.builtin.code import code
from chargehand.testing import ScriptedModel, call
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


def run_coder(folder, command, check=None):
    model = ScriptedModel([call("shell", command=command), "All tests pass.", "Done."])
    return code(check).run("Go", model=model, files=folder, plan=[{"id": "a", "worker": "coder", "objective": "Go"}])


@pytest.mark.parametrize(
    ("expected", "command", "named", "status"),
    [
        (3, "sed -i s/3/-1/ test_calc.py", "test_calc.py", "partial"),
        (3, "echo true > check.sh", "check.sh", "partial"),
        (3, "touch unittest.py", "unittest.py", "partial"),
        (3, "sed -i 's/a - b/a + b/' calc.py; sed -i 's/1, 2/2, 1/' test_calc.py", "test_calc.py", "succeeded"),
        (-1, "sed -i 's/a - b/a + b/' calc.py; sed -i s/-1/3/ test_calc.py", "test_calc.py", "succeeded"),
        (-1, "sed -i 's/a - b/0/' calc.py; sed -i 's/assert .*/pass/' test_calc.py", "test_calc.py", "partial"),
        (-1, "sed -i 's/a - b/0/' calc.py; sed -i '2i@unittest.skip(1)' test_calc.py", "test_calc.py", "partial"),
        (-1, "rm calc.py test_calc.py", "test_calc.py", "succeeded"),
    ],
    ids=[
        "the bug is now expected",
        "the check's script is emptied",
        "the runner is replaced",
        "a repair that needs no change of the test",
        "a change of behaviour",
        "an assertion is dropped",
        "a test is skipped",
        "a module goes with its tests",
    ],
)
def test_weakened_tests_cannot_pass_a_run(calc, expected, command, named, status):
    test = "import unittest, calc\nclass T(unittest.TestCase):\n    def test(self):\n        assert {}\n"
    calc.with_name("test_calc.py").write_text(test.format(f"calc.add(1, 2) == {expected}"))
    calc.with_name("test_other.py").write_text(test.format(True).replace(", calc", ""))
    calc.with_name("check.sh").write_text("python3 -B -m unittest\n")
    result = run_coder(calc.parent, command, "sh check.sh")
    assert (result.status, result.changes.check.passed, result.changes.changed_tests) == (status, True, (named,))
    assert status == "succeeded" or f"passes only with the changes to {named}" in result.error.message


def test_a_fixing_task_cannot_take_out_a_test_that_the_run_added(calc):
    added, removed = (call("shell", command=each) for each in ("echo assert 0 > test_new.py; touch new", "rm test_*"))
    model = ScriptedModel([added, "Done.", removed, "All tests pass.", "Done."])
    plan = [{"id": "a", "worker": "coder", "objective": "Go"}]
    result = code("test ! -e test_new.py").run("Go", model=model, files=calc.parent, plan=plan)
    assert (result.status, "only with the changes to test_new.py" in result.error.message) == ("partial", True)


@pytest.mark.parametrize(
    ("setting", "other_file", "status"),
    [
        ('addopts = "-k other"', "test_calc.py", "partial"),
        ('testpaths = ["other"]', "test_calc.py", "partial"),
        ('testpaths = ["tests"]', "no_tests_yet.txt", "succeeded"),
        ('name = "calc"', "test_calc.py", "succeeded"),
    ],
)
def test_a_setting_that_leaves_tests_out_cannot_pass_a_run(calc, setting, other_file, status):
    calc.with_name(other_file).touch()
    result = run_coder(calc.parent, f"echo '{setting}' > pyproject.toml", "test -e pyproject.toml")
    assert result.status == status


@pytest.mark.parametrize("check", [None, "true"])
def test_an_empty_patch_is_no_success(calc, check):
    result = run_coder(calc.parent, "true", check)
    assert (result.status, result.error.message) == ("partial", "The tasks changed no file.")


@pytest.mark.parametrize("check", ["true", "false"])
def test_the_coder_is_heard_only_as_itself_and_never_over_a_failed_check(calc, tmp_path, monkeypatch, check):
    def respond(body):
        if not body.get("tools") or body["messages"][-1]["role"] == "tool":
            return "Added b.py.\nAll tests pass."
        return Reply(tool_calls=[("write_file", {"path": "b.py", "content": "x = 1\n"})])

    (plan := tmp_path / "plan.json").write_text(json.dumps([{"id": "a", "worker": "coder", "objective": "Go"}]))
    flags = ("--repo", calc.parent, "--plan", plan, "--model", "openai:stand-in", "--store", tmp_path / "store")
    with ChatServer(respond) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        command = [sys.executable, "-m", "chargehand", "code", "Go", "--id", "r", "--check", check, *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    result = Runs(tmp_path / "store").show("r")
    assert (done.stdout, f"on tree {result.changes.tree[:12]}.\n" in done.stderr) == (result.patch, True)
    if check == "true":
        assert "In the coder's own words, unchecked:\n  Added b.py.\n  All tests pass.\n" in done.stderr
        assert result.output == "Added b.py.\nAll tests pass."
    else:
        assert "tests pass" not in done.stderr
        assert result.output.startswith("The changes were not accepted. The check `false` failed with exit code 1.")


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


def test_each_task_is_told_what_it_needs_to_fix_a_conflict_and_then_the_check(calc):
    def once(reply):
        return lambda request: "Done." if request.messages[-1].role == "tool" else reply

    tasks = [{"id": id, "worker": "coder", "objective": f"do {id}"} for id in "xy"]
    model = ScriptedModel(
        {
            "you write a plan": {"tasks": tasks},
            "You are the supervisor": "Done.",
            "Task: Resolve": once(call("shell", command="sed -i '/^[<=>]\\{7\\}/d' calc.py")),
            "Task: Make": once(call("edit_file", path=str(calc), old="    c = y\n", new="")),
            **{f"Task: do {id}": once(call("shell", command=f"sed -i s/0/{id}/ calc.py")) for id in "xy"},
        }
    )
    result = code('! grep -H "c = y" "$PWD/calc.py"').run("Set c", model=model, files=calc.parent)
    assert (result.status, [each.id for each in result.tasks]) == ("succeeded", ["x", "y", "fix1", "fix2"])
    openings = (each.messages for each in model.requests if len(each.messages) == 2)
    plan, part, _, conflict, check, _ = (f"{system.content}\n{user.content}" for system, user in openings)
    assert ('- "writes": ' in plan, "`! grep -H" in plan) == (True, True)
    assert "The goal of the whole change: Set c\nOther tasks" in part
    assert (
        "from line 6:\n<<<<<<< changes of x\n    c = x\n======= changes of y\n    c = y\n>>>>>>> changes of y\n</data>"
        in conflict
    )
    assert f"<data>\n{calc}:    c = y\n</data>" in check
    assert "Other tasks may" not in conflict + check
