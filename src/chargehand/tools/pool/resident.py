"""The one instance of a worker whose function runs in the supervisor's process."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from chargehand.tools.callables import Function, is_async, name_of
from chargehand.tools.pool import setups
from chargehand.tools.pool.failures import failure
from chargehand.tools.pool.inline import in_thread
from chargehand.tools.pool.setups import Setbacks, SetupFailed, arguments_of, manager_of
from chargehand.tools.pool.terms import Terms

_CANCEL_SECONDS = 0.25


class _Stay:
    """One go at a set-up. It is entered and left in one task or one thread, as many context managers require."""

    def __init__(self, setup: Function, deps: Any) -> None:
        self._loop = asyncio.get_running_loop()
        self._over, self._over_in_thread = asyncio.Event(), threading.Event()
        self.ready: asyncio.Future[Any] = self._loop.create_future()
        self.task = asyncio.create_task(self._live(setup, deps))

    def end(self) -> None:
        self._over.set()
        self._over_in_thread.set()
        if not self.ready.done():
            self.task.cancel()

    async def _live(self, setup: Function, deps: Any) -> Exception | None:
        try:
            args, kwargs = arguments_of(setup, deps)
            make = partial(setup, *args, **kwargs)
            made = make() if is_async(setup) or hasattr(setup, "__aenter__") else await in_thread(make)
            if inspect.isawaitable(made):
                made = await made
            if (manager := manager_of(setup, made)) is None:
                self.ready.set_result(made)
            elif hasattr(manager, "__aenter__"):
                async with manager as value:
                    self.ready.set_result(value)
                    await self._over.wait()
            else:
                await in_thread(partial(self._hold, manager))
        except BaseException as error:
            return failure(error)
        return None

    def _hold(self, manager: Any) -> None:
        with manager as value:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self.ready.set_result, value)
            self._over_in_thread.wait()


class Resident:
    def __init__(self, setup: Function, terms: Terms) -> None:
        self._setup, self._terms = setup, terms
        self._now: Callable[[], float] = asyncio.get_running_loop().time
        self._setbacks = Setbacks()
        self._stay: _Stay | None = None
        self._trying: asyncio.Task[bool] | None = None
        self._ready = False

    def start(self) -> None:
        if self._terms.warm:
            self._trying = asyncio.create_task(self._try())

    async def prepared(self) -> Any:
        if not self._ready:
            if self._trying is None or self._trying.done():
                self._setbacks.refuse(self._now())
                self._trying = asyncio.create_task(self._try())
            try:
                async with asyncio.timeout(setups.WAIT_SECONDS):
                    if not await asyncio.shield(self._trying):
                        raise self._setbacks.error()
            except TimeoutError:
                raise SetupFailed.by(self._terms.function, setups.overdue()) from None
        assert self._stay is not None
        return self._stay.ready.result()

    async def close(self) -> None:
        if self._trying is not None:
            self._trying.cancel()
        if (stay := self._stay) is None:
            return
        stay.end()
        ready = stay.ready.done()
        await asyncio.wait([stay.task], timeout=setups.CLEANUP_SECONDS if ready else _CANCEL_SECONDS)
        if stay.task.cancel():
            why: object = f"it took more than {setups.CLEANUP_SECONDS:g} s"
        else:
            why = None if stay.task.cancelled() else stay.task.result()
        if ready and why:
            self._terms.warn(f'Cleaning up after "{name_of(self._terms.function)}" failed: {why}')

    async def _try(self) -> bool:
        if (pause := self._setbacks.until - self._now()) > 0:
            await asyncio.sleep(pause)
        started = self._now()
        stay = self._stay = _Stay(self._setup, self._terms.deps)
        await asyncio.wait([stay.ready, stay.task], timeout=setups.SETUP_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        self._ready = stay.ready.done()
        if not self._ready:
            cause = (stay.task.done() and stay.task.result()) or setups.overdue()
            stay.end()
            self._setbacks.add(SetupFailed.by(self._terms.function, cause), started, self._now())
        return self._ready
