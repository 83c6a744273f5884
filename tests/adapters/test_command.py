"""Programs as workers."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from chargehand import ConfigError, Runs, Worker, load_team
from chargehand.testing import crash_after
from tests.adapters.kit import error, output, run, stored, team_of, until

HOSTILE = "$(touch owned); `touch owned` ' \" \n é"
FAMILY = "sleep 600 & a=$!; setsid sleep 600 & echo $$ $a $! > pids.tmp; mv pids.tmp pids; wait"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_the_packet_is_json_on_stdin_whatever_the_deps():
    packet = {"inputs": {"big": "x" * 300_000}, "constraints": ["short"]}
    got = output(run(Worker("w", command=["cat"]), HOSTILE, packet, deps=threading.Lock()))
    assert (got["objective"], got["inputs"], got["constraints"]) == (HOSTILE, packet["inputs"], ["short"])
    assert (got["id"], got["attempt"], got["budget"]) == ("job", 1, {})


def test_the_task_in_variables_stays_text():
    line = 'printf "%s|%s|%s" "$CHARGEHAND_OBJECTIVE" $CHARGEHAND_INPUT_STEP_SIZE "$CHARGEHAND_ITEM"'
    assert output(run(Worker("w", command=line), HOSTILE, {"inputs": {"step-size": 0.5}})) == f"{HOSTILE}|0.5|"
    assert not Path("owned").exists()


def test_it_gets_earlier_results():
    plan = [
        {"id": "who", "worker": "w", "objective": "Ana"},
        {"id": "job", "worker": "w", "objective": "Greet #who", "after": ["who"]},
    ]
    team = team_of(Worker("w", command='echo "$CHARGEHAND_OBJECTIVE${CHARGEHAND_RESULT_WHO:+/$CHARGEHAND_RESULT_WHO}"'))
    assert output(team.run("Go", plan=plan)) == "Greet Ana/Ana"


def test_a_variable_that_is_too_long_is_never_silently_empty():
    result = run(Worker("w", command='echo "$CHARGEHAND_INPUT_A"'), packet={"inputs": {"a": "x" * 100_000}})
    assert "Read it from stdin" in error(result)[2]


@pytest.mark.parametrize("command", ["sh ./job.sh | cat", ["sh", "job.sh"]])
def test_nor_is_it_in_a_script(command):
    Path("job.sh").write_text('echo "$CHARGEHAND_PROMPT"')
    assert "Read it from stdin" in error(run(Worker("w", command=command), "x" * 100_000))[2]


@pytest.mark.parametrize(
    ("printed", "shape", "expected"),
    [
        ("42", None, "42"),
        ("42", "integer", 42),
        ('{"a": 1}', None, {"a": 1}),
        ('{"a": 1}', "string", '{"a": 1}'),
        ("[done] ok", None, "[done] ok"),
        ('Starting\n{"a": 1}', {"a": "integer"}, {"a": 1}),
        ("\ufeffa\r\nb\r", None, "a\r\nb\r\n"),
        ("  a ", None, "  a "),
        ("\n-a\n+b\n \n", "string", "\n-a\n+b\n \n\n"),
        ("a\n", None, "a\n\n"),
    ],
)
def test_what_it_prints_is_the_output(printed, shape, expected):
    assert output(run(Worker("w", command=["printf", "%s\\n", printed], output=shape))) == expected


@pytest.mark.parametrize(
    ("command", "kind", "attempts", "cause"),
    [
        ("echo no disk >&2; exit 3", "error", 1, "exited with code 3: no disk"),
        ("kill -9 $$", "crashed", 3, "SIGKILL"),
        ("no-such-program", "cannot", 1, "not found"),
        (["no-such-program"], "cannot", 1, '"no-such-program": No such file'),
        (["yes"], "cannot", 1, "over 10 MB"),
        (["head", "-c", "900", "/bin/sh"], "cannot", 1, "not UTF-8"),
    ],
)
def test_a_failure_says_why(command, kind, attempts, cause):
    found = error(run(Worker("w", command=command, backoff=0)))
    assert found[:2] == (kind, attempts) and cause in found[2]


def test_it_gets_only_the_secrets_that_it_is_given_and_they_are_not_recorded(monkeypatch, capfd):
    monkeypatch.setenv("OPENAI_API_KEY", "never-given")
    line = 'echo "${OPENAI_API_KEY:-none} ${#SHOP_TOKEN} $SHOP_TOKEN $REGION"; echo "using $SHOP_TOKEN" >&2'
    result = run(Worker("w", command=line, env={"SHOP_TOKEN": "given-to-the-command", "REGION": "europe-west"}))
    assert output(result) == "none 20 given-to-the-command europe-west" and b"given-to-the" not in stored()
    assert capfd.readouterr().err == "using [redacted]\n"


def test_its_secrets_are_known_by_the_same_rules_as_a_servers():
    env = {"SHOP_PAT": "b1-hidden", "API_KEY_PROD": "b2-hidden-0123456789", "SORT_KEY": "customer_id"}
    result = run(Worker("w", command="echo $SHOP_PAT $API_KEY_PROD $SORT_KEY", env=env))
    assert output(result) == "b1-hidden b2-hidden-0123456789 customer_id"
    assert b"[redacted] [redacted] customer_id" in stored()


def test_a_script_with_no_first_line_is_explained_and_not_retried():
    Path("job.sh").write_text("echo hello\n")
    Path("job.sh").chmod(0o755)
    kind, attempts, message = error(run(Worker("w", command=["./job.sh"], backoff=0)))
    assert (kind, attempts) == ("cannot", 1) and "#!/bin/sh" in message


def test_a_deadline_stops_it():
    assert error(run(Worker("w", command=["sleep", 600], timeout=0.1, attempts=1)))[0] == "timeout"


def test_it_is_killed_with_its_children():
    def cancel():
        until(Path("pids").exists)
        Runs().cancel("a")

    threading.Thread(target=cancel).start()
    assert run(Worker("w", command=FAMILY)).status == "cancelled"
    until(lambda: not any(map(alive, Path("pids").read_text().split())))


def test_what_it_leaves_in_the_background_ends_with_it():
    pid = output(run(Worker("w", command="sleep 600 >/dev/null 2>&1 & echo $!")))
    until(lambda: not alive(pid))


def test_it_dies_with_its_supervisor():
    # Reading stdin to its end shows that the supervisor has finished starting it.
    line = "cat >/dev/null; sleep 600 & echo $$ $! > pids.tmp; mv pids.tmp pids; wait"
    Path("team.json").write_text(json.dumps({"workers": {"w": {"command": line}}}))
    with subprocess.Popen([sys.executable, "-m", "chargehand", "run", "team.json", "Go"]) as supervisor:
        try:
            until(Path("pids").exists)
        finally:
            supervisor.kill()
    until(lambda: not any(map(alive, Path("pids").read_text().split())))


def test_in_a_team_file_it_runs_beside_the_file(monkeypatch):
    monkeypatch.setenv("WHO", "Ana")
    os.mkdir("team")
    Path("team/greet.sh").write_text('echo "$1 $NAME"')
    Path("team/team.yaml").write_text("workers:\n  w: {command: [sh, greet.sh, 7], env: {NAME: '${WHO}'}}")
    assert load_team("team/team.yaml").run("Go").output == "7 Ana"


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("command:", "team.yaml:3: .*command is empty"),
        ("command: ls\n    env: {A: '${NOT_SET}'}", "team.yaml:4: .*NOT_SET is not set"),
        ("agent: os:sep", "team.yaml:3: .*must be a Pydantic AI agent"),
        ("agent: helper.md", "team.yaml:3: .*as agent_file"),
        ("agent_file: nowhere.md", "team.yaml:3: .*no such file"),
    ],
)
def test_a_bad_entry_has_its_line(entry, cause):
    Path("team.yaml").write_text(f"workers:\n  w:\n    {entry}\n")
    with pytest.raises(ConfigError, match=cause):
        load_team("team.yaml")


@pytest.mark.parametrize(("command", "changed"), [("echo one", False), ("echo two", True)])
def test_a_changed_command_is_a_team_change(command, changed):
    with crash_after(1):
        run(Worker("w", command="echo one", env={"A": "1"}))
    updates = []
    team_of(Worker("w", command=command, env={"A": "2"})).resume("a", watch=updates.append)
    warnings = [each.message for each in updates if each.kind == "run.warning"]
    assert warnings == ['The team changed: worker "w": its command changed.'] * changed
