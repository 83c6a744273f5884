import asyncio
import os
import time

import pytest

from chargehand import ConfigError, Runs
from chargehand.judging import evaluate
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from tests.judging.kit import HANDBOOK, echo_team, model_team

SCORES = [
    ("  LISBON. ", {"exact": "Lisbon"}, 1),
    ("In Lisbon", {"exact": "Lisbon"}, 0),
    (27.0, {"exact": "27"}, 1),
    (True, {"exact": 1}, 0),
    ({"a": 1, "b": 2}, {"exact": {"a": 1}}, 0),
    ("She is in  malmö.", {"expected": "In Malmö"}, 1),
    ("It is not so", {"contains": "no"}, 0),
    ("127 or 27.5 or 1,27", {"contains": 27}, 0),
    ("Up to 45€, or 27.", {"contains": [45, 27]}, 1),
    ("他在里斯本工作", {"contains": "里斯本"}, 1),
    ("Lisboa", {"contains": [["Lisbon", "Lisboa"], "Marta"]}, 0.5),
    ({"office": "Leeds"}, {"contains": "office"}, 0),
    ("Order A7", {"regex": r"A\d$"}, 1),
    ("Order a7", {"regex": r"A\d"}, 0),
    ({"a": {"b": [{"c": "X", "d": 1}]}, "e": 2}, {"expected": {"a.b.0": {"c": "x"}, "e": 2}}, 1),
    ({"a": 1, "b": [1, 2]}, {"fields": {"a": 1, "b": [1], "c": None, "d": 0}}, 0.25),
    ('```json\n{"a": 1}\n```', {"fields": {"a": 1}}, 1),
    ("plain", {"fields": {"a": 1}}, 0),
    ("Lisbon", {"expected": "Lisbon", "cites": True}, 0),
    ("anything", {}, 1),
    ("anything", {"status": "failed"}, 0),
]


def test_the_built_in_scorers():
    cases = [{"goal": "Say", "inputs": {"say": say}, **checks} for say, checks, _ in SCORES]
    found = evaluate(echo_team(), cases)
    assert [(*row[:2], each.team.score) for row, each in zip(SCORES, found.cases, strict=True)] == SCORES
    assert found.team.passed == sum(score == 1 for *_, score in SCORES)
    assert found.team.score == pytest.approx(sum(score for *_, score in SCORES) / len(SCORES))


def test_citations_are_scored_and_their_labels_are_not_part_of_the_answer():
    def reply(request):
        if request.messages[-1].role != "tool":
            return call("read_file", path="people.csv")
        return {"answer": "Lisbon [people.csv:2]", "evidence": [{"quote": "Marta Okafor,Staff engineer,Lisbon"}]}

    team, _ = model_team(reply, {"cite": True}, tools=[files(HANDBOOK)], evidence="required")
    checks = [{"exact": "Lisbon", "cites": "people.csv:2"}, {"contains": 2}, {"cites": ["people.csv", "projects.md"]}]
    found = evaluate(team, [{"goal": "Where?", **each} for each in checks])
    assert [(each.team.score, each.baseline.score) for each in found.cases] == [(1, 1), (0, 0), (0.5, 0.5)]


def test_a_scorer_that_raises_hangs_dies_or_talks_nonsense_fails_only_its_case():
    def own(output, case, result):
        if output == "hang":
            time.sleep(600)
        if output == "die":
            os._exit(1)
        return {"half": (0.5, f"{case['topic']} {result.status}"), "good": True, "odd": "yes", "nan": float("nan")}[
            output
        ]

    words = ["raise", "hang", "die", "odd", "nan", "half", "good"]
    cases = [{"goal": "Say", "inputs": {"say": word}, "topic": "tax"} for word in words]
    cases.append({"goal": "Say", "inputs": {"say": "a" * 60 + "!"}, "regex": "^(a+)+$"})
    found = evaluate(echo_team(), cases, scorers=[own], scorer_timeout=2)
    assert [each.team.score for each in found.cases] == [0, 0, 0, 0, 0, 0.5, 1, 0]
    reasons = [each.team.checks[0].reason for each in found.cases]
    for reason, part in zip(
        reasons, ["KeyError", "stopped", "exited", "'yes'", "nan", "tax succeeded", "", "stopped"], strict=True
    ):
        assert part in reason


def test_an_async_scorer_is_stopped_too_and_a_named_one_takes_expected():
    async def slow(output, case):
        await asyncio.sleep(600)

    case = {"goal": "Say", "inputs": {"say": "In Lisbon"}, "expected": "Lisbon"}
    found = evaluate(echo_team(), [case], scorers=["exact", slow], scorer_timeout=0.05)
    assert found.team.scorers == {"exact": 0, "slow": 0}


def test_a_judge_is_called_only_where_asked_and_is_paid_once():
    def rules(request):
        return {"reason": "Because.", "passes": "Please" in request.messages[-1].content}

    judge = ScriptedModel(rules)
    cases = [{"goal": "Say", "inputs": {"say": say}, "judge": "It is polite."} for say in ("Please do.", "Do.")]
    for _ in range(2):
        found = evaluate(echo_team(), [*cases, {"goal": "Say"}], judge_model=judge, id="e")
        assert [each.team.score for each in found.cases] == [1, 0, 1]
    assert (len(judge.requests), found.cases[1].team.checks[0].reason) == (2, "Because.")
    assert found.judge.tokens == sum(each.tokens for each in Runs().list()) > 0 == found.team.usage.tokens

    broken = evaluate(echo_team(), cases[:1], judge_model=ScriptedModel([]))
    assert broken.cases[0].team.checks[0].reason.startswith("the judge gave no ruling")


@pytest.mark.parametrize(("scorer", "message"), [("exct", 'Did you mean "exact"'), (lambda output: 1, "output, case")])
def test_a_bad_scorer_is_refused(scorer, message):
    with pytest.raises(ConfigError, match=message):
        evaluate(echo_team(), [{"goal": "Say"}], scorers=[scorer])
