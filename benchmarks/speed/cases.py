"""The cases. Each takes one route's raw figures, every run in a fresh process and an empty folder."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock

from benchmarks.speed import environments, graphs
from benchmarks.speed.environments import Failed
from benchmarks.speed.routes.measuring import WARM_UP, Figures, Job
from benchmarks.speed.standin import StandIn

ROUTES = ("chargehand", "langgraph", "pydantic-ai", "openai-agents")
FORMS = ("plan", "for_each")
CONCURRENCY = 50
DEFAULT_CONCURRENCY = 8
SCARCE_SLOTS = 4
KILL_POINTS = (0.3, 0.6, 0.95)
PATIENCE = 1800
# A bare `import langgraph` loads nothing, so each peer imports the first names that its users need.
IMPORTS = {
    "chargehand": ("import chargehand", "from chargehand import Supervisor, Worker"),
    "langgraph": ("from langgraph.graph import StateGraph",),
    "pydantic-ai": ("from pydantic_ai import Agent",),
    "openai-agents": ("from agents import Agent, Runner",),
}


@dataclass(frozen=True)
class Sizes:
    calls: int = 1000
    cpu_delay: float = 0.05
    flight_delay: float = 1.0
    noops: int = 10_000
    graph_seconds: float = 10.0


QUICK = Sizes(calls=60, flight_delay=0.2, noops=100, graph_seconds=0.5)


@dataclass(frozen=True)
class Bench:
    server: StandIn
    scratch: Path
    """Where journals and checkpoints go. A folder in memory would flatter them."""
    sizes: Sizes
    repeats: int | None = None
    workloads: dict[str, list[graphs.Node]] = field(default_factory=dict)
    parallel: int = 1

    def process(self, command: Sequence[str | Path], folder: str | Path, given: str = "", status: int = 0) -> str:
        variables = environments.variables() | {"OPENAI_BASE_URL": self.server.url}
        try:
            done = subprocess.run(
                command, input=given, cwd=folder, env=variables, capture_output=True, text=True, timeout=PATIENCE
            )
        except subprocess.TimeoutExpired:
            raise Failed(f"It had not ended after {PATIENCE} s.") from None
        if done.returncode != status:
            raise Failed(f"It exited with {done.returncode}, not {status}:\n{done.stderr[-2000:]}")
        return done.stdout

    def run_in(self, folder: str, route: str, job: Job) -> Figures:
        command = [environments.python(route), "-m", f"benchmarks.speed.routes.with_{route.replace('-', '_')}"]
        printed = self.process(command, folder, json.dumps(job), -signal.SIGKILL if job.get("kill_at") else 0)
        return dict(json.loads(printed.splitlines()[-1]))

    def run(self, route: str, job: Job) -> Figures:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            return self.run_in(folder, route, job)

    def repeat(self, take: Callable[..., Figures], *arguments: object, times: int = 3) -> list[Figures]:
        return [take(*arguments) for _ in range(self.repeats or times)]


def served(bench: Bench, route: str, job: Job, delay: float) -> Figures:
    bench.server.get(f"/reset/{delay}")
    figures = bench.run(route, job) | bench.server.get("/counts")
    if figures["requests"] != job["tasks"] + WARM_UP:
        raise Failed(f"The server got {figures['requests']} requests for {job['tasks'] + WARM_UP} tasks.")
    if figures["peak"] > job["concurrency"]:
        raise Failed(f"{figures['peak']} calls were in flight, with a limit of {job['concurrency']}.")
    return figures


def cpu(bench: Bench, route: str) -> Figures:
    job = {"kind": "calls", "tasks": bench.sizes.calls, "concurrency": CONCURRENCY, "fixed": False}
    return {"runs": bench.repeat(served, bench, route, job, bench.sizes.cpu_delay)}


def flight(bench: Bench, route: str) -> Figures:
    job = {"kind": "calls", "tasks": bench.sizes.calls, "concurrency": bench.sizes.calls, "fixed": True}
    return {"runs": bench.repeat(served, bench, route, job, bench.sizes.flight_delay)}


def noop(bench: Bench, route: str) -> Figures:
    job = {"kind": "noops", "tasks": bench.sizes.noops}
    return {
        str(concurrency): {
            form: bench.repeat(bench.run, route, job | {"form": form, "concurrency": concurrency})
            for form in (FORMS if route == "chargehand" else ("Send",))
        }
        for concurrency in (CONCURRENCY, DEFAULT_CONCURRENCY)
    }


def imports(bench: Bench, route: str) -> Figures:
    python = environments.python(route)
    commands: dict[str, list[str | Path]] = {line: [python, "-c", line] for line in IMPORTS[route]}
    if route == "chargehand":
        script = python.with_name("chargehand")
        commands["chargehand --help"] = [script, "--help"] if script.exists() else [python, "-m", route, "--help"]

    def timed(command: list[str | Path]) -> Figures:
        started = time.perf_counter()
        bench.process(command, bench.scratch)
        return {"seconds": time.perf_counter() - started}

    for command in commands.values():
        timed(command)  # Compiles the bytecode, and fills the file cache.
    return {label: bench.repeat(timed, command, times=9) for label, command in commands.items()}


def makespan(bench: Bench, route: str) -> Figures:
    turn, seconds = Lock(), bench.sizes.graph_seconds

    def one(name: str, slots: int | None) -> Figures:
        graph = graphs.scaled(bench.workloads[name], slots, seconds)
        if bench.parallel > 1:
            # A process is busiest as it starts, so the starts are kept apart.
            with turn:
                time.sleep(seconds / bench.parallel)
        try:
            figures = bench.run(route, {"kind": "graph", "graph": graph, "concurrency": slots or len(graph)})
        except Failed as error:
            raise Failed(f"{name}: {error}") from None
        ratio = figures["seconds"] / graphs.ideal(graph, slots)
        print(f"  {ratio:.4f} {name}, {len(graph)} tasks, {slots or 'enough'} slots", file=sys.stderr)
        return figures | {"name": name, "tasks": len(graph), "ratio": ratio}

    with ThreadPoolExecutor(bench.parallel) as pool:
        return {
            str(slots or "enough"): list(pool.map(one, bench.workloads, [slots] * len(bench.workloads)))
            for slots in (None, SCARCE_SLOTS)
        }


def resumes(bench: Bench, route: str, job: Job) -> Figures:
    """One run, killed at each point in turn. The times are from just before the resuming process is started."""
    marks = [round(job["tasks"] * point) for point in KILL_POINTS]
    intervals = [later - earlier for earlier, later in zip([0, *marks], marks, strict=False)]
    after_kills = []
    with tempfile.TemporaryDirectory(dir=bench.scratch) as folder:
        ran = bench.run_in(folder, route, job | {"kill_at": intervals[0]})["ran"]
        for point, interval in zip(KILL_POINTS, [*intervals[1:], None], strict=True):
            started = time.time()
            seen = bench.run_in(folder, route, job | {"kind": "resume", "kill_at": interval})
            ran += seen["ran"]
            after_kills.append({"at": point, "seconds": seen["first_task_at"] - started, "peak_mb": seen["peak_mb"]})
        started = time.time()
        seen = bench.run_in(folder, route, job | {"kind": "resume"})
    if seen["ran"] or not 0 <= ran - job["tasks"] <= len(KILL_POINTS) * job["concurrency"]:
        raise Failed(f"The worker ran {ran} times for {job['tasks']} tasks, and {seen['ran']} after the run's end.")
    return {"killed": after_kills, "ended": {"seconds": seen["returned_at"] - started, "peak_mb": seen["peak_mb"]}}


def scale(bench: Bench, route: str) -> Figures:
    figures = {}
    for form in FORMS:
        small = {"kind": "noops", "form": form, "concurrency": CONCURRENCY, "tasks": bench.sizes.noops}
        large = small | {"tasks": 10 * bench.sizes.noops}
        runs = {"small": bench.repeat(bench.run, route, small), "large": bench.repeat(bench.run, route, large)}
        figures[form] = runs | resumes(bench, route, large)
    return figures


CASES: dict[str, tuple[Callable[[Bench, str], Figures], tuple[str, ...]]] = {
    "cpu": (cpu, ROUTES),
    "noop": (noop, ("chargehand", "langgraph")),
    "flight": (flight, ROUTES),
    "import": (imports, ROUTES),
    "makespan": (makespan, ("chargehand",)),
    "scale": (scale, ("chargehand",)),
}
