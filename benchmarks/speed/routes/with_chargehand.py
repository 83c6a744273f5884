"""chargehand, through its public API, with its journal in the working folder at its defaults."""

import asyncio
import os
import signal
import sys
import time
from typing import Any

from benchmarks.speed.routes.measuring import (
    INSTRUCTIONS,
    MODEL,
    WARM_UP,
    Figures,
    Job,
    check,
    clocks,
    prompt,
    read_job,
    report,
)
from chargehand import Budget, Result, Supervisor, Task, Worker, worker

GOAL = "Do every task"
RUN = "measured"


def outputs(result: Result[Any]) -> list[Any]:
    if result.status != "succeeded":
        cause = result.error or next((task.error for task in result.tasks if task.error), result.waiting)
        sys.exit(f"The run is {result.status}: {cause}")
    by_id = result.output or {}
    return by_id["each"] if "each" in by_id else [by_id[f"t{number}"] for number in range(len(by_id))]


def calls(job: Job) -> Figures:
    labeller = Worker("labeller", "Labels an item.", instructions=INSTRUCTIONS, model=f"openai:{MODEL}")
    fixed = {"adaptive": False, "warm_up": False} if job["fixed"] else {}
    team = Supervisor("speed", workers=[labeller], supervise=False, concurrency=job["concurrency"], **fixed)
    plan = [{"id": f"t{number}", "worker": "labeller", "objective": prompt(number)} for number in range(job["tasks"])]
    budget = Budget(tokens=10**12)
    outputs(team.run(GOAL, plan=plan[:WARM_UP], budget=budget))
    with clocks() as figures:
        result = team.run(GOAL, plan=plan, budget=budget)
    check(job, outputs(result))
    return figures


def noop_plan(form: str, tasks: int) -> list[dict[str, Any]]:
    if form == "plan":
        return [{"id": f"t{n}", "worker": "noop", "objective": "Echo", "inputs": {"n": n}} for n in range(tasks)]
    return [
        {"id": "numbers", "worker": "count", "objective": "Count", "inputs": {"to": tasks}},
        {"id": "each", "worker": "noop", "objective": "Echo", "for_each": "numbers"},
    ]


def noop_team(job: Job, seen: Figures) -> Supervisor:
    """Notes in `seen` how many tasks ran and when the first did. It dies in task number `kill_at`, if there is one."""
    kill_at, written = job.get("kill_at"), job["form"] == "plan"
    seen.update(ran=0, first_task_at=None)

    @worker
    async def count(task: Task) -> list[int]:
        """Lists the numbers."""
        return list(range(task.inputs["to"]))

    @worker
    async def noop(task: Task) -> int:
        """Returns its number."""
        seen["ran"] += 1
        if seen["ran"] == 1:
            seen["first_task_at"] = time.time()
        if seen["ran"] == kill_at:
            report(seen)
            os.kill(os.getpid(), signal.SIGKILL)
        return int(task.inputs["n"] if written else task.item)

    return Supervisor("speed", workers=[count, noop], supervise=False, concurrency=job["concurrency"])


def noops(job: Job) -> Figures:
    seen: Figures = {}
    outputs(noop_team(job | {"kill_at": None}, {}).run(GOAL, plan=noop_plan(job["form"], WARM_UP)))
    team, plan = noop_team(job, seen), noop_plan(job["form"], job["tasks"])
    with clocks() as figures:
        result = team.run(GOAL, id=RUN, plan=plan)
    check(job, outputs(result))
    if seen["ran"] != job["tasks"]:
        sys.exit(f"The worker ran {seen['ran']} times for {job['tasks']} tasks.")
    return figures


def resume(job: Job) -> Figures:
    seen: Figures = {}
    result = noop_team(job, seen).resume(RUN)
    seen["returned_at"] = time.time()
    check(job, outputs(result))
    return seen


def graph(job: Job) -> Figures:
    """There is no warm-up here: the time is that of a process's first `run`, whole."""
    spans: dict[str, tuple[float, float]] = {}

    @worker
    async def sleep(task: Task) -> None:
        """Sleeps."""
        started = time.monotonic()
        await asyncio.sleep(task.inputs["seconds"])
        spans[task.id] = started, time.monotonic()

    plan = [
        {"id": node["id"], "worker": "sleep", "objective": "Sleep", "after": node["after"]}
        | {"inputs": {"seconds": node["seconds"]}, "estimate": node["seconds"]}
        for node in job["graph"]
    ]
    team = Supervisor("speed", workers=[sleep], supervise=False, concurrency=job["concurrency"])
    began = time.monotonic()
    with clocks() as figures:
        result = team.run(GOAL, plan=plan)
    if result.status != "succeeded" or len(spans) != len(plan):
        sys.exit(f"The run is {result.status}, and {len(spans)} of {len(plan)} tasks ran.")
    if any(spans[id][1] > spans[node["id"]][0] for node in job["graph"] for id in node["after"]):
        sys.exit("A task started before one that it waits for had ended.")
    running = 0
    for _, change in sorted(edge for start, end in spans.values() for edge in ((start, 1), (end, -1))):
        if (running := running + change) > job["concurrency"]:
            sys.exit(f"More than {job['concurrency']} tasks ran at once.")
    starts, ends = zip(*spans.values(), strict=True)
    # The event loop's timers fire late, and that counts against the run like any other overhead.
    figures["mean_oversleep"] = (sum(ends) - sum(starts) - sum(node["seconds"] for node in job["graph"])) / len(plan)
    return figures | {
        "before_first_task": min(starts) - began,
        "after_last_task": began + figures["seconds"] - max(ends),
    }


if __name__ == "__main__":
    given = read_job()
    report({"calls": calls, "noops": noops, "resume": resume, "graph": graph}[given["kind"]](given))
