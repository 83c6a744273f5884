"""A task starts on the cheap model, and moves up only when a check fails."""

import pytest

from chargehand import Budget, ConfigError, Price, Verdict, Worker
from chargehand.models import ModelError
from chargehand.testing import ScriptedModel, crash_after
from tests.supervision.kit import task, team

PLAN = (task("a", "agent"),)
GOOD, BAD = {"n": 1}, {"n": "one"}


def models(*scripts, **profile):
    return [ScriptedModel(script, name=f"tier{number}", **profile) for number, script in enumerate(scripts)]


def tiered(tiers, **settings):
    return Worker("agent", tiers=tiers, **{"output": {"n": "integer"}, "backoff": 0, "attempts": 1} | settings)


def calls(tiers):
    return [len(each.requests) for each in tiers]


def test_a_good_reply_never_reaches_the_dear_model():
    tiers = models([GOOD], [])
    assert (team(tiered(tiers)).run("Go", plan=PLAN).output, calls(tiers)) == ({"a": GOOD}, [1, 0])


def test_each_bad_shape_moves_up_at_once_and_only_the_top_tier_repairs_and_retries():
    tiers = models([BAD], [BAD], [BAD, BAD, BAD, GOOD])
    assert (team(tiered(tiers, attempts=2)).run("Go", plan=PLAN).output, calls(tiers)) == ({"a": GOOD}, [1, 1, 4])


def test_a_guardrail_that_sends_back_moves_up_with_its_reason():
    async def even(output):
        return Verdict.send_back("It must be even.") if output["n"] % 2 else None

    tiers = models([GOOD], [{"n": 2}])
    assert team(tiered(tiers, guardrails={"output": [even]})).run("Go", plan=PLAN).output == {"a": {"n": 2}}
    assert "It must be even." in tiers[1].requests[0].messages[-1].content


def test_a_verifier_that_objects_moves_up():
    judge = ScriptedModel([{"done": "no", "reason": "No."}, {"done": "yes", "reason": "Yes."}], name="judge")
    tiers = models([GOOD], [{"n": 2}])
    assert team(tiered(tiers, verifier=judge)).run("Go", plan=[task("a", "agent", done_criteria="Even.")]).output == {
        "a": {"n": 2}
    }


def test_missing_evidence_moves_up():
    tiers = models(["It is blue."], lambda request: "It is blue.")
    plan = [task("a", "agent", inputs={"text": "The sky is blue."})]
    team(tiered(tiers, output=None, evidence="required")).run("Go", plan=plan)
    assert calls(tiers)[0] == 1 <= calls(tiers)[1]


@pytest.mark.parametrize("kind", ["unavailable", "auth"])
def test_an_outage_does_not(kind):
    tiers = models(lambda request: ModelError(kind, "Down."), [GOOD])
    assert (team(tiered(tiers, attempts=2)).run("Go", plan=PLAN).status, calls(tiers)[1]) == ("failed", 0)


def test_a_crash_does_not_send_a_task_back_down():
    for commits in range(1, 7):
        tiers = models(lambda request: BAD, lambda request: GOOD)
        supervisor = team(tiered(tiers))
        with crash_after(commits):
            supervisor.run("Go", id=str(commits), plan=PLAN)
        assert (supervisor.resume(str(commits)).output, calls(tiers)) == ({"a": GOOD}, [1, 1])


def test_a_teams_tiers_pass_to_its_workers_unless_the_run_names_a_model():
    tiers, [other] = models([BAD], [GOOD]), models([BAD, GOOD])
    supervisor = team(tiered(()), tiers=tiers, supervise=False)
    assert [supervisor.run("Go", plan=PLAN, model=model).output for model in (None, other)] == [{"a": GOOD}] * 2
    assert calls([*tiers, other]) == [1, 1, 2]


def test_a_money_cap_needs_the_price_of_every_tier():
    tiers = [ScriptedModel([GOOD], name="cheap", price=Price(1, 1)), ScriptedModel([], name="dear")]
    with pytest.raises(ConfigError, match='price of "dear" is unknown'):
        team(tiered(tiers)).run("Go", plan=PLAN, budget=Budget(usd=1))
