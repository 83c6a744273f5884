"""Compares four processes with one, on tasks that wait 5 s, with four slots a process."""

import time

from benchmarks.cluster import loads
from benchmarks.cluster.fleet import Fleet, servers

OPTIONS = {"rounds": 8}
SLOTS = 4
TARGET = 3.6


def measure(rounds: int) -> list[str]:
    rates = {}
    with servers() as shared, Fleet("benchmarks.cluster.loads:team", *shared) as fleet:
        for processes in (1, 4):
            fleet.start(processes - len(fleet.alive), slots=SLOTS)
            tasks, began = rounds * SLOTS * processes, time.monotonic()
            plan = loads.fan_out("wait", tasks, inputs={"seconds": loads.WAIT_SECONDS})
            result = fleet.run(f"on-{processes}", plan=plan)
            if result.status != "succeeded":
                return [f"the run on {processes} ended as {result.status}: {result.error}"]
            seconds = time.monotonic() - began
            rates[processes] = tasks / seconds
            print(f"on {processes}: {tasks} tasks in {seconds:.1f} s, {rates[processes]:.3f} a second", flush=True)
    ratio = rates[4] / rates[1]
    print(f"four against one: {ratio:.2f} times")
    return [] if ratio >= TARGET else [f"that is under {TARGET} times"]
