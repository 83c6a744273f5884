"""What a person can do from the viewer, and what they are told follows."""

import pytest

from chargehand import Runs
from tests.viewer.kit import support, wide

RESUME = "chargehand resume t --team module:name"


def test_edited_arguments_reach_the_tool_exactly(viewer):
    refunds = []
    support(refunds).run("Help", id="t")
    said = viewer.act(run="t", kind="answer", request="r1", json=f'{{"order": "B1", "cents": {2**53 + 1}}}')
    assert (said["done"], said["command"]) == ("Answered r1.", RESUME) and "No process drives" in said["text"]
    assert viewer.get("inbox")["runs"][0]["requests"] == []
    support(refunds).resume("t")
    assert refunds == [("B1", 2**53 + 1)]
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
        ({"kind": "prune"}, "not an action"),
    ],
)
def test_a_bad_action_changes_nothing(viewer, action, why):
    support([]).run("Help", id="t")
    assert why in viewer.act(400, run="t", **action)["error"]
    assert [each.id for each in Runs().show("t").waiting] == ["r1"]
