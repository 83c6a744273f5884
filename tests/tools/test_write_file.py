"""`write_file` stays in bounds, and a rollback takes its writes back."""

import json
import os
import subprocess
import sys

import pytest

from chargehand import Runs, Supervisor, ToolContext, Worker
from chargehand.contracts.errors import ChargehandError
from chargehand.testing import ScriptedModel, call
from chargehand.tools import ToolError, write_file
from tests.agent.scripts import said, task
from tests.tools.calling import stored, use


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def undo(tool, result, **arguments):
    tool.undo(result, **tool.bind(json.dumps(arguments), ToolContext()))


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_it_writes_under_its_own_root_whatever_folder_the_run_reads(out, tmp_path):
    result = use(write_file(out / "new"), folder=tmp_path, path="a/b.md", content="é\r\n")
    assert result == {"wrote": "a/b.md", "bytes": 4, "new_folders": 1}
    assert (out / "new/a/b.md").read_bytes() == b"\xc3\xa9\r\n"


@pytest.mark.parametrize(
    "path",
    [
        *("../x", "{tmp}/x", "other/x", "docs/../other/x", "docs/door/x", "docs/link", "docs/sneak/config"),
        *(".git/config", "docs/.env", "docs", "docs/new/", "", "docs/\0"),
    ],
)
def test_a_path_out_of_bounds_is_refused_before_anyone_is_asked(out, tmp_path, path):
    (out / "docs").mkdir()
    (out / "docs/door").symlink_to(tmp_path)
    (out / "docs/link").symlink_to(out / "other.txt")
    (out / "docs/sneak").symlink_to(out / ".git")
    arguments = json.dumps({"path": path.format(tmp=tmp_path), "content": "x"})
    with pytest.raises(ToolError):
        write_file(out).bind(arguments, ToolContext(scope=(("docs", ".git"),)))


def test_too_much_content_is_refused(out):
    with pytest.raises(ToolError, match="takes 12 bytes, and the limit is 10"):
        use(write_file(out, max_bytes=10), path="a", content="é" * 6)


def test_what_is_not_a_plain_writable_file_is_left(out):
    os.mkfifo(out / "pipe")
    (out / "kept").write_text("kept")
    (out / "kept").chmod(0o444)
    for path, cause in (("pipe", "not a regular file"), ("kept", "read-only"), ("kept/x", "not a directory")):
        with pytest.raises(ToolError, match=cause):
            use(write_file(out), path=path, content="x")
    assert (out / "kept").read_text() == "kept"


def test_a_write_that_fails_leaves_the_old_content(out, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (out / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolError, match="no space left"):
        use(write_file(out), path="a", content="new")
    assert {name: data for name, data in contents(out).items() if data} == {"a": b"old"}


def test_undoing_in_reverse_leaves_the_folder_as_it_was(out):
    (out / "run.sh").write_bytes(b"\xff\0old")
    (out / "run.sh").chmod(0o755)
    before, tool = contents(out), write_file(out)
    writes = [{"path": path, "content": str(at)} for at, path in enumerate(("run.sh", "a/b/c", "run.sh", "a/b/c"))]
    results = [use(tool, **each) for each in writes]
    for result, each in reversed(list(zip(results, writes, strict=True))):
        undo(tool, result, **each)
    assert contents(out) == before
    assert (out / "run.sh").stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize("existed", [True, False])
def test_undo_leaves_a_later_change_alone(out, existed):
    if existed:
        (out / "a").write_text("old")
    result = use(write_file(out), path="a", content="new")
    (out / "a").write_text("someone's")
    with pytest.raises(ChargehandError, match="has changed since"):
        undo(write_file(out), result, path="a", content="new")
    assert (out / "a").read_text() == "someone's"


def test_another_process_restores_bytes_that_no_model_or_journal_saw(out, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "tok-4f9a8b7c6d")
    former = b"former words, tok-4f9a8b7c6d \xff"
    (out / "a.txt").write_bytes(former)
    model = ScriptedModel([call("write_file", path="a.txt", content="new"), "done"])
    team = Supervisor("team", workers=[Worker("a", model=model, tools=[write_file(out)])])
    assert team.run("goal", id="r", plan=[task("t")]).status == "succeeded"
    assert (out / "a.txt").read_text() == "new"
    assert b"former words" not in stored(tmp_path) + "".join(said(model)).encode()
    Runs().rollback("r")
    again = (
        "from chargehand import *; from chargehand.testing import *; from chargehand.tools import write_file\n"
        "Supervisor('team', workers=[Worker('a', model=ScriptedModel([]), tools=[write_file('out')])]).resume('r')"
    )
    subprocess.run([sys.executable, "-c", again], cwd=tmp_path, check=True)
    assert contents(out) == {"a.txt": former}
