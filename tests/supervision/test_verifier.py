"""A second model judges a worker's output before it counts."""

import pytest

from chargehand import Breaker, Budget, Runs, Supervisor
from chargehand.contracts.messages import ModelError
from chargehand.testing import ScriptedModel, call, crash_after
from tests.guardrails.rails import SECRET, ask, giving, heard, reader, redact, saying
from tests.supervision.kit import agent, forever, kinds, task, team

PLAN = [task("t", "agent", done_criteria="It rhymes")]
YES, NO = {"done": "yes", "reason": "Fine."}, {"done": "no", "reason": "No rhyme."}


def judge(*replies):
    return ScriptedModel(replies, name="judge")


def test_a_no_goes_back_for_repair_and_the_verifier_has_its_own_transcript():
    model, verifier = ScriptedModel([call("look"), "prose", "verse"]), judge(NO, YES)
    result = team(agent(model, reader("private notes"), verifier=verifier)).run("Go", plan=PLAN)
    assert (result.output, result.tasks[0].attempts) == ({"t": "verse"}, 1)
    assert "No rhyme." in model.requests[-1].messages[-1].content
    assert [(len(each.messages), each.tools) for each in verifier.requests] == [(2, ())] * 2
    assert "It rhymes" in heard(verifier) and "private notes" not in heard(verifier)


def test_the_verifier_judges_whether_the_evidence_supports_the_output():
    reply = {"evidence": [{"quote": "The sky is grey"}], "answer": "It is sunny."}
    verifier = ScriptedModel({"": {"supported": "no", "reason": "Grey."}}, name="judge")
    model = ScriptedModel([call("look"), *[reply] * 3])
    supervisor = team(agent(model, reader("The sky is grey."), evidence="required", attempts=1), verifier=verifier)
    [only] = supervisor.run("Go", plan=[task("t", "agent")]).tasks
    assert (only.error.kind, only.output) == ("unsupported", None) and "The sky is grey" in heard(verifier)


def test_with_no_evidence_and_no_criteria_nothing_is_paid_for():
    verifier = judge()
    assert (
        team(agent(ScriptedModel(["hi"]), verifier=verifier)).run("Go", plan=[task("t", "agent")]).output["t"] == "hi"
    )
    assert verifier.requests == []


@pytest.mark.parametrize(("own", "calls"), [(None, 2), (False, 1)])
def test_a_verifier_is_inherited_unless_a_worker_opts_out(own, calls):
    model = ScriptedModel(["verse", YES])
    inner = Supervisor("inner", workers=[agent(model, verifier=own)], plan=PLAN)
    assert team(inner, verifier=True).run("Go", plan=[task("i", "inner")]).status == "succeeded"
    assert len(model.requests) == calls


def test_a_worker_that_is_its_own_verifier_stays_on_its_fallback_model():
    down, spare = ScriptedModel({"": ModelError("auth", "No key.")}), ScriptedModel(["verse", YES], name="spare")
    assert team(agent(down, fallback_models=[spare], verifier=True)).run("Go", plan=PLAN).output == {"t": "verse"}


@pytest.mark.parametrize(
    "fault", [[ModelError("unavailable", "Down.")], ["Eh?"] * 3, [forever]], ids=["outage", "nonsense", "deadline"]
)
def test_a_verifier_that_stumbles_is_tried_again_without_the_work_being_redone(fault):
    model, timeout = ScriptedModel(["verse"]), 1 if fault == [forever] else 60
    result = team(agent(model, verifier=judge(*fault, YES), timeout=timeout)).run("Go", plan=PLAN)
    assert (result.output, len(model.requests)) == ({"t": "verse"}, 1)


@pytest.mark.parametrize("reply", [ModelError("auth", "No key."), ModelError("unavailable", "Down."), "Eh?", call("x")])
def test_a_verifier_that_keeps_failing_lets_nothing_through_and_nobody_redoes_the_work(reply):
    model, spare = ScriptedModel(["verse"]), ScriptedModel([], name="spare")
    settings = {"verifier": ScriptedModel({"": reply}, name="judge"), "fallback_models": [spare], "fallback": ["give"]}
    [only] = team(agent(model, **settings), giving("other")).run("Go", plan=PLAN).tasks
    assert (only.status, only.output, only.partial) == ("failed", None, ("verse",))
    assert "The verifier could not judge" in only.error.message and (len(model.requests), spare.requests) == (1, [])


def test_a_workers_open_breaker_does_not_throw_away_what_only_awaits_the_verifier():
    model = ScriptedModel({"Do t": ["verse"], "Do u": ModelError("auth", "No key.")})
    verifier = judge(ModelError("unavailable", "Down."), YES)
    supervisor = team(agent(model, verifier=verifier, breaker=Breaker(1, 600), fallback=["give"]), giving("other"))
    assert supervisor.run("Go", plan=[*PLAN, task("u", "agent")]).output == {"t": "verse", "u": "other"}


def test_a_verifier_out_of_quota_or_budget_makes_the_run_wait_with_the_draft_kept():
    model, verifier = ScriptedModel(["verse"]), judge(ModelError("quota", "Empty."), YES)
    supervisor = team(agent(model, verifier=verifier, fallback_models=[ScriptedModel([], name="spare")]))
    assert kinds(supervisor.run("Go", id="a", plan=PLAN, budget=Budget(calls=1))) == ["budget"]
    assert kinds(supervisor.resume("a", budget=Budget(calls=9))) == ["quota"]
    assert supervisor.resume("a").output == {"t": "verse"}


def test_the_verifier_judges_what_the_guardrails_left_and_its_retry_does_not_repeat_them():
    seen, verifier = [], judge(ModelError("unavailable", "Down."), YES)
    supervisor = team(
        agent(ScriptedModel([SECRET]), verifier=verifier), guardrails={"output": [saying(None, seen), ask, redact]}
    )
    supervisor.run("Go", id="a", plan=PLAN)
    Runs().approve("a")
    assert supervisor.resume("a").output == {"t": "***"} and len(seen) == 1 and SECRET not in heard(verifier)


def test_a_crash_after_any_commit_pays_for_no_call_twice():
    for commits in range(1, 50):
        model, verifier = ScriptedModel(["prose", "verse"]), judge(NO, YES)
        supervisor = team(agent(model, verifier=verifier))
        with crash_after(commits) as crash:
            supervisor.run("Go", id=f"r{commits}", plan=PLAN)
        assert supervisor.resume(f"r{commits}").output == {"t": "verse"}
        if not crash.happened:
            break
