"""Credential files and what a .gitignore excludes are hidden, and a run says what it left out."""

import random
import subprocess

import pytest

from chargehand import Runs, Supervisor, Worker, worker
from chargehand.contracts.tools import ToolError
from chargehand.testing import ScriptedModel
from chargehand.tools import files
from chargehand.workspace.scope import list_paths, names_hidden

RULES = {".gitignore": "*.log\n!keep.log\nbuild/\n/top.txt\n", "sub/.gitignore": "!sub.log\nlocal.txt\n"}
VISIBLE = ["credentials/a.py", "id_rsa.pub", "keep.log", "local.txt", "secrets.py", "sub/sub.log", "sub/top.txt"]
HIDDEN = ["a.log", "build/a.txt", "build/b.log", "top.txt", "sub/local.txt", "id_rsa", "sub/Site.PEM", "prod.env"]


@pytest.mark.parametrize(
    ("named", "revealed"),
    [
        ("**/*", []),
        ("sub", []),
        ("**/*.txt", []),
        ("build", ["build/a.txt"]),
        ("**/*.log", ["a.log"]),
        ("sub/local.txt", ["sub/local.txt"]),
        ("{id_rsa,x}", ["id_rsa"]),
        ("**/*.PEM", ["sub/Site.PEM"]),
    ],
)
def test_only_a_scope_that_names_them_reveals_them(docs, named, revealed):
    docs.write(RULES | dict.fromkeys(VISIBLE + HIDDEN, "needle"))
    scope = ((".", named),)
    assert list_paths(docs.root, scope) == sorted(VISIBLE + revealed)
    assert set(docs.found("needle", scope=scope)) <= {*VISIBLE, *revealed}
    assert names_hidden(docs.root, named) == bool(revealed)
    assert set(list_paths(docs.root, ((".",), (named,)))) <= set(VISIBLE)
    for path in set(HIDDEN) - set(revealed):
        with pytest.raises(ToolError, match="is hidden"):
            docs.read(path, scope=scope)


def test_a_link_does_not_reveal_them(docs):
    docs.write(RULES | {"a.log": "needle"})
    (docs.root / "a.txt").symlink_to("a.log")
    with pytest.raises(ToolError, match="links to something outside"):
        docs.read("a.txt")


def test_a_gitignore_in_a_code_page_is_refused_and_not_passed_over(docs):
    docs.write({"café.txt": "needle", ".gitignore": "café.txt".encode("cp1252")})
    for use in (docs.list, lambda: docs.read("café.txt"), lambda: docs.search("needle")):
        with pytest.raises(ToolError, match=r'"\.gitignore" can.t be read: it is not UTF-8'):
            use()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_gitignore_may_have_windows_line_ends_and_invalid_lines(docs, encoding):
    docs.write(dict.fromkeys(["a.txt", "b.txt", "café.txt"], ""))
    (docs.root / ".gitignore").write_bytes("a.txt  \r\n[z-a]\r\n!\r\nx\\\r\ncafé.txt".encode(encoding))
    assert list_paths(docs.root, ()) == ["b.txt"]


def test_the_rules_are_those_of_git(docs):
    folders = ["", "a/", "b/", "a/a/", "a/b/", "a/b/a/"]
    docs.write({folder + name: "" for folder in folders for name in ("x.txt", "y.md")})
    lines = ["*", "*/", "a", "a/", "/a", "b/", "a/*", "a/**", "**/b", "a/b", "a/**/x.txt", "*.md", "/*", "[xy].t?t"]
    subprocess.run(["git", "init", "-q"], cwd=docs.root, check=True)
    chance = random.Random(1)
    for _ in range(200):
        rules = {
            f"{folder}.gitignore": "\n".join(chance.choice(["", "!"]) + each for each in chance.sample(lines, 3))
            for folder in ("", "a/")
        }
        docs.write(rules)
        command = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
        listed = subprocess.run(command, cwd=docs.root, check=True, capture_output=True, text=True).stdout.split()
        assert list_paths(docs.root, ()) == [path for path in listed if "gitignore" not in path], rules


def test_coverage_names_what_a_worker_could_not_see(docs):
    docs.write(RULES | dict.fromkeys(["a.txt", "a.log", "build/a.txt", ".env"], "text"))
    team = Supervisor("team", workers=[Worker("reader", "Reads.", tools=[files(docs.root)])])
    result = team.run("Go", model=ScriptedModel({"": "done"}), plan=[{"id": "a", "worker": "reader", "objective": "x"}])
    assert (result.coverage.unopened, result.coverage.left_out) == (("a.txt",), (".env", "a.log", "build/"))


@worker
async def echo(task):
    return task.item


def over_files(root):
    plan = [{"id": "all", "worker": "echo", "objective": "x", "for_each": "files"}]
    return Supervisor("team", workers=[echo]).run("Go", files=root, plan=plan)


def test_for_each_names_hidden_files_and_fails_for_those_that_it_cannot_open(docs):
    docs.write({"a.txt": "", "id_rsa": ""})
    result = over_files(docs.root)
    assert (result.status, result.output, result.coverage.left_out) == ("succeeded", {"all": ["a.txt"]}, ("id_rsa",))
    (docs.root / "b.txt").symlink_to("gone.txt")
    result = over_files(docs.root)
    assert result.status != "succeeded"
    assert [task.output for task in result.tasks if task.id == "all[0]"] == ["a.txt"]
    assert ([each.path for each in result.unreadable], result.coverage.left_out) == (["b.txt"], ("b.txt", "id_rsa"))


def test_a_retry_does_not_pass_over_a_file_that_could_not_be_opened(docs):
    seen = []

    @worker
    async def echo(task):
        seen.append(task.item)

    docs.write({"a.txt": ""})
    (docs.root / "b.txt").symlink_to("gone.txt")
    plan = [{"id": "all", "worker": "echo", "objective": "x", "for_each": "files"}]
    supervisor = Supervisor("team", workers=[echo], plan=plan)
    supervisor.run("Go", id="r", files=docs.root)
    Runs().retry("r")
    result = supervisor.resume("r")
    assert result.status != "succeeded" and seen == ["a.txt"]
    [fan] = [task for task in result.tasks if task.id == "all"]
    assert "b.txt" in fan.error.message and "start a new run" in fan.error.message


def test_for_each_fails_if_every_file_is_ignored(docs):
    docs.write({".gitignore": "*\n", "a.txt": ""})
    result = over_files(docs.root)
    assert result.status == "failed"
    assert "a.txt. Name them in the task's `scope`" in result.dead[0].error.message


@pytest.mark.parametrize("named", ["id_rsa", "a.log", "{.env,b.txt}"])
def test_a_models_plan_cannot_name_them(docs, named):
    docs.write(RULES | dict.fromkeys(["id_rsa", "a.log", ".env", "b.txt"], "text"))
    tasks = [{"id": id, "worker": "reader", "objective": f"Read {id}", "scope": [named]} for id in "ab"]
    model = ScriptedModel({"": {"tasks": tasks}})
    workers = [Worker(name, "Reads.", tools=[files(docs.root)]) for name in ("reader", "other")]
    assert Supervisor("team", workers=workers).run("Go", model=model).status == "failed"
    assert "names hidden files" in model.requests[1].messages[-1].content
