"""Teams whose calls say in files that they have begun, and wait for a file before they end."""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path

from chargehand import Breaker, Rate, Supervisor, Worker, worker
from chargehand.core import machine
from chargehand.models import resolve

RATE = Rate(2, 1.0)

if "work" in sys.argv:
    machine.MAX_LOST_CALLS = 1  # Each loss takes seconds. The simulator plays the real number.


def note(line: str) -> None:
    with open("notes", "a") as file:
        file.write(f"{line}\n")


@worker(pool="far")
def held(task):
    note(f"began {task.id} {task.attempt}")
    while not Path(f"gate{task.attempt}").exists():
        time.sleep(0.02)
    note(f"ended {task.id} {task.attempt}")
    return f"from attempt {task.attempt}"


@worker(pool="far")
async def poised(task):
    note(f"began {task.id} {task.attempt}")
    while not Path(f"gate{task.attempt}").exists():
        await asyncio.sleep(0.02)
    note(f"acted {task.id} {task.attempt}")


@worker(pool="far", attempts=1)
async def deadly(task):
    note("began")
    os.kill(os.getpid(), signal.SIGKILL)


@worker(pool="far")
async def crowding(task):
    """Takes every thread that the loop has."""

    def block() -> None:
        while not Path("gate1").exists():
            time.sleep(0.02)

    blocked = [asyncio.get_running_loop().run_in_executor(None, block) for _ in range(40)]
    note("began")
    await asyncio.gather(*blocked)


@worker(pool="far")
async def opening(task):
    while not Path("notes").read_text():
        await asyncio.sleep(0.02)
    if task.id == "last":
        Path("gate1").touch()


def _asker(name: str, pool: str, model: object = "openai:stand-in", **more) -> Worker:
    return Worker(name, model=model, pool=pool, **more)


_failing = resolve("openai:failing", breaker=Breaker(failures=2, cooldown=600))
_wary = {"model": _failing, "fallback_models": ["openai:spare"], "attempts": 1}

# Each has a name, and so queues, of its own.
killed = Supervisor("killed", workers=[held, _asker("asker", "far")])
frozen = Supervisor("frozen", workers=[held, poised])
poisoned = Supervisor("poisoned", workers=[deadly])
crowded = Supervisor("crowded", workers=[crowding, opening])
limited = Supervisor(
    "limited",
    workers=[
        _asker("near", "default"),
        _asker("far", "far"),
        _asker("wary_near", "default", **_wary),
        _asker("wary_far", "far", **_wary),
    ],
    providers={"openai": {"rate": RATE}},
)
