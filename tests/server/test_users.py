"""Each of the server's interfaces gives a run the user that it was submitted for."""

import pytest

from chargehand import ConfigError, Supervisor, worker
from tests.server.test_a2a_agent import connect, request
from tests.server.test_mcp_tools import connected


@worker
async def greet(task):
    return "Hello."


def greeter():
    return Supervisor("shop", workers=[greet], plan=[{"id": "a", "worker": "greet", "objective": "Greet"}])


async def check_owner(id):
    with pytest.raises(ConfigError, match="is another user's"):
        await greeter().arun("More", continues=id, user="bob")
    assert (await greeter().arun("More", continues=id, user="ann")).status == "succeeded"


async def test_over_http(serving):
    async with serving(greeter()) as api:
        id = (await api.post("/runs", json={"goal": "Go", "user": "ann"})).json()["id"]
        await api.reach(id, "succeeded")
    await check_owner(id)


async def test_over_a2a(serving):
    async with serving(greeter()) as api:
        client, asked = await connect(api, streaming=False), request("Go")
        asked.metadata.update({"user": "ann"})
        [reply] = [each async for each in client.send_message(asked)]
    await check_owner(reply.task.id)


async def test_over_mcp():
    async with connected(greeter()) as client:
        result = await client.call_tool("run", {"goal": "Go", "user": "ann"})
    await check_owner(result.structured_content["id"])
