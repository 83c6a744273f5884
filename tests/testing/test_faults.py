"""Injected faults are repeatable, and a run crashed at any commit comes to the same end."""

import itertools

import pytest

from chargehand import Breaker, ConfigError, Runs, Supervisor, ToolContext, tool, worker
from chargehand.testing import Faults, ScriptedModel, call, crash_after
from tests.supervision.kit import agent, last, noting, task, tasks, team


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("outage", "unavailable"),
        ("hang", "call_timeout"),
        ("truncated", "truncated"),
        ("corrupt", "invalid_output"),
        ("rate_limit", "quota"),
    ],
)
def test_each_fault_of_a_model_shows_as_the_real_one_would(fault, kind):
    faults = Faults(**{fault: 1})
    model = faults.model(ScriptedModel({"": {"size": 3}}, timeout=0.1 if fault == "hang" else 60))
    result = team(agent(model, attempts=1, output={"size": "integer"})).run("Go", plan=tasks(1, "agent"))
    assert (result.tasks[0].error or result.waiting[0]).kind == kind
    assert list(faults.injected) == [fault]


def test_a_seed_gives_the_same_faults_whatever_the_order_of_calls():
    def attempts(seed, concurrency):
        faults = Faults(seed, outage=0.3, truncated=0.2, error=0.4)
        model = faults.model(ScriptedModel({"": "fine"}, breaker=Breaker(1000)))
        supervisor = team(agent(model, attempts=30), faults.wrap(noting([], attempts=30)), concurrency=concurrency)
        result = supervisor.run("Go", plan=[task(f"t{n}", "agent" if n % 2 else "note") for n in range(12)])
        assert result.status == "succeeded"
        assert sum(each.attempts - 1 for each in result.tasks) == faults.injected.total() > 0
        return [each.attempts for each in result.tasks]

    assert attempts(1, 1) == attempts(1, 8) != attempts(2, 8)


@tool(effect="read", timeout=0.5)
def double(number: int, context: ToolContext) -> int:
    """Doubles a number."""
    return 2 * number


def test_wrapped_blocking_code_keeps_its_settings_and_fails_in_the_pool():
    errors, hangs = Faults(error=1), Faults(hang=1)
    wrapped = {"failing": errors.wrap(double), "hanging": hangs.wrap(double), "sound": Faults().wrap(double)}
    workers = [agent(ScriptedModel([call("double", number=2), last]), each, name=id) for id, each in wrapped.items()]
    output = team(*workers).run("Go", plan=[task(id, id) for id in wrapped]).output

    assert wrapped["sound"].spec == double.spec
    assert "injected" in output["failing"] and "timed out" in output["hanging"] and output["sound"] == "4"
    assert (errors.injected, hangs.injected) == ({"error": 1}, {"hang": 1})


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Faults(outage=0.6, hang=0.6),
        lambda: Faults(error=-1),
        lambda: Faults().wrap(agent(None)),
        lambda: Faults().model(double),
        lambda: crash_after(0).__enter__(),
    ],
)
def test_a_mistake_in_asking_for_faults_is_a_config_error(mistake):
    with pytest.raises(ConfigError):
        mistake()


def shop(ledger):
    """Pays for each item in a nested team, fails at the end, and rolls the payments back."""

    async def refund(result, item):
        ledger.append(f"refund {item}")

    @tool(effect="once", undo=refund)
    async def pay(item: str) -> str:
        ledger.append(f"pay {item}")
        return "paid"

    @worker(trusted=True)
    async def items(task):
        return {"all": ["tea", "jam"]}

    def reply(request):
        item = last(request).partition("Item")[2]
        return call("pay", item="tea" if "tea" in item else "jam") if item else "done"

    inner = Supervisor("inner", workers=[agent(ScriptedModel(reply), pay)], plan=[task("x", "agent")])
    plan = [task("l", "items"), task("buy", "inner", for_each="l.all"), task("end", "note", after=["buy"])]
    return team(items, inner, noting([], failing={"end"}), plan=plan, on_failure="rollback", concurrency=1)


def test_a_run_crashed_after_any_commit_resumes_to_the_same_effects():
    expected = []
    undisturbed = shop(expected).run("Go")
    assert expected == ["pay tea", "pay jam", "refund jam", "refund tea"]

    for commits in itertools.count(1):
        supervisor, id = shop(ledger := []), f"r{commits}"
        with crash_after(commits) as crash:
            supervisor.run("Go", id=id)
        if not crash.happened:
            break
        # The crash comes before the commit's calls start, so a call in doubt here has not been made.
        while (result := supervisor.resume(id)).waiting:
            Runs().approve(id)
        assert ledger in (expected, ["pay jam", "pay tea", "refund tea", "refund jam"])
        assert (result.status, result.error) == (undisturbed.status, undisturbed.error)
    assert commits > 10


async def test_a_crash_works_in_async_code_and_ends_with_its_block():
    supervisor = team(noting([]))
    with crash_after(1) as crash:
        await supervisor.arun("Go", id="r")
    assert (crash.happened, Runs().show("r").status) == (True, "waiting")
    assert (await supervisor.aresume("r")).status == "succeeded"
