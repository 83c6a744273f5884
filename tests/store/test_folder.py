"""The store's folder is private, hidden from git and free of secrets, and may hold the user's own files."""

import os
import stat
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from chargehand import Runs, Supervisor, Worker
from chargehand.contracts import disk
from chargehand.store import Store
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files

TOKEN = "ghp_" + "Zq7x" * 9
OWN = ("notes.txt", "cache/vectors.npy", "cache/files-2/mine.txt", "leases/flat.txt", "evals/cases.json")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "-q"], check=True)
    write("docs/deploy.txt", "Deploy on Fridays.\n")
    before = os.umask(0o022)
    yield
    os.umask(before)


def write(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def search(store, **options):
    model = ScriptedModel([call("search_files", query="deploy"), "Done."])
    team = Supervisor("ops", workers=[Worker("reader", tools=[files("docs")], model=model)], cache=True)
    result = team.run("Go", plan=[{"id": "t", "worker": "reader", "objective": "Look"}], store=store, **options)
    assert result.status == "succeeded"
    return model.requests[-1].messages[-1].content


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def seen_by_git(folder):
    command = ["git", "ls-files", "--others", "--exclude-standard"]
    return set(subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.split())


def holding(folder, text):
    return [each for each in Path(folder).rglob("*") if each.is_file() and text.encode() in each.read_bytes()]


def test_prune_clears_the_cache_and_spares_the_users_files():
    for name in OWN:
        write(f"data/{name}")
    search("data", id="one")
    assert holding("data/cache", "Fridays")
    Runs("data").prune("one")
    left = {str(each.relative_to("data")) for each in Path("data").rglob("*") if each.is_file()}
    assert left == {*OWN, "journal.db", ".gitignore"}


@pytest.mark.parametrize("name", [".chargehand", "runs"])
def test_a_new_store_and_an_open_old_one_become_private_and_ignored(name):
    search(name)
    assert (mode(name), mode(f"{name}/journal.db"), seen_by_git(name)) == (0o700, 0o600, set())
    Path(name, ".gitignore").unlink()
    os.chmod(name, 0o755)
    os.chmod(f"{name}/journal.db", 0o644)
    Runs(name).list()
    assert (mode(name), mode(f"{name}/journal.db"), seen_by_git(name)) == (0o700, 0o600, set())


@pytest.mark.parametrize("rules", [None, "*.log"])
def test_the_users_files_beside_a_store_keep_their_modes_and_their_place_in_git(rules):
    for name in OWN:
        write(f"data/{name}")
    if rules:
        write("data/.gitignore", rules)
        write("data/old.log")
    search("data")
    after = Path("data/.gitignore").read_text()
    Runs("data").list()
    assert Path("data/.gitignore").read_text() == after
    assert seen_by_git("data") >= {*OWN} - {"cache/files-2/mine.txt"}
    assert seen_by_git("data") <= {*OWN, *([".gitignore"] if rules else [])}
    assert (mode("data"), mode("data/notes.txt"), mode("data/journal.db")) == (0o755, 0o644, 0o600)


def test_no_file_of_the_store_holds_a_secret_of_an_indexed_file():
    write("docs/ci.txt", f"Steps\nDeploy with {TOKEN} and hunter2-in-deps.\n")
    write("docs/page.html", f"<p>Key {TOKEN}</p>\n\n\n<p>Deploy by hand.</p>")
    shown = search("runs", deps={"password": "hunter2-in-deps"})
    assert "Deploy with" in shown
    assert "Deploy by hand" in shown
    assert holding("runs/cache", "Fridays")
    assert [text for text in (TOKEN, TOKEN[4:].lower(), "hunter2") if holding("runs", text)] == []


def test_a_secret_that_becomes_known_is_erased_from_the_index(monkeypatch):
    write("docs/page.html", "<p>The door opens to opensesame77.</p>")
    search("runs")
    assert holding("runs/cache", "opensesame77")
    monkeypatch.setenv("DOOR_PASSWORD", "opensesame77")
    search("runs")
    assert holding("runs/cache", "opensesame77") == []


def test_an_index_that_was_never_redacted_goes_when_the_store_is_opened():
    search("runs")
    write(f"runs/cache/files-1/{'0a' * 16}.sqlite", TOKEN)
    Runs("runs").list()
    assert holding("runs", TOKEN) == []


def test_on_macos_the_journal_is_synced_to_the_disk_itself(monkeypatch):
    asked = []
    monkeypatch.setattr(disk, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(disk, "fcntl", SimpleNamespace(F_FULLFSYNC=51, fcntl=lambda _, what: asked.append(what)))
    search("runs")
    assert set(asked) == {51}
    with Store("runs") as store:
        assert store.database.rows("PRAGMA fullfsync") == [(1,)]
