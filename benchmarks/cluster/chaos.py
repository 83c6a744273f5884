"""Runs a team while its processes are killed and frozen and its servers are restarted, and checks the promises."""

import os
import queue
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import chdir
from functools import partial
from pathlib import Path
from random import Random
from statistics import median

from benchmarks.cluster import shop
from benchmarks.cluster.audit import Audit, Blow, outputs, supervisor
from benchmarks.cluster.fleet import Fleet, Work, in_background, servers, show, until
from chargehand import Runs, Update
from chargehand.contracts.errors import StoreError
from tests.backends import Server
from tests.servers import ChatServer

OPTIONS = {"runs": 30, "kills": 7, "seed": 0}
PROCESSES, SLOTS = 3, 6
OUTAGE_SECONDS = 7.0
"""Longer than it takes to give up on a silent process."""


def measure(runs: int, kills: int, seed: int) -> list[str]:
    with servers() as (postgres, temporal, folder), ChatServer(partial(shop.respond, folder)) as model:
        expected = _on_the_local_engine(folder, model.url)
        with Fleet("benchmarks.cluster.shop:team", postgres, temporal, folder, model.url) as fleet:
            fleet.start(PROCESSES, slots=SLOTS)
            began, storm = time.monotonic(), Storm(fleet, Random(seed))
            storm.play(runs, kills)
            results = [each.result(timeout=180) for each in storm.runs.values()]
            audit = Audit(shop.made(folder), storm.blows, expected)
            for result in results:
                records, earlier = fleet.records(result.id), storm.before_waking.get(result.id, [])
                audit.check(result, records)
                audit.require(records[: len(earlier)] == earlier, f"the woken process changed {result.id}'s record")
            audit.require(len(fleet.alive) == PROCESSES, "a process ended that was not killed")
            for table in ("calls", "reports"):
                audit.require(not fleet.sql(f"SELECT 1 FROM {table}"), f"the store still has {table}")
    for kind, times in audit.takeovers.items():
        audit.require(times and audit.tally[f"calls lost to a {kind}"], f"no {kind} hit a supervisor and a call")
        if times:
            print(f"takeovers after a {kind}: {len(times)}, median {median(times):.1f} s, longest {max(times):.1f} s")
    show({"runs": len(results), **storm.tally, **audit.tally, "seconds": round(time.monotonic() - began)})
    return audit.problems


def _on_the_local_engine(folder: Path, model_url: str) -> str:
    os.environ["OPENAI_BASE_URL"] = model_url
    with chdir(folder):
        result = shop.team.run(_goal("run-000"), id="run-000", inputs={"run": "run-000"}, store=folder / "local")
    if result.status != "succeeded":
        raise SystemExit(f"FAILED: on the local engine the run ended as {result.status}: {result.error}")
    return outputs(result)


def _goal(id: str) -> str:
    return f"Fill the orders of {id}."


class Storm:
    """Deals one blow at a time, each while a few new runs are under way."""

    def __init__(self, fleet: Fleet, random: Random) -> None:
        self.fleet, self.random = fleet, random
        self.runs: dict[str, Future] = {}
        self.blows: list[Blow] = []
        self.before_waking: dict[str, list] = {}
        self.tally: Counter[str] = Counter()
        self._doubts: queue.SimpleQueue[Update] = queue.SimpleQueue()
        self._frozen = threading.Lock()

    def play(self, runs: int, kills: int) -> None:
        restarts = [partial(self._restart, each) for each in (self.fleet.temporal, self.fleet.postgres)]
        blows: list[Callable[[], None]] = [*[self._kill] * kills, self._freeze, *restarts]
        if runs < len(blows):
            raise SystemExit(f"Each blow needs a run to land on, so --runs must be at least {len(blows)}.")
        self.random.shuffle(blows)
        in_background(self._settle_doubts)
        began = time.monotonic()
        for number, blow in enumerate(blows, 1):
            while len(self.runs) < runs * number // len(blows):
                self._start(f"run-{len(self.runs) + 1:03}")
            blow()
            print(f"{number} of {len(blows)} blows after {time.monotonic() - began:.0f} s", file=sys.stderr)

    def _start(self, id: str) -> None:
        def watch(update: Update) -> None:
            if update.kind == "request.opened":
                self._doubts.put(update)

        run = self.runs[id] = in_background(self.fleet.run, id, _goal(id), inputs={"run": id}, wait=True, watch=watch)
        until(f"{id} to start", lambda: run.result() if run.done() else len(self.fleet.records(id)) > 1)

    def _kill(self) -> None:
        time.sleep(self.random.uniform(0.5, 4.0))
        victim = self.random.choice(self.fleet.alive)
        victim.kill()
        victim.wait()
        self._dealt("kill", victim)
        self.fleet.start(slots=SLOTS)
        until("a takeover", lambda: victim.name not in self._supervisors())

    def _freeze(self) -> None:
        """The victim has a supervisor, and a call whose result says where it was made."""
        with self._frozen:
            victim = until("a process with a supervisor and a call", self._frozen_in_the_act)
            until("a takeover", lambda: victim.name not in self._supervisors())
            until("its calls to be given up", lambda: not self._held(victim))
            time.sleep(self.random.uniform(0.0, 2.0))
            self.before_waking = {id: self.fleet.records(id) for id in self.runs}
            victim.wake()
            time.sleep(3.0)

    def _frozen_in_the_act(self) -> Work | None:
        def busy(process: Work) -> bool:
            return any(task.startswith("weigh[") for task in self._held(process))

        supervisors = self._supervisors()
        for each in self.fleet.alive:
            if each.name in supervisors and busy(each):
                time.sleep(self.random.uniform(0.3, 1.0))
                each.freeze()
                if busy(each):
                    self._dealt("freeze", each)
                    return each
                each.wake()
        return None

    def _restart(self, server: Server) -> None:
        time.sleep(self.random.uniform(0.5, 2.0))
        held, name = until("a call in flight", self._held), type(server).__name__
        with server.down(crash=True):
            time.sleep(OUTAGE_SECONDS)
        self.tally[f"calls in flight when {name} crashed"] += len(held)
        # So that the next takeover is timed from a cluster that is at work again.
        waiting = [each for each in self.runs.values() if not each.done()]
        until("the runs to go on", lambda: not waiting or any(each.done() for each in waiting))

    def _dealt(self, kind: str, victim: Work) -> None:
        self.blows.append(Blow(kind, victim.name, time.time()))
        self.tally[f"{kind}s"] += 1

    def _supervisors(self) -> set[str | None]:
        return {supervisor(self.fleet.records(id)) for id, run in self.runs.items() if not run.done()}

    def _held(self, process: Work | None = None) -> list[str]:
        holder = f"{process.name}#%" if process else "%"
        return [task for [task] in self.fleet.sql("SELECT task FROM calls WHERE holder LIKE %s AND done = 0", holder)]

    def _settle_doubts(self) -> None:
        """Plays the person who looks up whether a `once` call took effect. A frozen process may yet make it."""
        while True:
            update = self._doubts.get()
            with self._frozen:
                try:
                    self._settle(update.run, update.request)
                except StoreError:
                    self._doubts.put(update)
            time.sleep(0.1)

    def _settle(self, run: str, request) -> None:
        runs, detail = Runs(self.fleet.store), request.detail
        if request.id not in {each.id for each in runs.show(run).waiting}:
            return
        call = f"{run} tool {request.task} 1" if request.tool else f"{run} function {request.task} 0"
        if shop.made(self.fleet.folder)[call]:
            outcome = f"charged {detail['cents']} for {detail['order']}" if request.tool else f"shipped {request.task}"
            runs.answer(run, request.id, value=outcome)
            self.tally["once calls in doubt that had happened"] += 1
        else:
            runs.approve(run, request.id)
            self.tally["once calls in doubt that had not"] += 1
