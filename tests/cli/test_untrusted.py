"""The command says up front which tools untrusted content will hold for approval."""

import pytest

TEAM = """
from chargehand import Supervisor, Worker, tool
from chargehand.testing import ScriptedModel

@tool(effect="read")
async def look() -> str: ...

@tool
async def send(text: str) -> str: ...

team = Supervisor("mail", workers=[Worker("clerk", model=ScriptedModel(["Done."]), tools=[look, send])])
"""


@pytest.mark.parametrize("how", ["check", "pipe", "terminal"])
def test_the_notice_names_the_tool_and_how_to_declare_it_harmless(cli, terminal, how):
    (cli.folder / "mail.py").write_text(TEAM)
    run, _, *rest = cli.plan(one="clerk")
    if how == "terminal":
        screen = terminal(run, "mail:team", *rest)
        screen.finish(0)
        said = screen.text
    else:
        said = (cli("check", "mail:team") if how == "check" else cli(run, "mail:team", *rest)).stderr
    assert 'Tool "send"' in said and "harmless=True" in said
