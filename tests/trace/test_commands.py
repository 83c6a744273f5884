"""`show`, `stats` and `export`, as they are typed."""

import inspect
import json
import re
from datetime import datetime
from typing import get_args

from msgspec import Struct
from msgspec.structs import fields

from chargehand import Price, Runs, Supervisor, Worker, tool
from chargehand.contracts import events
from chargehand.contracts.plans import Bundle
from chargehand.store import Store
from chargehand.testing import ScriptedModel, call
from chargehand.trace.build import trace_of
from chargehand.trace.export import REFERENCES, audit
from chargehand.trace.otel.spans import describe_span
from chargehand.viewer.report import report_of
from tests.trace import kit
from tests.trace.kit import task
from tests.viewer.kit import support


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


def test_export_takes_a_model_with_a_price():
    model = ScriptedModel(["Hello."], price=Price(input=1.5, output=2.5))
    Supervisor("t", workers=[Worker("w", model=model)]).run("Go", id="a", plan=[task("x", worker="w")])
    with Store() as store:
        first, *_ = audit(store.open("a"))
    assert first["policy"]["models"]["scripted"]["price"]["output"] == 2.5


def test_the_audit_knows_just_the_fields_that_hold_a_reference():
    declared, seen, kinds = {}, set(), list(events.ALL)
    while kinds:
        kind = kinds.pop()
        kinds += get_args(kind)
        if isinstance(kind, type) and issubclass(kind, Struct) and kind is not Bundle and kind not in seen:
            seen.add(kind)
            kinds += (each.type for each in fields(kind))
            if names := re.findall(r"^    (\w+): .*\b(?:Ref|Value)\b", inspect.getsource(kind), re.MULTILINE):
                declared[kind] = tuple(names)
    assert declared == REFERENCES


def test_no_way_out_carries_a_secret(monkeypatch):
    secret = "hunter2-of-the-vault"
    monkeypatch.setenv("VAULT_TOKEN", secret)

    @tool(effect="idempotent", approval=True)
    async def unlock(word: str) -> str:
        """Unlocks."""
        raise OSError(f"{secret} was refused")

    model = ScriptedModel([call("unlock", word=secret), f"It is {secret}."])
    team = Supervisor("t", workers=[Worker("w", model=model, tools=[unlock])])
    team.run(f"Use {secret}", id="a", plan=[task("x", worker="w", word=secret)])
    Runs().steer("a", f"Mind {secret}")
    Runs().answer("a", value={"word": f"{secret}!"}, note=f"It is {secret}")
    assert team.resume("a").status == "succeeded"
    with Store() as store:
        trace = trace_of(store.open("a"))
        spans = [describe_span(trace, span, content=True) for span in trace.spans]
        lines = list(audit(trace.journal))
    for each in (lines, spans, report_of(None, "a")[0], Runs().transcript("a", "x")):
        assert "[redacted]" in str(each) and secret not in str(each)


def test_a_transcript_says_who_answered_and_what_they_changed():
    team = support([])
    team.run("Help", id="a")
    Runs(by="ops").answer("a", value={"order": "A7", "cents": 400}, note="less postage")
    team.resume("a")
    asked, answered, edited = (text for speaker, text in Runs().transcript("a", "fix") if speaker == "note")
    assert asked.startswith("Asked a person (r1)") and answered == "Answered r1, by ops: less postage"
    assert '"cents":400' in edited
