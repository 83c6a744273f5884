"""Servers that count in their own way, or only fail."""

import pytest

from chargehand import Breaker, Budget, Supervisor, Worker
from chargehand.models import resolve
from tests.servers import ChatServer, Reply


@pytest.fixture
def run(monkeypatch):
    def run(reply, tasks, model="openai:m", **options):
        with ChatServer(lambda body: reply) as server:
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            team = Supervisor("team", workers=[Worker("a", model=model, backoff=0)], concurrency=50)
            plan = [{"id": f"t{n}", "worker": "a", "objective": "Go"} for n in range(tasks)]
            return team.run("goal", plan=plan, **options)

    return run


def test_the_cap_holds_when_a_gateway_counts_more_input_than_was_sent(run):
    result = run(Reply("ok", usage=(5000, 100), delay=0.05), 50, budget=Budget(tokens=100_000))
    assert (result.status, result.warnings) == ("waiting", ())
    assert 80_000 < result.usage.tokens <= 100_000


def test_an_overrun_that_no_reservation_could_foresee_is_reported(run):
    assert "over its budget" in run(Reply("ok", usage=(1000, 500)), 2, budget=Budget(tokens=1000)).warnings[0]


def test_usage_that_is_only_a_bound_is_said_to_be(run):
    assert "reports no usage" in run(Reply("ok", usage=False), 2).warnings[0]


def test_an_unknown_price_is_not_zero_even_if_every_call_failed(run):
    assert run(Reply(status=404), 1).usage.usd is None


def test_an_open_breaker_names_the_failure_that_opened_it(run):
    model = resolve("openai:m", breaker=Breaker(failures=2, cooldown=0.05))
    result = run(Reply("the disks are on fire", status=500), 6, model)
    assert "circuit_open" in {each.error.kind for each in result.tasks}
    assert all("the disks are on fire" in each.error.message for each in result.tasks)


def test_a_part_of_the_request_that_the_server_refuses_costs_no_attempt(monkeypatch):
    def respond(body):
        refused = Reply("This response_format type is unavailable now", status=400)
        return refused if "response_format" in body else {"n": 1}

    with ChatServer(respond) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        counter = Worker("a", model="openai:m", output={"n": "integer"}, attempts=1)
        result = Supervisor("team", workers=[counter]).run("goal", plan=[{"id": "t", "worker": "a", "objective": "Go"}])
    assert (result.output, len(server.requests)) == ({"t": {"n": 1}}, 2)
