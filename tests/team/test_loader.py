"""A team is found by its name, and gets the modules that are beside it."""

import sys

import pytest

from chargehand import ConfigError, load_team
from chargehand.team.runs import StoredRun

TEAM_MODULE = """
from chargehand import Supervisor, worker

@worker(thread=True)
def one(task):
    return 1

team = Supervisor("crew", workers=[one])
"""
JOBS = """
import helpers
from kit.names import NAME

def work(task):
    import late
    return [helpers.NAME, NAME, late.NAME]
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_folder_does_not_hide_a_built_in_team(tmp_path):
    (tmp_path / "research").mkdir()
    assert load_team("research").name == "research"


@pytest.mark.parametrize("name", ["crew:team", "sub/my-crew.py:team", "sub/team.yaml"])
def test_a_run_records_where_to_find_its_team(tmp_path, name):
    file = "{name: crew, workers: {one: {function: my-crew.py:one}}}"
    write(tmp_path, {"crew.py": TEAM_MODULE, "sub/my-crew.py": TEAM_MODULE, "sub/team.yaml": file})
    assert load_team(name).run("Go", id="r").output == 1
    assert load_team(StoredRun(None).origin("r").team).name == "crew"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("reserch", 'Did you mean "research"?'),
        ("team.yml", 'Did you mean "team.yaml"?'),
        (".", "is a folder"),
        ("crew.py", '"crew.py:team"'),
        ("crew:teem", 'Did you mean "team"?'),
        ("crew:one", "must be a Supervisor"),
        ("crow:team", 'Did you mean "crew"?'),
        ("none.py:team", "there is no file"),
        ("a\0b", "no team file"),
        (None, "text or a path"),
    ],
)
def test_an_unknown_team(tmp_path, name, cause):
    write(tmp_path, {"crew.py": TEAM_MODULE, "team.yaml": ""})
    with pytest.raises(ConfigError) as caught:
        load_team(name)
    assert cause in str(caught.value)


def test_teams_keep_their_own_modules_in_the_pool(tmp_path):
    for side in ("left", "right"):
        named = dict.fromkeys(("helpers.py", "kit/names.py", "late.py"), f"NAME = {side!r}")
        write(tmp_path / side, {**named, "twin.py": JOBS, "team.yaml": "workers: {w: {function: twin:work}}"})
    write(tmp_path, {"both.yaml": "workers: {left: {team: left/team.yaml}, right: {team: right/team.yaml}}"})
    plan = [{"id": side, "worker": side, "objective": "Go"} for side in ("left", "right")]
    assert load_team("both.yaml").run("Go", plan=plan).output == {"left": ["left"] * 3, "right": ["right"] * 3}

    write(tmp_path, {"bare/team.yaml": "workers: {w: {function: twin:work}}"})
    with pytest.raises(ConfigError, match='there is no module "twin"'):
        load_team("bare/team.yaml")


def test_a_module_may_share_a_name_with_an_installed_one(tmp_path):
    write(tmp_path, {"queue.py": "def work(task): return 7", "team.yaml": "workers: {w: {function: queue:work}}"})
    assert load_team("team.yaml").workers[0](None) == 7
    assert hasattr(__import__("queue"), "Queue")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\nimport not_installed", "broken.py:2: ModuleNotFoundError: No module named 'not_installed'"),
        ("\ndef work(:", "broken.py:2: SyntaxError"),
        ("import sys\nsys.exit(0)", "broken.py:2: it called sys.exit(0)"),
        ("print('hello')\n1 / 0", "broken.py:2: ZeroDivisionError"),
    ],
)
def test_a_broken_module(tmp_path, capsys, source, cause):
    write(tmp_path, {"broken.py": source, "team.yaml": "workers:\n  w:\n    function: broken:work"})
    with pytest.raises(ConfigError, match=r'^team.yaml:3: "broken" could not be imported: ') as caught:
        load_team("team.yaml")
    assert cause in str(caught.value)
    assert capsys.readouterr().out == ""
