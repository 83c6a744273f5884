"""The worker that these tests serve. Its inputs say what it does, and it meets the test in the working directory."""

import asyncio
import os
import subprocess
from pathlib import Path

from chargehand import Cannot

DEPS = {"greeting": "hello"}


async def do(task):
    inputs = task.inputs
    with open("log.txt", "a") as file:
        file.write(f"{inputs.get('name', task.objective)}\n")
    while "gate" in inputs and not Path(inputs["gate"]).exists():
        await asyncio.sleep(0.02)
    if "fail" in inputs:
        raise Cannot(inputs["fail"])
    if "noise" in inputs:
        print("noise from print")
        os.write(1, b"noise from the descriptor\n")
        subprocess.run("cat; echo noise from a child", shell=True)
    if "deps" in inputs:
        return [task.deps, os.environ.get("CHARGEHAND_SERVE_TOKEN")]
    return task.ask(inputs["ask"]) if "ask" in inputs else inputs.get("value", task.objective)
