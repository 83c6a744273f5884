"""A command that exits with a code has answered."""

from pathlib import Path

import pytest

from chargehand import Breaker, Runs, Supervisor, Worker, load_team
from tests.adapters.kit import error, output, run

FAILS = "echo x >> runs; echo FAILED test_tax; echo Deprecated >&2; exit 1"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def runs():
    return len(Path("runs").read_text().split())


def test_it_runs_once_and_both_streams_are_in_the_error():
    result = run(Worker("w", command=FAILS))
    assert error(result) == ("error", 1, "The command exited with code 1: Deprecated\nIt printed:\nFAILED test_tax")
    assert runs() == 1


@pytest.mark.parametrize(("keywords", "packet"), [({"attempts": 3}, {}), ({}, {"attempts": 3})])
def test_it_runs_again_if_attempts_are_asked_for(keywords, packet):
    run(Worker("w", command=FAILS, backoff=0, **keywords), packet=packet)
    assert runs() == 3


@pytest.mark.parametrize(("more", "expected"), [("", 1), (", attempts: 3", 3)])
def test_a_team_file_has_the_same_default(more, expected):
    Path("team.yaml").write_text(f"workers:\n  w: {{command: '{FAILS}', backoff: 0{more}}}")
    assert load_team("team.yaml").run("Go").status == "failed" and runs() == expected


def test_all_of_a_long_output_is_kept_and_the_error_has_its_end():
    result = run(Worker("w", command="seq 50000; seq 9000 >&2; exit 2"))
    whole = "".join(f"{number}\n" for number in range(1, 50_001))
    assert result.tasks[0].partial == Runs().show("a").tasks[0].partial == (whole,)
    assert error(result)[2].endswith("49999\n50000") and "9000\nIts output ends:" in error(result)[2]


def test_its_fallback_and_its_breaker_still_work():
    workers = [
        Worker("w", command=FAILS, fallback=["spare"], breaker=Breaker(2, 600)),
        Worker("spare", command="echo ok"),
    ]
    plan = [{"id": f"t{number}", "worker": "w", "objective": f"Do {number}"} for number in range(4)]
    result = Supervisor("t", workers=workers, concurrency=1).run("Go", plan=plan)
    assert (list(result.output.values()), runs()) == (["ok"] * 4, 2)
    assert result.unmetered == ("spare", "w")


def test_failing_is_no_way_round_an_output_guardrail():
    result = run(Worker("w", command=FAILS, guardrails={"output": lambda text: "test_tax" not in text}))
    assert result.status == "failed" and "test_tax" not in str(result.to_dict())


def test_a_patch_arrives_whole():
    patch = "--- a\r\n+++ b\r\n@@ -1,2 +1,2 @@\r\n-old\r\n+new\r\n \r\n"
    Path("patch").write_bytes(patch.encode())
    assert output(run(Worker("w", command=["cat", "patch"]))) == patch
