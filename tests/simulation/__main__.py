"""Runs many seeds and reports what they reached, or replays one with a trace."""

import argparse
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation.run import simulate

CHUNK = 250
MOST_SHOWN = 20


def run_seeds(seeds: range, **kinds: bool) -> tuple[Counter[str], list[tuple[int, str]], float]:
    """How many seeds reached each thing, the seeds that failed and why, and the CPU time taken."""
    reached: Counter[str] = Counter()
    failures, began = [], time.process_time()
    for seed in seeds:
        try:
            reached.update(simulate(seed, **kinds).keys())
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            failures.append((seed, f"{type(error).__name__} in {place.name}: {error}"))
    return reached, failures, time.process_time() - began


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--seed", type=int, help="replay this seed, with a trace")
    parser.add_argument("--remote", action="store_true", help="play the engine for many machines")
    parser.add_argument("--flows", action="store_true", help="give the plans branches and loops")
    parser.add_argument("--turn", action="store_true", help="make each run a turn of a conversation")
    parser.add_argument("--toolsmith", action="store_true", help="have models make tools that call other tools")
    parser.add_argument("--workspace", action="store_true", help="have workers change files, and merge and check them")
    args = parser.parse_args()
    kinds = {name: getattr(args, name) for name in ("remote", "flows", "turn", "toolsmith", "workspace")}
    if args.seed is not None:
        simulate(args.seed, thorough=True, trace=print, **kinds)
        return 0

    seeds = range(args.first, args.first + args.seeds)
    with ProcessPoolExecutor(args.jobs) as pool:
        parts = (seeds[start : start + CHUNK] for start in range(0, len(seeds), CHUNK))
        chunks = list(pool.map(partial(run_seeds, **kinds), parts))
    reached = sum((chunk[0] for chunk in chunks), Counter())
    failures = [failure for chunk in chunks for failure in chunk[1]]
    print("   seeds  reached")
    for name, count in sorted(reached.items()):
        print(f"{count:8,}  {name}")
    for seed, message in failures[:MOST_SHOWN]:
        print(f"seed {seed}: {message[:300]}")
    cpu = sum(chunk[2] for chunk in chunks)
    print(f"{len(seeds):,} seeds, {len(failures):,} failed, {1000 * cpu / max(1, len(seeds)):.1f} ms of CPU a seed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
