"""What function workers report counts as any model call does."""

import asyncio

import pytest

from chargehand import Budget, Price, Runs, Supervisor, worker
from chargehand.testing import ScriptedModel, crash_after
from tests.supervision.kit import by_id, forever, kinds, noting, statuses, task, tasks, team


def paying(name="pay", then=None, settings=None, **report):
    async def pay(task):
        task.spend(**report)
        return await then(task) if then else task.id

    return worker(pay, name=name, backoff=0, **settings or {})


def blocking(task):
    before = task.budget
    task.spend(30, 10, usd=0.25)
    after = task.budget
    return [[each.tokens, each.usd, each.calls, each.seconds] for each in (before, after)]


def test_a_report_from_a_pool_process_counts_and_lowers_what_is_left():
    pay = worker(blocking, budget=Budget(calls=1))
    result = team(pay).run("Go", plan=tasks(2, "blocking"), budget=Budget(tokens=1000, usd=2))
    assert (result.usage.input_tokens, result.usage.output_tokens, result.usage.usd) == (60, 20, 0.5)
    assert result.output["t0"] == [[1000, 2.0, 1, None], [960, 1.75, 0, None]]


def test_with_no_caps_nothing_is_capped():
    async def look(task):
        return task.budget == Budget()

    assert team(worker(look)).run("Go").output is True


@pytest.mark.parametrize("model", ["openai:gpt-4o", "gpt-4o", "openai/gpt-4o"])
def test_the_price_comes_from_the_models_listing(model):
    result = team(paying(input_tokens=1000, output_tokens=100, model=model)).run("Go")
    assert result.usage.usd == pytest.approx(0.0035)


def test_a_model_of_the_team_has_the_price_that_the_user_gave():
    model = ScriptedModel(["Done."], name="own", price=Price(1000, 0))
    pay = paying(input_tokens=1_000_000, model="own")
    assert team(pay, model=model).run("Go", plan=tasks(1, "pay")).usage.usd >= 1000


def test_an_unknown_price_is_not_zero_and_a_cap_in_dollars_says_so():
    result = team(paying(input_tokens=5, model="nobody-lists-this")).run("Go", budget=Budget(usd=1))
    assert result.usage.usd is None
    assert 'Worker "pay" reported a cost with no known price' in result.warnings[0]


def test_every_attempt_counts_though_it_fails_or_is_stopped():
    async def fail(task):
        if task.attempt == 1:
            raise RuntimeError("broke")
        await forever()

    result = team(paying(then=fail, settings={"attempts": 2, "timeout": 0.05}, input_tokens=7)).run("Go")
    assert (result.status, result.usage.input_tokens) == ("failed", 14)


def test_a_spent_cap_holds_back_only_workers_that_report_until_it_is_raised():
    ran = []
    supervisor = team(paying(input_tokens=60), noting(ran), concurrency=1)
    result = supervisor.run("Go", id="r", plan=[*tasks(4, "pay"), task("free", "note")], budget=Budget(tokens=100))
    assert (result.status, kinds(result), result.usage.tokens, ran) == ("waiting", ["budget"], 120, ["free"])
    assert result.waiting[0].message == 'The run\'s budget of 100 tokens has nothing left for worker "pay".'
    assert supervisor.resume("r").usage.tokens == 120
    result = supervisor.resume("r", budget=Budget(tokens=1000))
    assert (result.status, result.usage.tokens) == ("succeeded", 240)


def test_a_nested_teams_spent_budget_fails_its_next_task():
    inner = Supervisor("inner", workers=[paying(usd=1)], plan=tasks(2, "pay"), concurrency=1, budget=Budget(usd=1))
    result = team(inner).run("Go", plan=[task("in", "inner")])
    assert statuses(result) == {"in": "failed", "in/t0": "succeeded", "in/t1": "failed"}
    assert (by_id(result)["in/t1"].error.kind, result.usage.usd) == ("budget", 1)


def test_a_report_outlives_a_crash_in_the_middle_of_its_call():
    async def linger(task):
        await asyncio.sleep(60 if task.attempt == 1 else 0)

    supervisor = team(paying(then=linger, input_tokens=9))
    with crash_after(2) as crash:
        supervisor.run("Go", id="r")
    assert crash.happened
    assert Runs().show("r").usage.tokens == 9
    assert supervisor.resume("r").usage.tokens == 18


@pytest.mark.parametrize("report", [{"input_tokens": -1}, {"usd": float("nan")}, {"calls": 2**62}, {"model": 4}])
def test_a_bad_report_fails_the_attempt_and_names_its_keyword(report):
    result = team(paying(settings={"attempts": 1}, **report)).run("Go")
    assert f"task.spend: {next(iter(report))} " in result.tasks[0].error.message
    assert result.usage.tokens == 0
