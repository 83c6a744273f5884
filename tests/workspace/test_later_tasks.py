"""Workers that have no workspace see the changes of the tasks before them."""

import os
import subprocess
import venv
from pathlib import Path

import pytest

from chargehand import Runs, Supervisor, Worker, tool, worker
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files, workspace, write_file
from chargehand.tools import git as git_tools
from tests.skills import kit
from tests.workspace.test_workspaces import contents, git, pytestmark, repo, shell, steps  # noqa: F401

CHANGE = "echo new > a.txt; rm b.txt; mkdir -p docs; echo Herons wade. > docs/new.md"


@pytest.fixture
def root(repo):  # noqa: F811
    (repo / ".gitignore").write_text("data/\ndist/\n")
    (repo / "data").mkdir()
    (repo / "data" / "in.txt").write_text("ignored\n")
    return repo


def coder_of(root, replies=None, **keywords):
    return Worker("coder", tools=[workspace(root)], model=ScriptedModel({"": replies or shell(CHANGE)}), **keywords)


def team_with(root, later, replies=None, **packet):
    plan = [
        {"id": "a", "worker": "coder", "objective": "change"},
        {"id": "b", "worker": later.name, "objective": "Where do herons go?", "after": ["a"], **packet},
    ]
    return Supervisor("t", workers=[coder_of(root, replies), later], plan=plan)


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


def approved(team):
    result = team.run("go", id="r")
    while result.status == "waiting":
        Runs().approve("r")
        result = team.resume("r")
    return result


@pytest.mark.parametrize(("folder", "prefix"), [(".", ""), ("..", "repo/")])
def test_what_write_file_writes_joins_the_patch_unless_it_is_ignored(root, folder, prefix):
    calls = [
        call(name, path=prefix + path, **more)
        for path in ("a.txt", "data/in.txt")
        for name, more in (("read_file", {}), ("write_file", {"content": "second"}), ("read_file", {}))
    ]
    tools = [files(root / folder), tool(write_file(root / folder), harmless=True)]
    team = team_with(root, reader_of(tools, *calls), scope=[f"{prefix}a.txt", f"{prefix}data/in.txt"])
    before, result = contents(root), approved(team)
    assert ["second" in each for each in result.output["b"].split("|")] == [False, False, True] * 2
    assert ("+second" in result.patch, "data/" in result.patch) == (True, False)
    assert (contents(root)["a.txt"], (root / "data/in.txt").read_text()) == (before["a.txt"], "second")
    Runs().rollback("r")
    team.resume("r")
    assert contents(root) == before


def test_the_writes_of_one_turn_and_of_a_second_attempt_are_all_kept(root):
    writes = [call("write_file", path=f"docs/{name}.md", content=name) for name in "xy"]
    model = ScriptedModel([writes, RuntimeError("Down."), writes, "Done."])
    writer = Worker("writer", tools=[write_file(root)], model=model, attempts=2)
    before, result = contents(root), approved(team_with(root, writer))
    assert (result.status, result.tasks[1].attempts, contents(root)) == ("succeeded", 2, before)
    assert [each.path for each in result.changes.files][-2:] == ["docs/x.md", "docs/y.md"]


def test_a_skills_script_reads_the_changes_and_adds_to_them(root, tmp_path):
    kit.skill(tmp_path, files={"up.sh": "tr a-z A-Z < a.txt > up.txt"})
    tools, calls = [files(root), write_file(root)], [kit.LOAD, kit.script("up.sh")]
    before, result = contents(root), approved(team_with(root, reader_of(tools, *calls, skills=tmp_path / "skills")))
    assert ("+NEW" in result.patch, contents(root)) == (True, before)


@pytest.mark.parametrize("folder", [".", "tests"])
def test_git_diff_has_the_changes_and_the_users_own(root, folder):
    (root / "tests/.env").write_text("KEY=1\n")
    (root / "tests/large.bin").write_text("lower\n")
    (root / "tests/mine.txt").write_text("first\n")
    (root / ".gitattributes").write_text("*.bin filter=upper\n")
    git(root, "config", "filter.upper.clean", "tr a-z A-Z")
    os.utime(root / "tests/large.bin", (0, 0))
    git(root, "add", ".")
    git(root, "commit", "-qm", "second")
    (root / "tests/mine.txt").write_text("uncommitted\n")
    before = contents(root / ".git")
    reviewer = reader_of([*git_tools(root)], call("git_diff"), call("git_log"))
    team = team_with(root / folder, reviewer, replies=shell("echo Herons > $(ls -d tests || echo .)/new.md"))
    diff, log = team.run("go").output["b"].split("|")
    assert [each in diff for each in ("Herons", "uncommitted", "large.bin", "a.txt", "Hidden")] == [1, 1, 0, 0, 0]
    assert ("second" in log, contents(root / ".git")) == (True, before)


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


def test_git_in_a_functions_copy_shows_the_changes_and_refuses_a_commit(root):
    @worker(thread=True)
    def status(task) -> str:
        with pytest.raises(subprocess.CalledProcessError, match="commit"):
            git(task.folder, "commit", "-am", "lost")
        return git(task.folder, "status", "--porcelain")

    output = team_with(root, status).run("go", store=root / ".chargehand").output["b"]
    assert output == " M a.txt\n D b.txt\n A docs/new.md\n?? .gitignore\n"


@pytest.mark.parametrize("kind", ["thread", "process", "command"])
def test_only_a_python_that_starts_in_the_copy_imports_it_under_an_editable_install(root, kind):
    (root / "code").mkdir()
    (root / "code/shop.py").write_text("print('old')")
    venv.create(root / ".venv", symlinks=True)
    (next(root.glob(".venv/lib/*/site-packages")) / "shop.pth").write_text(f"{root}/code\n")
    line = f'for each in "$CHARGEHAND_FOLDER" /; do cd "$each"; {root}/.venv/bin/python -Bc "import shop"; done'

    def run(task) -> str:
        return subprocess.getoutput(f"CHARGEHAND_FOLDER={task.folder}; {line}")

    later = Worker("run", command=line) if kind == "command" else worker(run, thread=kind == "thread")
    before, team = dict(os.environ), team_with(root, later, replies=shell("sed -i s/old/new/ code/shop.py"))
    assert (team.run("go").output["b"].split(), os.environ) == (["new", "old"], before)


def test_a_batch_stays_one_call_and_each_task_keeps_its_own_changes(root):
    @worker(batch=3, thread=True, attempts=1)
    def note(tasks) -> list[int]:
        for task in tasks:
            (task.folder / f"{task.id}.md").write_text((task.folder / "a.txt").read_text())
        return [ValueError("No.") if task.id == "y" else len(tasks) for task in tasks]

    plan = [{"id": "a", "worker": "coder", "objective": "change"}]
    plan += [{"id": id, "worker": "note", "objective": id, "after": ["a"]} for id in "xyz"]
    result = Supervisor("t", workers=[coder_of(root), note], plan=plan).run("go")
    assert [each.output for each in result.tasks[1:]] == [3, None, 3]
    assert [each.path for each in result.changes.files][-2:] == ["x.md", "z.md"]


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
