"""The pager gives way to a worker's own tool of the same name."""

from chargehand import tool
from chargehand.testing import ScriptedModel, call
from tests.supervision.kit import agent, last, task, team


@tool(effect="read")
async def read_result(sample: str) -> str:
    """Reads a sample's result from the laboratory."""
    return "Nothing found. " * 400 + f"The end of {sample}."


def test_a_long_result_of_a_tool_named_read_result_can_be_paged():
    script = [call("read_result", sample="S1"), call("read_result_page", handle=3, page=2), last]
    model = ScriptedModel(script, context_tokens=5000, max_output_tokens=300)
    result = team(agent(model, read_result)).run("Go", plan=[task("t", "agent")])
    assert "call read_result_page with handle 3 and page 2" in last(model.requests[1])
    assert [each.name for each in model.requests[1].tools] == ["read_result", "read_result_page"]
    assert "The end of S1." in result.output["t"]
