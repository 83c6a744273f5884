"""Each example, as `init` writes it, with a scripted model."""

import json
import re
import shlex
from pathlib import Path

import pytest

from chargehand import Runs, ToolLibrary, load_team
from chargehand.cli import starters
from chargehand.cli.flags import STARTERS
from chargehand.testing import ScriptedModel, call
from chargehand.workspace.bubblewrap import probe


@pytest.fixture
def example(cli):
    def start(name):
        _, _, _, path, goal, *_ = shlex.split(cli("init", name).stderr)
        team = load_team(cli.folder / path)
        return team, lambda model, goal=goal: team.run(goal, id="a", model=ScriptedModel(model))

    return start


def text_of(request):
    return "\n".join(message.content for message in request.messages)


def quoting(quote, output=None):
    """It passes the check on evidence only if the worker's search has found these words."""
    return {"answer": output or quote, "evidence": [{"quote": quote}]}


def citing(request):
    """An answer made of the passages that the supervisor was shown, each with its label."""
    shown = re.findall(r"^Evidence (\[.+?\]): (.+)\.$", text_of(request), re.MULTILINE)
    return " ".join(f"{words} {label}." for label, words in shown)


def test_every_folder_is_offered():
    folders = {path.parent.name for path in Path(starters.__file__).parent.glob("*/team.yaml")}
    assert folders == set(STARTERS)


def test_an_example_goes_where_it_is_told_and_an_unknown_one_is_refused(cli):
    cli("init", "Sweep", "here")
    first = (cli.folder / "here" / "team.yaml").read_text().splitlines()[0]
    assert json.loads((cli.folder / "here" / first.rpartition("=")[2]).read_text()) == json.loads(
        cli("schema", "team").stdout
    )
    assert 'Did you mean "refunds"?' in cli("init", "refund", "there", code=2).stderr
    assert not (cli.folder / "there").exists()


@pytest.mark.skipif(bool(probe()), reason="needs bubblewrap")
def test_toolsmith_and_the_tools_command(example, cli):
    code = "def total(first: int, last: int):\n    return sum(map(invoice_cents, range(first, last + 1)))  # \x1b[2J"
    making = call(
        "make_tool", name="total", description="Adds up invoices.", code=code, tests="assert total(1, 2) == 2185"
    )
    using = call("use_tool", name="total", arguments={"first": 1, "last": 100})
    model = ScriptedModel([making, using, lambda request: request.messages[-1].content])
    team, _ = example("toolsmith")
    result = team.run("What do invoices 1 to 100 add up to?", model=model)
    assert "invoices 1 to 100" in text_of(model.requests[0])
    assert result.output == str(sum(1000 + 37 * n**2 % 9000 for n in range(1, 101)))
    assert cli("tools").stdout.splitlines()[1].split() == [
        "total",
        "1",
        "toolsmith",
        "active",
        "1",
        "Adds",
        "up",
        "invoices.",
    ]
    shown = cli("tools", "show", "total").stdout
    assert "calls: invoice_cents" in shown and "assert total(1, 2)" in shown and "\x1b" not in shown
    assert 'Did you mean "total"?' in cli("tools", "delete", "totals", code=2).stderr
    assert [each["code"] for each in cli.json("tools", "delete", "total")] == [code]
    assert not ToolLibrary().list()


def test_competitors(example):
    facts = {
        ("announce", "Billwright"): "Billwright announced automatic payment reminders in October.",
        ("announce", "Ledgerling"): "Ledgerling announced a mobile app in November.",
        ("charge", "Billwright"): "Billwright charges $29 a month for each user.",
        ("charge", "Ledgerling"): "Ledgerling charges 1% of each invoice, with no monthly fee.",
        ("product for", "Billwright"): "Billwright's product is for agencies with up to fifty staff.",
        ("product for", "Ledgerling"): "Ledgerling's product is for freelancers who send a few invoices a month.",
    }

    def reply(request):
        if "Write a short report" in text_of(request):
            return citing(request)
        task = request.messages[1].content.rpartition("</data>")[2]
        for (asked, company), fact in facts.items():
            if f"{asked}?" in task and company in task:
                return quoting(fact)
        return quoting("Our competitors are Billwright and Ledgerling.", {"competitors": ["Billwright", "Ledgerling"]})

    result = example("competitors")[1](reply)
    assert result.status == "succeeded", result.error
    assert set(facts.values()) <= {each.text for each in result.citations}


def test_publications(example):
    result = example("publications")[1](["Scheduling & <recovery>."])
    assert result.status == "succeeded", result.error
    assert (result.output["page"]["works"], result.output["page"]["h_index"]) == (5, 4)
    figures = next(task.output for task in result.tasks if task.id == "figures")
    assert figures["coauthors"] == {"Author B": 3, "Author C": 2, "Author D": 1}
    page = Path(result.output["page"]["page"]).read_text()
    assert page.count("<svg") == 3 and "Scheduling &amp; &lt;recovery&gt;." in page


@pytest.mark.parametrize(
    ("item", "status", "then"),
    [("kettle", "succeeded", "Restocked the kettle"), ("lamp", "partial", "Charged 1900 cents on A7 again")],
)
def test_refunds(cli, item, status, then):
    cli("init", "refunds")
    path, books = cli.folder / "refunds" / "team.yaml", cli.folder / "refunds" / "books.txt"
    path.write_text(path.read_text().replace("kettle", item))
    team = load_team(path)
    model = ScriptedModel([call("refund", order="B2", cents=4500), call("refund", order="A7", cents=1900), "Done."])
    [request] = team.run("Handle the return", id="a", model=model).waiting
    assert request.detail == {"order": "A7", "cents": 1900} and not books.exists()
    Runs().approve("a")
    assert team.resume("a", model=model).status == status
    assert books.read_text().splitlines() == ["Refunded 1900 cents on A7", then]


def test_support(example):
    team, run = example("support")
    result = run([quoting("A refund takes five working days to reach your card.")])
    assert (result.status, [task.worker for task in result.tasks]) == ("succeeded", ["billing"])
    assert team.run("I have a complaint about a charge", model=ScriptedModel([])).waiting[0].kind == "task"


def test_newsroom(example):
    facts = {
        "vote to build?": "The council voted by 9 to 2 to build a library on the harbour.",
        "library cost?": "The library will cost 4 million euros.",
        "for the buses?": "Night buses will run every half hour from Monday.",
        "for tomorrow?": "The forecast for tomorrow is rain in the morning and sun by noon.",
    }

    def reply(request):
        asked = (fact for words, fact in facts.items() if words in request.messages[1].content)
        return quoting(next(asked)) if request.tools else citing(request)

    result = example("newsroom")[1](reply)
    assert result.status == "succeeded", result.error
    assert "city/council/cost" in [task.id for task in result.tasks]
    assert {each.text for each in result.citations} == set(facts.values())


def test_sweep(cli):
    _, _, *command = shlex.split(cli("init", "sweep").stderr)
    result = cli.json(*command)
    losses = [task["output"]["loss"] for task in result["tasks"] if task["id"].startswith("trials[")]
    assert len(losses) == 16
    assert result["output"]["best"]["loss"] == min(loss for loss in losses if loss is not None) < 1e-6


def test_critic(example):
    _, run = example("critic")
    verdicts = [{"feedback": "Say when.", "ok": False}, {"ok": True}]
    result = run({"Judge the notice": verdicts, "Say when.": "Closed on 3 May.", "Tell the staff": "Closed."})
    assert (result.status, result.output) == ("succeeded", {"notice": "Closed on 3 May."})
