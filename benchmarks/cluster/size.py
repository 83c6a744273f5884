"""Runs one very wide fan-out, and passes one very large result from a task to another."""

import time
from hashlib import sha256

from benchmarks.cluster import loads
from benchmarks.cluster.fleet import Fleet, servers, show
from benchmarks.cluster.histories import histories

OPTIONS = {"tasks": 20_000, "megabytes": 10}
LIMITS = {"events": 51_200, "size": 50 * 2**20, "largest_payload": 2 * 2**20, "most_pending": 2000}
"""Temporal's, for one workflow."""


def measure(tasks: int, megabytes: int) -> list[str]:
    size = megabytes * 2**20
    wide = [*loads.fan_out("double", tasks), loads.packet("last", "total", after=["each"])]
    # The two are in different pools, so the result has to leave its process.
    large = [
        loads.packet("produce", "produce", inputs={"bytes": size}),
        loads.packet("last", "consume", after=["produce"]),
    ]
    cases = {"wide": (wide, tasks * (tasks - 1)), "large": (large, sha256(loads.noise(size).encode()).hexdigest())}
    problems = []
    with servers() as shared, Fleet("benchmarks.cluster.loads:wide", *shared) as fleet:
        fleet.spawn(pool="far")
        fleet.start(2)
        for id, (plan, expected) in cases.items():
            began = time.monotonic()
            result = fleet.run(id, plan=plan)
            seconds, seen = time.monotonic() - began, histories(fleet.temporal, id)
            if (result.status, result.output) != ("succeeded", {"last": expected}):
                problems.append(f"run {id} ended as {result.status}, with {str(result.output)[:200]}: {result.error}")
            most = {name: max(getattr(each, name) for each in seen) for name in LIMITS}
            problems += [f"run {id} is past the limit on {name}" for name in LIMITS if most[name] >= LIMITS[name]]
            show(
                {
                    f"\n{id}": f"{len(result.tasks):,} tasks in {seconds:.1f} s",
                    "workflows": len(seen),
                    "longest history": f"{most['events']} events, {most['size']:,} bytes",
                    "largest payload": f"{most['largest_payload']} bytes",
                    "most pending activities in a workflow": most["most_pending"],
                }
            )
    return problems
