"""`find_tools` and `use_tool` on a worker's own tools."""

from chargehand import Supervisor, Worker, tool
from chargehand.testing import ScriptedModel, call
from chargehand.tools.catalog import catalog_tools, rank


def test_a_found_tool_is_called_under_its_own_settings(tmp_path):
    @tool(approval=True)
    async def refund(cents: int) -> str:
        """Pays money back to a customer."""
        return "paid"

    replies = [
        call("find_tools", query="paying customers"),
        call("use_tool", name="missing"),
        call("use_tool", name="refund", arguments={"cents": 5}),
    ]
    model = ScriptedModel(replies)
    team = Supervisor("shop", workers=[Worker("clerk", tools=[refund, *catalog_tools()], model=model)])
    result = team.run("Go", plan=[{"id": "a", "worker": "clerk", "objective": "Go"}], store=tmp_path)
    found, missing = (each.content for each in model.requests[-1].messages if each.role == "tool")
    assert found.startswith("refund: Pays money back") and '"cents"' in found
    assert 'there is no tool "missing"' in missing
    assert (result.waiting[0].tool, result.waiting[0].detail) == ("refund", {"cents": 5})


def test_names_count_for_more_than_descriptions():
    texts = {"send_mail": "Sends an invoice or a letter.", "createInvoice": "Bills a customer.", "weather": "Rain."}
    assert rank("invoices", texts) == ["createInvoice", "send_mail"]
    assert rank('"*(', texts) == []
    assert rank("bill a customer with send_mail", texts)[0] == "send_mail"
