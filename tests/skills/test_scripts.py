"""A skill's scripts: what they can reach, and what becomes of the files that they make."""

import shutil
import socket

import pytest

from chargehand import Runs, load_team, tool
from chargehand.cli import starters
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files, workspace, write_file
from tests.skills.kit import LOAD, Desk, put, sandboxed, script, skill
from tests.tools.calling import told

pytestmark = sandboxed
SH = {"scripts/do.sh": 'eval "$1"'}


def do(line, **more):
    return script("scripts/do.sh", line, **more)


@pytest.fixture
def data(tmp_path):
    return put(tmp_path / "data", {"in/a.txt": "apples", "b.txt": "beans", ".env": "KEY=1"})


def test_python_and_any_interpreter_find_the_skills_files(tmp_path, data):
    python = """
        import sys
        from lib.words import WORD
        print(WORD, open("assets/a.txt").read(), *(open(each).read() for each in sys.argv[1:3]), sys.argv[3])
    """
    own = {"scripts/a.py": python, "lib/words.py": "WORD = 'word'", "assets/a.txt": "asset", "top.txt": "top"}
    skill(tmp_path, files=own | {"run": "#!/opt/elsewhere/bin/sh -e\necho plain $1"})
    calls = [
        script("${CLAUDE_SKILL_DIR}/scripts/a.py", "b.txt", "top.txt", "$(a) b"),
        script("run", 3),
        script("top.txt"),
    ]
    _, first, second, third = Desk(tmp_path, [LOAD, calls], files(data)).run()
    assert "word asset beans top $(a) b" in first and "plain 3" in second and "is not a script" in third


@pytest.mark.skipif(not shutil.which("node"), reason="no Node")
def test_node(tmp_path):
    skill(tmp_path, files={"a.mjs": "console.log(6 * process.argv[2]); process.exit(3)"})
    assert Desk(tmp_path, [LOAD, script("a.mjs", "7")]).run()[1] == "Exit code 3.\n42"


def test_it_reaches_only_the_tasks_scope(tmp_path, data, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "hunter2hunter2")
    folder = skill(tmp_path, files=SH | {".env": "OWN=hidden"})
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo connected"
        lines = f"cat in/a.txt b.txt .env {data}/b.txt $SKILL_DIR/.env; env; touch $SKILL_DIR/new; {reach}"
        said = Desk(tmp_path, [LOAD, do(lines)], files(data)).run(scope=["in"])[1]
    assert "apples" in said and not (folder / "new").exists()
    assert not [each for each in ("beans", "KEY=1", "hidden", "SHOP_PASSWORD", "connected") if each in said]


def test_a_large_file_is_read_where_it_is(tmp_path, data):
    skill(tmp_path, files=SH)
    put(data, {"in/big.bin": bytes(11_000_000)})
    said = Desk(tmp_path, [LOAD, do("wc -c < in/big.bin")], files(data), write_file(data)).run()[1]
    assert "11000000" in said and "Wrote" not in said


def test_files_are_kept_within_writes_and_undone(tmp_path, data):
    skill(tmp_path, files=SH)
    put(data, {"out/old.txt": "old"})
    line = r"mkdir -p out/new; printf '\377\0' > out/new/a.bin; echo new > out/old.txt; echo x > b.txt; rm in/a.txt"
    calls = [LOAD, do(f"{line}; ln -s {data}/.env out/link"), do("wc -c < out/new/a.bin")]
    desk = Desk(tmp_path, calls, files(data), write_file(data))
    _, first, second = desk.run(scope=["in"], writes=["out"])
    assert (data / "out/new/a.bin").read_bytes() == b"\xff\0" and (data / "out/old.txt").read_text() == "new\n"
    assert '"b.txt" was NOT kept' in first and "these remain: in/a.txt" in first and "\n2" in second
    assert (data / "b.txt").read_text() == "beans" and (data / "in/a.txt").exists() and not (data / "out/link").exists()
    Runs().rollback("r")
    desk.team.resume("r")
    assert [(each.name, each.read_text()) for each in (data / "out").iterdir()] == [("old.txt", "old")]


def test_a_script_that_fails_writes_nothing(tmp_path, data):
    skill(tmp_path, files=SH)
    desk = Desk(tmp_path, [LOAD, do(": > b.txt; echo why > log.txt; exit 1")], files(data), write_file(data))
    assert "It held:\nwhy" in desk.run()[1]
    assert (data / "b.txt").read_text() == "beans" and not (data / "log.txt").exists()


def test_files_go_to_the_folder_of_write_file(tmp_path, data):
    skill(tmp_path, files=SH)
    calls = [LOAD, do("echo 1 > r.txt"), do("echo 2 >> r.txt")]
    Desk(tmp_path, calls, files(data), write_file(tmp_path / "out")).run()
    assert (tmp_path / "out/r.txt").read_text() == "1\n2\n" and not (data / "r.txt").exists()


@pytest.mark.parametrize(
    ("front", "writer", "packet"),
    [
        ("", False, {"writes": ["r.txt"]}),
        ("", True, {"writes": []}),
        ("", True, {"allowed_tools": ["load_skill", "run_skill_script"]}),
        ("allowed-tools: Read", True, {}),
    ],
)
def test_a_script_writes_no_more_than_its_task_may(tmp_path, data, front, writer, packet):
    skill(tmp_path, front, SH)
    desk = Desk(tmp_path, [LOAD, do("expr 6 \\* 7 > r.txt")], files(data), *[write_file(data)] * writer)
    said = desk.run(**packet)[1]
    assert "was NOT kept" in said and "It held:\n42" in said and not (data / "r.txt").exists()


def test_another_skills_limits_hold_for_a_script(tmp_path):
    skill(tmp_path, "allowed-tools: Read")
    skill(tmp_path, files=SH, name="other")
    said = Desk(tmp_path, [LOAD, call("load_skill", name="other"), do("echo ran", skill="other")]).run()[2]
    assert "does not allow running scripts/do.sh" in said


def test_a_script_that_may_write_needs_the_approval_that_a_write_does(tmp_path, data):
    skill(tmp_path, files=SH)
    calls = [LOAD, call("read_file", path="b.txt"), do("echo 1 > r.txt")]
    desk = Desk(tmp_path, calls, files(data), write_file(data), on_untrusted="ask")
    desk.run(status="waiting")
    assert not (data / "r.txt").exists()
    Runs().approve("r")
    assert desk.team.resume("r").status == "succeeded" and (data / "r.txt").exists()


def test_a_wrong_path_is_no_untrusted_content(tmp_path, data):
    skill(tmp_path, files=SH)
    calls = [LOAD, script("bash scripts/do.sh"), do("echo 1 > r.txt")]
    assert "has no file" in Desk(tmp_path, calls, files(data), write_file(data), on_untrusted="ask").run()[1]


def test_a_file_that_someone_else_has_written_is_not_replaced(tmp_path):
    skill(tmp_path, files=SH)
    out = tmp_path / "out"
    other = tool(lambda: bool(put(out, {"r.txt": "theirs"})), name="other", effect="read", thread=True)
    calls = [LOAD, call("other"), do("echo mine > r.txt"), *["done"] * 5]
    desk = Desk(tmp_path, calls, other, write_file(out), attempts=1)
    assert "changed by someone else" in desk.run(status="failed")[2] and (out / "r.txt").read_text() == "theirs"


def test_with_no_sandbox_nothing_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("chargehand.tools.skills.script_call.unavailable", lambda: "bubblewrap is not installed.")
    skill(tmp_path, files=SH)
    assert "not run, because bubblewrap is not" in Desk(tmp_path, [LOAD, do(f"touch {tmp_path}/ran")]).run()[1]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("front", "changes"), [("allowed-tools: Bash(python:*)", True), ("allowed-tools: Read", False)]
)
def test_in_a_workspace_its_changes_are_part_of_the_patch(tmp_path, data, front, changes):
    skill(data, front, SH | {"assets/a.txt": "asset\n"})
    desk = Desk(data, [LOAD, do("cat $SKILL_DIR/assets/a.txt > in/a.txt; echo x > b.txt")], workspace(data))
    desk.run(writes=["in"])
    patch = desk.result.patch or ""
    assert ("+asset" in patch) == changes and "b.txt" not in patch and (data / "in/a.txt").read_text() == "apples"


def test_the_starter():
    team = load_team(f"{starters.__path__[0]}/skills/team.yaml")
    calls = [
        call("load_skill", name="expense-report"),
        script("scripts/total.py", "march.json", skill="expense-report"),
    ]
    model = ScriptedModel([*calls, "done"])
    result = team.run("Go", model=model, plan=[{"id": "job", "worker": "clerk", "objective": "Total March"}])
    assert (result.coverage.unobserved, result.coverage.unopened) == (("march.json",), ())
    assert "total 433.25 euros" in told(model)[1] and "Ben's meal of 58.75 euros is over" in told(model)[1]


@pytest.mark.parametrize("tools", [files, workspace])
def test_a_script_gets_attached_files_as_they_were_and_none_of_its_skills_credentials(tmp_path, data, tools):
    skill(tmp_path, files={"show.sh": 'cat "$1" "${2#--in=}" "$SKILL_DIR/.env" | tr -d "\\r"', ".env": "HUSH=hush"})
    page = put(tmp_path, {"my page.html": "<p>Total<!-- unseen --></p>"}) / "my page.html"
    show = script("show.sh", "my page.html", "--in=attached/my page.html")
    desk, store = Desk(tmp_path, [LOAD, show, "done", LOAD, show], tools(data)), tmp_path / "store"
    plan = [{"id": "job", "worker": "clerk", "objective": "Do it"}]
    for attach in ([page], []):
        desk.team.run("Go", plan=plan, attach=attach, conversation="c", store=store)
        page.unlink(missing_ok=True)
        loaded, shown = told(desk.model)
        assert "attached/my page.html" in loaded and shown.count("<!-- unseen -->") == 2 and "hush" not in shown
    assert not list(store.rglob("my page.html"))
