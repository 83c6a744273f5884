"""Counts the prompt tokens of a worker with 300 MCP tools, when it is shown them all and when it searches.

    python benchmarks/many_tools.py

The model is scripted, so this says nothing of how well a model searches. It needs the `mcp` and `routing` extras.
"""

import json
import sys
import tempfile
from pathlib import Path

import msgspec
from tokenizers import Tokenizer

from chargehand import Supervisor, Worker
from chargehand.contracts.messages import ModelRequest
from chargehand.testing import ScriptedModel, call
from chargehand.tools import mcp

TOKENIZER = Tokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B").compile()
TASK = {"id": "job", "worker": "clerk", "objective": "Who is the customer of order A-17?"}
WANTED = ("get_order", "get_customer", "get_contract")


def tokens(request: ModelRequest) -> int:
    messages = [(each.content, each.tool_calls) for each in request.messages]
    return len(TOKENIZER.encode(msgspec.json.encode((request.tools, messages)).decode()).ids)


def measure(folder: Path, label: str, replies: list[object], **keywords: int) -> int:
    model, planner = ScriptedModel([*replies, "Ada"], context_tokens=200_000), ScriptedModel([{"tasks": [TASK]}])
    clerk = Worker("clerk", tools=[mcp(folder / "mcp.json")], model=model, **keywords)
    team = Supervisor("office", workers=[clerk, Worker("writer")], model=planner)
    result = team.run("Go", plan=team.draft(TASK["objective"], store=folder), store=folder)
    assert result.tasks[0].status == "succeeded", result
    counts = list(map(tokens, model.requests))
    print(
        f"{label}: {len(model.requests[0].tools)} tools shown, {counts[0]:,} tokens in the first request, "
        f"{sum(counts):,} in all {len(counts)}; the planner's prompt has {tokens(planner.requests[0]):,}"
    )
    return sum(counts)


def main() -> None:
    server = {"command": sys.executable, "args": [str(Path(__file__).with_name("many_tools_server.py"))]}
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("mcp.json").write_text(json.dumps({"mcpServers": {"office": server}}))
        whole = measure(folder, "all shown", [call(each, id="A-17") for each in WANTED], max_tools=300)
        searches = [
            step
            for each in WANTED
            for step in (
                call("find_tools", query=each.replace("_", " ")),
                call("use_tool", name=each, arguments={"id": "A-17"}),
            )
        ]
        few = measure(folder, "default, with a search before every call", list(searches))
    print(f"ratio: {whole / few:.1f}")


if __name__ == "__main__":
    main()
