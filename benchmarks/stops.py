"""Measures how soon a hung tool and its child are gone after their deadline, and how soon Ctrl-C leaves no process."""

import argparse
import asyncio
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import leftovers

from chargehand import Supervisor, Worker, tool
from chargehand.testing import ScriptedModel, call

DEADLINE = 1.0


def hang() -> str:
    """Starts a program in a session of its own, then spins with SIGTERM ignored."""
    began = time.monotonic()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    Path("draft").write_text(f"{began} {os.getpid()} {child.pid}")
    Path("draft").rename("begun")
    while True:
        pass


def supervise(timeout: float) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell switches it off for background jobs.
    # The model takes its time, so that it is the deadline that kills the tool and not the end of the run.
    model = ScriptedModel([call("hang"), lambda _: asyncio.sleep(600)])
    agent = Worker("agent", model=model, tools=[tool(hang, effect="read", timeout=timeout)])
    with suppress(KeyboardInterrupt):
        Supervisor("team", workers=[agent]).run("Hang.", plan=[{"id": "a", "worker": "agent", "objective": "Hang."}])


def measure(timeout: float) -> float:
    """Seconds from the deadline to the deaths or, with a deadline far away, from Ctrl-C to the last process's end."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [sys.executable, Path(__file__).resolve(), "--supervise", str(timeout)]
        with subprocess.Popen(command, cwd=folder, env=leftovers.environment(folder)) as process:
            try:
                while not (folder / "begun").exists():
                    if process.poll() is not None:
                        raise SystemExit("FAILED: the tool never began.")
                    time.sleep(0.005)
                began, *pids = (folder / "begun").read_text().split()
                if timeout == DEADLINE:
                    await_deaths([int(pid) for pid in pids])
                    return time.monotonic() - float(began) - DEADLINE
                pressed = time.monotonic()
                process.send_signal(signal.SIGINT)
                process.wait(leftovers.PATIENCE)
                leftovers.await_none(folder)
                return time.monotonic() - pressed
            finally:
                process.kill()
                leftovers.await_none(folder)


def await_deaths(pids: list[int]) -> None:
    deadline = time.monotonic() + leftovers.PATIENCE
    for pid in pids:
        with suppress(OSError):
            while Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z":
                if time.monotonic() > deadline:
                    raise SystemExit(f"FAILED: process {pid} outlived its deadline.")
                time.sleep(0.002)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=20)
    parser.add_argument("--supervise", type=float, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.supervise:
        return supervise(arguments.supervise)

    missed = False
    for what, timeout, target in (("deadline to tool and child gone", DEADLINE, 0.5), ("Ctrl-C to none left", 600, 1)):
        taken = [measure(timeout) for _ in range(arguments.times)]
        print(f"{what}: median {statistics.median(taken):.3f} s, worst {max(taken):.3f} s, target {target} s")
        missed |= max(taken) > target
    raise SystemExit(int(missed))


if __name__ == "__main__":
    main()
