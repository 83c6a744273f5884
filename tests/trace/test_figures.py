"""What `show`, `stats` and `compare` print of failed calls, small shares, cheap calls and differing calls."""

import pytest

from chargehand import Runs, Supervisor, Worker, tool
from chargehand.cli.report import summary
from chargehand.cli.stats import format_metrics
from chargehand.contracts.messages import Message, ModelReply, Usage
from chargehand.store import Store
from chargehand.team.runs import StoredRun
from chargehand.testing import ScriptedModel, call
from chargehand.text.format import dollars
from chargehand.trace.build import trace_of
from chargehand.trace.compare import compare
from chargehand.trace.diagnosis import diagnose
from tests.trace.kit import traced
from tests.viewer.kit import packet, support, wide


@pytest.mark.parametrize(
    ("usd", "said"),
    [
        (0, "$0.00"),
        (3.2e-7, "$0.00000032"),
        (0.000149, "$0.00015"),
        (0.0003, "$0.0003"),
        (0.5, "$0.5000"),
        (1e3, "$1,000.00"),
    ],
)
def test_an_amount_keeps_two_digits(usd, said):
    assert dollars(usd) == said


def test_a_fan_out_is_not_one_more_failure():
    line = summary(wide("a", 5, failing=[0, 1]))
    assert "7 tasks (4 succeeded, 1 with failed subtasks, 2 failed)" in line


def test_one_unpriced_model_does_not_hide_what_the_others_cost():
    def paying(name, usd):
        return Worker(
            name, model=ScriptedModel([ModelReply(Message("assistant", "Hi"), usage=Usage(9, 3, usd))], name=name)
        )

    team = Supervisor("t", workers=[paying("paid", 0.00004), paying("own", None)])
    result = team.run("Go", id="a", plan=[packet("x", "paid"), packet("y", "own")])
    assert "at least $0.00004 (some calls have no price)" in summary(result)
    assert "The cost is at least $0.00004. No price is known for own." in format_metrics(Runs().metrics("a"))


@tool(effect="read")
async def look(word: str) -> str:
    """Looks a word up."""
    return {"pear": "A fruit.", "fig": "A fruit."}[word]


def clerk(id, **scripts):
    receipts = iter(id * number for number in range(1, 9))

    @tool(effect="once", harmless=True)
    async def pay(cents: int) -> str:
        """Pays."""
        return next(receipts)

    model = ScriptedModel({f"Do {task}": [*calls, "Done."] for task, calls in scripts.items()})
    workers, plan = (
        [Worker("w", model=model, tools=[look, pay], evidence="off")],
        [packet(task, "w") for task in scripts],
    )
    assert Supervisor("t", workers=workers, plan=plan, concurrency=1).run("Go", id=id).status == "succeeded"


def parting(*ids):
    with Store() as store:
        return compare(*(trace_of(store.open(id)) for id in ids)).parting


def test_every_task_with_a_failed_call_is_named_and_has_its_traceback():
    clerk("a", **{task: [call("look", word=word)] for task, word in zip("wxyz", ["?", "fig", "?", "?"], strict=True)})
    assert diagnose(traced())[0].message.endswith('Tool calls also failed in 2 other tasks: "y", "z".')
    [traceback] = (text for speaker, text in StoredRun(None).transcript("a", "z") if speaker == "error")
    assert "in look" in traceback and traceback.strip().endswith("KeyError: '?'")


def test_an_act_parts_two_runs_before_an_earlier_read_or_receipt_does():
    clerk("a", x=[call("look", word="pear")], y=[call("pay", cents=1), call("pay", cents=900)])
    clerk("b", x=[call("look", word="fig")], y=[call("pay", cents=1)])
    clerk("c", x=[call("look", word="fig")], y=[call("pay", cents=1), call("pay", cents=900)])
    assert parting("a", "b").message == 'They first part at a call to "pay" in task "y", which only a has.'
    assert parting("a", "c").message.endswith('"look" in task "x": word is pear in a and fig in c.')
    assert parting("a", "a") is None


def test_a_call_that_waits_for_approval_is_compared_too():
    for id in "a", "b":
        support([]).run("Help", id=id)
    assert parting("a", "b") is None
    Runs().approve("b")
    support([]).resume("b")
    assert parting("a", "b").message.endswith("in a it waits for approval, and in b it was made.")


def test_a_run_that_was_cancelled_at_an_approval_still_has_the_call():
    for id in "a", "b", "c":
        support([]).run("Help", id=id)
    Runs().cancel("b")
    Runs().cancel("c")
    said = parting("a", "b").message
    assert said.endswith("in a it waits for approval, and in b it was cancelled while it waited for approval.")
    assert parting("b", "c") is None
