"""An edit or an answer is never said to be accepted if the run, a guardrail or the tool refuses it."""

from types import SimpleNamespace

import pytest

from chargehand import Runs, Supervisor, Verdict, Worker, tool
from chargehand.contracts.tools import ToolError
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from chargehand.viewer import actions
from tests.viewer.kit import packet, wide


async def limit(arguments):
    return {
        1: Verdict.send_back("Too little."),
        2: Verdict.block("Never two."),
        3: Verdict.ask("Three is odd."),
        4: Verdict.rewrite({"cents": 40}),
    }.get(arguments["cents"])


def desk(*replies):
    @tool(approval=True)
    async def pay(cents: int) -> str:
        """Pays."""
        if cents == 5:
            raise ToolError("The till has no fives.")
        if cents == 7:
            raise OSError("The bank is down.")
        return "Paid."

    clerk = Worker("clerk", model=ScriptedModel([*replies, "Done."]), tools=[pay], guardrails={"arguments": limit})
    return Supervisor("desk", workers=[clerk], plan=[packet("fix", "clerk")])


def send(viewer, request, json):
    said = viewer.act(run="t", kind="answer", request=request, json=json)
    assert said["state"] == "pending"
    return said["follow"]


@pytest.mark.parametrize(
    ("kind", "scope", "first", "inside", "outside"),
    [
        ("id", "A*", "A7", "A8", "B9"),
        ("host", "*.shop.example", "eu.shop.example", "us.shop.example", "shop.example.invalid"),
        ("path", "out/**", "out/a.txt", "FOLDER/out/b.txt", "out/../a.txt"),
    ],
)
def test_an_edit_outside_the_scope_of_a_paused_run_is_refused_at_once(
    viewer, tmp_path, kind, scope, first, inside, outside
):
    @tool(approval=True, scope={"target": kind})
    async def send_to(target: str) -> str:
        """Sends."""
        return "Sent."

    model = ScriptedModel([call("send_to", target=first), "Done."])
    clerk = Worker("clerk", model=model, tools=[send_to, files(tmp_path)], evidence="off")
    team = Supervisor("desk", workers=[clerk], plan=[packet("fix", "clerk", scope=[scope])])
    assert team.run("Go", id="t").status == "waiting"
    refusal = viewer.act(400, run="t", kind="answer", request="r1", json=f'{{"target": "{outside}"}}')["error"]
    assert f'"{outside}" is outside this task' in refusal and scope in refusal
    follow = send(viewer, "r1", f'{{"target": "{inside.replace("FOLDER", str(tmp_path))}"}}')
    assert team.resume("t").status == "succeeded" and viewer.get("outcome", **follow)["state"] == "done"


@pytest.mark.parametrize(
    ("cents", "state", "text"),
    [
        (1, "refused", "sent it back: Too little."),
        (2, "refused", "Never two."),
        (3, "done", "asks: Three is odd."),
        (4, "done", "A guardrail rewrote it"),
        (5, "refused", "refused by the tool. The till has no fives."),
        (6, "done", "The run has accepted it."),
        (7, "refused", "and raised. OSError: The bank is down."),
    ],
)
def test_an_edit_is_followed_through_the_guardrails_and_the_tool(viewer, cents, state, text):
    team = desk(call("pay", cents=900))
    team.run("Go", id="t")
    follow = send(viewer, "r1", f'{{"cents": {cents}}}')
    team.resume("t")
    found = viewer.get("outcome", **follow)
    assert found["state"] == state and text in found["text"]


def test_each_edit_of_a_turn_has_its_own_verdict_and_a_resume_reports_the_refusal(viewer, monkeypatch):
    team = desk([call("pay", cents=900), call("pay", cents=800)])
    team.run("Go", id="t")
    first, second = (each.id for each in Runs().show("t").waiting)
    good, bad = send(viewer, first, '{"cents": 6}'), send(viewer, second, '{"cents": 1}')
    # The test resumes the run itself, in place of the process that would load its team from a file.
    monkeypatch.setattr("chargehand.viewer.status.obstacle_to_resume", lambda origin: None)
    monkeypatch.setattr(actions, "ResumeProcess", lambda store, id, seq, flags: SimpleNamespace(seq=seq, exited=False))
    resume = viewer.act(run="t", kind="resume")["follow"]
    team.resume("t")
    assert [viewer.get("outcome", **each)["state"] for each in (good, bad)] == ["done", "refused"]
    found = viewer.get("outcome", **resume)
    assert found["state"] == "refused" and f"The run was resumed. The answer to {second} was refused." in found["text"]


@pytest.mark.parametrize("point", ["output", "plan"])
def test_a_person_s_output_or_plan_that_a_guardrail_refuses_is_a_refusal(viewer, point):
    async def polite(value):
        return "damn" not in str(value) or Verdict.send_back("Mind your language.")

    workers, plan = [Worker("chief", person=True)], [packet("sign", "chief")]
    team = Supervisor("office", workers=workers, plan=plan, guardrails={point: polite}, approve_plan=point == "plan")
    team.run("Go", id="t")
    follow = send(viewer, "r1", '[{"id": "a", "worker": "chief", "objective": "damn"}]')
    team.resume("t")
    found = viewer.get("outcome", **follow)
    assert found["state"] == "refused" and "Mind your language." in found["text"]


def test_a_retry_that_fails_again_is_no_success(viewer):
    async def file(task):
        raise OSError("The disk is full.")

    team = Supervisor("t", workers=[Worker("clerk", function=file, attempts=1)], plan=[packet("fix", "clerk")])
    team.run("Go", id="t")
    follow = viewer.act(run="t", kind="retry")["follow"]
    team.resume("t")
    found = viewer.get("outcome", **follow)
    assert found["state"] == "refused" and "ended as failed" in found["text"] and "The disk is full." in found["text"]


def test_a_run_that_succeeded_first_is_not_said_to_be_cancelled(viewer):
    wide("t", 1)
    instance = viewer.get("run", run="t", since="")["head"]["instance"]
    found = viewer.get("outcome", run="t", instance=instance, kind="cancel", request="", seq=1)
    assert found == {"state": "refused", "text": "The run has ended as succeeded, not as cancelled."}
