"""The team that `chaos` runs, and its model's script. Each call leaves a line in a ledger, outside the journal."""

import json
import os
import re
import time
from collections import defaultdict
from pathlib import Path
from random import Random

from chargehand import Price, Supervisor, ToolContext, Worker, tool, worker
from chargehand.contracts.plans import digest
from chargehand.models import resolve

ORDERS = 3
LEDGER = "ledger"
RUN_ID = re.compile(r"run-\d{3}")
PROCESS = os.environ.setdefault("SHOP_PROCESS", str(os.getpid()))
"""The worker process, which its pool processes inherit."""


def act(about: str, call: str, seconds: float, ledger: Path = Path(LEDGER)) -> None:
    """`about` names the run. There is time on either side of the effect for a blow to land in."""
    began, run = time.time(), RUN_ID.search(about)[0]
    before = Random(f"{run} {call}").random() * seconds
    time.sleep(before)
    with ledger.open("a") as file:
        file.write(json.dumps([f"{run} {call}", began]) + "\n")
    time.sleep(seconds - before)


def made(folder: Path) -> dict[str, list[float]]:
    """For each call, when each making of it that got as far as its effect began."""
    calls = defaultdict(list)
    for call, began in map(json.loads, (folder / LEDGER).read_text().splitlines()):
        calls[call].append(began)
    return calls


@tool(effect="read")
def price(order: str, context: ToolContext) -> int:
    act(order, f"tool {context.task_id} 0", 0.02)
    return 100 + int(order[-1])


@tool(effect="once")
def charge(order: str, cents: int, context: ToolContext) -> str:
    act(order, f"tool {context.task_id} 1", 0.8)
    return f"charged {cents} for {order}"


@worker(trusted=True)
def orders(task):
    act(task.inputs["run"], f"function {task.id} 0", 0.02)
    return {"all": [f"{task.inputs['run']}/order-{number}" for number in range(ORDERS)]}


@worker(effect="once")
def ship(task):
    act(task.inputs["run"], f"function {task.id} 0", 0.8)
    return f"shipped {task.id}"


@worker
def weigh(task):
    act(task.item, f"function {task.id} 0", 2.5)
    return f"{task.item} weighed by process {PROCESS}"


team = Supervisor(
    "shop",
    workers=[orders, Worker("clerk", tools=[price, charge]), ship, weigh],
    model=resolve("openai:stand-in", price=Price(1, 1), context_tokens=100_000),
    plan=[
        {"id": "orders", "worker": "orders", "objective": "List the orders."},
        {"id": "pay", "worker": "clerk", "objective": "Charge for this order.", "for_each": "orders.all"},
        {"id": "ship", "worker": "ship", "objective": "Ship this order.", "for_each": "pay"},
        {"id": "weigh", "worker": "weigh", "objective": "Weigh this order.", "for_each": "orders.all"},
    ],
    concurrency=4,
)


def anonymous(text: str, run: str) -> str:
    """Without what rightly differs from run to run."""
    return re.sub(r"by process \d+", "by process N", text.replace(run, "RUN"))


def respond(folder: Path, body: dict) -> object:
    from tests.servers import Reply

    said = [message["content"] or "" for message in body["messages"]]
    if "You are the supervisor" in said[0]:
        act(said[1], "model @answer1 0", 0.4, folder / LEDGER)
        return f"Report {digest(anonymous(json.dumps(said), RUN_ID.search(said[1])[0]))}"
    order, turn = re.search(r"Item\W+(run-\d+/order-\d)", said[1])[1], len(said) // 2 - 1
    act(order, f"model pay[{order[-1]}] {turn}", 0.4, folder / LEDGER)
    if turn == 0:
        return Reply(tool_calls=[("price", {"order": order})])
    if turn == 1:
        return Reply(tool_calls=[("charge", {"order": order, "cents": json.loads(said[-1])})])
    # An outcome that a person supplied comes under a line that says that the tool was not run again.
    return said[-1].splitlines()[-1]
