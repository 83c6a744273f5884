"""How many calls go to a provider at a time, against servers that behave in several ways, on a virtual clock."""

import heapq
from random import Random
from typing import NamedTuple

import pytest

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.contracts.messages import Usage
from chargehand.contracts.plans import Outcome
from tests.core.bench import FILES, Bench, model, task, team

SLOTS = 32


class Played(NamedTuple):
    limits: list
    """The limit at each reply."""
    refused: int


def play(serve, items=400, *, counted=True, **settings):
    """`serve` takes a call's item and the load with it, and gives its seconds and tokens, or None for a 429."""
    bench = Bench(team(task("a", spread=FILES), concurrency=SLOTS), settings=settings, w=model())
    bench.expand("a", items)
    due, limits, taken, refused = [], [], 0, 0
    while not bench.state.ended:
        if taken < len(bench.calls):
            call, taken = bench.calls[taken], taken + 1
            if isinstance(call, c.BuildPrompt):
                bench.brief(call.job.task)
            elif isinstance(call, c.CallModel):
                load = 1 + sum(isinstance(each[2], e.ModelReplied) for each in due)
                seconds, event = ending(call, serve(int(call.job.task[2:-1]), load), counted)
                heapq.heappush(due, (bench.now + seconds, call.call, event))
                refused += isinstance(event, e.CallFailed)
        elif due and due[0][0] <= bench.core.wake_at:
            at, _, event = heapq.heappop(due)
            bench.send(event, after=at - bench.now)
            limits.append(bench.state.provider_limits.get("p"))
        else:
            bench.send(after=bench.core.wake_at - bench.now)
    assert bench.state.status == "succeeded"
    return Played(limits, refused)


def ending(call, served, counted):
    if served is None:
        return 0.05, e.CallFailed(call.job.task, call.call, Failure("rate_limit", "429"))
    seconds, tokens = served
    usage = Usage(100, tokens) if counted else None
    return seconds, e.ModelReplied(
        call.job.task, call.call, (c.TranscriptEntry("r"),), 4 * tokens, usage, outcome=Outcome("r")
    )


@pytest.mark.parametrize("most", [1, 3, 20])
def test_it_settles_at_what_a_server_takes(most):
    dice = Random(0)
    played = play(lambda item, load: None if load > most else (dice.uniform(1.6, 2.4), 50))
    assert all(0.9 * most <= limit <= most + 2 for limit in played.limits[200:])
    assert played.refused < 2 * SLOTS + 25


def test_it_backs_off_from_a_server_that_slows_with_load():
    limits = play(lambda item, load: (2 * max(1, load / 6), 50)).limits[250:]
    assert None not in limits
    assert 6 <= min(limits) <= max(limits) <= 20


def jittery(dice):
    return lambda item, load: (3 * dice.lognormvariate(0, 0.7), 50)


def uneven(dice):
    return lambda item, load: (2 + (tokens := dice.choice((5, 50, 500, 2000))) / 50, tokens)


SOUND = {
    "slow": lambda dice: lambda item, load: (20, 50),
    "jittery": jittery,
    "uneven": uneven,
    "long, then short": lambda dice: lambda item, load: (22, 2000) if item < 150 else (2, 5),
    "short, then long": lambda dice: lambda item, load: (2, 5) if item < 150 else (22, 2000),
    "too quick to matter": lambda dice: lambda item, load: (load / 50, 50),
}


@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize("server", SOUND)
def test_a_server_that_load_does_not_slow_is_left_alone(server, counted):
    assert set(play(SOUND[server](Random(0)), counted=counted).limits) == {None}


def test_a_limit_that_does_not_help_is_lifted():
    limits = play(lambda item, load: (2 if item < 100 else 8, 50)).limits
    assert (set(limits), limits[-100:]) == ({None, SLOTS // 2}, [None] * 100)


def test_a_limit_is_not_kept_for_a_server_that_has_become_slower_anyway():
    limits = play(
        lambda item, load: None if 100 < item < 130 and load > 4 else (2 if item < 100 else 5, 50), 800
    ).limits
    assert (min(filter(None, limits)) <= 4, limits[-1]) == (True, None)


def test_nothing_adapts_when_it_is_off():
    assert set(play(lambda item, load: None if load > 20 else (2, 50), 100, adaptive=False).limits) == {None}
