"""Holds many runs at once in `chargehand serve`, kills it midway, restarts it, and counts what each run did."""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import aiohttp
import leftovers

TOKEN = "benchmark-token-4c1d9e7b20"
PATIENCE = 600.0
STEPS = ("meet", "charge", "pack", "ship")
ONCE = ("charge", "ship")

JOBS = '''
import asyncio, os, random, time

def note(task):
    """Leaves a trace outside the journal."""
    with open("calls", "a") as file:
        file.write(f"{task.inputs['order']} {task.id}\\n")
    return f"{task.id} {task.inputs['order']}"

def pause(task):
    return random.Random(f"{task.inputs['order']} {task.id}").random() * task.inputs["pace"]

ASYNC def meet(task):
    noted = note(task)
    while not os.path.exists("go"):
        SLEEP(0.25)
    return noted

ASYNC def step(task):
    SLEEP(pause(task))
    noted = note(task)
    SLEEP(pause(task) / 4)
    return noted
'''
TEAM = {
    "name": "orders",
    "workers": {
        step: {"function": f"jobs:{'meet' if step == 'meet' else 'step'}", "effect": "once" if step in ONCE else "read"}
        for step in STEPS
    },
    "plan": [
        {"id": step, "worker": step, "objective": step, "after": list(STEPS[:index][-1:])}
        for index, step in enumerate(STEPS)
    ],
}


@contextmanager
def server(folder: Path, runs: int, store: str | None):
    command = [sys.executable, "-m", "chargehand", "serve", "team.json", "--port", "0"]
    command += ["--concurrency", str(runs), "--queue", str(runs), *(["--store", store] if store else [])]
    environment, log = leftovers.environment(folder) | {"CHARGEHAND_SERVE_TOKEN": TOKEN}, folder / "log"
    with log.open("w") as file, subprocess.Popen(command, cwd=folder, env=environment, stderr=file) as process:
        try:
            while not (found := re.search(r"http://\S+", log.read_text())):
                require(process.poll() is None, f"the server did not start: {log.read_text()}")
                time.sleep(0.02)
            yield process, found[0]
        finally:
            process.kill()
    require("warning" not in log.read_text(), f"the server said: {log.read_text()}")


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise SystemExit(f"FAILED: {otherwise}")


def calls(folder: Path) -> Counter:
    path = folder / "calls"
    return Counter(path.read_text().splitlines() if path.exists() else [])


def footprint(folder: Path, pid: int) -> str:
    """Shared pages are divided among the processes that share them."""
    family, kilobytes = leftovers.processes(folder), 0
    for each in family:
        with suppress(OSError):
            kilobytes += int(re.search(r"Pss:\s+(\d+)", Path(f"/proc/{each}/smaps_rollup").read_text())[1])
    threads, files = (len(os.listdir(f"/proc/{pid}/{name}")) for name in ("task", "fd"))
    return f"{len(family)} processes and {kilobytes // 1024} MB; the server has {threads} threads and {files} files"


async def until(condition) -> None:
    while not condition():
        await asyncio.sleep(0.02)


class Order:
    """One caller, who knows its run only through the API."""

    def __init__(self, number: int, pace: float) -> None:
        self.number, self.pace = number, pace
        self.id, self.events, self.settled = "", [], 0

    async def submit(self, http: aiohttp.ClientSession, expected: int) -> None:
        body = {"goal": "Fill the order.", "inputs": {"order": self.number, "pace": self.pace}}
        async with http.post("/runs", json=body, headers={"Idempotency-Key": f"order-{self.number}"}) as reply:
            require(reply.status == expected, f"order {self.number} got {reply.status}: {await reply.text()}")
            id = (await reply.json())["id"]
        require(self.id in ("", id), f"order {self.number} has two runs.")
        self.id = id

    async def read(self, http: aiohttp.ClientSession, last: str):
        async with http.get(f"/runs/{self.id}/events", headers={"Last-Event-ID": last}) as reply:
            require(reply.status in (200, 204), f"the events of order {self.number} got {reply.status}.")
            async for line in reply.content:
                if line.startswith(b"id: "):
                    last = line[4:].decode().strip()
                elif line.startswith(b"data: "):
                    yield last, json.loads(line[6:])

    async def follow(self, http: aiohttp.ClientSession, folder: Path) -> None:
        async for id, update in self.read(http, self.events[-1][0] if self.events else ""):
            self.events.append((id, update))
            if update["kind"] == "request.opened":
                await self.settle(http, folder, update["request"])

    async def settle(self, http: aiohttp.ClientSession, folder: Path, request: dict) -> None:
        """Plays the person who looks up whether a `once` call that was cut off took effect."""
        task, path = request["task"], f"/runs/{self.id}/requests/{request['id']}"
        took_effect = calls(folder)[f"{self.number} {task}"]
        verb, body = ("answer", {"value": f"{task} {self.number}"}) if took_effect else ("approve", {})
        async with http.post(f"{path}/{verb}", json=body) as reply:
            require(reply.status == 200, f"an answer got {reply.status}: {await reply.text()}")
        self.settled += 1

    @property
    def result(self) -> dict:
        return self.events[-1][1].get("result", {}) if self.events else {}

    def finished(self) -> list[str]:
        return [f"{self.number} {each['task']}" for _, each in self.events if each["kind"] == "task.succeeded"]


def client(url: str) -> aiohttp.ClientSession:
    headers, timeout = {"Authorization": f"Bearer {TOKEN}"}, aiohttp.ClientTimeout(total=PATIENCE)
    return aiohttp.ClientSession(url, headers=headers, timeout=timeout, connector=aiohttp.TCPConnector(limit=0))


async def before_the_kill(folder: Path, orders: list[Order], runs: int, process: subprocess.Popen, url: str) -> None:
    async with client(url) as http, asyncio.timeout(PATIENCE):
        began = time.monotonic()
        await asyncio.gather(*(order.submit(http, 202) for order in orders))
        following = asyncio.gather(*(order.follow(http, folder) for order in orders), return_exceptions=True)
        await until(lambda: len(calls(folder)) >= runs)
        print(f"seconds until {runs} runs were in a task at once: {time.monotonic() - began:.1f}")
        require(len(calls(folder)) == runs, "more runs began than --concurrency allows.")
        await until(lambda: all(order.events for order in orders))
        print(f"with each followed by a stream: {footprint(folder, process.pid)}")
        (folder / "go").touch()
        await until(lambda: sum(bool(order.result) for order in orders) >= max(runs // 10, 1))
        process.kill()
        await following


async def after_the_kill(folder: Path, orders: list[Order], url: str) -> int:
    """Returns how many streams differ from a reading of the same run in one go."""
    async with client(url) as http, asyncio.timeout(PATIENCE):
        await asyncio.gather(*(order.submit(http, 200) for order in orders))
        await asyncio.gather(*(order.follow(http, folder) for order in orders))
        async with http.get("/runs", params={"limit": 1000}) as reply:
            listed = len((await reply.json())["runs"])
        require(listed == min(len(orders), 1000), f"the server has {listed} runs for {len(orders)} orders.")
        return sum([order.events != [each async for each in order.read(http, "")] for order in orders])


def measure(folder: Path, args: argparse.Namespace) -> None:
    jobs = JOBS.replace("ASYNC ", "" if args.blocking else "async ")
    (folder / "jobs.py").write_text(jobs.replace("SLEEP", "time.sleep" if args.blocking else "await asyncio.sleep"))
    (folder / "team.json").write_text(json.dumps(TEAM))
    orders = [Order(number, args.pace) for number in range(args.runs + args.runs // 4)]
    with server(folder, args.runs, args.store) as (process, url):
        asyncio.run(before_the_kill(folder, orders, args.runs, process, url))
    leftovers.await_none(folder)
    early, finished = calls(folder), [call for order in orders for call in order.finished()]
    ended, unbegun = sum(bool(each.result) for each in orders), sum(f"{e.number} meet" not in early for e in orders)
    print(f"at the kill: {ended} ended, {len(orders) - ended - unbegun} under way, {unbegun} queued")
    require(ended + unbegun < len(orders), "no run was under way at the kill.")
    with server(folder, args.runs, args.store) as (process, url):
        began = time.monotonic()
        broken = asyncio.run(after_the_kill(folder, orders, url))
        print(f"seconds from the restart until all had ended and been read again: {time.monotonic() - began:.1f}")
        process.terminate()
        require(process.wait(60) == 0, "the server did not stop cleanly.")
    leftovers.await_none(folder)

    made, wanted = calls(folder), [f"{order.number} {step}" for order in orders for step in STEPS]
    print(f"calls that were in flight and made again: {sum(made.values()) - len(made)} of {len(wanted)}")
    print(f"once calls that were cut off, and went to a person: {sum(order.settled for order in orders)}")
    faults = {
        "runs lost or with a wrong output": sum(o.result.get("output") != {"ship": f"ship {o.number}"} for o in orders),
        "calls never made": sum(not made[call] for call in wanted),
        "once effects repeated": sum(made[call] > 1 for call in wanted if call.endswith(ONCE)),
        "finished calls made again": sum(made[call] > 1 for call in finished),
        "calls made twice by one server": sum(early[call] > 1 or made[call] - early[call] > 1 for call in wanted),
        "streams that missed or repeated an event": broken,
    }
    print(*(f"{name}: {number}" for name, number in faults.items()), sep="\n")
    require(not any(faults.values()), "see the counts above.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="at once; a quarter as many again wait in the queue")
    parser.add_argument("--pace", type=float, default=4.0, help="the most seconds that a task sleeps before its effect")
    parser.add_argument("--blocking", action="store_true", help="plain functions in process pools, not async ones")
    parser.add_argument("--store", metavar="URL", help="an empty store on PostgreSQL, in place of SQLite")
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), parser.parse_args())


if __name__ == "__main__":
    main()
