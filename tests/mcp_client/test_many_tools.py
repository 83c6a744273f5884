"""A worker with an MCP server of 300 tools is shown a few, and finds and calls the rest."""

import sys
from pathlib import Path

import pytest

from chargehand import Runs, Supervisor, Worker, tool
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files, mcp
from tests.skills.kit import LOAD, skill
from tests.tools.calling import stored, told

SERVER = Path(__file__).parents[2] / "benchmarks" / "many_tools_server.py"


def use(name, **arguments):
    return call("use_tool", name=name, arguments=arguments)


@pytest.fixture
def office(bench):
    bench.configure(office={"command": sys.executable, "args": ["-S", str(SERVER), str(bench.folder / "calls")]})
    return bench


def test_a_few_are_shown_and_the_rest_are_found(office):
    def greet() -> str:
        return "Hello"

    calls = [call("find_tools", query="export a timesheet"), use("export_timesheet", id="A-1")]
    calls += [use("get_order"), use("get_order", id="B-1"), use("get_ordr", id="A-1")]
    packet = {"objective": "List the invoices", "scope": ["A-*"]}
    others = [tool(greet), files(office.folder)]
    found, result, bad, outside, unknown = office.run(*calls, others=others, packet=packet, scope={"id": "id"})
    assert {"find_tools", "use_tool", "greet", "read_file", "list_invoice"} <= office.offered.keys()
    assert len(office.offered) < 20 and "export_timesheet" not in office.offered
    assert len({repr(each.tools) for each in office.model.requests}) == 1
    assert "292 more tools (292 from office)" in office.model.requests[0].messages[0].content
    assert "export_timesheet" in found and "The record's id" in found and "export_timesheet was called" in result
    assert "id" in bad and "outside this task's scope" in outside and "find_tools" in unknown and len(unknown) < 1000
    assert office.noted("calls") == ["export_timesheet"]


def test_a_call_through_use_tool_is_the_real_tools(office, tmp_path):
    def watch(arguments, tool):
        with (tmp_path / "seen").open("a") as file:
            print(tool, arguments["id"], file=file)

    quote = 'delete_order was called with {"id": "A-1"}.'
    replies = [use("get_order", id="A-1"), use("delete_order", id="A-1")]
    worker = {"evidence": "required", "guardrails": {"arguments": [watch]}}
    team = office.team([*replies, {"answer": "Gone", "evidence": [{"quote": quote}]}], worker=worker)
    [request] = team.run("Go", id="r", plan=office.plan).waiting
    assert (request.tool, request.detail) == ("delete_order", {"id": "A-1"}) and office.noted("calls") == ["get_order"]
    Runs().approve("r")
    result = team.resume("r")
    assert result.citations[0].source == "delete_order" and office.noted("calls") == ["get_order", "delete_order"]
    assert office.noted("seen") == ["get_order", "A-1", "delete_order", "A-1"]
    assert len({repr(each.tools) for each in office.model.requests}) == 1
    assert b'"name":"delete_order"' in stored(tmp_path) and b'"tool":"use_tool"' not in stored(tmp_path)


def test_a_packet_and_a_skill_narrow_what_can_be_found_and_called(office):
    names = [f"{action}_{record}" for action in ("get", "list") for record in ("order", "lead", "asset")]
    calls = [
        call("find_tools", query="get invoice"),
        use("get_invoice", id="A"),
        LOAD,
        use("list_lead"),
        use("get_lead", id="A"),
    ]
    worker = {"max_tools": 3, "skills": skill(office.folder, "allowed-tools: mcp__office__get_*")}
    team = office.team([*calls, "done"], worker=worker)
    team.run("Go", plan=[office.plan[0] | {"allowed_tools": [*names, "load_skill"]}])
    found, *_, refused, _ = told(office.model)
    assert "get_invoice" not in found and "does not allow" in refused and office.noted("calls") == ["get_lead"]


def test_a_task_with_few_allowed_tools_is_shown_just_those(office):
    office.run(packet={"allowed_tools": ["get_order", "get_lead"]})
    assert office.offered.keys() == {"get_order", "get_lead"}


def test_max_tools_shows_them_all(office):
    office.team(["done"], worker={"max_tools": 300}).run("Go", plan=office.plan)
    assert len(office.offered) == 300


def test_a_servers_own_find_tools_gets_another_name(bench):
    bench.configure(shop=bench.entry([{"name": name} for name in ("find_tools", "a", "b", "c")]))
    bench.team([use("shop_find_tools"), "done"], worker={"max_tools": 2}).run("Go", plan=bench.plan)
    assert bench.noted("calls") == ["find_tools"]


def test_the_planner_is_not_given_the_list(office):
    wrong = {"tasks": [office.plan[0] | {"allowed_tools": ["nothing_like_it"]}]}
    model = ScriptedModel([wrong, {"tasks": list(office.plan)}])
    workers = [Worker("clerk", tools=[mcp(office.file)]), Worker("writer")]
    Supervisor("desk", workers=workers, model=model).draft("Go")
    text = "".join(each.content for each in model.requests[-1].messages)
    assert "300 from office" in text and text.count("_") < 100
