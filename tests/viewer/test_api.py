"""The viewer's JSON endpoints."""

import asyncio
import shutil
import sqlite3

import pytest

from chargehand import Cannot, Runs, Supervisor, Worker, tool, worker
from chargehand.store import Journal
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from tests.viewer.kit import QUOTE, driven, gated, packet, research, support, until, viewing, wide


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_store_is_shown_from_before_it_exists(kind, request, tmp_path, monkeypatch):
    if kind == "postgres":
        monkeypatch.setenv("CHARGEHAND_STORE", request.getfixturevalue("postgres_url"))
    with viewing() as viewer:
        listed = viewer.get("runs")
        assert listed["runs"] == viewer.get("inbox")["runs"] == []
        assert not (tmp_path / "store").exists() and "pw-" not in listed["store"]
        assert "no run 'a'" in viewer.get("run", 400, run="a", since="")["error"]

        research(tmp_path / "docs", "a")
        refunds = []
        support(refunds).run("Help", id="b")
        assert [each["id"] for each in viewer.get("runs")["runs"]] == ["b", "a"]
        [citation] = viewer.get("answer", run="a")["output"]["citations"]
        assert viewer.get("source", run="a", cite=citation["id"])["blocks"][0]["parts"][1] == QUOTE
        viewer.act(run="b", kind="approve", request="r1")
        support(refunds).resume("b")
        assert refunds == [("A7", 900)] and viewer.get("inbox")["runs"] == []


def test_only_what_changed_is_sent_again(viewer):
    gates = set()
    team = Supervisor(
        "t", workers=[gated(gates)], plan=[packet("a", "held"), packet("b", "held"), packet("c", "held", "a")]
    )

    def statuses(since=""):
        return {row["id"]: row["status"] for row in viewer.get("run", run="r", since=since)["rows"]}

    with driven(team, "r"):
        until(lambda: statuses().get("b") == "running")
        first = viewer.get("run", run="r", since="")
        assert first["whole"] and first["head"]["live"] and statuses(first["cursor"]) == {}
        gates.add("a")
        until(lambda: statuses().get("c") == "running")
        assert statuses(first["cursor"]) == {"": "running", "a": "succeeded", "c": "running"}
        gates.update("bc")


def test_the_inbox_reads_only_the_new_events_of_a_live_run(viewer, monkeypatch):
    gates = set()
    plan = [packet("a", "held"), packet("b", "held"), packet("sign", "chief", "a")]
    with driven(Supervisor("t", workers=[gated(gates), Worker("chief", person=True)], plan=plan), "r"):
        assert viewer.get("inbox")["runs"] == []
        with monkeypatch.context() as patch:
            patch.delattr(Journal, "load")
            gates.add("a")
            [entry] = until(lambda: viewer.get("inbox")["runs"])
        assert [each["task"] for each in entry["requests"]] == ["sign"]
        Runs().cancel("r")


def test_changes_add_up_to_the_whole_through_pauses_and_a_retry(viewer):
    tries, merged, cursor = [], {}, ""

    @worker(attempts=1)
    async def flaky(task):
        tries.append(task.id)
        return {"all": [1, 2][: 2 // (len(tries) - 1)]}

    @worker
    async def asking(task):
        return task.ask("Sure?")

    inner = Supervisor(
        "inner", workers=[flaky, asking], plan=[packet("x", "flaky"), packet("y", "asking", for_each="x.all")]
    )
    team = Supervisor("t", workers=[inner], plan=[packet("in", "inner")])
    steps = [
        lambda: team.run("Go", id="r"),
        lambda: (Runs().retry("r"), team.resume("r")),
        lambda: (Runs().answer("r", "r1", value="yes"), team.resume("r")),
        lambda: Runs().cancel("r"),
    ]
    for step in steps:
        step()
        reply = viewer.get("run", run="r", since=cursor)
        merged = ({} if reply["whole"] else merged) | {row["id"]: row for row in reply["rows"]}
        cursor = reply["cursor"]
        assert list(merged.values()) == viewer.get("run", run="r", since="")["rows"]
        assert reply["head"]["tasks"] == len(merged) - 1
    assert [merged[f"in/y[{index}]"]["status"] for index in (0, 1)] == ["succeeded", "cancelled"]


@pytest.mark.parametrize("how", ["pruned", "deleted"])
def test_another_run_with_the_same_id_is_not_taken_for_the_first(viewer, how, tmp_path):
    wide("r", 1)
    cursor = viewer.get("run", run="r", since="")["cursor"]
    Runs().prune(["r"]) if how == "pruned" else shutil.rmtree(tmp_path / "store")
    wide("r", 3)
    reply = viewer.get("run", run="r", since=cursor)
    assert reply["whole"] and reply["head"]["tasks"] == 5


def test_a_task_has_its_packet_attempts_tool_calls_and_spend(viewer):
    @tool(effect="read")
    async def look(word: str) -> str:
        """Looks a word up."""
        if word == "bad":
            raise OSError("the index is down")
        return f"{word} is a bird"

    model = ScriptedModel([[call("look", word="bad"), call("look", word="heron")], "A bird."])
    team = Supervisor("t", workers=[Worker("w", model=model, tools=[look])])
    result = team.run("Go", id="r", plan=[packet("a", "w", inputs={"n": 2**62 + 1})])
    task = viewer.get("task", run="r", task="a")
    assert task["packet"]["objective"] == "Do a" and task["packet"]["inputs"] == f'{{"n": {2**62 + 1}}}'
    [attempt] = task["attempts"]
    bad, good = (step for step in attempt["steps"] if step["kind"] == "call")
    assert "bad" in bad["arguments"] and "the index is down" in bad["text"] and bad["status"] == "raised"
    assert "heron" in good["arguments"] and (good["text"], good["status"]) == ("heron is a bird", "returned")
    assert (
        sum(step["usage"]["input_tokens"] for step in attempt["steps"] if "usage" in step) == result.usage.input_tokens
    )
    assert "has no task" in viewer.get("task", 400, run="r", task="b")["error"]


@pytest.mark.parametrize("layer", ["planning", "worker", "tool", "synthesis"])
def test_the_layer_at_fault_is_the_one_with_problems(viewer, layer):
    @tool(effect="read")
    async def look() -> str:
        """Looks."""
        if layer == "tool":
            raise OSError("down")
        return "seen"

    @worker
    async def count(task):
        """Counts."""
        if layer == "worker":
            raise Cannot("too many")
        return 1

    plan = {"tasks": [packet("a", "w"), packet("b", "count")]}
    before = {"planning": ["not a plan", plan], "worker": [plan, {"tasks": []}]}.get(layer, [plan])
    model = ScriptedModel(before + ["Fine."] * (layer != "synthesis"))
    looker = Worker("w", "Looks.", model=ScriptedModel([call("look"), "Done."]), tools=[look], evidence="off")
    Supervisor("t", workers=[looker, count], model=model).run("Go", id="r")
    found = viewer.get("diagnosis", run="r")
    assert [name for name, each in found["layers"].items() if each["problems"]] == [layer]
    assert found["findings"][0]["layer"] == layer


def test_only_a_worker_that_had_something_to_quote_lacks_evidence(viewer, tmp_path):
    (tmp_path / "notes.md").write_text(QUOTE)
    script = [call("read_file", path="notes.md"), {"evidence": [{"quote": QUOTE}], "answer": "Marta."}]
    reader = Worker("reader", model=ScriptedModel(script), tools=[files(tmp_path)], evidence="required")
    writer = Worker("writer", model=ScriptedModel({"": "Hi."}))
    plan = [packet("poem", "writer"), packet("lead", "reader"), packet("summary", "writer", "lead")]
    assert Supervisor("t", workers=[reader, writer]).run("Go", id="r", plan=plan).status == "succeeded"
    layer = viewer.get("diagnosis", run="r")["layers"]["worker"]
    assert layer["problems"] == [["1 result without evidence", "summary"]]


def test_a_fault_that_is_no_attempt_s_comes_first_among_its_layer_s_problems(viewer):
    @worker
    async def editor(task):
        return {"ok": False}

    plan = [
        packet("draft", "writer"),
        packet("critic", "editor", "draft", repeat={"from": "critic", "until": "ok", "max": 2}),
    ]
    writer = Worker("writer", model=ScriptedModel(["Hi."]), tools=[files(".")])
    Supervisor("t", workers=[writer, editor]).run("Go", id="r", plan=plan)
    layer = viewer.get("diagnosis", run="r")["layers"]["worker"]
    assert [each["task"] for each in layer["incidents"]] == ["critic", "draft"]
    assert "is false after round 2 of 2" in layer["problems"][0][0]


@pytest.mark.parametrize(
    ("notes", "quote", "line", "marked"),
    [
        ("one\nIt is  led\nby Marta\nthree", "It is led by Marta", 2, "It is  led\nby Marta"),
        (
            "\U0001f600 \ufb01rst\nthe \u201cRe\u0301union\u201d of\ufb01ce",
            'the "R\xe9union" office',
            2,
            "the \u201cRe\u0301union\u201d of\ufb01ce",
        ),
    ],
)
def test_a_citation_opens_what_was_recorded_and_not_the_file(viewer, tmp_path, notes, quote, line, marked):
    research(tmp_path / "docs", "r", notes=notes, quote=quote, line=line)
    (tmp_path / "docs" / "notes.md").write_text("Changed since.")
    [citation] = viewer.get("answer", run="r")["output"]["citations"]
    source = viewer.get("source", run="r", cite=citation["id"])
    [block] = source["blocks"]
    assert (source["task"], block["line"], block["parts"][1], "".join(block["parts"])) == ("lead", 1, marked, notes)
    for other in ("other.md", str(tmp_path / "docs" / "other.md")):
        assert "no such citation" in viewer.get("source", 400, run="r", cite=other)["error"]


def test_a_call_that_timed_out_is_shown_as_failed(viewer):
    @tool(effect="read", timeout=0.05)
    async def look() -> str:
        """Looks."""
        await asyncio.Event().wait()

    team = Supervisor("t", workers=[Worker("w", model=ScriptedModel([call("look"), "Done."]), tools=[look])])
    team.run("Go", id="r", plan=[packet("a", "w")])
    steps = viewer.get("task", run="r", task="a")["attempts"][0]["steps"]
    assert [step["status"] for step in steps if step["kind"] == "call"] == ["failed"]


def test_coverage_names_what_was_never_opened(viewer, tmp_path):
    research(tmp_path / "docs", "r")
    items = viewer.get("coverage", run="r")["items"]
    assert (items["read"], items["never opened"]) == ([["notes.md", ""]], [["other.md", ""]])


def test_a_damaged_run_is_named_and_hides_no_other(viewer, tmp_path):
    for id in "ab":
        support([]).run("Help", id=id)
    database = sqlite3.connect(tmp_path / "store" / "journal.db", isolation_level=None)
    database.execute("UPDATE events SET body = 'x' WHERE run = 1 AND seq = 3")
    database.close()
    assert "damaged" in viewer.get("run", 503, run="a", since="")["error"]
    whole, damaged = viewer.get("inbox")["runs"]
    assert whole["open"] == 1 and "damaged" in damaged["reasons"][0]
