"""The workers and tools of the command's tests."""

import asyncio
import ctypes
import os
import subprocess
import threading
import time
from pathlib import Path

from chargehand import Supervisor, Worker, tool

print("printed on import")


def log(text):
    with open("log.txt", "a") as file:
        file.write(f"{text}\n")


def echo(task):
    """Returns its value."""
    log(task.id)
    return task.inputs.get("value", task.item)


def fragile(task):
    if not Path("fixed").exists():
        raise RuntimeError(task.inputs.get("why", "the disk is on fire"))
    return "fixed"


def gated(task):
    log(f"gated {os.getpid()}")
    while not Path("open").exists():
        time.sleep(0.02)
    return "through"


def ask(task):
    return {"answer": task.ask("Which colour?"), "notes": task.notes}


def unbook(task, output):
    log(f"undid {task.id}")


def noisy(task):
    print(f"printed by {task.id} {task.inputs.get('text', '')}")
    os.write(1, f"written by {task.id}\n".encode())
    libc = ctypes.CDLL(None)
    libc.puts(f"put by {task.id}".encode())
    libc.fflush(None)
    return "quiet"


async def noisy_async(task):
    return noisy(task)


async def item(task):
    return task.item


async def stuck(task):
    """Blocks the loop once the pool has a process to lose too."""
    while not Path("log.txt").exists():
        await asyncio.sleep(0.02)
    child = subprocess.Popen(["sleep", "600"])
    threading.Thread(target=time.sleep, args=(600,)).start()
    log(f"stuck {child.pid}")
    while not Path("open").exists():
        pass
    return "free"


def straggler(task):
    threading.Thread(target=time.sleep, args=(600,), daemon=False).start()
    return "left a thread"


@tool(approval=True, thread=True)
def refund(order: str, cents: int) -> str:
    """Pays money back."""
    log(f"refund {order} {cents}")
    return f"refunded {cents}"


team = Supervisor("python", workers=[Worker("ask", function=ask, thread=True)])
