import json
import os
import re

import pytest

NASTY = "\x1b]0;owned\x07\x1b[2J\x9b31m[bold red]caf\u00e9\u202e"
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.fixture
def say(cli):
    """The arguments of a run whose answer is its goal."""
    (cli.folder / "parrot.py").write_text("async def say(task):\n    return task.objective\n")
    (cli.folder / "parrot.yaml").write_text("name: parrot\nworkers: {say: {function: 'parrot:say'}}")
    return "run", "parrot.yaml"


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_loads_none_of_the_library(cli, flag):
    done = cli(flag, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "chargehand" in done.stdout and "chargehand.cli.main" in done.stderr
    assert not re.search(r"\| +(openai|anthropic|pydantic|rich|msgspec|asyncio)\b", done.stderr)


def test_whatever_workers_print_goes_to_stderr(cli):
    done = cli(*cli.plan(pool="noisy", thread="noisy_thread", loop="noisy_async"))
    assert json.loads(done.stdout) == {"pool": "quiet", "thread": "quiet", "loop": "quiet"}
    assert "printed on import" in done.stderr
    for id in ("pool", "thread", "loop"):
        assert all(f"{verb} by {id}" in done.stderr for verb in ("printed", "written", "put"))


def test_a_pipe_gets_the_answer_as_it_is_and_a_terminal_no_control_codes(cli, terminal, say):
    assert cli(*say, NASTY, "--id", "a").stdout == f"{NASTY}\n"
    assert cli.json("show", "a")["output"] == NASTY
    for args in (["resume", "a"], ["resume", "a", "--json"], ["show", "a"], ["list"], ["list", NASTY]):
        screen = terminal(*args, stdout_too=True)
        screen.finish(2 if NASTY in args else 0)
        assert "[bold red" in screen.text
        assert not re.search("[\x1b\x07\x9b\u202e]", screen.text)


def test_errors_objectives_and_prints_cannot_drive_the_terminal(cli, terminal):
    bad = {"id": "bad", "worker": "fragile", "inputs": {"why": NASTY}}
    screen = terminal(*cli.plan(bad, {"id": "loud", "worker": "noisy", "objective": NASTY, "inputs": {"text": NASTY}}))
    screen.finish(1)
    assert "printed by loud \\u001b]0;owned" in screen.text
    assert not re.search("\x1b]|\x1b\\[2J|[\x07\x9b\u202e]", screen.text)


def test_an_ascii_locale_loses_nothing_in_json(cli, say):
    assert cli(*say, "café", "--id", "a", env=ASCII).stdout == "caf\\xe9\n"
    assert cli.json("show", "a", env=ASCII)["output"] == "café"


def test_closed_pipes_leave_the_exit_code_alone(cli, say):
    near, far = os.pipe()
    os.close(near)
    cli(*say, "Go", "--id", "a", stdout=far, stderr=far)
    assert cli("show", "a", stdout=far).stderr == ""
    os.close(far)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_result_that_cannot_be_written_is_an_error(cli):
    with open("/dev/full", "w") as full:
        assert "No space left" in cli("list", "--json", stdout=full, code=1).stderr
