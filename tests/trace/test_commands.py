"""`show`, `stats` and `export`, as they are typed."""

import json
import re
from datetime import datetime
from pathlib import Path

import chargehand.contracts
from chargehand import Runs, Supervisor
from chargehand.trace import audit
from tests.trace import kit
from tests.trace.kit import task


def test_show_has_the_diagnosis_the_metrics_and_the_trace(cli):
    kit.shop().run("Value the stock", id="a")
    assert re.search(
        r"Diagnosis:\n  It first went wrong in a worker\..*\nRun a succeeded", cli("show", "a").stdout, re.S
    )
    shown = cli.json("show", "a")
    assert (shown["metrics"]["planning_token_share"], shown["metrics"]["workers"]["stocker"]["errors"]) == (0.2, 1)
    assert shown["diagnosis"][-1]["kind"] == "cost"
    assert re.search(r"\n· · tool price +tool +\S+ +\S+ +succeeded\n", cli("show", "a", "--trace").stdout)
    assert [each["layer"] for each in cli.json("show", "a", "--trace")][:2] == ["run", "planning"]
    assert "one at a time" in cli("show", "a", "--trace", "--coverage", code=2).stderr


def test_stats_pools_the_runs_that_it_is_asked_for(cli, clock):
    assert "There are no runs" in cli("stats").stderr
    for id, name, fails in (("old", "t", 1), ("b", "other", 0), ("c", "t", 0)):
        Supervisor(name, workers=[clock.worker()]).run("Go", id=id, plan=[task("x", 2, fails=fails)])
        clock.now += 1700
    printed = cli("stats", "--team", "t").stdout
    assert printed.startswith("2 runs, 2 tasks, 6.0s\n") and re.search(r"Retry rate +50%", printed)
    assert re.search(r"\nnap +3 +66.7% +1 +1 +0 +2.0s +2.0s +2.0s +0 +0 +-\n", printed)
    assert list(cli.json("stats", "--since", "50m")["workers"]) == ["other/nap", "t/nap"]
    assert cli.json("stats", "old", "b", "--last", "1")["retry_rate"] == 0
    assert 'Did you mean "other"?' in cli("stats", "--team", "othre", code=2).stderr


def test_export_says_who_approved_what_and_when(cli, shop):
    cli(*shop, code=3)
    Runs(by="ops").answer("a", value={"order": "A7", "cents": 400}, note="less \u2028 postage")
    assert "not acted on yet" in cli("export", "a").stderr
    cli("resume", "a")
    text = cli("export", "a").stdout
    lines = [json.loads(line) for line in text.splitlines()]
    assert [line["seq"] for line in lines] == list(range(1, len(lines) + 1)) and "sha256:" not in text
    [answer] = (line for line in lines if line["type"] == "request.answered")
    assert (answer["by"], answer["approved"], answer["tool"], answer["task"]) == ("ops", True, "refund", "pay")
    assert (answer["detail"]["cents"], answer["arguments"]["cents"]) == (500, 400)
    [resumed] = (line for line in lines if line["type"] == "run.resumed")
    began, given, taken_up = map(datetime.fromisoformat, (lines[0]["time"], answer["at"], resumed["time"]))
    assert began < given < taken_up
    [made] = (line for line in lines if line["type"] == "tool.returned")
    assert (made["arguments"], made["result"]["content"]) == (answer["arguments"], "refunded 400")
    assert (lines[0]["goal"]["objective"], lines[-1]["status"]) == ("Go", "succeeded")


def test_the_audit_knows_every_field_that_holds_a_reference():
    folder = Path(chargehand.contracts.__file__).parent
    source = (folder / "events.py").read_text() + (folder / "plans.py").read_text()
    assert set(re.findall(r"^    (\w+): .*\b(?:Ref|Value)\b", source, re.MULTILINE)) <= audit._REFERENCES
