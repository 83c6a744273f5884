"""An evaluation whose runs crash fails, and a scorer reads an answer as it reads what is expected."""

import subprocess
import sys

import pytest

from chargehand import Cannot, Supervisor, Worker
from chargehand.judging import evaluate
from chargehand.models import ModelError
from chargehand.testing import ScriptedModel
from tests.judging.kit import echo_team, is_baseline, model_team


async def moody(task):
    if task.objective == "crash":
        raise RuntimeError("broken")
    if task.objective == "decline":
        raise Cannot("Not today.")
    return "fine"


def down(request):
    raise ModelError("bad_request", "No such model.")


TEAM = Supervisor("t", workers=[Worker("w", function=moody, attempts=1)])
FINE = {"goal": "work", "exact": "fine"}


@pytest.mark.parametrize(
    ("cases", "keywords", "status"),
    [
        ([FINE, {"goal": "crash", "exact": "fine"}], {}, "failed"),
        ([FINE, {"goal": "crash", "exact": "fine"}], {"min_score": 0.5}, "failed"),
        ([FINE, {"goal": "crash", "exact": "fine"}], {"min_score": 0.9}, "regressed"),
        ([FINE, {"goal": "crash", "status": "failed"}], {}, "passed"),
        ([FINE, {"goal": "decline", "exact": "fine"}], {}, "passed"),
        ([{"goal": "decline", "exact": "fine"}], {}, "failed"),
        ([{"goal": "decline", "status": "failed"}], {}, "passed"),
        ([{"goal": "work", "exact": "wrong"}], {}, "passed"),
    ],
)
def test_a_crash_fails_it_and_a_poor_answer_only_costs_score(cases, keywords, status):
    assert evaluate(TEAM, cases, **keywords).status == status


def test_a_crash_counts_though_what_is_left_of_the_answer_passes():
    plan = [{"id": each, "worker": "w", "objective": each} for each in ("work", "crash")]
    evaluation = evaluate(TEAM, [{"goal": "Go", "contains": "fine"}], plan=plan)
    assert (evaluation.team.score, evaluation.status) == (1, "failed")


def test_a_judge_that_crashes_fails_it():
    evaluation = evaluate(TEAM, [{"goal": "work", "judge": "It is polite."}], judge_model=ScriptedModel(down))
    assert evaluation.status == "failed"


def test_a_team_does_not_match_a_baseline_that_crashed():
    team, _ = model_team(lambda request: down(request) if is_baseline(request) else "fine")
    assert evaluate(team, [FINE], match_baseline=True).status == "failed"
    evaluation = evaluate(team, [FINE])
    assert evaluation.status == "passed" and "baseline crashed" in evaluation.notes[-1]


def test_the_command_exits_1_and_names_the_cases(tmp_path):
    (tmp_path / "team.yaml").write_text("workers: {w: {command: 'test $CHARGEHAND_OBJECTIVE = work && echo fine'}}")
    (tmp_path / "cases.yaml").write_text("- {goal: work, exact: fine}\n- {id: odd, goal: crash, exact: fine}")
    command = [sys.executable, "-m", "chargehand", "eval", "team.yaml", "cases.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "Runs crashed in 1 of 2 cases: odd." in done.stdout


@pytest.mark.parametrize("scorer", ["expected", "exact", "contains"])
def test_what_a_scorer_forgives_it_forgives_on_both_sides(scorer):
    alike = [("Lisbon", "Lisbon."), ("the  U.S.", "The U.S"), (27, 27.0), ("27.0", 27), ("27.0", 27.0), ("27.", 27)]
    unlike = [("27.05", 27), ("1.000", 1), ("Lisbonne", "Lisbon."), ("1.0.3", "1.3")]
    pairs = [pair for each in (*alike, *unlike) for pair in (each, each[::-1])]
    cases = [{"goal": "Say", "inputs": {"say": say}, scorer: wanted} for say, wanted in pairs]
    scores = [each.team.score for each in evaluate(echo_team(), cases).cases]
    assert scores == [1] * 2 * len(alike) + [0] * 2 * len(unlike)


def test_data_that_is_written_as_json_text_is_the_same_data():
    assert (
        evaluate(echo_team(), [{"goal": "Say", "inputs": {"say": '{"a": [1]}'}, "exact": {"a": [1]}}]).team.score == 1
    )


def test_scorers_get_the_real_output_and_reports_do_not(monkeypatch):
    secret = "made-up-" + "0123456789" * 12
    monkeypatch.setenv("SHOP_TOKEN", secret)

    async def reveal(task):
        return f"It is {secret}"

    async def own(output, case):
        return secret in output, output

    team = Supervisor("t", workers=[Worker("w", function=reveal)])
    cases = [{"goal": "a", "contains": "redacted"}, {"goal": "b", "exact": "no"}, {"goal": "c", "regex": "made-up-0"}]
    evaluation = evaluate(team, cases, scorers=[own])
    assert [each.team.score for each in evaluation.cases] == [0, 0, 1]
    assert "made-up-01" not in str(evaluation.to_dict())
