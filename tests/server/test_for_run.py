"""Each of the server's interfaces can allow a tool for the rest of a run, and shows the earlier calls to it."""

from chargehand import Supervisor, Worker, tool
from chargehand.testing import ScriptedModel, call
from tests.server.kit import shop, until
from tests.server.test_a2a_agent import connect, send
from tests.server.test_mcp_tools import connected


def payer(paid):
    """It pays three times with a tool that declares nothing, so the second call is held."""

    @tool
    async def pay(cents: int) -> str:
        """Pays."""
        paid.append(cents)
        return f"Paid {cents}."

    model = ScriptedModel([*(call("pay", cents=cents) for cents in (1, 2, 3)), "Done."])
    plan = [{"id": "a", "worker": "clerk", "objective": "Pay"}]
    return Supervisor("shop", workers=[Worker("clerk", model=model, tools=[pay])], plan=plan)


async def test_over_http(serving):
    paid = []
    async with serving(payer(paid)) as api:
        id = await api.start()
        [request] = (await api.reach(id, "waiting"))["waiting"]
        assert request["allowable"]
        assert request["earlier"] == [
            {"task": "a", "arguments": {"cents": 1}, "result": "Paid 1.", "status": "returned"}
        ]
        assert (await api.post(f"/runs/{id}/requests/r1/deny", json={"for_run": True})).status_code == 422
        assert (await api.post(f"/runs/{id}/requests/r1/approve", json={"for_run": True})).status_code == 200
        await api.reach(id, "succeeded")
        schemas = (await api.get("/openapi.json")).json()["components"]["schemas"]
    assert paid == [1, 2, 3]
    assert "for_run" in schemas["Approval"]["properties"]
    assert {"earlier", "allowable"} <= schemas["Waiting"]["properties"].keys()


async def test_a_request_that_is_not_allowable_stays_open(serving):
    async with serving(shop([])) as api:
        id = await api.start()
        await api.reach(id, "waiting")
        reply = await api.post(f"/runs/{id}/requests/r1/approve", json={"for_run": True})
        assert (reply.status_code, "by itself" in reply.json()["error"]) == (422, True)
        assert (await api.get(f"/runs/{id}")).json()["waiting"][0]["id"] == "r1"


async def test_over_a2a(serving):
    paid = []
    async with serving(payer(paid)) as api:
        client = await connect(api, streaming=False)
        task = await send(client, "Pay")
        await send(client, {"request": "r1", "decision": "approve", "for_run": True}, task_id=task.id)
        await until(lambda: paid == [1, 2, 3])


async def test_over_mcp():
    paid = []
    async with connected(payer(paid), allow_answers=True) as client:
        result = await client.call_tool("run", {"goal": "Pay"})
        assert "Paid 1." in result.content[0].text
        reply = {"id": result.structured_content["id"], "request": "r1", "for_run": True}
        assert (await client.call_tool("respond", reply | {"decision": "deny"})).is_error
        await client.call_tool("respond", reply | {"decision": "approve"})
    assert paid == [1, 2, 3]
