"""Time in which async code blocks the event loop counts against that code, and against no other."""

import asyncio
import time

import pytest

from chargehand import Supervisor, Worker, tool, worker
from chargehand.testing import ScriptedModel, call

BLOCK, DEADLINE = 2.5, 2.0


async def at_once(task):
    time.sleep(BLOCK)


async def after_a_wait(task):
    await asyncio.sleep(0.01)
    time.sleep(BLOCK)


async def in_a_task_of_its_own(task):
    await asyncio.gather(at_once(task))


def plan(*workers):
    return [{"id": name, "worker": name, "objective": "Work"} for name in workers]


def beside(block):
    """A blocking worker, and a coroutine function that is in flight for the whole of the block."""
    began, ended = asyncio.Event(), asyncio.Event()

    @worker(timeout=DEADLINE, attempts=1)
    async def blocks(task):
        await began.wait()
        await block(task)
        ended.set()

    async def wait() -> str:
        """Waits."""
        began.set()
        await ended.wait()
        await asyncio.sleep(0.05)
        return "ok"

    return blocks, wait


@pytest.mark.parametrize("block", [at_once, after_a_wait, in_a_task_of_its_own])
def test_code_that_blocks_past_its_deadline_fails(block):
    result = Supervisor("s", workers=[worker(block, timeout=DEADLINE, attempts=1)]).run("Go")
    assert (result.status, result.tasks[0].error.kind) == ("failed", "timeout")


def test_a_function_beside_it_loses_no_attempt():
    blocks, wait = beside(at_once)

    @worker(timeout=DEADLINE)
    async def healthy(task):
        return await wait()

    result = Supervisor("s", workers=[blocks, healthy]).run("Go", plan=plan("blocks", "healthy"))
    assert [(task.status, task.attempts) for task in result.tasks] == [("failed", 1), ("succeeded", 1)]


def test_a_model_worker_beside_it_keeps_its_time_for_later_turns():
    blocks, wait = beside(at_once)
    model = ScriptedModel([call("wait"), "done"])
    healthy = Worker("healthy", tools=[tool(wait, effect="read")], model=model, timeout=DEADLINE)
    result = Supervisor("s", workers=[blocks, healthy]).run("Go", plan=plan("blocks", "healthy"))
    assert [(task.status, task.attempts) for task in result.tasks] == [("failed", 1), ("succeeded", 1)]


async def test_another_run_on_the_loop_loses_no_attempt_and_the_loop_is_left_as_it_was():
    blocks, wait = beside(at_once)

    @worker(timeout=DEADLINE)
    async def healthy(task):
        return await wait()

    results = await asyncio.gather(*(Supervisor("s", workers=[each]).arun("Go") for each in (blocks, healthy)))
    assert [(each.status, each.tasks[0].attempts) for each in results] == [("failed", 1), ("succeeded", 1)]
    assert "blocked the event loop" in results[0].tasks[0].error.message
    assert asyncio.get_running_loop().get_task_factory() is None
