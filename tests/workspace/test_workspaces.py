import asyncio
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from chargehand import ConfigError, Runs, Supervisor, Worker, load_team, worker
from chargehand.testing import ScriptedModel, call
from chargehand.tools import workspace, write_file
from chargehand.workspace import project, sandbox

pytestmark = pytest.mark.skipif(bool(sandbox.unavailable()), reason="needs bubblewrap")
LINES = "".join(f"line {number}\n" for number in range(12))


def git(root, *args, given=None):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *args]
    return subprocess.run(command, cwd=root, input=given, capture_output=True, check=True).stdout.decode()


def contents(root):
    files = (each for each in root.rglob("*") if ".git" not in each.parts and (each.is_file() or each.is_symlink()))
    return {
        str(each.relative_to(root)): os.readlink(each)
        if each.is_symlink()
        else (each.read_bytes(), os.access(each, os.X_OK))
        for each in files
    }


@pytest.fixture
def repo(tmp_path):
    (root := tmp_path / "repo").mkdir()
    (root / "tests").mkdir()
    for name in ("a.txt", "b.txt", "tests/test_a.py"):
        (root / name).write_text(f"{name}\n{LINES}")
    git(root, "init", "-q")
    git(root, "add", ".")
    git(root, "commit", "-qm", "first")
    return root


def steps(*replies):
    """Replies by the turn, so that a resumed or forked task gets the same."""

    def reply(request):
        turn = sum(each.role == "assistant" for each in request.messages)
        return replies[turn] if turn < len(replies) else request.messages[-1].content

    return reply


def shell(command):
    return steps(call("shell", command=command))


def edit(path, old, new):
    return steps(call("edit_file", path=path, old=old, new=new))


def team_of(root, tasks, script=None, **settings):
    """`tasks` has each task's replies, or those and more of its packet."""
    tasks = {id: each if isinstance(each, tuple) else (each, {}) for id, each in tasks.items()}
    model = ScriptedModel({**(script or {}), **{f"Task: do {id}": each[0] for id, each in tasks.items()}})
    plan = [{"id": id, "worker": "coder", "objective": f"do {id}", **each[1]} for id, each in tasks.items()]
    return Supervisor("t", workers=[Worker("coder", tools=[workspace(root, **settings)], model=model)], plan=plan)


def test_parallel_changes_are_merged_checked_applied_and_rolled_back(repo):
    (repo / "new.txt").write_text("uncommitted\n")
    (repo / ".env").write_text("KEY=1\n")
    before, status = contents(repo), git(repo, "status", "--porcelain")
    tasks = {
        "a": edit("a.txt", "line 0", "first"),
        "b": edit("a.txt", "line 11", "last"),
        "c": (shell("test ! -e .env && grep -h 'first\\|last\\|uncommitted' a.txt new.txt"), {"after": ["a", "b"]}),
    }
    result = team_of(repo, tasks, check="grep first a.txt && grep last a.txt").run("go", id="r")
    assert result.status == "succeeded"
    assert "first\nlast\nuncommitted" in result.output["c"]
    assert (result.changes.check.passed, result.changes.check.tree) == (True, result.changes.tree)
    assert [(each.task, each.exit_code) for each in result.changes.commands] == [("c", 0)]
    assert (contents(repo), git(repo, "status", "--porcelain")) == (before, status)
    assert Runs().show("r").to_dict()["patch"] == result.patch

    (repo / "a.txt").write_text(mine := (repo / "a.txt").read_text().replace("line 5", "mine"))
    assert Runs().apply("r") == ["a.txt"]
    assert (repo / "a.txt").read_text() == mine.replace("line 0", "first").replace("line 11", "last")
    assert Runs().apply("r") == []
    Runs().rollback("r")
    assert (repo / "a.txt").read_text() == mine
    assert not list(Path(os.environ["CHARGEHAND_STORE"], "cache", "environments").iterdir())


@pytest.mark.parametrize("is_repository", [True, False])
def test_the_patch_is_exact_for_every_kind_of_change(repo, tmp_path, is_repository):
    (repo / "latin.txt").write_bytes(b"caf\xe9\r\nbar\r\n")
    (repo / "kind").write_text("a file\n")
    (repo / ".gitattributes").write_text("*.txt text\n")
    if not is_repository:
        (repo / ".git").rename(tmp_path / "gone")
    command = (
        "mv a.txt 'ä b.txt'; rm tests/test_a.py kind; ln -s b.txt kind; chmod +x b.txt; printf 'x\\0y' > data.bin;"
        "sed -i s/bar/baz/ latin.txt; printf 'no end' > tests/test_new.py; mkdir -p sub/.git/refs sub/.git/objects;"
        "echo 'ref: refs/heads/x' > sub/.git/HEAD; echo x > sub/x"
    )
    for name in ("expected", "patched"):
        subprocess.run(["cp", "-a", repo, tmp_path / name], check=True)
    subprocess.run(command, shell=True, cwd=tmp_path / "expected", check=True)
    before, result = contents(repo), team_of(repo, {"a": shell(command)}).run("go", id="r")
    (tmp_path / "patched" / ".gitattributes").rename(tmp_path / "attributes")
    git(tmp_path / "patched", "apply", given=result.patch.encode())
    (tmp_path / "attributes").rename(tmp_path / "patched" / ".gitattributes")
    Runs().apply("r")
    assert contents(repo) == contents(tmp_path / "patched") == contents(tmp_path / "expected")
    assert result.changes.changed_tests == ("tests/test_a.py",)
    assert {each.old_path for each in result.changes.files} == {None, "a.txt"}
    Runs().revert("r")
    assert contents(repo) == before


def test_a_conflict_becomes_a_task(repo):
    tasks = {id: (edit("a.txt", "line 3", id * 3), {"writes": ["a.txt"]}) for id in "xy"}
    fix = {"conflict in: a.txt": shell("sed -i '/^[<=>]\\{7\\}/d' a.txt")}
    result = team_of(repo, tasks, fix).run("go")
    assert (result.status, [each.id for each in result.tasks]) == ("succeeded", ["x", "y", "fix1"])
    assert "-line 3\n+xxx\n+yyy\n line 4" in result.patch
    assert 'tasks "x" and "y" overlap in a.txt' in result.warnings[0]
    assert set(result.output) == {"x", "y"}


def test_markers_that_are_left_fail_the_run(repo):
    tasks = {id: edit("a.txt", "line 3", id) for id in "xy"}
    result = team_of(repo, tasks, {"conflict in": "Resolved."}, max_fixes=1).run("go", id="r")
    assert (result.error.kind, result.changes.conflicts) == ("check_failed", ("a.txt",))
    with pytest.raises(ConfigError, match="conflict with each other"):
        Runs().apply("r", force=True)


def test_a_check_that_fails_only_when_merged_goes_to_a_fixing_task_with_its_output(repo):
    tasks = {"a": shell("touch one"), "b": shell("touch two")}
    check = "if test -e one -a -e two; then echo both$((1+1)); exit 1; fi"
    result = team_of(repo, tasks, {"both2": shell("rm two")}, check=check).run("go")
    assert (result.status, [each.path for each in result.changes.files]) == ("succeeded", ["one"])


@pytest.mark.parametrize("check", ["false", "test -e ignored.pyc", "echo x >> a.txt"])
def test_only_the_check_of_the_delivered_files_can_pass_a_run(repo, check):
    fix = {"fails on the merged": "All tests pass."}
    result = team_of(repo, {"a": shell("touch ignored.pyc one")}, fix, check=check, max_fixes=2).run("go", id="r")
    assert (result.status, result.error.kind, result.changes.check.passed) == ("partial", "check_failed", False)
    assert [each.id for each in result.tasks] == ["a", "fix1", "fix2"]
    with pytest.raises(ConfigError, match="did not succeed"):
        Runs().apply("r")


def test_a_change_outside_writes_is_undone(repo):
    calls = steps(
        call("edit_file", path="b.txt", old="line 0", new="x"),
        call("shell", command="echo x >> a.txt; echo x >> b.txt; rm -r tests; echo '*.md' > .gitignore; touch c.md"),
        call("shell", command="ls -A . tests; tail -1 b.txt"),
    )
    result = team_of(repo, {"a": (calls, {"writes": ["a.txt"]})}).run("go")
    assert [each.path for each in result.changes.files] == ["a.txt"]
    assert len(result.tasks[0].refusals) == 2
    assert "a.txt\nb.txt\ntests\n\ntests:\ntest_a.py\nline 11" in result.output["a"]


def test_writes_bounds_write_file_too(repo):
    model = ScriptedModel([call("write_file", path="c.txt", content="x"), "done"])
    plan = [{"id": "a", "worker": "w", "objective": "write", "writes": ["d.txt"]}]
    result = Supervisor("t", workers=[Worker("w", tools=[write_file(repo)], model=model)], plan=plan).run("go")
    assert result.tasks[0].refusals
    assert not (repo / "c.txt").exists()


def test_apply_refuses_a_conflict_and_changes_nothing(repo):
    team_of(repo, {"a": shell("sed -i 's/line 3/theirs/' a.txt b.txt; mkdir out; echo x > out/x")}).run("go", id="r")
    (repo / "b.txt").write_text(LINES.replace("line 3", "mine"))
    (repo / "out").symlink_to("tests")
    before = contents(repo)
    with pytest.raises(ConfigError, match=r"your own changes to b\.txt, out/x"):
        Runs().apply("r")
    assert contents(repo) == before
    assert not Runs().is_applied("r")


def test_git_runs_nothing_that_the_repository_names(repo, tmp_path):
    (repo / ".gitattributes").write_text("* filter=x merge=x diff=x\n")
    for key in ("filter.x.clean", "filter.x.smudge", "merge.x.driver", "diff.x.textconv", "core.fsmonitor"):
        git(repo, "config", key, f"touch {tmp_path}/ran; cat")
    tasks = {"a": edit("a.txt", "line 0", "first"), "b": edit("a.txt", "line 11", "last")}
    assert team_of(repo, tasks).run("go", id="r").status == "succeeded"
    Runs().apply("r")
    assert not (tmp_path / "ran").exists()


def test_an_interruption_in_a_command_leaves_the_files_of_the_last_recorded_call(repo, tmp_path):
    calls = steps(call("shell", command="echo 1 >> log"), call("shell", command="echo 2 >> log; sleep 0.3"))
    team = team_of(repo, {"a": calls})
    environments = tmp_path / "store" / "cache" / "environments"

    async def interrupt():
        run = asyncio.create_task(team.arun("go", id="r"))
        while not run.done() and not any(each.read_text() == "1\n2\n" for each in environments.glob("*/files/log")):
            await asyncio.sleep(0.01)
        run.cancel()
        await asyncio.wait([run])

    asyncio.run(interrupt())
    # As on another machine, which has the commit and the journal.
    subprocess.run(["rm", "-r", tmp_path / "store" / "cache"], check=True)
    (repo / "later.txt").touch()
    assert team.resume("r").patch.endswith("@@ -0,0 +1,2 @@\n+1\n+2\n")
    assert len(team.workers[0].model.requests) == 3


def test_a_fork_starts_from_the_files_of_the_tasks_that_it_keeps(repo):
    (repo / "log").write_text("0\n")
    team = team_of(repo, {"a": shell("echo a >> log"), "b": (shell("echo b >> log"), {"after": ["a"]})})
    first = team.run("go", id="r")
    (repo / "log").write_text("changed since\n")
    Runs().fork("r", "b", "other")
    Runs().prune("other")  # This empties the cache, so the files must come from the journal.
    assert team.resume(Runs().fork("r", "b")).patch == first.patch
    assert first.patch.endswith(" 0\n+a\n+b\n")


def test_a_secret_in_a_file_is_delivered_but_not_recorded(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "sk-live-0123456789abcdefghij")
    (repo / "a.txt").write_text(f"{secret}\nold\n")
    result = team_of(repo, {"a": edit("a.txt", "old", "new")}).run("go", id="r")
    git(repo, "apply", "--check", given=result.patch.encode())
    Runs().apply("r")
    assert (repo / "a.txt").read_text() == f"{secret}\nnew\n"
    assert not any(secret.encode() in each.read_bytes() for each in (tmp_path / "store").glob("*.*"))


def test_with_no_sandbox_each_command_and_the_check_need_approval(repo, monkeypatch):
    monkeypatch.setattr(sandbox, "unavailable", lambda: "bubblewrap is not installed.")
    team = team_of(repo, {"a": shell("touch one")}, check="test -e one")
    result = team.run("go", id="r")
    for detail in ({"command": "touch one"}, "test -e one"):
        assert [each.detail for each in result.waiting] == [detail]
        Runs().approve("r")
        result = team.resume("r")
    assert (result.status, result.changes.check.passed) == ("succeeded", True)


def test_the_code_team_plans_by_module(repo):
    (repo / "AGENTS.md").write_text("Use tabs.")
    tasks = [{"id": id, "worker": "coder", "objective": f"do {id}", "writes": [f"{id}.txt"]} for id in "ab"]
    script = {f"Task: do {id}": edit(f"{id}.txt", "line 0", "x") for id in "ab"}
    model = ScriptedModel({"you write a plan": {"tasks": tasks}, **script, "": "Changed both."})
    result = load_team("code").run("Change both", model=model, files=repo, inputs={"check": "grep -x x a.txt"})
    assert (result.status, result.changes.check.passed, len(result.changes.files)) == ("succeeded", True, 2)
    assert "Use tabs." in model.requests[1].messages[0].content


def test_each_round_of_a_loop_starts_from_the_last(repo):
    def judge(request):
        if not any(each.role == "assistant" for each in request.messages):
            return call("shell", command="echo lines=$(wc -l < log)")
        rounds.append(request.messages[-1].content)
        return {"ok": len(rounds) == 2}

    rounds, repeat = [], {"from": "a", "until": "ok", "max": 2}
    packet = {"after": ["a"], "repeat": repeat, "expected_output": {"ok": "boolean"}, "writes": []}
    result = team_of(repo, {"a": shell("echo x >> log"), "b": (judge, packet)}).run("go")
    assert result.status == "succeeded"
    assert "lines=2" in rounds[1]
    assert result.patch.endswith("@@ -0,0 +1,2 @@\n+x\n+x\n")


def test_a_nested_team_starts_from_the_changes_before_a_skipped_task(repo):
    first = steps(call("shell", command="echo a >> log"), {"more": False})
    model = ScriptedModel({"Task: do a": first, "Task: do x": "Nothing to do.", "Task: do c": shell("echo c >> log")})
    coder = Worker("coder", tools=[workspace(repo)], model=model)
    inner = Supervisor("inner", workers=[coder], plan=[{"id": "c", "worker": "coder", "objective": "do c"}])
    plan = [
        {"id": "a", "worker": "coder", "objective": "do a", "expected_output": {"more": "boolean"}},
        {"id": "b", "worker": "coder", "objective": "do b", "when": "a.more"},
        {"id": "x", "worker": "coder", "objective": "do x"},
        {"id": "t", "worker": "inner", "objective": "go on", "after": ["b", "x"]},
    ]
    result = Supervisor("t", workers=[coder, inner], plan=plan).run("go")
    assert result.status == "succeeded"
    assert result.patch.endswith("@@ -0,0 +1,2 @@\n+a\n+c\n")


def test_an_ignored_module_is_copied_only_if_it_is_generated(repo):
    (repo / ".gitignore").write_text("*.py\n")
    generated = "# Generated by a tool.\n"
    modules = {"_version.py": "", "parser.py": generated, "mine.py": "KEY = 1\n", "local_settings.py": generated}
    for name, text in modules.items():
        (repo / name).write_text(text)
    assert "[ _version.py parser.py ]" in team_of(repo, {"a": shell("echo [ *.py ]")}).run("go").output["a"]


def test_generated_files_are_copied_from_an_ignored_subpackage(repo):
    (repo / ".gitignore").write_text("gen/\nbuild/\nvenv/\n*.so.*\n")
    copied = ["pkg/__init__.py", "pkg/gen/v1/a_pb2.py", "pkg/libz.so.1"]
    for name in (*copied, "pkg/gen/mine.py", "build/old_pb2.py", "pkg/venv/pyvenv.cfg", "pkg/venv/other.so"):
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).touch()
    output = team_of(repo, {"a": shell("echo [ $(find pkg build -type f 2>&- | sort) ]")}).run("go").output
    assert f"[ {' '.join(copied)} ]" in output["a"]


def test_a_repository_that_git_refuses_is_not_taken_for_a_plain_folder(repo):
    (repo / ".git/index").write_text("damaged")
    with pytest.raises(ConfigError, match=r"can't be made a workspace: git failed: .*index"):
        team_of(repo, {"a": shell("ls")}).run("go")


def test_an_empty_repository_has_its_ignore_rules(tmp_path):
    git(tmp_path, "init", "-q", "new")
    (tmp_path / "new/.git/info/exclude").write_text("*.log\n")
    files = team_of(tmp_path / "new", {"a": shell("touch a.py a.log")}).run("go").changes.files
    assert [each.path for each in files] == ["a.py"]


def test_files_outside_a_sparse_checkout_are_neither_counted_nor_replaced(repo, monkeypatch):
    monkeypatch.setattr(project, "MAX_FILES", 2)
    git(repo, "sparse-checkout", "set", "--cone", "docs")
    before = contents(repo)
    team_of(repo, {"a": shell("mkdir tests; echo new | tee a.txt tests/test_a.py")}).run("go", id="r")
    with pytest.raises(ConfigError, match=r"replace tests/test_a\.py, which your sparse checkout leaves out"):
        Runs().apply("r")
    assert contents(repo) == before


def test_a_toolchain_folder_in_the_project_cannot_be_edited(repo):
    (repo / "vendor").mkdir()
    (repo / "vendor" / "lib.txt").write_text("good\n")
    tasks = {"a": edit("vendor/lib.txt", "good", "broken")}
    result = team_of(repo, tasks, check="grep good vendor/lib.txt", toolchain=[repo / "vendor"]).run("go")
    assert (result.patch, "read-only" in result.output["a"]) == ("", True)


def test_a_file_of_a_submodule_is_changed_without_touching_either_index(repo):
    (inner := repo / "sub").mkdir()
    (inner / "x.txt").write_bytes(b"old\r\n")
    for root, command in ((inner, "init -q"), (inner, "add ."), (inner, "commit -qm x"), (repo, "add sub")):
        git(root, *command.split())
    git(repo, "commit", "-qm", "sub")
    indexes = {path: path.read_bytes() for path in (repo / ".git/index", inner / ".git/index")}
    result = team_of(repo, {"a": edit("sub/x.txt", "old", "new")}).run("go", id="r")
    git(repo, "apply", "--check", given=result.patch.encode())
    assert (Runs().apply("r"), (inner / "x.txt").read_bytes()) == (["sub/x.txt"], b"new\r\n")
    assert {path: path.read_bytes() for path in indexes} == indexes


def test_a_loop_around_a_nested_team_keeps_each_round(repo):
    @worker
    def judge(task) -> dict:
        return {"ok": task.round == 2}

    repeat = {"from": "t", "until": "ok", "max": 2}
    plan = [
        {"id": "t", "worker": "t", "objective": "go on"},
        {"id": "j", "worker": "judge", "objective": "judge", "after": ["t"], "repeat": repeat},
    ]
    result = Supervisor("outer", workers=[team_of(repo, {"a": shell("echo x >> log")}), judge], plan=plan).run("go")
    assert result.status == "succeeded"
    assert result.patch.endswith("@@ -0,0 +1,2 @@\n+x\n+x\n")


def test_help_that_is_reused_by_a_retry_keeps_its_changes(repo):
    failures = [ValueError("Not yet.")]

    @worker(peers="coder", attempts=1)
    async def asker(task) -> str:
        said = task.ask_peer("coder", "add a line")
        if failures:
            raise failures.pop()
        return said

    coder = Worker("coder", tools=[workspace(repo)], model=ScriptedModel({"": shell("echo x >> log")}))
    team = Supervisor("t", workers=[asker, coder], plan=[{"id": "a", "worker": "asker", "objective": "ask"}])
    assert team.run("go", id="r").status == "failed"
    Runs().retry("r")
    assert team.resume("r").patch.endswith("@@ -0,0 +1 @@\n+x\n")
    assert len(coder.model.requests) == 2


def test_rollback_takes_the_patch_out_of_every_folder(repo, tmp_path):
    before = contents(repo)
    team_of(repo, {"a": edit("a.txt", "line 3", "theirs")}).run("go", id="r")
    edited, deleted = (shutil.copytree(repo, tmp_path / name) for name in ("edited", "deleted"))
    for folder in (repo, edited, deleted):
        Runs().apply("r", repo=folder)
    shutil.rmtree(deleted)
    (edited / "a.txt").write_text((applied := (edited / "a.txt").read_text()).replace("theirs", "mine"))
    with pytest.raises(ConfigError, match=r"(?s)edited: .* a\.txt.*taken out of \S*repo\."):
        Runs().rollback("r")
    assert (contents(repo), Runs().is_applied("r")) == (before, True)
    (edited / "a.txt").write_text(applied)
    Runs().rollback("r")
    assert (contents(edited), Runs().is_applied("r")) == (before, False)


def test_rollback_leaves_the_files_as_they_were_before_apply(repo, tmp_path):
    (repo / "b.txt").chmod(0o600)
    shared = "sed -i 's/line 0/both/' a.txt; echo both > new.txt"
    team_of(repo, {"a": shell(f"{shared}; echo theirs >> a.txt; rm b.txt")}).run("go", id="r")
    subprocess.run(shared, shell=True, cwd=repo, check=True)
    before = contents(repo)
    assert Runs().apply("r") == ["a.txt", "b.txt"]
    Runs().rollback("r")
    assert (contents(repo), (repo / "b.txt").stat().st_mode & 0o777) == (before, 0o600)
    Runs().prune("r")
    assert not list((tmp_path / "store/cache/applied").iterdir())


def test_a_private_file_stays_private_under_a_new_name(repo):
    (repo / "a.txt").chmod(0o600)
    team_of(repo, {"a": shell("mv a.txt moved.txt; echo more >> moved.txt")}).run("go", id="r")
    Runs().apply("r")
    assert (repo / "moved.txt").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("removed", "conflicts"), [("<>", ("a.txt",)), ("<=>", ())])
def test_a_conflict_is_open_while_its_divider_is_left(repo, removed, conflicts):
    tasks = {name: shell(f"sed -i 's/line 0/{name}/' a.txt; echo ======= > {name}.rst") for name in "ab"}
    script = {"Resolve the conflict": shell(f"sed -i '/^[{removed}]/d' a.txt")}
    result = team_of(repo, tasks, script, max_fixes=1).run("go")
    assert (result.changes.conflicts, result.status == "succeeded") == (conflicts, not conflicts)


def test_a_fork_skips_a_fixing_task_that_is_no_longer_needed(repo):
    words, script = ["bad"], {"fails on the merged": shell("echo good > word; touch fixed")}
    tasks = {"a": lambda request: shell(f"echo {words[-1]} > word")(request)}
    team = team_of(repo, tasks, script, check="grep good word", max_fixes=1)
    assert len(team.run("go", id="r").changes.files) == 2

    def fork(task, word):
        words.append(word)
        result = team.resume(Runs().fork("r", task))
        assert (result.status, result.changes.check.passed) == ("succeeded", True)
        return {each.id: each.status for each in result.tasks[1:]}, len(result.changes.files)

    assert fork("a", "good") == ({"fix1": "skipped"}, 1)
    assert fork("a", "worse") == ({"fix1": "skipped", "fix2": "succeeded"}, 2)
    assert fork("fix1", "unused") == ({"fix1": "succeeded"}, 2)


@pytest.mark.parametrize("nested", [False, True])
def test_a_vote_keeps_the_changes_of_one_voter_in_the_majority(repo, nested):
    def voter(name, answer):
        model = ScriptedModel({"": steps(call("shell", command=f"echo {name} >> log"), answer)})
        return Worker(name, tools=[workspace(repo, check="test -e log")], model=model)

    voters = [voter("x", "no"), voter("y", "yes"), voter("z", "yes")]
    team = Supervisor("jury", workers=voters, vote=True, supervise=False)
    if nested:
        team = Supervisor("t", workers=[team], plan=[{"id": "a", "worker": "jury", "objective": "go"}])
    result = team.run("go")
    assert (result.status, result.changes.check.passed) == ("succeeded", True)
    assert result.patch.endswith("@@ -0,0 +1 @@\n+y\n")


def test_a_conflict_between_nested_teams_is_fixed(repo):
    fix = {"conflict in: a.txt": shell("sed -i '/^[<=>]\\{7\\}/d' a.txt")}
    inner = team_of(repo, {"a": lambda request: edit("a.txt", "line 3", words.pop())(request)}, fix, check="true")
    words = [str(number) for number in range(4)]
    plan = [{"id": id, "worker": "t", "objective": f"part {id}"} for id in "xy"]
    result = Supervisor("outer", workers=[inner], plan=plan).run("go")
    assert (result.status, result.changes.check.passed, result.tasks[-1].id) == ("succeeded", True, "fix1")
    assert (result.patch.count("\n+"), "<<<" in result.patch) == (3, False)


def test_a_loop_whose_coder_is_skipped_in_the_last_round_still_delivers_its_changes(repo):
    @worker
    def gate(task) -> dict:
        return {"go": task.round == 1, "ok": task.round == 2}

    coder = Worker("coder", tools=[workspace(repo, check="true")], model=ScriptedModel({"": shell("echo x >> log")}))
    repeat = {"from": "g", "until": "ok", "max": 2}
    plan = [
        {"id": "g", "worker": "gate", "objective": "decide"},
        {"id": "a", "worker": "coder", "objective": "do a", "when": "g.go"},
        {"id": "j", "worker": "gate", "objective": "judge", "after": ["g", "a"], "repeat": repeat},
    ]
    result = Supervisor("t", workers=[gate, coder], plan=plan).run("go")
    assert (result.status, result.changes.check.passed) == ("succeeded", True)
    assert result.patch.endswith("@@ -0,0 +1 @@\n+x\n")
