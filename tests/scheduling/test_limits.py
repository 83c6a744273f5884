"""Limits on workers and providers, set by hand or found from how a real server answers."""

import asyncio
import threading
import time
from collections import Counter

from chargehand import Rate, Runs, Worker, worker
from chargehand.core.limits import adaptive
from chargehand.testing import ScriptedModel
from tests.servers import Reply
from tests.supervision.kit import agent, by_id, task, tasks, team


class Gauge:
    def __init__(self):
        self.now, self.peak = Counter(), Counter()

    async def hold(self, *names):
        self.now.update(names)
        self.peak |= self.now
        await asyncio.sleep(0.03)
        self.now.subtract(names)
        return "Done."

    def worker(self, name, **settings):
        async def work(task):
            return await self.hold(name, "all")

        return worker(work, name=name, **settings)


def test_a_full_worker_leaves_the_other_slots_to_others():
    gauge = Gauge()
    plan = [*tasks(6, "narrow"), *(task(f"u{number}", "wide") for number in range(6))]
    team(gauge.worker("narrow", concurrency=2), gauge.worker("wide"), concurrency=6).run("Go", plan=plan)
    assert (gauge.peak["narrow"], gauge.peak["all"]) == (2, 6)


def test_a_capability_is_shared_by_load_among_workers_of_any_kind():
    gauge, able = Gauge(), {"capabilities": ["sum"]}
    supervisor = team(
        gauge.worker("code", **able),
        agent(ScriptedModel(lambda request: gauge.hold("model")), **able),
        Worker("clerk", person=True, **able),
    )
    result = supervisor.run("Go", id="run", plan=tasks(3, "sum"))
    assert ([each.worker for each in result.tasks], len(result.waiting)) == (["code", "agent", "clerk"], 1)
    Runs().answer("run", value=4)
    done = supervisor.resume("run")
    assert (done.status, by_id(done)[result.waiting[0].task].output) == ("succeeded", 4)


def test_a_providers_limit_covers_all_its_models(serve):
    server, model = serve(lambda body: Reply("Done.", delay=0.05))
    supervisor = team(agent(model), agent("openai:other", name="other"), providers={"OpenAI": {"concurrency": 3}})
    assert (
        supervisor.run("Go", plan=[*tasks(5, "agent"), *(task(f"u{n}", "other") for n in range(5))]).status
        == "succeeded"
    )
    assert server.peak == 3


def test_a_providers_rate_spaces_its_calls():
    updates = []
    supervisor = team(agent(ScriptedModel(lambda request: "Done.")), providers={"scripted": {"rate": Rate(2, per=0.2)}})
    supervisor.run("Go", plan=tasks(6, "agent"), watch=updates.append)
    starts = [update.at for update in updates if update.kind == "model.called"]
    assert len(starts) == 6
    assert all(later - earlier > 0.199 for earlier, later in zip(starts, starts[2:], strict=False))


def paced(serve, respond, count, calm=0, **settings):
    """The limits that a run found, in order. It begins with `calm` calls, one after another."""
    plan = [task(f"c{number}", "agent", after=[f"c{number - 1}"][:number]) for number in range(calm)]
    plan += [each | {"after": [f"c{calm - 1}"][:calm]} for each in tasks(count, "agent")]
    server, model = serve(respond)
    updates = []
    result = team(agent(model), concurrency=32, **settings).run("Go", plan=plan, watch=updates.append)
    assert (result.status, {each.attempts for each in result.tasks}) == ("succeeded", {1})
    found = (update.message.split()[1] for update in updates if update.kind == "provider.paced")
    return server, [int(each) if each.isdigit() else None for each in found]


def refusing(most):
    room = threading.Semaphore(most)

    def respond(body):
        if not room.acquire(blocking=False):
            return Reply(status=429, headers={"retry-after-ms": "30"})
        time.sleep(0.04)
        room.release()
        return "Done."

    return respond


def test_it_settles_near_what_a_server_takes_without_a_429(serve):
    server, limits = paced(serve, refusing(6), 200)
    assert 5 <= limits[-1] <= 9
    assert len(server.requests) < 200 + 70


def test_nothing_is_paced_with_adaptive_off(serve):
    server, limits = paced(serve, refusing(6), 32, adaptive=False)
    assert (limits, len(server.requests) > 32) == ([], True)


def test_it_backs_off_from_a_server_that_queues_its_calls(serve, monkeypatch):
    monkeypatch.setattr(adaptive, "NOTICEABLE", 0.1)
    lock, free = threading.Lock(), [0.0]

    def respond(body):
        with lock:
            free[0] = max(free[0], time.monotonic()) + 0.02
            return Reply("Done.", delay=free[0] - time.monotonic())

    _, limits = paced(serve, respond, 130, calm=8)
    assert limits[0] == 16  # Whether the limit stays depends on timing, so test_adaptive.py has it on a virtual clock.


def test_a_slow_server_with_replies_of_very_different_lengths_is_left_alone(serve, monkeypatch):
    monkeypatch.setattr(adaptive, "NOTICEABLE", 0.1)
    lengths = iter([5, 280, 40] * 50)

    def respond(body):
        tokens = next(lengths)
        return Reply("Done.", usage=(50, tokens), delay=0.2 + tokens / 1000)

    server, limits = paced(serve, respond, 130)
    assert (limits, server.peak) == ([], 32)


def test_one_call_of_a_wide_fan_out_fills_the_providers_cache_first(serve):
    def calls_before_the_first_reply(**settings):
        _, model = serve(lambda body: Reply("Done.", delay=0.2))
        updates = []
        supervisor = team(agent(model, instructions="Mind the details. " * 400), **settings)
        supervisor.run("Go", plan=tasks(6, "agent"), watch=updates.append)
        kinds = [update.kind for update in updates]
        return kinds[: min(kinds.index(each) for each in ("model.progress", "model.replied") if each in kinds)].count(
            "model.called"
        )

    assert (calls_before_the_first_reply(), calls_before_the_first_reply(warm_up=False)) == (1, 6)
