"""The command and its prompt can allow a tool for the rest of a run, and show the earlier calls to it."""

import pytest

TEAM = '''
from chargehand import Supervisor, Worker, tool
from chargehand.testing import ScriptedModel, call


@tool
def pay(cents: int) -> str:
    """Pays."""
    with open("log.txt", "a") as log:
        print(cents, file=log)
    return f"Paid {cents}.\\nThe rest of the page."


def reply(request):
    made = sum(each.role == "tool" for each in request.messages)
    return call("pay", cents=made + 1) if made < 3 else "Done."


clerk = Worker("clerk", model=ScriptedModel(reply), tools=[pay])
team = Supervisor("shop", workers=[clerk], plan=[{"id": "t", "worker": "clerk", "objective": "Pay"}])
'''
EARLIER = 'a call with {"cents": 1} returned "Paid 1. ..."'


@pytest.fixture
def run(cli):
    (cli.folder / "payer.py").write_text(TEAM)
    return "run", "payer:team", "Go", "--id", "a"


def test_by_the_command(cli, run):
    said = cli(*run, code=3).stderr
    assert EARLIER in said and "chargehand approve a r1 --for-run" in said
    assert "The rest of the page" not in said
    assert "rest of the run" in cli("approve", "a", "--for-run").stderr
    cli("resume", "a")
    assert cli.log == ["1", "2", "3"]


def test_at_the_prompt(cli, terminal, run):
    screen = terminal(*run)
    screen.expect(EARLIER)
    screen.reply("[r]est of the run", "r\r")
    screen.finish(0)
    assert cli.log == ["1", "2", "3"]
