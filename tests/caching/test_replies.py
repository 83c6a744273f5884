"""With `cache`, a run takes earlier runs' replies to the same requests, and everything else happens for real."""

import asyncio
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal
from itertools import count
from pathlib import Path

import pytest

from chargehand import Budget, Runs, Supervisor, Worker, tool
from chargehand.models import Message, ModelError, ModelProfile, ModelReply, ToolCall, Usage, resolve
from chargehand.store import reply_cache
from chargehand.testing import ScriptedModel, call
from tests.agent import scripts
from tests.servers import ChatServer


def counting(text="reply {}"):
    numbers = count(1)
    return ScriptedModel(lambda request: text.format(next(numbers)))


def team_of(model, cache=True, **keywords):
    return Supervisor("team", workers=[Worker("a", "Does a.", model=model, backoff=0, **keywords)], cache=cache)


def run(team, *ids, **options):
    return team.run("goal", plan=[scripts.task(id) for id in ids or "t"], **options)


def cache_file():
    [path] = Path(os.environ["CHARGEHAND_STORE"], "cache").glob("replies*.sqlite")
    return path


def test_a_rerun_is_free_and_says_so():
    team = team_of(model := counting())
    first, second = run(team), run(team, id="second")
    assert first.output == second.output == {"t": "reply 1"}
    assert (len(model.requests), second.usage.tokens, second.usage.usd or 0) == (1, 0, 0)
    assert "cached_replies" not in first.to_dict()
    assert second.to_dict()["cached_replies"] == Runs().show("second").cached_replies == 1
    assert second.warnings == ()


@pytest.mark.parametrize(
    ("team", "own", "option", "calls"),
    [
        (None, None, None, 2),
        (None, None, True, 1),
        (True, None, False, 2),
        (None, True, None, 1),
        (True, False, None, 2),
        (None, True, False, 2),
        (None, False, True, 2),
    ],
)
def test_it_is_opt_in_and_inherited(team, own, option, calls):
    model = counting()
    supervisor = Supervisor("team", workers=[Worker("a", "Does a.", model=model, cache=own)], cache=team)
    for _ in range(2):
        run(supervisor, cache=option)
    assert len(model.requests) == calls


def test_the_budget_is_no_part_of_the_key_but_the_worker_is():
    model = counting()
    workers = [Worker(name, "Does.", model=model, instructions="Do.") for name in "ab"]
    model.profile = ModelProfile(provider="scripted", small=True)  # whose prompt doesn't name the worker
    team = Supervisor("team", workers=workers, cache=True)
    run(team)
    assert run(team, budget=Budget(tokens=2000)).cached_replies == 1
    assert team.run("goal", plan=[scripts.task("t", "b")]).cached_replies == 0
    assert model.requests[0].messages == model.requests[1].messages


def test_tools_run_again_and_a_new_result_is_a_new_request():
    stock, asked = [5, 5, 6], []

    @tool(effect="read")
    async def look() -> int:
        """Counts the stock."""
        asked.append(1)
        return stock.pop(0)

    def script(request):
        if (last := request.messages[-1]).role == "tool":
            return f"There are {last.content}"
        return ModelReply(Message("assistant", tool_calls=(ToolCall("", "look", "{}"),)), usage=Usage(1, 1))

    team = team_of(ScriptedModel(script), tools=[look])
    results = [run(team) for _ in range(3)]
    assert [each.cached_replies for each in results] == [0, 2, 1]
    assert ["5" in each.output["t"] for each in results] == [True, True, False]
    assert len(asked) == 3


def test_a_repair_is_replayed_whole():
    team = team_of(ScriptedModel(["no JSON", {"n": 1}]), output={"n": "integer"})
    run(team)
    again = run(team)
    assert (again.output, again.cached_replies) == ({"t": {"n": 1}}, 2)


def test_only_the_tasks_that_succeeded_are_kept():
    team = team_of(ScriptedModel({"do x": ["fine"], "do y": [{"cannot": "No."}, "now fine"]}))
    assert run(team, "x", "y").status == "partial"
    again = run(team, "x", "y")
    assert (again.output, again.cached_replies) == ({"x": "fine", "y": "now fine"}, 1)


def test_a_task_that_succeeds_after_a_resume_keeps_its_earlier_replies():
    @tool(approval=True)
    async def pay() -> str:
        """Pays."""
        return "paid"

    team = team_of(ScriptedModel([call("pay"), "done"]), tools=[pay], cache=None)
    for id, cached in (("first", 0), ("second", 2)):
        assert run(team, id=id, cache=True).status == "waiting"
        Runs().approve(id)
        result = team.resume(id)
        assert (result.status, result.cached_replies) == ("succeeded", cached)


def test_a_second_attempt_asks_the_model_and_its_reply_replaces_the_old():
    stock = ["five", "six"]

    @tool(effect="read")
    async def look() -> str:
        """Looks."""
        return stock.pop(0)

    # A server that rejects what its model wrote leads to a new attempt, whose feedback is the same each time.
    garbled = ModelError("bad_reply", "Garbled.")
    model = ScriptedModel([garbled, call("look"), "old", garbled, garbled, "new", garbled])
    team = team_of(model, tools=[look])
    assert run(team).output == {"t": "old"}
    second = run(team)
    assert (second.output, second.cached_replies, second.tasks[0].attempts) == ({"t": "new"}, 1, 3)
    assert run(team).output == {"t": "new"}


def test_a_task_is_never_given_the_same_entry_twice(tmp_path):
    async def takes():
        kept = reply_cache.ReplyStore(tmp_path)
        kept.hold("earlier", "t", "key", b"reply")
        before = await kept.take("now", "t", "key")
        kept.settle("earlier", "t", "succeeded")
        got = [await kept.take(*who, "key") for who in (("now", "t"), ("now", "t"), ("now", "u"), ("earlier", "u"))]
        await kept.close()
        return [before, *got]

    assert asyncio.run(takes()) == [None, b"reply", None, b"reply", None]


def test_a_reply_that_now_fails_its_task_is_dropped():
    banned = []

    async def guard(subject):
        if banned and "reply 1" in repr(subject):
            raise ValueError("banned")

    team = team_of(counting(), guardrails={"output": [guard]})
    run(team)
    banned.append(True)
    assert run(team).status == "failed"
    assert run(team).output == {"t": "reply 2"}


def test_fork_asks_anew():
    team = team_of(counting())
    run(team)
    run(team, id="cached")
    forked = team.resume(Runs().fork("cached", "t"))
    assert forked.output == run(team).output == {"t": "reply 2"}


def test_retry_asks_anew():
    team = team_of(ScriptedModel([{"cannot": "No."}, "another run's", "its own"]))
    run(team, id="failed")
    run(team)
    Runs().retry("failed")
    assert team.resume("failed").output == {"t": "its own"}


def test_the_supervisor_and_the_verifier_are_cached_too():
    tasks = [scripts.task(id, id, done_criteria="It is done") for id in "ab"]
    script = {scripts.PLAN: scripts.plan(*tasks), "You check": {"done": "yes"}, scripts.ANSWER: "Both.", "": "Done."}
    team, model = scripts.team(script, verifier=True, cache=True)
    team.run("Do both")
    again = team.run("Do both")
    assert (again.output, again.cached_replies, len(model.requests)) == ("Both.", 6, 6)


def test_a_reply_that_was_cut_off_is_not_replayed_once_there_is_room():
    model = ScriptedModel(lambda request: "brief" if "briefer" in request.messages[1].content else "long " * 100)
    plain = team_of(model)
    model.profile = ModelProfile(provider="scripted", max_output_tokens=20)
    assert run(plain).output == {"t": "brief"}
    assert run(plain).cached_replies == 2
    model.profile = ModelProfile(provider="scripted", max_output_tokens=1000)
    assert run(plain).output["t"].startswith("long")


class Tuned:
    name, profile = "tuned", ModelProfile(provider="tuned")

    def __init__(self, temperature):
        self._temperature, self.calls = temperature, 0

    async def open(self): ...
    async def close(self): ...

    async def complete(self, request, progress):
        self.calls += 1
        return ModelReply(Message("assistant", f"at {self._temperature}"), usage=Usage(1, 1))


def test_models_of_one_name_are_told_apart():
    cold = Tuned(0)
    models = [cold, Tuned(1), cold, Tuned(1), ScriptedModel(["x"]), ScriptedModel(["y"])]
    models += [resolve(ScriptedModel([each]), timeout=5) for each in "vw"]
    results = [run(team_of(model)) for model in models]
    assert [each.output["t"] for each in results] == ["at 0", "at 1", "at 0", "at 1", *"xyvw"]
    assert [each.cached_replies for each in results] == [0, 0, 1, 1, 0, 0, 0, 0]


def test_servers_behind_one_name_are_told_apart(monkeypatch):
    with ChatServer(lambda body: "one") as one, ChatServer(lambda body: "two") as two:
        for server, said in ((one, "one"), (two, "two"), (one, "one")):
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            assert run(team_of("openai:stand-in")).output == {"t": said}
        assert len(one.requests) == 1


def test_secrets_stay_out_and_prune_clears_it(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter2-hunter2")
    team = team_of(counting("It is hunter2-hunter2, {}"))
    run(team, id="first")
    assert b"It is [redacted], 1" in cache_file().read_bytes()
    assert b"hunter2" not in cache_file().read_bytes() and not cache_file().stat().st_mode & 0o077
    assert run(team).output == {"t": "It is hunter2-hunter2, 1"}
    Runs().prune(["first"])
    assert run(team).output == {"t": "It is hunter2-hunter2, 2"}


def test_the_least_recently_used_go_first(monkeypatch):
    monkeypatch.setattr(reply_cache, "MOST_BYTES", 400_000)
    team = team_of(ScriptedModel(lambda request: "x" * 20_000, max_output_tokens=9000))
    for ids in (["used", "unused"], [f"a{n}" for n in range(12)], ["used"], [f"b{n}" for n in range(12)]):
        run(team, *ids)
    assert (run(team, "used").cached_replies, run(team, "unused").cached_replies) == (1, 0)
    assert cache_file().stat().st_size < 450_000


def test_runs_side_by_side_share_it():
    team = team_of(counting())
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda run_: run(team, *(f"{run_}{n}" for n in range(5))), "wxyz"))
    assert [each.warnings for each in results] == [()] * 4
    assert run(team, *(f"{run_}{n}" for run_ in "wxyz" for n in range(5))).cached_replies == 20


def test_a_damaged_file_is_one_warning_and_is_replaced():
    team = team_of(counting())
    run(team, "x", "y")
    cache_file().write_bytes(b"not a database" * 1000)
    damaged = run(team, "x", "y")
    assert (damaged.status, damaged.cached_replies, len(damaged.warnings)) == ("succeeded", 0, 1)
    assert run(team, "x", "y").warnings == ()
    assert run(team, "x", "y").cached_replies == 2


def test_an_altered_reply_is_a_miss():
    team = team_of(counting())
    run(team)
    cache_file().write_bytes(cache_file().read_bytes().replace(b"reply 1", b"reply 9"))
    assert run(team).output == {"t": "reply 2"}


def test_a_locked_file_is_one_warning_and_is_kept(monkeypatch):
    monkeypatch.setattr(reply_cache, "BUSY_SECONDS", 0.05)
    team = team_of(counting())
    run(team, "x", "y")
    with closing(sqlite3.connect(cache_file())) as other:
        other.execute("BEGIN IMMEDIATE")
        locked = run(team, "x", "y")
    [warning] = locked.warnings
    assert (locked.status, "locked" in warning) == ("succeeded", True)
    assert run(team, "x", "y").cached_replies == 2


def test_a_folder_that_cannot_be_made_is_one_warning(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store" / "cache").touch()
    result = run(team_of(counting()), "x", "y")
    assert (result.status, len(result.warnings)) == ("succeeded", 1)


@pytest.mark.parametrize(
    "setting", [lambda n: {n}, bytes, Decimal, lambda n: {"body": {"a": {"b": {"c": [{"temperature": n}]}}}}]
)
def test_models_that_differ_in_any_plain_data_share_no_replies(setting):
    class Tuned:
        name, profile = "tuned", ModelProfile(provider="tuned")

        def __init__(self, setting):
            self.setting = setting

        async def open(self): ...
        async def close(self): ...

        async def complete(self, request, progress):
            return ModelReply(Message("assistant", "ok"), usage=Usage(1, 1))

    assert [run(team_of(Tuned(setting(n)))).cached_replies for n in (1, 2, 1)] == [0, 0, 1]


def test_addresses_that_differ_only_in_their_query_share_no_replies(monkeypatch):
    found = []
    with ChatServer(lambda body: "ok") as server:
        for route in ("small", "large", "small"):
            monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}?route={route}")
            found.append(run(team_of("openai:stand-in")).cached_replies)
    assert found == [0, 0, 1]
