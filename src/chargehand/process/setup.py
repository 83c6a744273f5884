"""A function worker's `setup`: how it is called, cleaned up and retried, in this process or in a pool process."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from contextlib import AsyncContextDecorator, ContextDecorator, ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from chargehand.contracts.errors import ConfigError
from chargehand.process.callables import Function, is_async, layers, name_of
from chargehand.process.errors import UserCodeError, wrap_user_error
from chargehand.process.inline import in_thread

SETUP_SECONDS = 540.0
WAIT_SECONDS = 570.0
"""How long a call waits for an instance. The core allows ten minutes, but only here is it known that nothing ran."""
CLEANUP_SECONDS = 5.0
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 60.0
_PERSISTENT_AFTER = 3
IDLE_SECONDS = 30.0
_CANCEL_SECONDS = 0.25
_prepared: Any = None
_cleanups = ExitStack()


class SetupFailed(UserCodeError):
    """A call got no instance of its worker, so its function never ran."""

    @classmethod
    def by(cls, function: Function, cause: BaseException | str) -> "SetupFailed":
        return cls(f'Setting up "{name_of(function)}" failed', str(cause), getattr(cause, "traceback", ""))


def setup_timeout_error() -> str:
    return f"it was stopped after {SETUP_SECONDS:g} s."


@dataclass
class Backoff:
    """Counts set-ups that failed in a row. Each failure doubles the pause before the next set-up."""

    count: int = 0
    at: float = float("-inf")
    last: SetupFailed | None = None

    @property
    def until(self) -> float:
        return self.at + min(_FIRST_PAUSE * 2.0 ** min(self.count - 1, 16), _LONGEST_PAUSE)

    @property
    def persistent(self) -> bool:
        return self.count >= _PERSISTENT_AFTER

    def add(self, failure: SetupFailed, started: float, now: float) -> None:
        """Records a failure. Set-ups that ran side by side count as one."""
        self.count += started >= self.at
        self.at, self.last = now, failure

    def error(self) -> SetupFailed:
        """A copy of the last failure, since an exception's traceback grows each time that it is raised."""
        assert self.last is not None
        return SetupFailed(*self.last.args)

    def refuse(self, now: float) -> None:
        """Fails a call at once if failures persist, since a long queue would take hours to wait out every pause."""
        if self.persistent and now < self.until:
            raise self.error()


def arguments_of(setup: Function, deps: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments that pass `deps` to a set-up. A parameter with a default keeps it, unless it is named `deps`."""
    try:
        signature = inspect.signature(setup)
    except ValueError:  # a builtin with no signature
        return (), {}
    ways: list[tuple[tuple[Any, ...], dict[str, Any]]] = [((), {}), ((deps,), {})]
    if "deps" in signature.parameters and "deps" not in getattr(setup, "keywords", ()):
        ways.insert(0, ((), {"deps": deps}))
    for args, kwargs in ways:
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            continue
        return args, kwargs
    raise ConfigError("its setup must take no argument, or one, the run's deps.")


def manager_of(setup: Function, made: Any) -> Any:
    """The context manager to enter for what a set-up returned, or None to keep that as it is.

    A lock or a connection that a plain function returns is a context manager too, and is meant to be kept.
    """
    if inspect.isgenerator(made):
        return contextmanager(lambda: made)()
    if inspect.isasyncgen(made):
        return asynccontextmanager(lambda: made)()
    meant = isinstance(made, ContextDecorator | AsyncContextDecorator) or any(
        layer is type(made) for layer in layers(setup)
    )
    return made if meant and (hasattr(made, "__enter__") or hasattr(made, "__aenter__")) else None


@dataclass(frozen=True, kw_only=True)
class PoolConfig:
    """How to run a function worker that has a set-up, processes of its own or batches.

    Between `warm` and `most` instances are kept, and one above `warm` is ended after `idle` seconds without a call.
    """

    function: Function
    thread: bool
    batch: bool
    setup: Function | None
    deps: Any
    warm: int
    most: int | None
    idle: float
    warn: Callable[[str], None]
    """Reports the failures that cost no attempt, and so would go unseen."""

    @property
    def pooled(self) -> bool:
        return not self.thread and not is_async(self.function)

    @property
    def kept(self) -> bool:
        """Whether the worker has instances of its own."""
        return self.setup is not None or (self.warm, self.idle) != (1, IDLE_SECONDS)


class _SetupContext:
    """One attempt at a set-up. It is entered and left in one task or one thread, as many context managers require."""

    def __init__(self, setup: Function, deps: Any) -> None:
        self._loop = asyncio.get_running_loop()
        self._ended, self._ended_in_thread = asyncio.Event(), threading.Event()
        self.ready: asyncio.Future[Any] = self._loop.create_future()
        self.task = asyncio.create_task(self._run(setup, deps))

    def end(self) -> None:
        self._ended.set()
        self._ended_in_thread.set()
        if not self.ready.done():
            self.task.cancel()

    async def _run(self, setup: Function, deps: Any) -> Exception | None:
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
                    await self._ended.wait()
            else:
                await in_thread(partial(self._hold, manager))
        except BaseException as error:
            return wrap_user_error(error)
        return None

    def _hold(self, manager: Any) -> None:
        with manager as value:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self.ready.set_result, value)
            self._ended_in_thread.wait()


class InProcessInstance:
    """The one instance of a worker whose function runs in the supervisor's process."""

    def __init__(self, setup: Function, config: PoolConfig) -> None:
        self._setup, self._config = setup, config
        self._now: Callable[[], float] = asyncio.get_running_loop().time
        self._backoff = Backoff()
        self._context: _SetupContext | None = None
        self._attempt: asyncio.Task[bool] | None = None
        self._ready = False

    def start(self) -> None:
        if self._config.warm:
            self._attempt = asyncio.create_task(self._attempt_setup())

    async def prepared(self) -> Any:
        """The result of the set-up, which is run if need be. Raises SetupFailed."""
        if not self._ready:
            if self._attempt is None or self._attempt.done():
                self._backoff.refuse(self._now())
                self._attempt = asyncio.create_task(self._attempt_setup())
            try:
                async with asyncio.timeout(WAIT_SECONDS):
                    if not await asyncio.shield(self._attempt):
                        raise self._backoff.error()
            except TimeoutError:
                raise SetupFailed.by(self._config.function, setup_timeout_error()) from None
        assert self._context is not None
        return self._context.ready.result()

    async def close(self) -> None:
        if self._attempt is not None:
            self._attempt.cancel()
        if (context := self._context) is None:
            return
        context.end()
        ready = context.ready.done()
        await asyncio.wait([context.task], timeout=CLEANUP_SECONDS if ready else _CANCEL_SECONDS)
        if context.task.cancel():
            why: object = f"it took more than {CLEANUP_SECONDS:g} s"
        else:
            why = None if context.task.cancelled() else context.task.result()
        if ready and why:
            self._config.warn(f'Cleaning up after "{name_of(self._config.function)}" failed: {why}')

    async def _attempt_setup(self) -> bool:
        if (pause := self._backoff.until - self._now()) > 0:
            await asyncio.sleep(pause)
        started = self._now()
        context = self._context = _SetupContext(self._setup, self._config.deps)
        await asyncio.wait([context.ready, context.task], timeout=SETUP_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        self._ready = context.ready.done()
        if not self._ready:
            cause = (context.task.done() and context.task.result()) or setup_timeout_error()
            context.end()
            self._backoff.add(SetupFailed.by(self._config.function, cause), started, self._now())
        return self._ready


class InstancePlaceholder:
    """Stands for the result of a set-up, which never leaves its pool process. It is unpickled there as that result."""

    def __reduce__(self) -> tuple[Callable[[], Any], tuple[()]]:
        return _get, ()


class RunSetup:
    """Runs a set-up in the process that calls it, and says whether there is a clean-up to run."""

    def __init__(self, setup: Function) -> None:
        self.setup = setup
        self.__name__ = name_of(setup)

    def __call__(self, deps: Any = None) -> bool:
        global _prepared
        args, kwargs = arguments_of(self.setup, deps)
        _prepared = self.setup(*args, **kwargs)
        if inspect.isawaitable(_prepared):
            _prepared = _loop().run_until_complete(_prepared)
        if (manager := manager_of(self.setup, _prepared)) is None:
            return False
        if hasattr(manager, "__aenter__"):
            _prepared = _loop().run_until_complete(manager.__aenter__())
            _cleanups.callback(lambda: _loop().run_until_complete(manager.__aexit__(None, None, None)))
        else:
            _prepared = _cleanups.enter_context(manager)
        return True


def clean_up() -> None:
    """In a pool process, ends the context manager or generator that the set-up returned."""
    _cleanups.close()


def _get() -> Any:
    return _prepared


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """The event loop for a pool process's async set-up.

    It stays open, since closing it would end an async generator.
    """
    return asyncio.new_event_loop()
