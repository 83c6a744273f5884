"""What `show` says about a run, and when it says nothing."""

import pytest

from chargehand import Runs, Supervisor, Worker, tool
from chargehand.contracts.errors import OR_CANNOT, Failure, for_people
from chargehand.contracts.messages import ModelError
from chargehand.store import Store
from chargehand.testing import ScriptedModel, call
from chargehand.trace.build import trace_of
from chargehand.trace.diagnosis import diagnose
from chargehand.trace.metrics import metrics_of
from tests.browser.kit import team_of
from tests.trace import kit
from tests.trace.kit import price, says, task, traced
from tests.viewer.kit import research


def said(kind, id="a"):
    with Store() as store:
        return [each.message for each in diagnose(trace_of(store.open(id))) if each.kind == kind]


def blamed():
    return [(each.layer, each.task) for each in diagnose(traced()) if each.kind == "fault"]


def run(plan, *workers, **keywords):
    team = Supervisor("t", workers=list(workers), **keywords)
    team.run("Go", id="a", plan=plan)
    return team


def test_there_is_nothing_to_say_of_a_quick_clean_run(clock):
    run([task("x", 0.125), task("y", 0.25)], clock.worker())
    assert diagnose(traced()) == []


def test_the_one_slow_task_is_named(clock):
    run([task("x", 1), task("y", 4, fails=1), task("z", 2, after="xy")], clock.worker())
    assert said("delay") == ['What held it up was task "y" (nap): 8.0s of the run\'s 10.0s, in 2 attempts.']


@pytest.mark.parametrize(("fails", "how", "calls"), [(0, "3 rounds", 1.0), (1, "3 rounds and 1 retry", 4 / 3)])
def test_the_rounds_of_a_loop_are_no_retries(clock, fails, how, calls):
    left = [RuntimeError("Down.")] * fails

    async def judge(task):
        await clock.sleep(1)
        if task.round == 2 and left:
            raise left.pop()
        return {"ok": task.round == 3}

    run(
        [task("x", worker="judge") | {"repeat": {"until": "ok", "from": "x", "max": 3}}],
        Worker("judge", function=judge, backoff=0),
    )
    assert said("delay")[0].endswith(f", in {how}.")
    assert [each.startswith("It first went wrong in a worker. Round 2 of") for each in said("fault")] == [True] * fails
    metrics = metrics_of(traced())
    assert (metrics.worker_calls_per_task, metrics.workers["judge"].retries) == (calls, fails)


def test_a_fault_leaves_out_what_the_model_was_told_to_do():
    team_of("shop.example", ScriptedModel({"": "Bought."}), {"objective": "Buy it at shop.example."}).run("Go", id="a")
    assert said("fault")[0].endswith("was not accepted: You have not opened the page.")


@pytest.mark.parametrize(
    ("kind", "message", "kept"),
    [
        ("evidence", "The reply has no evidence. Quote the exact words.", "The reply has no evidence."),
        ("blocked", f"It is unsent. Submit it. If it is not meant to be sent, leave. {OR_CANNOT}", "It is unsent."),
        ("incomplete", f"a: Unopened. Call it with http://a.b/. {OR_CANNOT} b: Down.", "a: Unopened. b: Down."),
        ("evidence", 'This has no quote. Give it one, or leave it out: "It is 7."', None),
        ("invalid_output", "Give the whole function f in a code block.", None),
        ("cannot", "No fields are named. Give the worker an `output`.", None),
    ],
)
def test_only_instructions_for_a_model_are_left_out(kind, message, kept):
    assert for_people(Failure(kind, message)) == (kept or message)


def test_a_slow_tool_is_named(clock):
    @tool(effect="read")
    async def dig() -> str:
        """Digs."""
        await clock.sleep(9)
        return "gold"

    run([task("x", worker="miner")], Worker("miner", tools=[dig], model=ScriptedModel([call("dig"), "Gold."])))
    assert said("delay") == [
        'What held it up was task "x" (miner): 9.0s of the run\'s 9.0s, with 9.0s spent on tool "dig".'
    ]


def test_a_chain_is_named(clock):
    run([task("x", 2), task("y", 2, after="x"), task("z", 3, after="y")], clock.worker())
    chain = 'a chain of 3 tasks, each waiting for the one before: "x" (2.0s), "y" (2.0s), "z" (3.0s)'
    assert said("delay") == [f"What held it up was {chain}."]


def test_too_few_slots_are_named(clock):
    run([task(id, 2) for id in "uvwxyz"], clock.worker(), concurrency=2)
    assert said("delay") == [
        "Tasks were ready but had no slot for 4.0s of the run's 6.0s. `concurrency` sets the limit."
    ]


def test_a_wait_for_a_person_is_named(clock):
    team = run([task("x", worker="judge")], Worker("judge", "Decides.", person=True))
    clock.now += 7200
    Runs().answer("a", value="yes")
    team.resume("a")
    assert said("delay") == ['It stood still for 2h00m, waiting for a person: request r1 (task) of task "x" (judge).']


def test_the_costliest_task_is_named():
    kit.shop().run("Value the stock", id="a")
    assert said("cost") == ['What cost most was task "cost" (clerk): 300 tokens, or 60% of the run.']
    assert said("split") == []


def test_a_failure_that_lasted_comes_before_an_earlier_one_that_did_not(clock):
    run([task("x", 1, fails=1), task("y", 5, fails=9), task("z", after="y")], clock.worker())
    assert said("fault") == [
        'It first went wrong for good in a worker. Attempt 1 of task "y" (nap) failed: the line is down.'
    ]


def test_a_tool_is_blamed_even_where_the_worker_answered_without_it():
    model = ScriptedModel([call("price", item="figs"), "Two euros, I guess."])
    run([task("x", worker="clerk")], Worker("clerk", tools=[price], model=model))
    where = 'A call to "price" in task "x" (clerk) was refused: no price for figs. The task went on to succeed.'
    assert said("fault") == [f"It first went wrong in a tool. {where}"]


def test_planning_is_blamed(clock):
    run(None, clock.worker(), clock.worker("other"), model=ScriptedModel(lambda request: "No plan."), attempts=1)
    assert blamed() == [("planning", "@plan1")]


def test_synthesis_is_blamed(clock):
    plan = {"tasks": [task("x"), task("y", worker="other")]}
    run(None, clock.worker(), clock.worker("other"), model=ScriptedModel([plan, ModelError("auth", "Bad key.")]))
    assert blamed() == [("synthesis", "@answer2")]


def test_words_that_no_guardrail_has_passed_are_not_quoted():
    async def fine(text):
        return True

    model = ScriptedModel([{"n": "a secret"}, {"n": 1}])
    run([task("x", worker="w")], Worker("w", model=model, output={"n": "integer"}, guardrails={"output": fine}))
    [message] = said("fault")
    assert "invalid output" in message and "secret" not in message


def test_a_split_that_cost_more_than_its_work_and_saved_no_time(clock):
    async def planned(request):
        await clock.sleep(4)
        return says({"tasks": [task("x", worker="one"), task("y", worker="two")]}, 500, 100)

    async def worked(request):
        await clock.sleep(seconds)
        return says("Done.", 40, 10)

    for id, seconds in (("a", 1), ("b", 30)):  # noqa: B007
        workers = [Worker(name, f"Does {name}.", model=ScriptedModel(worked, name=name)) for name in ("one", "two")]
        Supervisor("t", workers=workers, model=ScriptedModel([planned, says("Both.", 250, 50)])).run("Go", id=id)
    cost = "its 2 tasks held 2.0s of work in a run of 5.0s, and planning and synthesis took 90% of the tokens"
    assert (said("split"), said("split", "b")) == ([f"Splitting the goal did not pay: {cost}."], [])


def test_a_model_that_takes_one_call_at_a_time_is_blamed_and_not_the_last_in_its_queue(clock):
    async def reply(request):
        await clock.sleep(2)
        return "Done."

    run([task(id, worker="w") for id in "xyz"], Worker("w", model=ScriptedModel(reply, name="slow", concurrency=1)))
    model = 'model "slow", which takes 1 call at a time'
    assert said("delay") == [
        f"What held it up was {model}: its 3 calls filled 6.0s of the run's 6.0s, and tasks queued for it."
    ]
    assert [span.start - span.ready for span in traced().spans if span.kind == "model"] == [0, 2, 4]


def test_a_slow_subscriber_is_blamed_and_not_the_plan(clock):
    async def tag(task):
        await clock.sleep(9)

    run([task("x", 1)], clock.worker(), Worker("tag", function=tag, on="task.succeeded"))
    assert said("delay") == [
        'The plan was over after 1.0s. Subscribers then took 9.0s, the last being task "@tag:1" (tag).'
    ]


def test_a_statement_without_evidence_is_put_down_to_synthesis(tmp_path):
    answer = "Marta Okafor leads it [notes.md:4]. The canteen serves excellent herring."
    research(tmp_path / "docs", "a", answer=answer, cite=True)
    assert said("evidence") == ["Synthesis wrote 1 statement without evidence, marked in the answer."]
    research(tmp_path / "docs", "b", cite=True)
    assert said("evidence", "b") == []
