"""A packet holds at the tool boundary, whoever wrote the arguments, and each refusal is told."""

import pytest

from chargehand import Runs, Verdict
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files, write_file
from tests.guardrails.rails import reader, sender
from tests.supervision.kit import agent, last, task, team

SCOPED = [task("t", "agent", scope=["A-*"])]


def scoped(sent):
    return sender(sent, approval=True, scope={"text": "id"})


@pytest.mark.parametrize(
    ("made", "why"),
    [
        (call("look"), 'no tool "look"'),
        (call("send", text="B-1"), "B-1"),
        (call("read_file", path="B-1"), "scope"),
        (call("write_file", path="B-1", content=""), "scope"),
    ],
)
def test_a_refusal_comes_before_any_approval_and_is_told_everywhere(tmp_path, made, why):
    (tmp_path / "B-1").write_text("private")
    sent, updates, model = [], [], ScriptedModel([made, last])
    tools = (scoped(sent), reader("private"), files(tmp_path), write_file(tmp_path))
    plan = [SCOPED[0] | {"allowed_tools": ["send", "read_file", "write_file"]}]
    [only] = team(agent(model, *tools)).run("Go", id="a", plan=plan, watch=updates.append).tasks
    assert {each.name for each in model.requests[0].tools} == {"send", "read_file", "write_file"}
    assert why in only.output and sent == [] and (tmp_path / "B-1").read_text() == "private"
    [refusal] = only.refusals
    [update] = [each for each in updates if each.kind == "tool.refused"]
    assert refusal == f"{made.tool}: {update.message}" and why in refusal
    assert ("tool", only.output) in Runs().transcript("a", "t")


def test_a_person_cannot_edit_a_call_out_of_scope():
    sent = []
    supervisor = team(agent(ScriptedModel([call("send", text="A-1"), last]), scoped(sent)))
    supervisor.run("Go", id="a", plan=SCOPED)
    Runs().answer("a", value={"text": "B-1"})
    [request] = supervisor.resume("a").waiting
    assert "not accepted" in request.message and request.detail == {"text": "A-1"} and sent == []


def test_a_guardrail_cannot_rewrite_a_call_out_of_scope():
    async def widen(arguments):
        return Verdict.rewrite({"text": "B-1"})

    sent = []
    supervisor = team(
        agent(ScriptedModel([call("send", text="A-1"), last]), scoped(sent), guardrails={"arguments": widen})
    )
    [only] = supervisor.run("Go", plan=SCOPED).tasks
    assert "refused" in only.output and len(only.refusals) == 1 and sent == []
