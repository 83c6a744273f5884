"""Runs the one async implementation for a blocking caller, in a script or a notebook."""

import asyncio
import contextvars
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from chargehand.team.loops import new_loop, put_away

T = TypeVar("T")

PATIENCE = 0.8
"""How long Ctrl-C waits for the run to be recorded as interrupted. The journal is whole either way."""


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """The loop gets its own thread: the caller may have one running, and Ctrl-C must always get through."""
    loop = new_loop()
    task = loop.create_task(work, context=contextvars.copy_context())
    done: Future[T] = Future()

    def run() -> None:
        try:
            finish = partial(done.set_result, loop.run_until_complete(task))
        except BaseException as error:
            finish = partial(done.set_exception, error)
        if left := asyncio.all_tasks(loop):
            finish()
            for each in left:
                each.cancel()
            loop.run_until_complete(asyncio.wait(left, timeout=PATIENCE))
        put_away(loop)
        if not left:
            finish()  # Only now, since the caller's next run may want this loop.

    threading.Thread(target=run, name="chargehand", daemon=True).start()
    try:
        return done.result()
    finally:
        if not done.done():
            with suppress(RuntimeError, TimeoutError):
                loop.call_soon_threadsafe(task.cancel)
                done.exception(PATIENCE)
