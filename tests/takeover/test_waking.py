"""A call whose process stood still goes on once it is known to be wanted."""

import asyncio
import time

import pytest

from chargehand.engines.cluster import executor


@pytest.fixture
async def wakefulness(monkeypatch):
    monkeypatch.setattr(executor, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(executor, "STILL_SECONDS", 0.3)
    wakefulness = executor.PauseDetector()
    keeping = asyncio.create_task(wakefulness.keep())
    yield wakefulness
    keeping.cancel()


async def stand_still(steps):
    try:
        time.sleep(0.4)
        await asyncio.sleep(0)
        steps.append("acted")
        return "done"
    finally:
        await asyncio.sleep(0)
        steps.append("tidied")


async def test_it_goes_on_when_it_is_confirmed(wakefulness):
    steps, confirmed = [], time.monotonic()
    call = asyncio.create_task(wakefulness.guard(stand_still(steps), lambda: confirmed))
    await asyncio.sleep(0.6)
    assert steps == []
    confirmed = float("inf")
    assert (await call, steps) == ("done", ["acted", "tidied"])


async def test_it_tidies_up_when_it_is_cancelled(wakefulness):
    steps = []
    call = asyncio.create_task(wakefulness.guard(stand_still(steps), lambda: 0.0))
    await asyncio.sleep(0.6)
    call.cancel()
    await asyncio.wait([call])
    assert (call.cancelled(), steps) == (True, ["tidied"])
