"""Pydantic AI and OpenAI Agents SDK agents, on a loopback model server. One set of tests holds for both."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from chargehand import Budget, ConfigError, Runs, Supervisor, Verdict, Worker, worker
from chargehand.testing import Faults
from tests.adapters.kit import answer, error, output, question, run, stored, team_of
from tests.servers import ChatServer, Reply


class City(BaseModel):
    name: str
    people: int


def pydantic_agent(url, *, tool=None, approval=False, output_type=str, instructions="Be brief."):
    from pydantic_ai import Agent, DeferredToolRequests, RunContext, Tool
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def act(context: RunContext, what: str) -> str:
        return await tool(context.deps, what)

    return Agent(
        OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client(url))),
        description="Knows cities.",
        instructions=instructions,
        output_type=[output_type, DeferredToolRequests] if approval else output_type,
        tools=[Tool(act, requires_approval=approval)] if tool else [],
    )


def openai_agent(url, *, tool=None, approval=False, output_type=str, instructions="Be brief."):
    import agents

    agents.set_tracing_disabled(True)

    async def act(context: agents.RunContextWrapper, what: str) -> str:
        return await tool(context.context, what)

    return agents.Agent(
        name="cities",
        handoff_description="Knows cities.",
        instructions=instructions,
        model=agents.OpenAIChatCompletionsModel("gpt-4o", client(url)),
        output_type=output_type,
        tools=[agents.function_tool(act, needs_approval=approval)] if tool else [],
    )


def client(url):
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=url, api_key="none", max_retries=0)


@pytest.fixture(params=[pydantic_agent, openai_agent])
def make(request):
    return request.param


@pytest.fixture
def server():
    """Gives its `replies` in turn, and then the last one again. Each costs 100 tokens in and 10 out."""

    def respond(body):
        reply = server.replies[min(len(server.requests), len(server.replies)) - 1]
        reply = Reply(reply) if isinstance(reply, str) else reply
        reply.usage = (100, 10)
        return reply

    with ChatServer(respond) as server:
        yield server


ACT = Reply(tool_calls=[("act", {"what": "pay"})])


async def done(deps, what):
    return "done"


def asked(server, number=-1):
    return next(each["content"] for each in server.requests[number]["messages"] if each["role"] == "user")


def test_it_gets_the_packet_and_deps_and_is_paid_for(make, server):
    server.replies, seen = [ACT, "Lisbon"], []

    async def tool(deps, what):
        seen.append((deps, what))
        return "done"

    @worker
    async def lister(task):
        return {"countries": ["Portugal"]}

    cities, deps = Worker("cities", agent=make(server.url, tool=tool)), object()
    plan = [
        {"id": "list", "worker": "lister", "objective": "List"},
        {"id": "job", "worker": "cities", "objective": "Name its capital", "for_each": "list.countries"}
        | {"inputs": {"year": 1990}, "constraints": ["one word"]},
    ]
    result = Supervisor("team", workers=[lister, cities]).run("Go", plan=plan, deps=deps)

    assert output(result) == ["Lisbon"] and seen == [(deps, "pay")]
    for part in ("Name its capital", "Item:\nPortugal", '"year":1990', "one word", '[list] {"countries"'):
        assert part in asked(server)
    assert (result.usage.input_tokens, result.usage.output_tokens) == (200, 20) and result.usage.usd > 0
    assert (cities.description, cities.trusted, cities.effect) == ("Knows cities.", False, "idempotent")


def test_its_own_output_type_comes_back_as_data(make, server):
    city = {"name": "Lisbon", "people": 5}
    server.replies = [Reply(tool_calls=[("final_result", city)]) if make is pydantic_agent else json.dumps(city)]
    assert output(run(Worker("w", agent=make(server.url, output_type=City), output=City))) == city
    assert asked(server) == "Do it"


@pytest.mark.parametrize("reply", ['Here:\n```json\n{"name": "Lisbon", "people": 5}\n```', "Lisbon"])
def test_a_text_agent_is_told_the_workers_output_and_held_to_it(make, server, reply):
    server.replies = [reply]
    result = run(Worker("w", agent=make(server.url), output=City))
    assert '"people"' in asked(server)
    if reply == "Lisbon":
        assert error(result)[0] == "invalid_output"
    else:
        assert output(result) == {"name": "Lisbon", "people": 5}


def test_an_attempt_that_fails_is_paid_for_and_retried(make, server):
    server.replies = [ACT, Reply(status=500), "Lisbon"]
    result = run(Worker("w", agent=make(server.url, tool=done), backoff=0))
    assert (output(result), result.tasks[0].attempts, result.usage.input_tokens) == ("Lisbon", 2, 200)


def test_a_cancel_reaches_its_tool_and_what_it_used_counts(make, server):
    server.replies, cancelled = [ACT], []

    async def hang(deps, what):
        Runs().cancel("a")
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(what)

    result = run(Worker("w", agent=make(server.url, tool=hang)))
    assert (result.status, cancelled, result.usage.input_tokens) == ("cancelled", ["pay"], 100)


def test_a_deadline_stops_it(make, server):
    server.replies = [Reply("late", delay=60)]
    assert error(run(Worker("w", agent=make(server.url), timeout=0.2, attempts=1)))[0] == "timeout"


@pytest.mark.parametrize("budget", [Budget(tokens=200), Budget(calls=2), Budget(usd=0.0005)])
def test_it_stops_at_the_budget_and_goes_on_with_more(make, server, budget):
    server.replies = [ACT, ACT, "Lisbon"]
    cities = Worker("w", agent=make(server.url, tool=done), backoff=0)
    result = run(cities, budget=budget)
    assert ([each.kind for each in result.waiting], len(server.requests)) == (["budget"], 2)
    assert output(team_of(cities).resume("a", budget=Budget(tokens=9000, calls=9, usd=1))) == "Lisbon"


def test_its_turns_are_capped(make, server):
    server.replies = [ACT]
    kind, attempts, message = error(run(Worker("w", agent=make(server.url, tool=done), max_turns=3)))
    assert (kind, attempts, len(server.requests)) == ("cannot", 1, 3) and "max_turns" in message


def test_a_guardrails_feedback_reaches_it(make, server):
    server.replies = ["LISBON", "Lisbon"]

    async def quiet(text):
        return Verdict.send_back("Don't shout.") if text.isupper() else None

    assert output(run(Worker("w", agent=make(server.url), guardrails={"output": quiet}))) == "Lisbon"
    assert "Don't shout." in asked(server)


def test_each_approval_goes_to_a_person_and_no_call_is_made_twice(make, server):
    server.replies, calls, deps = [ACT, ACT, "Paid once"], [], {"tenant": "acme-tenant"}

    async def tool(deps, what):
        calls.append(deps)
        return "done"

    def fresh():
        return Worker("w", agent=make(server.url, tool=tool, approval=True))

    first = question(run(fresh(), deps=deps))
    assert '"act"' in first and "pay" in first and not calls
    assert question(answer(fresh(), "yes", deps=deps)) == f"{first} (question 2)"
    result = answer(fresh(), "Once is enough", deps=deps)

    assert (output(result), calls, len(server.requests), result.usage.input_tokens) == ("Paid once", [deps], 3, 300)
    assert "Once is enough" in server.requests[-1]["messages"][-1]["content"]
    assert b"acme-tenant" not in stored()


@pytest.mark.parametrize("change", [{}, {"instructions": "Be long."}, {"output_type": City}])
def test_only_a_changed_agent_is_a_team_change(make, server, change):
    server.replies, updates = [ACT], []
    cities = Worker("w", agent=make(server.url, tool=done, approval=True))
    question(run(cities))
    again = Worker("w", agent=make(server.url, tool=done, approval=True, **change)) if change else cities
    team_of(again).resume("a", watch=updates.append)
    warnings = [each.message for each in updates if each.kind == "run.warning"]
    assert warnings == ['The team changed: worker "w": its agent changed.'] * bool(change)


def test_one_agent_serves_run_after_run(make, server):
    server.replies = ["Lisbon"]
    team = team_of(Worker("w", agent=make(server.url), backoff=0))
    assert [team.run("Go").output for _ in range(3)] == ["Lisbon"] * 3


def test_an_agent_used_as_a_tool_is_paid_for(server):
    outer = openai_agent(server.url)
    outer.tools.append(openai_agent(server.url).as_tool("inner", "Helps."))
    server.replies = [Reply(tool_calls=[("inner", {"input": "Help"})]), "Helped", "Lisbon"]
    result = run(Worker("w", agent=outer))
    assert (output(result), result.usage.input_tokens) == ("Lisbon", 300)


def test_faults_can_be_injected(server):
    faulty = Faults(error=1).wrap(Worker("w", agent=pydantic_agent(server.url), attempts=1))
    assert "injected" in error(run(faulty))[2]


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"agent": len}, "Give plain code as `function`"),
        ({"agent": "bots:helper"}, "Give the object itself"),
        ({"command": "ls", "a2a": "http://127.0.0.1:1"}, "both command and a2a"),
        ({"command": "ls", "function": len}, "both function and command"),
        ({"command": "ls", "instructions": "x"}, "is a command, so it takes no instructions"),
        ({"command": "ls", "max_turns": 3}, "takes no max_turns"),
        ({"command": "ls", "batch": 3}, "takes no batch"),
        ({"command": "ls", "guardrails": {"result": lambda value: None}}, "whose tools are its own"),
        ({"command": []}, "a list of words"),
        ({"command": " "}, "names no program"),
        ({"command": ["sleep", 1.10]}, "put it in quotes"),
        ({"env": {"A": "b"}}, "has no command"),
        ({"command": "ls", "headers": {}}, "has no a2a"),
        ({"command": "ls", "env": {"A=": "b"}}, "one word"),
    ],
)
def test_a_bad_keyword(keywords, cause):
    with pytest.raises(ConfigError, match=cause):
        Worker("w", **keywords)


def test_an_output_of_the_wrong_shape_is_sent_back_with_the_reason(make, server):
    server.replies = ['{"name": "Lisbon"}', '{"name": "Lisbon", "people": 5}']
    packet = {"expected_output": {"name": "string", "people": "integer"}, "done_criteria": "It is a capital"}
    result = run(Worker("w", agent=make(server.url)), packet=packet)
    assert output(result) == {"name": "Lisbon", "people": 5}
    first, second = (json.dumps(request["messages"]) for request in server.requests)
    assert "people" in first and "It is a capital" in first and "not accepted" not in first
    assert "not accepted" in second


def test_a_second_blocking_run_loses_no_request_on_the_agents_open_connection(make, server):
    server.replies = ["Fine."]
    team = team_of(Worker("w", agent=make(server.url), attempts=1))
    assert [team.run("Go").status for _ in range(3)] == ["succeeded"] * 3
    assert len(server.requests) == 3
