"""A made tool on a cluster, whose worker process is replaced while the tool waits for a person."""

from chargehand import ToolLibrary
from tests.servers import ChatServer, Reply
from tests.tools.test_toolsmith import PAY_ALL, PAY_TESTS, pytestmark  # noqa: F401

BANK = '''
from pathlib import Path
from chargehand import Verdict, tool

@tool(effect="once")
async def pay(n: int) -> dict:
    """Pays."""
    with Path(__file__).with_name("paid").open("a") as paid:
        print(n, file=paid)
    return {"receipt": n}

async def ask_at_five(arguments):
    return Verdict.ask("Five.") if arguments == {"n": 5} else None
'''
TEAM = """
name: {name}
supervise: false
workers:
  smith: {{tools: [toolsmith, "bank:pay"], model: "openai:stand-in", guardrails: {{arguments: "bank:ask_at_five"}}}}
plan: [{{id: job, worker: smith, objective: Pay}}]
"""


def respond(body):
    told = [each["content"] for each in body["messages"] if each["role"] == "tool"]
    making = {"name": "pay_all", "description": "Pays many.", "code": PAY_ALL, "tests": PAY_TESTS}
    calls = [("make_tool", making), ("use_tool", {"name": "pay_all", "arguments": {"count": 10}})]
    return Reply(tool_calls=[calls[len(told)]]) if len(told) < 2 else told[-1]


def test_a_made_tool_goes_on_in_another_process(site, monkeypatch):
    (site.folder / "bank.py").write_text(BANK)
    (site.folder / "team.yaml").write_text(TEAM.format(name=site.name))
    with ChatServer(respond) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        first = site.work()
        site("run", "team.yaml", "Pay", "--id", "a", code=3)
        first.kill()
        site.work()
        site("approve", "a")
        assert site.json("resume", "a")["output"] == {"job": "[0,1,2,3,4,5,6,7,8,9]"}
    assert (site.folder / "paid").read_text().split() == list("0123456789")
    assert ToolLibrary().get("pay_all").uses == 1
