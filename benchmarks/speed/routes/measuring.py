"""What every route does alike: the job, the prompts, the clocks and the check of the outputs."""

import json
import resource
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

INSTRUCTIONS = "Answer in one word."
MODEL = "stand-in"
WARM_UP = 2
"""Tasks run before the clocks start, so that what a route imports on first use is not counted against it."""

Job = dict[str, Any]
Figures = dict[str, Any]


def read_job() -> Job:
    return dict(json.load(sys.stdin))


def report(figures: Figures) -> None:
    print(json.dumps(figures | {"peak_mb": peak_mb()}), flush=True)


def prompt(number: int) -> str:
    return f"Label item-{number}."


def peak_mb() -> float:
    # On Linux, `ru_maxrss` starts from the parent's peak.
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@contextmanager
def clocks() -> Iterator[Figures]:
    figures: Figures = {}
    modules, used, started = len(sys.modules), cpu_seconds(), time.perf_counter()
    yield figures
    figures["seconds"] = time.perf_counter() - started
    figures["cpu_seconds"] = cpu_seconds() - used
    figures["modules_imported"] = len(sys.modules) - modules


def check(job: Job, outputs: list[Any]) -> None:
    numbers = range(job["tasks"])
    expected = [f"answer-{number}" for number in numbers] if job["kind"] == "calls" else list(numbers)
    if outputs != expected:
        right = sum(got == wanted for got, wanted in zip(outputs, expected, strict=False))
        sys.exit(f"Of {len(outputs)} outputs for {len(expected)} tasks, {right} are right. They begin {outputs[:3]}.")


async def measure(job: Job, run: Callable[[int], Awaitable[list[Any]]]) -> None:
    """`run` does that many tasks, and returns their outputs in order."""
    await run(WARM_UP)
    with clocks() as figures:
        outputs = await run(job["tasks"])
    check(job, outputs)
    report(figures)
