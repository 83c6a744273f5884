"""The speed benchmark's own logic. No peer is installed, and no time is held against a target."""

import json
from dataclasses import asdict, replace
from http.client import HTTPConnection

import pytest

from benchmarks.speed import cases, graphs, standin, table
from benchmarks.speed.environments import Failed
from benchmarks.speed.routes.measuring import WARM_UP, check


def graph(**tasks):
    return [{"id": id, "seconds": seconds, "after": list(after)} for id, (seconds, after) in tasks.items()]


DIAMOND = graph(d=(1, "bc"), b=(2, "a"), c=(5, "a"), a=(1, ""))
# On two slots, taking these in their order, or the longest task first, needs 8.
CHAIN_LAST = graph(a=(3, ""), b=(3, ""), c=(1, ""), d=(4, "c"))
# Longest first needs 7 on two slots, where the best schedule needs 6.
NOT_OPTIMAL = graph(a=(3, ""), b=(3, ""), c=(2, ""), d=(2, ""), e=(2, ""))
# When a and b end together, both slots go to what b frees, and none to c.
TOGETHER = graph(a=(1, ""), b=(1, ""), c=(1, "a"), d=(2, "ab"), e=(2, "ab"), f=(0, "de"))


@pytest.mark.parametrize(
    ("tasks", "path", "by_slots"),
    [
        (DIAMOND, 7, {1: 9, 2: 7}),
        (CHAIN_LAST, 5, {1: 11, 2: 6, 3: 5}),
        (NOT_OPTIMAL, 3, {2: 7, 5: 3}),
        (TOGETHER, 3, {2: 4, 3: 3}),
    ],
)
def test_ideal_times(tasks, path, by_slots):
    assert graphs.critical_path(tasks) == path
    assert {slots: graphs.list_schedule(tasks, slots) for slots in by_slots} == by_slots
    assert graphs.critical_path(graphs.scaled(tasks, None, 10)) == pytest.approx(10)
    assert graphs.list_schedule(graphs.scaled(tasks, 2, 10), 2) == pytest.approx(10)


@pytest.fixture
def bench(tmp_path):
    with standin.started() as server:
        yield cases.Bench(server, tmp_path, replace(cases.QUICK, calls=6), repeats=1)


def test_chargehand_makes_its_calls_to_the_stand_in(bench):
    [run] = cases.flight(bench, "chargehand")["runs"]
    assert run["requests"] == 6 + WARM_UP
    assert WARM_UP <= run["peak"] <= 6
    assert run["seconds"] >= bench.sizes.flight_delay


def test_the_stand_in_answers_a_plain_request(bench):
    connection = HTTPConnection("127.0.0.1", bench.server.port)
    connection.request("POST", "/v1/chat/completions", json.dumps({"messages": [{"content": "Label item-12."}]}))
    reply = json.load(connection.getresponse())
    connection.close()
    assert reply["choices"][0]["message"]["content"] == "answer-12"
    assert reply["usage"]["total_tokens"] == 44
    assert bench.server.get("/counts").items() >= {"requests": 1, "streamed": 0, "peak": 1}.items()


def test_a_route_that_skips_its_calls_or_mixes_its_outputs_gets_no_figure(bench):
    with pytest.raises(Failed, match="got 0 requests"):
        cases.served(bench, "chargehand", {"kind": "noops", "form": "for_each", "tasks": 3, "concurrency": 3}, 0)
    with pytest.raises(SystemExit, match="1 are right"):
        check({"kind": "calls", "tasks": 3}, ["answer-0", "answer-2", "answer-1"])


@pytest.mark.parametrize(("ours", "row"), [(2.0, "0.500"), (2.1, "0.525")])
def test_a_target_is_held_against_the_best_peer(ours, row):
    times = {"chargehand": [9, ours, 1], "langgraph": [5], "openai-agents": [4]}
    runs = {route: {"figures": {"runs": [{"seconds": each} for each in all]}} for route, all in times.items()}
    [(_, _, against, ratio, _, outcome)] = table.peer_rows({"sizes": asdict(cases.Sizes()), "cases": {"flight": runs}})
    assert (against, ratio[:-1]) == ("4 s, OpenAI Agents SDK", row)
    assert outcome == ("met" if ours <= 2 else "**missed**")
