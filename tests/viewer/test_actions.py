"""What a person can do from the viewer, and what they are told follows."""

import pytest

from chargehand import Runs, Supervisor, Verdict, Worker, load_team
from chargehand.models import resolve
from chargehand.testing import ScriptedModel
from tests.viewer.kit import packet, support, wide

RESUME = "chargehand resume t --team module:name"


def test_edited_arguments_reach_the_tool_exactly(viewer):
    refunds = []
    support(refunds).run("Help", id="t")
    said = viewer.act(run="t", kind="answer", request="r1", json=f'{{"order": "B1", "cents": {2**53 + 1}}}')
    assert (said["state"], said["command"]) == ("pending", RESUME) and "No process drives" in said["text"]
    assert viewer.get("inbox")["runs"][0]["requests"] == []
    support(refunds).resume("t")
    assert refunds == [("B1", 2**53 + 1)] and viewer.get("outcome", **said["follow"])["done"] == "Answered r1."
    [attempt] = viewer.get("task", run="t", task="fix")["attempts"]
    [made] = (step for step in attempt["steps"] if step["kind"] == "call")
    assert "A7" in made["asked"] and "B1" in made["arguments"]


def test_a_denial_is_on_record_with_its_note(viewer):
    refunds = []
    support(refunds).run("Help", id="t")
    viewer.act(run="t", kind="deny", request="r1", note="Too much")
    support(refunds).resume("t")
    steps = viewer.get("task", run="t", task="fix")["attempts"][0]["steps"]
    assert refunds == [] and any(each["text"].startswith("Denied r1") and "Too much" in each["text"] for each in steps)


def test_cancel_ends_a_run_that_nothing_drives(viewer):
    support([]).run("Help", id="t")
    said = viewer.act(run="t", kind="cancel")
    assert "has ended" in said["text"] and said["command"] == "chargehand resume t"
    assert Runs().show("t").status == "cancelled"
    assert "already ended" in viewer.act(400, run="t", kind="cancel")["error"]


def test_a_run_that_failed_with_no_dead_task_says_why_in_the_inbox(viewer):
    async def never(goal):
        return Verdict.block("Not today.")

    Supervisor("t", workers=[Worker("chief", person=True)], guardrails={"goal": never}).run("Go", id="t")
    [entry] = viewer.get("inbox")["runs"]
    assert entry["dead"] == [] and "Not today." in entry["cause"]


def test_retry_waits_for_a_resume_and_says_so(viewer):
    wide("t", 3, failing=[1])
    [entry] = viewer.get("inbox")["runs"]
    assert entry["retriable"] and entry["next"] is None and [each["id"] for each in entry["dead"]] == ["each[1]"]
    assert viewer.act(run="t", kind="retry")["command"] == RESUME
    [entry] = viewer.get("inbox")["runs"]
    assert (entry["status"], entry["retriable"], entry["next"]["command"]) == ("waiting", False, RESUME)


@pytest.mark.parametrize(
    ("action", "why"),
    [
        ({"kind": "approve"}, "Name the request"),
        ({"kind": "approve", "request": "r9"}, 'no open request "r9"'),
        ({"kind": "answer", "request": "r1", "json": "{order: 1}"}, "Nothing was sent"),
        ({"kind": "answer", "request": "r1", "text": ""}, "is empty"),
        ({"kind": "answer", "request": "r1", "text": " \n\t\xa0\u200b"}, "is empty"),
        ({"kind": "answer", "request": "r1", "json": '" "'}, "is empty"),
        ({"kind": "answer", "request": "r1", "json": '{"order": "A7"}'}, "'cents' is a required property"),
        ({"kind": "cancel", "instance": "of an earlier run"}, "Another run has taken the id"),
        ({"kind": "dismiss"}, "has not ended"),
        ({"kind": "resume"}, "started from Python"),
        ({"kind": "resume", "team": "other.yaml"}, "not an action"),
        ({"kind": "prune"}, "not an action"),
    ],
)
def test_a_bad_action_changes_nothing(viewer, action, why):
    support([]).run("Help", id="t")
    assert why in viewer.act(400, run="t", **action)["error"]
    assert [each.id for each in Runs().show("t").waiting] == ["r1"]


def test_a_recorded_answer_is_shown_without_its_secrets(viewer, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "sk-4f9a8b7c6d5e4f3a2b1c")
    support([]).run("Help", id="t")
    Runs().answer("t", value={"order": secret, "cents": 5}, note=f"Use {secret}")
    monkeypatch.delenv("SHOP_API_KEY")
    [answered] = viewer.get("inbox")["runs"][0]["answered"]
    assert '"cents": 5' in answered["answer"]["value"] and secret not in str(answered)


def test_a_retry_of_one_task_leaves_the_other_to_retry(viewer):
    wide("t", 3, failing=[0, 2])
    viewer.act(run="t", kind="retry", tasks=["each[0]"])
    [entry] = viewer.get("inbox")["runs"]
    assert entry["retriable"] and [each["id"] for each in entry["dead"]] == ["each[2]"]
    viewer.act(run="t", kind="retry", tasks=["each"])
    [entry] = viewer.get("inbox")["runs"]
    assert not entry["retriable"] and [each["tasks"] for each in entry["recorded"]] == [["each[0]"], ["each"]]


@pytest.mark.parametrize(
    ("shape", "inputs"),
    [
        ("string", []),
        ("Your view, in a few words", []),
        ("integer", [([], "integer")]),
        ({"a": {"b": "low|high"}, "c?": [{"d": "number"}]}, [(["a", "b"], "choice"), (["c"], "json")]),
        ({"type": "object", "properties": {"next": {"$ref": "#"}}}, [(["next"], "json")]),
    ],
)
def test_a_task_s_own_shape_gives_the_fields(viewer, shape, inputs):
    team = Supervisor("office", workers=[Worker("chief", person=True)])
    team.run("Go", id="t", plan=[packet("sign", "chief", expected_output=shape)])
    [request] = viewer.get("inbox")["runs"][0]["requests"]
    assert [(each["path"], each["input"]) for each in request["fields"]] == inputs


def test_a_run_is_not_resumed_without_its_deps_its_model_or_its_file(viewer, tmp_path):
    (path := tmp_path / "team.yaml").write_text("workers:\n  chief: {description: Signs., person: true}\n")
    load_team(path).run("Go", id="with-deps", deps=object())
    plan = [packet("sign", "chief")]
    load_team(path).run("Go", id="own-model", plan=plan, model=ScriptedModel([]))
    load_team(path).run(
        "Go", id="keyed", plan=plan, model=resolve("openai:m", base_url=viewer.origin, api_key="sk-made-up")
    )
    load_team(path).run("Go", id="moved")
    assert "Answer first" in viewer.act(400, run="moved", kind="resume")["error"]
    path.unlink()
    for id, why in {
        "with-deps": "It was given `deps`",
        "own-model": "It was given a model object",
        "keyed": "Its model was given a secret",
        "moved": f"{path}, is not on this machine",
    }.items():
        assert not viewer.act(run=id, kind="answer", request="r1", text="Yes")["resumable"]
        assert why in viewer.act(400, run=id, kind="resume")["error"]
