import asyncio
import itertools
import os
import socket
import subprocess
import sys
import time
import uuid
import venv
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from chargehand.contracts.style import STANDARD
from chargehand.contracts.tools import ToolError
from chargehand.workspace import sandbox
from chargehand.workspace.bubblewrap import Sandbox, probe
from chargehand.workspace.sandbox import command_output, run_command, run_in_sandbox
from chargehand.workspace.usage import ResourceLimits

pytestmark = pytest.mark.skipif(bool(sandbox.unavailable()) and not os.getenv("CI"), reason="needs bubblewrap")
FILES = {"src/shop/__init__.py": "WHERE = '{}'\n", "a/one.txt": "one", "a/two.md": "two", "b/deep/three.txt": "three"}


@pytest.fixture
def root(tmp_path):
    for folder, where in ((tmp_path / "project", "user"), (tmp_path / "project/.chargehand/task/files", "copy")):
        for name, text in FILES.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text.format(where))
    return tmp_path / "project"


def copy_of(root):
    return root / ".chargehand/task/files"


def run(root, command, timeout=60, **options):
    return asyncio.run(run_command(command, copy_of(root), root=root, timeout=timeout, **options))


def contents(folder):
    return {str(each.relative_to(folder)): each.read_text() for each in folder.rglob("*") if each.is_file()}


def running(word):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [file] * (word.encode() in file.read_bytes())
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def detached(word):
    return f"setsid sh -c 'touch started; sleep 300; : {word}' & until [ -e started ]; do sleep 0.01; done; echo up"


def test_a_command_changes_only_the_copy_and_sees_nothing_of_the_user(root, tmp_path, monkeypatch):
    (home := tmp_path / "tools/home").mkdir(parents=True)
    for file in (home / "notes", tmp_path / "beside", root / ".env", copy_of(root).parent / "index"):
        file.write_text("private")
    (tmp_path / "tools/data").write_text("public\n")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("SHOP_KEY", "private")
    command = (
        f"grep -rh 'private\\|public' {tmp_path} ~; env; cat /proc/*/environ; echo x | tee a/one.txt ../tools/data"
    )
    result = run(root, f"{command}; exit 3", toolchain=[tmp_path / "tools"])
    assert (result.exit_code, result.output.split("\n")[0], "private" in result.output) == (3, "public", False)
    assert [(each / "a/one.txt").read_text() for each in (root, copy_of(root))] == ["one", "x\n"]
    assert (tmp_path / "tools/data").read_text() == "public\n"


def test_a_command_has_its_own_loopback_and_not_ours(root):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert "refused" in run(root, command).output
        assert run(root, command, confined=False).exit_code == 0
    code = "from socket import *; s = create_server(('localhost', 0)); create_connection(s.getsockname())"
    assert run(root, f'python -c "{code}"').exit_code == 0


@pytest.mark.parametrize(
    ("scope", "seen"),
    [
        ((("a",),), "a/one.txt a/two.md"),
        ((("**/*.txt",),), "a/one.txt b/deep/three.txt"),
        ((("a", "b"), ("**/t*",)), "a/two.md b/deep/three.txt"),
        ((("**/[!ot]*",),), "src/shop/__init__.py"),
    ],
)
def test_a_command_sees_only_its_scope(root, scope, seen):
    before = contents(copy_of(root).parent)
    assert sorted(run(root, "find * -type f", scope=scope).output.split()) == seen.split()
    assert contents(copy_of(root).parent) == before


def test_files_out_of_scope_come_back_whatever_a_command_does(root, tmp_path):
    (tmp_path / "mine").mkdir()
    before, scope = contents(copy_of(root)), (("a/one.txt",),)
    run(root, "rm -r a; mkdir -p b/deep; echo -n new > b/deep/new; chmod 0 b", scope=scope)
    del before["a/one.txt"]
    assert contents(copy_of(root)) == before | {"b/deep/new": "new"}
    run(root, f"rm -r a; ln -s {tmp_path}/mine a", scope=scope)
    assert not list((tmp_path / "mine").iterdir())


@pytest.mark.parametrize("confined", [True, False])
@pytest.mark.parametrize("install", ["editable", "through a link", "plain"])
def test_the_projects_environment_imports_the_copy(root, tmp_path, install, confined):
    venv.create(root / ".venv", symlinks=True)
    site = next(root.glob(".venv/lib/*/site-packages"))
    (site / "dependency.py").write_text("")
    if install == "plain":
        (site / "shop.py").write_text("WHERE = 'installed'")
    else:
        for each in (root, copy_of(root)):
            (each / "src").rename(each / "code")
        (tmp_path / "link").symlink_to(root)
        (site / "shop.pth").write_text(f"{root if install == 'editable' else tmp_path / 'link'}/code\n")
    before = contents(copy_of(root))
    result = run(root, "cd /; python -c 'import dependency, shop; print(shop.WHERE)'", confined=confined)
    assert (result.output, contents(copy_of(root))) == ("copy\n", before)


@pytest.mark.parametrize("folder", ["..", "services/api"])
def test_packages_are_found_where_a_monorepo_installs_them(root, folder):
    (root.parent / ".git").mkdir()
    (root.parent / "sibling.txt").write_text("private")
    venv.create((place := (root / folder).resolve()) / ".venv", symlinks=True)
    (next(place.glob(".venv/lib/*/site-packages")) / "dependency.py").write_text("print('python')")
    (place / "node_modules").mkdir()
    (place / "node_modules/index.js").write_text("node\n")
    (place / "package.json").write_text("{}")
    command = f"{folder}/.venv/bin/python -m dependency; cat {folder}/node_modules/index.js ../sibling.txt 2>&-"
    assert run(root, command).output == "python\nnode\n"


def test_uv_is_found_and_told_to_install_nothing(root, tmp_path, monkeypatch):
    (programs := tmp_path / "programs").mkdir()
    (programs / "uv").write_text(f"#!/bin/sh\necho $UV_NO_SYNC; ls {programs}")
    (programs / "uv").chmod(0o755)
    (programs / "private").touch()
    monkeypatch.setenv("PATH", f"{programs}:/usr/bin:/bin")
    assert run(root, "uv").output == "1\nuv\n"


def test_the_environment_is_read_only_and_shows_only_the_modules_of_another_project(root, tmp_path):
    venv.create(root / ".venv", symlinks=True)
    (other := tmp_path / "other").mkdir()
    for file in (other / "helper.py", other / ".env", root / ".venv/pip.conf"):
        file.write_text("print('imported')" if file.suffix == ".py" else "private")
    (next(root.glob(".venv/lib/*/site-packages")) / "other.pth").write_text(f"{other}\n")
    output = run(root, f"python -m helper; cat {other}/.env .venv/pip.conf; touch .venv/new").output
    assert ("imported" in output, "private" in output, (root / ".venv/new").exists()) == (True, False, False)


@pytest.mark.parametrize("confined", [True, False])
@pytest.mark.parametrize("ending", ["exit", "deadline", "cancel"])
def test_a_command_dies_with_its_children(root, ending, confined):
    word, before = uuid.uuid4().hex, contents(copy_of(root))
    command = detached(word) + "; sleep 300" * (ending != "exit")

    async def main():
        options = {"timeout": 0.5 if ending == "deadline" else 60, "confined": confined, "scope": (("started",),)}
        task = asyncio.ensure_future(run_command(command, copy_of(root), root=root, **options))
        if ending == "cancel":
            await asyncio.to_thread(wait_until, (copy_of(root) / "started").exists)
            task.cancel()
        with suppress(asyncio.CancelledError):
            return (await task).exit_code
        return "cancelled"

    assert asyncio.run(main()) == {"exit": 0, "deadline": None, "cancel": "cancelled"}[ending]
    assert not running(word)
    assert contents(copy_of(root)).items() >= before.items()


@pytest.mark.parametrize("confined", [True, False])
def test_a_command_dies_when_we_are_killed(root, confined):
    word = uuid.uuid4().hex
    code = (
        "import asyncio, sys; from pathlib import Path; from chargehand.workspace.sandbox import run_command\n"
        f"asyncio.run(run_command(sys.argv[1], Path.cwd(), root=Path(sys.argv[2]), timeout=300, confined={confined}))"
    )
    with subprocess.Popen([sys.executable, "-c", code, f"{detached(word)}; sleep 300", root], cwd=copy_of(root)) as us:
        wait_until((copy_of(root) / "started").exists)
        us.kill()
    wait_until(lambda: not running(word))


def test_long_output_begins_with_its_head_and_tail(root):
    text = command_output(run(root, "seq 30000; echo FAILED >&2; exit 1"), STANDARD).text
    assert text.startswith("Exit code 1.\n1\n2\n")
    assert "\n30000\nFAILED\n" in text[: STANDARD.result_page_chars]
    assert sorted(int(line) for line in text.split("\n") if line.isdigit()) == list(range(1, 30001))


def test_endless_and_binary_output_is_bounded_text(root, monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_PRINTED_BYTES", 5_000_000)
    result = run(root, r"printf '\033[31mred\033[0m\0\377\n'; yes")
    assert result.output.startswith("red\\u0000\ufffd\ny\n")
    assert (result.exit_code, result.output[-25:]) == (137, " for printing over 5 MB.]")
    assert len(result.output) < 1_001_000


def test_without_a_sandbox_nothing_runs_unasked(root, monkeypatch):
    monkeypatch.setenv("PATH", str(root))
    monkeypatch.setattr(sandbox, "unavailable", probe)
    with pytest.raises(ToolError, match="apt install bubblewrap"):
        run(root, "touch ran")
    assert not (copy_of(root) / "ran").exists()


def test_a_sandbox_stands_alone_and_talks_over_pipes(tmp_path):
    async def talk(box):
        async with box.start("sh", "-c", "read name; echo hello $name; sleep 300") as process:
            process.stdin.write(b"you\n")
            return await process.stdout.readline()

    assert asyncio.run(talk(Sandbox())) == b"hello you\n"
    with pytest.raises(ToolError, match="nothing was run"):
        asyncio.run(talk(Sandbox(cwd=tmp_path)))


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("for n in $(seq 30); do sleep 30 & done; wait", "over 20 processes"),
        ("for n in 1 2 3; do { head -c 15M /dev/zero; sleep 30; } | tail & done; wait", "over 32 MB of memory"),
        ("for each in /tmp ~ /dev/shm; do head -c 12M /dev/zero > $each/file; done; sleep 30", "over 32 MB of memory"),
        ("head -c 17M /dev/zero > /tmp/file", "File size limit exceeded"),
    ],
)
def test_a_program_over_a_limit_is_stopped_and_told_which(command, said):
    box = Sandbox(limits=ResourceLimits(memory_bytes=32 * 2**20, processes=20, file_bytes=16 * 2**20))
    result = asyncio.run(run_in_sandbox(box, "sh", "-c", command, timeout=60))
    assert (bool(result.exit_code), said in result.output) == (True, True)


@pytest.mark.parametrize("target", ["> $n", ">&3"])
def test_a_program_that_fills_the_disk_is_stopped(tmp_path, monkeypatch, target):
    free = itertools.count(2**40, -(2**30))  # The real figure depends on what other tests write and delete.
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=next(free)))
    (tmp_path / "work").mkdir()
    box = Sandbox(Path("/work"), writable={Path("/work"): tmp_path / "work"}, limits=ResourceLimits(disk_bytes=2**21))
    command = f"exec 3> open; rm open; for n in 1 2 3; do head -c 1M /dev/zero {target}; done; sleep 30"
    assert "over 2 MB of disk space" in asyncio.run(run_in_sandbox(box, "sh", "-c", command, timeout=60)).output


@pytest.mark.parametrize("overlay", [True, False])
def test_a_test_runner_can_keep_its_cache_in_node_modules(root, monkeypatch, overlay):
    (root / "node_modules/.vite").mkdir(parents=True)
    (root / "node_modules/left.js").write_text("installed\n")
    if not overlay:
        monkeypatch.setattr("chargehand.workspace.bubblewrap._can_overlay", lambda folder: False)
    before = contents(root)
    result = run(root, "cd node_modules; cat left.js; (echo > left.js) 2> /dev/null; echo > .vite/results")
    assert (result.exit_code, result.output, contents(root)) == (0, "installed\n", before)


def test_a_conda_environment_in_the_project_is_used_without_being_active(root):
    for name in ("conda-meta", "bin"):
        (root / "env" / name).mkdir(parents=True)
    (root / "env/bin/tool").write_text("test -f env/conda-meta/history && cat env/conda-meta/* && echo $CONDA_PREFIX")
    (root / "env/conda-meta/history").write_text("https://user:password@index")
    (root / "env/bin/tool").chmod(0o755)
    assert run(root, "tool").output == f"{root}/env\n"
