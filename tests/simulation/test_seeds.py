"""A few hundred seeds keep every promise, and between them reach every kind of event."""

from collections import Counter

import pytest

from chargehand.contracts import events as e
from tests.simulation.run import simulate

RARE = [(5369, False), (7818, True)]
"""Another run undoes the very effect that a rollback has come to."""
SEEDS = [*((seed, False) for seed in range(300)), *((seed, True) for seed in range(100)), *RARE]
FLOWS = [*((seed, False) for seed in range(80)), *((seed, True) for seed in range(20))]
"""These are played again with branches and loops in their plans."""
TURNS = [*((seed, False) for seed in range(60)), *((seed, True) for seed in range(20))]
"""These are played again as turns of a conversation."""
TOOLSMITH = [*((seed, False) for seed in range(40)), *((seed, True) for seed in range(10))]
"""These are played again with tools that models make, and that call their other tools."""
WORKSPACES = [*((seed, False) for seed in range(80)), *((seed, True) for seed in range(20))]
"""These are played again with changes to files, which may conflict or fail their check."""
RARE_CHECKS = [1889, 11246, 11600, 12065, 12101, 17148, 17837, 6013, 18812]
"""These reach branches, of the simulator's own checks or of the core, that the other seeds miss."""


@pytest.mark.timeout(600)
def test_every_seed_keeps_the_promises_and_every_event_is_reached():
    reached = Counter()
    kinds = {"": SEEDS, "flows": FLOWS, "turn": TURNS, "toolsmith": TOOLSMITH, "workspace": WORKSPACES}
    for kind, seed, remote in ((kind, *each) for kind, seeds in kinds.items() for each in seeds):
        try:
            reached += simulate(seed, remote=remote, thorough=True, **({kind: True} if kind else {}))
        except Exception as error:
            flags = " --remote" * remote + f" --{kind}" * bool(kind)
            error.add_note(f"Replay it with: python -m tests.simulation --seed {seed}{flags}")
            raise
    unreached = (e.Heartbeat, e.LoopBlocked)
    recorded = {kind.__struct_config__.tag for kind in e.ALL if kind not in unreached}
    varieties = {
        "task.attempt_failed escalate",
        "task.attempt_failed split",
        "task.started riding",
        "model.replied cached",
        "task.waiting deferred",
        "call.failed lost",
        "loop.round_ended again",
        "failure max_rounds",
        "failure condition",
        "failure check_failed",
        "takeover with calls in flight",
    }
    assert (recorded | varieties) - set(reached) == set()


@pytest.mark.parametrize("seed", RARE_CHECKS)
def test_the_rare_branches_of_the_checks_hold(seed):
    simulate(seed)


def test_a_seed_always_plays_the_same_way():
    first, second = [], []
    simulate(7, trace=first.append)
    simulate(7, trace=second.append)
    assert first == second
