"""The teams that `size`, `throughput` and `cost` run."""

import asyncio
from hashlib import sha256
from random import Random

from chargehand import Price, Supervisor, Worker, worker
from chargehand.models import resolve

WAIT_SECONDS = 5.0
UNBATCHED_SECONDS = 0.06
"""Just too slow for its calls to share a batch."""


def noise(size: int) -> str:
    return Random(0).randbytes(size // 2).hex()


@worker
async def numbers(task):
    return {"all": list(range(task.inputs["count"]))}


@worker
async def double(task):
    return 2 * (task.item or 0)


@worker
async def total(task):
    return sum(task.results["each"])


@worker
def produce(task):
    return noise(task.inputs["bytes"])


@worker(pool="far")
def consume(task):
    return sha256(task.results["produce"].encode()).hexdigest()


@worker
async def wait(task):
    await asyncio.sleep(task.inputs["seconds"])


_reader = Worker("reader", model=resolve("openai:stand-in", price=Price(1, 1), context_tokens=100_000))
_WORKERS = [numbers, double, total, produce, consume, wait, _reader]
team = Supervisor("loads", workers=_WORKERS, concurrency=32)
wide = Supervisor("wide", workers=_WORKERS, concurrency=500)


def packet(id: str, worker: str, **more: object) -> dict:
    return {"id": id, "worker": worker, "objective": "Do it.", **more}


def fan_out(worker: str, count: int, **more: object) -> list[dict]:
    listing = packet("numbers", "numbers", inputs={"count": count})
    return [listing, packet("each", worker, for_each="numbers.all", **more)]
