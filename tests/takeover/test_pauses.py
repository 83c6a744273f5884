"""A call whose process was frozen goes on once the store confirms that the process still holds it."""

import asyncio
import time

import pytest

from chargehand.engines.cluster import liveness


@pytest.fixture
async def detector(monkeypatch):
    monkeypatch.setattr(liveness, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(liveness, "PAUSE_SECONDS", 0.3)
    detector = liveness.PauseDetector()
    ticking = asyncio.create_task(detector.run())
    yield detector
    ticking.cancel()


async def freeze(steps):
    try:
        time.sleep(0.4)
        await asyncio.sleep(0)
        steps.append("acted")
        return "done"
    finally:
        await asyncio.sleep(0)
        steps.append("tidied")


async def test_it_goes_on_when_it_is_confirmed(detector):
    steps, confirmed = [], time.monotonic()
    call = asyncio.create_task(detector.guard(freeze(steps), lambda: confirmed))
    await asyncio.sleep(0.6)
    assert steps == []
    confirmed = float("inf")
    assert (await call, steps) == ("done", ["acted", "tidied"])


async def test_it_tidies_up_when_it_is_cancelled(detector):
    steps = []
    call = asyncio.create_task(detector.guard(freeze(steps), lambda: 0.0))
    await asyncio.sleep(0.6)
    call.cancel()
    await asyncio.wait([call])
    assert (call.cancelled(), steps) == (True, ["tidied"])
