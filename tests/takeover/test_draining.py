"""A drain waits for the process's own calls, and not for ever for Temporal's SDK."""

import asyncio
from types import SimpleNamespace

import pytest
from temporalio.testing import ActivityEnvironment

from chargehand.engines.cluster import worker
from chargehand.engines.cluster.workflows import WorkflowInput


class StuckWorker:
    """As the SDK's is when a poll outlives its shutdown."""

    is_running = True

    def __init__(self, client, *, activities, **_):
        [self.activity] = activities

    async def run(self):
        await asyncio.Event().wait()

    shutdown = run


class Host:
    def __init__(self):
        self.began, self.gate = asyncio.Event(), asyncio.Event()

    async def load_run(self, request):
        return True

    async def execute_batch(self, request):
        self.began.set()
        return await self.gate.wait()

    async def uncoordinated(self, *, running):
        return []


@pytest.fixture
def stuck(monkeypatch):
    monkeypatch.setattr(worker, "Worker", StuckWorker)
    monkeypatch.setattr(worker, "SHUTDOWN_SECONDS", 0.05)
    host = Host()
    return worker.ClusterWorker(SimpleNamespace(client=None, queue=lambda pool="": pool), host, ["far"], 1), host


async def test_a_drain_ends_although_the_sdk_never_shuts_down_but_only_after_its_calls(stuck):
    serving, host = stuck
    drain = asyncio.Event()
    served = asyncio.create_task(serving.serve(drain))
    call = asyncio.create_task(
        ActivityEnvironment().run(serving._workers[-1].activity, WorkflowInput("r", 1, "n", "far"))
    )
    await host.began.wait()
    drain.set()
    assert not (await asyncio.wait([served], timeout=0.5))[0]
    host.gate.set()
    await asyncio.wait_for(asyncio.gather(call, served), 20)
