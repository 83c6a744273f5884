"""Kills a real supervisor with SIGKILL at seeded random moments, resumes it until it ends, and checks its promises."""

import argparse
import json
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

import leftovers

from chargehand import Price, Runs, Supervisor, ToolContext, Worker, tool, worker
from chargehand.contracts import events
from chargehand.contracts.plans import digest
from chargehand.models import resolve
from chargehand.store import Store

RUN = "run"
ORDERS = 8
KILLS_A_RUN = 8
PLAN = [
    {"id": "orders", "worker": "orders", "objective": "List the orders."},
    {"id": "pay", "worker": "clerk", "objective": "Charge for this order.", "for_each": "orders.all"},
    {"id": "ship", "worker": "ship", "objective": "Ship this order.", "for_each": "pay"},
    {"id": "weigh", "worker": "weigh", "objective": "Weigh this order.", "for_each": "orders.all"},
]


def act(call: str, path: str = "calls") -> None:
    """Leaves a trace outside the journal, with time on either side for a kill to land in."""
    time.sleep(0.01)
    with open(path, "a") as file:
        file.write(f"{call}\n")
    time.sleep(0.01)


@tool(effect="read")
def price(order: int, context: ToolContext) -> int:
    act(f"tool {context.task_id} 0")
    return 100 + order


@tool(effect="once")
def charge(cents: int, context: ToolContext) -> str:
    act(f"tool {context.task_id} 1")
    return f"charged {cents}"


@worker(trusted=True)
def orders(task):
    act(f"function {task.id} 0")
    return {"all": [f"order-{number}" for number in range(ORDERS)]}


@worker(effect="once")
def ship(task):
    act(f"function {task.id} 0")
    return f"shipped {task.id}"


@worker
def weigh(task):
    subprocess.run(["sleep", "0.03"], check=True)
    act(f"function {task.id} 0")
    return digest(task.item)


def supervise() -> None:
    """The process that is killed. It prints a line for each update, by which its killer keeps time."""
    model = resolve("openai:stand-in", price=Price(1, 1), context_tokens=100_000)
    clerk = Worker("clerk", tools=[price, charge])
    team = Supervisor("shop", workers=[orders, clerk, ship, weigh], model=model, plan=PLAN, concurrency=4)
    options = {"watch": lambda update: print(update.kind, flush=True), "wait": True}
    if Runs().list():
        team.resume(RUN, **options)
    else:
        team.run("Fill the orders.", id=RUN, **options)


def require(holds: object, problem: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {problem}")


class Trial:
    """One run, in a folder of its own, with a server of its own."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        (folder / "calls").touch()
        self.folder, self.runs = folder, Runs(folder / "store")
        self.settled: dict[str, int] = {}
        """For each call whose outcome is in the journal, how often it had been made when that was first seen."""
        self.tally: Counter[str] = Counter()

    def play(self, random: Random, kills: int) -> tuple[object, ...]:
        """Returns the run's output and those of its tasks."""
        from tests.servers import ChatServer

        with ChatServer(self._respond) as server:
            while self._live(server.url, random if self.tally["kills"] < kills else None):
                self.tally["kills"] += 1
                self._audit()
                self._settle_doubts()
        self._audit()
        made, result = self._made(), self.runs.show(RUN)
        require(result.status == "succeeded", f"the run ended as {result.status}: {result.error}")
        require(made.keys() >= self.settled.keys(), "the journal has calls that were never made")
        for number in range(ORDERS):
            for call in (f"tool pay[{number}] 1", f"function ship[{number}] 0"):
                require(made[call] == 1, f"the once effect {call!r} happened {made[call]} times")
        self.tally.update(runs=1, calls=made.total(), unrecorded_calls_repeated=made.total() - len(made))
        return result.output, {task.id: task.output for task in result.tasks}

    def _live(self, url: str, random: Random | None) -> bool:
        """Starts a supervisor, and says whether it was killed before it could finish."""
        environment = leftovers.environment(self.folder) | {"OPENAI_BASE_URL": url}
        command = [sys.executable, Path(__file__).resolve(), "--supervise"]
        with subprocess.Popen(command, cwd=self.folder, env=environment, stdout=subprocess.PIPE) as process:
            updates, starting = random.randint(1, 70) if random else sys.maxsize, random and random.random() < 0.1
            while not starting and updates and (line := process.stdout.readline()):
                updates -= 1
                if line.strip() == b"request.opened":
                    self._settle_doubts()
            if random:
                time.sleep(random.uniform(0, 1.0 if starting else 0.02))
                process.kill()
        require(process.returncode in (0, -signal.SIGKILL), f"the supervisor exited with {process.returncode}")
        leftovers.await_none(self.folder)
        return process.returncode != 0

    def _respond(self, body: dict) -> object:
        from tests.servers import Reply

        said = [message["content"] for message in body["messages"]]
        if "You are the supervisor" in said[0]:
            act("model @answer1 0", self.folder / "calls")
            return f"Report {digest(said)}"
        number, turn = int(re.search(r"Item\W+order-(\d+)", said[1])[1]), len(said) // 2 - 1
        act(f"model pay[{number}] {turn}", self.folder / "calls")
        if turn == 0:
            return Reply(tool_calls=[("price", {"order": number})])
        if turn == 1:
            return Reply(tool_calls=[("charge", {"cents": json.loads(said[-1])})])
        # An outcome that a person supplied comes under a line that says that the tool was not run again.
        return said[-1].splitlines()[-1]

    def _made(self) -> Counter[str]:
        return Counter((self.folder / "calls").read_text().splitlines())

    def _audit(self) -> None:
        made, seen = self._made(), Counter()
        kinds = {events.ModelReplied: "model", events.ToolReturned: "tool", events.FunctionReturned: "function"}
        with Store(self.folder / "store") as store:
            for _, _, event in store.open(RUN).records() if store.list() else ():
                if kind := kinds.get(type(event)):
                    call = f"{kind} {event.task} {seen[kind, event.task]}"
                    seen[kind, event.task] += 1
                    require(made[call], f"{call!r} is in the journal and was never made")
                    require(self.settled.setdefault(call, made[call]) == made[call], f"{call!r} was made again")
        require(seen.total() == len(self.settled), "an outcome has gone from the journal")

    def _settle_doubts(self) -> None:
        """Plays the person who looks up whether a once call that was cut off took effect."""
        for request in self.runs.show(RUN).waiting if self.runs.list() else ():
            if request.kind != "unknown_outcome":
                require(request.kind in ("interrupted", "resume"), f"the run asked: {request.message}")
            elif self._made()[f"tool {request.task} 1" if request.tool else f"function {request.task} 0"]:
                outcome = f"charged {request.detail['cents']}" if request.tool else f"shipped {request.task}"
                self.runs.answer(RUN, request.id, value=outcome)
                self.tally["doubts_that_had_happened"] += 1
            else:
                self.runs.approve(RUN, request.id)
                self.tally["doubts_that_had_not"] += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--supervise", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.supervise:
        return supervise()

    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    random, total, began = Random(arguments.seed), Counter(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        expected = Trial(Path(folder, "undisturbed")).play(random, 0)
        while total["kills"] < arguments.kills:
            trial = Trial(Path(folder, str(total["runs"])))
            got = trial.play(random, min(KILLS_A_RUN, arguments.kills - total["kills"]))
            require(got == expected, f"a run gave {got}, and the undisturbed one {expected}")
            total += trial.tally
            print(f"{total['kills']} kills", file=sys.stderr)
    for name, number in sorted(total.items()):
        print(f"{name.replace('_', ' ')}: {number}")
    print(f"seconds: {time.monotonic() - began:.0f}")
    print("Same outputs, no recorded call made again, no once effect twice, no process left.")
    return None


if __name__ == "__main__":
    main()
