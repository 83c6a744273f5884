import json

from chargehand import Runs


def test_a_tool_call_is_shown_exactly_and_can_be_edited(cli, shop):
    [request] = cli.json(*shop, code=3)["waiting"]
    assert (request["id"], request["kind"]) == ("r1", "approval")
    shown = cli("show", "a").stdout
    assert '{"cents": 500, "order": "A7"}\n    chargehand approve a r1\n    chargehand approve a r1 --deny' in shown
    assert "--answer" in cli("approve", "a", "--value", "{oops", code=2).stderr
    (cli.folder / "edit.yaml").write_text("{order: A7, cents: 50}")
    cli("approve", "a", "--from", "edit.yaml")
    assert cli.log == []
    assert "300 tokens in, 20 out" in cli("resume", "a").stderr
    assert cli.log == ["refund A7 50"]
    said = cli.json("show", "a", "--task", "pay")
    assert any(each["speaker"] == "tool" and "refunded 50" in each["text"] for each in said)


def test_each_kind_of_reply_reaches_a_run_that_waits(cli):
    live = cli.start(*cli.plan(q="ask", yes="human", no="human", data="human"), "--wait", "--json")
    cli.until(lambda: Runs().list() and len(Runs().show("a").waiting) == 4)
    ids = {each.task: each.id for each in Runs().show("a").waiting}
    assert "several open requests" in cli("approve", "a", code=2).stderr
    cli("steer", "a", "be brief")
    cli("approve", "a", ids["q"], "--answer", "blue")
    cli("approve", "a", ids["yes"])
    cli("approve", "a", "--deny", ids["no"], "--note", "too costly")
    cli("approve", "a", "--value", '{"n": 1}')
    tasks = {each["id"]: each for each in json.loads(live.communicate()[0])["tasks"]}
    assert tasks["q"]["output"] == {"answer": "blue", "notes": ["be brief"]}
    assert (tasks["yes"]["output"], tasks["data"]["output"]) == ("yes", {"n": 1})
    assert "too costly" in tasks["no"]["error"]["message"]


def test_list_and_prune(cli):
    cli(*cli.plan(one="echo"))
    assert cli("list").stdout.splitlines()[1].split()[:3] == ["a", "succeeded", "crew"]
    assert [(each["id"], each["goal"]) for each in cli.json("list")] == [("a", "Go")]
    cli("prune", code=2)
    assert cli("prune", "--older-than", "30d").stdout == ""
    assert cli("prune", "a").stdout == "a\n"
    assert Runs().list() == []
