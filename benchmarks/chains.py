"""Times two independent chains (2.0, 0.1, 0.1 s and 0.1, 0.1, 2.0 s) against their critical path of 2.2 s."""

import asyncio
import statistics
import tempfile
import time

from chargehand import Supervisor, worker

CHAINS = {"a": (2.0, 0.1, 0.1), "b": (0.1, 0.1, 2.0)}
RUNS = 5


@worker
def blocking(task):
    """Sleeps in a pool process."""
    time.sleep(task.inputs["seconds"])


@worker
async def awaiting(task):
    """Sleeps on the event loop."""
    await asyncio.sleep(task.inputs["seconds"])


def makespan(sleeper) -> float:
    """From the commit that starts the run to the one that ends it, with the journal on disk."""
    plan = [
        {
            "id": f"{chain}{index}",
            "worker": sleeper.name,
            "objective": "Sleep",
            "inputs": {"seconds": seconds},
            "after": [f"{chain}{index - 1}"] if index else [],
        }
        for chain, steps in CHAINS.items()
        for index, seconds in enumerate(steps)
    ]
    times = {}
    with tempfile.TemporaryDirectory() as store:
        team = Supervisor("chains", workers=[sleeper])
        result = team.run(
            "Sleep", plan=plan, store=store, watch=lambda each: times.update({each.kind: time.monotonic()})
        )
    assert result.status == "succeeded"
    return times["run.ended"] - times["run.started"]


if __name__ == "__main__":
    path = max(map(sum, CHAINS.values()))
    for sleeper in (blocking, awaiting):
        ratios = [makespan(sleeper) / path for _ in range(RUNS)]
        print(f"{sleeper.name}: median {statistics.median(ratios):.3f}x, worst {max(ratios):.3f}x of {path:g} s")
