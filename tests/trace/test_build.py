"""Spans, their nesting and the critical path."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from chargehand import Runs, Supervisor, Worker, tool, worker
from chargehand.contracts.messages import Message, Usage
from chargehand.core.limits.budget import spent
from chargehand.store import Store
from chargehand.testing import ScriptedModel, call, crash_after
from chargehand.trace.build import Trace
from chargehand.trace.delays import critical_path, critical_spans
from chargehand.trace.diagnosis import diagnose
from chargehand.trace.metrics import metrics_of
from tests.simulation.disk import Disk
from tests.simulation.run import simulate
from tests.store.test_formats import SAMPLES
from tests.trace import kit
from tests.trace.kit import outline, task, traced

SEEDS = 50


def test_a_run_has_four_layers_with_its_calls_inside():
    kit.shop().run("Value the stock", id="a")
    assert outline(traced()) == [
        "run: run shop succeeded",
        "  planning: attempt plan succeeded",
        "    planning: model boss succeeded",
        "  worker: attempt clerk succeeded",
        "    worker: model openai:small succeeded",
        "    tool: tool price succeeded",
        "    worker: model openai:small failed",
        "    worker: model openai:small succeeded",
        "  worker: attempt stocker failed",
        "  worker: attempt stocker succeeded",
        "  synthesis: attempt answer succeeded",
        "    synthesis: model boss succeeded",
    ]


def test_a_span_points_to_its_content_and_sums_the_usage_below_it():
    kit.shop().run("Value the stock", id="a")
    with Store() as store:
        trace = Trace(store.open("a"))
        assert (trace.advance(), trace.advance()) == (True, False)
        named = {span.name: span for span in trace.spans}
        assert trace.values.get(named["price"].input) == {"item": "pears"}
        assert trace.values.get(named["price"].output)["content"] == "a secret 3 euros"
        assert trace.values.get(named["clerk"].output) == {"euros": 3}
    assert (named["clerk"].usage, named["shop"].usage) == (Usage(265, 35), Usage(395, 105))


def test_teams_and_fans_nest(clock):
    inner = Supervisor("inner", workers=[clock.worker()], plan=[task("deep", 2)], description="Naps.")
    plan = [task("list", 1, value=[5, 6]), task("each", worker="inner", for_each="list")]
    Supervisor("outer", workers=[clock.worker(), inner]).run("Go", id="a", plan=plan)
    trace = traced()
    deep = next(span for span in trace.spans if span.task == "each[1]/deep")
    team = trace.spans[deep.parent]
    fan = trace.spans[team.parent]
    assert (deep.worker, deep.seconds, team.task, fan.task, fan.parent) == ("inner/nap", 2, "each[1]", "each", 0)


def test_the_critical_path_follows_what_happened_and_not_the_estimates(clock):
    plan = [task("short", 1) | {"estimate": 99}, task("one", 2), task("two", 3, after=["one"]), task("idle", 4)]
    Supervisor("t", workers=[clock.worker()]).run("Go", id="a", plan=[*plan, task("end", 2, after=["short", "two"])])
    assert critical_path(traced()) == ["one", "two", "end"]


def test_the_critical_path_goes_through_the_task_that_gave_up_its_slot(clock):
    plan = [task("long", 5), task("first", 2), task("late", 4)]
    Supervisor("t", workers=[clock.worker()], concurrency=2).run("Go", id="a", plan=plan)
    assert critical_path(traced()) == ["first", "late"]


def test_the_critical_path_goes_through_a_peer_and_leaves_out_a_subscriber(clock):
    @worker(peers=["nap"])
    async def asker(task):
        """Asks."""
        return task.ask_peer("nap", "Help", inputs={"seconds": 3})

    team = Supervisor("t", workers=[clock.worker(), asker, clock.worker("log", on=["run.succeeded"])])
    team.run("Go", id="a", plan=[task("first", 1), task("ask", worker="asker", after=["first"])])
    trace = traced()
    assert [id.partition(":")[0] for id in critical_path(trace)] == ["first", "ask/@nap", "ask"]
    assert [span.worker for span in trace.spans if span.unplanned] == ["nap", "log"]


def test_a_wait_for_a_person_is_a_span_and_no_part_of_the_attempts_time(clock):
    @tool(approval=True)
    async def pay(cents: int) -> str:
        """Pays."""
        await clock.sleep(2)
        return "paid"

    team = Supervisor("t", workers=[Worker("clerk", tools=[pay], model=ScriptedModel([call("pay", cents=5), "Done."]))])
    team.run("Go", id="a", plan=[task("x", worker="clerk")])
    clock.now += 600
    Runs(by="ops").approve("a")
    team.resume("a")
    kinds = {span.kind: span for span in traced().spans}
    assert (kinds["wait"].seconds, kinds["wait"].by, kinds["wait"].parent) == (600, "ops", kinds["attempt"].id)
    assert (kinds["pause"].seconds, kinds["attempt"].seconds, kinds["run"].seconds) == (600, 2, 2)


def test_a_crash_leaves_an_interrupted_attempt_which_is_no_retry(clock):
    team = Supervisor("t", workers=[clock.worker()])
    with crash_after(1):
        team.run("Go", id="a", plan=[task("x", 1)])
    clock.now += 50
    team.resume("a")
    trace = traced()
    assert [(span.kind, span.status) for span in trace.spans[1:]] == [
        ("attempt", "interrupted"),
        ("pause", "succeeded"),
        ("attempt", "succeeded"),
    ]
    assert (metrics_of(trace).retry_rate, metrics_of(trace).seconds) == (0, 1)
    assert "fault" not in [each.kind for each in diagnose(trace)]


def test_a_retry_of_an_ended_run_changes_none_of_its_spans(clock):
    team = Supervisor("t", workers=[clock.worker(attempts=1)])
    team.run("Go", id="a", plan=[task("x", 1, fails=1), task("y", 1, after=["x"])])
    before = traced().spans
    Runs().retry("a")
    team.resume("a")
    after = traced()
    assert after.spans[: len(before)] == before
    assert outline(after) == [
        *("run: run t failed", "  worker: attempt nap failed", "  worker: settled nap skipped"),
        *("run: run t succeeded", "  worker: attempt nap succeeded", "  worker: attempt nap succeeded"),
    ]
    assert metrics_of(after).retry_rate == 0.5


def test_a_batch_and_a_cached_reply_are_marked():
    @worker(batch=3)
    async def many(tasks):
        """Takes several."""
        return [each.id for each in tasks]

    model = ScriptedModel(["Hello."])
    for id in "ab":
        team = Supervisor("t", workers=[many, Worker("say", model=model)], cache=True)
        team.run("Go", id=id, plan=[*(task(each, worker="many") for each in "xyz"), task("s", worker="say")])
    spans = traced("b").spans
    assert [span.batch for span in spans if span.name == "many"] == [3, 3, 3]
    assert [(span.cached, span.usage) for span in spans if span.kind == "model"] == [(True, None)]


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_of_a_released_format_has_its_trace(version, tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal.db")) as connection:
        connection.executescript((SAMPLES / f"{version}.sql").read_text())
    assert "    tool: wait approval pay running" in outline(traced("sample", tmp_path))
    metrics = Runs(tmp_path).metrics("sample")
    assert (metrics.worker_calls_per_task, metrics.workers["count"].errors) == (1.25, 1)


@pytest.mark.parametrize("remote", [False, True])
def test_the_trace_of_any_simulated_run_holds_together(remote, monkeypatch):
    records, commit = [], Disk.commit

    def keep(disk, events, at):
        records.extend((len(records) + 1, at, event) for event in events)
        commit(disk, events, at)
        trace.advance()
        frozen.extend(map(repr, trace.ended[len(frozen) :]))
        if len(records) % 7 == 0:
            assert metrics_of(trace).seconds == pytest.approx(trace.state.seconds, abs=1e-5)
            diagnose(trace)

    monkeypatch.setattr(Disk, "commit", keep)
    values = SimpleNamespace(typed=lambda ref, kind: Message("tool", ref), get=str)
    for seed in range(SEEDS):
        records.clear()
        trace, frozen = Trace(SimpleNamespace(id=seed, values=values, records=lambda after: records[after:])), []
        simulate(seed, remote=remote)
        assert list(map(repr, trace.ended)) == frozen and len(frozen) == len(trace.spans), seed
        for span in trace.spans:
            parent = span if span.parent is None else trace.spans[span.parent]
            assert parent.ready <= span.ready <= span.start <= span.end, (seed, span)
            # A peer's help goes on when the attempt that asked for it fails.
            assert span.end <= parent.end or span.unplanned, (seed, span)
            assert span.parent is not None or span.kind in ("run", "spend"), (seed, span)
        assert len({(span.first_seq, span.kind, span.task) for span in trace.spans}) == len(trace.spans), seed
        assert metrics_of(trace).usage.tokens == spent(trace.state.root).tokens, seed
        ends = [span.end for span in critical_spans(trace)]
        assert ends == sorted(ends), seed
        assert all(each.message.endswith((".", "?", "!")) for each in diagnose(trace)), seed
        assert not remote or all(span.process for span in trace.spans if span.kind == "model" and span.output), seed
