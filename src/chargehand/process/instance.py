"""The one instance of a worker whose function runs in the supervisor's process.

Holds what a set-up made inside a pool process, which it never leaves.
"""

import asyncio
import inspect
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any

from chargehand.process.callables import Function, is_async, name_of
from chargehand.process.errors import wrap_user_error
from chargehand.process.inline import in_thread
from chargehand.process.setup import (
    CLEANUP_SECONDS,
    SETUP_SECONDS,
    WAIT_SECONDS,
    Backoff,
    PoolConfig,
    SetupFailed,
    arguments_of,
    manager_of,
    setup_timeout_error,
)

_CANCEL_SECONDS = 0.25
_held: Any = None
_endings = ExitStack()


class _SetupContext:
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
            return wrap_user_error(error)
        return None

    def _hold(self, manager: Any) -> None:
        with manager as value:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self.ready.set_result, value)
            self._over_in_thread.wait()


class InProcessInstance:
    def __init__(self, setup: Function, terms: PoolConfig) -> None:
        self._setup, self._terms = setup, terms
        self._now: Callable[[], float] = asyncio.get_running_loop().time
        self._backoff = Backoff()
        self._stay: _SetupContext | None = None
        self._trying: asyncio.Task[bool] | None = None
        self._ready = False

    def start(self) -> None:
        if self._terms.warm:
            self._trying = asyncio.create_task(self._try())

    async def prepared(self) -> Any:
        if not self._ready:
            if self._trying is None or self._trying.done():
                self._backoff.refuse(self._now())
                self._trying = asyncio.create_task(self._try())
            try:
                async with asyncio.timeout(WAIT_SECONDS):
                    if not await asyncio.shield(self._trying):
                        raise self._backoff.error()
            except TimeoutError:
                raise SetupFailed.by(self._terms.function, setup_timeout_error()) from None
        assert self._stay is not None
        return self._stay.ready.result()

    async def close(self) -> None:
        if self._trying is not None:
            self._trying.cancel()
        if (stay := self._stay) is None:
            return
        stay.end()
        ready = stay.ready.done()
        await asyncio.wait([stay.task], timeout=CLEANUP_SECONDS if ready else _CANCEL_SECONDS)
        if stay.task.cancel():
            why: object = f"it took more than {CLEANUP_SECONDS:g} s"
        else:
            why = None if stay.task.cancelled() else stay.task.result()
        if ready and why:
            self._terms.warn(f'Cleaning up after "{name_of(self._terms.function)}" failed: {why}')

    async def _try(self) -> bool:
        if (pause := self._backoff.until - self._now()) > 0:
            await asyncio.sleep(pause)
        started = self._now()
        stay = self._stay = _SetupContext(self._setup, self._terms.deps)
        await asyncio.wait([stay.ready, stay.task], timeout=SETUP_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        self._ready = stay.ready.done()
        if not self._ready:
            cause = (stay.task.done() and stay.task.result()) or setup_timeout_error()
            stay.end()
            self._backoff.add(SetupFailed.by(self._terms.function, cause), started, self._now())
        return self._ready


class InstancePlaceholder:
    """Is pickled in place of what a process holds, and is unpickled there as the thing itself."""

    def __reduce__(self) -> tuple[Callable[[], Any], tuple[()]]:
        return _get, ()


class RunSetup:
    """Runs a set-up in the process that calls it, and says whether there is a clean-up to run."""

    def __init__(self, setup: Function) -> None:
        self.setup = setup
        self.__name__ = name_of(setup)

    def __call__(self, deps: Any = None) -> bool:
        global _held
        args, kwargs = arguments_of(self.setup, deps)
        _held = self.setup(*args, **kwargs)
        if inspect.isawaitable(_held):
            _held = _loop().run_until_complete(_held)
        if (manager := manager_of(self.setup, _held)) is None:
            return False
        if hasattr(manager, "__aenter__"):
            _held = _loop().run_until_complete(manager.__aenter__())
            _endings.callback(lambda: _loop().run_until_complete(manager.__aexit__(None, None, None)))
        else:
            _held = _endings.enter_context(manager)
        return True


def clean_up() -> None:
    _endings.close()


def _get() -> Any:
    return _held


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """It stays open, since closing it would end an async generator."""
    return asyncio.new_event_loop()
