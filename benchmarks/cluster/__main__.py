"""Starts Temporal, PostgreSQL and `chargehand work` processes on loopback, and measures or checks one thing."""

import argparse
import os
import sys

from benchmarks.cluster import chaos, cost, size, throughput
from benchmarks.cluster.fleet import plain_environment
from tests.backends import Missing


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for module in (chaos, size, throughput, cost):
        command = commands.add_parser(module.__name__.rpartition(".")[2], help=module.__doc__)
        command.set_defaults(measure=module.measure)
        for name, default in module.OPTIONS.items():
            command.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    options = vars(parser.parse_args())
    # No provider's key or address reaches the runs that this process starts.
    kept = plain_environment()
    os.environ.clear()
    os.environ.update(kept)
    try:
        problems = options.pop("measure")(**options)
    except Missing as error:
        parser.error(str(error))
    for problem in problems:
        print(f"FAILED: {problem}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
