"""Batches, people and warm-ups take the room that they should, and give it back."""

import pytest

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.limits import Budget
from chargehand.contracts.messages import Usage
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import WorkerPolicy
from tests.core.bench import FILES, Bench, follows, function, model, task, team

FAN = task("a", spread=FILES)


def test_a_batch_keeps_its_slot_until_its_last_task_leaves():
    bench = Bench(team(FAN), w=function(batch=2, concurrency=1))
    bench.expand("a", 4)
    bench.fail("a[0]", alone=True)
    assert bench.busy == ["a[1]"]
    bench.succeed("a[1]")
    assert bench.busy == ["a[2]", "a[3]"]


def test_a_batch_that_times_out_is_halved_with_no_attempt_used():
    bench = Bench(team(FAN), w=function(batch=4, timeout=5))
    bench.expand("a", 4)
    while bench.live:
        bench.send(after=bench.core.wake_at - bench.now)
    numbers = [call.batch for call in bench.made(c.CallFunction)]
    assert [numbers.count(each) for each in dict.fromkeys(numbers)] == [4, 2, 2, 1, 1, 1, 1]


def test_a_person_at_their_limit_can_still_answer():
    bench = Bench(team(task("a"), task("b")), w=WorkerPolicy(kind="person", concurrency=1))
    for _ in range(2):
        assert bench.asking == ["task"]
        bench.answer(given=Outcome("done"))
    assert bench.state.status == "succeeded"


def test_a_fan_keeps_near_the_one_that_follows_it():
    rules = team(FAN, follows("b", "a", "slow"), concurrency=2)
    bench = Bench(rules, settings={"max_queued": 6}, w=function(), slow=function(concurrency=1))
    bench.expand("a", 100)
    while quick := [id for id in bench.busy if id.startswith("a")]:
        bench.succeed(quick[0])
    assert (bench.busy, len(bench.state.tasks["a"].children)) == (["b[0]"], 6)


def warming(items, **settings):
    bench = Bench(team(FAN), settings=settings, w=model())
    bench.expand("a", items)
    for index in range(items):
        bench.brief(f"a[{index}]", "shared")
    return bench


ENDINGS = {
    "heartbeat": lambda bench: bench.send(e.Heartbeat("a[0]", bench.call("a[0]").call)),
    "reply": lambda bench: bench.reply("a[0]", outcome=Outcome("done")),
    "failure": lambda bench: bench.fail("a[0]", "bad_request"),
    "ten seconds": lambda bench: bench.send(after=10),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_one_call_goes_first_in_a_wide_fan(ending):
    bench = warming(6)
    assert (bench.busy, bench.core.wake_at) == (["a[0]"], 10)
    ENDINGS[ending](bench)
    assert len(bench.made(c.CallModel)) == 6


def test_none_waits_in_a_narrow_fan_or_with_warm_up_off():
    assert (len(warming(4).busy), len(warming(6, warm_up=False).busy)) == (4, 6)


def test_a_cached_reply_is_free_and_the_next_turn_still_reserves_for_all_that_it_sends():
    bench = Bench(team(task("a")), Budget(calls=1), w=model())
    bench.brief("a")
    first = bench.state.in_flight[bench.call("a").call].started.reserved
    uses = (c.ToolUse("1", "gone", "x", "No."),)
    bench.send(
        e.ModelReplied("a", bench.call("a").call, (c.TranscriptEntry("reply"),), 500, Usage(), uses, cached=True)
    )
    second = bench.state.in_flight[bench.call("a").call].started.reserved
    assert second.input_tokens > first.input_tokens + 500
    assert bench.state.root.account.input_tokens == 0


def test_a_persons_answer_is_taken_after_a_restart_has_made_their_tasks_anew():
    rules = team(task("c"), FAN, task("b", "x"), strategy="one_for_all")
    bench = Bench(rules, w=WorkerPolicy(kind="person", concurrency=1), x=function(attempts=2))
    bench.expand("a", 3)
    bench.fail("b")
    bench.succeed("b")
    bench.expand("a", 3)
    for _ in range(4):
        assert bench.asking == ["task"]
        bench.answer(given=Outcome("done"))
    assert bench.state.status == "succeeded"
