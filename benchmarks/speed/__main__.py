"""Measures chargehand against its speed targets, and against LangGraph, Pydantic AI and the OpenAI Agents SDK.

    python -m benchmarks.speed --graphs wfinstances.jsonl

cpu       process CPU for each of 1,000 one-call tasks, 50 in flight, on a server that takes 50 ms
noop      10,000 async function tasks that do nothing, 50 and 8 in flight
flight    1,000 calls of 1 s at once
import    the wall time of a process that only imports, or prints the help
makespan  task graphs scaled to an ideal 10 s, with enough slots and with 4; each runs once
scale     10,000 and 100,000 no-op tasks, 50 in flight: time, peak RSS, and resume after `kill -9`

Run it from the checkout, on an idle machine. Each run is a fresh process whose outputs are checked. In cpu, noop,
flight and scale it does two tasks before the clocks start, which leaves imports out. Each peer gets an environment of
its own, built with uv in the user's cache, and the `openai` SDK's aiohttp transport. Only chargehand and LangGraph
keep a record on disk. Figures are merged into DIR/speed.json by case and route, and speed.md and speed.svg are made
from that.
"""

import argparse
import compileall
import json
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks.speed import environments, graphs, standin
from benchmarks.speed.cases import CASES, QUICK, ROUTES, Bench, Sizes
from benchmarks.speed.environments import Failed
from benchmarks.speed.table import Saved, markdown

OPEN_FILES = 8192


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.speed", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=CASES, metavar="CASE", help="by default, all")
    add("--routes", nargs="+", choices=ROUTES, default=ROUTES, metavar="ROUTE", help=f"of {', '.join(ROUTES)}")
    add("--repeats", type=positive, metavar="N", help="runs for each median: 3, or 9 for import")
    add("--quick", action="store_true", help="tiny sizes, once each, to try the harness; saved as quick.json")
    add("--out", type=Path, default=environments.cache() / "results", metavar="DIR", help="on a disk; %(default)s")
    add("--graphs", type=Path, metavar="FILE", help="JSON lines of `name` and `tasks` (`id`, `seconds`, `after`)")
    add("--every", type=positive, default=1, metavar="K", help="take every Kth graph")
    add("--parallel", type=positive, default=1, metavar="N", help="graphs to run at once")
    add("--report", action="store_true", help="measure nothing, and make the table and plot from the saved figures")
    options = parser.parse_args()
    if options.only and "makespan" in options.only and not options.graphs:
        parser.error("the makespan case needs --graphs FILE")
    if not options.only and not options.graphs and not options.report:
        print("The makespan case is left out, since it needs --graphs FILE.", file=sys.stderr)
    options.only = options.only or [case for case in CASES if options.graphs or case != "makespan"]
    return options


def chosen_graphs(options: argparse.Namespace) -> dict[str, list[graphs.Node]]:
    if "makespan" not in options.only:
        return {}
    try:
        chosen = list(graphs.read(options.graphs).items())[:: options.every]
        if not chosen or not all(graphs.critical_path(graph) > 0 for _, graph in chosen):
            raise ValueError("it is empty, or a graph takes no time")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Failed(f"{options.graphs} can't be read as task graphs ({error!r}). --help gives the format.") from None
    return dict(sorted(chosen, key=lambda pair: len(pair[1]))[:3] if options.quick else chosen)


def load(path: Path, sizes: Sizes) -> Saved:
    if not path.exists():
        return {"sizes": asdict(sizes), "machine": machine(), "versions": {}, "cases": {}}
    try:
        saved = dict(json.loads(path.read_text(encoding="utf-8")))
    except (ValueError, TypeError):
        raise Failed(f"{path} is not a file of figures. Remove it, or give another --out.") from None
    return saved


def machine() -> str:
    return f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}."


def commit() -> str | None:
    try:
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.check_output(command, cwd=environments.ROOT, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def allow_open_files() -> None:
    """The server and the routes inherit the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def measure(options: argparse.Namespace, path: Path, sizes: Sizes) -> bool:
    """Saves after each route of each case. Returns whether every figure was taken."""
    saved, chosen, complete = load(path, sizes), chosen_graphs(options), True
    if (saved.get("sizes"), saved.get("machine")) != (asdict(sizes), machine()):
        raise Failed(f"{path} has figures for other sizes or another machine. Remove it, or give another --out.")
    work = [(case, route) for case in options.only for route in CASES[case][1] if route in options.routes]
    versions = {route: environments.versions(route) for route in dict.fromkeys(route for _, route in work)}
    allow_open_files()
    compileall.compile_dir(environments.ROOT / "src", quiet=1)  # As an install does, and as the peers' are.
    with standin.started() as server, tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        repeats = options.repeats or (1 if options.quick else None)
        bench = Bench(server, Path(scratch), sizes, repeats, chosen, options.parallel)
        for case, route in work:
            print(f"{case}: {route}", file=sys.stderr)
            entry = {"date": time.strftime("%Y-%m-%d %H:%M"), "commit": commit(), "load": os.getloadavg()[0]}
            entries = saved["cases"].setdefault(case, {})
            try:
                entries[route] = entry | {"figures": CASES[case][0](bench, route)}
            except Failed as error:
                print(f"FAILED: {case}, {route}. {error}", file=sys.stderr)
                entries.pop(route, None)
                complete = False
            saved["versions"][route] = versions[route]
            draft = Path(scratch) / path.name
            draft.write_text(json.dumps(saved, indent=1) + "\n", encoding="utf-8")
            draft.replace(path)
    return complete


def report(path: Path, sizes: Sizes) -> None:
    saved = load(path, sizes)
    if not any(saved.get("cases", {}).values()):
        raise Failed(f"There are no figures in {path}. Run a case, with a route that it has.")
    text, picture = markdown(saved), path.with_suffix(".svg")
    path.with_suffix(".md").write_text(text, encoding="utf-8")
    print(text, flush=True)
    command = [environments.python("plot"), "-m", "benchmarks.speed.plot", path, picture]
    if subprocess.run(command, env=environments.variables()).returncode:
        raise Failed(f"The plot could not be drawn. The figures are in {path}.")
    print(f"Saved {path} and {picture}", file=sys.stderr)


def main() -> int:
    options = parse()
    sizes, path = (QUICK, "quick.json") if options.quick else (Sizes(), "speed.json")
    saved = options.out.resolve() / path
    try:
        saved.parent.mkdir(parents=True, exist_ok=True)
        complete = options.report or measure(options, saved, sizes)
        report(saved, sizes)
    except (Failed, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
