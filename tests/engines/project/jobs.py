"""The workers and tools that `chargehand work` serves in these tests. They meet the test in the folder $MEETING."""

import asyncio
import os
import sys
from pathlib import Path

from chargehand import tool

MEETING = Path(os.environ["MEETING"])
DEPS = {"greeting": "hello", "api_key": "deps-key-5f1c9a7e33"}


def log(text):
    with (MEETING / "log.txt").open("a") as file:
        file.write(f"{text}\n")


sys.addaudithook(lambda event, arguments: event == "pickle.find_class" and log(f"unpickled {arguments}"))


async def echo(task):
    """Returns its value."""
    log(f"{task.id} {os.getpid()}")
    return task.inputs.get("value", task.id)


async def gated(task):
    log(f"{task.id} {os.getpid()}")
    while not (MEETING / "open").exists():
        await asyncio.sleep(0.02)
    return "through"


async def fragile(task):
    if not (MEETING / "mended").exists():
        raise RuntimeError(task.inputs.get("why", "the disk is on fire"))
    return "mended"


async def ask(task):
    return task.ask("Which colour?")


async def greet(task):
    return task.deps


@tool(effect="read")
async def peek() -> str:
    """Reads the vault."""
    return f"The vault's token is {os.environ['VAULT_TOKEN']}."
