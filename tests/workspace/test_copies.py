"""What a task's copy notices of its commands, and that it has nothing of the task that had its files before."""

import subprocess

import pytest

from chargehand import Supervisor, Worker
from chargehand.testing import ScriptedModel, call
from chargehand.tools import workspace
from chargehand.workspace import sandbox
from chargehand.workspace.session import WorkspaceSession
from tests.workspace.test_workspaces import contents, git, repo, shell, steps, team_of  # noqa: F401

pytestmark = pytest.mark.skipif(bool(sandbox.unavailable()), reason="needs bubblewrap")
MAP = "import mmap; f = open('b.txt', 'r+b'); mmap.mmap(f.fileno(), 0)[0] = 66"
COMMANDS = [
    "echo 1 >> a.txt",
    "sed -i s/line/row/ tests/test_a.py",
    "ln a.txt link; echo 2 >> link; rm link",
    "ln a.txt link; echo 3 >> link; mv link other; echo > new; mv new other",
    "ln a.txt kept.pyc",
    "echo 4 >> kept.pyc",
    "echo 5 >> kept.pyc; rm kept.pyc",
    "mkdir gone; ln a.txt gone/link; echo 6 >> gone/link; rm -r gone",
    f'python3 -c "{MAP}"',
    "sleep 1",  # After a second the index is split.
    "mkdir -p deep/er; echo 1 > deep/er/file",
    "mkdir made; ln a.txt made/link; echo 7 >> made/link; rm made/link",
    "echo 1 > made/later; mkdir -p made/in; echo 1 > made/in/file",
    "mv made/in t; rm -r made; ln -s t made",
    "mv deep moved",
    "echo 2 >> moved/er/file; chmod +x b.txt",
    "echo '*.log' > .gitignore; echo > hidden.log",
    "echo > .gitignore",
    "for n in $(seq 60); do echo $n > tests/$n; done",
    "rm tests/1; ln -s 2 tests/1; echo > '*'; rm tests/3",
    "mkdir shut; echo > shut/file; chmod 0 shut/file shut .",
    "echo a > old; touch -d 2020-01-01 old",
    "echo b > old; touch -d 2020-01-01 old",
]


def commands(*lines):
    return steps(*(call("shell", command=each) for each in lines))


def one_at_a_time(root, tasks):
    model = ScriptedModel({f"Task: do {id}": each for id, each in tasks.items()})
    coder = Worker("coder", tools=[workspace(root)], model=model, max_turns=30, concurrency=1)
    return Supervisor(
        "t", workers=[coder], plan=[{"id": id, "worker": "coder", "objective": f"do {id}"} for id in tasks]
    )


def test_each_change_of_a_command_is_recorded_with_that_command(repo, tmp_path, monkeypatch):  # noqa: F811
    record, missed = WorkspaceSession.record, []

    async def compare(session, *written):
        await record(session, *written)
        ignored = ("kept.pyc", "hidden.log") if len(missed) < COMMANDS.index("echo > .gitignore") else ()
        paths = set(contents(session.directory)).difference(ignored)
        missed.append(await session.history.repository.tree_of(session.directory, paths) != session.snapshot.tree)

    monkeypatch.setattr(WorkspaceSession, "record", compare)
    team = one_at_a_time(repo, {"a": commands(*COMMANDS)})
    assert [each.exit_code for each in team.run("go").changes.commands] == [0] * len(COMMANDS)
    assert dict(zip(COMMANDS, missed, strict=True)) == dict.fromkeys(COMMANDS, False)
    assert not list(repo.glob(".git/sharedindex.*"))


def test_a_scoped_command_cannot_replace_a_file_that_it_does_not_see(repo):  # noqa: F811
    task = commands("echo 1 >> a.txt; echo 1 > b.txt", "echo 2 >> a.txt"), {"scope": ["a.txt"]}
    result = team_of(repo, {"a": task}).run("go")
    assert ([each.path for each in result.changes.files], "+1\n+2\n" in result.patch) == (["a.txt"], True)
    assert "do not allow a change to b.txt" in str(result.tasks[0].refusals)


def test_a_reused_copy_is_like_a_new_one(repo):  # noqa: F811
    for name in ("x/same", "y/same", "z/untouched", "z/mode"):
        (repo / name).parent.mkdir(exist_ok=True)
        (repo / name).write_text(name)
    survey = "find . -printf '%p %y %m\\n' -type f -exec grep -H '' {} + | sort"
    litter = (
        "echo more >> a.txt; rm b.txt; echo > new.txt; mkdir -p empty __pycache__/x; echo > __pycache__/x/y; mkfifo p;"
        "mv x t; mv y x; mv t y; chmod 600 z/mode; chmod 700 z; rm -r tests; ln -s z tests; chmod 0 __pycache__/x"
    )
    identity = "stat -c '%i %z' z/untouched"
    # Files from the clock's last tick before the copy was ready are written again, so more must follow that file.
    for number in range(400):
        (repo / f"zz{number}").touch()
    look = f"{identity}; ({survey}) | grep -v zz"
    output = one_at_a_time(repo, {"a": commands(f"{look}; {litter}"), "b": commands(look)}).run("go").output
    assert output["b"] == output["a"]
    assert "./z/mode f" in output["b"]


@pytest.mark.parametrize("folder", [".", "apps/shop"])
def test_a_new_file_is_left_out_if_the_users_git_would_ignore_it(repo, tmp_path, monkeypatch, folder):  # noqa: F811
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    rules = {
        tmp_path / "config/git/ignore": "*.global\n",
        repo / ".git/info/exclude": "*.local\n!but.global\n/apps/shop/only\n",
        repo / ".gitignore": "*.log\n/top\napps/*/out/\n**/shop/cache\napps/**/deep\nother/a\n!apps/shop/but.local\r\n",
        repo / "apps/.gitignore": "/shop/*.tmp\n/a\n",
        repo / "apps/shop/.gitignore": "!but.log\n",
    }
    for file, text in rules.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "rules")
    names = "a.global but.global a.local but.local only a.log but.log top a out/a cache deep a.tmp"
    command = f"for n in {names}; do for p in $n sub/$n; do mkdir -p $(dirname $p); echo $p > $p; done; done"
    result = team_of(repo / folder, {"a": shell(command)}).run("go")
    subprocess.run(command, shell=True, cwd=repo / folder, check=True)
    assert [each.path for each in result.changes.files] == git(
        repo / folder, "ls-files", "-o", "--exclude-standard"
    ).split()


def test_a_submodule_has_its_own_ignore_rules(repo):  # noqa: F811
    (lib := repo / "lib").mkdir()
    (lib / "old.dat").write_text("old\n")
    (repo / ".gitignore").write_text("*.dat\n")
    for words in (("init", "-q"), ("add", "."), ("commit", "-qm", "first")):
        git(lib, *words)
    (lib / ".git/info/exclude").write_text("*.o\n")
    git(repo, "add", ".")
    task = commands("touch new.dat lib/new.dat", "mkdir lib/sub; touch lib/sub/more.dat lib/sub/built.o lib/built.o")
    files = team_of(repo, {"a": task}).run("go").changes.files
    assert [each.path for each in files] == ["lib/new.dat", "lib/sub/more.dat"]
