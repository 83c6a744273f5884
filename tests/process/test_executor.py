"""What holds in all three modes, and what is special to async code and threads."""

import asyncio
import functools
import os
import subprocess
import threading

import pytest

from chargehand.contracts.messages import ModelError
from chargehand.process.errors import UserCodeError
from chargehand.process.executor import FunctionExecutor
from chargehand.process.ipc import send_to_parent
from chargehand.tools import ToolError, tool
from tests.process import jobs


@pytest.fixture(params=["async", "thread", "pool"])
def anywhere(request, call):
    def run(function, *args, **options):
        async def as_async(*args):
            return function(*args)

        chosen = as_async if request.param == "async" else function
        return call(chosen, *args, thread=request.param == "thread", **options)

    return run


async def test_began_and_serve_run_in_order_on_the_loop(anywhere):
    seen = []

    def note(*message):
        seen.append((message, threading.get_ident()))
        return "reply"

    assert await anywhere(jobs.ask, 1, began=note, serve=note) == "reply"
    assert seen == [((), threading.get_ident()), (("ask", 1), threading.get_ident())]
    assert send_to_parent("ask", 2) is None
    assert await anywhere(jobs.ask, 3) is None
    with pytest.raises(UserCodeError, match="ZeroDivisionError"):
        await anywhere(jobs.ask, 4, serve=lambda *_: 1 / 0)


async def test_exceptions(anywhere):
    for error in (ValueError("no"), SystemExit("no"), KeyboardInterrupt("no"), asyncio.CancelledError("no")):
        with pytest.raises(UserCodeError) as caught:
            await anywhere(jobs.throw, error)
        assert (caught.value.type_name, caught.value.message) == (type(error).__name__, "no")
        assert "in throw" in caught.value.traceback
        assert "chargehand/tools/pool" not in caught.value.traceback

    with pytest.raises(ToolError, match=r"^turned down$"):
        await anywhere(jobs.throw, ToolError("turned down"))
    with pytest.raises(ModelError, match=r"^slow down$") as caught:
        await anywhere(jobs.throw, ModelError("rate_limit", "slow down", retry_after=3))
    assert (caught.value.kind, caught.value.retry_after) == ("rate_limit", 3)


async def test_every_kind_of_async_callable_stays_here_and_starts_no_process(executor, call, monkeypatch):
    async def plain():
        return os.getpid()

    class Client:
        async def __call__(self):
            return os.getpid()

    monkeypatch.delattr(subprocess, "Popen")
    functions = [plain, tool(plain), functools.partial(plain), Client(), Client().__call__]
    await executor.start([])
    await executor.start(functions)
    assert {await call(function) for function in functions} == {os.getpid()}


@pytest.mark.parametrize("thread", [True, False])
async def test_a_plain_function_that_returns_a_coroutine_has_it_awaited(call, thread):
    assert await call(lambda: asyncio.sleep(0, "slept"), thread=thread) == "slept"


async def test_async_code_that_cancels_itself_has_raised(call):
    async def quit_():
        asyncio.current_task().cancel()
        await asyncio.sleep(100)

    with pytest.raises(UserCodeError, match="CancelledError"):
        await call(quit_)


async def test_async_code_that_ignores_cancellation_is_left_behind_and_cut_off(call, watch):
    steps, release = [], asyncio.Event()

    async def stubborn():
        try:
            steps.append("started")
            await asyncio.sleep(100)
        except asyncio.CancelledError:
            await release.wait()
            steps.append(send_to_parent("late", None))

    running = asyncio.create_task(call(stubborn, serve=lambda *_: "served"))
    await watch.until(lambda: steps)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    release.set()
    await watch.until(lambda: steps == ["started", None])


async def test_concurrent_calls_each_reach_their_own_serve(call):
    async def ask():
        return await asyncio.to_thread(jobs.ask, None)

    assert await asyncio.gather(*(call(ask, serve=lambda *_, n=n: n) for n in range(5))) == list(range(5))


def test_a_stuck_thread_does_not_block_exit(write, launch):
    script = """
        import asyncio, time
        from chargehand.process.executor import FunctionExecutor
        call = FunctionExecutor().call(time.sleep, (1000,), {}, thread=True, began=lambda: None)
        try:
            asyncio.run(asyncio.wait_for(call, 0.05))
        except TimeoutError:
            print("gave up")
    """
    assert launch(write("script.py", script)).communicate(timeout=60)[0] == "gave up\n"


async def test_the_pool_works_on_a_loop_in_another_thread():
    async def run():
        executor = FunctionExecutor()
        try:
            return await executor.call(jobs.ask, (1,), {}, began=lambda: None, serve=lambda *message: message)
        finally:
            await executor.close()

    assert await asyncio.to_thread(asyncio.run, run()) == ("ask", 1)
