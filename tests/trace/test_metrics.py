"""Each metric, on a run whose values are known."""

import pytest
from msgspec.structs import replace

from chargehand import ConfigError, Price, Runs, Supervisor, Verdict, Worker, worker
from chargehand.cli.stats import format_delegation_metrics
from chargehand.contracts.messages import Usage
from chargehand.testing import ScriptedModel
from tests.trace import kit
from tests.trace.kit import says, task


def measured(plan, *workers, id="a", name="t", **keywords):
    Supervisor(name, workers=list(workers), **keywords).run("Go", id=id, plan=plan)
    return Runs().metrics(id)


def test_a_planned_run_with_a_repair_and_a_retry():
    kit.shop().run("Value the stock", id="a")
    metrics = Runs().metrics("a")
    assert (metrics.tasks, metrics.worker_calls_per_task, metrics.retry_rate) == (2, 1.5, 0.5)
    assert (metrics.planning_token_share, metrics.correction_rate, metrics.duplicate_delegations) == (0.2, 0.5, 0)
    clerk, stocker = metrics.workers.values()
    assert (clerk.failed_checks, clerk.errors, clerk.retries, clerk.success_rate) == (1, 0, 0, 1)
    assert (stocker.failed_checks, stocker.errors, stocker.retries, stocker.success_rate) == (0, 1, 1, 0.5)
    assert (clerk.usage, stocker.usage, metrics.usage) == (Usage(265, 35), Usage(), Runs().show("a").usage)


def test_latency_and_the_queue(clock):
    metrics = measured([task(f"t{n}", n) for n in range(1, 21)], clock.worker(), concurrency=1)
    nap = metrics.workers["nap"]
    assert (nap.latency_p50_seconds, nap.latency_p95_seconds, nap.latency_p99_seconds) == (10, 19, 20)
    assert (nap.queue_depth, nap.queue_seconds) == (19, sum(n * (n - 1) / 2 for n in range(1, 21)))
    assert (metrics.seconds, metrics.slowest_worker_wait_seconds) == (210, 0)


def test_a_task_that_waits_for_another_is_not_in_a_queue(clock):
    metrics = measured([task("x", 1), task("y", 5, after=["x"]), task("z", 1, after=["y"])], clock.worker())
    assert (metrics.workers["nap"].queue_depth, metrics.slowest_worker_wait_seconds) == (0, 0)


def test_items_that_are_not_tasks_yet_count_in_the_queue(clock):
    plan = [task("list", value=[n / 8 for n in range(1, 11)]), task("each", for_each="list")]
    assert measured(plan, clock.worker(), concurrency=1, max_queued=2).workers["nap"].queue_depth == 9


def test_the_wait_for_the_slowest_is_summed_over_stages_and_spans_its_retries(clock):
    first = [task("a", 1), task("b", 2), task("c", 7)]
    second = [task("d", 1, after="abc"), task("e", 2, after="abc", fails=1)]
    assert measured([*first, *second], clock.worker()).slowest_worker_wait_seconds == (7 - 2) + (2 * 2 - 1)


def test_duplicates_need_the_same_worker_packet_and_inputs(clock):
    same = {"objective": "Count"}
    plan = [
        *(task(id) | same for id in ("one", "two", "three")),
        task("elsewhere", worker="other") | same,
        task("later", after=["one"]) | same,
        task("list", value=[0, 0.5, 0]),
        task("each", for_each="list"),
    ]
    assert measured(plan, clock.worker(), clock.worker("other")).duplicate_delegations == 3


def test_a_rewrite_and_a_persons_output_are_corrections_and_an_error_is_not(clock):
    async def polite(text):
        return Verdict.rewrite("please") if text == "rude" else True

    workers = [clock.worker(guardrails={"output": polite}), clock.worker("once", attempts=1)]
    plan = [task("a", value="rude"), task("b", fails=1), task("c", worker="once", fails=1), task("d")]
    team = Supervisor("t", workers=workers, on_failure="ask")
    team.run("Go", id="a", plan=plan)
    assert Runs().metrics("a").correction_rate == 0.25
    Runs().answer("a", value="by hand")
    team.resume("a")
    assert Runs().metrics("a").correction_rate == 0.5


def test_a_wrong_shape_from_a_function_is_a_failed_check(clock):
    nap = measured([task("x")], clock.worker(output={"count": "integer"})).workers["nap"]
    assert (nap.failed_checks, nap.errors, nap.success_rate) == (1, 0, 0)


def test_cost_is_in_dollars_where_every_call_has_a_price():
    @worker
    async def agent(task):
        """Pays for a model of its own."""
        task.spend(30, 10, usd=0.25)

    reply = says("Hello.", 1000, 100)
    priced = ScriptedModel([type(reply)(reply.message, usage=Usage(1000, 100, 0.5))], price=Price(input=1, output=1))
    metrics = measured([task("x", worker="agent"), task("y", worker="say")], agent, Worker("say", model=priced))
    assert [each.usage for each in metrics.workers.values()] == [Usage(30, 10, 0.25), Usage(1000, 100, 0.5)]
    assert metrics.usage == Runs().show("a").usage


def test_runs_are_pooled_by_their_counts(clock):
    measured([task("x", 9, fails=1)], clock.worker())
    measured([task(id, 1) for id in "xyz"], clock.worker(), id="b")
    pooled = Runs().metrics(["a", "b", "a"])
    assert (pooled.runs, pooled.retry_rate, pooled.worker_calls_per_task, pooled.seconds) == (2, 0.25, 1.25, 19)
    assert (pooled.workers["nap"].latency_p50_seconds, pooled.workers["nap"].success_rate) == (1, 0.8)
    measured([task("x")], clock.worker(), id="c", name="other")
    assert list(Runs().metrics(["a", "c"]).workers) == ["other/nap", "t/nap"]


def test_a_fork_is_pooled_for_what_it_did_itself(clock):
    measured([task("x", 1), task("y", 2, after=["x"])], clock.worker())
    copy = Runs().fork("a", "y")
    assert Runs().metrics(["a", copy]).workers["nap"].attempts == 2
    clock.now += 7200
    Supervisor("t", workers=[clock.worker()]).resume(copy)
    pooled = Runs().metrics(["a", copy])
    assert (pooled.workers["nap"].attempts, pooled.seconds, pooled.retry_rate) == (3, 5, 0)
    assert Runs().metrics(copy).workers["nap"].attempts == 3


@pytest.mark.parametrize("ids", ["b", ["a", "b"], None, [3]])
def test_a_run_that_is_not_there_is_refused(ids, clock):
    measured([task("x")], clock.worker())
    with pytest.raises(ConfigError, match=r"no run 'b'|None|not 3"):
        Runs().metrics(ids)


@pytest.mark.parametrize(("fails", "calls", "retry_rate"), [(0, 1, 0), (1, 2, 1), (9, 3, 1)])
def test_one_function_task_and_no_model(clock, fails, calls, retry_rate):
    metrics = measured([task("x", 1, fails=fails)], clock.worker())
    assert (metrics.worker_calls_per_task, metrics.retry_rate) == (calls, retry_rate)
    assert (metrics.planning_token_share, metrics.correction_rate) == (0, 0)
    assert (metrics.duplicate_delegations, metrics.slowest_worker_wait_seconds) == (0, 0)


def test_compare_rounds_no_rare_retry_away(clock):
    metrics = replace(measured([task("x")], clock.worker()), retry_rate=0.004)
    assert format_delegation_metrics(metrics)["retry rate"] == "0.4%"
