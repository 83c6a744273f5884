"""Workers that have no workspace see the changes of the tasks before them."""

import subprocess
from pathlib import Path

import pytest

from chargehand import Runs, Supervisor, Worker, tool, worker
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files, workspace, write_file
from tests.workspace.test_workspaces import contents, pytestmark, repo, shell, steps  # noqa: F401

CHANGE = "echo new > a.txt; rm b.txt; mkdir -p docs; echo Herons wade. > docs/new.md"


@pytest.fixture
def root(repo):  # noqa: F811
    (repo / ".gitignore").write_text("data/\ndist/\n")
    (repo / "data").mkdir()
    (repo / "data" / "in.txt").write_text("ignored\n")
    return repo


def coder_of(root, replies=None, **keywords):
    return Worker("coder", tools=[workspace(root)], model=ScriptedModel({"": replies or shell(CHANGE)}), **keywords)


def team_with(root, later, **packet):
    plan = [
        {"id": "a", "worker": "coder", "objective": "change"},
        {"id": "b", "worker": later.name, "objective": "Where do herons go?", "after": ["a"], **packet},
    ]
    return Supervisor("t", workers=[coder_of(root), later], plan=plan)


def run_after(root, later, **packet):
    return team_with(root, later, **packet).run("go")


def reader_of(tools, *calls, **keywords):
    """Its output is the results of its calls."""

    def reply(request):
        results = [each.content for each in request.messages if each.role == "tool"]
        return calls[len(results)] if len(results) < len(calls) else "|".join(results) or request.messages[1].content

    return Worker("reader", tools=tools, model=ScriptedModel({"": reply}), evidence="off", **keywords)


def test_a_reader_sees_the_changes_before_it(root, tmp_path):
    @tool(effect="read", scope={"path": "path"}, thread=True)
    def size(path: str) -> int:
        """A file's size."""
        return Path(path).stat().st_size

    calls = [call("read_file", path="a.txt"), call("list_files"), call("search_files", query="herons")]
    before = contents(root)
    result = run_after(root, reader_of([files(root), size], *calls, call("size", path="a.txt")))
    read, listed, found, measured = result.output["b"].split("|")
    assert ("new" in read, "line 0" in read, "b.txt" in listed, "new.md" in listed) == (True, False, False, True)
    assert ("Herons wade." in found, measured) == (True, "4")
    assert contents(root) == before
    assert not list(tmp_path.rglob("environments/*"))


@pytest.mark.parametrize(
    ("folder", "path"), [("docs/..", "docs/new.md"), ("docs", "new.md"), ("..", "repo/docs/new.md")]
)
def test_a_readers_folder_may_be_inside_or_around_the_workspace(root, folder, path):
    (root / "docs").mkdir()
    result = run_after(root, reader_of([files(root / folder)], call("read_file", path=path)))
    assert "Herons wade." in result.output["b"]


def test_a_reader_keeps_the_ignored_files_that_its_scope_names(root):
    reader = reader_of([files(root)], call("read_file", path="data/in.txt"))
    assert "ignored" in run_after(root, reader, scope=["data/in.txt"]).output["b"]


def test_a_reader_can_replace_a_file_that_no_task_changed(root):
    calls = call("read_file", path="data.md"), call("write_file", path="data.md", content="second")
    (root / "data.md").write_text("first")
    team = team_with(root, reader_of([files(root), write_file(root)], *calls))
    team.run("go", id="r")
    Runs().approve("r")
    team.resume("r")
    assert (root / "data.md").read_text() == "second"


def test_a_fan_out_is_over_the_changed_files(root):
    @worker(thread=True)
    def first_word(task) -> str:
        return f"{task.item} {(task.folder / task.item).read_text().split()[0]}"

    result = run_after(root, first_word, for_each="files", scope=["*.txt", "docs/"])
    assert result.output["b"] == ["a.txt new", "docs/new.md Herons"]


def test_what_a_function_changes_joins_the_patch(root):
    @worker(thread=True)
    def build(task) -> bool:
        text = (task.folder / "a.txt").read_text() + (task.folder / "data" / "in.txt").read_text()
        (task.folder / "a.txt").write_text(text.upper())
        (task.folder / "dist").mkdir()
        (task.folder / "dist" / "out").write_text(text)
        return (task.folder / "b.txt").exists()

    before, result = contents(root), run_after(root, build)
    assert (result.output["b"], "+NEW\n+IGNORED\n" in result.patch) == (False, True)
    assert [each.path for each in result.changes.files] == ["a.txt", "b.txt", "docs/new.md"]
    assert contents(root) == {**before, "dist/out": (b"new\nignored\n", False)}


def test_git_in_a_functions_copy_does_not_find_the_users_repository(root):
    @worker(thread=True)
    def status(task) -> int:
        return subprocess.run(["git", "status"], cwd=task.folder, capture_output=True, check=False).returncode

    assert team_with(root, status).run("go", store=root / ".chargehand").output["b"] == 128


def test_a_function_keeps_to_its_writes(root):
    @worker(attempts=1)
    def scribble(task) -> str:
        return str((task.folder / "a.txt").write_text("scribble"))

    result = run_after(root, scribble, writes=["docs/"])
    assert "do not allow a change to a.txt" in result.tasks[1].error.message
    assert "scribble" not in result.patch


def test_a_peer_sees_what_its_asker_has_changed_so_far(root):
    replies = steps(call("shell", command=CHANGE), call("ask_peer", peer="reader", request="Read it"))
    workers = [coder_of(root, replies, peers="reader"), reader_of([files(root)], call("read_file", path="docs/new.md"))]
    result = Supervisor("t", workers=workers, plan=[{"id": "a", "worker": "coder", "objective": "change"}]).run("go")
    assert "Herons wade." in result.output["a"]


def test_a_subscriber_sees_the_changes_and_can_make_none(root):
    seen, failures = [], [ValueError("Not yet.")]

    @worker(on="run.succeeded", thread=True, attempts=1)
    def note(task) -> str:
        if failures:
            raise failures.pop()
        seen.append((task.folder / "a.txt").read_text())
        return "Noted."

    model = ScriptedModel({"": shell("cat docs/new.md; touch late")})
    late = Worker("late", tools=[workspace(root)], model=model, on="task.succeeded:coder")
    plan = [{"id": "a", "worker": "coder", "objective": "change"}]
    first = (team := Supervisor("t", workers=[coder_of(root), note, late], plan=plan)).run("go", id="r")
    said = model.requests[-1].messages[-1].content
    assert ("Herons wade." in said, "may change nothing" in said) == (True, True)
    Runs().retry("r")
    assert (team.resume("r").patch, seen) == (first.patch, ["new\n"])
    assert "late" not in [each.path for each in first.changes.files]
